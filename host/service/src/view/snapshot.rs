//! A run in any state, small enough for a model to read and with credentials hidden.

use agentprism_core::agent::PendingPermission;
use agentprism_core::call::{CallKind, CallState, Reuse, Source};
use agentprism_core::pause::PauseReason;
use agentprism_core::preview::Preview;
use agentprism_core::run::{RunLimits, RunStatus};
use agentprism_core::time::Timestamp;
use agentprism_core::usage::{Spend, TokenUsage};
use agentprism_core::{CallIndex, ErrorCode, LabelGlob, RunId};
use agentprism_store::{CallRecord, NoteKind, Reader, RunRecord, StoreError};
use serde::Serialize;

use super::readable::short;
use super::{Failures, LogTail, Need, NestedRun, Outcome};

const MOST_BYTES: usize = 24_576;
/// Left free for what a door adds, such as the addresses of resources.
const ADDED_BYTES: usize = 1536;
const MOST_PHASES: usize = 64;
const MOST_REASON_BYTES: usize = 2048;
/// The most items kept in each list, such as the failed calls and the warnings.
const MOST_LISTED: usize = 8;
/// A larger result is left to the `result` action.
const MOST_RESULT_BYTES: usize = 4096;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotFilter {
    /// How many of the latest calls to show.
    pub last_n: usize,
    pub log_lines: usize,
    /// Matches whole labels, with `*`, `?` and `\`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_glob: Option<String>,
}

