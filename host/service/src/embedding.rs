//! What a program that embeds the service adds to it, and its calls on agents outside any run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use agentprism_agents::handlers::{Handler, Handlers, SessionContext};
pub use agentprism_agents::{Agents, AuthResolution, AuthState, HeldSession, Provider, Relay, Tap};
use agentprism_agents::{Scope, ask_once};
use agentprism_core::agent::{
    AgentHost, CallError, CallObserver, Opening, Route, Setup, TurnRequest,
};
use agentprism_core::config::Environment;
use agentprism_core::observe::Observer;
use agentprism_core::task::blocking;
use agentprism_core::{RunId, WorkflowError};
use agentprism_engine::{Admitted, DefaultBackend, resolve};
pub use agentprism_process::use_helper;
use serde_json::Value;

use crate::default_backend::Method;
use crate::remote::Cluster;
use crate::{Service, ServiceError, input};

/// Makes an observer for each execution of a run.
pub trait Exporter: Send + Sync {
    fn observe(&self, run: Execution) -> Option<Observer>;
}

pub struct Execution<'a> {
    pub id: &'a RunId,
    pub name: &'a str,
    pub mock: bool,
    /// The environment of whoever started the run, which may be a client of this process.
    pub environment: &'a Environment,
    /// Warnings pushed here appear in the run's outcome.
    pub warnings: &'a mut Vec<String>,
}

#[derive(Clone, Default)]
pub struct Embedding {
    pub exporter: Option<Arc<dyn Exporter>>,
    pub handlers: Handlers,
    /// A runner that takes the calls in place of the agents. Its first backend is the default.
    pub runner: Option<Arc<dyn AgentHost>>,
    pub tap: Option<Tap>,
    pub cluster: Option<Arc<dyn Cluster>>,
}

impl Service {
    /// Returns the embedding program's runner, or else the scope's agents, wrapped in the
    /// supervision that applies to every turn.
    pub(crate) fn agent_host(&self, scope: Scope, project: &Path) -> Arc<dyn AgentHost> {
        let (policy, Embedding { runner, tap, .. }) =
            (scope.consent.policy.clone(), &self.embedding);
        let host = runner.clone().unwrap_or_else(|| Arc::new(scope));
        self.agents.supervise(host, policy, project.to_owned(), tap.clone())
    }

    pub(crate) fn observer(&self, admitted: &mut Admitted) -> Option<Observer> {
        let (Admitted { record, warnings, .. }, environment) = (admitted, &self.config.environment);
        let run = Execution {
            id: &record.id,
            name: &record.name,
            mock: record.mock,
            environment,
            warnings,
        };
        self.embedding.exporter.as_ref()?.observe(run)
    }

    /// For logins, providers and stored sessions.
    pub fn agents(&self) -> &Agents {
        &self.agents
    }

    pub fn backends(&self) -> Vec<String> {
        self.embedding
            .runner
            .as_ref()
            .map_or_else(|| self.agents.backends(), |runner| runner.backends())
    }

    /// Resolves `folder` against the current folder, and returns its canonical path.
    pub fn project(&self, folder: &Path) -> Result<PathBuf, ServiceError> {
        input::project_dir(&self.config.environment.cwd.join(folder))
    }

    /// Fills in the backend, the model and the real `cwd`, which counts as the project.
    async fn route(&self, spec: &str, setup: &mut Setup) -> Result<Scope, CallError> {
        let invalid = |error: ServiceError| {
            error.rejection().unwrap_or_else(|| WorkflowError::invalid(error.to_string()))
        };
        let folder = self.config.environment.cwd.join(&setup.cwd);
        let found = async {
            let project = blocking(move || input::project_dir(&folder)).await?;
            Ok((self.scope(&project, &Value::Null, Vec::new(), false).await?.0, project))
        };
        let mut scope;
        (scope, setup.cwd) = found.await.map_err(invalid)?;
        let own = self.embedding.runner.as_ref().map(|runner| runner.backends());
        let backends = own.unwrap_or_else(|| scope.backends());
        let (policy, first) = (&scope.consent.policy, spec.split('/').next().unwrap_or_default());
        let default = match backends.iter().find(|name| name.eq_ignore_ascii_case(first.trim())) {
            Some(named) => named.clone(),
            None => self.backend_chooser(&setup.cwd, policy, Method::Trial).choose().await,
        };
        let route = resolve(spec, &backends, Some(&default));
        Route { backend: setup.backend, model: setup.model } =
            route.map_err(|problem| WorkflowError::invalid(problem.to_string()))?;
        scope.is_trusted = true;
        Ok(scope)
    }

    /// Makes one agent call outside any run, so it is not journaled.
    pub async fn ask(
        &self,
        spec: &str,
        mut request: TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        let scope = self.route(spec, &mut request.setup).await?;
        ask_once(self.agent_host(scope, &request.setup.cwd), &request, observer).await
    }

    pub async fn hold(
        &self,
        spec: &str,
        mut setup: Setup,
        opening: Opening,
        observer: Arc<dyn CallObserver>,
    ) -> Result<HeldSession, CallError> {
        if self.embedding.runner.is_some() {
            return Err(WorkflowError::invalid(
                "a client with a runner of its own has no sessions",
            )
            .into());
        }
        let scope = Arc::new(self.route(spec, &mut setup).await?);
        let observer = match &self.embedding.tap {
            Some(tap) => {
                tap(&TurnRequest { setup: setup.clone(), ..TurnRequest::default() }, observer)
            }
            None => observer,
        };
        scope.hold(setup, opening, observer).await
    }
}
