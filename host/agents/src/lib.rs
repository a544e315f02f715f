//! Runs calls on ACP agents, each through its backend's component. This is not a public API.

mod approval;
mod auth;
mod backend;
mod backoff;
mod call;
mod conformance;
mod conversation;
mod declared;
mod failure;
mod gate;
pub mod handlers;
mod held;
mod host_tools;
mod launch;
mod listener;
mod loaded_turn;
mod mock;
mod output_tool;
mod pool;
mod probe;
mod registry;
mod relay;
mod schema;
mod scope;
mod script_servers;
mod secrets;
mod session;
mod settings;
mod transport;

use std::sync::Arc;

use agentprism_core::WorkflowError;
use agentprism_core::agent::{AgentCall, AgentRunner, CallError, CallObserver, SessionRef};
use agentprism_core::config::Config;
use agentprism_sandbox::Sandbox;
use agentprism_sandbox::plugins::Plugins;
use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::Semaphore;

pub use crate::auth::{AuthResolution, AuthState, Provider};
use crate::backend::Backend;
pub use crate::conformance::Check;
use crate::handlers::Handlers;
pub use crate::held::{SessionPage, StoredSession};
use crate::listener::Listener;
pub use crate::mock::{AnswerUse, AnswersReport, MockAnswers, MockRunner, mock_value};
pub use crate::probe::{Probe, ProbeRequest};
use crate::registry::Registry;
pub use crate::relay::Relay;
pub use crate::schema::{CHECKER_MODE, Checker, serve_checker};
pub use crate::scope::Scope;
use crate::transport::Supervision;

/// The agents of one configuration, and their processes.
pub struct Agents {
    registry: Arc<Registry>,
}

/// What every backend uses.
struct Shared {
    config: Config,
    sandbox: Sandbox,
    plugins: Plugins,
    supervision: Supervision,
    sessions: Arc<Semaphore>,
    checker: Arc<Checker>,
    listener: Listener,
    handlers: Arc<Handlers>,
}

impl Agents {
    /// Starts nothing. A backend's plugin loads, and its agent starts, with its first call.
    pub fn new(config: Config, sandbox: Sandbox, handlers: Handlers) -> Self {
        let sessions = Semaphore::new(config.limits.sessions.get().min(Semaphore::MAX_PERMITS));
        Self::with(config, sandbox, handlers.into(), sessions.into(), Arc::default())
    }

    /// The agents of another configuration, within the same limit on sessions.
    pub fn sibling(&self, config: Config) -> Self {
        let Shared { sandbox, handlers, sessions, checker, .. } = &*self.registry.shared;
        Self::with(config, sandbox.clone(), handlers.clone(), sessions.clone(), checker.clone())
    }

    fn with(
        config: Config,
        sandbox: Sandbox,
        handlers: Arc<Handlers>,
        sessions: Arc<Semaphore>,
        checker: Arc<Checker>,
    ) -> Self {
        let shared = Arc::new(Shared {
            sessions,
            supervision: Supervision::default(),
            checker,
            listener: Listener::default(),
            handlers,
            plugins: Plugins::new(sandbox.clone(), &config),
            sandbox,
            config,
        });
        Self { registry: Arc::new(Registry::new(shared)) }
    }

    pub fn checker(&self) -> Arc<Checker> {
        self.registry.shared.checker.clone()
    }

    /// Lets the backend's processes end, once their sessions have.
    pub fn release(&self, backend: &str) {
        let _ = self.backend(backend).map(|backend| backend.recycle());
    }

    /// Closes every agent, and returns when none of their processes is left.
    pub async fn shutdown(&self) {
        self.registry.shared.supervision.stop_all().await;
    }

    fn backend(&self, name: &str) -> Result<Arc<Backend>, WorkflowError> {
        self.registry.backend(name)
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.registry.shared.supervision.stop();
    }
}

#[async_trait]
impl AgentRunner for Agents {
    fn backends(&self) -> Vec<String> {
        self.registry.names()
    }

    async fn run(
        &self,
        call: &AgentCall,
        earlier: Option<SessionRef>,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        self.scope_of(&call.setup.cwd)?.run(call, earlier, observer).await
    }
}
