//! What a run's owner keeps on record of a session that is on another machine.

use serde::{Deserialize, Serialize};

use super::Opening;
use crate::usage::TokenUsage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// The one that holds the session. There is none until one has taken its first turn.
    pub worker: Option<WorkerName>,
    /// The name of the folder that the session works in there.
    pub folder: String,
    /// The latest turn, for as long as a resume must look for its outcome before it asks again.
    pub turn: Option<SentTurn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerName {
    /// No two workers have the same one, and a worker keeps its own through a restart.
    pub id: String,
    /// For people.
    pub name: String,
}

/// It is on record before any worker can have the turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SentTurn {
    pub id: String,
    /// The commit that it starts from.
    pub base: String,
    /// For sending it again, if it turns out that no worker began it.
    pub opening: Opening,
    /// How many of its updates the owner has had.
    pub updates_read: u64,
    /// As much of its usage as the owner has counted.
    pub counted: TokenUsage,
}
