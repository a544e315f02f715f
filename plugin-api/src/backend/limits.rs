//! Works out which of an agent's own tools a call's [`Limits`] leave it.
//!
//! Calls name tools as agent definitions do, such as `Read` and `Bash`, so that one script runs on
//! every backend. A plugin lists its agent's tools, each with the common names that it stands for.

use super::Limits;

/// The common names. An agent need not have a tool for each.
const COMMON: [&str; 15] = [
    "Read",
    "Grep",
    "Glob",
    "Edit",
    "Write",
    "NotebookEdit",
    "Bash",
    "WebFetch",
    "WebSearch",
    "Agent",
    "TodoWrite",
    "Skill",
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
];
/// Other names that definitions use, and ACP's kinds of tool.
const ALIASES: [(&str, &[&str]); 21] = [
    ("Task", &["Agent"]),
    ("MultiEdit", &["Edit"]),
    ("LS", &["Glob"]),
    ("NotebookRead", &["Read"]),
    ("SlashCommand", &["Skill"]),
    ("TodoRead", &["TodoWrite"]),
    ("TaskCreate", &["TodoWrite"]),
    ("TaskGet", &["TodoWrite"]),
    ("TaskList", &["TodoWrite"]),
    ("TaskUpdate", &["TodoWrite"]),
    ("execute", &["Bash"]),
    ("search", &["Grep", "Glob"]),
    ("fetch", &["WebFetch", "WebSearch"]),
    // These names are accepted but match no tool. Each is either part of a tool with another name,
    // or not a tool that a call could have.
    ("BashOutput", &[]),
    ("KillBash", &[]),
    ("KillShell", &[]),
    ("TaskOutput", &[]),
    ("TaskStop", &[]),
    ("ToolSearch", &[]),
    ("LSP", &[]),
    ("StructuredOutput", &[]),
];
/// ACP's other kinds of tool that change files. Denying one of them denies every tool that writes.
const WRITING_KINDS: [&str; 2] = ["delete", "move"];
const MCP_PREFIX: &str = "mcp__";

/// One of an agent's own tools.
#[derive(Clone, Copy, Debug)]
pub struct Tool {
    /// What the agent calls it.
    pub name: &'static str,
    stands_for: &'static [&'static str],
    effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    None,
    Writes,
    Runs,
}

impl Tool {
    /// A tool that changes no file.
    pub const fn harmless(name: &'static str, stands_for: &'static [&'static str]) -> Self {
        Self { name, stands_for, effect: Effect::None }
    }

    /// A tool that changes files, which a read-only call never has.
    pub const fn writing(name: &'static str, stands_for: &'static [&'static str]) -> Self {
        Self { name, stands_for, effect: Effect::Writes }
    }

    /// A tool that runs programs. A read-only call has it only if its process is sealed.
    pub const fn running(name: &'static str, stands_for: &'static [&'static str]) -> Self {
        Self { name, stands_for, effect: Effect::Runs }
    }

    fn is_named(&self, given: &str) -> bool {
        let alias = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(given));
        let mut meant = alias.into_iter().flat_map(|(_, meant)| *meant).copied().chain([given]);
        meant.any(|meant| {
            let mut own = self.stands_for.iter().chain([&self.name]);
            own.any(|name| name.eq_ignore_ascii_case(meant))
        })
    }
}

/// An MCP server that a list names as `mcp__server`, or one of its tools as `mcp__server__tool`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct McpName<'a> {
    /// The server's name.
    pub server: &'a str,
    /// The tool's name, or `None` for all of the server's tools.
    pub tool: Option<&'a str>,
}

impl<'a> McpName<'a> {
    fn of(name: &'a str) -> Option<Self> {
        let rest = name.strip_prefix(MCP_PREFIX)?;
        let (server, tool) = rest.split_once("__").map_or((rest, None), |(s, t)| (s, Some(t)));
        let tool = tool.filter(|tool| *tool != "*");
        let is_plain = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        };
        (is_plain(server) && tool.is_none_or(is_plain)).then_some(Self { server, tool })
    }
}

#[allow(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Limits {
    fn default() -> Self {
        Self {
            read_only: false,
            is_sealed: false,
            tool_lists: Vec::new(),
            disallowed_tools: Vec::new(),
            servers: Vec::new(),
            max_turns: None,
        }
    }
}

impl Limits {
    /// Whether any tool is taken away.
    pub fn are_any(&self) -> bool {
        self.read_only || !self.tool_lists.is_empty() || !self.disallowed_tools.is_empty()
    }

    /// Whether the limits need the agent's cooperation, because the host's seal cannot enforce them
    /// alone.
    pub fn need_the_agent(&self) -> bool {
        self.is_closed() || !self.disallowed_tools.is_empty()
    }

    /// Whether tools that the plugin does not know, such as the user's MCP servers, must be taken
    /// away too.
    pub fn is_closed(&self) -> bool {
        !self.tool_lists.is_empty() || (self.read_only && !self.is_sealed)
    }

