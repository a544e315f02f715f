//! A run as one row of a list.

use agentprism_core::RunId;
use agentprism_core::pause::PauseReason;
use agentprism_core::run::RunStatus;
use agentprism_core::time::Timestamp;
use agentprism_core::usage::TokenUsage;
use agentprism_store::{NoteKind, Reader, RunRecord, StoreError};
use schemars::JsonSchema;
use serde::Serialize;

use super::readable::short;
use super::{CallCounts, Failures, Need};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    pub run_id: RunId,
    pub workflow_name: String,
    pub status: RunStatus,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failures: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_reason: Option<PauseReason>,
    /// When the run will resume by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumes_at: Option<Timestamp>,
    /// What the run needs from a person.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Need>,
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
            has_failures: Failures::exist(reader, run)?,
            pause_reason: run.pause.as_ref().map(|pause| pause.reason),
            resumes_at: run.pause.as_ref().and_then(|pause| pause.resumes_at),
            waiting: Need::first(reader, run)?,
            mock: run.mock,
            attempt: run.attempt,
            project_dir: run.project_dir.clone(),
            started_at: run.started_at,
            ended_at: run.ended_at,
            has_result: run.result_bytes.is_some(),
            call_counts: CallCounts::of(&reader.calls(run)?),
            token_usage: reader.spend(run)?.total(),
        })
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunList {
    pub anchor_run_id: Option<RunId>,
    pub runs: Vec<RunCard>,
    /// How many runs match, on all pages.
    pub total: usize,
    /// How many things wait for a person in the listed project, whatever the query.
    pub waiting: usize,
    /// The folders of all projects that have runs.
    pub projects: Vec<String>,
}

/// A run in a list that is polled. It is cheap to read, since it loads few of the run's calls.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunCard {
    run_id: RunId,
    workflow_name: String,
    status: RunStatus,
    has_failures: bool,
    started_at: Timestamp,
    updated_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_phase: Option<String>,
    project_dir: String,
    mock: bool,
    /// The first thing that the run needs from a person.
    waiting: Option<Need>,
    /// When the run will resume by itself.
    resumes_at: Option<Timestamp>,
}

impl RunCard {
    pub(crate) fn read(reader: &Reader, run: &RunRecord) -> Result<Self, StoreError> {
        Ok(Self {
            run_id: run.id.clone(),
            workflow_name: short(&run.name),
            status: run.status,
            has_failures: Failures::exist(reader, run)?,
            started_at: run.started_at,
            updated_at: reader.updated_at(run)?,
            current_phase: reader.notes(run, NoteKind::Phase, 1)?.pop().map(|title| short(&title)),
            project_dir: run.project_dir.clone(),
            mock: run.mock,
            waiting: Need::all(reader, run)?.into_iter().next(),
            resumes_at: run.pause.as_ref().and_then(|pause| pause.resumes_at),
        })
    }
}
