//! One named backend: its plugin, its configuration and its agent's processes.

use std::sync::Arc;

use agentprism_core::agent::CallError;
use agentprism_core::config::BackendConfig;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::GuestLimits;
use agentprism_sandbox::backend::{BackendPlugin, Descriptor, Sharing};
use agentprism_sandbox::builtin::{self, Builtin};
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::auth::Credentials;
use crate::failure::Stop;
use crate::launch::{self, Found};
use crate::pool::{Lane, Lease, Pool, Starting};
use crate::settings::cannot;
use crate::transport::{Agent, Endpoint};
use crate::{Shared, mock};

/// An agent that must be fetched first gets this many times as long for its handshake.
const DOWNLOAD_FACTOR: u32 = 10;

#[derive(Clone, Copy)]
pub enum Program {
    Process,
    Mock,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    Pooled(Lane),
    /// On a process that no other session shares, and that ends with the session.
    Alone,
}

pub struct Backend {
    pub name: String,
    pub config: BackendConfig,
    pub shared: Arc<Shared>,
    pub credentials: Credentials,
    program: Program,
    plugin: OnceCell<BackendPlugin>,
    /// Of agents that were not told that forms can be answered, and of those that were.
    pools: [Arc<Pool>; 2],
    initialized: Mutex<Option<Arc<Value>>>,
}

impl Backend {
    pub fn new(
        name: String,
        config: BackendConfig,
        program: Program,
        shared: Arc<Shared>,
    ) -> Arc<Self> {
        let limits = &shared.config.limits;
        let pool = |_| {
            Pool::new(limits.pool_size.get(), limits.idle_process(), shared.supervision.clone())
        };
        let (pools, (credentials, plugin, initialized)) =
            (std::array::from_fn(pool), Default::default());
        Arc::new(Self { name, config, shared, credentials, program, plugin, pools, initialized })
    }

    /// The answer to `initialize` of the agent that was last used.
    pub fn initialized(&self) -> Option<Arc<Value>> {
        self.initialized.lock().clone()
    }

    /// New sessions go to new processes. Returns whether there were any old ones.
    pub fn recycle(&self) -> bool {
        self.pools.each_ref().map(|pool| pool.recycle()).contains(&true)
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
        let all = || builtin::VENDORS.iter().chain([&builtin::GENERIC]);
        let find = |name: &str| all().find(|plugin| plugin.name == name);
        match &self.config.plugin {
            None => Ok(find(&self.name).unwrap_or(&builtin::GENERIC)),
            Some(name) => find(name).ok_or_else(|| {
                let known = all().map(|plugin| plugin.name).collect::<Vec<_>>().join(", ");
                format!("there is no plugin \"{name}\". The plugins are {known}")
            }),
        }
    }

    pub fn find_program(&self, descriptor: &Descriptor) -> Result<Found, String> {
        launch::find(&self.name, &self.config, descriptor, &self.shared.config.environment)
    }

    /// An agent that has finished its handshake.
    pub async fn lease(
        self: &Arc<Self>,
        placement: Placement,
        takes_forms: bool,
    ) -> Result<Lease, WorkflowError> {
        let descriptor = self.plugin().await?.descriptor();
        let start = || self.start(descriptor, takes_forms);
        let lease = match placement {
            Placement::Pooled(lane) if !matches!(descriptor.sharing, Sharing::Exclusive) => {
                self.pools[usize::from(takes_forms)].lease(lane, start).await
            }
            _ => Lease::alone(start()).await,
        };
        let lease = lease.map_err(|problem| self.unusable(&problem))?;
        *self.initialized.lock() = Some(lease.agent.initialized().clone());
        Ok(lease)
    }

    pub async fn any_agent(self: &Arc<Self>) -> Result<Lease, WorkflowError> {
        self.lease(Placement::Pooled(Lane::Shared), false).await
    }

    /// A request that belongs to no open session, and that the agent must offer if one is named.
    pub async fn ask(
        self: &Arc<Self>,
        capability: Option<&str>,
        method: &str,
        params: Value,
    ) -> Result<Value, CallError> {
        let (descriptor, lease) = (self.plugin().await?.descriptor(), self.any_agent().await?);
        if capability.is_some_and(|capability| !lease.agent.offers(capability)) {
            return Err(cannot(&self.name, &format!("serve {method}")).into());
        }
        let response = lease.agent.request(method, params).await;
        Stop::of(method, response).map_err(|stop| stop.explain(self, descriptor))
    }

    fn start(self: &Arc<Self>, descriptor: &Descriptor, takes_forms: bool) -> Starting {
        let (backend, descriptor) = (Arc::downgrade(self), descriptor.clone());
        async move {
            let backend = backend.upgrade().ok_or("it has shut down")?;
            let Self { shared, credentials, .. } = &*backend;
            let capabilities =
                serde_json::from_str(&descriptor.client_capabilities).map_err(|error| {
                    format!("its plugin's client capabilities are not valid: {error}")
                })?;
            let capabilities = shared.handlers.advertise(capabilities, takes_forms);
            let mut handshake = shared.config.limits.handshake();
            let endpoint = match backend.program {
                Program::Mock => mock::start(&shared.supervision),
                Program::Process => {
                    let Found { mut launch, name, downloads } =
                        backend.find_program(&descriptor)?;
                    if downloads {
                        handshake = handshake.saturating_mul(DOWNLOAD_FACTOR);
                    }
                    credentials.supply(&mut launch, &descriptor);
                    Endpoint::spawn(&launch, name, credentials.secrets.clone())?
                }
            };
            let agent = Agent::connect(endpoint, capabilities, handshake, shared).await?;
            credentials.replay(&agent).await?;
            Ok(agent)
        }
        .boxed()
    }

    /// Every other call would fail in the same way, so this is thrown and not turned into `null`.
    pub fn unusable(&self, problem: &str) -> WorkflowError {
        let message = format!("backend \"{}\" cannot start: {problem}", self.name);
        WorkflowError::fatal(ErrorCode::AgentExecutionError, message)
    }
}
