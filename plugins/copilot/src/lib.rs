//! The backend for GitHub Copilot CLI, through `copilot --acp`.

mod event;
mod turn;

use agentprism_plugin_api::backend::{
    Answer, Backend, Descriptor, Facts, Failure, Launch, Limits, McpName, Process, Session,
    Surroundings, Tool, standard,
};
use serde_json::{Value, json};

const VERSION: &str = "1.0.102";
const MODES: &str = "https://agentclientprotocol.com/protocol/session-modes#";
const SHELL: Tool = Tool::running("bash", &[]);
const TOOLS: [Tool; 18] = [
    Tool::harmless("view", &["Read"]),
    Tool::harmless("grep", &[]),
    Tool::harmless("glob", &[]),
    Tool::writing("edit", &[]),
    Tool::writing("create", &["Write"]),
    // Some models get this in place of `edit` and `create`.
    Tool::writing("apply_patch", &["Edit", "Write"]),
    SHELL,
    Tool::running("read_bash", &["Bash"]),
    Tool::running("stop_bash", &["Bash"]),
    Tool::running("list_bash", &["Bash"]),
    Tool::harmless("web_fetch", &["WebFetch"]),
    Tool::harmless("web_search", &["WebSearch"]),
    Tool::harmless("task", &["Agent"]),
    Tool::harmless("read_agent", &["Agent"]),
    Tool::harmless("list_agents", &["Agent"]),
    Tool::harmless("write_agent", &["Agent"]),
    Tool::harmless("skill", &[]),
    Tool::harmless("sql", &["TodoWrite"]),
];
const PRICES: [(&str, [f64; 4]); 29] = [
    ("claude-fable-5.1", [10.0, 50.0, 0.25, 12.5]),
    ("claude-fable-5.2", [8.0, 40.0, 0.2, 10.0]),
    ("claude-haiku-4.5", [1.0, 5.0, 0.1, 1.25]),
    ("claude-haiku-5.5", [0.1, 0.5, 0.01, 0.125]),
    ("claude-opus-4.8", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-5.5", [4.0, 20.0, 0.2, 5.0]),
    ("claude-sonnet-4.6", [3.0, 15.0, 0.3, 3.75]),
    ("claude-sonnet-5", [2.0, 10.0, 0.2, 2.5]),
    ("claude-sonnet-5.5", [2.0, 10.0, 0.1, 2.5]),
    ("gemini-4-carbon", [4.0, 20.0, 0.2, 4.0]),
    ("gemini-4-hydrogen", [1.5, 7.5, 0.075, 1.5]),
    ("gemini-4-neon", [3.0, 15.0, 0.15, 3.0]),
    ("gemini-helium", [1.5, 7.5, 0.075, 1.5]),
    ("gpt-5.3-codex", [1.75, 14.0, 0.175, 1.75]),
    ("gpt-5.4-nano", [0.2, 1.25, 0.02, 0.2]),
    ("gpt-5.6-luna", [0.2, 1.2, 0.02, 0.25]),
    ("gpt-5.6-sol", [4.0, 20.0, 0.4, 5.0]),
    ("gpt-6-astra", [10.0, 50.0, 1.0, 12.5]),
    ("gpt-6-luna", [0.1, 0.5, 0.01, 0.125]),
    ("gpt-6-sol", [2.0, 10.0, 0.2, 2.5]),
    ("gpt-6.1-sol", [2.0, 10.0, 0.1, 2.5]),
    ("gpt-6.1-terra", [1.0, 5.0, 0.05, 1.25]),
    ("gpt-6.2-astra", [8.0, 40.0, 0.4, 10.0]),
    ("gpt-6.2-sol", [2.0, 10.0, 0.1, 2.5]),
    ("gpt-6.3-astra", [8.0, 40.0, 0.4, 10.0]),
    ("grok-4.*", [2.0, 6.0, 0.5, 2.0]),
    ("kimi-k3.1-pro", [2.0, 10.0, 0.2, 2.0]),
    ("mai-code-2", [1.0, 5.0, 0.05, 1.0]),
    ("mai-code-2-flash", [0.1, 0.5, 0.01, 0.1]),
];

struct Copilot;

impl Backend for Copilot {
    fn describe() -> Descriptor {
        let package = format!("@github/copilot@{VERSION}");
        Descriptor::new("copilot")
            .launch("copilot", &["--acp"])
            .launch_with(Launch::npx(&package).arg("--acp"))
            .install("npm install -g @github/copilot")
            .env("COPILOT_AUTO_UPDATE", "false")
            .client_capability("_meta", json!({"github.com/copilot": {"events": turn::EVENTS}}))
            .full_access_modes(&[&format!("{MODES}autopilot")])
            .auth_method("copilot-login", None, "run `copilot login`")
            .auth_method("github-token", Some("COPILOT_GITHUB_TOKEN"), "set COPILOT_GITHUB_TOKEN")
            .with_output_tool()
            .needs(&["~/.copilot", "~/.cache/copilot"], &["COPILOT_*", "GH_HOST"])
            .settings_in(
                &["~/.copilot", "$COPILOT_HOME"],
                &[
                    "settings.json",
                    "mcp-config.json",
                    "agents/",
                    "hooks/",
                    "installed-plugins/",
                    "skills/",
                ],
            )
    }

    fn facts() -> Facts {
        Facts::default()
            .tested_with(VERSION)
            .reporting_no_cost()
            .prices("2026-12-21", &PRICES)
            .adding_arguments()
            .state(&["$COPILOT_HOME", "$XDG_CACHE_HOME/copilot"])
            .reaching(&["api.github.com:443", "*.githubcopilot.com:443"])
            .reaching_if("GH_HOST", &["api.${GH_HOST}:443", "copilot-api.${GH_HOST}:443"], &[], &[])
            .base_urls(&["COPILOT_PROVIDER_BASE_URL"])
            .harmless_options(&["reasoning_effort"])
            .terminal(&["copilot", "--resume=${SESSION}"])
    }

    fn plan(limits: &Limits, _surroundings: &Surroundings) -> Result<Process, String> {
        limits.check_names(&TOOLS)?;
        let (allowed, removed) = limits.divide(&TOOLS);
        let with_mcp = |names: Vec<&str>, mcp: Vec<McpName>| {
            let of_mcp = |McpName { server, tool }| match tool {
                Some(tool) => format!("{server}-{tool}"),
                None => server.to_owned(),
            };
            let names = names.into_iter().map(str::to_owned).chain(mcp.into_iter().map(of_mcp));
            names.collect::<Vec<_>>().join(",")
        };
        let mut args =
            vec!["--allow-tool=structured_output".into(), "--allow-tool=host_tools".into()];
        // Copilot ignores `--excluded-tools` if it has `--available-tools`. An empty
        // `--available-tools` would allow everything, but the list always has the host's servers.
        if limits.is_closed() {
            args.push(format!("--available-tools={}", with_mcp(allowed, limits.allowed_mcp())));
        } else if !removed.is_empty() || !limits.denied_mcp().is_empty() {
            args.push(format!("--excluded-tools={}", with_mcp(removed, limits.denied_mcp())));
        }
        args.extend(limits.denied_mcp().into_iter().map(|McpName { server, tool }| {
            format!(
                "--deny-tool={server}{}",
                tool.map(|tool| format!("({tool})")).unwrap_or_default()
            )
        }));
        let unasked = limits.unasked_commands(&SHELL).iter();
        args.extend(unasked.map(|command| format!("--allow-tool=shell({command}:*)")));
        Ok(Process { args, ..Process::default() })
    }

    fn take_turn(session: &Session, params: Value) -> Result<Answer, Failure> {
        standard::answer::<Self>(turn::run(session, params)?)
    }
}

agentprism_plugin_api::export_backend!(Copilot);
