//! `initialize` and `authenticate`.

use agent_client_protocol as acp;
use agent_client_protocol::v1::schema::AuthenticateRequest;
use serde_json::{Value, json};

use crate::client::Empty;
use crate::failure::{HOW_TO_LOG_IN, invalid};
use crate::program::Program;

const LOGIN: &str = "pi-login";

/// The answer to `initialize`. It is a JSON literal because the ACP crate's type has `fork` only
/// behind an unstable feature.
pub fn describe(program: &Program) -> Value {
    json!({
        "protocolVersion": 1,
        "agentInfo": {
            "name": "agentprism-pi-acp",
            "title": "pi",
            "version": program.version.as_deref().unwrap_or("unknown"),
        },
        "agentCapabilities": {
            "loadSession": true,
            "promptCapabilities": { "image": true, "embeddedContext": true },
            "mcpCapabilities": { "http": true, "sse": false },
            "sessionCapabilities": {
                "resume": {}, "close": {}, "list": {}, "delete": {}, "fork": {},
                "systemPrompt": { "mode": { "override": {} } },
            },
        },
        "authMethods": [{ "id": LOGIN, "name": "Log in with pi", "description": HOW_TO_LOG_IN }],
        "_meta": {
            "steering": { "supported": true },
            "loadedTurn": { "supported": true },
            "toolLists": { "supported": true },
        },
    })
}

/// There is nothing to do: each new pi reads the credentials afresh.
pub fn authenticate(request: AuthenticateRequest) -> acp::Result<Empty> {
    match &*request.method_id.0 {
        LOGIN => Ok(Empty {}),
        other => Err(invalid(format!("unknown auth method {other:?}; on offer: {LOGIN}"))),
    }
}
