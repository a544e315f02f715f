//! What each way of getting no answer means for the call and its run.

use std::num::NonZeroU64;
use std::time::Duration;

use agent_client_protocol as acp;
use agentprism_core::agent::CallError;
use agentprism_core::pause::{AuthContext, Pause, PauseReason};
use agentprism_core::text::truncate;
use agentprism_core::time::Timestamp;
use agentprism_core::{ErrorCode, ErrorKind, WorkflowError};
use agentprism_sandbox::backend::{Cut, Descriptor, Failure, FailureKind};
use serde_json::Value;

use crate::auth;
use crate::backend::Backend;
use crate::transport::{Inbox, Response};

const MOST_MESSAGE_BYTES: usize = 4000;

/// Why an attempt gave no value.
pub enum Stop {
    Failed(Failure),
    Error(WorkflowError),
    /// This and the next two cut the plugin off in mid-turn, so its session can take no more.
    Cut(Cut),
    Abandoned(WorkflowError),
    /// With the limit that was met, and what the agent had said.
    OutOfTime(String, String),
}

impl From<Cut> for Stop {
    fn from(cut: Cut) -> Self {
        Self::Cut(cut)
    }
}

impl From<WorkflowError> for Stop {
    fn from(error: WorkflowError) -> Self {
        Self::Error(error)
    }
}

impl Stop {
    /// For a request of the host's own, which no plugin has read the answer to.
    pub fn of(method: &str, response: Result<Response, Cut>) -> Result<Value, Self> {
        response?.map_err(|error| {
            let is_login = error.code == acp::ErrorCode::AUTH_REQUIRED;
            let kind = if is_login { FailureKind::Login } else { FailureKind::Other };
            let data = error.data.map(|data| format!(" ({data})")).unwrap_or_default();
            let message = format!("the agent refused {method}: {}{data}", error.message);
            Self::Failed(Failure { kind, message, resets_at: None })
        })
    }

    pub async fn within<T>(
        timeout_ms: Option<NonZeroU64>,
        work: impl Future<Output = Result<T, Self>>,
    ) -> Result<T, Self> {
        let Some(limit) = timeout_ms.map(|ms| Duration::from_millis(ms.get())) else {
            return work.await;
        };
        tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
            Err(Self::OutOfTime(
                format!("the agent took more than {limit:?} (timeoutMs)"),
                String::new(),
            ))
        })
    }

    pub fn having_said(self, inbox: Option<&Inbox>) -> Self {
        match (self, inbox) {
            (Self::OutOfTime(limit, _), Some(inbox)) => Self::OutOfTime(limit, inbox.said()),
            (other, _) => other,
        }
    }

    pub fn ends_session(&self) -> bool {
        match self {
            Self::Failed(failure) => matches!(failure.kind, FailureKind::Crash),
            Self::Error(_) => false,
            Self::Cut(_) | Self::Abandoned(_) | Self::OutOfTime(..) => true,
        }
    }

    pub fn explain(self, backend: &Backend, descriptor: &Descriptor) -> CallError {
        let named = |problem: &str| {
            format!("backend \"{}\": {}", backend.name, truncate(problem, MOST_MESSAGE_BYTES))
        };
        let Failure { kind, message, resets_at } = match self {
            Self::Error(error) | Self::Abandoned(error) => return error.into(),
            Self::OutOfTime(limit, said) => {
                let error = WorkflowError::recoverable(ErrorCode::AgentTimeout, limit);
                return error.with_output(&said).into();
            }
            Self::Cut(cut @ (Cut::Forbidden(_) | Cut::Trapped(_))) => {
                let message = named(&cut.to_string());
                let error = WorkflowError::recoverable(ErrorCode::AgentExecutionError, message);
                return error.of_kind(ErrorKind::BrokenBackend).into();
            }
            Self::Cut(cut) => {
                Failure { kind: FailureKind::Other, message: cut.to_string(), resets_at: None }
            }
            Self::Failed(failure) => failure,
        };
        let message = named(&message);
        match kind {
            FailureKind::Login => {
                backend.credentials.note_refused();
                let methods = auth::methods(descriptor, backend.initialized().as_deref());
                let context = AuthContext { backend_id: backend.name.clone(), methods };
                let message = format!("{message}. {}", auth::advice(descriptor));
                let pause = Pause::new(PauseReason::AuthRequired, message);
                CallError::Paused(Pause { auth_context: Some(Box::new(context)), ..pause })
            }
            // Some agents report a quota wall as a rate limit, so one that outlasts the back-off is.
            FailureKind::Quota | FailureKind::Passing => CallError::Paused(Pause {
                resets_at: resets_at.map(|seconds| Timestamp(seconds.saturating_mul(1000))),
                ..Pause::new(PauseReason::UsageLimit, message)
            }),
            FailureKind::Refusal | FailureKind::Truncated => {
                WorkflowError::fatal(ErrorCode::AgentExecutionError, message).into()
            }
            FailureKind::Cancelled => {
                WorkflowError::fatal(ErrorCode::WorkflowAborted, message).into()
            }
            FailureKind::NoSuchModel => CallError::NoSuchModel(WorkflowError::recoverable(
                ErrorCode::AgentExecutionError,
                message,
            )),
            FailureKind::Unsupported => WorkflowError::invalid(message).into(),
            FailureKind::ContextOverflow => {
                let message = format!("the task does not fit in the model's context. {message}");
                WorkflowError::recoverable(ErrorCode::AgentExecutionError, message).into()
            }
            FailureKind::Crash | FailureKind::Other => {
                WorkflowError::recoverable(ErrorCode::AgentExecutionError, message).into()
            }
        }
    }
}
