//! The commands that read runs: `runs`, `status`, `result`, `events` and `watch`.

use std::path::PathBuf;
use std::time::Duration;

use agentprism_core::call::{CallKind, Source};
use agentprism_core::event::Event;
use agentprism_core::pause::PauseReason;
use agentprism_core::run::RunStatus;
use agentprism_core::time::Timestamp;
use agentprism_service::view::{CallView, Need, NeedKind, RunSummary, SnapshotFilter};
use agentprism_service::{EventCursor, Service};
use serde::Deserialize;
use tokio::sync::mpsc;

use crate::names::RunName;
use crate::progress::{Requests, Screen, Timed};
use crate::terminal::{self, inert, one_line, print, print_json, table};
use crate::{Exit, answer, report};

/// An agent's activity is stored about once a second, so a shorter idle time means nothing.
const LEAST_SHOWN_IDLE: Duration = Duration::from_secs(2);
const NOTE_COLUMNS: usize = 70;

/// List runs, newest first
#[derive(clap::Args)]
pub struct RunsArgs {
    /// Only the runs of this project folder
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20)]
    limit: usize,
    /// All those that need a person, each with what it waits for and the command that answers it
    #[arg(long, conflicts_with = "limit")]
    waiting: bool,
    #[arg(long)]
    json: bool,
}

/// Show a run's state, calls and latest log lines
#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    run: RunName,
    /// An earlier attempt of a run that was retried
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// How many of the latest calls to show
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u8).range(1..=50))]
    last: u8,
    /// Only the calls whose labels match
    #[arg(long, value_name = "GLOB")]
    label: Option<String>,
    #[arg(long)]
    json: bool,
}

/// Print a completed run's result
#[derive(clap::Args)]
pub struct ResultArgs {
    #[command(flatten)]
    run: RunName,
    /// An earlier attempt of a run that was retried
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Print a string as JSON too
    #[arg(long)]
    json: bool,
}

/// Print a run's events, one JSON object a line
#[derive(clap::Args)]
pub struct EventsArgs {
    #[command(flatten)]
    run: RunName,
    /// Start after the event with this seq
    #[arg(long, value_name = "SEQ", default_value_t = 0)]
    after: u64,
    /// Fail unless the events are of this stream
    #[arg(long, value_name = "ID")]
    stream_id: Option<String>,
    /// Keep printing until the run ends or pauses
    #[arg(long, short)]
    follow: bool,
}

/// Show a run's progress until it ends or pauses. Ctrl-C leaves it running
#[derive(clap::Args)]
#[command(after_help = report::EXIT_CODES)]
pub struct WatchArgs {
    #[command(flatten)]
    run: RunName,
    #[command(flatten)]
    tolerance: report::Tolerance,
}

pub async fn runs(service: &Service, args: RunsArgs) -> anyhow::Result<Exit> {
    let runs = match args.waiting {
        true => service.list_waiting(args.cwd.as_deref()).await?,
        false => service.list(args.cwd.as_deref(), args.limit).await?,
    };
    let row = |run: &RunSummary| {
        [
            run.run_id.to_string(),
            state(
                (run.status, run.has_failures),
                run.pause_reason,
                &run.waiting,
                run.resumes_at,
                run.mock,
            ),
            run.workflow_name.clone(),
            format!("{} ago", terminal::duration(Timestamp::now().since(run.started_at))),
            run.call_counts.to_string(),
            run.token_usage.to_string(),
            run.project_dir.clone(),
        ]
    };
    if args.json {
        print_json(&runs)?;
    } else if runs.is_empty() {
        terminal::line(if args.waiting { "no run needs anyone" } else { "there are no runs" });
    } else if args.waiting {
        let block = |run: &RunSummary| {
            let RunSummary { run_id, workflow_name, project_dir, waiting, .. } = run;
            let needs =
                waiting.iter().map(|need| format!("\n  {}\n    {}", need.summary, need.command));
            one_line(&format!("{run_id}  {workflow_name}  {project_dir}"))
                + &inert(&needs.collect::<String>())
        };
        print(&runs.iter().map(block).collect::<Vec<_>>().join("\n\n"))?;
    } else {
        print(&table(
            ["RUN", "STATUS", "NAME", "STARTED", "CALLS", "USED", "PROJECT"],
            runs.iter().map(row),
        ))?;
        if runs.iter().any(|run| !run.waiting.is_empty()) {
            terminal::line("to see what they wait for: agentprism runs --waiting");
        }
    }
    Ok(Exit::Success)
}

