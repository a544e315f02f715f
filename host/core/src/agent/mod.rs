//! The traits and types between the calls of a run or a REPL and the agents. They live here so that
//! neither side depends on the other's crate.

mod limits;
mod mcp_server;
mod remote;
mod request;
mod session;
mod spec;
mod wait;

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::limits::{StandingAnswers, ToolLimits, ToolNames};
pub use self::mcp_server::{McpServer, Pair};
pub use self::remote::{Remote, SentTurn, WorkerName};
pub use self::request::{Effort, Image, OptionValue, Prompt, Routing, Setup, TurnKey, TurnRequest};
pub use self::session::{
    AgentHost, AgentSession, CloseReason, LoadedTurn, Opening, SessionPlan, SessionRef,
    SessionStatus, Steering,
};
pub use self::spec::{Models, Route, find_backend};
pub use self::wait::Wait;
use crate::approval::Decision;
pub use crate::ids::model_spec;
use crate::pause::Pause;
pub use crate::permission::{
    AnswerChannel, Elicitation, NobodyToAsk, PendingPermission, Permission, PermissionOption,
    PermissionRequest, PermissionResolver, ShownRequest, Unattended,
};
use crate::usage::Spend;
use crate::{ErrorCode, ErrorKind, WorkflowError};

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Failed(#[from] WorkflowError),
    /// The agent refused the model, and was sent no prompt.
    #[error(transparent)]
    NoSuchModel(WorkflowError),
    /// The turn builds on an earlier one, whose session could not be opened.
    #[error(transparent)]
    SessionLost(WorkflowError),
    /// The run must pause, because no call could succeed now. The call stays unfinished, and the
    /// script is not told.
    #[error("{}", .0.message)]
    Paused(Pause),
}

impl CallError {
    /// The session is on a machine that the turn cannot go to, so a new one has to take its place.
    pub fn out_of_reach(cause: impl Into<String>) -> Self {
        let error = WorkflowError::recoverable(ErrorCode::AgentExecutionError, cause);
        Self::SessionLost(error.of_kind(ErrorKind::OutOfReach))
    }
}

/// Hears about a call while it runs. If the run is pausing, an `async` method does not return: the
/// call is suspended where it waits.
#[async_trait]
pub trait CallObserver: Send + Sync {
    /// Stores the session's reference. The turn's prompt must not be sent until this returns.
    async fn begin(&self, _session: SessionRef) {}

    /// Reports that the reference needed to reopen the session has changed.
    fn session_changed(&self, _session: SessionRef) {}

    /// Reports what the running prompt has used so far. The next call of `using` or `used` replaces
    /// this figure.
    fn using(&self, _spend: &Spend) {}

    /// Reports the final usage since the last call of `used`, to be added to the call's total.
    fn used(&self, _spend: &Spend) {}

    /// The caps on the call's spending, if there are any.
    fn caps(&self) -> Option<&dyn Caps> {
        None
    }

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

    /// Records a denial that does not fail the call, and warns of it so that it is not missed.
    fn denied_aside(&self, denial: Decision) {
        self.warn(&self.denied(denial).message);
    }

    /// Waits before another try, or while the turn is held back.
    async fn back_off(&self, delay: Duration);

    /// Answers what the agent asks.
    fn resolver(&self) -> &dyn PermissionResolver;
}

/// The caps of a call's run.
#[async_trait]
pub trait Caps: Send + Sync {
    /// Fails if there is a cap on cost, and the turn's cost would not be known.
    fn check_pricing(&self, pricing: &Pricing) -> Result<(), Pause>;

    /// Returns once a cap has been reached and the turn must stop spending.
    async fn exhausted(&self, pricing: &Pricing) -> Pause;

    fn allowance(&self) -> Allowance;
}

/// What is left below a run's caps. A part that has no cap is `None`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Allowance {
    pub cost: Option<f64>,
    pub tokens: Option<u64>,
}

/// How the cost of a turn could come to be known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pricing {
    /// The model that the agent says it will use.
    pub model: Option<String>,
    pub has_price: bool,
    pub may_report_cost: bool,
}

/// What an agent is doing now.
#[derive(Clone, Copy, Debug)]
pub enum Activity<'a> {
    /// Why the turn is being held back, or `None` once the wait is over.
    Waiting(Option<Wait>),
    /// A turn has begun.
    Turn,
    /// More of the current message, or the start of a new one.
    Text { chunk: &'a str, starts_message: bool },
    /// A tool call has begun, or the current one has a better title.
    Tool { title: &'a str, is_new: bool },
    /// Any other sign of life, such as a thought.
    Other,
}
