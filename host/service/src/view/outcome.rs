//! How a run ended, or why it never began.

use std::collections::HashSet;

use agentprism_core::run::{CallState, RunLimits, RunStatus, TokenUsage};
use agentprism_core::{CallIndex, ErrorCode, RunId, SourceLocation, WorkflowError};
use agentprism_store::{CallRecord, NoteKind, Reader, RunRecord, StoreError};
use serde::Serialize;
use serde_json::Value;

use super::LogTail;

const TAIL_LINES: usize = 20;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub run_id: RunId,
    pub status: RunStatus,
    pub workflow_name: String,
    /// The answers were made up.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mock: bool,
    /// Absent if the script returned nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(flatten)]
    pub cause: Cause,
    pub failed_calls: Vec<FailedCall>,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<String>,
    pub agent_count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    pub token_usage: TokenUsage,
    pub limits: RunLimits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_tail: Option<LogTail>,
}

/// Why a run did not complete.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    /// For an error, this includes the place and the source line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_code: Option<ErrorCode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_location: Option<SourceLocation>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedCall {
    pub index: CallIndex,
    pub label: String,
    pub code: ErrorCode,
    pub reason: String,
}

impl Outcome {
    pub(crate) fn read(reader: &Reader, run: &RunRecord) -> Result<Self, StoreError> {
        let mut outcome = Self::summary(reader, run, &reader.calls(run)?)?;
        outcome.result = reader.result_value(run)?;
        outcome.logs = Some(reader.notes(run, NoteKind::Log, usize::MAX)?);
        if run.status != RunStatus::Completed {
            outcome.log_tail = Some(LogTail::read(reader, run, TAIL_LINES)?);
        }
        Ok(outcome)
    }

    /// All but the result and the logs.
    pub(super) fn summary(
        reader: &Reader,
        run: &RunRecord,
        calls: &[CallRecord],
    ) -> Result<Self, StoreError> {
        let mut token_usage = TokenUsage::default();
        calls.iter().for_each(|call| token_usage += call.usage);
        let mut phases = reader.notes(run, NoteKind::Phase, usize::MAX)?;
        let mut seen = HashSet::new();
        phases.retain(|title| seen.insert(title.clone()));
        Ok(Self {
            run_id: run.id.clone(),
            status: run.status,
            workflow_name: run.name.clone(),
            mock: run.mock,
            result: None,
            cause: Cause::of(run),
            failed_calls: calls.iter().filter_map(FailedCall::of).collect(),
            warnings: reader.notes(run, NoteKind::Warning, usize::MAX)?,
            phases,
            agent_count: calls.len(),
            duration_ms: run.ended_at.map(|ended| ended.saturating_sub(run.started_at)),
            token_usage,
            limits: run.limits,
            logs: None,
            log_tail: None,
        })
    }
}

impl Cause {
    fn of(run: &RunRecord) -> Self {
        match (&run.error, run.status) {
            (Some(error), _) => error.into(),
            (None, RunStatus::Paused) => {
                Self { reason: Some("interrupted".into()), ..Self::default() }
            }
            (None, _) => Self::default(),
        }
    }
}

impl From<&WorkflowError> for Cause {
    fn from(error: &WorkflowError) -> Self {
        Self {
            reason: Some(error.report()),
            error_code: Some(error.code),
            error_location: error.location.as_deref().cloned(),
        }
    }
}

impl FailedCall {
    fn of(call: &CallRecord) -> Option<Self> {
        let error = call.error.as_ref().filter(|_| call.state == CallState::Failed)?;
        let (index, label) = (call.info.index, call.info.label.clone());
        Some(Self { index, label, code: error.code, reason: error.message.clone() })
    }
}

/// A script that was refused. No run exists.
#[derive(Debug, Serialize)]
pub struct Rejection {
    action: &'static str,
    status: &'static str,
    #[serde(flatten)]
    cause: Cause,
    validation: Validation,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Validation {
    ok: bool,
    exit_code: u8,
    parse: Parse,
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Parse {
    ok: bool,
    error: String,
}

impl From<&WorkflowError> for Rejection {
    fn from(error: &WorkflowError) -> Self {
        let parse = Parse { ok: false, error: error.report() };
        let validation = Validation { ok: false, exit_code: 1, parse, warnings: Vec::new() };
        Self { action: "run", status: "rejected", cause: error.into(), validation }
    }
}
