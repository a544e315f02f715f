//! What a call is started with, and how it ends.

use std::sync::Arc;

use agentprism_core::agent::{
    AgentHost, CallError, PermissionResolver, Route, SessionRef, TurnRequest,
};
use agentprism_core::call::{CallInfo, Source};
use agentprism_core::checkpoint::Checkpoint;
use agentprism_core::config::Policy;
use agentprism_core::pause::Pause;
use agentprism_core::settings::AdvanceAnswer;
use agentprism_core::tool::{ToolCall, ToolRunner};
use agentprism_core::usage::Spend;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_git::Worktrees;
use serde_json::Value;

use crate::access::{Access, Stay, Step};
use crate::conversation::{Lost, TurnLink};

/// The agents, tools and worktrees that carry out a call, and the policy that limits them.
pub struct Workers {
    pub agents: Arc<dyn AgentHost>,
    pub tools: Arc<dyn ToolRunner>,
    pub worktrees: Worktrees,
    pub policy: Policy,
    pub permissions: Arc<dyn PermissionResolver>,
}

/// A call that is about to start.
pub struct CallJob {
    pub info: CallInfo,
    pub work: Work,
    pub access: Access,
    pub earlier: Earlier,
    pub workers: Arc<Workers>,
    /// What the call spent in earlier executions, which left it unfinished.
    pub used_before: Spend,
    /// The `seq` of the call's start event, which its later events refer to.
    pub start_seq: u64,
}

pub enum Work {
    Turn(Box<Turn>),
    Tool(Arc<ToolCall>),
    Worktree(Arc<Step>),
    /// With the answer, if its label was answered before the script reached it.
    Checkpoint(Arc<Checkpoint>, Option<Box<AdvanceAnswer>>),
}

pub struct Turn {
    pub request: Arc<TurnRequest>,
    pub link: Arc<TurnLink>,
    /// The route to use instead if the agent does not have the requested model.
    pub fallback: Option<Route>,
    /// The routes to try next, in order, if a quota is spent or a login is missing.
    pub alternatives: Vec<Route>,
    pub retries: u32,
    /// Whether more turns may follow. If so, a session that cannot be reopened is kept open.
    pub may_be_followed: bool,
}

/// How far a call got in an earlier execution.
#[derive(Default)]
pub struct Earlier {
    pub session: Option<SessionRef>,
    /// Whether the call had entered its worktree.
    pub has_entered: bool,
    /// The stored answer. If there is one, only the call's clean-up is left to do.
    pub answer: Option<Value>,
}

/// How a call ended, and what it leaves beside its outcome.
pub(crate) struct Ended {
    pub end: CallEnd,
    pub stay: Option<Stay>,
    /// Why the session is lost, if the turn failed and its session can take no more turns.
    pub lost: Option<Lost>,
}

impl From<CallEnd> for Ended {
    fn from(end: CallEnd) -> Self {
        Self { end, stay: None, lost: None }
    }
}

pub enum CallEnd {
    Settled(Source, Result<Value, WorkflowError>),
    /// The call continues when its run is resumed. The `Pause` is set if this call is the reason
    /// that the run must pause.
    Unfinished(Option<Pause>),
}

/// Why a call is cut short.
#[derive(Clone, Debug)]
pub enum Halt {
    /// This call alone was cancelled: by its script, or else from outside.
    Cancelled { by_script: bool },
    /// Its run is pausing, or its process is shutting down.
    Suspended(Option<Pause>),
    /// Its run was stopped, or has failed. A resume may still continue it.
    Stopped,
    /// Its script has returned without it, so nothing will continue it.
    Abandoned,
}

impl From<CallError> for CallEnd {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Failed(error) | CallError::NoSuchModel(error) => {
                Self::Settled(Source::Agent, Err(error))
            }
            CallError::SessionLost(error) => Self::Settled(Source::Engine, Err(error)),
            CallError::Paused(pause) => Self::Unfinished(Some(pause)),
        }
    }
}

impl From<Halt> for CallEnd {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Cancelled { by_script } => {
                let error =
                    WorkflowError::recoverable(ErrorCode::AgentCancelled, "the call was cancelled");
                Self::Settled(if by_script { Source::Script } else { Source::Engine }, Err(error))
            }
            Halt::Suspended(pause) => Self::Unfinished(pause),
            Halt::Stopped | Halt::Abandoned => Self::Unfinished(None),
        }
    }
}

impl CallEnd {
    pub fn error(&self) -> Option<&WorkflowError> {
        match self {
            Self::Settled(_, result) => result.as_ref().err(),
            Self::Unfinished(_) => None,
        }
    }

    /// Turns a pause into a failure of the call, for an owner that cannot pause.
    pub(crate) fn without_pause(self) -> Self {
        match self {
            Self::Unfinished(Some(Pause { reason, message, .. })) => {
                let code = reason.code().unwrap_or(ErrorCode::AgentExecutionError);
                Self::Settled(Source::Agent, Err(WorkflowError::fatal(code, message)))
            }
            end => end,
        }
    }
}
