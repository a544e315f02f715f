//! Decides an agent's request to use a tool: by the session's own rules, and then by its resolver.

use agentprism_core::agent::{Permission, PermissionOption, PermissionRequest, ToolLists};
use agentprism_core::text::truncate;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Inbox;
use crate::handlers::SessionContext;

/// In a warning or an error. Whoever decides is shown all of it.
const MOST_TITLE_BYTES: usize = 500;

pub struct Rules {
    pub session: SessionContext,
    pub tools: ToolLists,
    /// What agents call the tools that the host serves.
    pub own_tool: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Asked {
    tool_call: Map<String, Value>,
    options: Vec<PermissionOption>,
}

impl Rules {
    /// A tool is matched exactly by its name, and only if it has none by its title or kind. A title is often the
    /// command itself, so a part of one can deny a tool but never allow it.
    fn decide(&self, tool: &Value) -> Option<Permission> {
        let vendors = tool["_meta"].as_object().into_iter().flat_map(Map::values);
        let in_meta = [&tool["_meta"]].into_iter().chain(vendors).map(|meta| &meta["toolName"]);
        let names: Vec<_> = in_meta.chain([&tool["name"]]).filter_map(Value::as_str).collect();
        let others: Vec<_> =
            ["title", "kind"].iter().filter_map(|field| tool[field].as_str()).collect();
        let exact = if names.is_empty() { &others } else { &names };
        let lists = |list: &[String]| {
            exact.iter().any(|name| list.iter().any(|n| n.eq_ignore_ascii_case(name)))
        };
        // Whole words, so that "edit" is not found in "credits".
        let words = |text: &str| {
            let text = text.to_lowercase();
            let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
            format!(" {} ", words.collect::<Vec<_>>().join(" "))
        };
        let overlap = |list: &[String], parts: &[&str], form: &dyn Fn(&str) -> String| {
            let mut parts = parts.iter().map(|part| form(part));
            parts.any(|part| {
                list.iter().map(|n| form(n)).any(|n| n.contains(&part) || part.contains(&n))
            })
        };
        let ToolLists { allowed, denied, may_allow } = &self.tools;
        if lists(&self.own_tool) {
            Some(Permission::Allow)
        } else if lists(denied) {
            Some(Permission::Deny)
        } else if lists(allowed) {
            may_allow.then_some(Permission::Allow)
        } else if overlap(denied, &[&names[..], &others].concat(), &words)
            || !(allowed.is_empty() || overlap(allowed, exact, &str::to_lowercase))
        {
            Some(Permission::Deny)
        } else {
            None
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
    let (title, label) = (title.to_owned(), inbox.ledger.label());
    let request = PermissionRequest { label, title, tool_call, options };

    let permission = match inbox.rules.decide(&request.tool_call) {
        Some(permission) => Some(permission),
        None => inbox.answering(inbox.ledger.observer().resolver().resolve(&request)).await,
    };
    let option = permission.as_ref().and_then(|permission| permission.among(&request.options));
    if permission.is_some() && !option.is_some_and(PermissionOption::allows) {
        let title = truncate(&request.title, MOST_TITLE_BYTES).into_owned();
        inbox.ledger.denied(&title);
        inbox.with_turn(|turn| (turn.denied, turn.has_spoken_since_denial) = (Some(title), false));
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
        let tools = ToolLists { allowed: owned(allowed), denied: owned(denied), may_allow: true };
        let (session, own_tool) = (SessionContext::default(), owned(&["server_Tool"]));
        Rules { session, tools, own_tool }.decide(&tool)
    }

    #[test]
    fn the_deny_list_wins_and_the_allow_list_leaves_out_the_rest() {
        let bash = || json!({"name": "Bash", "kind": "execute", "title": "ls"});
        assert_eq!(decide(&[], &[], bash()), None);
        assert_eq!(decide(&["bash"], &[], bash()), Some(Permission::Allow));
        assert_eq!(decide(&["Bash"], &["bash"], bash()), Some(Permission::Deny));
        assert_eq!(
            decide(&["read"], &[], json!({"_meta": {"a": {"toolName": "Read"}}})),
            Some(Permission::Allow)
        );
        assert_eq!(decide(&[], &["push"], json!({"title": "git push"})), Some(Permission::Deny));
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