pub async fn status(service: &Service, args: StatusArgs) -> anyhow::Result<Exit> {
    let filter = SnapshotFilter {
        last_n: args.last.into(),
        label_glob: args.label,
        ..SnapshotFilter::default()
    };
    let run = service.status(&args.run.find(service).await?, args.attempt, filter).await?;
    if args.json {
        return print_json(&serde_json::to_value(&run)?).map(|()| Exit::Success);
    }
    let attempt =
        if run.attempt > 1 { format!(", attempt {}", run.attempt) } else { String::new() };
    let state = state(
        (run.status, run.has_failures),
        run.pause_reason,
        &run.waiting,
        run.resumes_at,
        run.mock,
    );
    let mut lines = vec![format!("run {}: {}, {state}{attempt}", run.run_id, run.workflow_name)];
    let failures = run.outcome.as_ref().and_then(|outcome| outcome.failures.as_ref());
    lines.extend(failures.map(|failures| format!("failures: {}", failures.summary)));
    lines.extend(run.current_phase.as_ref().map(|phase| format!("phase: {phase}")));
    lines.push(format!("calls: {}; {}", run.call_counts, run.token_usage.with_cache_share()));
    lines.extend(report::by_model(&run.usage_by_model));
    lines.extend(report::nested_usage(&run.nested_runs));
    if !run.calls.is_empty() {
        lines.push(format!(
            "\n{}",
            table(["CALL", "STATE", "LABEL", ""], run.calls.iter().map(call_row))
        ));
    }
    lines.extend(
        run.pending_permissions
            .iter()
            .map(|pending| format!("\n{}", answer::describe(&run.run_id, pending))),
    );
    let is_live = |need: &&Need| need.kind == NeedKind::Checkpoint && run.outcome.is_none();
    let live = run.waiting.iter().filter(is_live);
    lines.extend(live.map(|need| format!("\n{}\n  to answer it: {}", need.summary, need.command)));
    if !run.log_tail.lines.is_empty() {
        lines.push(format!("\nlog:\n  {}", run.log_tail.lines.join("\n  ")));
    }
    if let Some(outcome) = &run.outcome {
        let cautions = outcome.reuse.as_ref().map_or(0, |reuse| reuse.cautions.len());
        lines.push(String::new());
        lines.extend(
            outcome.warnings.iter().skip(cautions).map(|warning| format!("warning: {warning}")),
        );
        lines.extend(report::details(outcome).into_iter().chain(report::next_step(outcome)));
    }
    print(inert(&lines.join("\n")).trim_end())?;
    Ok(Exit::Success)
}

fn state(
    (status, has_failures): (RunStatus, bool),
    pause: Option<PauseReason>,
    needs: &[Need],
    resumes_at: Option<Timestamp>,
    mock: bool,
) -> String {
    let (status, reason) = match needs.first().filter(|_| status == RunStatus::Running) {
        Some(need) => ("waiting".to_owned(), Some(need.kind.to_string())),
        None if has_failures => (report::WITH_FAILURES.to_owned(), None),
        None => (status.to_string(), pause.map(|reason| reason.to_string())),
    };
    let wakes = resumes_at
        .map(|time| format!("resumes in {}", terminal::duration(time.since(Timestamp::now()))));
    let notes: Vec<_> =
        reason.into_iter().chain(wakes).chain(mock.then(|| "mock".to_owned())).collect();
    if notes.is_empty() { status } else { format!("{status} ({})", notes.join(", ")) }
}

fn call_row(call: &CallView) -> [String; 4] {
    let (state, note) = match (call.status, call.error_code) {
        (Some(state), _) => {
            let idle =
                call.idle_ms.map(Duration::from_millis).filter(|idle| *idle >= LEAST_SHOWN_IDLE);
            let idle = idle.map(|idle| format!(", idle {}", terminal::duration(idle)));
            (
                format!("{state}{}", idle.unwrap_or_default()),
                call.activity.clone().unwrap_or_default(),
            )
        }
        (None, Some(_)) if call.source == Some(Source::Script) => {
            ("cancelled".to_owned(), String::new())
        }
        (None, Some(code)) => ("failed".to_owned(), code.to_string()),
        (None, None) => {
            let state = match call.source {
                Some(Source::HeadlessDefault) => "unanswered",
                _ if call.reuse.is_some_and(|reuse| reuse.is_reused()) => "reused",
                _ if call.kind == CallKind::Checkpoint => "answered",
                _ => "done",
            };
            (state.to_owned(), call.result_preview.clone())
        }
    };
    let note = console::truncate_str(&one_line(&note), NOTE_COLUMNS, "…").into_owned();
    let on = call.worker.as_ref().map(|worker| format!(" (on {worker})")).unwrap_or_default();
    [call.index.to_string(), state, format!("{}{on}", call.label), note]
}

pub async fn result(service: &Service, args: ResultArgs) -> anyhow::Result<Exit> {
    let id = args.run.find(service).await?;
    let page = service.result(&id, args.attempt, 0, usize::MAX).await?;
    if page.has_failures {
        terminal::line(&format!(
            "run {id} {}. `agentprism status {id}` names them",
            report::WITH_FAILURES
        ));
    }
    if page.mock {
        terminal::line("this result is from mock answers");
    }
    report::result(&page.chunk, args.json)?;
    Ok(Exit::Success)
}

pub async fn events(service: &Service, args: EventsArgs) -> anyhow::Result<Exit> {
    let run = args.run.find(service).await?;
    let mut cursor = EventCursor { after: args.after, stream_id: args.stream_id };
    loop {
        let page = service.events(&run, &mut cursor, args.follow).await?;
        let mut lines = Vec::new();
        for event in &page.events {
            serde_json::to_writer(&mut lines, event)?;
            lines.push(b'\n');
        }
        let is_over = !page.has_more && (!args.follow || page.status != RunStatus::Running);
        if !terminal::write(&lines)? || is_over {
            return Ok(Exit::Success);
        }
    }
}

pub async fn watch(
    service: &Service,
    WatchArgs { run, tolerance }: WatchArgs,
) -> anyhow::Result<Exit> {
    let (run, mut cursor) = (run.find(service).await?, EventCursor::default());
    let mut page = service.events(&run, &mut cursor, false).await?;
    let (sender, events) = mpsc::channel(1024);
    let shown =
        Screen::new().follow(&run, &page.workflow_name, page.mock, Requests::Listed, events);
    loop {
        for line in &page.events {
            sender
                .send(Timed(
                    line.timestamp,
                    Event::deserialize(&line.event).unwrap_or(Event::Unknown),
                ))
                .await?;
        }
        if !page.has_more && page.status != RunStatus::Running {
            break;
        }
        page = service.events(&run, &mut cursor, true).await?;
    }
    drop(sender);
    shown.await?;
    Ok(report::ending(&service.outcome(&run, None).await?, tolerance))
}
