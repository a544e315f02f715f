//! Follows a turn through Copilot's own events.
//!
//! Over ACP alone, a failed turn ends as if it had gone well, and the text of subagents and Copilot's
//! own notices come as if they were the answer.

use agentprism_plugin_api::backend::{
    Failure, FailureKind, Progress, Reply, Selector, Session, Tally, Tokens, denied,
};
use serde_json::Value;

use crate::event::{EVENT, failure_of};

pub const EVENTS: [&str; 7] = [
    "abort",
    "assistant.message_delta",
    "assistant.turn_retry",
    "assistant.usage",
    "session.compaction_complete",
    "session.error",
    "user.message",
];
const NOTICES: [&str; 3] = ["Info: ", "Warning: ", "Error: "];

#[derive(Default)]
struct Followed {
    has_events: bool,
    tally: Tally,
    /// The main agent's earlier messages that are a part of its answer.
    kept: String,
    /// The main agent's latest message.
    text: String,
    message_id: Value,
    /// The next message continues one that hit the output limit.
    is_continued: bool,
    /// The latest message is such a continuation, so it stays in the answer even if another
    /// follows.
    is_continuation: bool,
    /// Why the main agent's latest reply ended.
    reason: Value,
    /// Whether the next chunk of text is a subagent's, if an event has announced it.
    next_is_subagents: Option<bool>,
    /// A reply was abandoned after it had begun, and no event reports its tokens.
    has_broken_off: bool,
    was_aborted: bool,
    error: Option<Failure>,
}

pub fn run(session: &Session, params: Value) -> Result<Reply, Failure> {
    let selectors = [Selector::method(EVENT).in_outline(), Selector::update("agent_message_chunk")];
    let (mut turn, mut followed) = (session.follow(params, &selectors), Followed::default());
    for progress in &mut turn {
        match progress {
            Progress::Notified { method, params, .. } if method == EVENT => {
                followed.note_event(&params)
            }
            Progress::Notified { params, .. } => {
                followed.note_text(&params["update"]["content"]["text"])
            }
            _ => {}
        }
    }
    let mut reply = turn.finish();
    if reply.was_cancelled || followed.has_broken_off {
        followed.tally.report(true);
    }
    let failure = |kind, message: &str| Err(Failure::new(kind, message));
    match followed.error.take() {
        Some(error) => Err(error),
        None if !followed.has_events || reply.response.is_err() => Ok(reply),
        None if followed.was_aborted => {
            if let Some(title) = reply.last_tool.as_ref().and_then(|tool| tool["title"].as_str())
                && !reply.was_cancelled
            {
                // Report the denial, or Copilot's notice of the cancel would count as the agent
                // carrying on after it.
                denied(title);
            }
            failure(FailureKind::Cancelled, "the agent cancelled its turn")
        }
        None if followed.reason == "length" => {
            failure(FailureKind::Truncated, "the reply was cut off at the model's token limit")
        }
        None if followed.reason == "content_filter" => {
            failure(FailureKind::Refusal, "the reply was stopped by a content filter")
        }
        None => {
            reply.messages = vec![followed.answer()];
            Ok(reply)
        }
    }
}

impl Followed {
    fn note_event(&mut self, event: &Value) {
        let (data, is_main) = (&event["data"], event["agentId"].is_null());
        self.has_events = true;
        self.has_broken_off |=
            event["type"] == "assistant.turn_retry" && data["reason"] == "streaming_error";
        match event["type"].as_str().unwrap_or_default() {
            "assistant.usage" => {
                self.count(data);
                if is_main {
                    self.reason = data["finishReason"].clone();
                    if self.reason == "length" && !self.text.is_empty() {
                        self.keep_text();
                        self.is_continued = true;
                    }
                }
            }
            "session.compaction_complete" => self.count(&data["compactionTokensUsed"]),
            "assistant.message_delta" => {
                self.next_is_subagents = Some(!is_main);
                // Copilot omits the data of a very large piece, so the id may be missing.
                let id = &data["messageId"];
                let is_new =
                    if id.is_null() { !self.reason.is_null() } else { *id != self.message_id };
                if is_main && is_new {
                    if self.is_continuation {
                        self.keep_text();
                    }
                    self.text.clear();
                    (self.message_id, self.reason) = (id.clone(), Value::Null);
                    self.is_continuation = std::mem::take(&mut self.is_continued);
                }
            }
            "assistant.turn_retry" if is_main && self.reason.is_null() => {
                self.is_continued |= std::mem::take(&mut self.is_continuation);
                (self.text, self.message_id) = Default::default();
            }
            // A hook has asked for more after the answer, so keep that answer.
            "user.message" if is_main && self.reason == "stop" => self.keep_text(),
            "session.error" if is_main => self.error = Some(failure_of(data)),
            "abort" => self.was_aborted |= is_main,
            _ => {}
        }
    }

    fn keep_text(&mut self) {
        self.kept = self.answer();
        (self.text, self.is_continuation) = Default::default();
    }

    fn answer(&self) -> String {
        let is_joined = self.is_continuation || self.kept.is_empty() || self.text.is_empty();
        [&*self.kept, &self.text].join(if is_joined { "" } else { "\n\n" })
    }

    /// Adds a chunk of text, unless it is a subagent's or a notice. Copilot drops events when its
    /// client falls behind, so a chunk that no event announced is kept too.
    fn note_text(&mut self, text: &Value) {
        let text = text.as_str().unwrap_or_default();
        let is_notice = || NOTICES.iter().any(|start| text.starts_with(start));
        if !self.next_is_subagents.take().unwrap_or_else(is_notice) {
            self.text.push_str(text);
        }
    }

    fn count(&mut self, usage: &Value) {
        let fields = ["inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"];
        self.tally.add(
            usage["model"].as_str(),
            Tokens::read(usage, fields).with_cache_apart(),
            None,
        );
        self.tally.report(false);
    }
}
