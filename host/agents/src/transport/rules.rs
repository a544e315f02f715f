//! The permission requests that a session answers by itself.
//!
//! A plugin takes away the tools that a call may not use. If the agent asks for such a tool anyway,
//! these rules deny it before anyone could allow it.

use std::borrow::Cow;

use agentprism_core::agent::{Permission, StandingAnswers, ToolLimits};
use agentprism_core::dialect::{kind_of_tool, with_kinds};
use serde_json::{Map, Value};

use crate::handlers::SessionContext;

const WRITING_KINDS: [&str; 3] = ["edit", "delete", "move"];
const TOOLS_OF_KINDS: [(&str, &[&str]); 3] =
    [("edit", &["Edit", "Write"]), ("execute", &["Bash"]), ("fetch", &["WebFetch", "WebSearch"])];

#[derive(Default)]
pub struct Rules {
    pub session: SessionContext,
    pub limits: ToolLimits,
    pub standing_answers: StandingAnswers,
    /// The call's own MCP servers, whose tools need not be on any allow list.
    pub servers: Vec<String>,
    /// The names by which agents refer to the tools that the host serves.
    pub own_tool: Vec<String>,
}

/// What a request says of its tool.
struct Asked<'a> {
    names: Vec<Cow<'a, str>>,
    /// The tool's title and kind. A title is often the command itself.
    others: Vec<Cow<'a, str>>,
}

enum Listing {
    Allowed,
    Denied,
    Unclear,
}

impl Rules {
    /// Answers a request by the rules, or returns `None` if the resolver must decide. `announced`
    /// is the title that the tool call had before the request.
    pub(super) fn decide(&self, tool: &Value, announced: &Value) -> Option<Permission> {
        let asked = Asked::of(tool);
        let is_own = |name: &str| self.own_tool.iter().any(|own| own.eq_ignore_ascii_case(name));
        let is_announced_as_own = asked.names.is_empty()
            && tool["kind"] == "other"
            && announced.as_str().is_some_and(is_own);
        // An edit's title is often the file's name, which the model chooses. The kind `execute` is
        // not excluded, because some agents give it to every MCP tool.
        let is_nameless_edit = asked.names.is_empty() && is_writing(tool);
        if (asked.is_in(&self.own_tool) && !is_nameless_edit) || is_announced_as_own {
            return Some(Permission::Allow);
        }
        if self.is_past_limits(&asked, tool) {
            return Some(Permission::Deny);
        }
        let StandingAnswers { allowed, denied, granted } = &self.standing_answers;
        let is_granted = asked.is_in(granted)
            || asked.mcp_name().is_some_and(|name| ToolLimits::covers(granted, name));
        match asked.listing((!allowed.is_empty()).then_some(allowed), denied) {
            Listing::Allowed => Some(Permission::Allow),
            Listing::Denied => Some(Permission::Deny),
            Listing::Unclear => is_granted.then_some(Permission::Allow),
        }
    }

    /// Whether the call's limits forbid the tool. Agents have their own names for tools, and some
    /// give only a kind, so this is true only if the limits certainly exclude the tool.
    fn is_past_limits(&self, asked: &Asked, tool: &Value) -> bool {
        let (lists, disallowed) = (self.limits.tool_lists(), &self.limits.disallowed_tools);
        if self.limits.read_only && is_writing(tool) {
            return true;
        }
        if let Some(name) = asked.mcp_name() {
            let is_in = |list: &Vec<String>| ToolLimits::covers(list, name);
            let servers = self.servers.iter().map(|server| format!("mcp__{server}")).collect();
            return is_in(disallowed) || !(is_in(&servers) || lists.iter().all(is_in));
        }
        let Some(kind) = tool["kind"].as_str() else {
            // With neither a kind nor a name, the title is all that there is to go by.
            let allowed = self.limits.tools.as_deref().map(with_kinds);
            let by_title = asked.listing(allowed.as_deref(), &with_kinds(disallowed));
            return asked.is_in(disallowed)
                || (asked.names.is_empty() && matches!(by_title, Listing::Denied));
        };
        let of_kind = TOOLS_OF_KINDS.iter().find(|(known, _)| *known == kind);
        let is_kind_gone = of_kind.is_some_and(|(_, tools)| {
            let is_of_another_kind = |name: &String| {
                name.starts_with("mcp__") || kind_of_tool(name).is_some_and(|other| other != kind)
            };
            tools.iter().all(|name| ToolLimits::covers(disallowed, name))
                || lists.iter().any(|list| list.iter().all(is_of_another_kind))
        });
        asked.is_in(disallowed) || is_kind_gone
    }
}

