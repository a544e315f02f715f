//! The ACP door: a proxy that pins each connection to one backend's agent. This is not a public API.
//!
//! A message is read only as far as its envelope, and what is passed on is its own text. So ids,
//! sessions, `_meta` and methods that we do not know arrive as they were sent.

mod connection;
mod discovery;
mod exchange;
mod http;
mod message;
mod negotiation;
mod stdio;
mod watchdog;

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::find_backend;
use agentprism_core::text::truncate;
use agentprism_service::Service;

pub use crate::http::Listener;
pub use crate::stdio::serve_stdio;

#[derive(Clone)]
pub struct Proxy {
    pub service: Arc<Service>,
    /// Its policy applies, and a confined agent works in it.
    pub project: PathBuf,
    /// The one that clients get with no negotiation.
    pub backend: Option<String>,
}

impl Proxy {
    /// Returns the name in its own case.
    pub fn find_backend(&self, name: &str) -> Result<String, String> {
        find_backend(&truncate(name, 200), &self.service.agents().backends()).cloned()
    }
}
