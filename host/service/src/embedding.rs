//! What a program that embeds the service adds to it, and its calls on agents outside any run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_agents::Scope;
pub use agentprism_agents::handlers::{Handler, Handlers, SessionContext};
pub use agentprism_agents::{Agents, AuthResolution, AuthState, Provider, Relay};
use agentprism_core::agent::{
    AgentCall, AgentRunner, AgentSession, CallError, CallObserver, Opening, SessionRef, Setup,
};
use agentprism_core::config::{Environment, Policy};
use agentprism_core::consent::Consent;
use agentprism_core::observe::Observer;
use agentprism_core::{RunId, WorkflowError};
use agentprism_engine::{Admitted, Route, resolve};
use agentprism_sandbox::builtin::DEFAULT_BACKEND;
pub use agentprism_sandbox::process::use_helper;
use async_trait::async_trait;
use serde_json::Value;

use crate::{Service, ServiceError, input};

/// Wraps the observer of each agent call.
pub type Tap = Arc<dyn Fn(&Setup, Arc<dyn CallObserver>) -> Arc<dyn CallObserver> + Send + Sync>;

/// Makes an observer for each execution of a run.
pub trait Exporter: Send + Sync {
    fn observe(&self, run: Execution) -> Option<Observer>;
}

pub struct Execution<'a> {
    pub id: &'a RunId,
    pub name: &'a str,
    pub mock: bool,
    /// Of whoever started it, which need not be this process.
    pub environment: &'a Environment,
    /// These go into its outcome.
    pub warnings: &'a mut Vec<String>,
}

#[derive(Clone, Default)]
pub struct Embedding {
    pub exporter: Option<Arc<dyn Exporter>>,
    pub handlers: Handlers,
    /// It makes the calls in place of the agents. Its first backend is the default one.
    pub runner: Option<Arc<dyn AgentRunner>>,
    pub tap: Option<Tap>,
}

/// A program's own runner is held to the policy's backends and folders too.
struct Embedded {
    runner: Arc<dyn AgentRunner>,
    embedding: Embedding,
    policy: Policy,
    project: PathBuf,
}

impl Embedding {
    fn tapped(&self, setup: &Setup, observer: Arc<dyn CallObserver>) -> Arc<dyn CallObserver> {
        match &self.tap {
            Some(tap) => tap(setup, observer),
            None => observer,
        }
    }

    pub(crate) fn around(
        &self,
        agents: Arc<dyn AgentRunner>,
        policy: Policy,
        project: &Path,
    ) -> Arc<dyn AgentRunner> {
        let runner = self.runner.clone().unwrap_or(agents);
        Arc::new(Embedded { runner, embedding: self.clone(), policy, project: project.to_owned() })
    }
}

#[async_trait]
impl AgentRunner for Embedded {
    fn backends(&self) -> Vec<String> {
        self.runner.backends()
    }

    async fn run(
        &self,
        call: &AgentCall,
        earlier: Option<SessionRef>,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        let (setup, observer) = (&call.setup, self.embedding.tapped(&call.setup, observer));
        if self.embedding.runner.is_some() {
            self.policy
                .check_call(setup, &self.project)
                .map_err(|denial| observer.denied(denial))?;
        }
        self.runner.run(call, earlier, observer).await
    }
}

impl Service {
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

    pub(crate) fn default_backend(&self, policy: &Policy) -> String {
        let own =
            self.embedding.runner.as_ref().and_then(|runner| runner.backends().into_iter().next());
        own.or_else(|| self.config.default_backend.clone())
            .unwrap_or_else(|| policy.usual_backend(DEFAULT_BACKEND).to_owned())
    }

    /// From the current folder, and as it really is.
    pub fn project(&self, folder: &Path) -> Result<PathBuf, ServiceError> {
        input::project_dir(&self.config.environment.cwd.join(folder))
    }

    /// Fills in the backend, the model and the real `cwd`, which counts as the project.
    fn route(&self, spec: &str, setup: &mut Setup) -> Result<Scope, CallError> {
        let invalid = |error: ServiceError| {
            error.rejection().unwrap_or_else(|| WorkflowError::invalid(error.to_string()))
        };
        setup.cwd = self.project(&setup.cwd).map_err(invalid)?;
        let policy = self.policy(&setup.cwd).map_err(invalid)?;
        let route = resolve(spec, &self.backends(), &self.default_backend(&policy));
        Route { backend: setup.backend, model: setup.model } =
            route.map_err(WorkflowError::invalid)?;
        let consent =
            Consent { policy, trusts_scripts: self.config.trusts_scripts, given: Vec::new() };
        Ok(self.agents.scope(setup.cwd.clone(), consent, &Value::Null, None)?)
    }

    /// One call, which is not journaled.
    pub async fn ask(
        &self,
        spec: &str,
        mut call: AgentCall,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        let scope = self.route(spec, &mut call.setup)?;
        let policy = scope.consent.policy.clone();
        self.embedding
            .around(Arc::new(scope), policy, &call.setup.cwd)
            .run(&call, None, observer)
            .await
    }

    pub async fn hold(
        &self,
        spec: &str,
        mut setup: Setup,
        opening: Opening,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        if self.embedding.runner.is_some() {
            return Err(WorkflowError::invalid(
                "a client with a runner of its own has no sessions",
            )
            .into());
        }
        let scope = Arc::new(self.route(spec, &mut setup)?);
        let observer = self.embedding.tapped(&setup, observer);
        scope.hold(setup, opening, observer).await
    }
}
