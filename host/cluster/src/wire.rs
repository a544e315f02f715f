//! The messages between owners and workers. Other versions read only `Member`, so that type may
//! gain fields but never lose any.

use std::path::PathBuf;

use agentprism_core::WorkflowError;
use agentprism_core::agent::{
    Allowance, CallError, Elicitation, Opening, Permission, PermissionRequest, Pricing, Prompt,
    SessionRef, Setup, TurnRequest, Wait, WorkerName,
};
use agentprism_core::approval::Decision;
use agentprism_core::config::Narrowing;
use agentprism_core::usage::Spend;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::names::TurnId;

/// A larger order or report goes only through Git. Temporal warns at twice this size, and refuses 2
/// MiB.
pub const MOST_INLINE_BYTES: usize = 256 << 10;
pub const MOST_PARCEL_BYTES: usize = 256 << 20;

/// A worker, as it names itself to Temporal.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    #[serde(flatten)]
    pub worker: WorkerName,
    pub version: String,
    pub backends: Vec<String>,
    pub slots: usize,
}

/// The input of a turn's activity. If the order is on the Git remote, the input is `null`.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// The turn, with its `cwd` relative to the top of the checkout.
    pub request: TurnRequest,
    pub opening: Opening,
    pub may_be_followed: bool,
    /// A commit of the files to start from.
    pub base: String,
    /// The owner's `HEAD`. `staged` is a commit of the owner's index, and `base` builds on both.
    pub head: String,
    pub staged: String,
    /// Further commits that the prompt speaks of.
    pub others: Vec<String>,
    /// The name of the folder to work in.
    pub folder: String,
    /// The top of the checkout on the owner's machine.
    pub owners_top: String,
    /// The project's path, relative to the top of the checkout.
    pub project: PathBuf,
    /// Whether the worker may create the `cwd` if the commit lacks it. This is true if no nested
    /// repository lies on the way to it, since the folder must then be empty or ignored.
    pub may_make_cwd: bool,
    /// For a call in a worktree, the command that prepares a new folder. If it is `None`, the
    /// worker's own setup applies.
    pub setup: Option<Vec<String>>,
    /// The owner's policy, which can only narrow the worker's.
    pub narrowing: Narrowing,
    /// What the turn may spend. The worker enforces this even if the owner has died.
    pub allowance: Allowance,
    /// Whether the owner has a person who can fill in an agent's forms.
    pub takes_forms: bool,
}

/// How far a turn has got.
#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    pub worker: WorkerName,
    /// `None` until the agent is about to be prompted.
    pub session: Option<SessionRef>,
    pub spend: Spend,
    pub pricing: Option<Pricing>,
}

/// A heartbeat. Temporal keeps only the latest, so an owner may miss any of them.
#[derive(Serialize, Deserialize)]
pub struct Pulse {
    pub progress: Progress,
    pub can_steer: bool,
    /// Whether the turn is waiting, for example for a slot or for a rate limit to pass.
    pub is_waiting: bool,
    /// The numbers of the questions that wait for an answer.
    pub questions: Vec<u64>,
    /// The number that the next update will get.
    pub update_count: u64,
    /// The latest few updates. An owner that is further behind asks for the others.
    pub updates: Vec<(u64, Update)>,
}

/// Something that a turn's observer is told.
#[derive(Clone, Serialize, Deserialize)]
pub enum Update {
    Waiting(Option<Wait>),
    Prompted,
    Text { chunk: String, starts_message: bool },
    Tool { title: String, is_new: bool },
    Acp(Value),
    Warning(String),
    Decided(Decision),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    Permission(PermissionRequest),
    Form(Elicitation),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Permission(Permission),
    Form(Option<Map<String, Value>>),
}

/// The result of a turn's activity.
#[derive(Serialize, Deserialize)]
pub enum Receipt {
    /// The report itself, which is sent inline if it is small and has no edits.
    Whole(Box<Report>),
    Pushed,
    /// The push failed for this reason, and the worker keeps the report.
    Unpushed(String),
}

/// The full result of a turn. On the Git remote, `null` in its place means that the owner gave the
/// turn up.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub progress: Progress,
    pub updates: Vec<(u64, Update)>,
    pub end: End,
    pub edits: Option<Edits>,
}

#[derive(Serialize, Deserialize)]
pub enum End {
    Answered(Value),
    Failed(CallError),
    /// The turn was stopped because one of the owner's caps was reached.
    AtCap,
    /// The turn was cancelled, or the worker lost contact. It can continue on the same worker.
    Stopped,
    /// The worker is shutting down.
    Left,
}

/// Attaches the agent's answer to the error of a call that failed only because of its edits.
pub fn with_answer(error: WorkflowError, answer: &Value) -> WorkflowError {
    error.with_output(&answer.as_str().map_or_else(|| answer.to_string(), str::to_owned))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Edits {
    pub tip: String,
    /// The last commit that the agent made itself, if it made any.
    pub head: Option<String>,
    /// Set to the reason if the edits must not be applied.
    pub unsettled: Option<String>,
}

/// The input of a short activity on a worker's own queue.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Asks whether the worker is alive. The reply is a `Greeting`.
    Hello,
    /// Asks whether the backend accepts a call's limits. The reply is a
    /// `Result<(), WorkflowError>`.
    CheckLimits(Box<Setup>),
    /// Asks for a page of the turn's updates, starting at this number.
    Read(TurnId, u64),
    /// Asks for the `Question` with this number. The reply is `None` if it no longer waits.
    Question(TurnId, u64),
    /// Answers the question with this number. The reply is empty.
    Answer(TurnId, u64, Answer),
    /// Adds text to the running turn. The reply is a `Result<Steering, CallError>`.
    Steer(TurnId, Prompt),
    /// Stops the turn because a cap is reached. The reply is empty.
    StopAtCap(TurnId),
    /// Stops the turn if it is running, and pushes its report. The reply is a `Result<(), String>`.
    HandOver(TurnId),
}

impl Message {
    pub fn is_slow(&self) -> bool {
        matches!(self, Self::CheckLimits(_) | Self::Steer(..) | Self::HandOver(_))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub busy: usize,
    pub is_draining: bool,
}
