//! The names of turns, of Temporal's queues, and of the refs on the Git remote.

use std::fmt;

use agentprism_core::RunId;
use agentprism_core::agent::{TurnKey, WorkerName};
use serde::{Deserialize, Serialize};

pub const RUN_REFS: &str = "refs/agentprism/runs";
const MOST_NAME_BYTES: usize = 200;

/// The version that goes into the names of queues, so that owners and workers of different versions
/// share no queue but the roster.
pub fn version() -> &'static str {
    const BUILD: &str = concat!("agentprism-cluster/", env!("CARGO_PKG_VERSION"));
    BUILD.split_once('/').map_or(BUILD, |(_, version)| version)
}

/// Whether `name` is safe to use as a component of a ref or a path.
pub fn is_plain(name: &str) -> bool {
    (1..=MOST_NAME_BYTES).contains(&name.len())
        && !name.starts_with('-')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

pub fn is_commit(id: &str) -> bool {
    [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn random() -> String {
    uuid::Uuid::new_v4().simple().to_string()[20..].to_owned()
}

pub fn refs_of(run: &RunId) -> String {
    format!("{RUN_REFS}/{run}")
}

pub fn base_ref(run: &RunId, commit: &str) -> String {
    format!("{}/bases/{commit}", refs_of(run))
}

/// Identifies one sending of a turn to the cluster. It is also the id of the Temporal activity.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TurnId {
    pub run: RunId,
    rest: String,
}

impl TurnId {
    /// The random part distinguishes repeated sendings of one call, and the same run in copies of a
    /// store.
    pub fn new(TurnKey { run, attempt, index, .. }: &TurnKey) -> Self {
        Self { run: run.clone(), rest: format!("{attempt}_{index}_{}", random()) }
    }

    /// The ref on the remote that holds an order which is too large for Temporal.
    pub fn order_ref(&self) -> String {
        format!("{}/orders/{}", refs_of(&self.run), self.rest)
    }

    /// The ref on the remote that holds the turn's report, in a commit whose parent has the edits.
    pub fn outcome_ref(&self) -> String {
        format!("{}/outcomes/{}", refs_of(&self.run), self.rest)
    }

    /// The ref in the owner's repository which marks that the turn's edits have been applied. In a
    /// worktree it is a per-worktree ref, so it disappears with the folder that has the edits.
    pub fn applied_ref(&self, is_in_worktree: bool) -> String {
        match is_in_worktree {
            true => format!("refs/worktree/agentprism/applied/{self}"),
            false => format!("{}/applied/{}", refs_of(&self.run), self.rest),
        }
    }
}

impl fmt::Display for TurnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.run, self.rest)
    }
}

impl From<TurnId> for String {
    fn from(id: TurnId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for TurnId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.split_once('_').filter(|(_, rest)| is_plain(rest));
        let id = parts
            .and_then(|(run, rest)| Some(Self { run: run.parse().ok()?, rest: rest.to_owned() }));
        id.ok_or_else(|| format!("{text:?} is not the id of a turn"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Queue {
    /// Every worker polls it and nobody adds to it, so its pollers are the cluster's members.
    Roster,
    /// The queue of turns that any worker with this backend may take.
    Backend(String),
    /// The queue of one worker, for messages and for turns in the sessions that it holds.
    Worker(WorkerName),
}

impl Queue {
    pub fn name(&self, cluster: &str) -> String {
        match self {
            Self::Roster => format!("agentprism/{cluster}/roster"),
            Self::Backend(name) => format!("agentprism/{cluster}/{}/backend/{name}", version()),
            Self::Worker(worker) => {
                format!("agentprism/{cluster}/{}/worker/{}", version(), worker.id)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::TurnId;

    #[test]
    fn an_id_from_a_request_cannot_name_another_ref() {
        let parse = |text: &str| TurnId::try_from(text.to_owned()).map(|id| id.outcome_ref());
        assert_eq!(parse("a-b_1_2_c").unwrap(), "refs/agentprism/runs/a-b/outcomes/1_2_c");
        for wrong in ["", "a-b", "a-b_", "a-b_../../../heads/main", "../a-b_1", "a-b_1:x", "a-b_*"]
        {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
