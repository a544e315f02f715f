//! Replies: the view as structured content, and a short text that says what to do next.

use agentprism_core::agent::PendingPermission;
use agentprism_core::pause::PauseReason;
use agentprism_core::run::RunStatus;
use agentprism_core::text::{counted, truncate};
use agentprism_core::{CallIndex, ErrorCode, RunId, WorkflowError};
use agentprism_service::view::{
    Cap, Failures, FindingKind, Outcome, Rejection, ResultPage, Snapshot,
};
use agentprism_service::{Effect, StartedRun};
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Value, json};

use super::action::Manner;
use super::forms::Forms;
use crate::resources::Part;

/// With the rest of an outcome, these stay under the 25,000 tokens at which hosts cut a result.
const MOST_RESULT_BYTES: usize = 24_576;
const MOST_LOG_BYTES: usize = 8192;
const MOST_OUTCOME_BYTES: usize = 49_152;
/// Under the minute after which many hosts give up on a call.
const SUGGESTED_WAIT_MS: u32 = 50_000;
const MOST_TEXT_BYTES: usize = 12_288;
const MOST_INLINE_RESULT_BYTES: usize = 4096;
/// Of the text of all the requests for permission that a reply shows.
const MOST_REQUEST_BYTES: usize = 32_768;
const MOST_QUESTION_BYTES: usize = 1024;
const LOG_LINES: usize = 3;
const MOST_LINE_BYTES: usize = 300;
const MOST_LISTED: usize = 8;

pub fn error(message: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(truncate(&message, MOST_TEXT_BYTES))])
}

pub fn rejection(error: &WorkflowError) -> CallToolResult {
    let text = format!("The script was rejected, and no run was started.\n{}", error.report());
    structured(text, &Rejection::from(error), json!({}), true)
}

pub fn started(run: &StartedRun, manner: &Manner, forms: Forms) -> CallToolResult {
    let mut lines =
        vec![headline(&run.name, RunStatus::Running, None, &run.id, run.mock), follow_up(&run.id)];
    lines.extend(warning_lines(&manner.warnings));
    let view = json!({"runId": run.id, "status": RunStatus::Running, "limits": run.limits, "mock": run.mock, "pendingPermissions": []});
    linked(structured(lines.join("\n"), &view, unfinished(manner, forms), false), &run.id, false)
}

/// The request has ended before its run.
pub fn still_running(snapshot: &Snapshot, manner: &Manner, forms: Forms) -> CallToolResult {
    let note = Some(Vec::from_iter(warning_lines(&manner.warnings)).join("\n"));
    status(snapshot, note.as_deref().filter(|note| !note.is_empty()), unfinished(manner, forms))
}

fn unfinished(manner: &Manner, forms: Forms) -> Value {
    let interaction = json!({
        "permissionRequests": "may-block",
        "collectWith": ["run", "resume", "status"],
        "respondWith": "permissions-response",
        "elicitation": if forms == Forms::None { "unavailable" } else { "available" },
    });
    json!({"scriptSource": manner.script_source, "warnings": manner.warnings, "interaction": interaction})
}

fn follow_up(id: &RunId) -> String {
    format!(
        "To wait for it: {}",
        json!({"action": "status", "runId": id, "waitMs": SUGGESTED_WAIT_MS})
    )
}

pub fn outcome(mut outcome: Outcome, manner: &Manner) -> CallToolResult {
    let lasting = manner.warnings.iter().filter(|it| it.kind != FindingKind::FailedOnMock);
    let mut more: Vec<_> = lasting.map(ToString::to_string).collect();
    more.retain(|text| !outcome.warnings.contains(text));
    outcome.warnings.append(&mut more);
    let Outcome { workflow_name, status, failures, run_id, mock, .. } = &outcome;
    let mut lines = vec![headline(workflow_name, *status, failures.as_ref(), run_id, *mock)];
    lines.push(format!("{}, {}", counted(outcome.agent_count, "call"), outcome.token_usage));
    let json = outcome.result.as_ref().map(|result| result.get());
    lines.extend(json.map(|json| result_line(&outcome.run_id, json.len(), Some(json))));
    lines.extend(details(&outcome, outcome.failed_calls.len()));

    let (mut more, has_result) = (json!({"scriptSource": manner.script_source}), json.is_some());
    if let Some(result) = outcome.result.take_if(|result| result.get().len() > MOST_RESULT_BYTES) {
        more["resultBytes"] = json!(result.get().len());
    }
    if let Some(logs) = &mut outcome.logs {
        let mut room = MOST_LOG_BYTES;
        let kept = logs
            .iter()
            .rev()
            .map_while(|line| room.checked_sub(line.len() + 3).map(|left| room = left))
            .count();
        let omitted = logs.drain(..logs.len() - kept).count();
        if omitted > 0 {
            more["omittedLogLines"] = json!(omitted);
        }
    }
    if json!(outcome).to_string().len() > MOST_OUTCOME_BYTES {
        more["abridged"] =
            json!({"failedCalls": outcome.failed_calls.len(), "warnings": outcome.warnings.len()});
        outcome.abridge();
    }
    let is_error = matches!(outcome.status, RunStatus::Failed | RunStatus::Aborted);
    linked(structured(lines.join("\n"), &outcome, more, is_error), &outcome.run_id, has_result)
}

