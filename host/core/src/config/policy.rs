//! The `[policy]` table, and how a project's own file narrows it.

use std::collections::BTreeSet;
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{CommandPattern, Network, PathPattern, Permissions};
use crate::approval::{Decision, quoted};
use crate::paths;
use crate::run::RunLimits;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Eq, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    #[default]
    Default,
    Strict,
}

/// The parts of confinement, any of which a system may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protection {
    Files,
    Mounts,
    Network,
    Signals,
    Sockets,
}

impl Protection {
    pub const ALL: [Self; 5] =
        [Self::Files, Self::Mounts, Self::Network, Self::Signals, Self::Sockets];
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The rules that runs and workspaces are held to. An optional allow list that is left out allows
/// anything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub profile: Profile,
    pub backends: Option<BTreeSet<String>>,
    pub modes: Option<BTreeSet<String>>,
    pub projects: Option<Vec<String>>,
    pub max_agents: Option<NonZeroU32>,
    pub concurrency: Option<NonZeroU32>,
    pub max_cost: Option<Dollars>,
    pub max_tokens: Option<NonZeroU64>,
    pub confine: bool,
    /// A run's agents may start runs, which count against its caps.
    pub nested_runs: bool,
    /// The commands that tools may run.
    pub commands: Vec<CommandPattern>,
    pub command_permissions: Option<Permissions>,
    /// The ids of the approvals that are given in advance.
    pub approved: BTreeSet<String>,
    pub accept_unenforced: BTreeSet<Protection>,
    /// A ceiling on the network of each confined process, and of each tool.
    pub network: Option<Network>,
    pub deny_read: Vec<PathPattern>,
    pub deny_write: Vec<PathPattern>,
    /// Lifts what `strict` denies by default: `.env` files, and the credentials in Git's configuration.
    pub expose_secrets: bool,
    /// This and the next two limits apply to each confined process, together with all that it
    /// starts.
    pub max_memory_bytes: Option<NonZeroU64>,
    pub max_processes: Option<NonZeroU64>,
    pub max_file_bytes: Option<NonZeroU64>,
    /// The cap on what all runs and REPLs of the store spend together in one UTC day.
    pub max_daily_cost: Option<Dollars>,
    /// The only plugins that may load, beside the built-in ones.
    pub plugins: Option<BTreeSet<Sha256Hash>>,
    pub keep_runs: bool,
    /// The files that this policy was read from.
    #[serde(skip_deserializing)]
    pub files: Vec<PathBuf>,
}

/// In lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Sha256Hash(pub String);

impl TryFrom<String> for Sha256Hash {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digits = text.trim().to_lowercase();
        let digits = digits.strip_prefix("sha256:").unwrap_or(&digits);
        match hex::decode(digits) {
            Ok(bytes) if bytes.len() == 32 => Ok(Self(digits.to_owned())),
            _ => Err(format!("{text:?} is no SHA-256 hash, which has 64 hexadecimal digits")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Dollars(pub f64);

impl TryFrom<f64> for Dollars {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        if amount > 0.0 { Ok(Self(amount)) } else { Err("an amount must be above 0") }
    }
}

/// The keys of a project's `[policy]`. None of them can widen the policy that they are laid over.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Narrowing {
    profile: Profile,
    backends: Option<BTreeSet<String>>,
    modes: Option<BTreeSet<String>>,
    max_agents: Option<NonZeroU32>,
    concurrency: Option<NonZeroU32>,
    max_cost: Option<Dollars>,
    max_tokens: Option<NonZeroU64>,
    confine: bool,
    network: Option<Network>,
    deny_read: Vec<PathPattern>,
    deny_write: Vec<PathPattern>,
    max_memory_bytes: Option<NonZeroU64>,
    max_processes: Option<NonZeroU64>,
    max_file_bytes: Option<NonZeroU64>,
}

impl From<Policy> for Narrowing {
    fn from(policy: Policy) -> Self {
        Self {
            profile: policy.profile,
            backends: policy.backends,
            modes: policy.modes,
            max_agents: policy.max_agents,
            concurrency: policy.concurrency,
            max_cost: policy.max_cost,
            max_tokens: policy.max_tokens,
            confine: policy.confine,
            network: policy.network,
            deny_read: policy.deny_read,
            deny_write: policy.deny_write,
            max_memory_bytes: policy.max_memory_bytes,
            max_processes: policy.max_processes,
            max_file_bytes: policy.max_file_bytes,
        }
    }
}

/// Intersects two allow lists, where `None` allows everything.
pub(super) fn common<T: Ord + Clone>(
    one: Option<BTreeSet<T>>,
    other: Option<BTreeSet<T>>,
) -> Option<BTreeSet<T>> {
    one.into_iter().chain(other).reduce(|one, other| &one & &other)
}

/// Returns the lower of two limits, where `None` means no limit.
pub(super) fn least<T: PartialOrd>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).reduce(|one, other| if other < one { other } else { one })
}

