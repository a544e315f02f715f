//! Collects what an agent sends during one session's turn, within a bound.

use std::collections::VecDeque;
use std::sync::Arc;

use agentprism_core::agent::{Activity, Permission};
use agentprism_core::text;
use agentprism_sandbox::backend::{Cut, Notification, Transcript};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Ledger, Response};

/// Of the messages and of the notifications, only the latest are kept.
const MOST_KEPT: usize = 256;
const MOST_TITLE_BYTES: usize = 500;

pub struct Inbox {
    ledger: Arc<Ledger>,
    most_bytes: usize,
    turn: Mutex<Turn>,
    overflow: CancellationToken,
    closed: CancellationToken,
}

#[derive(Default)]
struct Turn {
    running: bool,
    messages: VecDeque<String>,
    /// The id of the last message while it may still grow. Agents need not give ids.
    growing: Option<Value>,
    notifications: VecDeque<Notification>,
    last_tool: Option<String>,
    denied: Option<String>,
}

impl Inbox {
    pub fn new(ledger: Arc<Ledger>, most_bytes: usize) -> Self {
        let (overflow, closed) = Default::default();
        Self { ledger, most_bytes, turn: Mutex::default(), overflow, closed }
    }

    pub fn too_large(most_bytes: usize) -> Cut {
        let limit = text::bytes(most_bytes);
        Cut::Misbehaved(format!("the agent's answer is larger than {limit} (limits.result_bytes)"))
    }

    /// Collects while `prompt` runs.
    pub async fn turn(
        &self,
        session: &str,
        prompt: impl Future<Output = Result<Response, Cut>>,
    ) -> Result<Response, Cut> {
        self.ledger.prompting(session).await;
        *self.turn.lock() = Turn { running: true, ..Turn::default() };
        let response = self.overflow.run_until_cancelled(prompt).await;
        let response = response.ok_or_else(|| Self::too_large(self.most_bytes))??;
        self.turn.lock().running = false;
        if let Ok(response) = &response {
            self.ledger.count_turn(&response["usage"]);
        }
        if self.overflow.is_cancelled() {
            Err(Self::too_large(self.most_bytes))
        } else {
            Ok(response)
        }
    }

    pub(super) fn receive(&self, method: String, params: Value) {
        let mut turn = self.turn.lock();
        let update = &params["update"];
        match update["sessionUpdate"].as_str().filter(|_| method == "session/update") {
            Some("usage_update") => self.ledger.count_cost(&update["cost"]),
            Some("notice") if update["severity"] != "info" => {
                let parts = ["title", "description"].map(|field| update[field].as_str());
                self.warn(&parts.into_iter().flatten().collect::<Vec<_>>().join(": "));
            }
            _ if !turn.running || self.overflow.is_cancelled() => {}
            Some("agent_message_chunk") => self.add_text(&mut turn, update),
            Some("tool_call") => {
                turn.growing = None;
                self.note_tool(&mut turn, update, true);
            }
            Some("tool_call_update") => self.note_tool(&mut turn, update, false),
            Some("session_info_update") | None => {
                turn.notifications.push_back(Notification { method, params: params.to_string() });
                self.trim(&mut turn.notifications, |kept| kept.method.len() + kept.params.len());
            }
            Some(_) => {}
        }
    }

    fn add_text(&self, turn: &mut Turn, update: &Value) {
        let Some(text) = update["content"]["text"].as_str() else { return };
        let id = &update["messageId"];
        let continues = turn.growing.as_ref().is_some_and(|last| id.is_null() || id == last);
        match turn.messages.back_mut().filter(|_| continues) {
            Some(message) => message.push_str(text),
            None => {
                turn.messages.push_back(text.to_owned());
                turn.growing = Some(id.clone());
            }
        }
        self.trim(&mut turn.messages, String::len);
        self.ledger.activity(Activity::Text { chunk: text, starts_message: !continues });
    }

    fn note_tool(&self, turn: &mut Turn, update: &Value, is_new: bool) {
        if let Some(title) = update["title"].as_str() {
            self.ledger.activity(Activity::Tool { title, is_new });
            turn.last_tool = Some(text::truncate(title, MOST_TITLE_BYTES).into_owned());
        }
    }

    /// Drops the oldest items to fit. If the newest alone does not, the turn fails.
    fn trim<T>(&self, items: &mut VecDeque<T>, size: impl Fn(&T) -> usize) {
        let mut total: usize = items.iter().map(&size).sum();
        while total > self.most_bytes || items.len() > MOST_KEPT {
            total -= items.pop_front().map_or(0, |item| size(&item));
        }
        if items.is_empty() {
            self.overflow.cancel();
        }
    }

    pub fn take_transcript(&self) -> Transcript {
        let mut turn = self.turn.lock();
        Transcript {
            messages: std::mem::take(&mut turn.messages).into(),
            notifications: std::mem::take(&mut turn.notifications).into(),
        }
    }

    /// Returns nothing if the session closes first.
    pub(super) async fn permit(
        &self,
        title: Option<String>,
        input: Option<Value>,
    ) -> Option<Permission> {
        let title = title.or_else(|| self.turn.lock().last_tool.clone());
        let title = title.unwrap_or_else(|| "a tool".to_owned());
        let permission = self.closed.run_until_cancelled(self.ledger.permit(&title, input)).await?;
        if permission == Permission::Deny {
            self.turn.lock().denied = Some(text::truncate(&title, MOST_TITLE_BYTES).into_owned());
        }
        Some(permission)
    }

    /// What was last denied in the latest turn.
    pub fn denied(&self) -> Option<String> {
        self.turn.lock().denied.clone()
    }

    pub fn warn(&self, message: &str) {
        self.ledger.warn(message);
    }

    pub(super) fn is_in_turn(&self) -> bool {
        self.turn.lock().running
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }
}