/// The fields of `more` are added to those of the snapshot.
pub fn status(snapshot: &Snapshot, note: Option<&str>, mut more: Value) -> CallToolResult {
    let pending = snapshot.pending_permissions.iter().map(|pending| {
        let mut pending = json!(pending);
        (pending["version"], pending["runId"]) = (json!(1), json!(snapshot.run_id));
        pending
    });
    more["pendingPermissions"] = pending.collect();
    let text = status_text(snapshot, note);
    let mut reply = structured(text.clone(), snapshot, more, false);
    if !snapshot.pending_permissions.is_empty() {
        let text = truncate(&text, MOST_TEXT_BYTES).into_owned() + &requests_text(snapshot);
        reply.content = vec![ContentBlock::text(text)];
    }
    linked(reply, &snapshot.run_id, snapshot.result_bytes.is_some())
}

fn linked(mut reply: CallToolResult, id: &RunId, has_result: bool) -> CallToolResult {
    for part in Part::all_of(has_result) {
        let resource = part.of(id);
        if let Some(fields) = &mut reply.structured_content {
            fields[format!("{}Uri", part.name())] = json!(resource.uri);
        }
        reply.content.push(ContentBlock::resource_link(resource));
    }
    reply
}

fn warning_lines(warnings: &[impl ToString]) -> impl Iterator<Item = String> {
    warnings
        .iter()
        .take(MOST_LISTED)
        .map(|warning| format!("Warning: {}", truncate(&warning.to_string(), MOST_LINE_BYTES)))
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
    status(snapshot, Some(&note), more)
}

fn status_text(snapshot: &Snapshot, note: Option<&str>) -> String {
    let Snapshot { run_id, call_counts: calls, .. } = snapshot;
    let mut lines = Vec::from_iter(note.map(str::to_owned));
    let failures = snapshot.outcome.as_ref().and_then(|outcome| outcome.failures.as_ref());
    lines.push(headline(&snapshot.workflow_name, snapshot.status, failures, run_id, snapshot.mock));
    lines.extend(snapshot.current_phase.as_ref().map(|phase| format!("Phase: {phase}")));
    lines.push(format!("Calls: {calls}. {}", snapshot.token_usage));
    if let Some(outcome) = &snapshot.outcome {
        let json = outcome.result.as_ref().map(|result| result.get());
        lines.extend(snapshot.result_bytes.map(|bytes| result_line(run_id, bytes, json)));
        lines.extend(details(outcome, calls.failed));
    } else if snapshot.pending_permissions.is_empty() {
        lines.extend(progress_lines(snapshot));
        lines.push(follow_up(run_id));
    }
    lines.join("\n")
}

/// Each is whole or left out, since the end of a request may be what matters.
fn requests_text(Snapshot { run_id, pending_permissions, .. }: &Snapshot) -> String {
    let (mut lines, mut room) = (vec![String::new()], MOST_REQUEST_BYTES);
    for pending in pending_permissions {
        let PendingPermission { label, title, request, permission_id, .. } = pending;
        let cut = pending.caveat().map(|caveat| format!("\n{caveat}")).unwrap_or_default();
        let input = request.input().map(|input| format!(" {input}")).unwrap_or_default();
        let mut asked = format!("{title}{input}{cut}");
        match room.checked_sub(asked.len()) {
            Some(left) => room = left,
            None => {
                asked = format!(
                    "a request of {} bytes. All of it is in `pendingPermissions`, and the user can read it with `agentprism answer {run_id}`",
                    asked.len()
                )
            }
        }
        let options: Vec<_> = request
            .options
            .iter()
            .map(|option| format!("{} ({})", option.option_id, option.kind))
            .collect();
        let response = json!({"outcome": {"outcome": "selected", "optionId": "<option>"}});
        let call = json!({"action": "permissions-response", "runId": run_id, "permissionId": permission_id, "response": response});
        lines.push(format!(
            "\"{label}\" waits for permission: {asked}\nOptions: {}. Ask the user, and then: {call}",
            options.join(", ")
        ));
    }
    lines.join("\n")
}

