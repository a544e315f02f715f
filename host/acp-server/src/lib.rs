//! The ACP door: a proxy that pins each connection to one backend's agent. This is not a public API.
//!
//! A message is read only as far as its envelope, and what is passed on is its own text. So ids,
//! sessions, `_meta` and methods that we do not know arrive as they were sent.

mod connection;
mod discovery;
mod http;
mod message;
mod negotiation;
mod stdio;
mod watchdog;

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::AgentRunner;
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
        let all = self.service.agents().backends();
        let found = all.iter().find(|known| known.eq_ignore_ascii_case(name)).cloned();
        let name = agentprism_core::text::truncate(name, 200);
        found.ok_or_else(|| {
            format!("there is no backend \"{name}\". The backends are {}", all.join(", "))
        })
    }
}
