//! Whether a backend is ready for calls, and what to do if it is not.

use agentprism_agents::Probe;
use serde::Serialize;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkup {
    pub backend_id: String,
    pub ok: bool,
    pub installed: bool,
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
            command: probe.command,
            version: probe.agent.and_then(|agent| agent["version"].as_str().map(str::to_owned)),
            session_opens: probe.has_session,
            logged_in: probe.is_logged_in,
            problem: probe.problem,
            fix: probe.fix,
        }
    }
}
