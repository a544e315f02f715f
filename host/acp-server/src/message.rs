//! The little that the proxy reads of a message, and the responses that it writes itself.

use agent_client_protocol::{Error, ErrorCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub struct Envelope<'a> {
    pub id: Option<Value>,
    pub method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl<'a> Envelope<'a> {
    pub fn read(text: &'a str) -> Result<Self, Error> {
        // Check for `{` first, because serde would also read a struct from an array.
        let problem = match text.trim_start().starts_with('{').then(|| serde_json::from_str(text)) {
            Some(Ok(message)) => return Ok(message),
            Some(Err(cause)) => cause.to_string(),
            None => "a message is one JSON object. ACP has no batches".to_owned(),
        };
        Err(match serde_json::from_str::<&RawValue>(text) {
            Ok(_) => error(ErrorCode::INVALID_REQUEST, problem),
            Err(cause) => {
                error(ErrorCode::PARSE_ERROR, format!("the message is not JSON: {cause}"))
            }
        })
    }

    /// Returns `None` for a line that is not a JSON-RPC message, such as a line of the agent's log.
    pub fn from_agent(text: &'a str) -> Option<Self> {
        Self::read(text).ok().filter(|message| message.id.is_some() || message.method.is_some())
    }

    pub fn params(&self) -> Value {
        self.params.and_then(|params| params.get().parse().ok()).unwrap_or_default()
    }

    /// The id, if it is a request.
    pub fn asks(&self) -> Option<&Value> {
        self.id.as_ref().filter(|_| self.method.is_some())
    }

    /// The id, if it is a response.
    pub fn answers(&self) -> Option<&Value> {
        self.id.as_ref().filter(|_| self.method.is_none())
    }
}

pub fn error(code: ErrorCode, message: impl Into<String>) -> Error {
    Error::new(code, message)
}

pub fn request(id: &Value, method: &str, params: &Value) -> String {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string()
}

pub fn response(id: &Value, outcome: Result<Value, Error>) -> String {
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string(),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string(),
    }
}
