//! Decides an agent's request to use a tool: by the session's own rules, and then by its resolver.

use agentprism_core::agent::{PermissionOption, PermissionRequest};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Inbox;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Asked {
    tool_call: Map<String, Value>,
    options: Vec<PermissionOption>,
}

/// Decides a permission request, and returns the ACP result for the agent.
pub(super) async fn answer(inbox: &Inbox, Asked { tool_call, options }: Asked) -> Value {
    let id = tool_call.get("toolCallId").and_then(Value::as_str).unwrap_or_default();
    let mut known = inbox.with_turn(|turn| turn.tool(id));
    let announced = known.get("title").cloned().unwrap_or_default();
    known.extend(tool_call.into_iter().filter(|(_, value)| !value.is_null()));
    let tool_call = Value::Object(known);
    let title = tool_call["title"].as_str().or(tool_call["name"].as_str()).unwrap_or("a tool");
    let (title, label) = (title.to_owned(), inbox.ledger.label());
    let request = PermissionRequest { label, title, tool_call, options };

    let permission = match inbox.rules.decide(&request.tool_call, &announced) {
        Some(permission) => Some(permission),
        None => inbox.answering(inbox.ledger.observer().resolver().resolve(&request)).await,
    };
    let option = permission.as_ref().and_then(|permission| permission.among(&request.options));
    if permission.is_some() && !option.is_some_and(PermissionOption::allows) {
        inbox.note_denied(&request.title);
    }
    option.map_or_else(
        cancelled,
        |option| json!({"outcome": {"outcome": "selected", "optionId": option.option_id}}),
    )
}

pub(super) fn cancelled() -> Value {
    json!({"outcome": {"outcome": "cancelled"}})
}
