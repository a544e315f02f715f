//! Where the engine meets the agents. Neither side knows the other's crate.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::WorkflowError;
use crate::run::TokenUsage;

#[async_trait]
pub trait AgentRunner: Send + Sync {
    /// The names that the first segment of a model spec may have.
    fn backends(&self) -> Vec<String>;

    /// Makes one attempt at a call, and returns its text or its schema-valid value.
    ///
    /// Dropping the future cancels the call and closes its session.
    async fn run(
        &self,
        call: &AgentCall,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, WorkflowError>;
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
    pub schema: Option<Value>,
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

/// Hears about a call while it runs. Only `permit` may wait.
#[async_trait]
pub trait CallObserver: Send + Sync {
    /// What the call has used since the last report.
    fn used(&self, usage: TokenUsage);

    /// A few words on what the agent is doing now.
    fn activity(&self, text: &str);

    fn warn(&self, message: &str);

    async fn permit(&self, request: PermissionRequest) -> Permission;
}

/// An agent asks before it uses a tool.
#[derive(Clone, Debug)]
pub struct PermissionRequest {
    /// The label of the call.
    pub label: String,
    pub title: String,
    /// The tool's input, if the agent shows it.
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
