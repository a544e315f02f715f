//! What the host asks of a session.

use serde_json::Value;

use super::bindings::exports::agentprism::backend::driver;
use super::session::parse;
use super::{Limits, OptionValue};

/// What the host asks of a session.
#[derive(Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The label of the call.
    pub label: String,
    /// The agent's own id of a model.
    pub model: Option<String>,
    /// A mode that the agent must offer.
    pub mode: Option<String>,
    /// One of `low`, `medium`, `high`, `xhigh` and `max`.
    pub effort: Option<String>,
    /// Session config options, in the order to set them.
    pub options: Vec<(String, OptionValue)>,
    /// What every answer must match.
    pub schema: Option<Schema>,
    /// The tool that the host offers the agent for handing in its answer. Set it to `None` to do
    /// without.
    pub output_tool: Option<OutputTool>,
    /// Instructions that replace the agent's own.
    pub base_instructions: Option<String>,
    /// Instructions that add to the agent's own.
    pub developer_instructions: Option<String>,
    /// The object for the session's `_meta`.
    pub meta: Value,
    /// What the agent may not do.
    pub limits: Limits,
}

/// The JSON Schema of an answer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Schema {
    /// The schema as the caller gave it.
    pub given: Value,
    /// The schema with a plain object at its root, as a tool's input requires.
    pub as_object: Value,
    /// Whether `as_object` had to put the answer under the key `value`.
    pub is_wrapped: bool,
}

/// A tool that the host serves over MCP for one session.
#[derive(Debug)]
#[non_exhaustive]
pub struct OutputTool {
    /// The name of its server.
    pub server: String,
    /// The tool's own name.
    pub name: String,
}

impl From<driver::Settings> for Settings {
    fn from(settings: driver::Settings) -> Self {
        Self {
            label: settings.label,
            model: settings.model,
            mode: settings.mode,
            effort: settings.effort,
            options: settings.options,
            schema: settings.schema.map(|schema| Schema {
                given: parse(&schema.given),
                as_object: parse(&schema.as_object),
                is_wrapped: schema.is_wrapped,
            }),
            output_tool: settings
                .output_tool
                .map(|tool| OutputTool { server: tool.server, name: tool.name }),
            base_instructions: settings.base_instructions,
            developer_instructions: settings.developer_instructions,
            meta: parse(&settings.meta),
            limits: Limits::default(),
        }
    }
}
