//! Reads the record that Gemini keeps of its model's responses, one to a line.

use agentprism_plugin_api::backend::records::Log;
use agentprism_plugin_api::backend::{PRIVATE, Tally, Tokens};
use serde_json::Value;

pub fn path() -> String {
    format!("{PRIVATE}/responses.jsonl")
}

#[derive(Default)]
pub struct Recorded {
    pub tally: Tally,
    /// Why the latest streamed reply ended. The last reply of a turn is the main agent's.
    pub last_reason: Option<String>,
    /// A stream ended before it gave its usage.
    pub has_broken_off: bool,
    pub has_whole_reply: bool,
    /// The text of each complete reply that asked for no tool. There may be several, since a hook
    /// can ask for more after an answer.
    answers: Vec<String>,
}

impl Recorded {
    pub fn read(&mut self, log: &mut Log) {
        log.read_new(|line| {
            let response =
                serde_json::from_slice::<Value>(line).unwrap_or_default()["response"].take();
            let chunks = response.as_array().map_or(std::slice::from_ref(&response), Vec::as_slice);
            if response.is_array() {
                let mut reasons =
                    chunks.iter().filter_map(|it| it["candidates"][0]["finishReason"].as_str());
                self.last_reason = reasons.next_back().map(str::to_owned);
                self.has_broken_off |= self.last_reason.is_none();
                self.has_whole_reply |= self.last_reason.is_some();
                let is_whole = self.last_reason.as_deref() == Some("STOP");
                self.answers.extend(text_alone(chunks).filter(|_| is_whole));
            }
            let mut usages = chunks.iter().map(|chunk| &chunk["usageMetadata"]);
            let Some(usage) = usages.rfind(|usage| usage["promptTokenCount"].is_u64()) else {
                return;
            };
            let count = |field: &str| usage[field].as_u64().unwrap_or(0);
            let tokens = Tokens {
                input: count("promptTokenCount").saturating_add(count("toolUsePromptTokenCount")),
                output: count("candidatesTokenCount").saturating_add(count("thoughtsTokenCount")),
                cache_read: count("cachedContentTokenCount"),
                cache_write: 0,
            };
            self.tally.add(None, tokens.with_cache_apart(), None);
            self.tally.report(false);
        });
    }

    /// Rebuilds the answer from the recorded replies. The messages alone will not do: Gemini sends
    /// all text between two tool calls as one message, including the text of a stream that it
    /// abandoned and retried. A recorded reply that is in no message was a subagent's or a summary,
    /// and is left out.
    pub fn answer(&self, messages: &[String]) -> Option<String> {
        let last = messages.iter().rfind(|text| !text.trim().is_empty())?;
        self.answers.last().filter(|text| last.ends_with(*text))?;
        let is_said = |text: &&str| messages.iter().any(|message| message.contains(text));
        let said: Vec<_> = self.answers.iter().map(String::as_str).filter(is_said).collect();
        Some(said.join("\n\n"))
    }
}

fn text_alone(chunks: &[Value]) -> Option<String> {
    let lists = chunks.iter().filter_map(|it| it["candidates"][0]["content"]["parts"].as_array());
    let parts: Vec<_> = lists.flatten().filter(|part| part["thought"] != true).collect();
    let text: String = parts.iter().filter_map(|part| part["text"].as_str()).collect();
    let has_call = parts.iter().any(|part| part["functionCall"].is_object());
    (!has_call && !text.trim().is_empty()).then_some(text)
}
