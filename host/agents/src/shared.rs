//! What every backend of one configuration uses.

use std::sync::Arc;

use agentprism_core::config::Config;
use agentprism_sandbox::Sandbox;
use agentprism_sandbox::plugins::Plugins;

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
