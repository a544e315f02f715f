//! Runs calls on ACP agents, each through its backend's component. This is not a public API.

mod approval;
mod auth;
mod backend;
mod backoff;
mod call;
mod conversation;
mod failure;
mod gate;
pub mod handlers;
mod held;
mod launch;
mod loaded_turn;
mod mock;
mod output_tool;
mod pool;
mod probe;
mod schema;
mod secrets;
mod session;
mod settings;
mod transport;

use std::collections::BTreeMap;
use std::sync::Arc;

use agentprism_core::WorkflowError;
use agentprism_core::agent::{AgentCall, AgentRunner, CallError, CallObserver, SessionRef};
use agentprism_core::config::{BackendConfig, Config};
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_sandbox::{Sandbox, builtin};
use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::Semaphore;

pub use crate::auth::{AuthResolution, AuthState, Provider};
use crate::backend::{Backend, Program};
use crate::handlers::Handlers;
pub use crate::held::{SessionPage, StoredSession};
use crate::mock::MockRunner;
pub use crate::mock::{AnswerUse, AnswersReport, MockAnswers};
use crate::output_tool::Listener;
pub use crate::probe::{Probe, ProbeRequest};
use crate::schema::Checker;
pub use crate::schema::{CHECKER_MODE, serve_checker};
use crate::transport::Supervision;

/// The agents of one configuration, and their processes.
pub struct Agents {
    backends: BTreeMap<String, Arc<Backend>>,
    mock: Arc<Backend>,
    shared: Arc<Shared>,
}

/// What every backend uses.
struct Shared {
    config: Config,
    sandbox: Sandbox,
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
        let Shared { sandbox, handlers, sessions, checker, .. } = &*self.shared;
        Self::with(config, sandbox.clone(), handlers.clone(), sessions.clone(), checker.clone())
    }

    fn with(
        config: Config,
        sandbox: Sandbox,
        handlers: Arc<Handlers>,
        sessions: Arc<Semaphore>,
        checker: Arc<Checker>,
    ) -> Self {
        let built_in = builtin::VENDORS
            .iter()
            .map(|plugin| (plugin.name.to_owned(), BackendConfig::default()));
        let configs: BTreeMap<_, _> = built_in.chain(config.backends.clone()).collect();
        let shared = Arc::new(Shared {
            sessions,
            supervision: Supervision::default(),
            checker,
            listener: Listener::default(),
            handlers,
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
    pub fn mock(self: Arc<Self>, answers: Option<Arc<MockAnswers>>) -> Arc<dyn AgentRunner> {
        Arc::new(MockRunner { agents: self, answers, speaks_acp: true })
    }

    /// The same answers, with no plugin or transport on the way.
    pub fn quick_mock(self: Arc<Self>, answers: Option<Arc<MockAnswers>>) -> Arc<dyn AgentRunner> {
        Arc::new(MockRunner { agents: self, answers, speaks_acp: false })
    }

    /// Lets the backend's processes end, once their sessions have.
    pub fn release(&self, backend: &str) {
        self.backends.get(backend).map(|backend| backend.recycle());
    }

    /// Closes every agent, and returns when none of their processes is left.
    pub async fn shutdown(&self) {
        self.shared.supervision.stop_all().await;
    }

    async fn check_program(&self, name: &str) -> Result<(), WorkflowError> {
        let backend = self.backend(name)?;
        let found = backend.find_program(backend.plugin().await?.descriptor());
        found.map(drop).map_err(|problem| backend.unusable(&problem))
    }

    fn backend(&self, name: &str) -> Result<&Arc<Backend>, WorkflowError> {
        self.backends.get(name).ok_or_else(|| {
            let known = self.backends().join(", ");
            WorkflowError::invalid(format!(
                "there is no backend \"{name}\". The backends are {known}"
            ))
        })
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.shared.supervision.stop();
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
        // Failing the call would throw away the work that is in its session.
        if earlier.is_some()
            && let Err(problem) = self.check_program(&call.setup.backend).await
        {
            return Err(CallError::Paused(Pause::new(
                PauseReason::BackendMissing,
                problem.message,
            )));
        }
        call::run(self.backend(&call.setup.backend)?, call, earlier, observer).await
    }
}
