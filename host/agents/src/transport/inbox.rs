//! Receives one session's updates, and knows whether its agent is at work.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use agentprism_core::agent::Activity;
use agentprism_core::text;
use agentprism_sandbox::backend::{Cut, Notification, Transcript, Usage};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::turn::{Overflow, TurnOutput};
use super::{Follower, Ledger, Response, Rules};
use crate::secrets::{Ending, Secrets};

const LOADED_TURN_ENDED: &str = "_session/loaded_turn/ended";

/// The limit on a title in a warning or an error. Whoever decides on the request sees the full
/// title.
const MOST_TITLE_BYTES: usize = 500;

pub struct Inbox {
    /// The session's id, set once it is open.
    pub id: OnceLock<String>,
    /// Cancelled when the session has been wound down.
    pub released: CancellationToken,
    pub(super) ledger: Arc<Ledger>,
    pub(super) rules: Rules,
    secrets: Secrets,
    most_bytes: usize,
    state: Mutex<State>,
    phase: watch::Sender<Phase>,
    overflow: CancellationToken,
    /// Notified when a tool call begins or ends, or a request to the model is reported.
    stepped: Notify,
}

#[derive(Clone, Debug, PartialEq)]
enum Phase {
    Idle,
    Prompting,
    /// The agent is sending the history of a session that it loads.
    Replaying,
    /// The history has been replayed. `is_live` is set if the agent has sent content since, which
    /// shows that its last turn is still running.
    Loaded {
        is_live: bool,
    },
    /// The loaded turn has ended. This holds the params of the notification that said so.
    LoadedTurnEnded(Value),
}

struct State {
    turn: TurnOutput,
    /// The user's last message in a replay.
    asked: Option<String>,
    /// The end of the last message, kept from observers while it may be the start of a secret.
    withheld: Ending,
    withheld_thought: Ending,
    active_at: Instant,
    /// Whether a plugin has sent a prompt and has not yet returned, so it may still report usage.
    is_prompted: bool,
    follower: Option<Follower>,
    was_cancelled: bool,
    /// Cancelled to withdraw the agent's open requests. Each of those holds a clone, so the count
    /// shows whether any is waiting.
    questions: Arc<CancellationToken>,
}

impl State {
    fn cut_short(&mut self) {
        self.withheld.cut_short();
        self.withheld_thought.cut_short();
    }

    /// Whether the agent has a reason to be silent: it is in a tool call, or waits for the host.
    fn is_waiting(&self) -> bool {
        self.turn.is_in_tool() || Arc::strong_count(&self.questions) > 1
    }
}

impl Inbox {
    pub fn new(ledger: Arc<Ledger>, rules: Rules, secrets: Secrets, most_bytes: usize) -> Self {
        let (turn, asked, withheld, withheld_thought, questions) = Default::default();
        let (is_prompted, follower, was_cancelled) = Default::default();
        let active_at = Instant::now();
        let state = State {
            turn,
            asked,
            withheld,
            withheld_thought,
            active_at,
            is_prompted,
            follower,
            was_cancelled,
            questions,
        };
        let (id, released, overflow, stepped) = Default::default();
        let (state, phase) = (Mutex::new(state), watch::Sender::new(Phase::Idle));
        Self { id, released, ledger, rules, secrets, most_bytes, state, phase, overflow, stepped }
    }

    pub fn too_large(most_bytes: usize) -> Cut {
        let limit = text::bytes(most_bytes);
        Cut::Misbehaved(format!("the agent's answer is larger than {limit} (limits.result_bytes)"))
    }

    /// Resets the turn's state, and waits until the prompt may be sent.
    pub async fn begin_turn(&self, follower: Option<Follower>) {
        self.ledger.settle();
        self.ledger.prompting(self.id.get().map_or("", String::as_str)).await;
        let mut state = self.state.lock();
        (state.turn, state.questions) = Default::default();
        (state.active_at, state.is_prompted, state.follower) = (Instant::now(), true, follower);
        self.phase.send_replace(Phase::Prompting);
    }

