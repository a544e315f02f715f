//! The old and the new answers of a comparison, side by side.

use std::collections::BTreeSet;
use std::time::Duration;

use agentprism_core::call::CallKind;
use agentprism_core::event::Event;
use agentprism_core::isolation::{
    Answer, Baseline, Divergence, DivergenceKind, Mode, RecordedTarget,
};
use agentprism_core::run::RunStatus;
use agentprism_core::{CallIndex, RunId};
use agentprism_store::{Reader, RunRecord};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use similar::TextDiff;

use super::outcome::Cause;
use crate::ServiceError;

/// After this time, the diff is still correct but may not be minimal.
const DIFF_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IsolationReport {
    pub status: IsolationStatus,
    pub baseline_run_id: RunId,
    pub isolation_run_id: RunId,
    /// Why the script did not complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub divergence: Option<Divergence>,
    pub targets: Vec<Comparison>,
    pub calls: Vec<MatchedCall>,
    pub unvisited_recorded_indexes: Vec<CallIndex>,
    /// What the script returned, given the new answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Box<RawValue>>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum IsolationStatus {
    Completed,
    TargetFailed,
    Diverged,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub target: RecordedTarget,
    /// Absent if the call did not finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<Answer>,
    /// A unified diff, which is empty if the answers are the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MatchedCall {
    live_index: CallIndex,
    recorded_index: CallIndex,
    kind: CallKind,
    pub label: String,
    pub mode: Mode,
    pub hash_matched: bool,
}

/// Formats an answer for a line diff: a string as it is, an error as a message, and any other value
/// as indented JSON.
pub fn answer_text(answer: &Answer) -> String {
    match (&answer.error, &answer.result) {
        (Some(error), _) => format!("failed with {error}"),
        (None, Value::String(text)) => text.clone(),
        (None, value) => format!("{value:#}"),
    }
}

fn diff(old: &Answer, new: &Answer) -> String {
    let [old, new] = [old, new].map(|answer| {
        // The order of an object's keys means nothing.
        let mut answer = answer.clone();
        answer.result.sort_all_objects();
        answer_text(&answer) + "\n"
    });
    TextDiff::configure()
        .timeout(DIFF_TIME)
        .diff_lines(&old, &new)
        .unified_diff()
        .header("old", "new")
        .to_string()
}

impl IsolationReport {
    pub(crate) fn read(reader: &Reader, run: &RunRecord) -> Result<Self, ServiceError> {
        let refuse = |problem| Err(ServiceError::Input(format!("run {} {problem}", run.id)));
        let Some(Baseline { run_id, call_count, targets, notes }) =
            reader.admission(run)?.pins.baseline
        else {
            return refuse("is no isolation");
        };
        if run.status == RunStatus::Running {
            return refuse("is still running");
        }
        let (records, mut calls, mut divergence) = (reader.calls(run)?, Vec::new(), None);
        for event in reader.matching_events(run)? {
            match event {
                Event::CallMatched {
                    call_index: live_index,
                    recorded_index,
                    mode,
                    hash_matched,
                } => calls.extend(records.get(live_index.0 as usize).map(|record| {
                    let (kind, label) = (record.info.kind, record.info.label.clone());
                    MatchedCall { live_index, recorded_index, kind, label, mode, hash_matched }
                })),
                Event::Diverged(found) => divergence = Some(found),
                _ => {}
            }
        }
        let compare = |target: RecordedTarget| {
            let matched = calls.iter().find(|call| call.recorded_index == target.recorded_index);
            let record = matched
                .map(|call| &records[call.live_index.0 as usize])
                .filter(|record| record.source.is_some());
            let live = record.map(|record| reader.answer(run, record)).transpose()?;
            let diff = live.as_ref().map(|live| diff(&target.recorded, live));
            Ok(Comparison { target, live, diff })
        };
        let targets = targets.into_iter().map(compare).collect::<Result<Vec<_>, ServiceError>>()?;
        let is_complete = run.status == RunStatus::Completed;
        if let Some(Comparison { target, .. }) =
            targets.iter().find(|one| is_complete && one.live.is_none())
        {
            let detail = format!("the script returned without the target \"{}\"", target.label);
            divergence = Some(Divergence { kind: DivergenceKind::TargetUnsettled, detail });
        }
        let has_failed = targets.iter().flat_map(|one| &one.live).any(|live| live.error.is_some());
        let visited: BTreeSet<_> = calls.iter().map(|call| call.recorded_index).collect();
        let cause = Cause::of(run);
        Ok(Self {
            status: match &divergence {
                _ if has_failed => IsolationStatus::TargetFailed,
                Some(_) => IsolationStatus::Diverged,
                None if is_complete => IsolationStatus::Completed,
                None => IsolationStatus::Failed,
            },
            baseline_run_id: run_id,
            isolation_run_id: run.id.clone(),
            error: cause.reason.map(|reason| {
                reason + &cause.detail.map(|detail| format!(": {detail}")).unwrap_or_default()
            }),
            divergence,
            targets,
            calls,
            unvisited_recorded_indexes: (0..call_count)
                .map(CallIndex)
                .filter(|index| !visited.contains(index))
                .collect(),
            result: reader.result_json(run)?,
            notes,
        })
    }
}