impl Policy {
    pub fn is_strict(&self) -> bool {
        self.profile == Profile::Strict
    }

    /// Whether configured agents, and the commands that tools run, must be confined. Setting a
    /// limit that only confinement can enforce also turns it on.
    pub fn confines(&self) -> bool {
        self.confine
            || self.is_strict()
            || self.network.as_ref().is_some_and(|ceiling| *ceiling != Network::Any)
            || !(self.deny_read.is_empty() && self.deny_write.is_empty())
            || self.max_memory_bytes.or(self.max_processes).or(self.max_file_bytes).is_some()
    }

    pub fn hides_secrets(&self) -> bool {
        self.is_strict() && !self.expose_secrets
    }

    /// Narrows the network that was asked for to what the policy allows.
    pub fn limit_network(&self, asked: Network) -> Network {
        asked.within(self.network.as_ref().unwrap_or(&Network::Any))
    }

    /// Equal policies have equal hashes, whichever files they come from.
    pub fn sha256(&self) -> String {
        let rules = Self { files: Vec::new(), ..self.clone() };
        hex::encode(Sha256::digest(serde_json::json!(rules).to_string()))
    }

    pub fn narrowed(self, by: Narrowing) -> Self {
        let lower = |names: BTreeSet<String>| names.iter().map(|n| n.to_lowercase()).collect();
        Self {
            profile: self.profile.max(by.profile),
            backends: common(self.backends.map(lower), by.backends.map(lower)),
            modes: common(self.modes, by.modes),
            max_agents: least(self.max_agents, by.max_agents),
            concurrency: least(self.concurrency, by.concurrency),
            max_cost: least(self.max_cost, by.max_cost),
            max_tokens: least(self.max_tokens, by.max_tokens),
            confine: self.confine || by.confine,
            network: self
                .network
                .into_iter()
                .chain(by.network)
                .reduce(|one, other| one.within(&other)),
            deny_read: [self.deny_read, by.deny_read].concat(),
            deny_write: [self.deny_write, by.deny_write].concat(),
            max_memory_bytes: least(self.max_memory_bytes, by.max_memory_bytes),
            max_processes: least(self.max_processes, by.max_processes),
            max_file_bytes: least(self.max_file_bytes, by.max_file_bytes),
            ..self
        }
    }