    pub(super) fn end_turn(&self, response: &Response) {
        let used = response.as_ref().map_or_else(|error| error.data.as_ref(), Some);
        self.ledger.count_response(&used.unwrap_or(&Value::Null)["usage"]);
        self.withdraw_questions();
        let mut state = self.state.lock();
        if !response.as_ref().is_ok_and(|response| response["stopReason"] == "end_turn") {
            state.cut_short();
        }
        self.release_withheld(&mut state);
        drop(state);
        self.phase.send_replace(Phase::Idle);
        if !self.has_been_prompted() {
            self.ledger.settle();
        }
    }

    pub fn has_been_prompted(&self) -> bool {
        self.state.lock().is_prompted
    }

    /// Notes that the plugin has returned from `prompt`, or has been dropped.
    pub fn end_prompting(&self) {
        let mut state = self.state.lock();
        state.cut_short();
        self.release_withheld(&mut state);
        (state.is_prompted, state.follower, state.was_cancelled) = Default::default();
        if !self.is_in_turn() {
            self.ledger.settle();
        }
    }

    pub(super) fn note_cancelled(&self) {
        let mut state = self.state.lock();
        state.was_cancelled = state.is_prompted;
        state.questions.cancel();
    }

    pub fn was_cancelled(&self) -> bool {
        self.state.lock().was_cancelled
    }

    pub fn count_report(&self, so_far: Vec<Usage>, is_partial: bool) {
        let mut state = self.state.lock();
        state.active_at = Instant::now();
        if self.ledger.count_report(so_far, is_partial) {
            state.turn.pace.note_request(Instant::now());
            self.stepped.notify_waiters();
        }
    }

    /// Waits for a moment at which cancelling the turn would waste little work. `Pace` picks it.
    pub async fn good_time_to_stop(&self) {
        let mark = self.with_turn(|turn| turn.pace.mark(Instant::now()));
        loop {
            let stepped = self.stepped.notified();
            let due = self.with_turn(|turn| turn.pace.time_to_cancel(mark, turn.ends_in_message()));
            if due <= Instant::now() || tokio::time::timeout_at(due, stepped).await.is_err() {
                return;
            }
        }
    }

    pub fn lost_messages(&self) -> u32 {
        let turn = &self.state.lock().turn;
        turn.messages_begun.saturating_sub(turn.messages.len() as u32)
    }

