//! The backend for OpenCode, through `opencode acp`.
//!
//! ACP reports only the usage of a turn's last request, and gives no sign of a reply that was cut
//! short or of a subagent's questions. So the scripts in `js/` run inside OpenCode, where they
//! report those and take tools away. They also hide each session's tool for answers from the other
//! sessions.

mod envelope;

use agentprism_plugin_api::backend::{
    Answer, Backend, Descriptor, Facts, Failure, FailureKind, Limits, McpName, PRIVATE, Process,
    Progress, RpcError, Selector, Session, Settings, Sharing, Surroundings, Tally, Tokens, Tool,
    agent, standard,
};
use serde_json::{Value, json};

/// The tools, by the names of their permissions. `edit` covers every tool that writes.
const TOOLS: [Tool; 12] = [
    Tool::harmless("read", &[]),
    Tool::harmless("grep", &[]),
    Tool::harmless("glob", &[]),
    Tool::harmless("list", &["Glob"]),
    Tool::writing("edit", &["Write"]),
    Tool::running("bash", &[]),
    Tool::harmless("webfetch", &[]),
    Tool::harmless("websearch", &[]),
    Tool::harmless("codesearch", &["WebSearch"]),
    Tool::harmless("task", &["Agent"]),
    Tool::harmless("todowrite", &[]),
    Tool::harmless("skill", &[]),
];
const STEP: &str = "_agentprism/step";
const ERROR: &str = "_agentprism/error";
const BROKEN: &str = "_agentprism/broken";

struct OpenCode;

impl Backend for OpenCode {
    fn describe() -> Descriptor {
        Descriptor::new("opencode")
            .launch("opencode", &["acp"])
            .install("npm install -g opencode-ai")
            .env("XDG_DATA_HOME", "${AGENTPRISM_OPENCODE_DATA_ROOT}/data")
            .env("XDG_STATE_HOME", "${AGENTPRISM_OPENCODE_DATA_ROOT}/state")
            .env("XDG_CACHE_HOME", "${AGENTPRISM_OPENCODE_DATA_ROOT}/cache")
            .default_mode("build")
            .auth_method("opencode-login", None, "run `opencode auth login`")
            // A session's MCP servers reach every session in its folder, even after it has closed.
            .sharing(Sharing::ExclusiveTools)
            .with_output_tool()
            .needs(
                &[
                    "~/.local/share/opencode",
                    "~/.local/state/opencode",
                    "~/.cache/opencode",
                    "~/.config/opencode",
                ],
                &[
                    "OPENCODE_*",
                    "ANTHROPIC_*",
                    "OPENAI_*",
                    "OPENROUTER_*",
                    "GEMINI_*",
                    "AWS_PROFILE",
                    "AWS_REGION",
                    "XDG_*_HOME",
                ],
            )
            .reads(&["$OPENCODE_CONFIG", "$OPENCODE_CONFIG_DIR"])
            // OpenCode does not start unless these exist.
            .settings(&[
                "~/.config/opencode/",
                "~/.config/opencode/.gitignore",
                "$XDG_CONFIG_HOME/opencode/",
                "$XDG_CONFIG_HOME/opencode/.gitignore",
                ".opencode/.gitignore",
            ])
    }

    fn facts() -> Facts {
        Facts::default()
            .tested_with("1.19.5")
            .changing(&["BUN_INSPECT_PRELOAD"])
            .state(&[
                "$XDG_DATA_HOME/opencode",
                "$XDG_STATE_HOME/opencode",
                "$XDG_CACHE_HOME/opencode",
                "$XDG_CONFIG_HOME/opencode",
            ])
            .reaching(&[
                "api.anthropic.com:443",
                "api.openai.com:443",
                "auth.openai.com:443",
                "chatgpt.com:443",
                "generativelanguage.googleapis.com:443",
                "models.opencode.ai:443",
                "opencode.ai:443",
                "openrouter.ai:443",
                "platform.claude.com:443",
            ])
            .base_urls(&["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"])
            .base_urls_in(
                &[
                    "~/.config/opencode/opencode.json",
                    "~/.config/opencode/opencode.jsonc",
                    "$XDG_CONFIG_HOME/opencode/opencode.json",
                    "$XDG_CONFIG_HOME/opencode/opencode.jsonc",
                    "$OPENCODE_CONFIG",
                ],
                "baseURL",
                None,
            )
            .harmless_options(&["effort"])
            .terminal(&["opencode", "--session", "${SESSION}"])
    }

