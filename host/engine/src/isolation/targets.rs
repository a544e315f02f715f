//! Finds the target calls of a comparison, and checks that each can run live.

use std::collections::HashMap;

use agentprism_core::CallIndex;
use agentprism_core::call::{CallKind, Reuse};
use agentprism_core::isolation::{RecordedTarget, Refusal, Selector, Target};
use agentprism_core::text::{counted, near_miss, truncate};
use agentprism_store::{Reader, RecordedCall, Recording, RunRecord};
use serde_json::Value;

use super::damaged;
use crate::routing;
use crate::run::LiveCall;

const MOST_NAMED: usize = 20;

pub fn choose(
    reader: &Reader,
    run: &RunRecord,
    Recording { calls, .. }: &Recording,
    targets: &[Target],
    backends: &[String],
) -> Result<(HashMap<CallIndex, LiveCall>, Vec<RecordedTarget>), Refusal> {
    if targets.is_empty() {
        return Err(Refusal::of_target(
            "no-targets",
            format!("name a call to run live. {}", list(calls)),
        ));
    }
    let (mut live, mut recorded) = (HashMap::new(), Vec::new());
    for Target { call, model } in targets {
        let RecordedCall { record, seq, .. } = find(calls, call)?;
        let (index, label) = (record.info.index, record.info.label.clone());
        let refuse = |reason, problem: &str| {
            Refusal::of_target(reason, format!("call {index} (\"{label}\") {problem}"))
        };
        let input: Value = reader.call_input(run, index).map_err(damaged)?;
        let faults = [
            (record.info.kind != CallKind::Agent, "not-agent-call", "is no agent call"),
            (
                seq.is_none(),
                "not-runner-call",
                "has no answer, since the script returned without it",
            ),
            (
                record.plan.reuse.is_some_and(Reuse::is_reused),
                "journal-replay-target",
                "reused an earlier result, so it has no cost or time to compare",
            ),
            (!input["isolation"].is_null(), "worktree-target", "worked in a worktree"),
            (
                !input["hostTools"].is_null(),
                "host-tools-target",
                "has hostTools, and an isolation runs no tool",
            ),
            (live.contains_key(&index), "duplicate-target", "is named twice"),
        ];
        if let Some((_, reason, problem)) = faults.into_iter().find(|(applies, ..)| *applies) {
            return Err(refuse(reason, problem));
        }
        let backend = record.info.backend.clone().unwrap_or_default();
        let route = model.as_deref().map(|spec| match spec.trim() {
            "" => Err("the model is blank".to_owned()),
            spec => routing::resolve(spec, backends, Some(&backend)).map_err(|it| it.to_string()),
        });
        let route =
            route.transpose().map_err(|problem| Refusal::of_target("invalid-model", problem))?;
        live.insert(index, LiveCall { input, route });
        let answer = reader.answer(run, record).map_err(damaged)?;
        recorded.push(RecordedTarget { recorded_index: index, label, recorded: answer });
    }
    Ok((live, recorded))
}

fn find<'a>(calls: &'a [RecordedCall], selector: &Selector) -> Result<&'a RecordedCall, Refusal> {
    let text = match selector {
        Selector::Index(index) => return by_index(calls, *index),
        Selector::Label(label) => return by_label(calls, label),
        Selector::Typed(text) => text.trim(),
    };
    let Ok(index) = text.strip_prefix('#').unwrap_or(text).parse().map(CallIndex) else {
        return by_label(calls, text);
    };
    let indexed = by_index(calls, index);
    match calls
        .iter()
        .map(|call| &call.record.info)
        .find(|info| info.label == text && info.index != index)
    {
        Some(_) if indexed.is_err() => by_label(calls, text),
        Some(other) if !text.starts_with('#') => Err(Refusal::of_target(
            "label-ambiguous",
            format!(
                "{text} is one call's index and another's label. Write '#{index}' for the first, or '#{}'",
                other.index
            ),
        )),
        _ => indexed,
    }
}

fn by_index(calls: &[RecordedCall], index: CallIndex) -> Result<&RecordedCall, Refusal> {
    let missing = || {
        Refusal::of_target(
            "call-not-found",
            format!("the run has no call {index}. {}", list(calls)),
        )
    };
    calls.get(index.0 as usize).ok_or_else(missing)
}

fn by_label<'a>(calls: &'a [RecordedCall], label: &str) -> Result<&'a RecordedCall, Refusal> {
    let found: Vec<_> = calls.iter().filter(|call| call.record.info.label == label).collect();
    let shown = truncate(label, 200);
    match found[..] {
        [call] => Ok(call),
        [] => {
            let meant = near_miss(&shown, calls.iter().map(|call| call.record.info.label.as_str()));
            let hint =
                meant.map_or_else(|| list(calls), |meant| format!("Did you mean \"{meant}\"?"));
            Err(Refusal::of_target(
                "label-not-found",
                format!("no call has the label \"{shown}\". {hint}"),
            ))
        }
        _ => {
            let indexes =
                found.iter().take(MOST_NAMED).map(|call| call.record.info.index.to_string());
            let (count, indexes) = (found.len(), indexes.collect::<Vec<_>>().join(", "));
            let detail = format!(
                "{count} calls have the label \"{shown}\". Name one by its index: {indexes}"
            );
            Err(Refusal::of_target("label-ambiguous", detail))
        }
    }
}

fn list(calls: &[RecordedCall]) -> String {
    let agents: Vec<_> = calls
        .iter()
        .map(|call| &call.record.info)
        .filter(|info| info.kind == CallKind::Agent)
        .collect();
    let named =
        agents.iter().take(MOST_NAMED).map(|info| format!(", {} \"{}\"", info.index, info.label));
    let more = if agents.len() > MOST_NAMED { ", …" } else { "" };
    let named = named.collect::<String>().replacen(',', ":", 1);
    format!("The run has {}{named}{more}", counted(agents.len(), "agent call"))
}
