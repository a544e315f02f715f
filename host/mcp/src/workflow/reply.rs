//! Replies: the view as structured content, and a short text that says what to do next.

use agentprism_core::agent::PendingPermission;
use agentprism_core::run::RunStatus;
use agentprism_core::text::{counted, truncate};
use agentprism_core::{CallIndex, RunId, WorkflowError};
use agentprism_service::view::{Failures, FindingKind, Outcome, Rejection, ResultPage, Snapshot};
use agentprism_service::{Effect, StartedRun};
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Value, json};

use super::action::RunOptions;
use super::forms::Forms;
use super::next_step;
use crate::resources::Part;

/// These limits keep a whole outcome under the 25,000 tokens at which hosts truncate a result.
const MOST_RESULT_BYTES: usize = 24_576;
const MOST_LOG_BYTES: usize = 8192;
const MOST_OUTCOME_BYTES: usize = 49_152;
const MOST_TEXT_BYTES: usize = 12_288;
const MOST_INLINE_RESULT_BYTES: usize = 4096;
/// The limit on the combined text of the permission requests in one reply.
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

pub fn started(run: &StartedRun, run_options: &RunOptions, forms: Forms) -> CallToolResult {
    let mut lines = vec![
        headline(&run.name, RunStatus::Running, None, &run.id, run.mock),
        next_step::wait(&run.id),
    ];
    lines.extend(warning_lines(&run_options.warnings));
    let view = json!({"runId": run.id, "status": RunStatus::Running, "limits": run.limits, "mock": run.mock, "pendingPermissions": [], "next": next_step::wait(&run.id)});
    linked(
        structured(lines.join("\n"), &view, unfinished(run_options, forms), false),
        &run.id,
        false,
    )
}

/// The reply for a request that ends while its run continues.
pub fn still_running(
    snapshot: &Snapshot,
    run_options: &RunOptions,
    forms: Forms,
) -> CallToolResult {
    let note = Some(Vec::from_iter(warning_lines(&run_options.warnings)).join("\n"));
    status(
        snapshot,
        note.as_deref().filter(|note| !note.is_empty()),
        unfinished(run_options, forms),
    )
}

fn unfinished(run_options: &RunOptions, forms: Forms) -> Value {
    let interaction = json!({
        "permissionRequests": "may-block",
        "collectWith": ["run", "resume", "status"],
        "respondWith": "permissions-response",
        "elicitation": if forms == Forms::None { "unavailable" } else { "available" },
    });
    json!({"scriptSource": run_options.script_source, "warnings": run_options.warnings, "interaction": interaction})
}

pub fn outcome(mut outcome: Outcome, run_options: &RunOptions) -> CallToolResult {
    let lasting = run_options.warnings.iter().filter(|it| it.kind != FindingKind::FailedOnMock);
    let mut more: Vec<_> = lasting.map(ToString::to_string).collect();
    more.retain(|text| !outcome.warnings.contains(text));
    outcome.warnings.append(&mut more);
    let Outcome { workflow_name, status, failures, run_id, mock, .. } = &outcome;
    let mut lines = vec![headline(workflow_name, *status, failures.as_ref(), run_id, *mock)];
    lines.push(format!(
        "{}, {}",
        counted(outcome.agent_count, "call"),
        outcome.token_usage.with_cache_share()
    ));
    let json = outcome.result.as_ref().map(|result| result.get());
    lines.extend(json.map(|json| result_line(&outcome.run_id, json.len(), Some(json))));
    lines.extend(details(&outcome, outcome.failed_calls.len()));

    let (mut more, has_result) =
        (json!({"scriptSource": run_options.script_source}), json.is_some());
    if let Some(result) = outcome.result.take_if(|result| result.get().len() > MOST_RESULT_BYTES) {
        more["resultBytes"] = json!(result.get().len());
    }
    more["next"] = json!(next_step::of_outcome(&outcome, has_result && outcome.result.is_none()));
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
    more["next"] = json!(next_step::of_snapshot(snapshot));
    if let Some(note) = note.filter(|_| more.get("warnings").is_none()) {
        more["note"] = json!(truncate(note, MOST_LINE_BYTES));
    }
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

const NOT_YET_ACTED: &str = "The run's owner has not yet acted on the request.";

pub fn answer(snapshot: &Snapshot, response: Value, effect: Effect) -> CallToolResult {
    let (note, more) = match effect {
        Effect::Pending => (NOT_YET_ACTED, json!({"control": {"state": "pending"}})),
        Effect::Done | Effect::Needless => ("Answered.", json!({"permissionResponse": response})),
    };
    status(snapshot, Some(note), more)
}

pub fn pause(snapshot: &Snapshot, effect: Effect) -> CallToolResult {
    let note = match effect {
        Effect::Pending => "The run will pause when its running calls have finished.",
        Effect::Done => "The run is paused, and will not resume by itself.",
        Effect::Needless => "The run is not running.",
    };
    status(snapshot, Some(note), json!({"pauseRequested": effect != Effect::Needless}))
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
            NOT_YET_ACTED.to_owned()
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
        lines.extend(
            snapshot.waiting.iter().map(|need| format!("It waits for the user: {}", need.summary)),
        );
        lines.extend(progress_lines(snapshot));
        lines.push(next_step::wait(run_id));
    }
    lines.join("\n")
}

/// Describes the permission requests. Each is shown in full or not at all, since truncation could
/// hide the part that matters.
fn requests_text(Snapshot { run_id, pending_permissions, .. }: &Snapshot) -> String {
    let (mut lines, mut room) = (vec![String::new()], MOST_REQUEST_BYTES);
    for pending in pending_permissions {
        let PendingPermission { label, title, request, .. } = pending;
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
        let call = next_step::permit(run_id, pending);
        lines.push(format!(
            "\"{label}\" waits for permission: {asked}\nOptions: {}. Ask the user, and then: {call}",
            options.join(", ")
        ));
    }
    lines.join("\n")
}

/// Describes the running calls and the log as text, because some hosts show their model only the
/// text.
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
    let retry = next_step::retry(id, failures);
    format!(
        "Workflow \"{name}\": completed with failures: {}. The result lacks that work, so tell the user.{mock}\nrunId: {id}\nTo retry: {retry}",
        failures.summary
    )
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
    lines.extend(next_step::go_on(outcome));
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

fn result_line(id: &RunId, bytes: usize, json: Option<&str>) -> String {
    match json.filter(|_| bytes <= MOST_INLINE_RESULT_BYTES) {
        Some(json) => format!("Result: {json}"),
        None => {
            format!("The result has {bytes} bytes. Read it with {}", next_step::read_result(id))
        }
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
