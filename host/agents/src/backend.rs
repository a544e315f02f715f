//! One named backend: its plugin, its configuration and its agent's processes.

use std::sync::Arc;

use agentprism_core::config::BackendConfig;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::GuestLimits;
use agentprism_sandbox::backend::{BackendPlugin, Descriptor, Sharing};
use agentprism_sandbox::builtin::{self, Builtin};
use futures::FutureExt;
use tokio::sync::OnceCell;

use crate::pool::{Lease, Pool, Starting};
use crate::transport::{Agent, Endpoint};
use crate::{Shared, launch, mock};

#[derive(Clone, Copy)]
pub enum Program {
    Process,
    Mock,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    Pooled,
    /// On a process that no other session shares, and that ends with the call.
    Alone,
}

pub struct Backend {
    pub name: String,
    pub config: BackendConfig,
    pub shared: Arc<Shared>,
    program: Program,
    plugin: OnceCell<BackendPlugin>,
    pool: Pool,
}

impl Backend {
    pub fn new(name: String, config: BackendConfig, program: Program, shared: Arc<Shared>) -> Self {
        let pool = Pool::new(shared.config.limits.pool_size.get());
        Self { name, config, shared, program, plugin: OnceCell::new(), pool }
    }

    pub async fn plugin(&self) -> Result<&BackendPlugin, WorkflowError> {
        let load = || async {
            let Builtin { name, bytes, .. } = self.component()?;
            let limits = &self.shared.config.limits;
            let limits = GuestLimits {
                memory_bytes: limits.plugin_memory_bytes.get(),
                cpu: limits.plugin_cpu(),
            };
            let plugin = BackendPlugin::load(&self.shared.sandbox, name, *bytes, limits).await;
            plugin.map_err(|error| error.to_string())
        };
        self.plugin.get_or_try_init(load).await.map_err(|problem| self.unusable(&problem))
    }

    fn component(&self) -> Result<&'static Builtin, String> {
        let find = |name: &str| builtin::BACKENDS.into_iter().find(|plugin| plugin.name == name);
        match &self.config.plugin {
            None => Ok(find(&self.name).unwrap_or(&builtin::GENERIC)),
            Some(name) => find(name).ok_or_else(|| {
                let known = builtin::BACKENDS.map(|plugin| plugin.name).join(", ");
                format!("there is no plugin \"{name}\". The plugins are {known}")
            }),
        }
    }

    /// An agent that has finished its handshake.
    pub async fn lease(
        &self,
        descriptor: &Descriptor,
        placement: Placement,
    ) -> Result<Lease, WorkflowError> {
        let start = || self.start(descriptor);
        let alone =
            placement == Placement::Alone || matches!(descriptor.sharing, Sharing::Exclusive);
        let lease = if alone { Lease::alone(start()).await } else { self.pool.lease(start).await };
        lease.map_err(|problem| self.unusable(&problem))
    }

    fn start(&self, descriptor: &Descriptor) -> Starting {
        let (name, config, program) = (self.name.clone(), self.config.clone(), self.program);
        let (descriptor, shared) = (descriptor.clone(), self.shared.clone());
        async move {
            let endpoint = match program {
                Program::Mock => mock::start(&shared.supervision),
                Program::Process => {
                    let launch =
                        launch::resolve(&name, &config, &descriptor, &shared.config.environment)?;
                    Endpoint::spawn(&launch)?
                }
            };
            let capabilities = &descriptor.client_capabilities;
            Agent::connect(endpoint, capabilities, &shared.config.limits, &shared.supervision).await
        }
        .boxed()
    }

    /// Every other call would fail in the same way, so this is thrown and not turned into `null`.
    fn unusable(&self, problem: &str) -> WorkflowError {
        let message = format!("backend \"{}\" cannot start: {problem}", self.name);
        WorkflowError::fatal(ErrorCode::AgentExecutionError, message)
    }
}
