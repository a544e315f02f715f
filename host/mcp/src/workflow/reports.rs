//! The replies that are about no one run: `validate`, `config` and `list`.

use agentprism_core::ErrorCode;
use agentprism_core::text::{counted, truncate};
use agentprism_service::view::{
    ArgSummary, CallReport, HarnessOptions, ModelFilter, RunSummary, Validation, WorkflowSummary,
    choices,
};
use rmcp::model::CallToolResult;
use serde_json::{Value, json};

use super::reply::structured;

const MOST_BYTES: usize = 24_576;
const MOST_CALLS: usize = 64;
const MOST_OTHERS: usize = 32;
const MOST_IN_TEXT: usize = 10;
const MOST_FINDING_BYTES: usize = 1024;
const MOST_SAVED: usize = 100;

pub fn validation(report: Validation) -> CallToolResult {
    let mut lines = vec![
        if report.ok {
            "The script is valid."
        } else {
            "The script is not valid. Fix it, and validate it again."
        }
        .to_owned(),
    ];
    let groups = report.dry_run.iter().flat_map(|run| &run.call_counts).take(MOST_IN_TEXT);
    lines.extend(groups.map(|group| {
        let phase = group.phase.as_ref().map(|phase| format!("{phase}: ")).unwrap_or_default();
        format!("{phase}{} to {}", counted(group.calls, "call"), group.backend)
    }));
    lines.extend(findings(&report));
    structured(lines.join("\n"), &abridged(&report), json!({"action": "validate"}), false)
}

pub fn rejection(report: Validation) -> CallToolResult {
    let lines: Vec<_> = ["The script was rejected, and no run was started.".to_owned()]
        .into_iter()
        .chain(findings(&report))
        .collect();
    let reason = report.errors.first().map(|error| truncate(&error.message, MOST_FINDING_BYTES));
    let view = json!({"action": "run", "status": "rejected", "errorCode": ErrorCode::ScriptValidationError, "reason": reason});
    structured(lines.join("\n"), &view, json!({"validation": abridged(&report)}), true)
}

fn findings(report: &Validation) -> impl Iterator<Item = String> {
    let kinds = [("Error", &report.errors), ("Warning", &report.warnings)];
    kinds.into_iter().flat_map(|(kind, all)| {
        all.iter().take(MOST_IN_TEXT).map(move |finding| {
            format!("{kind}: {}", truncate(&finding.message, MOST_FINDING_BYTES))
        })
    })
}

fn abridged(report: &Validation) -> Value {
    let mut whole = json!(report);
    if let Some(run) = whole.get_mut("dryRun").and_then(Value::as_object_mut) {
        run.retain(|name, _| name != "logs" && name != "result");
    }
    // Each round keeps half as much, and the last keeps only the counts.
    for halvings in 0..8 {
        let mut view = whole.clone();
        for (path, counter, most) in [
            ("/dryRun/agentCalls", "omittedAgentCalls", MOST_CALLS),
            ("/dryRun/checkpoints", "omittedCheckpoints", MOST_OTHERS),
            ("/dryRun/callCounts", "omittedCallCounts", MOST_OTHERS),
            ("/dryRun/phasesVisited", "omittedPhases", MOST_OTHERS),
            ("/dryRun/harnessOptions", "omittedHarnesses", MOST_OTHERS),
            ("/warnings", "omittedWarnings", MOST_OTHERS),
            ("/errors", "omittedErrors", MOST_OTHERS),
        ] {
            let Some(list) = view.pointer_mut(path).and_then(Value::as_array_mut) else { continue };
            let omitted = list.drain((most >> halvings).min(list.len())..).count();
            if omitted > 0 {
                view[counter] = json!(omitted);
            }
        }
        if view.to_string().len() <= MOST_BYTES {
            return view;
        }
    }
    json!({"ok": report.ok, "exitCode": report.exit_code})
}