    /// Fails on a name that is neither a common one, nor one of these tools, nor that of an MCP server
    /// or its tool.
    pub fn check_names(&self, known: &[Tool]) -> Result<(), String> {
        for given in self.tool_lists.iter().flatten().chain(&self.disallowed_tools) {
            let others = ALIASES.iter().map(|(alias, _)| *alias).chain(WRITING_KINDS);
            let mut names = COMMON.into_iter().chain(others).chain(known.iter().map(|it| it.name));
            if names.any(|name| name.eq_ignore_ascii_case(given)) || McpName::of(given).is_some() {
                continue;
            }
            if let Some((tool, _)) = given.split_once('(') {
                return Err(format!(
                    "nothing can hold the agent to the rule {given:?}. Name the whole of {tool}, or \
                     leave it out. With `readOnly`, a shell can run commands but change no file"
                ));
            }
            let is_own = |name: &&str| !COMMON.iter().any(|it| it.eq_ignore_ascii_case(name));
            let own = known.iter().map(|tool| tool.name).filter(is_own);
            let names: Vec<_> = COMMON.into_iter().chain(own).collect();
            return Err(format!(
                "there is no tool {given:?}. The tools are {}, mcp__SERVER and mcp__SERVER__TOOL",
                names.join(", ")
            ));
        }
        Ok(())
    }

    /// Whether the agent may have this tool.
    pub fn allow(&self, tool: &Tool) -> bool {
        let is_barred = match tool.effect {
            Effect::None => false,
            Effect::Writes => self.read_only,
            Effect::Runs => self.read_only && !self.is_sealed,
        };
        let is_listed = |names: &Vec<String>| names.iter().any(|name| tool.is_named(name));
        !is_barred && !self.deny(tool) && self.tool_lists.iter().all(is_listed)
    }

    /// Whether the list of disallowed tools names this tool.
    pub fn deny(&self, tool: &Tool) -> bool {
        self.disallowed_tools.iter().any(|name| {
            let is_writing = WRITING_KINDS.iter().any(|kind| kind.eq_ignore_ascii_case(name));
            tool.is_named(name) || (is_writing && tool.effect == Effect::Writes)
        })
    }

    /// Splits the tools' names into those that the agent may have and those that it may not.
    pub fn divide(&self, tools: &[Tool]) -> (Vec<&'static str>, Vec<&'static str>) {
        let names = |is_allowed| {
            tools.iter().filter(|tool| self.allow(tool) == is_allowed).map(|it| it.name).collect()
        };
        (names(true), names(false))
    }

    /// The MCP servers and tools that remain when the limits are [closed](Self::is_closed): the
    /// call's own servers, and what `tools` names.
    pub fn allowed_mcp(&self) -> Vec<McpName<'_>> {
        let own = self.servers.iter().map(|server| McpName { server, tool: None });
        let is_in_all = |name: &McpName| {
            let covers = |it: McpName| it == *name || it == McpName { tool: None, ..*name };
            let has = |list: &Vec<String>| list.iter().filter_map(|it| McpName::of(it)).any(covers);
            self.tool_lists.iter().all(has)
        };
        let named = self.tool_lists.iter().flatten().filter_map(|name| McpName::of(name));
        own.chain(named.filter(is_in_all)).collect()
    }

    /// The commands that this shell may run without asking permission. They are Git's reading
    /// commands, so that a sealed agent can review code when there is nobody to ask.
    pub fn unasked_commands(&self, shell: &Tool) -> &'static [&'static str] {
        let reviewing = &["git diff", "git log", "git show", "git status", "git blame"];
        if self.is_sealed && self.allow(shell) { reviewing } else { &[] }
    }

    /// The MCP servers and tools that `disallowedTools` names.
    pub fn denied_mcp(&self) -> Vec<McpName<'_>> {
        self.disallowed_tools.iter().filter_map(|name| McpName::of(name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::owned;

    const TOOLS: [Tool; 4] = [
        Tool::harmless("view", &["Read"]),
        Tool::harmless("helper", &["Agent"]),
        Tool::writing("patch", &["Edit", "Write"]),
        Tool::running("shell", &["Bash"]),
    ];

    fn limits(tools: Option<&[&str]>, disallowed: &[&str]) -> Limits {
        let tool_lists = tools.into_iter().map(owned).collect();
        Limits { tool_lists, disallowed_tools: owned(disallowed), ..Limits::default() }
    }

    #[test]
    fn two_lists_leave_the_mcp_tools_that_both_name() {
        let tool_lists = vec![owned(&["mcp__a", "mcp__b__x"]), owned(&["mcp__a__y", "mcp__b__z"])];
        let limits = Limits { tool_lists, ..Limits::default() };
        assert_eq!(limits.allowed_mcp(), [McpName { server: "a", tool: Some("y") }]);
    }

    #[test]
    fn a_tool_is_named_by_its_common_names_their_aliases_and_its_own() {
        let left = |limits: Limits| limits.divide(&TOOLS).0.join(" ");
        assert_eq!(left(limits(Some(&["read", "Task", "Grep"]), &[])), "view helper");
        assert_eq!(left(limits(Some(&["Edit", "shell"]), &["Write"])), "shell");
        assert_eq!(left(limits(None, &["execute", "delete"])), "view helper");
        assert_eq!(left(limits(Some(&[]), &[])), "");
        let read_only = |is_sealed| Limits { read_only: true, is_sealed, ..Limits::default() };
        assert_eq!(left(read_only(true)), "view helper shell");
        assert_eq!(left(read_only(false)), "view helper");
    }

    #[test]
    fn a_name_that_means_nothing_and_a_rule_are_refused() {
        let check = |name| limits(None, &[name]).check_names(&TOOLS);
        for name in ["webfetch", "patch", "MultiEdit", "mcp__docs", "mcp__docs__*", "mcp__a-b__c"] {
            assert_eq!(check(name), Ok(()), "{name}");
        }
        for name in ["Reed", "mcp__", "mcp__*", "mcp__a,b", "mcp__a__\"b", "*"] {
            assert!(check(name).unwrap_err().starts_with("there is no tool"), "{name}");
        }
        assert!(check("Bash(ls)").unwrap_err().contains("the rule \"Bash(ls)\""));
    }
}
