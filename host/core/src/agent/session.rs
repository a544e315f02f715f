//! A session that its caller holds open for many turns.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::{CallError, CallObserver, Prompt, Setup};
use crate::WorkflowError;

#[async_trait]
pub trait SessionHost: Send + Sync {
    /// Opens a session on an agent process of its own.
    async fn open(
        &self,
        setup: Setup,
        opening: Opening,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError>;
}

/// All but the first hold the id of an earlier session.
#[derive(Clone, Debug)]
pub enum Opening {
    Fresh,
    /// The agent replays the history, which [`AgentSession::loaded_turn`] reads.
    Load(String),
    Resume(String),
    /// A new session, with a copy of the history.
    Fork(String),
}

/// Dropping it closes the session, and so does dropping a `prompt` that has not returned.
#[async_trait]
pub trait AgentSession: Send + Sync {
    fn id(&self) -> &str;

    fn can_steer(&self) -> bool;

    /// Whether it could take another prompt, if none is running.
    fn is_open(&self) -> bool;

    /// Runs one turn, and returns its text or its schema-valid value. It fails at once while
    /// another is running. A turn that meets a time limit, or loses its process, ends the session.
    async fn prompt(&self, prompt: &Prompt) -> Result<Value, CallError>;

    /// Adds to the turn that is running. It never starts one.
    async fn steer(&self, prompt: &Prompt) -> Result<Steering, CallError>;

    /// Ends the turn that is running. If the agent ignores that, the session is closed.
    async fn cancel(&self);

    /// What became of the turn that a loaded session was last given.
    async fn loaded_turn(&self) -> Result<LoadedTurn, CallError>;

    /// Whether the history of a loaded session ends with this task. An agent that is killed may
    /// not have stored its last prompt, and the turn before then looks like the last.
    fn was_last_given(&self, task: &str) -> bool;

    async fn close(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steering {
    Injected,
    /// No turn was running, so the text was dropped.
    Idle,
    Unsupported,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LoadedTurn {
    Completed(Value),
    /// It is not running and gave no usable answer, so asking again repeats no work.
    Interrupted,
    /// It had not ended when the wait did. Ask again.
    Running,
    Failed(WorkflowError),
}
