//! Chooses the backend for calls that name none. Every door uses this rule.
//!
//! The user's own choice comes first. Otherwise the installed backends are tried in order, and the
//! first that opens a session and is logged in wins. If none does, the first installed one is used.
//! If none is installed, the usual backend is used and its agent is downloaded.

use std::ffi::OsStr;
use std::path::Path;
use std::time::{Duration, Instant};

use agentprism_agents::ProbeRequest;
use agentprism_core::config::{Environment, Policy};
use agentprism_core::text::truncate;
use agentprism_engine::RunSpec;
use agentprism_sandbox::builtin::{DEFAULT_BACKEND, LAST_RESORTS};
use futures::future::OptionFuture;

use crate::trust::Answerer;
use crate::view::choices;
use crate::{Service, ServiceError};

/// How long a search's result is cached. It expires because users may log in or out while a daemon
/// runs.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);
const MOST_PROBLEM_BYTES: usize = 200;

/// The cached result of the latest search for a working backend. A search starts agents, so it is
/// too slow to repeat for each REPL cell.
pub(crate) struct Search {
    environment: Environment,
    candidates: Vec<String>,
    ended_at: Instant,
    /// The error lists what is wrong with each candidate.
    found: Result<String, String>,
}

impl Service {
    /// Returns the backend that the user or the embedding program has chosen, if any. An empty
    /// `AGENTPRISM_DEFAULT_BACKEND` chooses the usual backend.
    pub(crate) fn named_backend(&self, policy: &Policy) -> Option<String> {
        let own = self.embedding.runner.as_ref().and_then(|it| it.backends().into_iter().next());
        let variables = &self.config.environment.variables;
        let is_set = variables.contains_key(OsStr::new("AGENTPRISM_DEFAULT_BACKEND"));
        own.or(self.config.default_backend.clone()).or(is_set.then(|| usual_backend(policy)))
    }

    /// Sets the default backend of a run that is about to start, and whose request names none.
    pub(crate) async fn choose_backend(
        &self,
        spec: &mut RunSpec,
        answerer: &Answerer<'_>,
    ) -> Result<(), ServiceError> {
        let project = &spec.library.project;
        let policy = self.policy(project).await?;
        if self.named_backend(&policy).is_some() {
            return Ok(());
        }
        let served = if let Answerer::Remote(served) = answerer { &served[..] } else { &[] };
        // Keep the earlier run's backend, because with another no result could be reused.
        let earlier =
            OptionFuture::from(spec.reuse.as_ref().map(|it| self.chosen_models(&it.from.id)));
        let earlier = earlier.await.transpose()?.map(|(backend, _)| backend);
        let is_known = |name: &String| served.contains(name) || self.backends().contains(name);
        spec.default_backend = match (earlier.filter(is_known), answerer) {
            (Some(earlier), _) => earlier,
            (None, Answerer::Real(_)) => self.default_backend(project, &policy).await,
            (None, Answerer::Mock { .. }) => return Ok(()),
            (None, Answerer::Remote(_)) => {
                let usual = usual_backend(&policy);
                served.first().filter(|_| !served.contains(&usual)).cloned().unwrap_or(usual)
            }
        };
        Ok(())
    }

    /// Chooses the default backend for real calls. If several are installed, it starts their
    /// agents, without a prompt, to find one that works.
    pub(crate) async fn default_backend(&self, project: &Path, policy: &Policy) -> String {
        if let Some(named) = self.named_backend(policy) {
            return named;
        }
        let mut installed = self.installed_backends(policy, usize::MAX).await;
        match installed.len() {
            0 => usual_backend(policy),
            1 => installed.remove(0),
            _ => self.search(project, &installed, false).await.unwrap_or(installed.remove(0)),
        }
    }

    /// Guesses the default backend without starting an agent, as a mock run requires.
    pub(crate) async fn likely_backend(&self, policy: &Policy) -> String {
        match self.named_backend(policy) {
            Some(named) => named,
            None => self.installed_backends(policy, 1).await.pop().unwrap_or(usual_backend(policy)),
        }
    }

    /// Searches for a backend that works. Unlike `default_backend`, it probes even a single
    /// candidate, and fails if none works.
    pub(crate) async fn usable_backend(&self, project: &Path) -> Result<String, ServiceError> {
        let policy = self.policy(project).await?;
        let mut candidates = self.installed_backends(&policy, usize::MAX).await;
        if candidates.is_empty() {
            candidates = self.allowed_backends(&policy);
        }
        self.search(project, &candidates, true).await.map_err(|problems| {
            let advice = "`agentprism doctor` says how to fix each";
            ServiceError::Input(format!("no backend is usable. {advice}:{problems}"))
        })
    }

    /// Returns the backends that the policy allows, in the order to try them.
    fn allowed_backends(&self, policy: &Policy) -> Vec<String> {
        let mut names = self.agents.backends();
        names.retain(|name| policy.check_backend(name).is_ok());
        names.sort_by_key(|name| (name != DEFAULT_BACKEND, LAST_RESORTS.contains(&&**name)));
        names
    }

    async fn installed_backends(&self, policy: &Policy, most: usize) -> Vec<String> {
        let mut installed = Vec::new();
        for name in self.allowed_backends(policy) {
            if installed.len() < most && self.agents.is_installed(&name).await {
                installed.push(name);
            }
        }
        installed
    }

    async fn search(
        &self,
        project: &Path,
        candidates: &[String],
        retries_failure: bool,
    ) -> Result<String, String> {
        let (mut latest, environment) =
            (self.backend_search.lock().await, &self.config.environment);
        let still_holds = |search: &&Search| {
            search.environment.variables == environment.variables
                && search.candidates == candidates
                && search.ended_at.elapsed() < REMEMBERED_FOR
                && (search.found.is_ok() || !retries_failure)
        };
        if let Some(search) = latest.as_ref().filter(still_holds) {
            return search.found.clone();
        }
        let found = self.try_each(project, candidates).await;
        let (environment, candidates) = (environment.clone(), candidates.to_vec());
        *latest = Some(Search {
            environment,
            candidates,
            ended_at: Instant::now(),
            found: found.clone(),
        });
        found
    }

    async fn try_each(&self, project: &Path, candidates: &[String]) -> Result<String, String> {
        let mut problems = String::new();
        for backend in candidates {
            let request = ProbeRequest {
                backend,
                model: None,
                project,
                enters_project: false,
                may_download: false,
                checks_login: true,
            };
            let probe = self.agents.probe(request).await;
            let has_no_models = probe
                .options
                .iter()
                .any(|option| option["id"] == "model" && choices(option).is_empty());
            let problem =
                probe.problem.as_deref().or(has_no_models.then_some("it offers no model"));
            let Some(problem) = problem else { return Ok(backend.clone()) };
            problems += &format!("\n- {backend}: {}", truncate(problem, MOST_PROBLEM_BYTES));
            self.agents.release(backend);
        }
        Err(problems)
    }
}

fn usual_backend(policy: &Policy) -> String {
    policy.usual_backend(DEFAULT_BACKEND).to_owned()
}
