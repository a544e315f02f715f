//! The backend for Codex, through `codex-acp`.
//!
//! The stock adapter takes no schema, so answers come through the host's tool. The AgentPrism fork
//! of the adapter does take a schema, in OpenAI's strict form. Both adapters end most failed turns
//! with `end_turn`, as if they had succeeded.

mod limits;
mod rollouts;
mod strict;
mod turn;

use agentprism_plugin_api::backend::{
    Answer, Backend, Descriptor, Facts, Failure, FailureKind, Launch, Limits, Process, Reply,
    RpcError, Session, Settings, Surroundings, agent, standard,
};
use serde_json::{Value, json};

const FORK: &str = "@automatalabs/codex-acp";
/// Without these settings, a turn starts without any MCP server that takes over a second to start,
/// and the model must search for the host's tools and write code to call them.
const CONFIG: &str = r#"{"mcp_optional_startup_grace_ms":0,"features":{"code_mode":{"direct_only_tool_namespaces":["mcp__structured_output","mcp__host_tools"]}}}"#;

const VERSION: &str = "2.13.0";
const PRICES: [(&str, [f64; 4]); 14] = [
    ("gpt-5.3-codex", [1.75, 14.0, 0.175, 1.75]),
    ("gpt-5.4-nano", [0.2, 1.25, 0.02, 0.2]),
    ("gpt-5.5", [5.0, 30.0, 0.5, 5.0]),
    ("gpt-5.6-luna", [0.2, 1.2, 0.02, 0.25]),
    ("gpt-5.6-sol", [4.0, 20.0, 0.4, 5.0]),
    ("gpt-5.6-terra", [2.0, 12.0, 0.2, 2.5]),
    ("gpt-6-astra", [10.0, 50.0, 1.0, 12.5]),
    ("gpt-6-luna", [0.1, 0.5, 0.01, 0.125]),
    ("gpt-6-sol", [2.0, 10.0, 0.2, 2.5]),
    ("gpt-6.1-sol", [2.0, 10.0, 0.1, 2.5]),
    ("gpt-6.1-terra", [1.0, 5.0, 0.05, 1.25]),
    ("gpt-6.2-astra", [8.0, 40.0, 0.4, 10.0]),
    ("gpt-6.2-sol", [2.0, 10.0, 0.1, 2.5]),
    ("gpt-6.3-astra", [8.0, 40.0, 0.4, 10.0]),
];

struct Codex;

impl Backend for Codex {
    fn describe() -> Descriptor {
        // A client that asks for typed failures gets no output of commands, unless it asks for that too.
        let extensions = json!({
            "jetbrains": {"air": {"version": 1, "capabilities": ["sessionFailure"]}},
            "terminal_output_delta": true,
        });
        Descriptor::new("codex")
            .launch("node", &["${AGENTPRISM_CODEX_ACP_BIN}"])
            .launch("codex-acp", &[])
            .launch_with(Launch::npx(&format!("@agentclientprotocol/codex-acp@{VERSION}")))
            .install("npm install -g @agentclientprotocol/codex-acp")
            .env("CODEX_CONFIG", CONFIG)
            // Asking for typed failures turns prompt suggestions on, and each suggestion sends the
            // whole conversation again.
            .env("CODEX_ACP_PROMPT_SUGGESTIONS", "false")
            .client_capability("_meta", extensions)
            .default_mode("agent")
            .full_access_modes(&["agent-full-access"])
            .auth_method("chat-gpt", None, "run `codex login`")
            .auth_method("api-key", Some("OPENAI_API_KEY"), "run `codex login --with-api-key`")
            .with_output_tool()
            .replays_only_whole_messages()
            .harmless_meta(&["baseInstructions", "developerInstructions"])
            .needs(&["~/.codex"], &["CODEX_*", "OPENAI_*"])
            .settings_in(
                &["~/.codex", "$CODEX_HOME"],
                &["AGENTS.md", "config.toml", "hooks.json", "rules/"],
            )
    }

    fn facts() -> Facts {
        let configs = ["~/.codex/config.toml", "$CODEX_HOME/config.toml"];
        Facts::default()
            .tested_with(VERSION)
            .reporting_no_cost()
            .prices("2026-12-21", &PRICES)
            .changing(&limits::VARIABLES)
            .records(&rollouts::FOLDERS)
            .state(&["$CODEX_HOME"])
            .reaching(&["api.openai.com:443", "auth.openai.com:443", "chatgpt.com:443"])
            .base_urls(&["OPENAI_BASE_URL"])
            .base_urls_in(&configs, "base_url", None)
            .base_urls_in(&configs, "openai_base_url", None)
            .with_own_sandbox()
            // Its sandbox does not start without this folder, whatever `TMPDIR` is.
            .needing_in_tmp("codex-daemon-${UID}")
            .harmless_options(&["collaboration_mode", "fast-mode", "reasoning_effort"])
            // Codex's daemon would keep the session after the terminal has closed.
            .terminal(&["codex-acp", "cli", "resume", "${SESSION}", "--no-daemon"])
            .terminal(&["codex", "resume", "${SESSION}", "--no-daemon"])
    }

    fn plan(limits: &Limits, surroundings: &Surroundings) -> Result<Process, String> {
        limits::plan(limits, surroundings)
    }

    fn set_mode(session: &mut Session) -> Result<(), Failure> {
        limits::set_mode::<Self>(session)
    }

