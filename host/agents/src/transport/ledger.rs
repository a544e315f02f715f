//! What one attempt at a call has used, across the processes that it runs on.

use std::sync::Arc;

use agentprism_core::agent::{CallObserver, Permission, PermissionRequest};
use agentprism_core::run::TokenUsage;
use parking_lot::Mutex;
use serde_json::Value;

pub struct Ledger {
    backend: String,
    label: String,
    observer: Arc<dyn CallObserver>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    session: Option<String>,
    /// Agents report a session's cost as a running total, which survives reopening it.
    session_cost: f64,
    has_tokens: bool,
}

impl Ledger {
    pub fn new(backend: String, label: String, observer: Arc<dyn CallObserver>) -> Self {
        Self { backend, label, observer, state: Mutex::default() }
    }

    /// The session to continue, if the task has been sent to one.
    pub fn session(&self) -> Option<String> {
        self.state.lock().session.clone()
    }

    pub(super) fn prompting(&self, session: &str) {
        let mut state = self.state.lock();
        if state.session.as_deref() != Some(session) {
            state.session = Some(session.to_owned());
            state.session_cost = 0.0;
        }
    }

    /// Takes the `cost` of a `usage_update`.
    pub(super) fn count_cost(&self, cost: &Value) {
        let Some(total) = cost["amount"].as_f64().filter(|total| *total >= 0.0) else { return };
        if cost["currency"] != "USD" {
            return self.warn(&format!("its cost is in {}, and is left out", cost["currency"]));
        }
        let earlier = std::mem::replace(&mut self.state.lock().session_cost, total);
        // A total that falls has started again from nothing.
        let cost = if total >= earlier { total - earlier } else { total };
        self.observer.used(TokenUsage { cost, ..TokenUsage::default() });
    }

    /// Takes the `usage` of a prompt's response.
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
        self.observer.used(TokenUsage { input, output, total, cache_read, cache_write, cost: 0.0 });
    }

    /// For an agent that reports no tokens, counts one for every four bytes.
    pub fn estimate_if_unreported(&self, bytes: impl FnOnce() -> usize) {
        if !self.state.lock().has_tokens {
            let total = bytes().div_ceil(4) as u64;
            self.observer.used(TokenUsage { total, ..TokenUsage::default() });
        }
    }

    pub(super) fn activity(&self, text: &str) {
        self.observer.activity(text);
    }

    /// The call is not named, so that a warning which every call gets is given once.
    pub fn warn(&self, message: &str) {
        self.observer.warn(&format!("backend \"{}\": {message}", self.backend));
    }

    pub(super) async fn permit(&self, title: &str, input: Option<Value>) -> Permission {
        let request =
            PermissionRequest { label: self.label.clone(), title: title.to_owned(), input };
        self.observer.permit(request).await
    }
}
