//! Stands between a dry run and the mock agent, and notes what the script asks for.

use std::collections::HashSet;
use std::sync::Arc;

use agentprism_agents::MockAnswers;
use agentprism_core::WorkflowError;
use agentprism_core::agent::{
    AgentHost, AgentSession, CallError, CallObserver, SessionPlan, Setup, TurnRequest,
};
use agentprism_core::checkpoint::{Checkpoint, CheckpointHandler, CheckpointKind};
use agentprism_core::preview::Preview;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use crate::view::{SeenCall, SeenCheckpoint};

/// The text that a template literal produces for a missing value, an object or a promise. Finding
/// one in a prompt is called a slip.
const SLIPS: [&str; 3] = ["undefined", "[object Object]", "[object Promise]"];
const CONTEXT_BYTES: usize = 24;
const MOST_SHOWN_BYTES: usize = 160;
/// How many occurrences of each slip are examined in one prompt.
const MOST_EXAMINED: usize = 20;

pub struct Rehearsal {
    pub mock: Arc<dyn AgentHost>,
    pub answers: Option<Arc<MockAnswers>>,
    pub script: String,
    pub calls: Mutex<Vec<SeenCall>>,
    pub slipped: Mutex<HashSet<(&'static str, String)>>,
    /// The warnings given about slips.
    pub slip_warnings: Mutex<Vec<String>>,
    pub checkpoints: Mutex<Vec<SeenCheckpoint>>,
}

impl Rehearsal {
    /// Returns each slip in the prompt, with the text around it. A slip is taken as intended, and
    /// skipped, if the script contains it together with the adjacent text.
    fn slips<'a>(&self, prompt: &'a str) -> impl Iterator<Item = (&'static str, &'a str)> {
        let script = &self.script;
        SLIPS.into_iter().filter_map(move |slip| {
            let around = |at: usize, before: usize, after: usize| {
                let start = prompt.floor_char_boundary(at.saturating_sub(before));
                &prompt[start..prompt.ceil_char_boundary(at + slip.len() + after)]
            };
            let is_written = |text: &str| text.len() > slip.len() + 2 && script.contains(text);
            let mut places = prompt.match_indices(slip).map(|(at, _)| at).take(MOST_EXAMINED);
            let at = places
                .find(|&at| !is_written(around(at, 6, 0)) && !is_written(around(at, 0, 6)))?;
            Some((slip, around(at, CONTEXT_BYTES, CONTEXT_BYTES)))
        })
    }
}

#[async_trait]
impl AgentHost for Rehearsal {
    fn backends(&self) -> Vec<String> {
        self.mock.backends()
    }

    async fn check_limits(self: Arc<Self>, setup: &Setup) -> Result<(), WorkflowError> {
        self.mock.clone().check_limits(setup).await
    }

    /// A mock run opens a session for each turn, so this sees them all.
    async fn open(
        self: Arc<Self>,
        first: &TurnRequest,
        plan: SessionPlan,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        let TurnRequest { setup, routing, prompt, .. } = first;
        let texts = setup.developer_instructions.iter().chain([&prompt.text]);
        for (slip, context) in texts.flat_map(|text| self.slips(text)) {
            // One line of a script repeats its slip in every call, so warn only once for each slip
            // and preceding text.
            let lead = &context[..context.find(slip).unwrap_or(0)];
            if !self.slipped.lock().insert((
                slip,
                lead[lead.floor_char_boundary(lead.len().saturating_sub(6))..].to_owned(),
            )) {
                continue;
            }
            let warning = format!("the prompt of \"{}\" contains {slip}: {context:?}", setup.label);
            observer.warn(&warning);
            self.slip_warnings.lock().push(warning);
        }
        self.calls.lock().push(SeenCall {
            label: setup.label.clone(),
            phase: routing.phase.clone(),
            model: routing.spec.clone(),
            tier: routing.tier.clone(),
            mode: setup.mode.clone(),
            effort: setup.effort,
            config_options: setup.config_options.clone(),
            backend: setup.backend.clone(),
            schema: setup.schema.is_some(),
            mock_answer: self.answers.as_ref().and_then(|answers| answers.peek(&setup.label)),
            site: routing.site.clone(),
            prompt: Preview::within(&prompt.text, MOST_SHOWN_BYTES).text,
            uses_default: routing.uses_default,
            model_id: setup.model.clone(),
            fallback: routing.fallback.clone().map(|route| (route.backend, route.model)),
        });
        self.mock.clone().open(first, plan, observer).await
    }
}

#[async_trait]
impl CheckpointHandler for Rehearsal {
    async fn ask(&self, checkpoint: &Checkpoint) -> Option<Value> {
        let Checkpoint { prompt, kind, default, headless, choices, .. } = checkpoint.clone();
        let reply = default.unwrap_or_else(|| match kind {
            CheckpointKind::Confirm => true.into(),
            _ => choices.first().map_or("mock answer", String::as_str).into(),
        });
        self.checkpoints.lock().push(SeenCheckpoint {
            prompt,
            kind,
            reply: reply.clone(),
            headless,
        });
        Some(reply)
    }
}
