//! Answers the requests that an agent sends to its client.

use std::sync::Arc;

use agent_client_protocol::{self as acp, UntypedMessage};
use agentprism_core::agent::Elicitation;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Inbox, Response, permission};
use crate::handlers::Handlers;

/// Answers one request. `inbox` belongs to the session that the request names, if that is open.
pub async fn answer(
    UntypedMessage { method, params }: UntypedMessage,
    inbox: Option<Arc<Inbox>>,
    handlers: Arc<Handlers>,
) -> Response {
    match (method.as_str(), inbox) {
        ("session/request_permission", None) => Ok(permission::cancelled()),
        ("session/request_permission", Some(inbox)) => {
            let asked = Deserialize::deserialize(params).map_err(|_| acp::Error::invalid_params());
            Ok(permission::answer(&inbox, asked?).await)
        }
        ("elicitation/create", Some(inbox)) => Ok(elicit(&inbox, params).await),
        ("elicitation/create", None) => Ok(json!({"action": "decline"})),
        (_, Some(inbox)) => {
            let handled = handlers.handle(&method, params, &inbox.rules.session);
            inbox.serving(handled).await
        }
        (_, None) => Err(acp::Error::method_not_found()),
    }
}

async fn elicit(inbox: &Inbox, mut params: Value) -> Value {
    let request = Elicitation {
        label: inbox.ledger.label(),
        message: params["message"].as_str().unwrap_or_default().to_owned(),
        schema: params["requestedSchema"].take(),
    };
    let content = if params["mode"] == "form" {
        inbox.answering(inbox.ledger.observer().resolver().elicit(&request)).await
    } else {
        Some(None)
    };
    match content {
        Some(Some(content)) => json!({"action": "accept", "content": content}),
        Some(None) => {
            inbox.warn(&format!("a question of the agent's was declined: {}", request.message));
            json!({"action": "decline"})
        }
        None => json!({"action": "cancel"}),
    }
}
