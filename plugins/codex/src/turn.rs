//! Follows a turn: what it uses, what Codex's own reviewer denies, and the subagents that it leaves.

use agentprism_plugin_api::backend::{
    Failure, FailureKind, Progress, Reply, Selector, Session, Tally, Tokens, denied,
};
use serde_json::{Value, json};

use crate::rollouts::Rollouts;

const WAKE_MS: u32 = 100;
/// New threads are looked for once in this many wake-ups.
const WAKES_A_SEARCH: u32 = 5;
const WAIT_FOR_SUBAGENTS: &str = "A subagent that you started is still at work, and will be stopped \
    when you end your turn. Wait for it or interrupt it, and then give your complete final answer.";

/// Runs a turn. If the agent ends it while a subagent is still at work, its answer is incomplete,
/// so it is prompted once more.
pub fn run(session: &Session, params: Value) -> Result<Reply, Failure> {
    let mut rollouts = Rollouts::from_now(session.id());
    let meta = params.get("_meta").cloned();
    let reply = follow(session, params, &mut rollouts);
    if !has_left_subagent(&reply, &rollouts) {
        return Ok(reply);
    }
    // Report the first prompt's usage, and count the second from zero.
    rollouts.tally.report(false);
    (rollouts.tally, rollouts.own_tokens) = Default::default();
    let mut params = json!({"prompt": [{"type": "text", "text": WAIT_FOR_SUBAGENTS}]});
    meta.into_iter().for_each(|meta| params["_meta"] = meta);
    let reply = follow(session, params, &mut rollouts);
    if has_left_subagent(&reply, &rollouts) {
        let message = "the agent twice ended its turn while a subagent was still at work";
        return Err(Failure::new(FailureKind::Other, message));
    }
    Ok(reply)
}

fn has_left_subagent(reply: &Reply, rollouts: &Rollouts) -> bool {
    let has_ended_well = reply.response.as_ref().is_ok_and(|it| it["stopReason"] == "end_turn");
    let has_failed = crate::reported_failure(reply).is_some();
    has_ended_well && !has_failed && !reply.was_cancelled && rollouts.has_subagent_at_work()
}

fn follow(session: &Session, params: Value, rollouts: &mut Rollouts) -> Reply {
    let selectors = [
        Selector::update("tool_call_update").with("/update/status", "failed"),
        Selector::update("tool_call"),
        Selector::update("usage_update"),
        Selector::update("session_info_update")
            .having("/update/_meta/jetbrains/air/sessionFailure"),
    ];
    let mut turn = session.follow(params, &selectors).waking_every(WAKE_MS);
    let (mut wakes, mut has_used_tool, mut has_lost_reply) = (0, false, false);
    for progress in &mut turn {
        let mut is_search_due = !rollouts.has_own_file();
        match progress {
            Progress::Notified { params, .. } => {
                let update = &params["update"];
                has_used_tool |= update["sessionUpdate"] == "tool_call";
                has_lost_reply |= is_lost_reply(&update["_meta"]);
                denial(update).inspect(|action| denied(action));
            }
            _ => {
                wakes += 1;
                is_search_due |= wakes % WAKES_A_SEARCH == 0;
            }
        }
        if is_search_due {
            rollouts.find_new_threads();
        }
        if rollouts.read_new() {
            rollouts.tally.report(false);
        }
    }
    let reply = turn.finish();
    rollouts.find_new_threads();
    rollouts.read_new();

    let response = reply.response.as_ref().unwrap_or(&Value::Null);
    let own = Tokens::of_acp(&response["usage"]);
    has_lost_reply |= is_lost_reply(&response["_meta"]);
    if own.total() > rollouts.own_tokens {
        // The records are missing or incomplete, so report the main thread's usage from ACP.
        let mut tally = Tally::default();
        tally.add(None, own, None);
        tally.report(has_used_tool || has_lost_reply || reply.was_cancelled);
    } else if !rollouts.tally.is_empty() || has_lost_reply {
        rollouts
            .tally
            .report(has_lost_reply || reply.was_cancelled || rollouts.has_subagent_at_work());
    }
    reply
}

/// Whether a reply was cut short or filtered. Codex does not count the tokens of such a reply.
fn is_lost_reply(meta: &Value) -> bool {
    let failure = &meta["jetbrains"]["air"]["sessionFailure"];
    let texts = ["title", "details"].into_iter().filter_map(|key| failure[key].as_str());
    texts
        .into_iter()
        .any(|text| text.contains("Incomplete response") || text.contains("stream disconnected"))
}

/// The action that Codex's reviewer has denied, if that is what the update says.
fn denial(update: &Value) -> Option<&str> {
    update["toolCallId"].as_str().filter(|id| id.starts_with("guardian_assessment"))?;
    let texts = || {
        update["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["content"]["text"].as_str())
    };
    texts().find(|text| text.starts_with("Status: Denied"))?;
    Some(texts().find_map(|text| text.strip_prefix("Action: ")).unwrap_or("an action"))
}
