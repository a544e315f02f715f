//! A run as one row of a list.

use agentprism_core::RunId;
use agentprism_core::pause::PauseReason;
use agentprism_core::run::{RunStatus, TokenUsage};
use agentprism_core::time::Timestamp;
use agentprism_store::{Reader, RunRecord, StoreError};
use serde::Serialize;

use super::CallCounts;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    pub run_id: RunId,
    pub workflow_name: String,
    pub status: RunStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_reason: Option<PauseReason>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mock: bool,
    pub attempt: u32,
    pub project_dir: String,
    pub started_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    #[serde(skip)]
    pub has_result: bool,
    pub call_counts: CallCounts,
    pub token_usage: TokenUsage,
}

impl RunSummary {
    pub(crate) fn read(reader: &Reader, run: &RunRecord) -> Result<Self, StoreError> {
        Ok(Self {
            run_id: run.id.clone(),
            workflow_name: run.name.clone(),
            status: run.status,
            pause_reason: run.pause.as_ref().map(|pause| pause.reason),
            mock: run.mock,
            attempt: run.attempt,
            project_dir: run.project_dir.clone(),
            started_at: run.started_at,
            ended_at: run.ended_at,
            has_result: run.result_bytes.is_some(),
            call_counts: CallCounts::of(&reader.calls(run)?),
            token_usage: reader.usage(run)?,
        })
    }
}
