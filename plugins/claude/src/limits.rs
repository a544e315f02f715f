//! Takes tools away from Claude, by options that hold for one session and for its subagents.

use agentprism_plugin_api::backend::standard::object_at;
use agentprism_plugin_api::backend::{Failure, FailureKind, Limits, McpName, Settings, Tool};
use serde_json::{Value, json};

const TOOLS: [Tool; 21] = [
    Tool::harmless("Read", &[]),
    Tool::harmless("Grep", &[]),
    Tool::harmless("Glob", &[]),
    Tool::writing("Edit", &[]),
    Tool::writing("Write", &[]),
    Tool::writing("NotebookEdit", &[]),
    Tool::writing("EnterWorktree", &[]),
    Tool::writing("ExitWorktree", &[]),
    Tool::running("Bash", &[]),
    Tool::running("PowerShell", &["Bash"]),
    Tool::harmless("WebFetch", &[]),
    Tool::harmless("WebSearch", &[]),
    Tool::harmless("Agent", &[]),
    Tool::harmless("TodoWrite", &[]),
    // A skill's text can have commands in it, which run as it loads.
    Tool::running("Skill", &[]),
    Tool::harmless("SendMessage", &[]),
    Tool::harmless("ListAgents", &[]),
    Tool::harmless("TaskStop", &[]),
    Tool::harmless("AskUserQuestion", &[]),
    Tool::harmless("EnterPlanMode", &[]),
    Tool::harmless("ExitPlanMode", &[]),
];
/// Tools that are always taken away, because their work would go on after the turn has ended and be
/// killed with the session.
const OUTLIVING: [&str; 6] =
    ["Workflow", "Monitor", "ScheduleWakeup", "CronCreate", "CronDelete", "CronList"];

/// Splits a rule such as `Bash(git push:*)` at its bracket. Claude can deny what such a rule
/// matches, but cannot be limited to it.
fn split_rule(name: &str) -> Option<(&str, &str)> {
    name.split_once('(').filter(|(_, rest)| rest.ends_with(')'))
}

pub fn check(limits: &Limits) -> Result<(), String> {
    let tool_of = |name: &String| split_rule(name).map_or(&**name, |(tool, _)| tool).to_owned();
    let disallowed_tools = limits.disallowed_tools.iter().map(tool_of).collect();
    let known: Vec<_> = OUTLIVING.map(|name| Tool::running(name, &[])).into();
    Limits { disallowed_tools, ..limits.clone() }.check_names(&[&TOOLS[..], &known].concat())
}

/// Adds the limits to Claude's options, keeping any that the script's own `_meta` has set.
pub fn apply(limits: &Limits, options: &mut Value) {
    let (allowed, removed) = limits.divide(&TOOLS);
    let mcp_name = |McpName { server, tool }| match tool {
        Some(tool) => format!("mcp__{server}__{tool}"),
        None => format!("mcp__{server}"),
    };
    let rules = limits.disallowed_tools.iter().filter_map(|name| {
        let (tool, rest) = split_rule(name)?;
        let known = TOOLS.iter().find(|known| known.name.eq_ignore_ascii_case(tool));
        Some(format!("{}({rest}", known.map_or(tool, |known| known.name)))
    });
    let in_worktree = limits.read_only.then_some("Agent(isolation:worktree)");
    let denied = removed.into_iter().chain(OUTLIVING).chain(in_worktree).map(str::to_owned);
    let denied = denied.chain(rules).chain(limits.denied_mcp().into_iter().map(mcp_name));
    extend(&mut options["disallowedTools"], denied);

    if limits.is_closed() {
        let given = options["tools"].as_array();
        let is_given = |name: &&str| given.is_none_or(|given| given.contains(&json!(name)));
        options["tools"] = allowed.into_iter().filter(is_given).collect();
        if !name_users_servers(limits) {
            options["strictMcpConfig"] = json!(true);
        } else if !options["settings"].is_string() {
            // The list names some of the user's servers, so all of those have to start. Make Claude
            // ask the host before each MCP tool, whatever the mode, so that the host can deny the
            // unlisted ones.
            let permissions = object_at(object_at(options, "settings"), "permissions");
            extend(&mut permissions["ask"], ["mcp__*".to_owned()]);
        }
    }
    if let Some(most) = limits.max_turns {
        options["maxTurns"] =
            json!(options["maxTurns"].as_u64().unwrap_or(u64::MAX).min(most.into()));
    }
}

fn name_users_servers(limits: &Limits) -> bool {
    limits.allowed_mcp().len() > limits.servers.len()
}

/// Claude takes its settings either as a file or as values. This refuses a file if the limits have
/// to add values.
pub fn check_settings(settings: &Settings) -> Result<(), Failure> {
    let is_file = settings.meta["claudeCode"]["options"]["settings"].is_string();
    if is_file && name_users_servers(&settings.limits) {
        let message = "`tools` cannot name an MCP server while `meta` gives Claude's settings as a \
                       file. Give the settings as an object";
        return Err(Failure::new(FailureKind::Unsupported, message));
    }
    Ok(())
}

pub fn extend(list: &mut Value, more: impl IntoIterator<Item = String>) {
    let given = list.as_array().cloned().unwrap_or_default();
    *list = given.into_iter().chain(more.into_iter().map(Value::from)).collect();
}
