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

    /// Whether this host relies on its supervisor to check schemas and answers and to price tokens.
    fn is_foreign(&self) -> bool {
        true
    }

    /// Whether this host's turns run on other machines, and are supervised there.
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
    /// The worktree that contains the request's `cwd`, if the host made one. A confined agent may
    /// write there.
    pub worktree: Option<Worktree>,
    /// The session gets an agent process that no other session shares.
    pub is_alone: bool,
    /// More turns may be asked for after the first.
    pub may_be_followed: bool,
    /// The run's own files, such as its script, which do not count as files of the project.
    pub own_files: Vec<PathBuf>,
}

/// What history a session starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Opening {
    #[default]
    Fresh,
    /// Reopens this session for a new turn.
    Resume(SessionRef),
    /// Reopens this session and has the agent replay its history, so that its last answer can be
    /// read.
    Load(SessionRef),
    /// Starts a new session with a copy of this session's history.
    Fork(SessionRef),
    /// The turn was cut short in this session, and goes on there. If the session is gone, a first
    /// turn starts again in a new one, and a later turn fails.
    Continue { session: SessionRef, is_later_turn: bool },
}

impl Opening {
    /// The session that is reopened or copied.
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
    /// Empty while a turn that was sent to a worker has yet to reach its agent.
    pub id: String,
    /// The part of the session's cost that has already been counted. Agents report a session's cost
    /// as a running total.
    pub cost: f64,
    /// The agent has shown that it received the prompt. The reference is first stored before the
    /// prompt is sent, so its existence does not prove that.
    pub has_task: bool,
    /// The session is on the call's fallback route, because the first agent lacked the model.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stand_in: bool,
    /// The index of the session's model in the call's list of models.
    #[serde(default, skip_serializing_if = "is_first")]
    pub alternative: usize,
    /// The session's backend, if the session is on the fallback route or on a later model of the
    /// list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// The id of the worktree that the session has worked in, and whose paths are in its history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worktree: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote: Option<Box<Remote>>,
}

impl SessionRef {
    /// Marks the latest turn as never sent. The turn is about to be taken again, and an answer from
    /// the earlier try must not be recovered in its place.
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

/// A session with an agent, which takes one turn at a time. To end a turn early, stop polling it
/// and then await `interrupt` or `close`: the agent keeps working until one of those returns.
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

    /// Adds a prompt to the running turn. This never starts a turn.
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
    /// The run or workspace is pausing or shutting down, and a resume will continue the turn.
    Leaving,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SessionStatus {
    /// An agent process has the session open.
    pub is_open: bool,
    /// The agent does not store sessions, so the history lasts only while the session is open.
    pub is_transient: bool,
    pub can_steer: bool,
    /// The session's process can serve no similar session until this one has closed.
    pub reserves_process: bool,
    /// The agent is known to start every request to its model with a long prompt of its own.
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
    /// The turn is not running and gave no usable answer, so asking again repeats no finished work.
    Interrupted,
    Failed(WorkflowError),
}
