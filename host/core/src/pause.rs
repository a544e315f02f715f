//! Why a run is paused. A script cannot catch any of these.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ErrorCode;
use crate::approval::Terms;
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PauseReason {
    AuthRequired,
    UsageLimit,
    CheckpointRequired,
    ApprovalRequired,
    Budget,
    /// A call has a session to continue, and its agent's program is not here.
    BackendMissing,
    /// This machine cannot run calls now, as when it has no address space left for a plugin.
    HostFault,
    /// A remote run lacks its server, a worker or its Git remote.
    Cluster,
    /// Many calls in a row on one backend have failed in the same way.
    Failing,
    Requested,
    /// A failed call is to start again, which takes a new attempt.
    Restarting,
    /// The process that was executing the run shut down or died.
    Interrupted,
    PersistenceError,
}

impl PauseReason {
    pub fn code(self) -> Option<ErrorCode> {
        match self {
            Self::AuthRequired => Some(ErrorCode::AuthRequired),
            Self::UsageLimit => Some(ErrorCode::ProviderUsageLimit),
            Self::CheckpointRequired => Some(ErrorCode::CheckpointRequired),
            Self::ApprovalRequired => Some(ErrorCode::ApprovalRequired),
            Self::Budget => Some(ErrorCode::BudgetExceeded),
            Self::Requested => Some(ErrorCode::PauseRequested),
            Self::BackendMissing
            | Self::HostFault
            | Self::Cluster
            | Self::Failing
            | Self::Restarting
            | Self::Interrupted => None,
            Self::PersistenceError => Some(ErrorCode::PersistenceError),
        }
    }
}

impl fmt::Display for PauseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    pub reason: PauseReason,
    pub message: String,
    /// When the quota resets, if the agent says.
    #[serde(rename = "resetHint", default, skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<Timestamp>,
    /// When the run will try again by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumes_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth_context: Option<Box<AuthContext>>,
    /// What must be approved first.
    #[serde(default, skip_serializing_if = "<[Terms]>::is_empty")]
    pub approvals: Box<[Terms]>,
}

impl Pause {
    pub fn new(reason: PauseReason, message: impl Into<String>) -> Self {
        let (resets_at, resumes_at, auth_context, approvals) = Default::default();
        let message = message.into();
        Self { reason, message, resets_at, resumes_at, auth_context, approvals }
    }

    /// The pause for a call that turns out to need approval after it has started.
    pub fn for_approval(all: Vec<Terms>) -> Self {
        let pause = Self::new(PauseReason::ApprovalRequired, Terms::refusal(&all).message);
        Self { approvals: all.into(), ..pause }
    }

    pub fn interrupted() -> Self {
        Self::new(PauseReason::Interrupted, "the process that was running it has ended")
    }
}

/// The ways to log in to a backend. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuthContext {
    pub backend_id: String,
    pub methods: Vec<AuthMethod>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuthMethod {
    pub id: String,
    #[serde(rename = "type", default = "AuthMethod::agent")]
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The method exactly as the agent advertised it, if it did. This is never stored.
    #[serde(skip)]
    pub advertised: serde_json::Value,
}

impl AuthMethod {
    fn agent() -> String {
        "agent".to_owned()
    }
}