impl Default for SnapshotFilter {
    fn default() -> Self {
        Self { last_n: 20, log_lines: 20, label_glob: None }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub run_id: RunId,
    pub status: RunStatus,
    /// The run completed with failures, which `outcome` lists.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failures: bool,
    pub workflow_name: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mock: bool,
    pub attempt: u32,
    pub phases: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_phase: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_code: Option<ErrorCode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_reason: Option<PauseReason>,
    /// When the run will resume by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumes_at: Option<Timestamp>,
    /// What the run needs from a person.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Need>,
    pub limits: RunLimits,
    pub token_usage: TokenUsage,
    pub usage_by_model: Spend,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nested_runs: Vec<NestedRun>,
    pub call_counts: CallCounts,
    pub calls: Vec<CallView>,
    /// The first few permission requests that wait for an answer.
    pub pending_permissions: Vec<PendingPermission>,
    pub log_tail: LogTail,
    pub filter: SnapshotFilter,
    truncation: Truncation,
    /// The size of the result's JSON, once there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_bytes: Option<usize>,
    /// Absent while the run is going.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
}

#[derive(Debug, Default, Serialize)]
pub struct CallCounts {
    pub queued: usize,
    pub running: usize,
    pub done: usize,
    pub failed: usize,
    pub unfinished: usize,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CallView {
    pub index: CallIndex,
    pub kind: CallKind,
    pub label: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend_id: Option<String>,
    /// The worker that took a remote turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// For a follow-up or a fork: the turn whose session it goes on from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<CallIndex>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_fork: bool,
    /// Who gave its outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<Reuse>,
    /// What its agent is doing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<String>,
    /// How long its agent has been silent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_ms: Option<u64>,
    /// Absent once the call has given the script its outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<CallState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_code: Option<ErrorCode>,
    pub result_preview: String,
    result_redacted: bool,
    result_truncated: bool,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Truncation {
    max_structured_bytes: usize,
    byte_cap_applied: bool,
    phases: Kept,
    logs: Kept,
    calls: KeptCalls,
}

#[derive(Debug, Default, Serialize)]
struct Kept {
    total: usize,
    returned: usize,
    shortened: usize,
    redacted: usize,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct KeptCalls {
    total: usize,
    matched: usize,
    returned: usize,
    shortened_results: usize,
    redacted_results: usize,
}

impl Snapshot {
    pub(crate) fn read(
        reader: &Reader,
        run: &RunRecord,
        filter: SnapshotFilter,
    ) -> Result<Self, StoreError> {
        let glob = filter.label_glob.as_deref().map(LabelGlob::new);
        let all_calls = reader.calls(run)?;
        let matches = |call: &&CallRecord| {
            glob.as_ref().is_none_or(|g| {
                call.info.kind != CallKind::Checkpoint && g.matches(&call.info.label)
            })
        };
        let mut matched: Vec<_> = all_calls.iter().filter(matches).collect();
        // The queue of a large fan-out must not hide the calls that may be stuck, or have failed.
        matched.sort_by_key(|call| {
            (call.state == CallState::Running, call.has_failed(), call.state != CallState::Queued)
        });
        let mut latest = matched[matched.len().saturating_sub(filter.last_n)..].to_vec();
        latest.sort_by_key(|call| call.info.index);
        let calls = latest.iter().map(|call| CallView::read(reader, run, call));

        let mut outcome = Outcome::summary(reader, run, &all_calls)?;
        let phases = std::mem::take(&mut outcome.phases);
        let latest_phases = &phases[phases.len().saturating_sub(MOST_PHASES)..];
        let phase_previews: Vec<_> =
            latest_phases.iter().map(|title| Preview::of_text(title)).collect();
        outcome.abridge();
        if run.result_bytes.is_some_and(|bytes| bytes <= MOST_RESULT_BYTES) {
            outcome.result = reader.result_json(run)?;
        }

        let mut snapshot = Self {
            run_id: run.id.clone(),
            status: run.status,
            has_failures: outcome.failures.is_some(),
            workflow_name: outcome.workflow_name.clone(),
            mock: run.mock,
            current_phase: reader.notes(run, NoteKind::Phase, 1)?.pop().map(|title| short(&title)),
            reason: outcome.cause.reason.clone(),
            error_code: outcome.cause.error_code,
            pause_reason: outcome.cause.pause_reason,
            resumes_at: outcome.cause.resumes_at,
            waiting: Need::first(reader, run)?,
            attempt: run.attempt,
            limits: run.limits,
            token_usage: outcome.token_usage,
            usage_by_model: outcome.usage_by_model.clone(),
            nested_runs: outcome.nested_runs.clone(),
            call_counts: CallCounts::of(&all_calls),
            calls: calls.collect::<Result<_, _>>()?,
            pending_permissions: all_calls
                .iter()
                .flat_map(|call| &call.presence.permissions)
                .take(MOST_LISTED)
                .cloned()
                .collect(),
            log_tail: LogTail::read(reader, run, filter.log_lines)?,
            truncation: Truncation {
                max_structured_bytes: MOST_BYTES,
                phases: Kept {
                    total: phases.len(),
                    shortened: phase_previews.iter().filter(|title| title.truncated).count(),
                    redacted: phase_previews.iter().filter(|title| title.redacted).count(),
                    ..Kept::default()
                },
                calls: KeptCalls {
                    total: all_calls.len(),
                    matched: matched.len(),
                    ..KeptCalls::default()
                },
                ..Truncation::default()
            },
            phases: phase_previews.into_iter().map(|title| title.text).collect(),
            result_bytes: run.result_bytes,
            outcome: (run.status != RunStatus::Running).then_some(outcome),
            filter,
        };
        // Whoever answers a request must see all of it, so the first is kept whatever its size.
        let first_request = snapshot.pending_permissions.first().map_or(0, |first| {
            let bytes = serde_json::to_vec(first).map_or(0, |json| json.len());
            if bytes > MOST_BYTES / 2 { bytes } else { 0 }
        });
        while snapshot.recount() > MOST_BYTES - ADDED_BYTES + first_request && snapshot.shed() {
            snapshot.truncation.byte_cap_applied = true;
        }
        Ok(snapshot)
    }

    /// Drops one item to shrink the snapshot, starting with the least useful kind. Returns false if
    /// nothing is left to drop.
    fn shed(&mut self) -> bool {
        fn oldest<T>(items: &mut Vec<T>) -> bool {
            (!items.is_empty()).then(|| items.remove(0)).is_some()
        }
        let idle = self.calls.iter().position(|call| call.status != Some(CallState::Running));
        let can_wait = self.pending_permissions.len() > 1;
        idle.map(|place| self.calls.remove(place)).is_some()
            || oldest(&mut self.calls)
            || oldest(&mut self.log_tail.lines)
            || oldest(&mut self.phases)
            || can_wait && self.pending_permissions.pop().is_some()
            || self.waiting.len() > 1 && self.waiting.pop().is_some()
            || self.outcome.as_mut().is_some_and(|o| {
                oldest(&mut o.warnings)
                    || oldest(&mut o.failed_calls)
                    || o.failures.as_mut().is_some_and(|failures| oldest(&mut failures.lapses))
                    || oldest(&mut o.checkpoints_taken)
                    || oldest(&mut o.worktrees)
                    || o.pending_checkpoints.pop().is_some()
                    || o.resume_command.take().is_some()
            })
            || self.waiting.pop().is_some()
    }

    /// Brings the counts up to date, and returns the size of the JSON.
    fn recount(&mut self) -> usize {
        let (tail, kept) = (&mut self.log_tail, &mut self.truncation);
        tail.omitted_lines = tail.total_lines - tail.lines.len();
        kept.phases.returned = self.phases.len();
        kept.logs = Kept {
            total: tail.total_lines,
            returned: tail.lines.len(),
            shortened: tail.truncated_lines,
            redacted: tail.redacted_lines,
        };
        kept.calls.returned = self.calls.len();
        kept.calls.shortened_results = self.calls.iter().filter(|c| c.result_truncated).count();
        kept.calls.redacted_results = self.calls.iter().filter(|c| c.result_redacted).count();
        serde_json::to_vec(self).map_or(0, |json| json.len())
    }
}

impl Outcome {
    /// Cuts its lists and texts short, and redacts them.
    pub fn abridge(&mut self) {
        let cause = &mut self.cause;
        cause.reason =
            cause.reason.take().map(|reason| Preview::within(&reason, MOST_REASON_BYTES).text);
        cause.error_location = None;
        cause.detail =
            cause.detail.take().map(|detail| Preview::within(&detail, MOST_REASON_BYTES).text);
        self.phases.truncate(MOST_LISTED);
        self.worktrees.truncate(MOST_LISTED);
        self.nested_runs.truncate(MOST_LISTED);
        self.pending_checkpoints.truncate(MOST_LISTED);
        self.checkpoints_taken.truncate(MOST_LISTED);
        for taken in &mut self.checkpoints_taken {
            let preview = Preview::of_value(&taken.decision);
            if preview.truncated || preview.redacted {
                taken.decision = preview.text.into();
            }
        }
        for asked in self.pending_checkpoints.iter_mut().chain(&mut self.checkpoint_context) {
            asked.checkpoint.prompt =
                Preview::within(&asked.checkpoint.prompt, MOST_REASON_BYTES).text;
            asked.checkpoint.default =
                asked.checkpoint.default.take().map(|v| Preview::of_shape(&v, 0).0);
        }
        if let Some(reuse) = &mut self.reuse {
            reuse.after_live.truncate(MOST_LISTED);
            reuse.ran.truncate(MOST_LISTED);
            reuse.ran.iter_mut().for_each(|call| call.label = short(&call.label));
        }
        self.workflow_name = short(&self.workflow_name);
        self.warnings = self.warnings.iter().take(MOST_LISTED).map(|text| short(text)).collect();
        if let Some(Failures { lapses, .. }) = &mut self.failures {
            lapses.truncate(MOST_LISTED);
            lapses.iter_mut().for_each(|lapse| lapse.message = short(&lapse.message));
        }
        self.failed_calls.truncate(MOST_LISTED);
        for call in &mut self.failed_calls {
            (call.label, call.reason) = (short(&call.label), short(&call.reason));
            call.output = call.output.as_deref().map(short);
        }
    }
}

impl std::fmt::Display for CallCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} done", self.done)?;
        let others = [
            (self.failed, "failed"),
            (self.running, "running"),
            (self.queued, "queued"),
            (self.unfinished, "unfinished"),
        ];
        others
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, state)| write!(f, ", {count} {state}"))
    }
}

