//! Takes tools away from Gemini, by an administrator's policy, which no other rule or mode can lift.
//!
//! The policy only denies, or asks. A rule that allowed would also override the user's own denials.

use agentprism_plugin_api::backend::{
    Failure, FailureKind, Limits, McpName, PRIVATE, Process, Tool, records,
};

/// Gemini ignores `--admin-policy` if one of these folders holds a policy.
pub const SYSTEM_POLICIES: [&str; 2] =
    ["/etc/gemini-cli/policies", "/Library/Application Support/GeminiCli/policies"];
const OWN_SERVERS: [&str; 2] = ["structured_output", "host_tools"];
const SHELL: Tool = Tool::running("run_shell_command", &["Bash"]);
const TOOLS: [Tool; 23] = [
    Tool::harmless("read_file", &["Read"]),
    Tool::harmless("read_many_files", &["Read"]),
    Tool::harmless("read_mcp_resource", &["Read"]),
    Tool::harmless("grep_search", &["Grep"]),
    Tool::harmless("glob", &[]),
    Tool::harmless("list_directory", &["Glob"]),
    Tool::writing("replace", &["Edit"]),
    Tool::writing("write_file", &["Write"]),
    SHELL,
    Tool::running("list_background_processes", &["Bash"]),
    Tool::running("read_background_output", &["Bash"]),
    Tool::running("discovered_tool_*", &[]),
    Tool::harmless("web_fetch", &["WebFetch"]),
    Tool::harmless("google_web_search", &["WebSearch"]),
    Tool::harmless("invoke_agent", &["Agent"]),
    Tool::harmless("write_todos", &["TodoWrite"]),
    Tool::harmless("tracker_create_task", &["TodoWrite"]),
    Tool::harmless("tracker_update_task", &["TodoWrite"]),
    Tool::harmless("update_topic", &["TodoWrite"]),
    Tool::harmless("activate_skill", &["Skill"]),
    Tool::harmless("ask_user", &["AskUserQuestion"]),
    Tool::writing("enter_plan_mode", &["EnterPlanMode"]),
    Tool::writing("exit_plan_mode", &["ExitPlanMode"]),
];

pub fn add_to(mut process: Process, limits: &Limits) -> Result<Process, String> {
    if !limits.are_any() {
        return Ok(process);
    }
    limits.check_names(&TOOLS)?;
    let rule = |subject: String, decision: &str, priority: u32| {
        format!("[[rule]]\n{subject}\ndecision = \"{decision}\"\npriority = {priority}\n\n")
    };
    let quoted = |name: &str| serde_json::Value::from(name).to_string();
    let of_mcp = |McpName { server, tool }| {
        format!("mcpName = {}\ntoolName = {}", quoted(server), quoted(tool.unwrap_or("*")))
    };
    let removed =
        limits.divide(&TOOLS).1.into_iter().map(|name| format!("toolName = {}", quoted(name)));
    let denied = removed.chain(limits.denied_mcp().into_iter().map(of_mcp));
    let mut policy: String = denied.map(|subject| rule(subject, "deny", 999)).collect();
    if limits.is_closed() {
        let allowed = limits.allowed_mcp();
        if allowed.iter().any(|name| name.tool.is_some()) {
            return Err(
                "Gemini can be held only to whole MCP servers. Name one as mcp__SERVER".into()
            );
        }
        // `--allowed-mcp-server-names` also trusts the servers that it names, so add rules that
        // make Gemini ask again.
        let others = allowed.iter().filter(|name| !OWN_SERVERS.contains(&name.server));
        policy.extend(others.map(|name| rule(of_mcp(*name), "ask_user", 998)));
        let servers: Vec<_> = allowed.iter().map(|name| name.server).collect();
        process = process.arg(format!("--allowed-mcp-server-names={}", servers.join(",")));
    }
    let unasked = limits.unasked_commands(&SHELL).iter();
    let allowed: Vec<_> = unasked.map(|command| format!("{}({command})", SHELL.name)).collect();
    if !allowed.is_empty() {
        process = process.arg(format!("--allowed-tools={}", allowed.join(",")));
    }
    Ok(process.file("limits.toml", policy).arg(format!("--admin-policy={PRIVATE}/limits.toml")))
}

pub fn check_in_force(limits: &Limits) -> Result<(), Failure> {
    let has_policy =
        |folder: &&str| records::names(folder).iter().any(|name| name.ends_with(".toml"));
    match SYSTEM_POLICIES.into_iter().filter(|_| limits.need_the_agent()).find(has_policy) {
        Some(folder) => Err(Failure::new(
            FailureKind::Unsupported,
            format!("Gemini ignores a call's limits while there is a policy in {folder}"),
        )),
        None => Ok(()),
    }
}
