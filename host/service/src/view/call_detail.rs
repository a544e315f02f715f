//! One call in full: what was asked, what its agent did, and what came of it.

use std::collections::HashMap;
use std::path::PathBuf;

use agentprism_core::CallIndex;
use agentprism_core::agent::SessionRef;
use agentprism_core::call::{CallKind, Source};
use agentprism_core::event::{EntryKind, Event};
use agentprism_core::preview::Preview;
use agentprism_core::time::Timestamp;
use agentprism_core::usage::TokenUsage;
use agentprism_store::{Reader, RunRecord};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{FailedCall, readable};
use crate::ServiceError;

const MOST_EVENTS: usize = 2000;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CallDetail {
    call_index: CallIndex,
    /// For a tool, its input.
    prompt: Preview,
    result: Option<Preview>,
    error: Option<FailedCall>,
    usage: TokenUsage,
    source: Option<Source>,
    /// In a run that reuses another: whether this was reused, or why not.
    reuse: Option<&'static str>,
    /// The call whose outcome the script had just been given when it made this one.
    follows: Option<CallIndex>,
    steps: Vec<Step>,
    pub session: Option<CallSession>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct CallSession {
    backend: String,
    id: String,
    cwd: PathBuf,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Step {
    at: Timestamp,
    kind: StepKind,
    text: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum StepKind {
    Text,
    Tool,
    /// Something that the host did.
    Note,
}

impl CallDetail {
    pub(crate) fn read(
        reader: &Reader,
        run: &RunRecord,
        index: CallIndex,
    ) -> Result<Self, ServiceError> {
        let call = reader.calls(run)?.into_iter().find(|call| call.info.index == index);
        let call =
            call.ok_or_else(|| ServiceError::Input(format!("run {} has no call {index}", run.id)))?;
        let input: Value = reader.call_input(run, index)?;
        let asked = if call.info.kind == CallKind::Tool { "input" } else { "prompt" };
        let result = reader.call_json(run, index)?.filter(|_| call.error.is_none());
        let trees = reader.run_worktrees(run)?;
        let tree = trees.into_iter().find(|tree| Some(&tree.id) == call.plan.worktree.as_ref());
        let session = call.plan.session.clone().zip(call.info.backend.clone());
        let session = session.map(|(SessionRef { id, .. }, backend)| {
            let asked = || input["cwd"].as_str().unwrap_or(&run.project_dir).into();
            CallSession { backend, id, cwd: tree.map_or_else(asked, |tree| tree.path) }
        });
        Ok(Self {
            session,
            call_index: index,
            prompt: readable::value(&input[asked]),
            result: result.map(|json| readable::json(&json)),
            error: FailedCall::of(&call),
            usage: call.spend.total(),
            source: call.source,
            reuse: call.plan.reuse.map(|reuse| reuse.explain()),
            follows: reader.call_before(run, index)?,
            steps: steps(reader.call_events(run, index, MOST_EVENTS)?),
        })
    }
}

fn steps(events: Vec<(Timestamp, Event)>) -> Vec<Step> {
    let (mut steps, mut places) = (Vec::<Step>::new(), HashMap::new());
    for (at, event) in events {
        let (kind, text) = match event {
            Event::AgentTranscript { execution_start_seq, entry_index, entry, .. } => {
                let place =
                    *places.entry((execution_start_seq, entry_index)).or_insert(steps.len());
                if let Some(revised) = steps.get_mut(place) {
                    revised.text = entry.text;
                    continue;
                }
                (
                    if entry.kind == EntryKind::Text { StepKind::Text } else { StepKind::Tool },
                    entry.text,
                )
            }
            Event::AgentStart { .. } if !steps.is_empty() => (StepKind::Note, "Resumed".to_owned()),
            Event::StandIn { model, .. } => (StepKind::Note, format!("{model} stands in")),
            Event::PermissionAnswered { title, option, .. } => {
                let answer = option.map_or("Cancelled".to_owned(), |option| option.name);
                (StepKind::Note, format!("Permission for {title}: {answer}"))
            }
            Event::Policy { decision, .. } if !decision.granted => {
                (StepKind::Note, decision.error().message)
            }
            _ => continue,
        };
        steps.push(Step { at, kind, text });
    }
    steps
}
