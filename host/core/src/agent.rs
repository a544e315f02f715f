//! Where the engine meets the agents. Neither side knows the other's crate.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::WorkflowError;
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

#[derive(Clone, Debug)]
pub enum CallError {
    Failed(WorkflowError),
    /// No call can get past this now. The call is unfinished, and the script is not told.
    Paused(Pause),
}

impl From<WorkflowError> for CallError {
    fn from(error: WorkflowError) -> Self {
        Self::Failed(error)
    }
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

/// One call, after routing.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentCall {
    pub label: String,
    /// Paragraphs that the agent reads before the prompt.
    pub preamble: Vec<String>,
    pub prompt: String,
    pub backend: String,
    /// The agent's own id, with no backend in front.
    pub model: Option<String>,
    pub mode: Option<String>,
    pub effort: Option<Effort>,
    pub config_options: BTreeMap<String, OptionValue>,
    /// As text, which is many times smaller while the call waits.
    pub schema: Option<Box<RawValue>>,
    pub cwd: PathBuf,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl fmt::Display for Effort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or a boolean")]
pub enum OptionValue {
    Text(String),
    Flag(bool),
}

/// Hears about a call while it runs. Where the run is pausing, an `async` method does not return,
/// and the call is dropped.
#[async_trait]
pub trait CallObserver: Send + Sync {
    /// Returns when the session is on record, so that its first prompt may be sent.
    async fn begin(&self, session: SessionRef, continued: bool);

    /// What the call has used since the last report, and its session as it now is.
    fn used(&self, usage: TokenUsage, session: Option<SessionRef>);

    fn activity(&self, activity: Activity);

    fn warn(&self, message: &str);

    /// Waits before another try.
    async fn back_off(&self, delay: Duration);

    async fn permit(&self, request: PermissionRequest) -> Permission;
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
}

/// An agent asks before it uses a tool.
#[derive(Clone, Debug)]
pub struct PermissionRequest {
    /// The label of the call.
    pub label: String,
    pub title: String,
    /// The tool's input, or else the changes and the files that the agent shows.
    pub input: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Allow,
    Deny,
}

/// Answers the permission requests of one run.
#[async_trait]
pub trait PermissionResolver: Send + Sync {
    async fn resolve(&self, request: &PermissionRequest) -> Permission;
}

/// A fixed answer.
#[async_trait]
impl PermissionResolver for Permission {
    async fn resolve(&self, _request: &PermissionRequest) -> Permission {
        *self
    }
}
