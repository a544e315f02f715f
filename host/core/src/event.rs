//! What happens in a run, for those who watch it. Replay never reads these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::Wait;
use crate::approval::Decision;
use crate::call::{CallInfo, CallKind, Reuse, Source};
use crate::config::Profile;
use crate::isolation::{Divergence, Mode};
use crate::pause::Pause;
use crate::permission::{AnswerChannel, PendingPermission, PermissionOption};
use crate::preview::Preview;
use crate::run::RunStatus;
use crate::usage::TokenUsage;
use crate::{CallIndex, ErrorCode};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    Log {
        message: String,
    },
    Phase {
        title: String,
    },
    Warning {
        message: String,
    },
    /// The script has made a call.
    CallQueued {
        call_index: CallIndex,
    },
    AgentStart {
        #[serde(flatten)]
        call: CallInfo,
        prompt: Preview,
    },
    AgentProgress(AgentProgress),
    /// A new or changed transcript entry. Of two with the same index, the higher revision wins.
    AgentTranscript {
        call_index: CallIndex,
        label: String,
        execution_start_seq: u64,
        entry_index: u32,
        revision: u32,
        operation: Operation,
        entry: TranscriptEntry,
    },
    /// The backend lacks the call's model, so the call goes to the model spec in `model` instead.
    StandIn {
        call_index: CallIndex,
        model: String,
    },
    /// A worker of the cluster has taken the call.
    AgentPlaced {
        call_index: CallIndex,
        worker: String,
    },
    AgentEnd(AgentEnd),
    ToolStart {
        #[serde(flatten)]
        call: CallInfo,
        input: Preview,
    },
    ToolEnd(AgentEnd),
    /// Records who runs this execution and under which policy.
    Audit {
        user: Option<String>,
        uid: u32,
        profile: Profile,
        policy_sha256: String,
        policy_files: Vec<String>,
    },
    /// Something was granted or denied.
    Policy {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        call_index: Option<CallIndex>,
        #[serde(flatten)]
        decision: Decision,
    },
    /// A call waits for the answer to a permission request, which any process may give.
    PermissionPending {
        permission: Box<PendingPermission>,
    },
    PermissionAnswered {
        call_index: CallIndex,
        permission_id: String,
        title: String,
        /// `None` if the request was cancelled.
        option: Option<PermissionOption>,
        channel: AnswerChannel,
    },
    /// Someone has added to a running turn.
    Steered {
        call_index: CallIndex,
        text: String,
        channel: AnswerChannel,
    },
    /// A checkpoint is being put to someone, and the run goes on meanwhile.
    CheckpointPending {
        call_index: CallIndex,
    },
    /// A checkpoint has its answer.
    Checkpoint {
        call_index: CallIndex,
        prompt: String,
        decision: Preview,
        source: Source,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        channel: Option<AnswerChannel>,
    },
    /// A call's outcome is in the journal.
    CallRecord {
        record: CallRecord,
    },
    /// In a comparison: which call of the baseline this call corresponds to.
    CallMatched {
        call_index: CallIndex,
        recorded_index: CallIndex,
        mode: Mode,
        /// If false, the recorded result is served although the call's prompt or options have
        /// changed.
        hash_matched: bool,
    },
    Diverged(Divergence),
    /// The usage of the whole run so far.
    TokenUsage {
        usage: TokenUsage,
    },
    Complete {
        summary: Summary,
    },
    Paused(Pause),
    Error {
        error_record: ErrorRecord,
    },
    Stopped,
    /// The run has resumed. The counts are of the calls that this attempt already has.
    Resumed {
        attempt: u32,
        call_count: usize,
        settled_count: usize,
        usage: TokenUsage,
    },
    /// An event of a type that only a newer release knows.
    #[serde(other)]
    Unknown,
}

/// A running call's progress. It is sent at most once a second, and every 15 seconds while the
/// agent is silent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentProgress {
    pub call_index: CallIndex,
    pub label: String,
    pub execution_start_seq: u64,
    pub turn_count: u32,
    pub observed_events: u64,
    pub cause: ProgressCause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest_text: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_tool_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<Wait>,
    /// The usage since the call's `agentStart` event.
    pub usage: TokenUsage,
}

impl AgentProgress {
    pub fn activity(&self) -> Option<String> {
        let tool = self.last_tool_name.as_ref().map(|title| format!("tool {title}"));
        let wait = self.waiting_for.map(|wait| wait.to_string());
        wait.or(tool).or_else(|| self.latest_text.clone())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ProgressCause {
    Activity,
    Heartbeat,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Operation {
    Upsert,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TranscriptEntry {
    pub kind: EntryKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EntryKind {
    Text,
    ToolCall,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentEnd {
    #[serde(flatten)]
    pub call: CallInfo,
    pub result: Preview,
    /// The usage since the call's `agentStart` event, which is zero for a reused call.
    pub usage: TokenUsage,
    #[serde(flatten)]
    pub error: Option<ErrorRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reuse: Option<Reuse>,
    /// The branch that holds the call's edits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorRecord {
    pub error: String,
    pub error_code: ErrorCode,
    pub recoverable: bool,
}

impl From<&crate::WorkflowError> for ErrorRecord {
    fn from(error: &crate::WorkflowError) -> Self {
        Self { error: error.report(), error_code: error.code, recoverable: error.recoverable }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CallRecord {
    pub index: CallIndex,
    pub kind: CallKind,
    pub hash: String,
    pub outcome: CallOutcome,
    pub source: Source,
    pub reused: bool,
    /// The outcome's position in the journal.
    pub settlement_ordinal: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CallOutcome {
    Result,
    Null,
    Error,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub status: RunStatus,
    /// Some of the run's work did not happen. The outcome's `failures` lists it.
    #[serde(default)]
    pub has_failures: bool,
    pub call_count: usize,
    pub token_usage: TokenUsage,
    pub result: Preview,
}

/// What was done to an event to make it fit for the store.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Projection {
    pub redacted: bool,
    pub truncated: bool,
}

impl Event {
    /// The event as it is stored, with every string bounded and redacted.
    pub fn project(&self) -> (Value, Projection) {
        let mut json = serde_json::json!(self);
        let mut projection = match self {
            // The request is already redacted, and must not be cut because a person decides on it.
            Self::PermissionPending { permission } => {
                let (redacted, truncated) =
                    (permission.request_redacted, permission.request_truncated);
                return (json, Projection { redacted, truncated });
            }
            Self::AgentStart { prompt: preview, .. }
            | Self::ToolStart { input: preview, .. }
            | Self::Checkpoint { decision: preview, .. }
            | Self::AgentEnd(AgentEnd { result: preview, .. })
            | Self::ToolEnd(AgentEnd { result: preview, .. })
            | Self::Complete { summary: Summary { result: preview, .. } } => {
                Projection { redacted: preview.redacted, truncated: preview.truncated }
            }
            _ => Projection::default(),
        };
        projection.apply(&mut json);
        (json, projection)
    }
}

impl Projection {
    fn apply(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => {
                let preview = Preview::of_text(text);
                self.redacted |= preview.redacted;
                self.truncated |= preview.truncated;
                *text = preview.text;
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.apply(field)),
            _ => {}
        }
    }
}
