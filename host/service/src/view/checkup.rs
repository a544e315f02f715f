//! What `doctor` shows: whether each backend is ready for calls, and which safeguards apply.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use agentprism_agents::Probe;
use agentprism_core::config::{Network, Policy, Protection};
use semver::Version;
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
    /// The agent version that the backend's plugin was tested with.
    pub tested_version: Option<String>,
    /// Present if the installed version differs from the tested one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_is: Option<Age>,
    /// The date of the prices that its plugin estimates costs by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priced_on: Option<String>,
    pub session_opens: bool,
    /// Null if the agent does not say.
    pub logged_in: Option<bool>,
    /// What a call would warn of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The hosts that it may reach, if it is confined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    pub problem: Option<String>,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Age {
    Newer,
    Older,
}

fn age(installed: &str, tested: &str) -> Option<Age> {
    let parse = |version: &str| Version::parse(version.trim_start_matches('v')).ok();
    match parse(installed)?.cmp_precedence(&parse(tested)?) {
        Ordering::Greater => Some(Age::Newer),
        Ordering::Less => Some(Age::Older),
        Ordering::Equal => None,
    }
}

impl Checkup {
    pub(crate) fn new(backend: &str, probe: Probe) -> Self {
        let version = probe.agent.and_then(|agent| agent["version"].as_str().map(str::to_owned));
        let versions = version.as_deref().zip(probe.tested_version.as_deref());
        Self {
            backend_id: backend.to_owned(),
            ok: probe.problem.is_none(),
            installed: probe.is_installed,
            denied: probe.is_denied,
            confined: probe.is_confined,
            command: probe.command,
            version_is: versions.and_then(|(installed, tested)| age(installed, tested)),
            version,
            tested_version: probe.tested_version,
            priced_on: probe.priced_on,
            session_opens: probe.has_session,
            logged_in: probe.is_logged_in,
            warnings: probe.warnings,
            network: probe.network,
            problem: probe.problem,
            fix: probe.fix,
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Safeguards {
    /// The effective policy: the user's, bounded by the system's and narrowed by the project's.
    pub policy: Policy,
    /// The policy's hash, as recorded in a run's `audit` events.
    pub policy_sha256: String,
    /// An environment variable approves everything that any script asks for.
    pub trusts_scripts: bool,
    /// The parts of confinement that this system lacks, and why.
    pub unenforced: BTreeMap<Protection, String>,
    /// The names of `[plugins]` tables that no plugin has.
    pub unused_settings: Vec<String>,
    /// How to turn on user namespaces here.
    pub fix: Option<String>,
}
