//! The entry point of this crate. Other modules add their own operations to [`Agents`].

use std::sync::Arc;

use agentprism_core::WorkflowError;
use agentprism_core::config::Config;
use agentprism_core::task::blocking;
use agentprism_sandbox::Sandbox;
use agentprism_sandbox::plugins::Plugins;

use crate::backend::Backend;
use crate::handlers::Handlers;
use crate::launch::Found;
use crate::listener::Listener;
use crate::pacing::Pacing;
use crate::registry::Registry;
use crate::schema::Checker;
use crate::shared::Shared;
use crate::transport::Supervision;

/// The agents of one configuration, and their processes.
pub struct Agents {
    pub(crate) registry: Arc<Registry>,
}

impl Agents {
    /// Starts nothing. A backend's plugin loads, and its agent starts, with its first call.
    pub fn new(config: Config, sandbox: Sandbox, handlers: Handlers) -> Self {
        let pacing = Pacing::new(&config.limits);
        Self::with(config, sandbox, handlers.into(), pacing.into(), Arc::default())
    }

    /// The agents of another configuration, paced together with these.
    pub fn sibling(&self, config: Config) -> Self {
        let Shared { sandbox, handlers, pacing, checker, .. } = &*self.registry.shared;
        Self::with(config, sandbox.clone(), handlers.clone(), pacing.clone(), checker.clone())
    }

    fn with(
        config: Config,
        sandbox: Sandbox,
        handlers: Arc<Handlers>,
        pacing: Arc<Pacing>,
        checker: Arc<Checker>,
    ) -> Self {
        let supervision = Supervision::default();
        let shared = Arc::new(Shared {
            pacing,
            listener: Listener::new(supervision.clone(), config.limits.message_bytes.get()),
            supervision,
            checker,
            handlers,
            plugins: Plugins::new(sandbox.clone(), &config),
            sandbox,
            config,
        });
        Self { registry: Arc::new(Registry::new(shared)) }
    }

    pub fn backends(&self) -> Vec<String> {
        self.registry.names()
    }

    pub fn checker(&self) -> Arc<Checker> {
        self.registry.shared.checker.clone()
    }

    /// Fails unless the backend is known and can be started. An agent that must first be downloaded
    /// counts as startable.
    pub async fn check_startable(&self, name: &str) -> Result<(), WorkflowError> {
        self.find_program(name).await.map(drop)
    }

    /// Whether the backend can be started with no download. This starts nothing.
    pub async fn is_installed(&self, name: &str) -> bool {
        self.find_program(name).await.is_ok_and(|found| !found.downloads)
    }

    async fn find_program(&self, name: &str) -> Result<Found, WorkflowError> {
        let backend = self.backend(name)?;
        let descriptor = backend.plugin().await?.descriptor().clone();
        blocking(move || backend.find_program(&descriptor).map_err(|it| backend.unusable(&it)))
            .await
    }

    /// Lets the backend's processes exit once their sessions have closed.
    pub fn release(&self, backend: &str) {
        let _ = self.backend(backend).map(|backend| backend.recycle());
    }

    /// Closes every agent, and returns when none of their processes is left.
    pub async fn shutdown(&self) {
        self.registry.shared.supervision.stop_all().await;
    }

    pub(crate) fn backend(&self, name: &str) -> Result<Arc<Backend>, WorkflowError> {
        self.registry.backend(name)
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.registry.shared.supervision.stop();
    }
}