    pub fn is_in_turn(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Prompting | Phase::Loaded { is_live: true })
    }

    pub(super) async fn turn_ended(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase != Phase::Prompting).await;
    }

    pub(super) async fn unless_overflowing<T>(
        &self,
        turn: impl Future<Output = Result<T, Cut>>,
    ) -> Result<T, Cut> {
        let result = self.overflow.run_until_cancelled(turn).await;
        let result = result.filter(|_| !self.overflow.is_cancelled());
        result.unwrap_or_else(|| Err(Self::too_large(self.most_bytes)))
    }

    /// Completes once the agent has been silent for `limit` during a turn. Time in a tool call, or
    /// waiting for the host's answer, does not count.
    pub async fn stalled(&self, limit: Duration) {
        loop {
            let silence = {
                let state = self.state.lock();
                let is_due = !state.is_waiting() && *self.phase.borrow() == Phase::Prompting;
                if is_due { state.active_at.elapsed() } else { Duration::ZERO }
            };
            match limit.checked_sub(silence).filter(|left| !left.is_zero()) {
                Some(left) => tokio::time::sleep(left).await,
                None => return,
            }
        }
    }

    /// Waits for the answer to one of the agent's requests. Returns `None` if it is withdrawn
    /// first.
    pub(super) async fn answering<T>(&self, answer: impl Future<Output = T>) -> Option<T> {
        let withdrawn = CancellationToken::clone(&self.state.lock().questions);
        self.serving(withdrawn.run_until_cancelled(answer)).await
    }

    /// Runs `work` for the agent, which does not count as stalled meanwhile.
    pub(super) async fn serving<T>(&self, work: impl Future<Output = T>) -> T {
        let _waiting = self.state.lock().questions.clone();
        let result = work.await;
        self.state.lock().active_at = Instant::now();
        result
    }

    /// Until the next turn, the agent's requests are answered as cancelled.
    fn withdraw_questions(&self) {
        self.state.lock().questions.cancel();
    }

    pub(super) fn with_turn<T>(&self, act: impl FnOnce(&mut TurnOutput) -> T) -> T {
        act(&mut self.state.lock().turn)
    }

    pub(super) fn receive(&self, method: String, params: Value) {
        let update = &params["update"];
        let kind = update["sessionUpdate"].as_str().filter(|_| method == "session/update");
        let phase = self.phase.borrow().clone();
        let mut state = self.state.lock();
        state.active_at = Instant::now();
        let is_content = kind.is_some_and(|k| k.starts_with("agent_") || k.starts_with("tool_"));
        if is_content && phase == (Phase::Loaded { is_live: false }) {
            self.phase.send_replace(Phase::Loaded { is_live: true });
        }
        if phase == Phase::Prompting {
            if is_content {
                self.ledger.note_at_work();
            }
            let begun = state.turn.messages_begun;
            match state.follower.as_ref().map(|follower| follower.offer(&method, &params, begun)) {
                Some(Err(Overflow)) => return self.overflow.cancel(),
                Some(Ok(false)) => return,
                Some(Ok(true)) | None => {}
            }
        }
        let report = |update: &Value, activity| {
            if phase != Phase::Replaying {
                self.ledger.updated(update);
                self.ledger.activity(activity);
            }
        };
        let kept = match kind {
            Some("usage_update") => {
                if self.ledger.count_cost(&update["cost"]) {
                    state.turn.pace.note_request(Instant::now());
                    self.stepped.notify_waiters();
                }
                if !state.is_prompted && phase != Phase::Prompting {
                    self.ledger.settle();
                }
                return;
            }
            Some("notice") if update["severity"] != "info" && phase != Phase::Replaying => {
                let parts = ["title", "description"].map(|field| update[field].as_str());
                return self.warn(&parts.into_iter().flatten().collect::<Vec<_>>().join(": "));
            }
            _ if phase == Phase::Idle || self.overflow.is_cancelled() => return,
            None if method == LOADED_TURN_ENDED && phase != Phase::Prompting => {
                self.release_withheld(&mut state);
                self.phase.send_replace(Phase::LoadedTurnEnded(params));
                return;
            }
            Some("user_message_chunk") if phase == Phase::Replaying => {
                let goes_on = std::mem::take(&mut state.turn).messages.is_empty();
                let start =
                    state.asked.take().filter(|text| goes_on && text.len() < self.most_bytes);
                let text = update["content"]["text"].as_str().unwrap_or_default();
                state.asked = Some(start.unwrap_or_default() + text);
                return;
            }
            Some("agent_message_chunk") => {
                let Some(text) = update["content"]["text"].as_str() else { return };
                let added = state.turn.add_text(text, &update["messageId"], self.most_bytes);
                let starts_message = matches!(added, Ok(true));
                if starts_message {
                    self.release_withheld(&mut state);
                }
                let chunk = self.secrets.pass_on(&mut state.withheld, text);
                if phase != Phase::Replaying {
                    self.ledger.note_said(text, starts_message);
                    self.ledger.activity(Activity::Text { chunk: &chunk, starts_message });
                }
                added.map(drop)
            }
            Some(kind @ ("tool_call" | "tool_call_update")) => {
                let is_new = kind == "tool_call";
                if is_new {
                    self.release_withheld(&mut state);
                }
                state.turn.note_tool(update, is_new);
                self.stepped.notify_waiters();
                let title = update["title"].as_str();
                return report(
                    update,
                    title.map_or(Activity::Other, |title| Activity::Tool { title, is_new }),
                );
            }
            Some("session_info_update") | None => {
                let notification = Notification { method, params: params.to_string() };
                state.turn.add_notification(notification, self.most_bytes)
            }
            Some("agent_thought_chunk") if let Some(text) = update["content"]["text"].as_str() => {
                let mut update = update.clone();
                update["content"]["text"] =
                    self.secrets.pass_on(&mut state.withheld_thought, text).into();
                return report(&update, Activity::Other);
            }
            Some(_) => return report(update, Activity::Other),
        };
        if let Err(Overflow) = kept {
            self.overflow.cancel();
        }
    }

    /// Gives observers the text that was held back, now that its thought or message has ended. A
    /// replayed history is not news, so its text is dropped.
    fn release_withheld(&self, state: &mut State) {
        let (thought, chunk) = (state.withheld_thought.release(), state.withheld.release());
        if self.is_replaying() {
            return;
        }
        if !thought.is_empty() {
            let content = json!({"type": "text", "text": thought});
            let update = json!({"sessionUpdate": "agent_thought_chunk", "content": content});
            self.ledger.updated(&update);
            self.ledger.activity(Activity::Other);
        }
        if !chunk.is_empty() {
            self.ledger.activity(Activity::Text { chunk, starts_message: false });
        }
    }

    pub fn take_transcript(&self) -> Transcript {
        let turn = &mut self.state.lock().turn;
        let messages = std::mem::take(&mut turn.messages).into_iter();
        Transcript {
            messages: messages.map(|message| self.secrets.hide(message)).collect(),
            notifications: std::mem::take(&mut turn.notifications).into(),
            last_tool: turn.last_tool.take().map(|(_, tool)| Value::Object(tool).to_string()),
        }
    }

    pub fn note_denied(&self, title: &str) {
        let title = text::truncate(title, MOST_TITLE_BYTES).into_owned();
        self.ledger.denied(&title);
        self.with_turn(|turn| (turn.denied, turn.has_spoken_since_denial) = (Some(title), false));
    }

    /// What was last denied in the latest turn, and whether the agent has spoken since.
    pub fn denied(&self) -> Option<(String, bool)> {
        let turn = &self.state.lock().turn;
        Some((turn.denied.clone()?, turn.has_spoken_since_denial))
    }

    pub fn warn(&self, message: &str) {
        self.ledger.warn(message);
    }
}

