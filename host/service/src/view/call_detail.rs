//! One call: what was asked, who did it, and what came of it.

use std::path::{Path, PathBuf};

use agentprism_core::call::{CallKind, CallState, Source};
use agentprism_core::preview::Preview;
use agentprism_core::time::Timestamp;
use agentprism_core::usage::{Spend, TokenUsage};
use agentprism_core::{CallIndex, RunId};
use agentprism_store::{CallRecord, Reader, RunRecord, StoreError};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{FailedCall, readable};
use crate::ServiceError;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CallDetail {
    pub run_id: RunId,
    pub call_index: CallIndex,
    pub kind: CallKind,
    pub label: String,
    pub state: CallState,
    /// The `backend` or `backend/model` that the script asked for. `usageByModel` lists the models
    /// that answered.
    pub model: Option<String>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub instructions: Option<Preview>,
    /// For a tool, its input.
    pub prompt: Preview,
    pub result: Option<Preview>,
    pub error: Option<FailedCall>,
    pub usage: TokenUsage,
    pub usage_by_model: Spend,
    source: Option<Source>,
    /// In a run that reuses another: whether this call was reused, or why not.
    pub reuse: Option<&'static str>,
    /// For a reused call: the call that did the work, unless its run has been pruned.
    pub original: Option<Original>,
    /// The call whose outcome the script had just been given when it made this one.
    follows: Option<CallIndex>,
    pub session: Option<CallSession>,
    /// The worker that took a remote turn.
    pub worker: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Original {
    pub run_id: RunId,
    pub attempt: u32,
    pub call_index: CallIndex,
    pub usage_by_model: Spend,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct CallSession {
    pub backend: String,
    pub id: String,
    pub cwd: PathBuf,
}

pub fn call(
    reader: &Reader,
    run: &RunRecord,
    index: CallIndex,
) -> Result<CallRecord, ServiceError> {
    reader
        .call(run, index)?
        .ok_or_else(|| ServiceError::Input(format!("run {} has no call {index}", run.id)))
}

impl CallSession {
    pub(crate) fn of(
        reader: &Reader,
        run: &RunRecord,
        call: &CallRecord,
    ) -> Result<Option<Self>, StoreError> {
        let session = call.plan.session.clone().filter(|session| !session.id.is_empty());
        let Some((session, backend)) = session.zip(call.info.backend.clone()) else {
            return Ok(None);
        };
        let input: Value = reader.call_input(run, call.info.index)?;
        let asked = Path::new(input["cwd"].as_str().unwrap_or(&run.project_dir));
        let tree = session.worktree.as_ref().or(call.plan.worktree.as_ref());
        let cwd = match tree.map(|id| reader.worktree(id)).transpose()?.flatten() {
            Some(tree) => tree.counterpart(asked).unwrap_or(tree.path),
            None => asked.to_owned(),
        };
        Ok(Some(Self { backend: session.backend.unwrap_or(backend), id: session.id, cwd }))
    }
}

impl CallDetail {
    pub(crate) fn read(
        reader: &Reader,
        run: &RunRecord,
        index: CallIndex,
    ) -> Result<Self, ServiceError> {
        let call = call(reader, run, index)?;
        let input: Value = reader.call_input(run, index)?;
        let asked = if call.info.kind == CallKind::Tool { "input" } else { "prompt" };
        let result = reader.call_json(run, index)?.filter(|_| call.error.is_none());
        let original = |(run, call_index): (RunRecord, _)| {
            let usage_by_model = self::call(reader, &run, call_index)?.spend;
            Ok::<_, ServiceError>(Original {
                run_id: run.id,
                attempt: run.attempt,
                call_index,
                usage_by_model,
            })
        };
        Ok(Self {
            run_id: run.id.clone(),
            call_index: index,
            kind: call.info.kind,
            label: readable::short(&call.info.label),
            state: call.state,
            model: call.info.backend.as_ref().map(|_| readable::short(&call.info.model_spec())),
            started_at: call.started_at,
            ended_at: call.ended_at,
            instructions: input.get("instructions").map(readable::value),
            prompt: readable::value(&input[asked]),
            result: result.map(|json| readable::json(&json)),
            error: FailedCall::of(&call),
            usage: call.spend.total(),
            source: call.source,
            reuse: call.plan.reuse.map(|reuse| reuse.explain()),
            original: reader.original(&call)?.map(original).transpose()?,
            follows: reader.call_before(run, index)?,
            session: CallSession::of(reader, run, &call)?,
            worker: call.worker().map(readable::short),
            usage_by_model: call.spend,
        })
    }
}
