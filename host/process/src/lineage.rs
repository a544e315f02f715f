//! Tells whether a process belongs to an agent that agentprism started.
//!
//! An agent has a variable, which most of its children inherit. Some agents clear the environment
//! of what they start, so its guard also has a name of its own, which any descendant can look up.

use std::net::SocketAddr;

use super::{Launch, os};

pub const AGENT_VARIABLE: &str = "AGENTPRISM_IN_AGENT";
/// The `argv[0]` of an agent's guard.
pub(super) const AGENT_GUARD: &str = "agentprism-agent";

impl Launch {
    /// Marks the process as an agent, or as one that acts for an agent.
    pub fn mark_as_agent(&mut self) {
        self.env.insert(AGENT_VARIABLE.into(), "1".into());
    }

    /// Marks the process as an agent that may start nested runs within `run`.
    pub fn mark_as_agent_of(&mut self, run: &str) {
        self.env.insert(AGENT_VARIABLE.into(), run.into());
    }

    pub(super) fn guard_name(&self) -> &'static str {
        match self.env.contains_key(std::ffi::OsStr::new(AGENT_VARIABLE)) {
            true => AGENT_GUARD,
            false => "agentprism",
        }
    }
}

pub fn is_under_agent(pid: i32) -> bool {
    os::has_ancestor(pid, AGENT_GUARD)
}

/// Whether the client at this loopback address is an agent or one of its descendants. A client
/// that cannot be looked up counts as one.
pub fn is_agents_socket(client: SocketAddr) -> bool {
    os::holders_of(client).is_none_or(|holders| holders.into_iter().any(is_under_agent))
}
