//! What one attempt at a call has used, across the processes that it runs on.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{Activity, CallObserver, PermissionResolver, SessionRef};
use agentprism_core::run::TokenUsage;
use parking_lot::Mutex;
use serde_json::Value;

pub struct Ledger {
    backend: String,
    label: String,
    observer: Arc<dyn CallObserver>,
    state: Mutex<State>,
}

struct State {
    session: Option<SessionRef>,
    /// Whether this attempt has prompted that session.
    has_begun: bool,
    has_tokens: bool,
    tool_calls: usize,
}

impl Ledger {
    pub fn new(
        backend: String,
        label: String,
        earlier: Option<SessionRef>,
        observer: Arc<dyn CallObserver>,
    ) -> Self {
        let state = State { session: earlier, has_begun: false, has_tokens: false, tool_calls: 0 };
        Self { backend, label, observer, state: Mutex::new(state) }
    }

    /// The session to continue, if the task may have been sent to one.
    pub fn session(&self) -> Option<SessionRef> {
        self.state.lock().session.clone()
    }

    /// The session is about to be given another task.
    pub fn new_task(&self) {
        self.state.lock().session.iter_mut().for_each(|session| session.has_task = false);
    }

    /// Returns when a prompt may be sent to this session.
    pub(super) async fn prompting(&self, id: &str) {
        let earlier = self.session().filter(|session| session.id == id);
        if earlier.is_none() || !self.state.lock().has_begun {
            let continued = earlier.is_some();
            let session =
                earlier.unwrap_or(SessionRef { id: id.to_owned(), cost: 0.0, has_task: false });
            self.observer.begin(session.clone(), continued).await;
            let mut state = self.state.lock();
            (state.session, state.has_begun) = (Some(session), true);
        }
        self.observer.activity(Activity::Turn);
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
        self.observer.used(TokenUsage { cost, ..TokenUsage::default() }, Some(session.clone()));
    }

    /// Takes the `usage` of a prompt's response, or of its error.
    pub(super) fn count_turn(&self, usage: &Value) {
        if !usage.is_object() {
            return;
        }
        self.state.lock().has_tokens = true;
        let parts = ["inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens"];
        let parts = parts.map(|field| usage[field].as_u64().unwrap_or(0));
        let total =
            usage["totalTokens"].as_u64().unwrap_or(parts.into_iter().fold(0, u64::saturating_add));
        let [input, output, cache_read, cache_write] = parts;
        self.observer
            .used(TokenUsage { input, output, total, cache_read, cache_write, cost: 0.0 }, None);
    }

    /// For an agent that reports no tokens, counts one for every four bytes.
    pub fn estimate_if_unreported(&self, bytes: impl FnOnce() -> usize) {
        if !self.state.lock().has_tokens {
            let total = bytes().div_ceil(4) as u64;
            self.observer.used(TokenUsage { total, ..TokenUsage::default() }, None);
        }
    }

    /// An agent that speaks or uses a tool has its task.
    pub(super) fn activity(&self, activity: Activity) {
        self.state.lock().tool_calls +=
            usize::from(matches!(activity, Activity::Tool { is_new: true, .. }));
        if !matches!(activity, Activity::Other)
            && let Some(session) = self.state.lock().session.as_mut().filter(|s| !s.has_task)
        {
            session.has_task = true;
            self.observer.used(TokenUsage::default(), Some(session.clone()));
        }
        self.observer.activity(activity);
    }

    pub(super) fn updated(&self, update: &Value) {
        self.observer.updated(update);
    }

    pub fn tool_calls(&self) -> usize {
        self.state.lock().tool_calls
    }

    pub async fn back_off(&self, delay: Duration, cause: &str) {
        self.warn(&format!("waiting to try again, after: {cause}"));
        self.observer.back_off(delay).await;
    }

    /// The call is not named, so that a warning which every call gets is given once.
    pub fn warn(&self, message: &str) {
        self.observer.warn(&format!("backend \"{}\": {message}", self.backend));
    }

    pub fn resolver(&self) -> &dyn PermissionResolver {
        self.observer.resolver()
    }

    pub(super) fn denied(&self, title: &str) {
        self.observer.warn(&format!("\"{}\" was denied permission for: {title}", self.label));
    }
}
