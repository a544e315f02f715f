//! What the host's model should do next. Some hosts show it only the text of a reply and others
//! only the structured content, so this goes into both.

use agentprism_core::agent::PendingPermission;
use agentprism_core::pause::PauseReason;
use agentprism_core::run::RunStatus;
use agentprism_core::{ErrorCode, RunId};
use agentprism_service::view::{Cap, Failures, Outcome, Snapshot};
use serde_json::{Value, json};

/// Many hosts give up on a call after a minute, so this is shorter.
const SUGGESTED_WAIT_MS: u32 = 50_000;
const MOST_LISTED: usize = 8;

pub fn of_snapshot(snapshot: &Snapshot) -> String {
    let Snapshot { run_id, outcome, pending_permissions, waiting, result_bytes, .. } = snapshot;
    match (outcome, pending_permissions.first()) {
        (Some(outcome), _) => {
            of_outcome(outcome, result_bytes.is_some() && outcome.result.is_none())
        }
        (None, Some(first)) => format!(
            "An agent waits for permission: see `pendingPermissions`. Ask the user, and do not answer for them. Then: {}",
            permit(run_id, first)
        ),
        (None, None) if !waiting.is_empty() => {
            "A checkpoint waits for the user: see `waiting`. Tell them, and do not answer for them."
                .to_owned()
        }
        (None, None) => wait(run_id),
    }
}

pub fn of_outcome(outcome: &Outcome, lacks_result: bool) -> String {
    let (id, mut steps) = (&outcome.run_id, Vec::new());
    if let Some(failures) = &outcome.failures {
        steps.push(format!(
            "The result lacks some of the work, so tell the user: see `failures`. To retry: {}",
            retry(id, failures)
        ));
    }
    steps.extend(lacks_result.then(|| format!("Read the result with {}", read_result(id))));
    if !outcome.pending_checkpoints.is_empty() {
        steps.push(
            "Ask the user the questions in `pendingCheckpoints`, and do not answer for them."
                .to_owned(),
        );
    }
    if outcome.reached_cap.is_some() {
        steps.push("Ask the user before you raise the cap.".to_owned());
    }
    if let Some(command) =
        outcome.resume_command.as_ref().filter(|_| !outcome.cause.approvals.is_empty())
    {
        steps.push(format!(
            "Only the user can approve what is in `approvals`. They can run: {command}"
        ));
    }
    match outcome.cause.resumes_at {
        Some(time) => steps.push(format!("The run will resume by itself at {time}.")),
        None => steps.extend(go_on(outcome)),
    }
    if outcome.merge_command.is_some() {
        steps.push("If the user wants the result merged, run `mergeCommand`.".to_owned());
    }
    if steps.is_empty() { "Nothing is left to do.".to_owned() } else { steps.join("\n") }
}

pub fn wait(id: &RunId) -> String {
    let call = json!({"action": "status", "runId": id, "waitMs": SUGGESTED_WAIT_MS});
    format!("To wait for it: {call}")
}

pub fn read_result(id: &RunId) -> Value {
    json!({"action": "result", "runId": id})
}

pub fn permit(id: &RunId, pending: &PendingPermission) -> Value {
    let response = json!({"outcome": {"outcome": "selected", "optionId": "<option>"}});
    json!({"action": "permissions-response", "runId": id, "permissionId": pending.permission_id, "response": response})
}

pub fn retry(id: &RunId, failures: &Failures) -> Value {
    match failures.can_retry() {
        true => json!({"action": "resume", "runId": id, "retryFailed": true}),
        false => corrected_run(id),
    }
}

/// The lines that say how to continue a run which has not completed.
pub fn go_on(outcome: &Outcome) -> Vec<String> {
    let Some(call) = next_call(outcome) else { return Vec::new() };
    let again = "Add the same `args`, `projectDir` and limits as before, if there were any.";
    [format!("To go on: {call}")]
        .into_iter()
        .chain((call["action"] == "run").then(|| again.to_owned()))
        .collect()
}

fn corrected_run(id: &RunId) -> Value {
    json!({"action": "run", "script": "<the corrected script>", "reuse": id})
}

fn next_call(outcome: &Outcome) -> Option<Value> {
    // A resume would run the stored script, and meet the same fault.
    if let Some(ErrorCode::ScriptError | ErrorCode::ScriptValidationError) =
        outcome.cause.error_code
    {
        return Some(corrected_run(&outcome.run_id));
    }
    let mut call = json!({"action": "resume", "runId": outcome.run_id});
    match outcome.reached_cap {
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
