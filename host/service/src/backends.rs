//! Looks at backends without prompting them, so at no cost.

use std::ffi::OsStr;
use std::path::Path;

use agentprism_agents::{Probe, ProbeRequest};
use agentprism_core::agent::find_backend;
use agentprism_core::config::Config;
use agentprism_core::text::truncate;
use agentprism_process::confine;
use agentprism_sandbox::builtin::{DEFAULT_BACKEND, LAST_RESORTS};

use crate::view::{Checkup, HarnessOptions, Safeguards, choices};
use crate::{Service, ServiceError, input};

impl Service {
    /// Each spec is a backend's name, perhaps with `/` and a model. With none, it takes all.
    pub async fn harness_options(
        &self,
        specs: &[String],
        cwd: &Path,
    ) -> Result<Vec<HarnessOptions>, ServiceError> {
        self.probe(specs, cwd, false, HarnessOptions::new).await
    }

    pub async fn checkups(
        &self,
        specs: &[String],
        cwd: &Path,
    ) -> Result<Vec<Checkup>, ServiceError> {
        self.probe(specs, cwd, true, |backend, _, probe| Checkup::new(backend, probe)).await
    }

    pub async fn safeguards(&self, cwd: &Path) -> Result<Safeguards, ServiceError> {
        let policy = self.config.policy_for(&input::project_dir(cwd)?);
        let policy = policy.map_err(|error| ServiceError::Input(error.to_string()))?;
        let confine::Trial { lacking, fix } = confine::try_out(&self.config).await;
        Ok(Safeguards {
            policy_sha256: policy.sha256(),
            policy,
            trusts_scripts: self.config.trusts_scripts,
            unenforced: lacking,
            unused_settings: self.unused_plugin_settings(),
            fix,
        })
    }

    /// Whether the user has said which backend calls go to. An empty variable says the usual one.
    pub(crate) fn has_default_backend(&self) -> bool {
        let Config { default_backend, environment, .. } = &self.config;
        default_backend.is_some()
            || environment.variables.contains_key(OsStr::new("AGENTPRISM_DEFAULT_BACKEND"))
    }

    /// The first that says that it is logged in, or else the first that opens a session.
    pub(crate) async fn find_backend(&self, cwd: &Path) -> Result<&String, ServiceError> {
        let find = || async {
            let (mut ready, mut problems) = (Vec::new(), Vec::new());
            let mut names = self.agents.backends();
            names.sort_by_key(|name| (name != DEFAULT_BACKEND, LAST_RESORTS.contains(&&**name)));
            for backend in &names {
                let request = ProbeRequest {
                    backend,
                    model: None,
                    project: cwd,
                    enters_project: false,
                    may_download: false,
                    checks_login: true,
                };
                let probe = self.agents.probe(request).await;
                let has_no_models =
                    probe.options.iter().any(|o| o["id"] == "model" && choices(o).is_empty());
                match (probe.problem, probe.is_logged_in) {
                    (Some(problem), _) => {
                        problems.push(format!("\n- {backend}: {}", truncate(&problem, 200)))
                    }
                    (None, _) if has_no_models => {
                        problems.push(format!("\n- {backend}: it offers no model"))
                    }
                    (None, Some(true)) => {
                        ready.insert(0, backend);
                        break;
                    }
                    (None, _) => ready.push(backend),
                }
            }
            let found = ready.first().copied();
            names
                .iter()
                .filter(|name| Some(*name) != found)
                .for_each(|name| self.agents.release(name));
            found.cloned().ok_or_else(|| {
                ServiceError::Input(format!(
                    "no backend is usable. `agentprism doctor` says how to fix each:{}",
                    problems.concat()
                ))
            })
        };
        self.found_backend.get_or_try_init(find).await
    }

    /// An agent that would have to be downloaded is started only if it is named.
    async fn probe<T>(
        &self,
        specs: &[String],
        cwd: &Path,
        checks_login: bool,
        view: fn(&str, Option<&str>, Probe) -> T,
    ) -> Result<Vec<T>, ServiceError> {
        let (cwd, known) = (input::project_dir(cwd)?, self.agents.backends());
        let may_download = !specs.is_empty();
        let requests = if may_download { specs } else { &known }.iter().map(|spec| {
            let (name, model) = spec.split_once('/').map_or((&**spec, None), |(n, m)| (n, Some(m)));
            let backend = find_backend(name, &known).map_err(ServiceError::Input)?;
            Ok(ProbeRequest {
                backend,
                model,
                project: cwd.as_ref(),
                enters_project: false,
                may_download,
                checks_login,
            })
        });
        let probes =
            requests.collect::<Result<Vec<_>, ServiceError>>()?.into_iter().map(async |request| {
                view(request.backend, request.model, self.agents.probe(request).await)
            });
        Ok(futures::future::join_all(probes).await)
    }
}
