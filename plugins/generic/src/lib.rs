//! The backend for any agent that speaks standard ACP. The user names its command.
//!
//! The only failure that has a code in ACP is a missing login, and not every agent uses even that.
//! So this plugin also knows how common agents report a failed turn and their usage.

// Copilot reports a failed turn only in an event of its own.
#[path = "../../copilot/src/event.rs"]
mod copilot;

use agentprism_plugin_api::backend::{
    Answer, Backend, Descriptor, Facts, Failure, FailureKind, HarmlessMeta, Progress, Reply,
    RpcError, Selector, Session, Sharing, Tally, Tokens, standard,
};
use serde_json::{Value, json};

struct Generic;

impl Backend for Generic {
    fn describe() -> Descriptor {
        // An unknown agent may keep one list of tools for all of its sessions.
        let generic = Descriptor::new("generic")
            .sharing(Sharing::ExclusiveTools)
            .with_output_tool()
            .client_capability(
                "_meta",
                json!({"github.com/copilot": {"events": ["session.error"]}}),
            )
            // Otherwise Qwen Code takes its first prompt before it has found the session's MCP tools.
            .env("QWEN_CODE_LEGACY_MCP_BLOCKING", "1")
            .full_access_modes(&["agent-full-access", "bypassPermissions", "full-access", "yolo"]);
        Descriptor { harmless_meta: HarmlessMeta::All, ..generic }
    }

    fn facts() -> Facts {
        Facts::default().harmless_options(&["effort", "reasoning_effort", "thought_level"])
    }

    fn take_turn(session: &Session, params: Value) -> Result<Answer, Failure> {
        let selectors = [
            Selector::method(copilot::EVENT).with("/type", "session.error"),
            Selector::update("agent_message_chunk").having("/update/_meta/usage"),
            Selector::update("usage_update").having("/update/cost"),
        ];
        let mut turn = session.follow(params, &selectors);
        let (mut tally, mut reported, mut has_cost) = (Tally::default(), None, false);
        for progress in &mut turn {
            let Progress::Notified { method, params, .. } = progress else { continue };
            let update = &params["update"];
            if method == copilot::EVENT {
                reported = params["agentId"]
                    .is_null()
                    .then(|| copilot::failure_of(&params["data"]))
                    .or(reported);
            } else if update["sessionUpdate"] == "usage_update" {
                has_cost = true;
            } else {
                // This is how Qwen Code reports usage. It leaves out side requests and retries, so
                // the tally is partial.
                tally.add(None, Tokens::of_acp(&update["_meta"]["usage"]).with_cache_apart(), None);
                tally.report(true);
            }
        }
        let reply = turn.finish();
        let has_usage = has_cost || !tally.is_empty();
        match reported.or_else(|| error_as_answer(&reply).filter(|_| !has_usage)) {
            Some(failure) => Err(failure),
            None => standard::answer::<Self>(reply),
        }
    }

    /// Some agents give the provider's status as their code, or at the start of the details.
    fn classify(error: &RpcError) -> FailureKind {
        let details =
            error.data["details"].as_str().or(error.data.as_str()).unwrap_or(&error.message);
        let in_words = details.split(' ').next().and_then(|first| first.parse().ok());
        let mut statuses = u64::try_from(error.code).ok().into_iter().chain(in_words);
        match statuses.find(|status| (400..600).contains(status)) {
            Some(status) => standard::classify_status(status, details),
            None => standard::classify(error),
        }
    }
}

/// Recognises an error that the agent sent as its answer. A real answer may begin with the same
/// words, but it has used tokens.
fn error_as_answer(reply: &Reply) -> Option<Failure> {
    let response = reply.response.as_ref().ok().filter(|it| it["stopReason"] == "end_turn")?;
    let usage = &response["usage"];
    let has_used = Tokens::of_acp(usage).total() > 0 || usage["totalTokens"].as_u64() > Some(0);
    let text = reply.messages.iter().map(|text| text.trim()).rfind(|text| !text.is_empty())?;
    let is_error =
        ["Error:", "API Error:", "[API Error:"].iter().any(|start| text.starts_with(start));
    (is_error && !has_used).then(|| Failure::new(standard::classify_words(text), text))
}

agentprism_plugin_api::export_backend!(Generic);
