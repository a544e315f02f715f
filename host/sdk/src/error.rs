//! The one error type.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use agentprism_core::agent::CallError;
use agentprism_core::time::Timestamp;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_service::ServiceError;

use crate::Usage;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something was not done. Its text says what failed and what to do.
///
/// A workflow that fails or pauses is no error: it has an [`Outcome`](crate::Outcome).
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    reason: Option<&'static str>,
    resets_at: Option<SystemTime>,
    /// For a turn that failed: its usage and its session's id.
    pub(crate) spent: Option<Box<(Usage, Option<String>)>>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A script, an option, an id or the configuration cannot be used.
    InvalidInput,
    /// The store has no such run.
    NotFound,
    /// The policy, an approver or a permission resolver refused it.
    Denied,
    /// The agent needs a login.
    AuthRequired,
    /// The provider's quota is spent.
    UsageLimit,
    /// The call exceeded a time limit.
    Timeout,
    /// The turn was cancelled, or its session has ended.
    Cancelled,
    /// A value does not have the type that was asked for.
    Schema,
    /// The agent could not start, or its turn failed.
    Agent,
    /// An isolation was refused before anything was spent. See [`Error::reason`].
    IsolationRefused,
    /// Anything else, such as a fault of the store.
    Other,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), reason: None, resets_at: None, spent: None }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn of_service(error: ServiceError) -> Self {
        match (error.rejection(), &error) {
            (Some(rejection), _) => Self::coded(&rejection),
            (_, ServiceError::NotIsolated(refusal)) => Self {
                reason: Some(refusal.reason),
                ..Self::new(ErrorKind::IsolationRefused, error)
            },
            (_, ServiceError::NotResumed { .. }) if error.is_needless_resume() => {
                Self::invalid(error)
            }
            (_, ServiceError::UnknownRun { .. }) => Self::new(ErrorKind::NotFound, error),
            _ if error.is_bad_input() => Self::invalid(error),
            _ => Self::new(ErrorKind::Other, error),
        }
    }

    pub(crate) fn of_call(error: CallError) -> Self {
        match error {
            CallError::Failed(error) => Self::coded(&error),
            CallError::NoSuchModel(error) | CallError::SessionLost(error) => Self::invalid(error),
            CallError::Paused(pause) => Self {
                resets_at: pause.resets_at.map(system_time),
                ..Self::new(pause.reason.code().map_or(ErrorKind::Agent, kind_of), pause.message)
            },
        }
    }

    fn coded(error: &WorkflowError) -> Self {
        Self::new(kind_of(error.code), error.report())
    }

    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Why an isolation was refused, in one word such as `label-ambiguous`.
    pub fn reason(&self) -> Option<&str> {
        self.reason
    }

    /// What an agent had used when its turn failed.
    pub fn usage(&self) -> Usage {
        self.spent.as_ref().map(|spent| spent.0).unwrap_or_default()
    }

    /// The session whose turn failed, which the agent may be able to reopen.
    pub fn session_id(&self) -> Option<&str> {
        self.spent.as_ref()?.1.as_deref()
    }

    /// When a spent quota resets, if the agent said.
    pub fn resets_at(&self) -> Option<SystemTime> {
        self.resets_at
    }
}

pub(crate) fn system_time(time: Timestamp) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time.0)
}

fn kind_of(code: ErrorCode) -> ErrorKind {
    match code {
        ErrorCode::ScriptValidationError => ErrorKind::InvalidInput,
        ErrorCode::ApprovalRequired | ErrorCode::PermissionDenied | ErrorCode::PolicyDenied => {
            ErrorKind::Denied
        }
        ErrorCode::AuthRequired => ErrorKind::AuthRequired,
        ErrorCode::ProviderUsageLimit => ErrorKind::UsageLimit,
        ErrorCode::AgentTimeout => ErrorKind::Timeout,
        ErrorCode::AgentCancelled | ErrorCode::WorkflowAborted => ErrorKind::Cancelled,
        ErrorCode::SchemaNoncompliance => ErrorKind::Schema,
        ErrorCode::AgentEmptyOutput | ErrorCode::AgentExecutionError => ErrorKind::Agent,
        _ => ErrorKind::Other,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
