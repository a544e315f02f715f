//! What each way of getting no answer means for the call and its run.

use agentprism_core::agent::CallError;
use agentprism_core::pause::{AuthContext, AuthMethod, Pause, PauseReason};
use agentprism_core::text::truncate;
use agentprism_core::time::Timestamp;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::backend::{Cut, Descriptor, Failure, FailureKind};
use serde::Deserialize;
use serde_json::Value;

const MOST_MESSAGE_BYTES: usize = 4000;
const MOST_AUTH_METHODS: usize = 16;

/// Why an attempt gave no value.
pub enum Stop {
    Cut(Cut),
    Failed(Failure),
    Error(WorkflowError),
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
    /// `advertised` is the `authMethods` of the agent's answer to `initialize`.
    pub fn explain(self, backend: &str, descriptor: &Descriptor, advertised: &Value) -> CallError {
        let named = |problem: &str| {
            format!("backend \"{backend}\": {}", truncate(problem, MOST_MESSAGE_BYTES))
        };
        let Failure { kind, message, resets_at } = match self {
            Self::Error(error) => return error.into(),
            Self::Cut(cut) => {
                Failure { kind: FailureKind::Other, message: cut.to_string(), resets_at: None }
            }
            Self::Failed(failure) => failure,
        };
        let message = named(&message);
        match kind {
            FailureKind::Login => {
                CallError::Paused(login(backend, message, descriptor, advertised))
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
            FailureKind::Unsupported => WorkflowError::invalid(message).into(),
            FailureKind::ContextOverflow | FailureKind::Other => {
                WorkflowError::recoverable(ErrorCode::AgentExecutionError, message).into()
            }
        }
    }
}

fn login(backend: &str, message: String, descriptor: &Descriptor, advertised: &Value) -> Pause {
    let ways: Vec<_> = descriptor.auth_methods.iter().map(|way| way.instruction.as_str()).collect();
    let advice = match ways.as_slice() {
        [] => "Log in with the agent's own program".to_owned(),
        ways => format!("To log in, {}", ways.join(" or ")),
    };
    let described = descriptor.auth_methods.iter().map(|way| AuthMethod {
        id: way.id.clone(),
        kind: if way.variable.is_some() { "env_var" } else { "terminal" }.to_owned(),
        name: Some(way.instruction.clone()),
    });
    let advertised = advertised
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|way| AuthMethod::deserialize(way).ok());
    let methods = described.chain(advertised).take(MOST_AUTH_METHODS).collect();
    Pause {
        auth_context: Some(Box::new(AuthContext { backend_id: backend.to_owned(), methods })),
        ..Pause::new(PauseReason::AuthRequired, format!("{message}. {advice}"))
    }
}
