//! Follows a turn through the raw messages of the Claude SDK: what it uses, and which of its
//! messages make up the answer.

use std::collections::BTreeMap;

use agentprism_plugin_api::backend::{Progress, Reply, Selector, Session, Tally, Tokens};
use serde_json::Value;

pub const RAW_MESSAGE: &str = "_claude/sdkMessage";
pub const RAW_TYPES: [&str; 4] = ["result", "rate_limit_event", "assistant", "user"];

#[derive(Default)]
struct Followed {
    /// The requests since the last result, by their replies' ids. A reply has only the output count
    /// from the start of its stream, so these are a lower bound until a result replaces them.
    requests: BTreeMap<String, (Option<String>, Tokens)>,
    /// The id of the main agent's latest reply, and whether that ends in text.
    latest: Option<(String, bool)>,
    /// The usage from the results so far.
    settled: Tally,
    /// The indexes of the messages that continue a message which hit the output limit.
    continuations: Vec<usize>,
    /// The indexes of the messages that were final answers until a hook asked for more.
    answers: Vec<usize>,
}

/// Runs a turn, and returns a reply whose only message is the whole answer. Returns `None` if part
/// of the answer did not fit in the transcript.
pub fn run(session: &Session, params: Value) -> Option<Reply> {
    let raw = |kind| Selector::method(RAW_MESSAGE).with("/message/type", kind);
    let selectors = [
        raw("assistant").in_outline(),
        raw("user").in_outline(),
        raw("result"),
        Selector::update("usage_update"),
    ];
    let (mut turn, mut followed) = (session.follow(params, &selectors), Followed::default());
    for progress in &mut turn {
        let Progress::Notified { params, after_messages, .. } = progress else { continue };
        let message = &params["message"];
        match message["type"].as_str() {
            Some("assistant") => followed.note_reply(message),
            Some("user") => followed.note_nudge(message, after_messages),
            Some("result") => followed.note_result(message),
            _ => followed.note_size(&params["update"]),
        }
    }
    let mut reply = turn.finish();
    followed.report(!followed.requests.is_empty());
    let answer = followed.answer(&reply.messages, reply.lost_messages)?;
    reply.messages = vec![answer];
    Some(reply)
}

impl Followed {
    fn note_reply(&mut self, raw: &Value) {
        let reply = &raw["message"];
        let Some(id) = reply["id"].as_str() else { return };
        if raw["parent_tool_use_id"].is_null() {
            let last = reply["content"].as_array().and_then(|blocks| blocks.last());
            self.latest = Some((id.to_owned(), last.is_some_and(|block| block["type"] == "text")));
        }
        let fields = [
            "input_tokens",
            "output_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
        ];
        let tokens = Tokens::read(&reply["usage"], fields);
        if tokens.total() > 0 && !self.requests.contains_key(id) {
            self.requests
                .insert(id.to_owned(), (reply["model"].as_str().map(str::to_owned), tokens));
            self.report(false);
        }
    }

    /// Corrects the latest reply's output count. The context's size after a reply is that reply's
    /// input plus its output.
    fn note_size(&mut self, update: &Value) {
        let latest = self.latest.as_ref().and_then(|(id, _)| self.requests.get_mut(id));
        let Some(((_, tokens), used)) = latest.zip(update["used"].as_u64()) else { return };
        if used > tokens.total() {
            tokens.output += used - tokens.total();
            // Forget the id, since the next size will belong to another request.
            self.latest.iter_mut().for_each(|(id, _)| id.clear());
            self.report(false);
        }
    }

    /// Notes a synthetic user message, by which Claude tells its model why it must go on.
    fn note_nudge(&mut self, raw: &Value, after_messages: usize) {
        let follows_text = self.latest.as_ref().is_some_and(|(_, is_text)| *is_text);
        if raw["isSynthetic"] != true || !raw["parent_tool_use_id"].is_null() || !follows_text {
            return;
        }
        let content = &raw["message"]["content"];
        let text = content[0]["text"].as_str().or(content.as_str()).unwrap_or_default();
        if text.starts_with("Output token limit hit") {
            self.continuations.push(after_messages);
        } else if text.starts_with("Stop hook") {
            self.answers.extend(after_messages.checked_sub(1));
        }
    }

    /// Counts the usage since the last result. A result's other totals either accumulate over turns
    /// or leave out subagents.
    fn note_result(&mut self, result: &Value) {
        let Some(models) = result["model_usage_since_last_result"].as_object() else { return };
        self.requests.clear();
        for (model, usage) in models {
            let fields =
                ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
            self.settled.add(Some(model), Tokens::read(usage, fields), usage["costUSD"].as_f64());
        }
    }

    fn report(&self, is_partial: bool) {
        let mut tally = self.settled.clone();
        self.requests
            .values()
            .for_each(|(model, tokens)| tally.add(model.as_deref(), *tokens, None));
        if !tally.is_empty() {
            tally.report(is_partial);
        }
    }

    /// Joins all the answers that the model gave in this turn. A reply that was cut short is part
    /// of the answer even if the model used a tool before it went on.
    fn answer(&self, messages: &[String], lost: usize) -> Option<String> {
        let last = messages.iter().rposition(|text| !text.trim().is_empty());
        let cut = self.continuations.iter().filter_map(|place| place.checked_sub(1));
        let mut places: Vec<_> = self.answers.iter().copied().chain(cut).collect();
        places.extend(self.continuations.iter().copied().chain(last.map(|place| place + lost)));
        places.sort_unstable();
        places.dedup();
        let mut answer = String::new();
        for place in places {
            let Some(text) = messages.get(place.checked_sub(lost)?) else { continue };
            if !answer.is_empty() && !self.continuations.contains(&place) {
                answer.push_str("\n\n");
            }
            answer.push_str(text);
        }
        Some(answer)
    }
}