/// Some hosts show their model only the text.
fn progress_lines(Snapshot { calls, log_tail, .. }: &Snapshot) -> impl Iterator<Item = String> {
    let running = calls.iter().filter_map(|call| {
        let (index, label, idle) = (call.index, &call.label, call.idle_ms? / 1000);
        let activity = call.activity.as_deref().unwrap_or("nothing yet");
        Some(format!("- call {index} ({label}), idle for {idle} s: {activity}"))
    });
    let log = &log_tail.lines[log_tail.lines.len().saturating_sub(LOG_LINES)..];
    let lines = running.take(MOST_LISTED).chain(log.iter().map(|line| format!("Log: {line}")));
    lines.map(|line| truncate(&line, MOST_LINE_BYTES).into_owned())
}

pub fn page(page: &ResultPage) -> CallToolResult {
    // A page is as long as the caller asked for, so its text is not cut.
    CallToolResult::structured(json!(page))
}

fn headline(
    name: &str,
    status: RunStatus,
    failures: Option<&Failures>,
    id: &RunId,
    mock: bool,
) -> String {
    let mock = if mock { " All answers are mock." } else { "" };
    let Some(failures) = failures else {
        return format!("Workflow \"{name}\": {status}.{mock}\nrunId: {id}");
    };
    let retry = match failures.can_retry() {
        true => json!({"action": "resume", "runId": id, "retryFailed": true}),
        false => corrected_run(id),
    };
    format!(
        "Workflow \"{name}\": completed with failures: {}. The result lacks that work, so tell the user.{mock}\nrunId: {id}\nTo retry: {retry}",
        failures.summary
    )
}

fn corrected_run(id: &RunId) -> Value {
    json!({"action": "run", "script": "<the corrected script>", "reuse": id})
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
    lines.extend(cause.resumes_at.map(|time| format!("The run will resume by itself at {time}.")));
    for asked in outcome.pending_checkpoints.iter().take(MOST_LISTED) {
        let question = truncate(&asked.checkpoint.prompt, MOST_QUESTION_BYTES);
        lines.push(format!(
            "Ask the user, and do not answer for them (checkpoint {}): {question}",
            asked.call_index
        ));
    }
    if let Some(call) = next_call(outcome) {
        lines.push(format!("To go on: {call}"));
        let again = "Add the same `args`, `projectDir` and limits as before, if there were any.";
        lines.extend((call["action"] == "run").then(|| again.to_owned()));
    }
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
    lines.extend(
        failures.take(MOST_LISTED).map(|line| truncate(&line, MOST_LINE_BYTES).into_owned()),
    );
    lines.extend(warning_lines(&outcome.warnings));
    let merge = outcome.merge_command.iter();
    lines.extend(
        merge.map(|command| format!("To merge the result, if the user wants it: {command}")),
    );
    lines
}

/// The call that continues a run which has not completed.
fn next_call(outcome: &Outcome) -> Option<Value> {
    // A resume would run the stored script, and meet the same fault.
    if let Some(ErrorCode::ScriptError | ErrorCode::ScriptValidationError) =
        outcome.cause.error_code
    {
        return Some(corrected_run(&outcome.run_id));
    }
    let mut call = json!({"action": "resume", "runId": outcome.run_id});
    match outcome.reached_cap() {
        Some(Cap::Cost) => call["maxCost"] = json!("<a higher cap>"),
        Some(Cap::Tokens) => call["maxTokens"] = json!("<a higher cap>"),
        None => {}
    }
    if outcome.cause.pause_reason == Some(PauseReason::Failing) {
        call["retryFailed"] = json!(true);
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
pub fn structured(
    text: String,
    view: &impl Serialize,
    more: Value,
    is_error: bool,
) -> CallToolResult {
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