    /// Lowers a run's limits to the policy's ceilings. Also returns a denial for each lowered
    /// limit, unless it only had its default value.
    pub fn cap(&self, asked: RunLimits) -> (RunLimits, Vec<Decision>) {
        let count =
            |asked: u32, most: Option<NonZeroU32>| most.map_or(asked, |m| asked.min(m.get()));
        let capped = RunLimits {
            max_agents: count(asked.max_agents, self.max_agents),
            concurrency: count(asked.concurrency, self.concurrency),
            max_cost: least(asked.max_cost, self.max_cost.map(|cap| cap.0)),
            max_tokens: least(asked.max_tokens, self.max_tokens.map(NonZeroU64::get)),
            ..asked
        };
        let [asked, usual, given] =
            [asked, RunLimits::default(), capped].map(|l| serde_json::json!(l));
        let lowered = asked
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, value)| given[name] != **value && usual[name] != **value);
        let denials = lowered.map(|(name, value)| {
            let reason = format!("the policy's ceiling is {}", given[name]);
            Decision::denial(format!("{name} {value}"), reason)
        });
        (capped, denials.collect())
    }

    /// The default backend when the user has chosen none: `usual` if the policy allows it, or else
    /// the first backend that the policy lists.
    pub fn usual_backend<'a>(&'a self, usual: &'a str) -> &'a str {
        let listed = self.backends.as_ref().filter(|names| !names.contains(usual));
        listed.and_then(BTreeSet::first).map_or(usual, String::as_str)
    }

    /// Makes the checks on a call that need no plugin. A call in a worktree has no `cwd` to check,
    /// because the worktree's origin is checked before the worktree is made.
    pub fn check_call(
        &self,
        backend: &str,
        cwd: Option<&Path>,
        project: &Path,
    ) -> Result<(), Decision> {
        self.check_backend(backend)?;
        cwd.map_or(Ok(()), |cwd| self.check_cwd(cwd, project))
    }

    pub fn check_backend(&self, name: &str) -> Result<(), Decision> {
        check_listed("backend", name, &self.backends)
    }

    /// Checks that a plugin which is not built in may be loaded.
    pub fn check_plugin(&self, name: &str, sha256: &str) -> Result<(), Decision> {
        let is_it = |listed: &Sha256Hash| listed.0.eq_ignore_ascii_case(sha256);
        match self.plugins.as_ref().is_none_or(|listed| listed.iter().any(is_it)) {
            true => Ok(()),
            false => Err(Decision::denial(
                format!("plugin {}", quoted(name)),
                format!("the policy's `plugins` do not list its SHA-256, {sha256}"),
            )),
        }
    }

    pub fn check_mode(&self, mode: &str, full_access: &[String]) -> Result<(), Decision> {
        if self.is_strict() && full_access.iter().any(|known| known == mode) {
            let reason = "the strict profile allows no mode with full access";
            return Err(Decision::denial(format!("mode {}", quoted(mode)), reason));
        }
        check_listed("mode", mode, &self.modes)
    }

    pub fn check_cwd(&self, cwd: &Path, project: &Path) -> Result<(), Decision> {
        if self.is_strict() && !paths::resolve(cwd).starts_with(project) {
            let reason = "the strict profile allows no cwd outside the project";
            return Err(Decision::denial(format!("cwd {}", quoted(cwd)), reason));
        }
        Ok(())
    }

    pub(super) fn project_folders(&self, home: &Path) -> Option<Vec<PathBuf>> {
        let locate = |folder: &String| paths::resolve(&paths::expand(folder, home, home));
        Some(self.projects.as_ref()?.iter().map(locate).collect())
    }

    pub fn check_project(&self, project: &Path, home: &Path) -> Result<(), Decision> {
        let Some(folders) = self.project_folders(home) else { return Ok(()) };
        if folders.iter().any(|folder| project.starts_with(folder)) {
            return Ok(());
        }
        let reason = format!("the policy allows only projects in {folders:?}");
        Err(Decision::denial(format!("the project {}", quoted(project)), reason))
    }
}

fn check_listed(kind: &str, name: &str, list: &Option<BTreeSet<String>>) -> Result<(), Decision> {
    match list {
        Some(list) if !list.contains(name) => Err(Decision::denial(
            format!("{kind} {}", quoted(name)),
            format!("the policy's {kind}s are {:?}", Vec::from_iter(list)),
        )),
        _ => Ok(()),
    }
}
