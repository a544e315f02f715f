//! Replies: the view as structured content, and a short text that says what to do next.

use agentprism_core::pause::PauseReason;
use agentprism_core::run::RunStatus;
use agentprism_core::text::{counted, truncate};
use agentprism_core::{CallIndex, RunId, WorkflowError};
use agentprism_service::view::{Outcome, Rejection, ResultPage, Snapshot};
use agentprism_service::{Effect, StartedRun};
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Value, json};

use super::input::Manner;

/// A larger result, or log, is left out of the structured content.
const MOST_STRUCTURED_BYTES: usize = 2 << 20;
const MOST_TEXT_BYTES: usize = 12_288;
const MOST_INLINE_RESULT_BYTES: usize = 4096;
const MOST_LINE_BYTES: usize = 300;
const MOST_LISTED: usize = 8;

pub fn error(message: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(truncate(&message, MOST_TEXT_BYTES))])
}

pub fn rejection(error: &WorkflowError) -> CallToolResult {
    let text = format!("The script was rejected, and no run was started.\n{}", error.report());
    structured(text, &Rejection::from(error), json!({}), true)
}

pub fn started(run: &StartedRun, manner: Manner) -> CallToolResult {
    let headline = headline(&run.name, RunStatus::Running, &run.id, run.mock);
    let text =
        format!("{headline}\nFollow it with {}", json!({"action": "status", "runId": run.id}));
    let view = json!({"runId": run.id, "status": RunStatus::Running, "limits": run.limits, "mock": run.mock});
    structured(
        text,
        &view,
        json!({"scriptSource": manner.script_source, "warnings": manner.warning.as_slice()}),
        false,
    )
}

pub fn outcome(mut outcome: Outcome, manner: Manner) -> CallToolResult {
    outcome.warnings.extend(manner.warning.map(str::to_owned));
    let mut lines =
        vec![headline(&outcome.workflow_name, outcome.status, &outcome.run_id, outcome.mock)];
    lines.push(format!("{}, {}", counted(outcome.agent_count, "call"), outcome.token_usage));
    let json = outcome.result.as_ref().map(|result| result.get());
    lines.extend(json.map(|json| result_line(&outcome.run_id, json.len(), Some(json))));
    lines.extend(details(&outcome, outcome.failed_calls.len()));

    let mut more = json!({"scriptSource": manner.script_source});
    if let Some(result) =
        outcome.result.take_if(|result| result.get().len() > MOST_STRUCTURED_BYTES)
    {
        more["resultBytes"] = json!(result.get().len());
    }
    if let Some(logs) = outcome.logs.take_if(|logs| {
        logs.iter().map(|line| line.len() + 3).sum::<usize>() > MOST_STRUCTURED_BYTES
    }) {
        more["omittedLogLines"] = json!(logs.len());
    }
    let is_error = matches!(outcome.status, RunStatus::Failed | RunStatus::Aborted);
    structured(lines.join("\n"), &outcome, more, is_error)
}

pub fn status(snapshot: &Snapshot, note: Option<String>) -> CallToolResult {
    structured(status_text(snapshot, note), snapshot, json!({}), false)
}

pub fn stop(snapshot: &Snapshot, call: Option<CallIndex>, effect: Effect) -> CallToolResult {
    let mut more = match call {
        Some(_) => json!({}),
        None => {
            json!({"stopped": effect == Effect::Done, "alreadyTerminal": effect == Effect::Needless})
        }
    };
    let note = match (effect, call) {
        (Effect::Pending, _) => {
            more["control"] = json!({"state": "pending"});
            "The run's owner has not yet acted on the request.".to_owned()
        }
        (Effect::Needless, _) => "The run had already ended.".to_owned(),
        (Effect::Done, Some(call)) => format!("Call {call} is no longer in flight."),
        (Effect::Done, None) => "Stopped.".to_owned(),
    };
    structured(status_text(snapshot, Some(note)), snapshot, more, false)
}

