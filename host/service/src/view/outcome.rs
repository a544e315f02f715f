//! How a run ended, or why it never began.

use std::collections::HashSet;

use agentprism_core::approval::Terms;
use agentprism_core::call::{CallKind, Source};
use agentprism_core::checkpoint::{Checkpoint, CheckpointKind};
use agentprism_core::dialect::Dialect;
use agentprism_core::pause::{AuthContext, Pause, PauseReason};
use agentprism_core::redact::redact;
use agentprism_core::run::{RunLimits, RunStatus};
use agentprism_core::time::Timestamp;
use agentprism_core::usage::{Spend, TokenUsage};
use agentprism_core::worktree::Worktree;
use agentprism_core::{CallIndex, ErrorCode, RunId, SourceLocation, WorkflowError};
use agentprism_store::{CallRecord, NoteKind, Reader, RunRecord, StoreError};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::readable::line;
use super::{Cap, Failures, LogTail, ReuseReport, needs, worktrees};

const TAIL_LINES: usize = 20;
/// A larger result is not read just for its `status`.
const MOST_SEARCHED_BYTES: usize = 1 << 20;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub run_id: RunId,
    pub status: RunStatus,
    /// Present if it completed though some of its work did not happen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<Failures>,
    pub workflow_name: String,
    pub dialect: Dialect,
    pub attempt: u32,
    /// The answers were made up.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mock: bool,
    /// The run that this one isolates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline_run_id: Option<RunId>,
    /// Absent if the script returned nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<RawValue>>,
    /// The `status` text of a result that is an object.
    #[serde(skip)]
    pub result_status: Option<String>,
    #[serde(flatten)]
    pub cause: Cause,
    pub failed_calls: Vec<FailedCall>,
    pub warnings: Vec<String>,
    /// The worktrees that hold work, that the script was given, or whose calls are unfinished.
    pub worktrees: Vec<Worktree>,
    /// A shell command, to run in the project, that merges a completed run's work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge_command: Option<String>,
    /// A shell command that continues a paused or stopped run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_command: Option<String>,
    /// A shell command that runs the script again and reuses this run's results. It is `None` while
    /// the run is going on, and if it completed without failures.
    #[serde(skip)]
    pub reuse_command: Option<String>,
    /// The cap that has paused the run, if one has.
    #[serde(skip)]
    pub reached_cap: Option<Cap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<ReuseReport>,
    /// The first of `pendingCheckpoints`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_context: Option<PendingCheckpoint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending_checkpoints: Vec<PendingCheckpoint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checkpoints_taken: Vec<TakenCheckpoint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<String>,
    pub agent_count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    pub token_usage: TokenUsage,
    /// Absent if no input was reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_read_share: Option<f64>,
    pub usage_by_model: Spend,
    /// The runs that this run's agents started. Their usage counts against its caps, but is not in
    /// `token_usage`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nested_runs: Vec<NestedRun>,
    pub limits: RunLimits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_tail: Option<LogTail>,
}

/// Why a run did not complete.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    /// For an error, this includes the place and the source line. For a pause, it is one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_code: Option<ErrorCode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_location: Option<SourceLocation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_reason: Option<PauseReason>,
    /// The message that explains a pause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// When the quota resets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_hint: Option<Timestamp>,
    /// When the run will try again by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumes_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth_context: Option<Box<AuthContext>>,
    /// What the run waits to have approved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Terms>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingCheckpoint {
    pub call_index: CallIndex,
    hash: String,
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TakenCheckpoint {
    call_index: CallIndex,
    kind: CheckpointKind,
    pub(super) decision: Value,
    source: Source,
    /// The answer was reused from an earlier run or attempt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    reused: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailedCall {
    pub index: CallIndex,
    pub label: String,
    pub code: ErrorCode,
    pub reason: String,
    /// What its agent had said.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

/// A run that an agent started.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NestedRun {
    pub run_id: RunId,
    pub status: RunStatus,
    pub token_usage: TokenUsage,
}

impl NestedRun {
    fn all(reader: &Reader, run: &RunRecord) -> Result<Vec<Self>, StoreError> {
        let read = |run: RunRecord| {
            let token_usage = reader.spend(&run)?.total();
            Ok(Self { run_id: run.id, status: run.status, token_usage })
        };
        reader.nested_runs(&run.id)?.into_iter().map(read).collect()
    }
}

impl Outcome {
    pub(crate) fn read(reader: &Reader, run: &RunRecord) -> Result<Self, StoreError> {
        let mut outcome = Self::summary(reader, run, &reader.calls(run)?)?;
        outcome.result = reader.result_json(run)?;
        outcome.logs = Some(reader.notes(run, NoteKind::Log, usize::MAX)?);
        if run.status != RunStatus::Completed {
            outcome.log_tail = Some(LogTail::read(reader, run, TAIL_LINES)?);
        }
        Ok(outcome)
    }

