//! The backend for Claude, through `claude-agent-acp`.
//!
//! Claude takes its schema when the session opens, and gives the model a `StructuredOutput` tool
//! for it. ACP has no field for the value, so it arrives in a raw message of the Claude SDK.

mod limits;
mod turn;

use agentprism_plugin_api::backend::standard::{self, object_at};
use agentprism_plugin_api::backend::{
    Answer, Backend, Descriptor, Facts, Failure, FailureKind, Launch, Limits, Process, Reply,
    RpcError, Session, Settings, Surroundings,
};
use serde_json::{Value, json};

const VERSION: &str = "0.117.1";
/// Claude reports a turn's cost only when the turn ends. These prices estimate it until then.
const PRICES: [(&str, [f64; 4]); 10] = [
    ("*claude-fable-*", [10.0, 50.0, 0.25, 12.5]),
    ("*claude-fable-5-2*", [8.0, 40.0, 0.2, 10.0]),
    ("*claude-haiku-*", [1.0, 5.0, 0.1, 1.25]),
    ("*claude-haiku-5-*", [0.1, 0.5, 0.01, 0.125]),
    ("*claude-opus-*", [5.0, 25.0, 0.5, 6.25]),
    ("*claude-opus-5-*", [4.0, 20.0, 0.2, 5.0]),
    ("*claude-sonnet-*", [3.0, 15.0, 0.3, 3.75]),
    ("*claude-sonnet-5*", [2.0, 10.0, 0.2, 2.5]),
    ("*claude-sonnet-5-*", [2.0, 10.0, 0.1, 2.5]),
    ("*claude-*", [5.0, 25.0, 0.5, 6.25]),
];
/// The variables that turn off three features. Background work would be killed with the session, a
/// filtered reply would be silently left out of the answer, and `@path` in a prompt would be
/// replaced by that file.
const TURNED_OFF: [&str; 3] = [
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS",
    "CLAUDE_CODE_DISABLE_REFUSAL_RETRY",
    "CLAUDE_CODE_DISABLE_FILE_MENTIONS",
];

struct Claude;

impl Backend for Claude {
    fn describe() -> Descriptor {
        Descriptor::new("claude")
            .launch("claude-agent-acp", &[])
            .launch_with(Launch::npx(&format!("@agentclientprotocol/claude-agent-acp@{VERSION}")))
            .install("npm install -g @agentclientprotocol/claude-agent-acp")
            .default_mode("auto")
            .full_access_modes(&["bypassPermissions"])
            .auth_method("claude-ai-login", None, "run `claude /login`")
            .auth_method("api-key", Some("ANTHROPIC_API_KEY"), "set ANTHROPIC_API_KEY")
            .replays_only_whole_messages()
            .harmless_meta(&[
                "systemPrompt",
                "claudeCode.options.disallowedTools",
                "claudeCode.options.fallbackModel",
                "claudeCode.options.maxBudgetUsd",
                "claudeCode.options.maxThinkingTokens",
                "claudeCode.options.maxTurns",
                "claudeCode.options.thinking",
                "claudeCode.options.tools",
            ])
            .needs(&["~/.claude"], &["ANTHROPIC_*", "CLAUDE_*", "AWS_PROFILE", "AWS_REGION"])
            .reads(&["~/.claude.json"])
            .settings(&["$CLAUDE_CONFIG_DIR/.claude.json"])
            .settings_in(
                &["~/.claude", "$CLAUDE_CONFIG_DIR"],
                &[
                    "settings.json",
                    "CLAUDE.md",
                    "agents/",
                    "commands/",
                    "hooks/",
                    "local/",
                    "plugins/",
                    "skills/",
                ],
            )
    }

    fn facts() -> Facts {
        Facts::default()
            .tested_with(VERSION)
            .prices("2026-12-21", &PRICES)
            .state(&["$CLAUDE_CONFIG_DIR"])
            .reaching(&["api.anthropic.com:443", "platform.claude.com:443"])
            .reaching_if(
                "CLAUDE_CODE_USE_BEDROCK",
                &[
                    "bedrock.${AWS_REGION}.amazonaws.com:443",
                    "bedrock-runtime.${AWS_REGION}.amazonaws.com:443",
                    "oidc.${AWS_REGION}.amazonaws.com:443",
                    "portal.sso.${AWS_REGION}.amazonaws.com:443",
                    "sts.${AWS_REGION}.amazonaws.com:443",
                ],
                &["~/.aws", "$AWS_CONFIG_FILE", "$AWS_SHARED_CREDENTIALS_FILE"],
                &["AWS_*"],
            )
            .reaching_if(
                "CLAUDE_CODE_USE_VERTEX",
                &[
                    "aiplatform.googleapis.com:443",
                    "${CLOUD_ML_REGION}-aiplatform.googleapis.com:443",
                    "oauth2.googleapis.com:443",
                ],
                &[
                    "~/.config/gcloud/application_default_credentials.json",
                    "$GOOGLE_APPLICATION_CREDENTIALS",
                ],
                &["CLOUD_ML_REGION", "GOOGLE_APPLICATION_CREDENTIALS"],
            )
            .base_urls(&[
                "ANTHROPIC_BASE_URL",
                "ANTHROPIC_BEDROCK_BASE_URL",
                "ANTHROPIC_FOUNDRY_BASE_URL",
                "ANTHROPIC_VERTEX_BASE_URL",
            ])
            .base_urls_in(
                &["~/.claude/settings.json", "$CLAUDE_CONFIG_DIR/settings.json"],
                "ANTHROPIC_BASE_URL",
                None,
            )
            .harmless_options(&["effort", "fast"])
            .terminal(&["claude-agent-acp", "--cli", "--resume", "${SESSION}"])
            .terminal(&["claude", "--resume", "${SESSION}"])
    }

