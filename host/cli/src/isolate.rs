//! `agentprism isolate`.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::RunId;
use agentprism_core::isolation::{Answer, Mode, Selector, Target};
use agentprism_core::settings::GivenSettings;
use agentprism_core::text::{counted, truncate};
use agentprism_core::usage::TokenUsage;
use agentprism_service::view::{Comparison, IsolationReport, IsolationStatus, answer_text};
use agentprism_service::{IsolationRequest, Service, ServiceError};
use comfy_table::{ContentArrangement, Table, presets};
use serde_json::json;

use crate::Exit;
use crate::attendance::{Permissions, attend, attendant};
use crate::names::RunName;
use crate::progress::Screen;
use crate::report::WITH_FAILURES;
use crate::terminal::{self, inert, one_line};

const USUAL_WIDTH: u16 = 100;
/// The most bytes of an answer that the table shows. The diff and the JSON are not truncated.
const MOST_SHOWN_BYTES: usize = 8 << 10;

/// Run some calls of a completed run again with all others held fixed, and compare the answers
#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 completed, 1 a call or the script failed or diverged, 3 refused or bad usage, 5 a call had a permission denied with nobody to ask"
)]
pub struct Args {
    #[command(flatten)]
    run: RunName,
    /// A call to run live. Repeat it for more
    #[arg(long, value_name = "INDEX_OR_LABEL")]
    call: Vec<String>,
    /// The model to try, as in codex/gpt-5 [default: the call's own]
    #[arg(long, value_name = "SPEC")]
    model: Option<String>,
    /// Go on though the project's files may not be those that the run began with
    #[arg(long)]
    allow_changed_files: bool,
    /// What to do when an agent asks for permission [default: ask on a terminal, else deny]
    #[arg(long, value_enum)]
    permissions: Option<Permissions>,
    /// RUN is an earlier isolation. Print its report, and run nothing
    #[arg(long, conflicts_with_all = ["call", "model", "allow_changed_files", "permissions"])]
    report: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub async fn isolate(service: &Arc<Service>, args: Args) -> anyhow::Result<Exit> {
    let named = args.run.find_or_take(service).await?;
    let id = if args.report { named } else { execute(service, named, &args).await? };
    let report = service.isolation_report(&id).await?;
    let denied = service.outcome(&id, None).await?.failures.map_or(0, |all| all.denied_calls);
    if denied > 0 {
        let calls = counted(denied, "call");
        terminal::line(&format!(
            "{WITH_FAILURES}: {calls} had a permission denied with nobody to ask. Give --permissions"
        ));
    }
    if args.json { terminal::print_json(&report) } else { terminal::print(&describe(&report)) }?;
    Ok(match report.status {
        IsolationStatus::Completed if denied > 0 => Exit::Incomplete,
        IsolationStatus::Completed => Exit::Success,
        _ => Exit::Failure,
    })
}

async fn execute(service: &Arc<Service>, baseline: RunId, args: &Args) -> anyhow::Result<RunId> {
    let target =
        |call: &String| Target { call: Selector::Typed(call.clone()), model: args.model.clone() };
    let request = IsolationRequest {
        baseline,
        targets: args.call.iter().map(target).collect(),
        allows_changed_files: args.allow_changed_files,
    };
    let screen = Screen::new();
    let settings =
        GivenSettings { permissions: args.permissions.map(Into::into), auto_resume: None };
    let started = service.isolate(request, attendant(settings, &screen)).await;
    if let (Err(ServiceError::NotIsolated(why)), true) = (&started, args.json) {
        let refusal = json!({"status": "refused", "errorCode": why.code, "reason": why.reason, "error": why.detail});
        terminal::print_json(&refusal)?;
    }
    Ok(attend(service, started?, screen).await?.run_id)
}

fn describe(report: &IsolationReport) -> String {
    let IsolationReport { baseline_run_id, isolation_run_id, .. } = report;
    let mut parts: Vec<_> = report.targets.iter().map(compare).collect();
    let served = report.calls.iter().filter(|call| call.mode == Mode::Served);
    let mut lines = vec![format!(
        "isolation {isolation_run_id} of run {baseline_run_id}: {}, with {} held fixed",
        json!(report.status).as_str().unwrap_or_default(),
        counted(served.clone().count(), "call")
    )];
    let changed: Vec<_> =
        served.filter(|call| !call.hash_matched).map(|call| call.label.as_str()).collect();
    if !changed.is_empty() {
        lines.push(format!(
            "note: these kept their old answers, though what they ask has changed: {}",
            changed.join(", ")
        ));
    }
    if !report.unvisited_recorded_indexes.is_empty() {
        let count = counted(report.unvisited_recorded_indexes.len(), "call");
        lines.push(format!("note: the script left out {count} of the baseline"));
    }
    lines.extend(report.notes.iter().map(|note| format!("note: {note}")));
    lines.extend(report.error.clone().or(report.divergence.as_ref().map(ToString::to_string)));
    parts.push(inert(&lines.join("\n")).into_owned());
    parts.join("\n\n")
}

fn compare(Comparison { target, live, diff }: &Comparison) -> String {
    let column = |answer: &Answer| {
        let TokenUsage { input, output, total, is_partial, .. } = answer.usage;
        let partial = if is_partial { ", partial" } else { "" };
        [
            one_line(&answer.model),
            format!("{total} ({input} in, {output} out{partial})"),
            answer.usage.cost_text(),
            terminal::duration(Duration::from_millis(answer.duration_ms)),
            inert(&truncate(&answer_text(answer), MOST_SHOWN_BYTES)).replace('\t', "    "),
        ]
    };
    let unfinished = || ["", "", "", "", "it did not finish"].map(str::to_owned);
    let sides =
        column(&target.recorded).into_iter().zip(live.as_ref().map_or_else(unfinished, column));
    let rows = ["model", "tokens", "cost", "time", "answer"].into_iter().zip(sides);
    let mut table = Table::new();
    table
        .load_style(presets::UTF8_FULL_CONDENSED)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(
            console::Term::stdout().size_checked().map_or(USUAL_WIDTH, |(_, columns)| columns),
        )
        .set_header(["", "old", "new"])
        .add_rows(rows.map(|(name, (old, new))| [name.to_owned(), old, new]));
    let diff = match diff.as_deref() {
        Some("") => "\nThe answers are the same.".to_owned(),
        Some(diff) => format!("\n{}", inert(diff.trim_end())),
        None => String::new(),
    };
    format!("call {}: {}\n{table}{diff}", target.recorded_index, one_line(&target.label))
}
