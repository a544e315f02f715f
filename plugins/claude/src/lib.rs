//! The backend for Claude, through `claude-agent-acp`.
//!
//! Claude takes its schema when the session opens, and gives the model a `StructuredOutput` tool
//! for it. ACP has no field for the value, so it arrives in a raw message of the Claude SDK.

use agentprism_plugin_api::backend::{
    Answer, Backend, Descriptor, Failure, FailureKind, Reply, RpcError, Settings, standard,
};
use serde_json::{Value, json};

struct Claude;

impl Backend for Claude {
    fn describe() -> Descriptor {
        Descriptor::new("claude")
            .launch("claude-agent-acp", &[])
            .install("npm install -g @agentclientprotocol/claude-agent-acp")
            .default_mode("auto")
            .full_access_modes(&["bypassPermissions"])
            .auth_method("claude-ai-login", None, "run `claude /login`")
            .auth_method("api-key", Some("ANTHROPIC_API_KEY"), "set ANTHROPIC_API_KEY")
            .needs(&["~/.claude", "~/.claude.json"], &["ANTHROPIC_*", "CLAUDE_*"])
    }

    fn prepare_session(settings: &Settings, params: &mut Value) {
        let claude = object(&mut params["_meta"]["claudeCode"]);
        claude["emitRawSDKMessages"] = json!([{"type": "result"}, {"type": "rate_limit_event"}]);
        let options = object(&mut claude["options"]);
        // Otherwise Claude pays a model for a title and for suggestions that nobody sees.
        options["title"] = json!(settings.label);
        options["promptSuggestions"] = json!(false);
        if let Some(schema) = native_schema(settings) {
            options["outputFormat"] = json!({"type": "json_schema", "schema": schema});
        }
    }

    fn prepare_prompt(settings: &Settings, params: &mut Value) {
        if native_schema(settings).is_some() {
            standard::append_text(params, "Give your answer through the StructuredOutput tool.");
        } else {
            standard::request_schema(settings, params);
        }
    }

    fn answer(_settings: &Settings, reply: Reply) -> Result<Answer, Failure> {
        let result = sdk_message(&reply, "result");
        if result["subtype"] == "error_max_structured_output_retries" {
            // A miss of the schema like any other, which the host may still repair.
            return Ok(Answer::default());
        }
        let value = result.get("structured_output").cloned();
        let resets_at = quota_reset(&reply);
        match standard::answer::<Self>(reply) {
            Ok(mut answer) => {
                answer.value = value;
                Ok(answer)
            }
            Err(failure) if matches!(failure.kind, FailureKind::Passing) && resets_at.is_some() => {
                Err(Failure { kind: FailureKind::Quota, resets_at, ..failure })
            }
            Err(failure) => Err(failure),
        }
    }

    fn classify(error: &RpcError) -> FailureKind {
        match error.data["errorKind"].as_str() {
            Some("billing_error") => FailureKind::Quota,
            Some("rate_limit" | "server_error") => FailureKind::Passing,
            _ => standard::classify(error),
        }
    }
}

/// The schema becomes the input of a tool, which must be an object.
fn native_schema(settings: &Settings) -> Option<&Value> {
    settings.schema.as_ref().filter(|schema| schema["type"] == "object")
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

fn object(value: &mut Value) -> &mut Value {
    if !value.is_object() {
        *value = json!({});
    }
    value
}

agentprism_plugin_api::export_backend!(Claude);
