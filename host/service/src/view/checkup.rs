//! What `doctor` shows: whether each backend is ready for calls, and what holds them in.

use std::collections::BTreeMap;

use agentprism_agents::Probe;
use agentprism_core::config::{Policy, Protection};
use serde::Serialize;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkup {
    pub backend_id: String,
    pub ok: bool,
    pub installed: bool,
    pub confined: bool,
    /// The policy does not let it start.
    pub denied: bool,
    pub command: Option<String>,
    pub version: Option<String>,
    pub session_opens: bool,
    /// Null if the agent does not say.
    pub logged_in: Option<bool>,
    pub problem: Option<String>,
    pub fix: Option<String>,
}

impl Checkup {
    pub(crate) fn new(backend: &str, probe: Probe) -> Self {
        Self {
            backend_id: backend.to_owned(),
            ok: probe.problem.is_none(),
            installed: probe.is_installed,
            denied: probe.is_denied,
            confined: probe.is_confined,
            command: probe.command,
            version: probe.agent.and_then(|agent| agent["version"].as_str().map(str::to_owned)),
            session_opens: probe.has_session,
            logged_in: probe.is_logged_in,
            problem: probe.problem,
            fix: probe.fix,
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Safeguards {
    /// The user's, narrowed by the project's.
    pub policy: Policy,
    /// A variable approves all that any script asks for.
    pub trusts_scripts: bool,
    /// The parts of confinement that this system lacks, and why.
    pub unenforced: BTreeMap<Protection, String>,
}
