//! The backend for Claude, through `claude-agent-acp`.
//!
//! Claude takes its schema when the session opens, and gives the model a `StructuredOutput` tool
//! for it. ACP has no field for the value, so it arrives in a raw message of the Claude SDK.

use agentprism_plugin_api::backend::standard::{self, object_at};
use agentprism_plugin_api::backend::{
    Answer, Backend, Descriptor, Failure, FailureKind, Launch, Reply, RpcError, Settings,
};
use serde_json::{Value, json};

struct Claude;

impl Backend for Claude {
    fn describe() -> Descriptor {
        Descriptor::new("claude")
            .launch("claude-agent-acp", &[])
            .launch_with(Launch::npx("@agentclientprotocol/claude-agent-acp@0.101.0"))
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
            .needs(&["~/.claude"], &["ANTHROPIC_*", "CLAUDE_*"])
            .reads(&["~/.claude.json"])
            .settings(&[
                "~/.claude/settings.json",
                "~/.claude/CLAUDE.md",
                "~/.claude/agents/",
                "~/.claude/commands/",
                "~/.claude/hooks/",
                "~/.claude/local/",
                "~/.claude/plugins/",
                "~/.claude/skills/",
            ])
    }

    fn prepare_session(settings: &Settings, params: &mut Value) {
        let mut servers = params["mcpServers"].as_array().into_iter().flatten();
        let has_host_tools = servers.any(|server| server["name"] == "host_tools");
        let claude = object_at(&mut params["_meta"], "claudeCode");
        claude["emitRawSDKMessages"] = json!([{"type": "result"}, {"type": "rate_limit_event"}]);
        let options = object_at(claude, "options");
        // Otherwise Claude pays a model for a title and for suggestions that nobody sees.
        options["title"] = json!(settings.label);
        options["promptSuggestions"] = json!(false);
        if has_host_tools {
            // Otherwise its auto mode pays a model to review each use.
            let given = options["allowedTools"].as_array().cloned().unwrap_or_default();
            options["allowedTools"] = given.into_iter().chain([json!("mcp__host_tools")]).collect();
        }
        if let Some(schema) = &settings.schema {
            options["outputFormat"] = json!({"type": "json_schema", "schema": schema.as_object});
        }
    }

    fn prepare_prompt(settings: &Settings, params: &mut Value) {
        if settings.schema.is_some() {
            standard::append_text(params, "Give your answer through the StructuredOutput tool.");
        }
    }

    fn answer(_settings: &Settings, reply: Reply) -> Result<Answer, Failure> {
        let result = sdk_message(&reply, "result");
        if result["subtype"] == "error_max_structured_output_retries" {
            // A miss of the schema like any other, which the host may still repair.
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
        match standard::answer::<Self>(reply) {
            Ok(mut answer) => {
                answer.value = value;
                Ok(answer)
            }
            Err(failure) if matches!(failure.kind, FailureKind::Passing) && resets_at.is_some() => {
                Err(Failure { kind: FailureKind::Quota, resets_at, ..failure })
            }
            Err(failure) if is_at_limit => Err(Failure { kind: FailureKind::Truncated, ..failure }),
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

/// A spent subscription and a passing 429 are the same error. Only the first has a reset time.
fn quota_reset(reply: &Reply) -> Option<u64> {
    let limit = &sdk_message(reply, "rate_limit_event")["rate_limit_info"];
    limit["resetsAt"].as_u64().filter(|_| limit["status"] == "rejected")
}

/// The last raw message of this type, or null.
fn sdk_message<'a>(reply: &'a Reply, kind: &str) -> &'a Value {
    let raw = reply.notifications.iter().filter(|(method, _)| method == "_claude/sdkMessage");
    raw.map(|(_, params)| &params["message"])
        .rfind(|message| message["type"] == kind)
        .unwrap_or(&Value::Null)
}

agentprism_plugin_api::export_backend!(Claude);