    fn take_turn(session: &Session, params: Value) -> Result<Answer, Failure> {
        Self::answer(session.settings(), turn::run(session, params)?)
    }

    /// The fork takes instructions in `_meta`, and the stock adapter as a system prompt.
    fn adapt(settings: &mut Settings) {
        if limits::choose_the_mode(&settings.limits) {
            settings.options.retain(|(id, _)| id != "mode");
        }
        let is_fork = is_fork();
        if is_fork {
            settings.output_tool = None;
        }
        for (key, instructions) in [
            ("baseInstructions", &mut settings.base_instructions),
            ("developerInstructions", &mut settings.developer_instructions),
        ] {
            let text = instructions.take().or(settings.meta[key].as_str().map(str::to_owned));
            match text {
                Some(text) if is_fork => settings.meta[key] = text.into(),
                text => *instructions = text,
            }
        }
    }

    fn prepare_prompt(settings: &Settings, params: &mut Value) {
        match (&settings.schema, strict_schema(settings)) {
            (None, _) => {}
            (_, Some(strict)) => params["_meta"]["outputSchema"] = strict,
            (_, None) => {
                standard::request_schema(settings, params);
                params["_meta"].as_object_mut().map(|meta| meta.shift_remove("outputSchema"));
            }
        }
    }

    fn answer(settings: &Settings, reply: Reply) -> Result<Answer, Failure> {
        if let Some(failure) = reported_failure(&reply) {
            return Err(failure);
        }
        let mut answer = standard::answer::<Self>(reply)?;
        if let Some(schema) = settings.schema.as_ref().filter(|_| strict_schema(settings).is_some())
            && let Ok(mut value) = answer.text.parse()
        {
            strict::drop_added_nulls(&schema.as_object, &mut value);
            answer.value = Some(value);
        }
        Ok(answer)
    }

    fn classify(error: &RpcError) -> FailureKind {
        match error.data["codexErrorInfo"].as_str() {
            Some("usageLimitExceeded") => FailureKind::Quota,
            Some("contextWindowExceeded") => FailureKind::ContextOverflow,
            Some("serverOverloaded" | "internalServerError") => FailureKind::Passing,
            Some("unauthorized") => FailureKind::Login,
            _ => standard::classify(error),
        }
    }
}

fn is_fork() -> bool {
    let agent = agent();
    agent["agentInfo"]["name"] == FORK || agent["agentCapabilities"]["_meta"][FORK].is_object()
}

fn strict_schema(settings: &Settings) -> Option<Value> {
    strict::form_of(&settings.schema.as_ref().filter(|_| is_fork())?.as_object)
}

/// The failure of a turn that the agent ended as if it had gone well.
fn reported_failure(reply: &Reply) -> Option<Failure> {
    let response = reply.response.as_ref().ok().filter(|r| r["stopReason"] == "end_turn")?;
    let typed = &response["_meta"]["jetbrains"]["air"]["sessionFailure"];
    if typed.is_object() && typed["severity"] != "warning" {
        let offers = |action: &str| {
            typed["actions"].as_array().is_some_and(|all| all.contains(&action.into()))
        };
        let kind = match typed["category"].as_str().unwrap_or_default() {
            _ if let Some(kind) = lasting(typed["title"].as_str().unwrap_or_default()) => kind,
            "access" if offers("login") => FailureKind::Login,
            "limit" | "service" | "connection" if offers("retry") => FailureKind::Passing,
            "limit" if offers("new_session") => FailureKind::ContextOverflow,
            "limit" => FailureKind::Quota,
            _ => FailureKind::Other,
        };
        let parts = ["title", "details"].map(|key| typed[key].as_str());
        return Some(Failure::new(
            kind,
            parts.into_iter().flatten().collect::<Vec<_>>().join(": "),
        ));
    }
    // An adapter with no typed failures only sets the thread's status, and sends the error as the
    // agent's message.
    let mut statuses = reply.notifications.iter().filter_map(|(_, params)| {
        params["update"]["_meta"]["codex"]["threadStatus"]["type"].as_str()
    });
    (statuses.next_back() == Some("systemError")).then(|| {
        let said = reply.messages.last().map_or("no reason was given", |text| text.trim());
        Failure::new(FailureKind::Other, format!("the turn failed: {said}"))
    })
}

/// Recognises the failures that no retry can cure. Codex offers a retry for them too, so only their
/// wording tells them from passing ones.
fn lasting(title: &str) -> Option<FailureKind> {
    let status = title.strip_prefix("unexpected status ").and_then(|rest| rest.get(..3));
    let is_rejected =
        |status: &str| status.starts_with('4') && !["401", "408", "409", "429"].contains(&status);
    // The title of a 400 is the response's raw body, with no status in front.
    let is_rejected = status.is_some_and(is_rejected)
        || title.starts_with('{')
        || title.contains("invalid_request_error");
    Some(match standard::classify_words(title) {
        _ if title.contains("Missing environment variable") => FailureKind::Login,
        _ if title.contains("reason: max_output_tokens") => FailureKind::Truncated,
        _ if title.contains("reason: content_filter") => FailureKind::Refusal,
        _ if !is_rejected => return None,
        kind @ (FailureKind::ContextOverflow | FailureKind::Quota) => kind,
        _ => FailureKind::Other,
    })
}

agentprism_plugin_api::export_backend!(Codex);
