//! The requests for permission that a session answers by itself.
//!
//! A plugin takes away the tools that a call may not use. These rules see to it that no answer can
//! give one back, if the agent asks all the same.

use std::borrow::Cow;

use agentprism_core::agent::{Permission, StandingAnswers, ToolLimits};
use agentprism_core::dialect::kind_of_tool;
use serde_json::{Map, Value};

use crate::handlers::SessionContext;

const WRITING_KINDS: [&str; 3] = ["edit", "delete", "move"];

#[derive(Default)]
pub struct Rules {
    pub session: SessionContext,
    pub limits: ToolLimits,
    pub standing_answers: StandingAnswers,
    /// The call's own MCP servers, which no allow list leaves out.
    pub servers: Vec<String>,
    /// What agents call the tools that the host serves.
    pub own_tool: Vec<String>,
}

/// What a request says of its tool.
struct Asked<'a> {
    names: Vec<Cow<'a, str>>,
    /// Its title and its kind. A title is often the command itself.
    others: Vec<Cow<'a, str>>,
}

enum Listing {
    Allowed,
    Denied,
    Unclear,
}

impl Rules {
    /// `announced` is the title that the tool call had before the request.
    pub(super) fn decide(&self, tool: &Value, announced: &Value) -> Option<Permission> {
        let asked = Asked::of(tool);
        let is_own = |name: &str| self.own_tool.iter().any(|own| own.eq_ignore_ascii_case(name));
        let is_announced_as_own = asked.names.is_empty()
            && tool["kind"] == "other"
            && announced.as_str().is_some_and(is_own);
        if asked.is_in(&self.own_tool) || is_announced_as_own {
            return Some(Permission::Allow);
        }
        if self.is_past_limits(&asked, tool) {
            return Some(Permission::Deny);
        }
        let StandingAnswers { allowed, denied } = &self.standing_answers;
        match asked.listing((!allowed.is_empty()).then_some(allowed), denied) {
            Listing::Allowed => Some(Permission::Allow),
            Listing::Denied => Some(Permission::Deny),
            Listing::Unclear => None,
        }
    }

    fn is_past_limits(&self, asked: &Asked, tool: &Value) -> bool {
        let ToolLimits { read_only, tools, disallowed_tools } = &self.limits;
        if *read_only && WRITING_KINDS.iter().any(|kind| tool["kind"] == *kind) {
            return true;
        }
        if let Some(name) = asked.names.iter().find(|name| name.starts_with("mcp__")) {
            let servers = self.servers.iter().map(|server| format!("mcp__{server}"));
            let allowed =
                tools.clone().map(|tools| tools.into_iter().chain(servers).collect::<Vec<_>>());
            let is_in = |list: &[String]| ToolLimits::covers(list, name);
            return is_in(disallowed_tools) || allowed.is_some_and(|list| !is_in(&list));
        }
        let with_kinds = |names: &[String]| {
            let kinds = names.iter().filter_map(|name| kind_of_tool(name)).map(str::to_owned);
            names.iter().cloned().chain(kinds).collect::<Vec<_>>()
        };
        // Agents have their own names for tools, so only the kind says that one is none of these.
        let is_known_kind = ["edit", "execute", "fetch"].iter().any(|kind| tool["kind"] == *kind);
        let is_unnamed = asked.names.is_empty() && tool["kind"].is_null();
        let mut allowed = tools.as_deref().filter(|_| is_known_kind || is_unnamed).map(with_kinds);
        let has_kind = |list: &mut Vec<String>| list.iter().any(|name| tool["kind"] == **name);
        allowed.take_if(has_kind);
        // With no name or kind, a title is all that there is to go by.
        let denied = with_kinds(disallowed_tools);
        let by_words = if is_unnamed { &denied[..] } else { &[] };
        asked.is_in(&denied)
            || matches!(asked.listing(allowed.as_deref(), by_words), Listing::Denied)
    }
}