pub fn config(mut harnesses: Vec<HarnessOptions>, filter: Option<&ModelFilter>) -> CallToolResult {
    let models: Vec<_> = harnesses.iter().map(|harness| harness.models(filter)).collect();
    let lines = harnesses.iter().zip(&models).map(|(harness, models)| {
        let name = &harness.backend_id;
        if let Some(error) = &harness.error {
            return format!("{name}: unavailable: {}", truncate(error, MOST_FINDING_BYTES));
        }
        if filter.is_some() {
            let specs = models.matches.iter().map(|id| format!(" {name}/{id}"));
            return format!(
                "{name}: {} of {} match.{}",
                models.match_count,
                counted(models.total, "model"),
                specs.collect::<String>()
            );
        }
        let options = harness.options.iter().map(|option| {
            let values: Vec<_> = choices(option).into_iter().map(|choice| choice.value).collect();
            let offer = match &option["choiceSummary"]["total"] {
                Value::Null if values.is_empty() => "true, false".to_owned(),
                Value::Null => values.join(", "),
                total => format!("{total} choices. Search them with `modelFilter`"),
            };
            format!("\n  {}: {offer}", option["id"].as_str().unwrap_or_default())
        });
        format!("{name}:{}", options.collect::<String>())
    });
    let text = lines.collect::<Vec<_>>().join("\n")
        + "\nIn a script, a model is \"backend\" or \"backend/model\".";
    let (ok, count) = (harnesses.iter().all(|harness| harness.probed), harnesses.len());
    let size = |harnesses: &[HarnessOptions]| json!([harnesses, models]).to_string().len();
    while size(&harnesses) > MOST_BYTES - 100 && harnesses.pop().is_some() {}
    let view = json!({"action": "config", "ok": ok, "omittedHarnesses": count - harnesses.len(), "harnessOptions": harnesses, "models": models});
    structured(text, &view, json!({}), false)
}

fn workflow_row(workflow: &WorkflowSummary) -> String {
    let arg = |arg: ArgSummary| {
        let (mark, default) =
            (if arg.is_required { "" } else { "?" }, arg.default.map(|it| format!(" = {it}")));
        format!("{}{mark}: {}{}", arg.name, arg.kind, truncate(&default.unwrap_or_default(), 60))
    };
    let args: Vec<_> = workflow.arg_summaries().into_iter().map(arg).collect();
    let args = if args.is_empty() { String::new() } else { format!(" {{{}}}", args.join(", ")) };
    let about = match &workflow.problem {
        Some(problem) => format!("cannot be run: {problem}"),
        None => workflow.description.clone().unwrap_or_default(),
    };
    format!("- {}{}: {}", workflow.name, truncate(&args, 600), truncate(&about, 300))
}

/// The runs are listed even if the workflows cannot be.
pub fn list(runs: &[RunSummary], workflows: Result<&[WorkflowSummary], String>) -> CallToolResult {
    let row = |run: &RunSummary| {
        let why = run.pause_reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        let why = if run.has_failures { " with failures".to_owned() } else { why };
        let waits = run.waiting.first().map(|need| format!(", needs the user ({})", need.kind));
        let wakes = run.resumes_at.map(|time| format!(", resumes at {time}"));
        let why = why + &waits.or(wakes).unwrap_or_default();
        format!(
            "{} {}: {}{why}, {}, started {}",
            run.run_id,
            truncate(&run.workflow_name, 80),
            run.status,
            run.call_counts,
            run.started_at
        )
    };
    let mut lines: Vec<_> = runs.iter().map(row).collect();
    lines.push(
        if runs.is_empty() {
            "There are no runs."
        } else {
            "`status` shows one, and `resume` continues one."
        }
        .to_owned(),
    );
    let note = workflows.as_ref().err().map(|why| format!("The workflows cannot be listed: {why}"));
    lines.extend(note.clone());
    let workflows = workflows.unwrap_or_default();
    let workflows = &workflows[..workflows.len().min(MOST_SAVED)];
    lines.extend((!workflows.is_empty()).then(|| "Workflows, for `run` with `name`:".to_owned()));
    lines.extend(workflows.iter().map(workflow_row));
    let names: Vec<_> = workflows.iter().map(|workflow| &workflow.name).collect();
    let mut listed =
        json!({"action": "list", "runs": runs, "savedWorkflows": names, "workflows": workflows});
    if let Some(note) = note {
        listed["note"] = note.into();
    }
    structured(lines.join("\n"), &listed, json!({}), false)
}

/// A page of the text that `agentprism show` prints.
pub fn transcript(report: &CallReport, offset: usize, most_bytes: usize) -> CallToolResult {
    let (text, call) = (report.text(), &report.call);
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start.saturating_add(most_bytes));
    let mut page = json!({
        "action": "transcript", "runId": call.run_id, "callIndex": call.call_index, "state": call.state,
        "totalBytes": text.len(), "offset": start, "endOffset": end, "hasMore": end < text.len(),
        "chunk": &text[start..end],
    });
    if end < text.len() {
        let more = json!({"action": "transcript", "runId": call.run_id, "callIndex": call.call_index, "offset": end});
        page["next"] = json!(format!("To read on: {more}"));
    }
    CallToolResult::structured(page)
}
