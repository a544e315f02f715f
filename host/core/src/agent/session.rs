//! The one way in which agent work is done: open a session, take turns in it, and close it.
//!
//! A plain call is a session with one turn.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CallError, CallObserver, Prompt, Remote, Setup, TurnRequest};
use crate::WorkflowError;
use crate::worktree::Worktree;

/// Whatever answers turns: the ACP agents, a cluster's workers, the mock, or a library user's own runner.
#[async_trait]
pub trait AgentHost: Send + Sync {
    /// The names that the first segment of a model spec may have.
    fn backends(&self) -> Vec<String>;

    /// Whether it leaves it to its supervisor to check schemas and answers, and to price tokens.
    fn is_foreign(&self) -> bool {
        true
    }

    /// Whether its turns run on other machines, which supervise them.
    fn is_remote(&self) -> bool {
        false
    }

    /// Fails if it is known beforehand that the setup's backend cannot enforce its limits.
    async fn check_limits(self: Arc<Self>, _setup: &Setup) -> Result<(), WorkflowError> {
        Ok(())
    }

    /// Makes a session for `first`, the request of the turn that it will take first. No agent is
    /// contacted until that turn.
    async fn open(
        self: Arc<Self>,
        first: &TurnRequest,
        plan: SessionPlan,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError>;
}

/// How a session is to be opened.
#[derive(Clone, Debug, Default)]
pub struct SessionPlan {
    pub opening: Opening,
    /// The one that the request's `cwd` is in, if the host made it. A confined agent may write there.
    pub worktree: Option<Worktree>,
    /// It gets an agent process that no other session shares.
    pub is_alone: bool,
    /// More turns may be asked for after the first.
    pub may_be_followed: bool,
    /// The script and the like, which are no part of the project's files.
    pub own_files: Vec<PathBuf>,
}

/// What history a session starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Opening {
    #[default]
    Fresh,
    /// This session's own, for a new turn.
    Resume(SessionRef),
    /// As for `Resume`, and the agent replays it, so that its last answer can be read.
    Load(SessionRef),
    /// A copy of this session's.
    Fork(SessionRef),
    /// The turn was cut short in this session, and goes on there. If the session is gone, a first
    /// turn starts again in a new one, and a later turn fails.
    Continue { session: SessionRef, is_later_turn: bool },
}

impl Opening {
    /// The session that it goes on from, or copies.
    pub fn session(&self) -> Option<&SessionRef> {
        match self {
            Self::Fresh => None,
            Self::Resume(session)
            | Self::Load(session)
            | Self::Fork(session)
            | Self::Continue { session, .. } => Some(session),
        }
    }
}

/// What it takes to find a session again, in another process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionRef {
    /// It is empty while a turn that was sent to a worker has yet to reach its agent.
    pub id: String,
    /// Agents report a session's cost as a running total. This much of it is counted.
    pub cost: f64,
    /// The agent has shown that it got the task. The reference is stored before that is sent.
    pub has_task: bool,
    /// It is on the call's fallback route, since the first agent lacked the model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stand_in: bool,
    /// The place of its model in the call's list of them.
    #[serde(default, skip_serializing_if = "is_first")]
    pub alternative: usize,
    /// Its backend, if it is on one of those other routes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// The id of the worktree whose paths its agent knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<Box<Remote>>,
}

impl SessionRef {
    /// Its latest turn is to be taken again, so no earlier answer to that may stand in.
    pub fn forget_task(&mut self) {
        self.has_task = false;
        self.remote.iter_mut().for_each(|remote| remote.turn = None);
    }

    pub fn worker(&self) -> Option<&str> {
        Some(&self.remote.as_ref()?.worker.as_ref()?.name)
    }
}

fn is_first(place: &usize) -> bool {
    *place == 0
}

impl From<&str> for SessionRef {
    fn from(id: &str) -> Self {
        Self { id: id.to_owned(), ..Self::default() }
    }
}

/// It takes one turn at a time. To end a turn early, stop polling it, and then await `interrupt` or
/// `close`: the agent is at work until one of those returns.
#[async_trait]
pub trait AgentSession: Send + Sync {
    /// Returns the agent's text, or its value if the request has a schema.
    async fn turn(
        &self,
        request: &TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError>;

    /// Stops the agent if it is at work, and keeps the session. An agent that ignores this has its
    /// session closed.
    async fn interrupt(&self) {}

    /// Returns when the agent has let go of the session, so that it can be opened again.
    async fn close(&self, _reason: CloseReason) {}

    /// Adds to the turn that is running. It never starts one.
    async fn steer(&self, _prompt: &Prompt) -> Result<Steering, CallError> {
        Ok(Steering::Unsupported)
    }

    /// A valid answer that the agent handed in during a turn that it never ended.
    async fn salvage(&self) -> Option<Value> {
        None
    }

    /// All that the agent has said in the latest turn, repairs included.
    fn said(&self) -> String {
        String::new()
    }

    fn status(&self) -> SessionStatus {
        SessionStatus::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    /// No turn is running.
    Idle,
    /// Nobody wants the running turn's answer: it was cancelled, or its run was stopped.
    Cancelled,
    /// Its owner is pausing or shutting down, and a resume will continue the turn.
    Leaving,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SessionStatus {
    /// An agent has it open.
    pub is_open: bool,
    /// Its agent stores no sessions, so the history lasts only while it is open.
    pub is_transient: bool,
    pub can_steer: bool,
    /// Its process can serve no similar session until this one has closed.
    pub reserves_process: bool,
    /// Its agent is known to start every request with a long prompt of its own.
    pub has_own_prompt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Steering {
    Injected,
    /// No turn was running, so the text was dropped.
    Idle,
    Unsupported,
}

/// What became of the turn that a loaded session was last given.
#[derive(Clone, Debug, PartialEq)]
pub enum LoadedTurn {
    Completed(Value),
    /// It is not running and gave no usable answer, so asking again repeats no work.
    Interrupted,
    Failed(WorkflowError),
}