fn status_text(snapshot: &Snapshot, note: Option<String>) -> String {
    let Snapshot { run_id, call_counts: calls, .. } = snapshot;
    let mut lines = Vec::from_iter(note);
    lines.push(headline(&snapshot.workflow_name, snapshot.status, run_id, snapshot.mock));
    lines.extend(snapshot.current_phase.as_ref().map(|phase| format!("Phase: {phase}")));
    lines.push(format!("Calls: {calls}. {}", snapshot.token_usage));
    if let Some(outcome) = &snapshot.outcome {
        let json = outcome.result.as_ref().map(|result| result.get());
        lines.extend(snapshot.result_bytes.map(|bytes| result_line(run_id, bytes, json)));
        lines.extend(details(outcome, calls.failed));
    }
    lines.join("\n")
}

pub fn page(page: &ResultPage) -> CallToolResult {
    // A page is as long as the caller asked for, so its text is not cut.
    CallToolResult::structured(json!(page))
}

fn headline(name: &str, status: RunStatus, id: &RunId, mock: bool) -> String {
    let mock = if mock { " All answers are mock." } else { "" };
    format!("Workflow \"{name}\": {status}.{mock}\nrunId: {id}")
}

fn details(outcome: &Outcome, failed: usize) -> Vec<String> {
    let cause = &outcome.cause;
    let mut lines = Vec::from_iter(cause.reason.as_ref().map(|reason| {
        match (&cause.detail, cause.error_code) {
            (Some(detail), _) => format!("Reason: {reason}: {detail}"),
            (None, Some(code)) => format!("{code}: {reason}"),
            (None, None) => format!("Reason: {reason}"),
        }
    }));
    lines.extend(cause.reset_hint.map(|time| format!("The quota resets at {time}.")));
    lines.extend(next_call(outcome).map(|call| format!("To go on: {call}")));
    lines.extend(
        outcome
            .reuse
            .iter()
            .flat_map(|reuse| &reuse.summary)
            .map(|line| truncate(line, MOST_LINE_BYTES).into_owned()),
    );
    let trees = outcome.worktrees.iter().take(MOST_LISTED);
    lines.extend(trees.map(|tree| {
        format!("Worktree ({}): branch {}, in {}", tree.state, tree.branch, tree.path.display())
    }));
    if failed > 0 {
        lines.push(format!("{} failed:", counted(failed, "call")));
    }
    let failures =
        outcome.failed_calls.iter().map(|c| format!("- {} ({}): {}", c.label, c.code, c.reason));
    let warnings = outcome.warnings.iter().map(|warning| format!("Warning: {warning}"));
    let listed = failures.take(MOST_LISTED).chain(warnings.take(MOST_LISTED));
    lines.extend(listed.map(|line| truncate(&line, MOST_LINE_BYTES).into_owned()));
    lines
}

/// The call that continues a run which has not completed.
fn next_call(outcome: &Outcome) -> Option<Value> {
    let mut call = json!({"action": "resume", "runId": outcome.run_id});
    if outcome.cause.pause_reason == Some(PauseReason::Budget) {
        let cap = if outcome.limits.max_cost.is_some_and(|cap| outcome.token_usage.cost >= cap) {
            "maxCost"
        } else {
            "maxTokens"
        };
        call[cap] = json!("<a higher cap>");
    }
    for asked in outcome.pending_checkpoints.iter().take(MOST_LISTED) {
        call["checkpointReplies"][asked.call_index.to_string()] =
            json!(format!("<{}>", asked.checkpoint.answer_form()));
    }
    (outcome.status != RunStatus::Completed).then_some(call)
}

fn result_line(id: &RunId, bytes: usize, json: Option<&str>) -> String {
    match json.filter(|_| bytes <= MOST_INLINE_RESULT_BYTES) {
        Some(json) => format!("Result: {json}"),
        None => format!(
            "The result has {bytes} bytes. Read it with {}",
            json!({"action": "result", "runId": id})
        ),
    }
}

/// The fields of `more` are added to those of the view.
fn structured(text: String, view: &impl Serialize, more: Value, is_error: bool) -> CallToolResult {
    let (Ok(Value::Object(mut fields)), Value::Object(more)) = (serde_json::to_value(view), more)
    else {
        return error(format!("{text}\nThe result cannot be given as structured content."));
    };
    fields.extend(more);
    let mut result =
        CallToolResult::success(vec![ContentBlock::text(truncate(&text, MOST_TEXT_BYTES))]);
    result.structured_content = Some(fields.into());
    result.is_error = Some(is_error);
    result
}
