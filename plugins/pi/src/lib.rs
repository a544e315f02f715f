//! The backend for pi, through `agentprism pi-acp`.

use agentprism_plugin_api::backend::{
    Answer, Backend, Descriptor, Facts, Failure, FailureKind, Launch, Limits, McpName, Process,
    Progress, Reply, RpcError, Selector, Session, Settings, Surroundings, Tally, Tokens, Tool,
    agent, standard,
};
use serde_json::{Value, json};

const TOOLS: [Tool; 8] = [
    Tool::harmless("read", &[]),
    Tool::harmless("grep", &[]),
    Tool::harmless("find", &["Glob"]),
    Tool::harmless("ls", &["Glob"]),
    Tool::writing("edit", &[]),
    Tool::writing("write", &[]),
    Tool::running("bash", &[]),
    Tool::running("powershell", &["Bash"]),
];

struct Pi;

impl Backend for Pi {
    fn describe() -> Descriptor {
        let server = || Launch::new("agentprism", &["pi-acp"]);
        Descriptor::new("pi")
            .launch_with(server().requiring("pi"))
            .launch_with(server().requiring("npx").downloading())
            .install("npm install -g @earendil-works/pi-coding-agent")
            .auth_method("pi-login", None, "run `pi` and type /login")
            .auth_method("anthropic-api-key", Some("ANTHROPIC_API_KEY"), "set ANTHROPIC_API_KEY")
            .auth_method("openai-api-key", Some("OPENAI_API_KEY"), "set OPENAI_API_KEY")
            .with_output_tool()
            .needs(
                &["~/.pi"],
                &[
                    "PI_*",
                    "ANTHROPIC_*",
                    "OPENAI_*",
                    "OPENROUTER_*",
                    "GEMINI_*",
                    "AWS_PROFILE",
                    "AWS_REGION",
                ],
            )
            .settings_in(
                &["~/.pi/agent", "$PI_CODING_AGENT_DIR"],
                &["settings.json", "extensions/"],
            )
    }

    fn facts() -> Facts {
        Facts::default()
            .tested_with("1.11.0")
            .state(&["$PI_CODING_AGENT_DIR", "$PI_CODING_AGENT_SESSION_DIR"])
            .reaching(&[
                "api.anthropic.com:443",
                "api.openai.com:443",
                "auth.openai.com:443",
                "chatgpt.com:443",
                "generativelanguage.googleapis.com:443",
                "openrouter.ai:443",
                "platform.claude.com:443",
            ])
            .base_urls_in(
                &["~/.pi/agent/models.json", "$PI_CODING_AGENT_DIR/models.json"],
                "baseUrl",
                Some("{\"providers\": {}}\n"),
            )
            .harmless_options(&["thought_level"])
            .terminal(&["pi", "--session", "${SESSION}"])
    }

    fn plan(limits: &Limits, _surroundings: &Surroundings) -> Result<Process, String> {
        limits.check_names(&TOOLS).map(|()| Process::default())
    }

    fn prepare_session(Settings { limits, .. }: &Settings, params: &mut Value) {
        if !limits.are_any() {
            return;
        }
        let with_mcp = |names: Vec<&str>, mcp: Vec<McpName>| -> Vec<_> {
            let of_mcp = |McpName { server, tool }| {
                format!("mcp__{server}__{}", tool.unwrap_or("*")).replace(['-', '.'], "_")
            };
            names.into_iter().map(str::to_owned).chain(mcp.into_iter().map(of_mcp)).collect()
        };
        let (allowed, removed) = limits.divide(&TOOLS);
        params["_meta"]["pi"] = json!({
            "tools": limits.is_closed().then(|| with_mcp(allowed, limits.allowed_mcp())),
            "excludeTools": with_mcp(removed, limits.denied_mcp()),
        });
    }

    fn configure(session: &mut Session) -> Result<(), Failure> {
        if session.settings().limits.need_the_agent()
            && agent()["_meta"]["toolLists"]["supported"] != true
        {
            let message = "only `agentprism pi-acp` can hold pi to the call's limits";
            return Err(Failure::new(FailureKind::Unsupported, message));
        }
        standard::configure::<Self>(session)
    }

    fn take_turn(session: &Session, params: Value) -> Result<Answer, Failure> {
        let so_far = "/update/_meta/turnUsage";
        let mut turn = session.follow(params, &[Selector::update("usage_update").having(so_far)]);
        let mut tally = Tally::default();
        for progress in &mut turn {
            let Progress::Notified { params, .. } = progress else { continue };
            tally = Tally::default();
            tally.add(None, params.pointer(so_far).map(Tokens::of_acp).unwrap_or_default(), None);
            tally.report(false);
        }
        let reply = turn.finish();
        let ending = reply.response.as_ref().unwrap_or_else(|error| &error.data);
        let has_broken_off = ending["usage"]["_meta"]["partial"] == true;
        if (reply.was_cancelled || has_broken_off) && !tally.is_empty() {
            tally.report(true);
        }
        Self::answer(session.settings(), reply)
    }

    fn answer(_settings: &Settings, reply: Reply) -> Result<Answer, Failure> {
        let resets_at = reply.response.as_ref().err().and_then(|e| e.data["resetsAt"].as_u64());
        standard::answer::<Self>(reply).map_err(|failure| Failure { resets_at, ..failure })
    }

    fn classify(error: &RpcError) -> FailureKind {
        match error.data["errorKind"].as_str() {
            Some("usage_limit" | "billing_error") => FailureKind::Quota,
            Some("rate_limit" | "server_error") => FailureKind::Passing,
            Some("context_overflow") => FailureKind::ContextOverflow,
            Some("agent_exited") => FailureKind::Crash,
            _ => standard::classify(error),
        }
    }
}

agentprism_plugin_api::export_backend!(Pi);
