//! Takes over a stored run: to continue its journal, or to start another attempt.

use std::collections::BTreeMap;
use std::path::Path;

use agentprism_core::agent::AnswerChannel;
use agentprism_core::call::{CallKind, Source};
use agentprism_core::checkpoint::Checkpoint;
use agentprism_core::event::Event;
use agentprism_core::pause::Pause;
use agentprism_core::preview::Preview;
use agentprism_core::run::{Budget, Ending, GivenLimits, RunStatus};
use agentprism_core::{CallIndex, RunId, WorkflowError};
use agentprism_store::{
    Change, Durability, JournalEntry, Owner, Reader, RunRecord, Store, StoreError,
};
use serde_json::Value;

use crate::{Admitted, Engine, Workers};

pub struct ResumeSpec {
    pub id: RunId,
    /// Those left out keep their values.
    pub limits: GivenLimits,
    pub answers: BTreeMap<CallIndex, Value>,
    /// Starts another attempt even if the run did not fail.
    pub retry_failed: bool,
    /// Globs of the labels that the new attempt must run again.
    pub rerun: Vec<String>,
    /// Where the answers came from.
    pub channel: AnswerChannel,
}

#[derive(Debug, thiserror::Error)]
pub enum ResumeError {
    #[error("{0} is running it")]
    Owned(Owner),
    #[error("it has completed")]
    Completed,
    /// The caller's mistake.
    #[error("{0}")]
    Mismatch(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Unusable(#[from] WorkflowError),
}

impl Engine {
    /// Nothing is changed unless this succeeds.
    pub async fn resume(
        &self,
        store: &Store,
        spec: ResumeSpec,
        workers: Workers,
    ) -> Result<Admitted, ResumeError> {
        let ResumeSpec { id, limits, answers, retry_failed, rerun, channel } = spec;
        let writer = store.claim(&id).await?.map_err(ResumeError::Owned)?;
        let (run, policy) = (id.clone(), workers.policy.clone());
        let (record, admission, answered) = store
            .read(move |reader| {
                let record = reader.owned_run(&run)?;
                let total = policy.cap(record.limits.with(limits)).0.max_tokens;
                Ok((
                    record.clone(),
                    reader.admission(&record)?,
                    journal_answers(reader, &record, total, answers, channel),
                ))
            })
            .await?;
        if let Some(baseline) = &admission.pins.baseline {
            return Err(ResumeError::Mismatch(format!(
                "it is an isolation. Isolate run {} again instead",
                baseline.run_id
            )));
        }
        let Answered { mut changes, mut warnings } = answered?;

        let retries = retry_failed || !rerun.is_empty() || record.status == RunStatus::Failed;
        if record.status == RunStatus::Completed && !retries {
            let conflict = warnings.pop().map(|warning| format!("it has completed, and {warning}"));
            return Err(conflict.map_or(ResumeError::Completed, ResumeError::Mismatch));
        }
        if retries && !changes.is_empty() {
            warnings.push(
                "an answer does not hold if a call before its checkpoint runs again".to_owned(),
            );
        }
        if !Path::new(&record.project_dir).is_dir() {
            return Err(ResumeError::Mismatch(format!(
                "its project folder {} is gone",
                record.project_dir
            )));
        }
        let runtime = self.runtime_of(store, &record, &admission.runtime).await?;

        if record.status == RunStatus::Running {
            // Its last owner died, and could not say so.
            let pause = Pause::interrupted();
            changes.splice(
                0..0,
                [
                    Change::Event(Event::Paused(pause.clone()).into()),
                    Change::End(Ending::Paused(pause)),
                ],
            );
        }
        let (limits, denials) = workers.policy.cap(record.limits.with(limits));
        changes.extend(retries.then_some(Change::Retry { limits, rerun }));
        changes.push(Change::Resume(limits));
        writer.write(&mut changes, Durability::Synced).await?;

        let admitted = self.admitted(store, id, writer, runtime, workers, denials).await?;
        Ok(Admitted { warnings, ..admitted })
    }
}

#[derive(Default)]
struct Answered {
    changes: Vec<Change>,
    warnings: Vec<String>,
}

/// Puts the answers at the end of the journal, where the replay will come to them.
fn journal_answers(
    reader: &Reader,
    run: &RunRecord,
    total: Option<u64>,
    answers: BTreeMap<CallIndex, Value>,
    channel: AnswerChannel,
) -> Result<Answered, ResumeError> {
    let budget = Budget { total, spent: reader.usage(run)?.budgeted() };
    let mut seq = reader.check_journal(run)?;
    let mut checkpoints = if answers.is_empty() { Vec::new() } else { reader.calls(run)? };
    checkpoints.retain(|call| call.info.kind == CallKind::Checkpoint);
    let mut answered = Answered::default();
    for (index, answer) in answers {
        let Some(call) = checkpoints.iter().find(|call| call.info.index == index) else {
            let waiting = checkpoints.iter().filter(|call| call.source.is_none());
            let waiting: Vec<_> = waiting.map(|call| call.info.index.to_string()).collect();
            let waiting = if waiting.is_empty() { "none".to_owned() } else { waiting.join(", ") };
            return Err(ResumeError::Mismatch(format!(
                "call {index} is not a checkpoint. Those that wait: {waiting}"
            )));
        };
        if call.source.is_some() {
            let first = reader.call_json(run, index)?.unwrap_or_default();
            if first.parse().ok() != Some(answer) {
                let first = Preview::of_json(&first).text;
                answered.warnings.push(format!(
                    "checkpoint {index} keeps its first answer, {first}. The new one is ignored"
                ));
            }
            continue;
        }
        let checkpoint: Checkpoint = reader.call_input(run, index)?;
        checkpoint
            .check_answer(&answer)
            .map_err(|problem| ResumeError::Mismatch(format!("checkpoint {index}: {problem}")))?;
        let (source, value) = (Source::Injected, Some(answer.to_string().into()));
        let entry = JournalEntry {
            seq,
            value,
            budget,
            ..JournalEntry::new(call.request, Some(index), source)
        };
        let decision = Preview::of_value(&answer);
        let event = Event::Checkpoint {
            call_index: index,
            prompt: checkpoint.prompt,
            decision,
            source,
            channel: Some(channel),
        };
        answered.changes.extend([Change::Journal(entry), Change::Event(event.into())]);
        seq += 1;
    }
    Ok(answered)
}
