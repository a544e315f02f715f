//! Decides an agent's request to use a tool: by the session's own rules, and then by its resolver.

use agentprism_core::agent::{Permission, PermissionOption, PermissionRequest, ToolLists};
use agentprism_core::text::truncate;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Inbox;
use crate::handlers::SessionContext;

const MOST_TITLE_BYTES: usize = 500;

pub struct Rules {
    pub session: SessionContext,
    pub tools: ToolLists,
    /// Otherwise a list can only narrow what the resolver would allow.
    pub lists_may_allow: bool,
    /// What agents call the tool that the host injected.
    pub own_tool: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Asked {
    tool_call: Map<String, Value>,
    options: Vec<PermissionOption>,
}

impl Rules {
    /// A title is often the command itself, so its first word can deny a tool but never allow one.
    fn decide(&self, tool: &Value) -> Option<Permission> {
        let [name, kind, title] = ["name", "kind", "title"].map(|field| tool[field].as_str());
        let first_word = title.and_then(|title| title.split([' ', ':', '(']).next());
        let lists = |list: &[String], names: &[Option<&str>]| {
            names.iter().flatten().any(|name| list.iter().any(|n| n.eq_ignore_ascii_case(name)))
        };
        let ToolLists { allowed, denied } = &self.tools;
        if lists(&self.own_tool, &[name.or(title)]) {
            Some(Permission::Allow)
        } else if lists(denied, &[name, kind, title, first_word]) {
            Some(Permission::Deny)
        } else if lists(allowed, &[name.or(title), kind]) {
            self.lists_may_allow.then_some(Permission::Allow)
        } else if allowed.is_empty() || (name.is_none() && lists(allowed, &[first_word])) {
            None
        } else {
            Some(Permission::Deny)
        }
    }
}

/// Returns the result for the agent.
pub(super) async fn answer(inbox: &Inbox, Asked { tool_call, options }: Asked) -> Value {
    let id = tool_call.get("toolCallId").and_then(Value::as_str).unwrap_or_default();
    let mut known = inbox.with_turn(|turn| turn.tool(id));
    known.extend(tool_call.into_iter().filter(|(_, value)| !value.is_null()));
    let tool_call = Value::Object(known);
    let title = tool_call["title"].as_str().or(tool_call["name"].as_str()).unwrap_or("a tool");
    let title = truncate(title, MOST_TITLE_BYTES).into_owned();
    let label = inbox.rules.session.label.clone();
    let request = PermissionRequest { label, title, tool_call, options };

    let permission = match inbox.rules.decide(&request.tool_call) {
        Some(permission) => Some(permission),
        None => inbox.answering(inbox.ledger.resolver().resolve(&request)).await,
    };
    let option = permission.as_ref().and_then(|permission| permission.among(&request.options));
    if permission.is_some() && !option.is_some_and(PermissionOption::allows) {
        inbox.ledger.denied(&request.title);
        inbox.with_turn(|turn| turn.denied = Some(request.title.clone()));
    }
    option.map_or_else(
        cancelled,
        |option| json!({"outcome": {"outcome": "selected", "optionId": option.option_id}}),
    )
}

pub(super) fn cancelled() -> Value {
    json!({"outcome": {"outcome": "cancelled"}})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(allowed: &[&str], denied: &[&str], tool: Value) -> Option<Permission> {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        let tools = ToolLists { allowed: owned(allowed), denied: owned(denied) };
        let (session, own_tool) = (SessionContext::default(), owned(&["server_Tool"]));
        Rules { session, tools, lists_may_allow: true, own_tool }.decide(&tool)
    }

    #[test]
    fn the_deny_list_wins_and_the_allow_list_leaves_out_the_rest() {
        let bash = || json!({"name": "Bash", "kind": "execute", "title": "ls"});
        assert_eq!(decide(&[], &[], bash()), None);
        assert_eq!(decide(&["bash"], &[], bash()), Some(Permission::Allow));
        assert_eq!(decide(&["Bash"], &["execute"], bash()), Some(Permission::Deny));
        assert_eq!(decide(&["Read"], &[], bash()), Some(Permission::Deny));
        assert_eq!(
            decide(&["Read"], &[], json!({"title": "server_Tool"})),
            Some(Permission::Allow)
        );
    }

    #[test]
    fn a_command_cannot_pass_for_a_listed_tool() {
        assert_eq!(decide(&["Read"], &[], json!({"title": "read x; rm y"})), None);
        assert_eq!(decide(&[], &[], json!({"title": "server_Tool; rm y"})), None);
        let named = json!({"name": "Bash", "title": "Read"});
        assert_eq!(decide(&["Read"], &[], named), Some(Permission::Deny));
    }
}