    /// Reads the outcome without the result and the logs.
    pub(super) fn summary(
        reader: &Reader,
        run: &RunRecord,
        calls: &[CallRecord],
    ) -> Result<Self, StoreError> {
        let mut phases = reader.notes(run, NoteKind::Phase, usize::MAX)?;
        let mut seen = HashSet::new();
        phases.retain(|title| seen.insert(title.clone()));
        let worktrees = worktrees::listed(reader, run)?;
        let (reuse, spend) = (ReuseReport::of(run, calls), reader.spend(run)?);
        let mut warnings = reader.notes(run, NoteKind::Warning, usize::MAX)?;
        warnings.splice(0..0, reuse.iter().flat_map(|reuse| reuse.cautions.clone()));
        let nested_runs = NestedRun::all(reader, run)?;
        let unfinished = nested_runs.iter().filter(|run| run.status != RunStatus::Completed);
        warnings.extend(unfinished.map(|NestedRun { run_id, status, .. }| {
            format!("run {run_id}, which an agent started, has not completed ({status})")
        }));

        warnings.extend(reader.late_warnings(run)?);
        let baseline_run_id = reader.baseline_of(run)?;
        let can_resume = matches!(run.status, RunStatus::Paused | RunStatus::Aborted)
            && baseline_run_id.is_none();
        let failures = Failures::read(reader, run, calls)?;
        let may_need_edit =
            failures.is_some() || !matches!(run.status, RunStatus::Running | RunStatus::Completed);

        let mut outcome = Self {
            run_id: run.id.clone(),
            dialect: run.dialect,
            status: run.status,
            failures,
            workflow_name: run.name.clone(),
            attempt: run.attempt,
            mock: run.mock,
            baseline_run_id,
            result: None,
            result_status: result_status(reader, run)?,
            cause: Cause::of(run),
            failed_calls: calls.iter().filter_map(FailedCall::of).collect(),
            warnings,
            merge_command: worktrees::merge_command(reader, run, calls, &worktrees)?,
            resume_command: can_resume.then(|| needs::resume_command(reader, run)).transpose()?,
            reuse_command: may_need_edit.then(|| needs::reuse_command(reader, run)).transpose()?,
            reached_cap: needs::reached_cap(reader, run)?.map(|(cap, _)| cap),
            worktrees,
            reuse,
            checkpoint_context: None,
            pending_checkpoints: Vec::new(),
            checkpoints_taken: Vec::new(),
            phases,
            agent_count: calls.iter().filter(|call| call.info.kind == CallKind::Agent).count(),
            duration_ms: run
                .ended_at
                .map(|end| end.since(run.resumed_at.unwrap_or(run.started_at)).as_millis() as u64),
            token_usage: spend.total(),
            cache_read_share: spend.total().cache_read_share(),
            usage_by_model: spend,
            nested_runs,
            limits: run.limits,
            logs: None,
            log_tail: None,
        };
        for call in calls.iter().filter(|call| call.info.kind == CallKind::Checkpoint) {
            outcome.add_checkpoint(reader, run, call)?;
        }
        outcome.checkpoint_context = outcome.pending_checkpoints.first().cloned();
        Ok(outcome)
    }

    fn add_checkpoint(
        &mut self,
        reader: &Reader,
        run: &RunRecord,
        call: &CallRecord,
    ) -> Result<(), StoreError> {
        let call_index = call.info.index;
        let checkpoint: Checkpoint = reader.call_input(run, call_index)?;
        match (call.source, reader.call_json(run, call_index)?) {
            (Some(source), Some(json)) => self.checkpoints_taken.push(TakenCheckpoint {
                call_index,
                kind: checkpoint.kind,
                decision: json.parse().unwrap_or_default(),
                source,
                reused: call.plan.reuse.is_some_and(|reuse| reuse.is_reused()),
            }),
            (None, _) if matches!(run.status, RunStatus::Paused | RunStatus::Aborted) => {
                self.pending_checkpoints.push(PendingCheckpoint {
                    call_index,
                    hash: call.identity.clone(),
                    checkpoint,
                });
            }
            _ => {}
        }
        Ok(())
    }
}

/// The `status` text of a result that is an object. A run completes whatever its script found, so
/// this is how a script says that, for example, the tests still fail.
pub(super) fn result_status(
    reader: &Reader,
    run: &RunRecord,
) -> Result<Option<String>, StoreError> {
    if run.result_bytes.is_none_or(|bytes| bytes > MOST_SEARCHED_BYTES) {
        return Ok(None);
    }
    let result = reader.result_json(run)?.and_then(|json| json.get().parse::<Value>().ok());
    Ok(result.as_ref().and_then(|result| result["status"].as_str()).map(line))
}

impl Cause {
    pub(super) fn of(run: &RunRecord) -> Self {
        match (&run.error, &run.pause, run.status) {
            (Some(error), ..) => error.into(),
            (_, Some(pause), _) => pause.clone().into(),
            (.., RunStatus::Aborted) => Self {
                reason: Some("the run was stopped".to_owned()),
                error_code: Some(ErrorCode::WorkflowAborted),
                ..Self::default()
            },
            _ => Self::default(),
        }
    }
}

impl From<Pause> for Cause {
    fn from(pause: Pause) -> Self {
        Self {
            reason: Some(pause.reason.to_string()),
            error_code: pause.reason.code(),
            error_location: None,
            pause_reason: Some(pause.reason),
            detail: Some(redact(&pause.message).into_owned()),
            reset_hint: pause.resets_at,
            resumes_at: pause.resumes_at,
            auth_context: pause.auth_context,
            approvals: pause.approvals.into(),
        }
    }
}

impl From<&WorkflowError> for Cause {
    fn from(error: &WorkflowError) -> Self {
        Self {
            reason: Some(redact(&error.report()).into_owned()),
            error_code: Some(error.code),
            error_location: error.location.as_deref().cloned(),
            ..Self::default()
        }
    }
}

impl FailedCall {
    pub(super) fn of(call: &CallRecord) -> Option<Self> {
        let error = call.error.as_ref().filter(|_| call.has_failed())?;
        let (index, label) = (call.info.index, call.info.label.clone());
        let output = error.output.as_deref().map(|said| redact(said).into_owned());
        let reason = redact(&error.message).into_owned();
        Some(Self { index, label, code: error.code, reason, output })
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
