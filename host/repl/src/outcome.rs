//! How a call ended, as it is stored and as the code receives it.

use agentprism_calls::Lost;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::script::Failure;
use agentprism_store::StoreError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub type Outcome = Result<Value, Rejection>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejection {
    pub code: ErrorCode,
    pub message: String,
    pub recoverable: bool,
    pub details: Details,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
    /// What the agent had said. The runtime puts it on the error itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    SteeringFailed,
    SteeringInterrupted,
    #[serde(untagged)]
    Lost(Lost),
}

impl From<WorkflowError> for Rejection {
    fn from(WorkflowError { code, message, recoverable, output, .. }: WorkflowError) -> Self {
        Self { code, message, recoverable, details: Details { output, ..Details::default() } }
    }
}

impl From<StoreError> for Rejection {
    fn from(error: StoreError) -> Self {
        WorkflowError::from(error).into()
    }
}

impl Rejection {
    pub fn invalid(message: impl Into<String>) -> Self {
        WorkflowError::invalid(message).into()
    }

    pub fn steering(reason: Reason, message: impl Into<String>) -> Self {
        Self::from(WorkflowError::recoverable(ErrorCode::AgentExecutionError, message))
            .because(reason)
    }

    pub fn because(mut self, reason: Reason) -> Self {
        self.details.reason = Some(reason);
        self
    }

    pub fn of(mut self, call: &str, backend: Option<&str>) -> Self {
        (self.details.call_id, self.details.backend) =
            (Some(call.to_owned()), backend.map(str::to_owned));
        self
    }
}

pub fn for_guest(outcome: Outcome) -> Result<String, Failure> {
    outcome.map(|value| value.to_string()).map_err(
        |Rejection { code, message, recoverable, details }| Failure {
            code: code.to_string(),
            message,
            recoverable,
            agent_label: None,
            details: Some(json!(details).to_string()),
        },
    )
}

pub fn encode(outcome: &Outcome) -> String {
    json!(outcome).to_string()
}

pub fn decode(stored: &str) -> Outcome {
    serde_json::from_str(stored).unwrap_or_else(|error| {
        let message = format!("the call's stored outcome is damaged: {error}");
        Err(WorkflowError::fatal(ErrorCode::PersistenceError, message).into())
    })
}
