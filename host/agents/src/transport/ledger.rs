//! What a session's agent has used and said, across the processes that it runs on. All that the
//! agent does reaches the current turn's observer through here.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::MOST_OUTPUT_BYTES;
use agentprism_core::agent::{Activity, CallObserver, Opening, Pricing, SessionRef};
use agentprism_sandbox::backend::Usage;
use parking_lot::Mutex;
use serde_json::Value;

use super::account::{Account, Tariff};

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
    tariff: Tariff,
    /// The usage of the latest prompt, until it is settled.
    account: Account,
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

    /// Starts a new turn. Only a turn that `is_continued` can already have given the session its
    /// task, in an earlier execution.
    pub fn begin_turn(&self, label: &str, observer: Arc<dyn CallObserver>, is_continued: bool) {
        *self.turn.lock() = (label.to_owned(), observer);
        let mut state = self.state.lock();
        (state.has_begun, state.said) = Default::default();
        state.session.iter_mut().for_each(|session| session.has_task &= is_continued);
    }

    pub fn has_begun(&self) -> bool {
        self.state.lock().has_begun
    }

    /// Has the observer store the session, if this turn has not done so yet. The prompt may be sent
    /// once this returns.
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

    /// What the agent said in the latest turn. Secrets in it are not yet hidden.
    pub fn said(&self) -> String {
        self.state.lock().said.clone()
    }

    pub fn set_tariff(&self, tariff: Tariff) {
        self.state.lock().tariff = tariff;
    }

    pub fn pricing(&self) -> Pricing {
        self.state.lock().tariff.pricing()
    }

    /// Takes the `cost` of a `usage_update`. Returns whether it shows another request to the model.
    pub(super) fn count_cost(&self, cost: &Value) -> bool {
        let Some(total) = cost["amount"].as_f64().filter(|total| *total >= 0.0) else {
            return false;
        };
        if cost["currency"] != "USD" {
            self.warn(&format!("its cost is in {}, and is left out", cost["currency"]));
            return false;
        }
        let mut state = self.state.lock();
        let has_begun = state.has_begun;
        // Before the first prompt, a reopened session may be replaying old totals.
        let Some(session) = state.session.as_mut().filter(|_| has_begun) else { return false };
        let earlier = std::mem::replace(&mut session.cost, total);
        self.observer().session_changed(session.clone());
        // If the total has fallen, the agent has restarted its count from zero.
        let is_request =
            state.account.count_cost(if total >= earlier { total - earlier } else { total });
        self.show(&state);
        is_request
    }

    /// Takes the `usage` of a prompt's response, or of its error.
    pub(super) fn count_response(&self, usage: &Value) {
        let mut state = self.state.lock();
        state.account.count_response(usage);
        self.show(&state);
    }

    /// Takes a plugin's figures. Returns whether they show another request to the model.
    pub(super) fn count_report(&self, so_far: Vec<Usage>, is_partial: bool) -> bool {
        let mut state = self.state.lock();
        let is_request = state.account.count_report(so_far, is_partial);
        self.show(&state);
        is_request
    }

    fn show(&self, state: &State) {
        self.observer().using(&state.account.spend(&state.tariff, false));
    }

    /// Reports the latest prompt's usage as final.
    pub(super) fn settle(&self) {
        let mut state = self.state.lock();
        let spend = std::mem::take(&mut state.account).spend(&state.tariff, true);
        if !spend.models().is_empty() {
            self.observer().used(&spend);
        }
    }

    pub(super) fn note_at_work(&self) {
        self.state.lock().account.is_unfinished = true;
    }

    /// Passes activity to the observer. Text or a tool call also proves that the agent has its
    /// task.
    pub(super) fn activity(&self, activity: Activity) {
        self.state.lock().tool_calls +=
            usize::from(matches!(activity, Activity::Tool { is_new: true, .. }));
        if !matches!(activity, Activity::Other)
            && let Some(session) = self.state.lock().session.as_mut().filter(|s| !s.has_task)
        {
            session.has_task = true;
            self.observer().session_changed(session.clone());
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
