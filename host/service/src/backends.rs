//! Inspects backends. No prompt is sent, so it costs nothing.

use std::path::Path;

use agentprism_agents::{Probe, ProbeRequest};
use agentprism_core::agent::find_backend;
use agentprism_process::confine;

use crate::view::{Checkup, HarnessOptions, Safeguards};
use crate::{Service, ServiceError, input};

impl Service {
    /// Lists what the backends offer. Each spec is `backend` or `backend/model`, and an empty list
    /// means all backends.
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
