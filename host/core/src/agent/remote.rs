//! What a run's owner keeps on record of a session that is on another machine.

use serde::{Deserialize, Serialize};

use super::Opening;
use crate::usage::TokenUsage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// The worker that holds the session, or `None` until a worker has taken its first turn.
    pub worker: Option<WorkerName>,
    /// The name of the session's working folder on that worker.
    pub folder: String,
    /// The latest turn that was sent. While it is set, a resume must look for that turn's outcome
    /// before sending it again.
    pub turn: Option<SentTurn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerName {
    /// Unique among workers, and unchanged when the worker restarts.
    pub id: String,
    /// The name that is shown to people.
    pub name: String,
}

/// A turn sent to the cluster. This record is stored before any worker can receive the turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SentTurn {
    pub id: String,
    /// The commit that the turn starts from.
    pub base: String,
    /// How to open the session if the turn has to be sent again because no worker began it.
    pub opening: Opening,
    /// How many of the turn's session updates the owner has received.
    pub updates_read: u64,
    /// The part of the turn's usage that the owner has already counted.
    pub counted: TokenUsage,
}
