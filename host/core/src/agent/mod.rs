//! Where the calls of a run or a REPL meet the agents. Neither side knows the other's crate.

mod mcp_server;
mod request;
mod session;
mod spec;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

pub use self::mcp_server::{McpServer, Pair};
pub use self::request::{
    Effort, Image, OptionValue, Prompt, Routing, Setup, ToolLists, TurnKey, TurnRequest,
};
pub use self::session::{
    AgentHost, AgentSession, CloseReason, LoadedTurn, Opening, SessionPlan, SessionRef,
    SessionStatus, Steering,
};
pub use self::spec::{Route, find_backend, model_spec};
use crate::WorkflowError;
use crate::approval::Decision;
use crate::pause::Pause;
pub use crate::permission::{
    AnswerChannel, Elicitation, NobodyToAsk, PendingPermission, Permission, PermissionOption,
    PermissionRequest, PermissionResolver, ShownRequest, Unattended,
};
use crate::run::TokenUsage;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Failed(#[from] WorkflowError),
    /// The agent refused the model, and was sent no prompt.
    #[error(transparent)]
    NoSuchModel(WorkflowError),
    /// The turn builds on an earlier one, whose session could not be opened.
    #[error(transparent)]
    SessionLost(WorkflowError),
    /// No call can get past this now. The call is unfinished, and the script is not told.
    #[error("{}", .0.message)]
    Paused(Pause),
}

/// Hears about a call while it runs. If the run is pausing, an `async` method does not return: the
/// call is suspended where it waits.
#[async_trait]
pub trait CallObserver: Send + Sync {
    /// Returns when the session is on record, so that the turn's prompt may be sent.
    async fn begin(&self, _session: SessionRef) {}

    /// What the call has used since the last report, and its session as it now is.
    fn used(&self, _usage: TokenUsage, _session: Option<SessionRef>) {}

    fn activity(&self, _activity: Activity) {}

    /// An ACP session update, such as a tool call, a thought or a plan, as the agent sent it.
    fn updated(&self, _update: &Value) {}

    fn warn(&self, _message: &str) {}

    fn decided(&self, _decision: Decision) {}

    /// Records a denial, and returns its error.
    fn denied(&self, denial: Decision) -> WorkflowError {
        let error = denial.error();
        self.decided(denial);
        error
    }

    /// Waits before another try.
    async fn back_off(&self, delay: Duration);

    /// Answers what the agent asks.
    fn resolver(&self) -> &dyn PermissionResolver;
}

/// What an agent is doing now.
#[derive(Clone, Copy, Debug)]
pub enum Activity<'a> {
    /// A turn has begun.
    Turn,
    /// More of the current message, or the start of a new one.
    Text { chunk: &'a str, starts_message: bool },
    /// A tool call has begun, or the current one has a better title.
    Tool { title: &'a str, is_new: bool },
    /// Any other sign of life, such as a thought.
    Other,
}