    fn plan(limits: &Limits, _surroundings: &Surroundings) -> Result<Process, String> {
        limits::check(limits).map(|()| Process::default())
    }

    fn limits_turns() -> bool {
        true
    }

    fn prepare_session(settings: &Settings, params: &mut Value) {
        let mut servers = params["mcpServers"].as_array().into_iter().flatten();
        let has_host_tools = servers.any(|server| server["name"] == "host_tools");
        let claude = object_at(&mut params["_meta"], "claudeCode");
        claude["emitRawSDKMessages"] = json!(turn::RAW_TYPES.map(|kind| json!({"type": kind})));
        let options = object_at(claude, "options");
        // Otherwise Claude pays a model for a title and for suggestions that nobody sees.
        options["title"] = json!(settings.label);
        options["promptSuggestions"] = json!(false);
        if has_host_tools {
            // Otherwise its auto mode pays a model to review each use.
            limits::extend(&mut options["allowedTools"], ["mcp__host_tools".to_owned()]);
        }
        // The user's settings override `env`, but not the variables in `settings`, which may be a path.
        let holder = match options["settings"].is_string() {
            true => &mut *options,
            false => object_at(options, "settings"),
        };
        TURNED_OFF.iter().for_each(|name| object_at(holder, "env")[name] = json!("1"));
        limits::apply(&settings.limits, options);
        if let Some(schema) = &settings.schema {
            options["outputFormat"] = json!({"type": "json_schema", "schema": schema.as_object});
        }
    }

    fn configure(session: &mut Session) -> Result<(), Failure> {
        limits::check_settings(session.settings())?;
        standard::configure::<Self>(session)
    }

    fn prepare_prompt(settings: &Settings, params: &mut Value) {
        if settings.schema.is_some() {
            standard::append_text(params, "Give your answer through the StructuredOutput tool.");
        }
    }

    fn take_turn(session: &Session, params: Value) -> Result<Answer, Failure> {
        let too_large = || {
            Failure::new(
                FailureKind::Truncated,
                "the answer's parts are too large (limits.result_bytes)",
            )
        };
        Self::answer(session.settings(), turn::run(session, params).ok_or_else(too_large)?)
    }

    fn answer(_settings: &Settings, reply: Reply) -> Result<Answer, Failure> {
        let result = sdk_message(&reply, "result");
        if result["subtype"] == "error_max_structured_output_retries" {
            // Treat this like any other answer that misses the schema, which the host may still
            // repair.
            let mut answer = Answer::default();
            answer.value = reply
                .last_tool
                .filter(|tool| tool["name"] == "StructuredOutput")
                .map(|mut tool| tool["rawInput"].take());
            return Ok(answer);
        }
        let value = result.get("structured_output").cloned();
        let resets_at = quota_reset(&reply);
        let is_at_limit =
            result["subtype"] == "error_max_turns" || result["subtype"] == "error_max_budget_usd";
        let is_overflow = result["terminal_reason"] == "prompt_too_long";
        match standard::answer::<Self>(reply) {
            Ok(mut answer) => {
                answer.value = value;
                Ok(answer)
            }
            Err(failure) if matches!(failure.kind, FailureKind::Passing) && resets_at.is_some() => {
                Err(Failure { kind: FailureKind::Quota, resets_at, ..failure })
            }
            Err(failure) if is_at_limit => Err(Failure { kind: FailureKind::Truncated, ..failure }),
            Err(failure) if is_overflow => {
                Err(Failure { kind: FailureKind::ContextOverflow, ..failure })
            }
            Err(failure) => Err(failure),
        }
    }

    fn classify(error: &RpcError) -> FailureKind {
        match error.data["errorKind"].as_str() {
            Some("billing_error" | "account_on_hold") => FailureKind::Quota,
            Some("rate_limit" | "server_error" | "overloaded") => FailureKind::Passing,
            Some(
                "authentication_failed"
                | "oauth_org_not_allowed"
                | "verification_required"
                | "cloud_credential_error",
            ) => FailureKind::Login,
            Some("max_output_tokens") => FailureKind::Truncated,
            None if ["process exited unexpectedly", "session has ended"]
                .iter()
                .any(|sign| error.to_string().contains(sign)) =>
            {
                FailureKind::Crash
            }
            Some("invalid_request") if error.message.contains("Prompt is too long") => {
                FailureKind::ContextOverflow
            }
            _ => standard::classify(error),
        }
    }
}

/// When the quota resets, if it is spent. A spent subscription and a passing 429 give the same
/// error, but only the subscription has a reset time.
fn quota_reset(reply: &Reply) -> Option<u64> {
    let limit = &sdk_message(reply, "rate_limit_event")["rate_limit_info"];
    let in_error = reply.response.as_ref().err().and_then(|error| error.data["resetsAt"].as_u64());
    limit["resetsAt"].as_u64().filter(|_| limit["status"] == "rejected").or(in_error)
}

/// The last raw message of this type, or null.
fn sdk_message<'a>(reply: &'a Reply, kind: &str) -> &'a Value {
    let raw = reply.notifications.iter().filter(|(method, _)| method == turn::RAW_MESSAGE);
    raw.map(|(_, params)| &params["message"])
        .rfind(|message| message["type"] == kind)
        .unwrap_or(&Value::Null)
}

agentprism_plugin_api::export_backend!(Claude);
