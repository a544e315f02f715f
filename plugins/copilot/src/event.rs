//! Reads Copilot's report of a failed turn. The generic plugin compiles this file too, because a
//! user may name Copilot's program as a backend of their own.

use agentprism_plugin_api::backend::{Failure, FailureKind, standard};
use serde_json::Value;

/// The notification that carries Copilot's own events, to a client that asks for them.
pub const EVENT: &str = "github.com/copilot/sessionEvent";

/// Classifies the data of a `session.error` event.
pub fn failure_of(error: &Value) -> Failure {
    let message = error["message"].as_str().unwrap_or("the turn failed");
    let kind = match (error["errorType"].as_str().unwrap_or_default(), error["statusCode"].as_u64())
    {
        ("authentication", _) => FailureKind::Login,
        ("quota", _) => FailureKind::Quota,
        ("context_limit", _) => FailureKind::ContextOverflow,
        (_, Some(404)) => FailureKind::NoSuchModel,
        (_, Some(status)) => standard::classify_status(status, message),
        ("rate_limit", None) => FailureKind::Passing,
        (_, None) if message.contains("HTTP request") => FailureKind::Passing,
        (_, None) => standard::classify_words(message),
    };
    Failure::new(kind, message)
}
