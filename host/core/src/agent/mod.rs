//! Where the engine meets the agents. Neither side knows the other's crate.

mod mcp_server;
mod permission;
mod request;
mod session;
mod spec;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::mcp_server::{McpServer, Pair};
pub use self::permission::{
    AnswerChannel, Elicitation, NobodyToAsk, PendingPermission, Permission, PermissionOption,
    PermissionRequest, PermissionResolver, ShownRequest, Unattended,
};
pub use self::request::{AgentCall, Effort, Image, OptionValue, Prompt, Routing, Setup, ToolLists};
pub use self::session::{AgentSession, LoadedTurn, Opening, SessionHost, Steering};
pub use self::spec::{find_backend, model_spec};
use crate::WorkflowError;
use crate::approval::Decision;
use crate::pause::Pause;
use crate::run::TokenUsage;

#[async_trait]
pub trait AgentRunner: Send + Sync {
    /// The names that the first segment of a model spec may have.
    fn backends(&self) -> Vec<String>;

    /// Makes one attempt at a call, and returns its text or its schema-valid value. It
    /// continues the `earlier` session if it can.
    ///
    /// Dropping the future cancels the call and closes its session.
    async fn run(
        &self,
        call: &AgentCall,
        earlier: Option<SessionRef>,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError>;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Failed(#[from] WorkflowError),
    /// The agent refused the model, and was sent no prompt.
    #[error(transparent)]
    NoSuchModel(WorkflowError),
    /// No call can get past this now. The call is unfinished, and the script is not told.
    #[error("{}", .0.message)]
    Paused(Pause),
}

/// What it takes to continue a call's session in another process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionRef {
    pub id: String,
    /// Agents report a session's cost as a running total. This much of it is counted.
    pub cost: f64,
    /// The agent has shown that it got the task. The reference is stored before that is sent.
    pub has_task: bool,
}

/// Hears about a call while it runs. Where the run is pausing, an `async` method does not return,
/// and the call is dropped.
#[async_trait]
pub trait CallObserver: Send + Sync {
    /// Returns when the session is on record, so that its first prompt may be sent.
    async fn begin(&self, _session: SessionRef, _continued: bool) {}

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
