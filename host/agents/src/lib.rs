//! Runs calls on ACP agents, each through its backend's component. This is not a public API.

mod backend;
mod backoff;
mod call;
mod failure;
mod gate;
mod launch;
mod mock;
mod pool;
mod schema;
mod session;
mod transport;

use std::collections::BTreeMap;
use std::sync::Arc;

use agentprism_core::agent::{AgentCall, AgentRunner, CallError, CallObserver, SessionRef};
use agentprism_core::config::{BackendConfig, Config};
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::{Sandbox, builtin};
use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::backend::{Backend, Program};
use crate::schema::Checker;
pub use crate::schema::{CHECKER_MODE, serve_checker};
use crate::transport::Supervision;

/// The agents of one configuration, and their processes.
pub struct Agents {
    backends: BTreeMap<String, Backend>,
    mock: Backend,
    shared: Arc<Shared>,
}

/// What every backend uses.
struct Shared {
    config: Config,
    sandbox: Sandbox,
    supervision: Supervision,
    sessions: Semaphore,
    checker: Checker,
}

impl Agents {
    /// Starts nothing. A backend's plugin loads, and its agent starts, with its first call.
    pub fn new(config: Config, sandbox: Sandbox) -> Self {
        let built_in =
            builtin::BACKEND_NAMES.map(|name| (name.to_owned(), BackendConfig::default()));
        let configs: BTreeMap<_, _> = built_in.into_iter().chain(config.backends.clone()).collect();
        let shared = Arc::new(Shared {
            sessions: Semaphore::new(config.limits.sessions.get().min(Semaphore::MAX_PERMITS)),
            supervision: Supervision::default(),
            checker: Checker::default(),
            sandbox,
            config,
        });
        let backends = configs.into_iter().map(|(name, config)| {
            (name.clone(), Backend::new(name, config, Program::Process, shared.clone()))
        });
        Self {
            backends: backends.collect(),
            mock: Backend::new(
                "mock".into(),
                BackendConfig::default(),
                Program::Mock,
                shared.clone(),
            ),
            shared,
        }
    }

    /// A runner with the same backend names, whose answers are made up in this process.
    pub fn mock(self: Arc<Self>) -> Arc<dyn AgentRunner> {
        Arc::new(MockRunner(self))
    }

    /// Closes every agent, and returns when none of their processes is left.
    pub async fn shutdown(&self) {
        self.shared.supervision.stop_all().await;
    }
}

#[async_trait]
impl AgentRunner for Agents {
    fn backends(&self) -> Vec<String> {
        self.backends.keys().cloned().collect()
    }

    async fn run(
        &self,
        call: &AgentCall,
        earlier: Option<SessionRef>,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        let unknown =
            || WorkflowError::invalid(format!("there is no backend \"{}\"", call.backend));
        call::run(self.backends.get(&call.backend).ok_or_else(unknown)?, call, earlier, observer)
            .await
    }
}

struct MockRunner(Arc<Agents>);

#[async_trait]
impl AgentRunner for MockRunner {
    fn backends(&self) -> Vec<String> {
        self.0.backends()
    }

    async fn run(
        &self,
        call: &AgentCall,
        earlier: Option<SessionRef>,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        // Only the real agent could say whether it offers these.
        let config_options = BTreeMap::new();
        let call =
            AgentCall { model: None, mode: None, effort: None, config_options, ..call.clone() };
        call::run(&self.0.mock, &call, earlier, observer).await.map_err(|mut error| {
            if let CallError::Failed(error) = &mut error && error.code == ErrorCode::SchemaNoncompliance {
                error.message.insert_str(0, "the mock cannot make up a value for this schema. Give the field a `default` or `examples`. As it is, ");
            }
            error
        })
    }
}
