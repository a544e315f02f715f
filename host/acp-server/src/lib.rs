//! The ACP door: a proxy that pins each connection to one backend's agent. This is not a public
//! API.
//!
//! The proxy reads only a message's envelope, and passes on the original text. So ids, sessions,
//! `_meta` and unknown methods arrive as they were sent.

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
    /// The project whose policy applies, and in which a confined agent works.
    pub project: PathBuf,
    /// The backend that clients get without negotiating.
    pub backend: Option<String>,
}

impl Proxy {
    /// Finds a backend by name, ignoring case, and returns the name as it is configured.
    pub fn find_backend(&self, name: &str) -> Result<String, String> {
        find_backend(&truncate(name, 200), &self.service.agents().backends()).cloned()
    }
}
