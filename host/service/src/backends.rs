//! Looks at backends without prompting them, so at no cost.

use std::path::Path;

use agentprism_agents::{Probe, ProbeRequest};
use agentprism_core::agent::AgentRunner;

use crate::view::{Checkup, HarnessOptions};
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
            let Some(backend) = known.iter().find(|known| known.eq_ignore_ascii_case(name)) else {
                let known = known.join(", ");
                return Err(ServiceError::Input(format!(
                    "there is no backend \"{name}\". The backends are {known}"
                )));
            };
            Ok(ProbeRequest { backend, model, cwd: cwd.as_ref(), may_download, checks_login })
        });
        let probes = requests.collect::<Result<Vec<_>, _>>()?.into_iter().map(async |request| {
            view(request.backend, request.model, self.agents.probe(request).await)
        });
        Ok(futures::future::join_all(probes).await)
    }
}