impl<'a> Asked<'a> {
    fn of(tool: &'a Value) -> Self {
        let vendors = tool["_meta"].as_object().into_iter().flat_map(Map::values);
        let metas = [&tool["_meta"]].into_iter().chain(vendors);
        let of_mcp = metas.clone().filter_map(|meta| {
            let [server, tool] = ["server_name", "tool_name"].map(|key| meta["mcp"][key].as_str());
            Some(format!("mcp__{}__{}", server?, tool?).into())
        });
        let names = metas.map(|meta| &meta["toolName"]).chain([&tool["name"]]);
        let text = |value: &'a Value| value.as_str().map(Cow::from);
        Self {
            names: names.filter_map(text).chain(of_mcp).collect(),
            others: ["title", "kind"].iter().filter_map(|field| text(&tool[field])).collect(),
        }
    }

    /// A tool is matched exactly by its name, and only if it has none by its title or kind.
    fn exact(&self) -> &[Cow<'a, str>] {
        if self.names.is_empty() { &self.others } else { &self.names }
    }

    fn is_in(&self, list: &[String]) -> bool {
        self.exact().iter().any(|name| list.iter().any(|listed| listed.eq_ignore_ascii_case(name)))
    }

    /// A part of a title can deny a tool, but never allow it.
    fn listing(&self, allowed: Option<&[String]>, denied: &[String]) -> Listing {
        // Whole words, so that "edit" is not found in "credits".
        let words = |text: &str| {
            let text = text.to_lowercase();
            let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
            format!(" {} ", words.collect::<Vec<_>>().join(" "))
        };
        let overlap = |list: &[String], parts: &[Cow<str>], form: &dyn Fn(&str) -> String| {
            let mut parts = parts.iter().map(|part| form(part));
            parts.any(|part| {
                list.iter().map(|n| form(n)).any(|n| n.contains(&part) || part.contains(&n))
            })
        };
        if self.is_in(denied) {
            Listing::Denied
        } else if allowed.is_some_and(|allowed| self.is_in(allowed)) {
            Listing::Allowed
        } else if overlap(denied, &[&self.names[..], &self.others].concat(), &words)
            || allowed.is_some_and(|allowed| !overlap(allowed, self.exact(), &str::to_lowercase))
        {
            Listing::Denied
        } else {
            Listing::Unclear
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn owned(names: &[&str]) -> Vec<String> {
        names.iter().map(|&name| name.to_owned()).collect()
    }

    fn decide(allowed: &[&str], denied: &[&str], tool: Value) -> Option<Permission> {
        let standing_answers = StandingAnswers { allowed: owned(allowed), denied: owned(denied) };
        Rules { standing_answers, own_tool: owned(&["server_Tool"]), ..Rules::default() }
            .decide(&tool, &Value::Null)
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

    #[test]
    fn no_answer_lifts_a_limit_and_a_limit_allows_nothing() {
        let limits = ToolLimits {
            read_only: true,
            tools: Some(owned(&["Read", "Bash", "Edit", "mcp__docs"])),
            disallowed_tools: owned(&["mcp__docs__erase"]),
        };
        let rules = Rules { limits, servers: owned(&["given"]), ..Rules::default() };
        let is_denied =
            |tool| rules.decide(&tool, &Value::Null).map(|answer| answer == Permission::Deny);
        for denied in [
            json!({"name": "Edit", "kind": "edit"}),
            json!({"title": "Get a page", "kind": "fetch"}),
            json!({"name": "mcp__docs__erase"}),
            json!({"name": "mcp__files__read"}),
        ] {
            assert_eq!(is_denied(denied.clone()), Some(true), "{denied}");
        }
        for asked in [
            json!({"name": "run_shell_command", "title": "git log --grep edit", "kind": "execute"}),
            json!({"name": "mcp__docs__find"}),
            json!({"name": "mcp__given__find"}),
        ] {
            assert_eq!(is_denied(asked.clone()), None, "{asked}");
        }
    }
}
