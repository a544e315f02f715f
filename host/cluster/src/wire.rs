//! What owners and workers say to each other. Only `Member` is read by other versions, so it only gains fields.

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

/// A larger order or report goes through Git alone. Temporal warns of twice as much, and refuses 2 MiB.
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

/// The input of a turn's activity. That is `null` if the order is on the Git remote.
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// Its `cwd` is from the top of the checkout.
    pub request: TurnRequest,
    pub opening: Opening,
    pub may_be_followed: bool,
    /// A commit of the files to start from.
    pub base: String,
    /// What is checked out there, and what is staged. `base` builds on both.
    pub head: String,
    pub staged: String,
    /// Further commits that the prompt speaks of.
    pub others: Vec<String>,
    /// The name of the folder to work in.
    pub folder: String,
    /// Where those files are on the owner's machine.
    pub owners_top: String,
    /// From the top of the checkout.
    pub project: PathBuf,
    /// No repository of its own lies on the way to the `cwd`, so if the commit lacks it, it is empty or ignored.
    pub may_make_cwd: bool,
    /// For a call in a worktree, the command that prepares a new folder. With none, the worker's own applies.
    pub setup: Option<Vec<String>>,
    /// The owner's policy, which can only narrow the worker's.
    pub narrowing: Narrowing,
    /// It holds the turn even if its owner has died.
    pub allowance: Allowance,
    /// The owner has a person to put an agent's forms to.
    pub takes_forms: bool,
}

/// How far a turn has got.
#[derive(Clone, Serialize, Deserialize)]
pub struct Progress {
    pub worker: WorkerName,
    /// There is none until the agent is about to be prompted.
    pub session: Option<SessionRef>,
    pub spend: Spend,
    pub pricing: Option<Pricing>,
}

/// A heartbeat. Temporal keeps only the latest, so an owner may miss any of them.
#[derive(Serialize, Deserialize)]
pub struct Pulse {
    pub progress: Progress,
    pub can_steer: bool,
    /// It waits for a slot, or for a rate limit to pass.
    pub is_waiting: bool,
    /// The numbers of those that wait for an answer.
    pub questions: Vec<u64>,
    /// The number that the next update will get.
    pub update_count: u64,
    /// The latest few. An owner that is further behind asks for the others.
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
    /// It is small, and has no edits.
    Whole(Box<Report>),
    Pushed,
    /// The worker keeps the report, and gives the cause.
    Unpushed(String),
}

/// All that came of a turn. On the Git remote, `null` in its place says that the owner gave the turn up.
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
    /// It was stopped for one of the owner's caps.
    AtCap,
    /// It was cancelled, or the worker lost contact. It can go on there.
    Stopped,
    /// The worker is shutting down.
    Left,
}

/// For a call that fails over its edits, though its agent has answered.
pub fn with_answer(error: WorkflowError, answer: &Value) -> WorkflowError {
    error.with_output(&answer.as_str().map_or_else(|| answer.to_string(), str::to_owned))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Edits {
    pub tip: String,
    /// The last commit that the agent made itself, if it made any.
    pub head: Option<String>,
    /// Why they must not be applied.
    pub unsettled: Option<String>,
}

/// The input of a short activity on a worker's own queue. Each says what its result is.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// A `Greeting`.
    Hello,
    /// `Result<(), WorkflowError>`.
    CheckLimits(Box<Setup>),
    /// Some of the updates from this number on.
    Read(TurnId, u64),
    /// The `Question`, if it still waits.
    Question(TurnId, u64),
    /// Nothing.
    Answer(TurnId, u64, Answer),
    /// `Result<Steering, CallError>`.
    Steer(TurnId, Prompt),
    /// Nothing.
    StopAtCap(TurnId),
    /// Stop the turn if it runs, and push its report. `Result<(), String>`.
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
