//! The `[policy]` table, and how a project's own file narrows it.

use std::collections::BTreeSet;
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Permissions;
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

/// A list that is left out allows anything.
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
    /// What tools may run.
    pub commands: Vec<CommandPattern>,
    pub command_permissions: Option<Permissions>,
    /// The ids of approvals that need no asking.
    pub approved: BTreeSet<String>,
    pub accept_unenforced: BTreeSet<Protection>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Dollars(f64);

impl TryFrom<f64> for Dollars {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        if amount > 0.0 { Ok(Self(amount)) } else { Err("an amount must be above 0") }
    }
}

/// The keys of a project's `[policy]`. None of them can widen the user's.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Narrowing {
    profile: Profile,
    backends: Option<BTreeSet<String>>,
    modes: Option<BTreeSet<String>>,
    max_agents: Option<NonZeroU32>,
    concurrency: Option<NonZeroU32>,
    max_cost: Option<Dollars>,
    max_tokens: Option<NonZeroU64>,
    confine: bool,
}

/// A limit that is left out is the greatest.
fn least<T: PartialOrd>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).reduce(|one, other| if other < one { other } else { one })
}

impl Policy {
    pub fn is_strict(&self) -> bool {
        self.profile == Profile::Strict
    }

    /// Of configured agents, and of the commands that tools run.
    pub fn confines(&self) -> bool {
        self.confine || self.is_strict()
    }

    pub(super) fn narrowed(self, by: Narrowing) -> Self {
        let common = |one: Option<BTreeSet<String>>, other| {
            one.into_iter().chain(other).reduce(|one, other| &one & &other)
        };
        let lower = |names: BTreeSet<String>| names.iter().map(|n| n.to_lowercase()).collect();
        let cost = |cap: Option<Dollars>| cap.map(|cap| cap.0);
        Self {
            profile: self.profile.max(by.profile),
            backends: common(self.backends.map(lower), by.backends.map(lower)),
            modes: common(self.modes, by.modes),
            max_agents: least(self.max_agents, by.max_agents),
            concurrency: least(self.concurrency, by.concurrency),
            max_cost: least(cost(self.max_cost), cost(by.max_cost)).map(Dollars),
            max_tokens: least(self.max_tokens, by.max_tokens),
            confine: self.confine || by.confine,
            ..self
        }
    }

    /// The limits within the ceilings, and a denial for each that was set above its own.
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

    /// For calls that name none, where the user has not chosen one.
    pub fn usual_backend<'a>(&'a self, usual: &'a str) -> &'a str {
        let listed = self.backends.as_ref().filter(|names| !names.contains(usual));
        listed.and_then(BTreeSet::first).map_or(usual, String::as_str)
    }

    /// What needs no plugin to judge. A worktree has no `cwd` to check: the folder that it is made
    /// from is checked before it is made.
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

    pub fn check_project(&self, project: &Path, home: &Path) -> Result<(), Decision> {
        let Some(folders) = &self.projects else { return Ok(()) };
        let folders: Vec<PathBuf> = folders
            .iter()
            .map(|folder| paths::resolve(&paths::expand(folder, home, home)))
            .collect();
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

/// A command's exact words, with a shell's quotes and nothing else of a shell. A last `*` stands
/// for any further arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CommandPattern {
    text: String,
    words: Vec<String>,
    is_open: bool,
}

impl TryFrom<String> for CommandPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut words = shlex::split(&text).ok_or(format!("{text:?} has an unclosed quote"))?;
        let is_open = words.pop_if(|last| last == "*").is_some();
        if words.is_empty() {
            return Err(format!("{text:?} names no program"));
        }
        Ok(Self { text, words, is_open })
    }
}

impl From<CommandPattern> for String {
    fn from(pattern: CommandPattern) -> Self {
        pattern.text
    }
}

impl CommandPattern {
    /// Why a command that no pattern matches is denied, with the line that would allow it.
    pub fn how_to_allow(command: &[String]) -> String {
        let words = shlex::try_join(command.iter().map(String::as_str)).unwrap_or_default();
        format!(
            "it is not under `commands` in the [policy] of ~/.agentprism/config.toml. To allow it, add there: commands = [{}]",
            serde_json::Value::from(words)
        )
    }

    pub fn matches(&self, command: &[String]) -> bool {
        command.starts_with(&self.words) && (self.is_open || command.len() == self.words.len())
    }
}