/// Methods that follow the last turn of a loaded session.
impl Inbox {
    pub fn expect_replay(&self) {
        self.phase.send_replace(Phase::Replaying);
    }

    pub(super) fn is_replaying(&self) -> bool {
        *self.phase.borrow() == Phase::Replaying
    }

    pub(super) fn end_replay(&self) {
        if self.is_replaying() {
            self.release_withheld(&mut self.state.lock());
            self.phase.send_replace(Phase::Loaded { is_live: false });
        }
    }

    /// Whether the session was loaded, and has not been prompted since.
    pub fn is_as_loaded(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Loaded { .. } | Phase::LoadedTurnEnded(_))
    }

    /// Waits until the agent sends more of the loaded turn, or says that it has ended.
    pub async fn loaded_turn_moves(&self) {
        let is_still = |phase: &Phase| *phase == Phase::Loaded { is_live: false };
        let _ = self.phase.subscribe().wait_for(|phase| !is_still(phase)).await;
    }

    /// Waits for the loaded turn to end. Returns what the agent said about the end, or null if a
    /// new prompt comes first.
    pub async fn loaded_turn_ends(&self) -> Value {
        let mut phase = self.phase.subscribe();
        let phase = phase.wait_for(|phase| !matches!(phase, Phase::Loaded { .. })).await;
        match phase.as_deref() {
            Ok(Phase::LoadedTurnEnded(params)) => params.clone(),
            _ => Value::Null,
        }
    }

    /// Whether the agent has sent nothing for `limit`. If it `says_running`, then a tool call or a
    /// request to the host explains its silence, as in any other turn.
    pub fn has_loaded_turn_stalled(&self, limit: Duration, says_running: bool) -> bool {
        let state = self.state.lock();
        state.active_at.elapsed() >= limit && !(says_running && state.is_waiting())
    }

    pub fn was_last_asked(&self, task: &str) -> bool {
        self.state.lock().asked.as_ref().is_some_and(|asked| asked.contains(task))
    }

    /// The message that the history ends in, if it ends in one that answers the user.
    pub fn closing_message(&self) -> Option<String> {
        let state = self.state.lock();
        let message = state.turn.closing_message().filter(|_| state.asked.is_some());
        message.map(|message| self.secrets.hide(message.to_owned()))
    }
}
