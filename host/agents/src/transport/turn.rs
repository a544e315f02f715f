//! What an agent has sent during one turn, within a bound.

use std::collections::{HashMap, VecDeque};

use agentprism_sandbox::backend::Notification;
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::pace::Pace;

/// The limit on the messages, the notifications and the open tool calls that are kept.
const MOST_KEPT: usize = 256;
const TOOL_FIELDS: [&str; 6] = ["name", "title", "kind", "status", "rawInput", "_meta"];

#[derive(Default)]
pub struct TurnOutput {
    pub messages: VecDeque<String>,
    /// The id of the last message while it may still grow. Agents need not give ids.
    growing: Option<Value>,
    pub notifications: VecDeque<Notification>,
    /// The id of the latest tool call, and what is known of it.
    pub last_tool: Option<(String, Map<String, Value>)>,
    /// The tool calls that have not ended. Only the latest keeps a large input.
    open_tools: HashMap<String, Map<String, Value>>,
    /// The title of the last request that was denied.
    pub denied: Option<String>,
    pub has_spoken_since_denial: bool,
    /// How many messages have begun, including those that were dropped.
    pub messages_begun: u32,
    pub pace: Pace,
}

/// The newest item alone is larger than the bound.
pub struct Overflow;

impl TurnOutput {
    /// Adds a chunk of text. Returns whether it starts a new message.
    pub fn add_text(
        &mut self,
        text: &str,
        id: &Value,
        most_bytes: usize,
    ) -> Result<bool, Overflow> {
        self.has_spoken_since_denial |= !text.trim().is_empty();
        self.pace.note_text();
        let continues = self.growing.as_ref().is_some_and(|last| id.is_null() || id == last);
        match self.messages.back_mut().filter(|_| continues) {
            Some(message) => message.push_str(text),
            None => {
                self.messages.push_back(text.to_owned());
                self.growing = Some(id.clone());
                self.messages_begun = self.messages_begun.saturating_add(1);
            }
        }
        trim(&mut self.messages, most_bytes, String::len).map(|()| !continues)
    }

    pub fn add_notification(
        &mut self,
        notification: Notification,
        most_bytes: usize,
    ) -> Result<(), Overflow> {
        self.notifications.push_back(notification);
        trim(&mut self.notifications, most_bytes, |kept| kept.method.len() + kept.params.len())
    }

    /// Takes a `tool_call` or a `tool_call_update`.
    pub fn note_tool(&mut self, update: &Value, is_new: bool) {
        const MOST_INPUT_BYTES: usize = 16 << 10;
        let id = update["toolCallId"].as_str().unwrap_or_default();
        let given = TOOL_FIELDS.iter().filter(|field| !update[**field].is_null());
        let mut given: Map<_, _> = given.map(|&f| (f.to_owned(), update[f].clone())).collect();
        if is_new {
            self.growing = None;
            self.last_tool = Some((id.to_owned(), Map::new()));
        }
        if let Some((_, known)) = self.last_tool.as_mut().filter(|(last, _)| last == id) {
            known.extend(given.clone());
        }
        if matches!(update["status"].as_str(), Some("completed" | "failed")) {
            self.open_tools.remove(id);
        } else if self.open_tools.contains_key(id) || (is_new && self.open_tools.len() < MOST_KEPT)
        {
            given
                .values_mut()
                .filter(|value| value.to_string().len() > MOST_INPUT_BYTES)
                .for_each(|large| *large = Value::Null);
            self.open_tools.entry(id.to_owned()).or_default().extend(given);
        }
        self.pace.note_tools(self.is_in_tool(), Instant::now());
    }

    pub fn tool(&self, id: &str) -> Map<String, Value> {
        let last = self.last_tool.as_ref().filter(|(last, _)| last == id).map(|(_, known)| known);
        last.or(self.open_tools.get(id)).cloned().unwrap_or_default()
    }

    /// Whether a tool is running. A pending call with an empty input does not count, because agents
    /// announce a call while the model is still writing its input.
    pub fn is_in_tool(&self) -> bool {
        let is_unwritten = |tool: &Map<String, Value>| {
            tool.get("status").is_some_and(|status| status == "pending")
                && tool.get("rawInput").and_then(Value::as_object).is_some_and(Map::is_empty)
        };
        !self.open_tools.values().all(is_unwritten)
    }

    pub fn ends_in_message(&self) -> bool {
        self.growing.is_some()
    }

    /// The last thing that the agent sent, if that was a message.
    pub fn closing_message(&self) -> Option<&str> {
        self.messages.back().filter(|_| self.growing.is_some()).map(String::as_str)
    }
}

/// Drops the oldest items to fit.
fn trim<T>(
    items: &mut VecDeque<T>,
    most_bytes: usize,
    size: impl Fn(&T) -> usize,
) -> Result<(), Overflow> {
    let mut total: usize = items.iter().map(&size).sum();
    while total > most_bytes || items.len() > MOST_KEPT {
        total -= items.pop_front().map_or(0, |item| size(&item));
    }
    if items.is_empty() { Err(Overflow) } else { Ok(()) }
}
