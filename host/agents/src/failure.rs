//! What each way of getting no answer means for the call and its run.

use agent_client_protocol as acp;
use agentprism_core::agent::CallError;
use agentprism_core::pause::{AuthContext, Pause, PauseReason};
use agentprism_core::text::truncate;
use agentprism_core::time::Timestamp;
use agentprism_core::{ErrorCode, ErrorKind, WorkflowError};
use agentprism_sandbox::backend::{Cut, Descriptor, Failure, FailureKind};
use serde_json::Value;

use crate::credentials::{self, Credentials};
use crate::transport::Response;

const MOST_MESSAGE_BYTES: usize = 4000;

/// Why a turn gave no value.
pub enum Stop {
    /// The agent failed, and its plugin has classified the failure.
    Failed(Failure),
    /// The plugin was cut off in the middle of a step.
    Cut(Cut),
    /// An error from the host itself, which `explain` passes on unchanged.
    Error(CallError),
}

/// The backend that a [`Stop`] came from.
pub struct FailedBackend<'a> {
    pub name: &'a str,
    pub descriptor: &'a Descriptor,
    pub credentials: &'a Credentials,
    /// Its agent's answer to `initialize`, if there has been one.
    pub initialized: Option<&'a Value>,
}

pub fn cannot(backend: &str, action: &str) -> WorkflowError {
    WorkflowError::invalid(format!("backend \"{backend}\": its agent cannot {action}"))
}

impl From<CallError> for Stop {
    fn from(error: CallError) -> Self {
        Self::Error(error)
    }
}

impl From<Cut> for Stop {
    fn from(cut: Cut) -> Self {
        Self::Cut(cut)
    }
}

impl From<WorkflowError> for Stop {
    fn from(error: WorkflowError) -> Self {
        Self::Error(error.into())
    }
}

impl Stop {
    /// Interprets the response to a request that the host sent itself, with no plugin to classify
    /// errors.
    pub fn of(method: &str, response: Result<Response, Cut>) -> Result<Value, Self> {
        response?.map_err(|error| {
            let is_login = error.code == acp::ErrorCode::AUTH_REQUIRED;
            let kind = if is_login { FailureKind::Login } else { FailureKind::Other };
            let data = error.data.map(|data| format!(" ({data})")).unwrap_or_default();
            let message = format!("the agent refused {method}: {}{data}", error.message);
            Self::Failed(Failure { kind, message, resets_at: None })
        })
    }

    pub fn ends_session(&self) -> bool {
        matches!(self, Self::Cut(_) | Self::Failed(Failure { kind: FailureKind::Crash, .. }))
    }

    pub fn explain(self, backend: FailedBackend) -> CallError {
        let named = |problem: &str| {
            format!("backend \"{}\": {}", backend.name, truncate(problem, MOST_MESSAGE_BYTES))
        };
        let Failure { kind, message, resets_at } = match self {
            Self::Error(error) => return error,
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
                let methods = credentials::methods(backend.descriptor, backend.initialized);
                let context = AuthContext { backend_id: backend.name.to_owned(), methods };
                let message = format!("{message}. {}", credentials::advice(backend.descriptor));
                let pause = Pause::new(PauseReason::AuthRequired, message);
                CallError::Paused(Pause { auth_context: Some(Box::new(context)), ..pause })
            }
            // A rate limit that outlasts the back-off counts as a spent quota, because some agents
            // report both in the same way.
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