impl CallCounts {
    pub(super) fn of(calls: &[CallRecord]) -> Self {
        let count = |state| calls.iter().filter(|call| call.state == state).count();
        // A call that the script cancelled counts as done, not as failed.
        let failed = calls.iter().filter(|call| call.has_failed()).count();
        Self {
            queued: count(CallState::Queued),
            running: count(CallState::Running),
            done: count(CallState::Done) + count(CallState::Failed) - failed,
            failed,
            unfinished: count(CallState::Unfinished),
        }
    }
}

impl CallView {
    fn read(reader: &Reader, run: &RunRecord, call: &CallRecord) -> Result<Self, StoreError> {
        let preview =
            Preview::of_json(reader.call_json(run, call.info.index)?.as_deref().unwrap_or("null"));
        Ok(Self {
            index: call.info.index,
            kind: call.info.kind,
            follows: call.info.follows,
            is_fork: call.info.is_fork,
            label: short(&call.info.label),
            phase: call.info.phase.as_deref().map(short),
            model: call.info.model.as_deref().map(short),
            backend_id: call.info.backend.clone(),
            worker: call.worker().map(short),
            source: call.source,
            reuse: call.plan.reuse,
            activity: match call.presence.is_attached {
                true => Some("its session is open in a terminal".to_owned()),
                false => call.presence.activity.as_deref().map(short),
            },
            idle_ms: call
                .presence
                .active_at
                .map(|at| Timestamp::now().since(at).as_millis() as u64),
            status: Some(call.state).filter(|s| !matches!(s, CallState::Done | CallState::Failed)),
            error_code: call.error.as_ref().map(|error| error.code),
            result_preview: preview.text,
            result_redacted: preview.redacted,
            result_truncated: preview.truncated,
        })
    }
}
