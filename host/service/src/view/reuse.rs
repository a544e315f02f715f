//! What a run reused, and why each other call ran.

use std::collections::BTreeMap;

use agentprism_core::call::Reuse;
use agentprism_core::run::RunStatus;
use agentprism_core::text::{counted, some_of};
use agentprism_core::{CallIndex, LabelGlob, RunId};
use agentprism_store::{CallRecord, RunRecord};
use serde::Serialize;

const MOST_NAMED: usize = 5;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReuseReport {
    pub from: RunId,
    from_attempt: u32,
    pub reused: usize,
    /// The reused calls that the script made after a live call which changed no file.
    pub after_live: Vec<CallIndex>,
    pub ran: Vec<RanCall>,
    /// The lines of a summary.
    #[serde(skip)]
    pub summary: Vec<String>,
    /// Warnings about reuse. They also appear among the outcome's warnings.
    #[serde(skip)]
    pub cautions: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct RanCall {
    index: CallIndex,
    pub(super) label: String,
    reason: Reuse,
}

impl ReuseReport {
    pub(super) fn of(run: &RunRecord, calls: &[CallRecord]) -> Option<Self> {
        let plan = run.reuse.as_ref()?;
        let planned = || calls.iter().filter_map(|call| Some((&call.info, call.plan.reuse?)));
        let ran = planned().filter(|(_, reason)| !reason.is_reused());
        let ran: Vec<_> = ran
            .map(|(call, reason)| RanCall { index: call.index, label: call.label.clone(), reason })
            .collect();
        let reused = planned().count() - ran.len();

        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        ran.iter()
            .for_each(|call| by_reason.entry(call.reason).or_default().push(call.label.as_str()));
        let source = if plan.from == run.id {
            format!("attempt {}", plan.attempt)
        } else {
            format!("run {}", plan.from)
        };
        let reasons = by_reason.iter().map(|(why, labels)| {
            format!(
                "  {} ran because {}: {}",
                labels.len(),
                why.explain(),
                some_of(labels, MOST_NAMED)
            )
        });
        let summary = [format!("reused {} of {source}", counted(reused, "result"))]
            .into_iter()
            .chain(reasons)
            .collect();

        let after_live = planned()
            .filter(|(_, reuse)| *reuse == Reuse::ReusedAfterLive)
            .map(|(call, _)| call.index);
        Some(Self {
            from: plan.from.clone(),
            from_attempt: plan.attempt,
            reused,
            after_live: after_live.collect(),
            ran,
            summary,
            cautions: cautions(run, calls),
        })
    }
}

fn cautions(run: &RunRecord, calls: &[CallRecord]) -> Vec<String> {
    let globs = run
        .reuse
        .iter()
        .flat_map(|plan| &plan.rerun)
        .filter(|_| run.status == RunStatus::Completed);
    let idle = globs.filter(|glob| {
        let glob = LabelGlob::new(glob);
        !calls.iter().any(|call| glob.matches(&call.info.label))
    });
    idle.map(|glob| format!("the rerun pattern \"{glob}\" matched no label")).collect()
}
