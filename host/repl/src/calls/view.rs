//! What `agents()` and `workspace()` show of the calls.

use std::collections::BTreeMap;

use agentprism_core::agent::Prompt;
use serde::Serialize;

const MOST_TASK_CHARS: usize = 200;

#[derive(Serialize)]
pub struct Overview {
    /// One row for each call that opened a session and for each later turn that has not ended, by
    /// call id.
    pub sessions: BTreeMap<String, Row>,
    pub diagnostics: Diagnostics,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub call_id: String,
    pub model_spec: String,
    pub task: String,
    pub state: Phase,
    pub supports_steering: bool,
    pub queued_turns: usize,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Queued,
    Opening,
    Running,
    Idle,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnostics {
    reconcile: BTreeMap<Recovery, Vec<String>>,
    drain_error: Option<String>,
    pub children_closed: bool,
}

/// What became of a call that an earlier owner left open.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Recovery {
    SettledFromStore,
    Reattached,
    Reissued,
    FailedLost,
    RequeuedCheckpoints,
    LeftPending,
}

impl Overview {
    pub fn new(drain_error: Option<String>) -> Self {
        use Recovery::*;
        let lists =
            [SettledFromStore, Reattached, Reissued, FailedLost, RequeuedCheckpoints, LeftPending];
        let reconcile = lists.map(|how| (how, Vec::new())).into();
        let diagnostics = Diagnostics { reconcile, drain_error, children_closed: true };
        Self { sessions: BTreeMap::new(), diagnostics }
    }

    /// Lists the call under `how`, and removes it from the other lists.
    pub fn recovered(&mut self, name: &str, how: Recovery) {
        let lists = &mut self.diagnostics.reconcile;
        lists.values_mut().for_each(|list| list.retain(|listed| listed != name));
        lists.entry(how).or_default().push(name.to_owned());
    }
}

pub fn summary(prompt: &Prompt) -> String {
    match prompt.text.char_indices().nth(MOST_TASK_CHARS) {
        Some((end, _)) => format!("{}…", &prompt.text[..end]),
        None => prompt.text.clone(),
    }
}
