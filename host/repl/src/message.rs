//! What a client asks of a workspace, and what it gets back.

use std::path::PathBuf;
use std::time::Duration;

use agentprism_store::{LockHolder, StoreError};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Blank code is a poll.
    Eval { code: String, wait: Wait },
    /// Waits for the next output of a cell that is suspended, or for its end.
    Follow(u32),
    /// Cancels the named call. With `None`, it ends the code that is running or suspended.
    Interrupt(Option<String>),
}

/// How long a client waits for a cell. A question that needs an answer ends either kind of wait.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    AtMost(Duration),
    ForOutput,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Report(Report),
    Interrupted(Interrupted),
}

/// With neither `result` nor `running`, the cell threw or was ended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub cell: Option<u32>,
    pub output: String,
    pub result: Option<String>,
    /// The calls that are open, while a cell is suspended.
    pub running: Option<Vec<String>>,
    /// The output has something that the caller must act on.
    pub needs_attention: bool,
    /// The code did not run because it is incomplete, and more input could finish it.
    pub is_incomplete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Interrupted {
    Cancelled,
    Idle,
    None,
    Targeted,
    RefusedIdle,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ReplError {
    #[error(
        "the workspace of {} is in use by {owner}, and nothing was run. Try again when its calls have \
         ended. Servers share a workspace at all times if none of them is started with --in-process",
        project.display()
    )]
    Owned { project: PathBuf, owner: LockHolder },
    #[error("the code is larger than {0} (limits.script_bytes)")]
    TooLarge(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the workspace has stopped. It opens again as it was last saved")]
    Stopped,
}
