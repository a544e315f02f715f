//! What every backend of one configuration uses.

use std::sync::Arc;

use agentprism_core::config::Config;
use agentprism_sandbox::Sandbox;
use agentprism_sandbox::plugins::Plugins;
use tokio::task::JoinError;

use crate::handlers::Handlers;
use crate::listener::Listener;
use crate::pacing::Pacing;
use crate::schema::Checker;
use crate::transport::Supervision;

pub struct Shared {
    pub config: Config,
    pub sandbox: Sandbox,
    pub plugins: Plugins,
    pub supervision: Supervision,
    pub pacing: Arc<Pacing>,
    pub checker: Arc<Checker>,
    pub listener: Listener,
    pub handlers: Arc<Handlers>,
}

/// Runs `work` on a blocking thread. A panic in it is resumed in the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
