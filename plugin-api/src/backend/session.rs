//! An open session, and the values that a backend's steps work on.

use serde_json::{Value, json};

use super::OptionValue;
use super::Settings;
use super::bindings::agentprism::backend::connection;
use super::catalog::Catalog;

/// The agent's answer to `initialize`. It is not there yet in [`Backend::describe`](super::Backend::describe).
pub fn agent() -> Value {
    parse(&connection::agent())
}

/// A JSON-RPC error from the agent.
#[derive(Debug)]
#[non_exhaustive]
pub struct RpcError {
    /// The JSON-RPC code.
    pub code: i32,
    /// The agent's message.
    pub message: String,
    /// The error's `data`, or null.
    pub data: Value,
}

impl std::fmt::Display for RpcError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (ACP error {}", self.message, self.code)?;
        if !self.data.is_null() && self.data != json!({}) {
            write!(f, ", {}", self.data)?;
        }
        f.write_str(")")
    }
}

/// All that the agent sent for one turn.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The response to `session/prompt`.
    pub response: Result<Value, RpcError>,
    /// The agent's text. A tool call starts a new message.
    pub messages: Vec<String>,
    /// The method and params of each extension notification and `session_info_update`.
    pub notifications: Vec<(String, Value)>,
    /// The `name`, `title`, `kind` and `rawInput` of the last tool call.
    pub last_tool: Option<Value>,
}

/// The answer of one turn.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Answer {
    /// The final message.
    pub text: String,
    /// The value from the agent's own channel for structured output, to match
    /// [`Schema::as_object`](super::Schema::as_object).
    pub value: Option<Value>,
}

/// An open session.
#[derive(Debug)]
pub struct Session {
    pub(super) id: String,
    pub(super) settings: Settings,
    pub(super) catalog: Catalog,
}

impl Session {
    /// What the host asked for.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Sends a request for this session, adding `sessionId` to its params.
    pub fn request(&self, method: &str, mut params: Value) -> Result<Value, RpcError> {
        params["sessionId"] = json!(self.id);
        request(method, &params)
    }

    /// Sets a config option. The options on offer may change as a result.
    pub fn set_option(&mut self, id: &str, value: &OptionValue) -> Result<(), RpcError> {
        let params = match value {
            OptionValue::Text(text) => json!({"configId": id, "value": text}),
            OptionValue::Flag(flag) => json!({"configId": id, "type": "boolean", "value": flag}),
        };
        let response = self.request("session/set_config_option", params)?;
        self.catalog.update(&response);
        Ok(())
    }

    pub(super) fn prompt(&self, params: Value) -> Reply {
        let response = self.request("session/prompt", params);
        let transcript = connection::take_transcript();
        let notifications = transcript.notifications.into_iter();
        Reply {
            response,
            messages: transcript.messages,
            last_tool: transcript.last_tool.as_deref().map(parse),
            notifications: notifications.map(|note| (note.method, parse(&note.params))).collect(),
        }
    }
}

pub(super) fn request(method: &str, params: &Value) -> Result<Value, RpcError> {
    match connection::request(method, &params.to_string()) {
        Ok(result) => Ok(parse(&result)),
        Err(error) => Err(RpcError {
            code: error.code,
            message: error.message,
            data: error.data.as_deref().map(parse).unwrap_or_default(),
        }),
    }
}

pub(super) fn parse(json: &str) -> Value {
    serde_json::from_str(json).expect("the host sends valid JSON")
}
