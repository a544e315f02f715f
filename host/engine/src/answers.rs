//! The answers to checkpoints that come with a resume.

use std::collections::BTreeMap;

use agentprism_core::CallIndex;
use agentprism_core::agent::AnswerChannel;
use agentprism_core::call::{CallKind, Source};
use agentprism_core::checkpoint::Checkpoint;
use agentprism_core::event::Event;
use agentprism_core::preview::Preview;
use agentprism_core::run::Budget;
use agentprism_core::settings::AdvanceAnswer;
use agentprism_store::{CallRecord, Change, JournalEntry, Reader, RunRecord};
use serde_json::Value;

use crate::ResumeError;

#[derive(Default)]
pub struct Answered {
    /// Changes that append the answers to the journal, where the replay will reach them.
    pub changes: Vec<Change>,
    /// The answers whose labels match no waiting checkpoint, kept for later checkpoints.
    pub in_advance: BTreeMap<String, AdvanceAnswer>,
    pub warnings: Vec<String>,
}

/// Matches answers to checkpoints. Each key is tried as the label or index of a waiting checkpoint,
/// and otherwise kept as the label of a future one. `total` is the run's cap on tokens.
pub fn take(
    reader: &Reader,
    run: &RunRecord,
    total: Option<u64>,
    answers: BTreeMap<String, Value>,
    channel: AnswerChannel,
) -> Result<Answered, ResumeError> {
    let budget = Budget { total, spent: reader.spend(run)?.total().budgeted() };
    let mut seq = reader.check_journal(run)?;
    let mut checkpoints = if answers.is_empty() { Vec::new() } else { reader.calls(run)? };
    checkpoints.retain(|call| call.info.kind == CallKind::Checkpoint);
    let (mut answered, mut by_index) = (Answered::default(), BTreeMap::new());
    for (key, value) in answers {
        let named = named_by(&key, &checkpoints)?;
        for call in &named {
            if by_index.insert(call.info.index, (*call, value.clone())).is_some() {
                let index = call.info.index;
                return Err(ResumeError::Mismatch(format!("checkpoint {index} is answered twice")));
            }
        }
        if named.is_empty() {
            answered.in_advance.insert(key, AdvanceAnswer { value, channel });
        }
    }
    for (index, (call, answer)) in by_index {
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
        let event = Event::Checkpoint {
            call_index: index,
            prompt: checkpoint.prompt,
            decision: Preview::of_value(&answer),
            source,
            channel: Some(channel),
        };
        answered.changes.extend([Change::Journal(entry), Change::Event(event.into())]);
        seq += 1;
    }
    Ok(answered)
}

/// Finds the checkpoints that `key` names. A number is read as a call index, unless that index is
/// not a waiting checkpoint and a waiting checkpoint has the number as its label.
fn named_by<'a>(
    key: &str,
    checkpoints: &'a [CallRecord],
) -> Result<Vec<&'a CallRecord>, ResumeError> {
    let waiting = || checkpoints.iter().filter(|call| call.source.is_none());
    let labelled: Vec<_> = waiting().filter(|call| call.info.label == key).collect();
    let Ok(index) = key.parse().map(CallIndex) else { return Ok(labelled) };
    match checkpoints.iter().find(|call| call.info.index == index) {
        Some(call) if call.source.is_none() || labelled.is_empty() => Ok(vec![call]),
        _ if !labelled.is_empty() => Ok(labelled),
        _ => {
            let indexes: Vec<_> = waiting().map(|call| call.info.index.to_string()).collect();
            let indexes = if indexes.is_empty() { "none".to_owned() } else { indexes.join(", ") };
            Err(ResumeError::Mismatch(format!(
                "call {index} is not a checkpoint. Those that wait: {indexes}"
            )))
        }
    }
}
