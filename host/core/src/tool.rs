//! The interface through which the engine and the agents call tool plugins.

use std::num::NonZeroU64;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::WorkflowError;
use crate::agent::CallObserver;
use crate::worktree::Worktree;

pub const RUN_TOOL: &str = "workspace.run";
pub const WRITE_TOOL: &str = "workspace.write";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolSpec {
    /// Outside its plugin, this is `plugin.tool`.
    pub name: String,
    pub description: String,
    pub input_schema: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Map<String, Value>>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    pub name: String,
    pub input: Value,
    pub label: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<NonZeroU64>,
    /// The worktree that the tool works in, instead of the project.
    #[serde(skip)]
    pub worktree: Option<Worktree>,
    /// A confined agent makes the call, so what it runs is confined too.
    #[serde(skip)]
    pub is_confined: bool,
    /// An agent makes the call, and not the script.
    #[serde(skip)]
    pub is_for_agent: bool,
    /// Neither the tool nor any program that it runs may change a file.
    #[serde(skip)]
    pub is_read_only: bool,
}

impl ToolCall {
    /// Makes a call like one from a script, with no options.
    pub fn new(name: String, input: Value) -> Self {
        let (label, (timeout_ms, worktree, is_confined, is_for_agent, is_read_only)) =
            (name.clone(), Default::default());
        Self { name, input, label, timeout_ms, worktree, is_confined, is_for_agent, is_read_only }
    }
}

/// The tools of one run.
#[async_trait]
pub trait ToolRunner: Send + Sync {
    /// Lists the tool with this name, or all the tools of the plugin with this name.
    async fn list(&self, name: &str) -> Result<Vec<ToolSpec>, WorkflowError>;

    /// For a mock runner: returns a warning if a real run would deny this call.
    fn foresee_denial(&self, _name: &str, _input: &Value) -> Option<String> {
        None
    }

    /// Dropping the future ends the call and its processes.
    async fn call(
        &self,
        call: &ToolCall,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, WorkflowError>;
}