fn is_writing(tool: &Value) -> bool {
    tool["kind"].as_str().is_some_and(|kind| WRITING_KINDS.contains(&kind))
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

    fn mcp_name(&self) -> Option<&str> {
        self.names.iter().map(|name| &**name).find(|name| name.starts_with("mcp__"))
    }

    /// The strings that are matched exactly against a list: the tool's names, or its title and kind
    /// if it has no name.
    fn exact(&self) -> &[Cow<'a, str>] {
        if self.names.is_empty() { &self.others } else { &self.names }
    }

    fn is_in(&self, list: &[String]) -> bool {
        self.exact().iter().any(|name| list.iter().any(|listed| listed.eq_ignore_ascii_case(name)))
    }

    /// Looks the tool up in the lists. A partial match can deny a tool, but never allow it.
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
        let standing_answers =
            StandingAnswers { allowed: owned(allowed), denied: owned(denied), granted: Vec::new() };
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
    fn an_edit_cannot_pass_for_a_tool_of_the_hosts_by_its_title() {
        let decide = |read_only, kind: &str| {
            let limits = ToolLimits { read_only, ..ToolLimits::default() };
            Rules { limits, own_tool: owned(&["server_Tool"]), ..Rules::default() }
                .decide(&json!({"title": "server_Tool", "kind": kind}), &Value::Null)
        };
        for kind in WRITING_KINDS {
            assert_eq!((decide(true, kind), decide(false, kind)), (Some(Permission::Deny), None));
        }
        for kind in ["other", "execute"] {
            assert_eq!(decide(true, kind), Some(Permission::Allow));
        }
    }

    #[test]
    fn no_answer_lifts_a_limit_and_a_limit_allows_nothing() {
        let limits = ToolLimits {
            read_only: true,
            tools: Some(owned(&["Read", "Bash", "Edit", "mcp__docs"])),
            disallowed_tools: owned(&["mcp__docs__erase"]),
            combined_lists: Vec::new(),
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

    #[test]
    fn a_limit_denies_no_tool_that_it_leaves() {
        let decide = |tools: Option<&[&str]>, disallowed: &[&str], tool| {
            let (tools, disallowed_tools) = (tools.map(owned), owned(disallowed));
            let limits = ToolLimits { tools, disallowed_tools, ..ToolLimits::default() };
            Rules { limits, ..Rules::default() }.decide(&tool, &Value::Null)
        };
        let of_kind = |kind| json!({"title": "A step", "kind": kind});
        assert_eq!(decide(None, &["NotebookEdit"], json!({"name": "Edit", "kind": "edit"})), None);
        assert_eq!(decide(None, &["WebSearch"], of_kind("fetch")), None);
        assert_eq!(decide(Some(&["run_shell_command"]), &[], of_kind("execute")), None);
        let denied = Some(Permission::Deny);
        assert_eq!(decide(None, &["WebSearch", "WebFetch"], of_kind("fetch")), denied);
        assert_eq!(decide(None, &["Bash"], of_kind("execute")), denied);
    }

    #[test]
    fn a_definition_of_the_users_own_allows_what_it_names_and_leaves_the_rest_to_its_limits() {
        let names = owned(&["run_shell_command", "mcp__docs"]);
        let rules = Rules {
            limits: ToolLimits { tools: Some(names.clone()), ..ToolLimits::default() },
            standing_answers: StandingAnswers { granted: names, ..StandingAnswers::default() },
            servers: owned(&["given"]),
            ..Rules::default()
        };
        let decide = |tool| rules.decide(&tool, &Value::Null);
        assert_eq!(decide(json!({"name": "mcp__docs__find"})), Some(Permission::Allow));
        assert_eq!(decide(json!({"name": "mcp__given__find"})), None);
        assert_eq!(decide(json!({"title": "ls", "kind": "execute"})), None);
    }
}