    fn plan(limits: &Limits, _surroundings: &Surroundings) -> Result<Process, String> {
        limits.check_names(&TOOLS)?;
        let (mut allowed, mut removed) = limits.divide(&TOOLS);
        // OpenCode reads any file that a subagent's prompt mentions, so `task` would be a way
        // around a denied `read`.
        if removed.contains(&"read") {
            allowed.retain(|name| *name != "task");
            removed.push("task");
        }
        let with_mcp = |names: Vec<&str>, mcp: Vec<McpName>| -> Vec<_> {
            let of_mcp = |McpName { server, tool }| {
                format!("{server}_{}", tool.unwrap_or("*")).replace('.', "_")
            };
            names.into_iter().map(str::to_owned).chain(mcp.into_iter().map(of_mcp)).collect()
        };
        let file = json!({
            "allow": limits.is_closed().then(|| with_mcp(allowed, limits.allowed_mcp())),
            "deny": with_mcp(removed, limits.denied_mcp()),
        });
        Ok(Process::default()
            .file("answers.js", include_str!("../js/answers.js"))
            .file("bridge.js", include_str!("../js/bridge.js"))
            .file("events.js", include_str!("../js/events.js"))
            .file("instructions.js", include_str!("../js/instructions.js"))
            .file("limits.js", include_str!("../js/limits.js"))
            .file("limits.json", file.to_string())
            .env("BUN_INSPECT_PRELOAD", format!("{PRIVATE}/bridge.js")))
    }

    fn adapt(settings: &mut Settings) {
        if has_bridge() {
            envelope::take_settings(settings);
        }
    }

    fn prepare_session(settings: &Settings, params: &mut Value) {
        if has_bridge() {
            envelope::take_server(settings, params);
        }
    }

    fn configure(session: &mut Session) -> Result<(), Failure> {
        if session.settings().limits.need_the_agent() && !has_bridge() {
            let message = "the call's limits did not reach OpenCode. Its command must pass on BUN_INSPECT_PRELOAD";
            return Err(Failure::new(FailureKind::Unsupported, message));
        }
        standard::configure::<Self>(session)
    }

    fn take_turn(session: &Session, mut params: Value) -> Result<Answer, Failure> {
        if has_bridge() {
            envelope::add_to(&mut params);
        }
        let mut turn = session
            .follow(params, &[STEP, ERROR, BROKEN].map(|it| Selector::method(it).in_outline()));
        let (mut tally, mut last_reason, mut status) = (Tally::default(), Value::Null, None);
        let mut has_broken_off = false;
        for progress in &mut turn {
            let Progress::Notified { method, mut params, .. } = progress else { continue };
            if method == ERROR {
                status = params["status"].as_u64();
                continue;
            } else if method == BROKEN {
                has_broken_off = true;
                continue;
            }
            let tokens =
                Tokens::read(&params["tokens"], ["input", "output", "cacheRead", "cacheWrite"]);
            tally.add(params["model"].as_str(), tokens, params["cost"].as_f64());
            tally.report(false);
            if params["isSubagent"] != true && params["isCompaction"] != true {
                has_broken_off |= last_reason == "unknown";
                last_reason = params["reason"].take();
            }
        }
        let reply = turn.finish();
        let was_cancelled = reply.was_cancelled;
        if !has_bridge()
            && let Ok(response) = &reply.response
        {
            tally.add(None, Tokens::of_acp(&response["usage"]), None);
            tally.report(reply.last_tool.is_some());
        } else if was_cancelled || has_broken_off {
            // A request is reported only when its tools have ended, and with no tokens if it broke off.
            tally.report(true);
        }
        match (standard::answer::<Self>(reply), status) {
            (Ok(_), _) if last_reason == "length" => Err(Failure::new(
                FailureKind::Truncated,
                "the reply was cut off at the model's token limit",
            )),
            // The last message may hold only the rest of the broken reply, or have the broken part
            // in front, so it is no usable answer.
            (Ok(_), _) if has_broken_off => {
                Err(Failure::new(FailureKind::Passing, "a reply of the model broke off"))
            }
            (Err(failure), Some(status))
                if !matches!(failure.kind, FailureKind::ContextOverflow) =>
            {
                Err(Failure {
                    kind: standard::classify_status(status, &failure.message),
                    ..failure
                })
            }
            (answer, _) => answer,
        }
    }

    fn classify(error: &RpcError) -> FailureKind {
        match error.data["errorName"].as_str() {
            Some("ProviderAuthError") => FailureKind::Login,
            Some("ContextOverflowError") => FailureKind::ContextOverflow,
            Some("MessageOutputLengthError") => FailureKind::Truncated,
            Some("APIError") => standard::classify_words(&error.message),
            _ => standard::classify(error),
        }
    }
}

fn has_bridge() -> bool {
    agent()["_meta"]["agentprism"]["bridge"] == true
}

agentprism_plugin_api::export_backend!(OpenCode);
