//! Chooses the backend for calls that name none. Every door uses this rule.
//!
//! The user's own choice comes first. Otherwise the installed backends are tried in order, and the
//! first that opens a session and is logged in wins. If none does, the first installed one is used.
//! If none is installed, the usual backend is used and its agent is downloaded.
//!
//! Trying a backend starts its agent, so a run or a REPL chooses only when a call needs it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use agentprism_agents::{Agents, ProbeRequest};
use agentprism_core::config::{Environment, Policy};
use agentprism_core::text::truncate;
use agentprism_engine::{DefaultBackend, RunSpec};
use agentprism_sandbox::builtin::{DEFAULT_BACKEND, LAST_RESORTS};
use async_trait::async_trait;
use tokio::sync::{Mutex, OnceCell};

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

/// How to choose among the backends when the user has named none.
pub(crate) enum Method {
    /// Start the installed agents, without a prompt, until one works.
    Trial,
    /// Start no agent, as a mock run requires.
    FirstInstalled,
    /// Take one of these, which the cluster's workers serve.
    Served(Vec<String>),
}

/// Chooses once, for one execution of a run or one request to the REPL.
pub(crate) struct Chooser {
    agents: Arc<Agents>,
    environment: Environment,
    latest_search: Arc<Mutex<Option<Search>>>,
    project: PathBuf,
    policy: Policy,
    method: Method,
    chosen: OnceCell<String>,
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

    /// Returns the default backend of the run whose results `spec` reuses. With another backend, no
    /// result could be reused.
    pub(crate) async fn earlier_backend(
        &self,
        spec: &RunSpec,
        answerer: &Answerer<'_>,
    ) -> Result<Option<String>, ServiceError> {
        let Some(reuse) = &spec.reuse else { return Ok(None) };
        let served = if let Answerer::Remote(served) = answerer { &served[..] } else { &[] };
        let (earlier, _) = self.chosen_models(&reuse.from.id).await?;
        Ok(earlier.filter(|name| served.contains(name) || self.backends().contains(name)))
    }

    pub(crate) fn backend_chooser(
        &self,
        project: &Path,
        policy: &Policy,
        method: Method,
    ) -> Arc<Chooser> {
        Arc::new(Chooser {
            agents: self.agents.clone(),
            environment: self.config.environment.clone(),
            latest_search: self.backend_search.clone(),
            project: project.to_owned(),
            policy: policy.clone(),
            method,
            chosen: OnceCell::new_with(self.named_backend(policy)),
        })
    }

    /// Searches for a backend that works. Unlike `Method::Trial`, it tries even a single candidate,
    /// and fails if none works.
    pub(crate) async fn usable_backend(&self, project: &Path) -> Result<String, ServiceError> {
        let chooser = self.backend_chooser(project, &self.policy(project).await?, Method::Trial);
        let mut candidates = chooser.installed(usize::MAX).await;
        if candidates.is_empty() {
            candidates = chooser.allowed();
        }
        chooser.search(&candidates, true).await.map_err(|problems| {
            let advice = "`agentprism doctor` says how to fix each";
            ServiceError::Input(format!("no backend is usable. {advice}:{problems}"))
        })
    }
}

#[async_trait]
impl DefaultBackend for Chooser {
    async fn choose(&self) -> String {
        self.chosen.get_or_init(|| self.pick()).await.clone()
    }
}

impl Chooser {
    async fn pick(&self) -> String {
        let usual = usual_backend(&self.policy);
        let candidates = match &self.method {
            Method::Served(served) if served.contains(&usual) => return usual,
            Method::Served(served) => return served.first().cloned().unwrap_or(usual),
            Method::FirstInstalled => self.installed(1).await,
            Method::Trial => self.installed(usize::MAX).await,
        };
        match &candidates[..] {
            [] => usual,
            [only] => only.clone(),
            [first, ..] => self.search(&candidates, false).await.unwrap_or_else(|_| first.clone()),
        }
    }

    /// Returns the backends that the policy allows, in the order to try them.
    fn allowed(&self) -> Vec<String> {
        let mut names = self.agents.backends();
        names.retain(|name| self.policy.check_backend(name).is_ok());
        names.sort_by_key(|name| (name != DEFAULT_BACKEND, LAST_RESORTS.contains(&&**name)));
        names
    }

    async fn installed(&self, most: usize) -> Vec<String> {
        let mut installed = Vec::new();
        for name in self.allowed() {
            if installed.len() < most && self.agents.is_installed(&name).await {
                installed.push(name);
            }
        }
        installed
    }

    async fn search(&self, candidates: &[String], retries_failure: bool) -> Result<String, String> {
        let (mut latest, environment) = (self.latest_search.lock().await, &self.environment);
        let still_holds = |search: &&Search| {
            search.environment.variables == environment.variables
                && search.candidates == candidates
                && search.ended_at.elapsed() < REMEMBERED_FOR
                && (search.found.is_ok() || !retries_failure)
        };
        if let Some(search) = latest.as_ref().filter(still_holds) {
            return search.found.clone();
        }
        let found = self.try_each(candidates).await;
        let (environment, candidates) = (environment.clone(), candidates.to_vec());
        *latest = Some(Search {
            environment,
            candidates,
            ended_at: Instant::now(),
            found: found.clone(),
        });
        found
    }

    async fn try_each(&self, candidates: &[String]) -> Result<String, String> {
        let mut problems = String::new();
        for backend in candidates {
            let request = ProbeRequest {
                backend,
                model: None,
                project: &self.project,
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
