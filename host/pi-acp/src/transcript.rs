//! The conversation in a session file. pi's `get_messages` omits what was compacted, and its
//! `get_entries` puts the whole history on one line.

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::path::Path;

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, SessionUpdate, ToolCallStatus,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::pi::wire::{Block, Message, Stop, ToolUse};
use crate::{lines, tools};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnStatus {
    Completed,
    Running,
    Interrupted,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    id: String,
    parent_id: Option<String>,
    /// Parsed later, so that an unreadable message does not break the chain of parents and hide the
    /// messages before it.
    #[serde(default)]
    message: Value,
}

/// The messages of the current branch, each with its entry's id.
#[derive(Default)]
pub struct Transcript(Vec<(String, Message)>);

impl Transcript {
    /// Entries form a tree, and the last one in the file is the current leaf.
    pub fn read(file: impl BufRead) -> io::Result<Self> {
        let (mut entries, mut next) = (HashMap::new(), None);
        for line in file.split(b'\n') {
            // Like pi, skip a line that a crash left unfinished.
            if let Some(entry) = entry(&line?) {
                next = Some(entry.id.clone());
                entries.insert(entry.id, (entry.parent_id, Message::deserialize(entry.message)));
            }
        }
        let mut branch = Vec::new();
        while let Some((id, (parent, message))) = next.and_then(|id| entries.remove_entry(&id)) {
            branch.extend(message.ok().map(|message| (id, message)));
            next = parent;
        }
        branch.reverse();
        Ok(Self(branch))
    }

    pub fn status(&self) -> TurnStatus {
        let mut messages = self.0.iter().map(|(_, message)| message);
        match messages.rfind(|message| !matches!(message, Message::Other)) {
            Some(Message::Assistant(last)) if last.stop_reason == Stop::Done => {
                TurnStatus::Completed
            }
            _ => TurnStatus::Interrupted,
        }
    }

    pub fn replay(self, cwd: &Path) -> Vec<SessionUpdate> {
        let mut updates = Vec::new();
        for (id, message) in self.0 {
            match message {
                Message::User { content } => updates.extend(
                    content
                        .into_iter()
                        .filter_map(tools::content)
                        .map(|content| SessionUpdate::UserMessageChunk(chunk(&id, content))),
                ),
                // The text of a broken stream is no part of the conversation.
                Message::Assistant(reply) if reply.stop_reason != Stop::Error => {
                    let ran_tools = reply.stop_reason != Stop::Aborted;
                    let blocks = reply.content.into_iter();
                    updates.extend(blocks.filter_map(|block| said(&id, block, ran_tools, cwd)));
                }
                Message::ToolResult { tool_call_id, content, is_error } => {
                    updates.push(tools::ended(tool_call_id, is_error, content));
                }
                _ => {}
            }
        }
        updates
    }
}

fn said(message_id: &str, block: Block, ran_tools: bool, cwd: &Path) -> Option<SessionUpdate> {
    match block {
        Block::Thinking { thinking } => {
            Some(SessionUpdate::AgentThoughtChunk(chunk(message_id, thinking.into())))
        }
        Block::ToolCall { id, name, arguments } => ran_tools.then(|| {
            let tool = ToolUse { tool_call_id: id, tool_name: name, args: arguments };
            SessionUpdate::ToolCall(tools::describe(tool, cwd, ToolCallStatus::InProgress))
        }),
        other => Some(SessionUpdate::AgentMessageChunk(chunk(message_id, tools::content(other)?))),
    }
}

pub fn chunk(message_id: &str, content: ContentBlock) -> ContentChunk {
    ContentChunk::new(content).message_id(message_id)
}

fn entry(line: &[u8]) -> Option<Entry> {
    lines::parse(&String::from_utf8_lossy(line)).ok()
}

/// The start of the first prompt.
pub fn title(file: impl BufRead) -> Option<String> {
    file.split(b'\n').map_while(Result::ok).find_map(|line| {
        let Message::User { content } = Message::deserialize(entry(&line)?.message).ok()? else {
            return None;
        };
        content.iter().find_map(|block| match block {
            Block::Text { text } => Some(lines::headline(text)),
            _ => None,
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn user(id: &str, parent: &str, text: &str) -> String {
        let message = json!({ "role": "user", "content": text });
        json!({ "id": id, "parentId": parent, "message": message }).to_string()
    }

    fn assistant(id: &str, parent: &str, text: &str, stop: &str) -> String {
        let content = json!([{ "type": "text", "text": text }]);
        let message = json!({ "role": "assistant", "content": content, "stopReason": stop });
        json!({ "id": id, "parentId": parent, "message": message }).to_string()
    }

    fn check(lines: &[String], texts: &[&str], status: TurnStatus) {
        let transcript = Transcript::read(lines.join("\n").as_bytes()).unwrap();
        assert_eq!(transcript.status(), status);
        let updates = transcript.replay(Path::new("/"));
        let replayed: Vec<_> =
            updates.iter().map(|it| json!(it)["content"]["text"].take()).collect();
        assert_eq!(replayed, texts);
    }

    #[test]
    fn the_current_branch_is_replayed_through_a_compaction() {
        let lines = [
            user("1", "", "first"),
            assistant("2", "1", "abandoned", "stop"),
            assistant("3", "1", "kept", "stop"),
            json!({ "type": "compaction", "id": "4", "parentId": "3" }).to_string(),
            user("5", "4", "half X").replace('X', r"\ud83d"),
            assistant("6", "5", "broken", "error"),
            assistant("7", "6", "answer", "stop"),
            json!({ "type": "model_change", "id": "8", "parentId": "7" }).to_string(),
            r#"{"id":"9","par"#.to_owned(),
        ];
        check(&lines, &["first", "kept", "half \u{fffd}", "answer"], TurnStatus::Completed);
        assert_eq!(title(lines.join("\n").as_bytes()).unwrap(), "first");
    }

    #[test]
    fn a_turn_without_a_final_answer_was_interrupted() {
        let asked = user("1", "", "ask");
        check(&[], &[], TurnStatus::Interrupted);
        check(std::slice::from_ref(&asked), &["ask"], TurnStatus::Interrupted);
        for stop in ["aborted", "toolUse", "length"] {
            let lines = [asked.clone(), assistant("2", "1", "part", stop)];
            check(&lines, &["ask", "part"], TurnStatus::Interrupted);
        }
    }

    #[test]
    fn a_cycle_of_parents_ends() {
        check(&[user("1", "2", "a"), user("2", "1", "b")], &["a", "b"], TurnStatus::Interrupted);
    }
}
