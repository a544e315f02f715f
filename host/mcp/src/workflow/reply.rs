//! Replies: the view as structured content, and a short text that says what to do next.

use agentprism_core::run::RunStatus;
use agentprism_core::text::{counted, truncate};
use agentprism_core::{RunId, WorkflowError};
use agentprism_service::view::{Outcome, Rejection, ResultPage, Snapshot};
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Value, json};

const MOST_TEXT_BYTES: usize = 12_288;
const MOST_INLINE_RESULT_BYTES: usize = 4096;
const MOST_LINE_BYTES: usize = 300;
const MOST_LISTED: usize = 8;

pub fn error(message: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(truncate(&message, MOST_TEXT_BYTES))])
}

pub fn rejection(error: &WorkflowError) -> CallToolResult {
    let text = format!("The script was rejected, and no run was started.\n{}", error.report());
    structured(text, &Rejection::from(error), true)
}

pub fn outcome(outcome: &Outcome, script_source: &str, warning: Option<&str>) -> CallToolResult {
    let mut lines =
        vec![headline(&outcome.workflow_name, outcome.status, &outcome.run_id, outcome.mock)];
    lines.push(format!("{}, {}", counted(outcome.agent_count, "call"), outcome.token_usage));
    lines.extend(details(outcome, outcome.failed_calls.len()));
    lines.extend(warning.map(|warning| format!("Warning: {warning}")));
    let result = outcome.result.as_ref().map(Value::to_string);
    lines.extend(result.map(|json| result_line(&outcome.run_id, json.len(), Some(&json))));

    let mut view = json!(outcome);
    view["scriptSource"] = json!(script_source);
    if let (Some(warning), Some(warnings)) = (warning, view["warnings"].as_array_mut()) {
        warnings.push(json!(warning));
    }
    structured(lines.join("\n"), &view, outcome.status == RunStatus::Failed)
}

pub fn status(snapshot: &Snapshot) -> CallToolResult {
    let Snapshot { run_id, call_counts: calls, .. } = snapshot;
    let mut lines = vec![headline(&snapshot.workflow_name, snapshot.status, run_id, snapshot.mock)];
    lines.extend(snapshot.current_phase.as_ref().map(|phase| format!("Phase: {phase}")));
    lines.push(format!(
        "Calls: {} done, {} failed, {} running, {} queued, {} unfinished. {}",
        calls.done,
        calls.failed,
        calls.running,
        calls.queued,
        calls.unfinished,
        snapshot.token_usage
    ));
    if let Some(outcome) = &snapshot.outcome {
        lines.extend(details(outcome, calls.failed));
        let json = outcome.result.as_ref().map(Value::to_string);
        lines
            .extend(snapshot.result_bytes.map(|bytes| result_line(run_id, bytes, json.as_deref())));
    }
    structured(lines.join("\n"), snapshot, false)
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
    let mut lines = Vec::from_iter(cause.reason.as_ref().map(|reason| match cause.error_code {
        Some(code) => format!("{code}: {reason}"),
        None => format!("Reason: {reason}"),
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

fn result_line(id: &RunId, bytes: usize, json: Option<&str>) -> String {
    match json.filter(|_| bytes <= MOST_INLINE_RESULT_BYTES) {
        Some(json) => format!("Result: {json}"),
        None => format!(
            "The result has {bytes} bytes. Read it with {}",
            json!({"action": "result", "runId": id})
        ),
    }
}

fn structured(text: String, view: &impl Serialize, is_error: bool) -> CallToolResult {
    let mut result =
        CallToolResult::success(vec![ContentBlock::text(truncate(&text, MOST_TEXT_BYTES))]);
    result.structured_content = Some(json!(view));
    result.is_error = Some(is_error);
    result
}
