//! What a session's agent has used and said, across the processes that it runs on. All that the
//! agent does reaches the current turn's observer through here.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::MOST_OUTPUT_BYTES;
use agentprism_core::agent::{Activity, CallObserver, Opening, SessionRef};
use agentprism_core::run::TokenUsage;
use parking_lot::Mutex;
use serde_json::Value;

pub struct Ledger {
    backend: String,
    /// The label and the observer of the latest turn.
    turn: Mutex<(String, Arc<dyn CallObserver>)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    session: Option<SessionRef>,
    /// The running total of cost that a fork takes over from its parent.
    copied_cost: f64,
    /// Whether the latest turn has prompted the session.
    has_begun: bool,
    tool_calls: usize,
    said: String,
}

impl Ledger {
    pub fn new(
        backend: String,
        label: String,
        opening: &Opening,
        observer: Arc<dyn CallObserver>,
    ) -> Self {
        let state = match opening {
            Opening::Fresh => State::default(),
            Opening::Fork(parent) => State { copied_cost: parent.cost, ..State::default() },
            Opening::Resume(session)
            | Opening::Load(session)
            | Opening::Continue { session, .. } => {
                State { session: Some(session.clone()), ..State::default() }
            }
        };
        Self { backend, turn: Mutex::new((label, observer)), state: Mutex::new(state) }
    }

    /// The session, once it has been prompted or if it was opened again.
    pub fn session(&self) -> Option<SessionRef> {
        self.state.lock().session.clone()
    }

    pub fn label(&self) -> String {
        self.turn.lock().0.clone()
    }

    pub fn observer(&self) -> Arc<dyn CallObserver> {
        self.turn.lock().1.clone()
    }

    /// A turn that `is_continued` may have had its task from an earlier process.
    pub fn begin_turn(&self, label: &str, observer: Arc<dyn CallObserver>, is_continued: bool) {
        *self.turn.lock() = (label.to_owned(), observer);
        let mut state = self.state.lock();
        (state.has_begun, state.said) = Default::default();
        state.session.iter_mut().for_each(|session| session.has_task &= is_continued);
    }

    pub fn has_begun(&self) -> bool {
        self.state.lock().has_begun
    }

    /// Returns when a prompt may be sent to this session.
    pub(super) async fn prompting(&self, id: &str) {
        let earlier = self.session().filter(|session| session.id == id);
        if earlier.is_none() || !self.has_begun() {
            let cost = self.state.lock().copied_cost;
            let session = earlier.unwrap_or(SessionRef { cost, ..id.into() });
            self.observer().begin(session.clone()).await;
            let mut state = self.state.lock();
            (state.session, state.has_begun) = (Some(session), true);
        }
        self.observer().activity(Activity::Turn);
    }

    pub fn note_said(&self, text: &str, starts_message: bool) {
        let said = &mut self.state.lock().said;
        if said.len() <= MOST_OUTPUT_BYTES {
            if starts_message && !said.is_empty() {
                said.push_str("\n\n");
            }
            said.push_str(&text[..text.ceil_char_boundary(MOST_OUTPUT_BYTES + 1)]);
        }
    }

    /// In the latest turn, with no secret hidden.
    pub fn said(&self) -> String {
        self.state.lock().said.clone()
    }

    /// Takes the `cost` of a `usage_update`.
    pub(super) fn count_cost(&self, cost: &Value) {
        let Some(total) = cost["amount"].as_f64().filter(|total| *total >= 0.0) else { return };
        if cost["currency"] != "USD" {
            return self.warn(&format!("its cost is in {}, and is left out", cost["currency"]));
        }
        let mut state = self.state.lock();
        let has_begun = state.has_begun;
        // Before the first prompt, a reopened session may be replaying old totals.
        let Some(session) = state.session.as_mut().filter(|_| has_begun) else { return };
        let earlier = std::mem::replace(&mut session.cost, total);
        // A total that falls has started again from nothing.
        let cost = if total >= earlier { total - earlier } else { total };
        self.observer().used(TokenUsage { cost, ..TokenUsage::default() }, Some(session.clone()));
    }

    /// Takes the `usage` of a prompt's response, or of its error.
    pub(super) fn count_turn(&self, usage: &Value) {
        if !usage.is_object() {
            return;
        }
        let parts = ["inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens"];
        let parts = parts.map(|field| usage[field].as_u64().unwrap_or(0));
        let total =
            usage["totalTokens"].as_u64().unwrap_or(parts.into_iter().fold(0, u64::saturating_add));
        let [input, output, cache_read, cache_write] = parts;
        self.observer()
            .used(TokenUsage { input, output, total, cache_read, cache_write, cost: 0.0 }, None);
    }

    /// An agent that speaks or uses a tool has its task.
    pub(super) fn activity(&self, activity: Activity) {
        self.state.lock().tool_calls +=
            usize::from(matches!(activity, Activity::Tool { is_new: true, .. }));
        if !matches!(activity, Activity::Other)
            && let Some(session) = self.state.lock().session.as_mut().filter(|s| !s.has_task)
        {
            session.has_task = true;
            self.observer().used(TokenUsage::default(), Some(session.clone()));
        }
        self.observer().activity(activity);
    }

    pub(super) fn updated(&self, update: &Value) {
        self.observer().updated(update);
    }

    pub fn tool_calls(&self) -> usize {
        self.state.lock().tool_calls
    }

    pub async fn back_off(&self, delay: Duration, cause: &str) {
        self.warn(&format!("waiting to try again, after: {cause}"));
        self.observer().back_off(delay).await;
    }

    /// The call is not named, so that a warning which every call gets is given once.
    pub fn warn(&self, message: &str) {
        self.observer().warn(&format!("backend \"{}\": {message}", self.backend));
    }

    pub(super) fn denied(&self, title: &str) {
        self.observer().warn(&format!("\"{}\" was denied permission for: {title}", self.label()));
    }
}
