//! An open session, and the values that a backend's steps work on.

use serde_json::{Value, json};

use super::bindings::agentprism::backend::connection;
use super::catalog::Catalog;
use super::{OptionValue, Selector, Settings, Turn};

/// The agent's answer to `initialize`. It is not yet available in
/// [`Backend::describe`](super::Backend::describe).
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
    /// For a turn that was followed: how many of its first messages did not fit in `messages`.
    pub lost_messages: usize,
    /// For a turn that was followed: the host asked the agent to stop.
    pub was_cancelled: bool,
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

    /// The agent's id for the session.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The modes that the session offers.
    pub fn modes(&self) -> Vec<String> {
        self.catalog.select("mode").map_or_else(|| self.catalog.modes(), |select| select.values)
    }

    /// Runs a turn to its end.
    pub fn prompt(&self, params: Value) -> Reply {
        reply(self.request("session/prompt", params), connection::take_transcript())
    }

    /// Starts a turn, and gives the notifications that are selected as they come.
    pub fn follow(&self, mut params: Value, selectors: &[Selector]) -> Turn {
        params["sessionId"] = json!(self.id);
        Turn::start(&params, selectors)
    }
}

pub(super) fn reply(
    response: Result<Value, RpcError>,
    transcript: connection::Transcript,
) -> Reply {
    let notifications = transcript.notifications.into_iter();
    Reply {
        response,
        messages: transcript.messages,
        last_tool: transcript.last_tool.as_deref().map(parse),
        notifications: notifications.map(|note| (note.method, parse(&note.params))).collect(),
        lost_messages: 0,
        was_cancelled: false,
    }
}

pub(super) fn request(method: &str, params: &Value) -> Result<Value, RpcError> {
    response_of(connection::request(method, &params.to_string()))
}

pub(super) fn response_of(raw: Result<String, connection::RpcError>) -> Result<Value, RpcError> {
    raw.map(|result| parse(&result)).map_err(|error| RpcError {
        code: error.code,
        message: error.message,
        data: error.data.as_deref().map(parse).unwrap_or_default(),
    })
}

pub(super) fn parse(json: &str) -> Value {
    serde_json::from_str(json).expect("the host sends valid JSON")
}
