//! Prints how a run ended.

use std::time::Duration;

use agentprism_core::WorkflowError;
use agentprism_core::lapse::LapseKind;
use agentprism_core::pause::PauseReason;
use agentprism_core::run::RunStatus;
use agentprism_core::text::counted;
use agentprism_core::usage::Spend;
use agentprism_core::worktree::{Worktree, WorktreeState};
use agentprism_service::view::{NestedRun, Outcome, Rejection};
use serde_json::Value;

use crate::Exit;
use crate::terminal::{self, inert, one_line, print, print_json, styled};

pub const EXIT_CODES: &str = "Exit codes: 0 completed, 1 failed, stopped or rejected, 3 bad usage, 4 paused, 5 completed with failures";
pub const WITH_FAILURES: &str = "completed with failures";
const MOST_NAMED: usize = 10;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Tolerance {
    /// Exit with 0, and not 5, if the run completes with failures
    #[arg(long)]
    allow_failures: bool,
}

pub fn rejection(error: &WorkflowError, json: bool) -> anyhow::Result<Exit> {
    terminal::error(&error.report());
    if json {
        print_json(&Rejection::from(error))?;
    }
    Ok(Exit::Failure)
}

pub fn outcome(outcome: &Outcome, json: bool, tolerance: Tolerance) -> anyhow::Result<Exit> {
    announce_failures(outcome);
    if json {
        print_json(&serde_json::to_value(outcome)?)?;
    } else if let Some(json) = &outcome.result {
        result(json.get(), false)?;
    }
    Ok(conclude(outcome, tolerance))
}

/// Says on stderr how the run ended, without its result.
pub fn ending(outcome: &Outcome, tolerance: Tolerance) -> Exit {
    announce_failures(outcome);
    conclude(outcome, tolerance)
}

fn announce_failures(outcome: &Outcome) {
    if let Some(failures) = &outcome.failures {
        terminal::line(&format!("{}: {}", styled(WITH_FAILURES).red().bold(), failures.summary));
    }
}

/// A string is printed as it is, unless `as_json`.
pub fn result(json: &str, as_json: bool) -> anyhow::Result<()> {
    match json.parse()? {
        Value::String(text) if !as_json => print(text.strip_suffix('\n').unwrap_or(&text)),
        value => print_json(&value),
    }
}

fn conclude(outcome: &Outcome, Tolerance { allow_failures }: Tolerance) -> Exit {
    details(outcome).iter().for_each(|line| terminal::line(&inert(line)));
    let (word, exit) = match outcome.status {
        RunStatus::Completed if outcome.failures.is_some() => (
            styled(WITH_FAILURES).red(),
            if allow_failures { Exit::Success } else { Exit::Incomplete },
        ),
        RunStatus::Completed => (styled("completed").green(), Exit::Success),
        RunStatus::Paused => (styled("paused").yellow(), Exit::Paused),
        RunStatus::Running => (styled("was taken over").yellow(), Exit::Paused),
        RunStatus::Aborted => (styled("stopped").red(), Exit::Failure),
        RunStatus::Failed => (styled("failed").red(), Exit::Failure),
    };
    let took = outcome
        .duration_ms
        .map(|ms| format!(" after {}", terminal::duration(Duration::from_millis(ms))));
    terminal::line(&format!(
        "run {} {word}{}: {}, {}{}",
        outcome.run_id,
        took.unwrap_or_default(),
        counted(outcome.agent_count, "agent call"),
        outcome.token_usage.with_cache_share(),
        if outcome.mock { " (mock answers)" } else { "" },
    ));
    if !outcome.mock {
        by_model(&outcome.usage_by_model).for_each(|line| terminal::line(&line));
    }
    nested_usage(&outcome.nested_runs).for_each(|line| terminal::line(&line));
    next_step(outcome).inspect(|step| terminal::line(&inert(step)));
    exit
}

/// A line for each backend and model, to go below the total.
pub fn by_model(spend: &Spend) -> impl Iterator<Item = String> {
    spend.models().iter().map(|part| format!("  {}", one_line(&part.to_string())))
}

/// A line for each run that an agent started, to go below the lines of `by_model`.
pub fn nested_usage(runs: &[NestedRun]) -> impl Iterator<Item = String> {
    runs.iter().map(|NestedRun { run_id, token_usage, .. }| {
        format!("  and in run {run_id}, which an agent started: {token_usage}")
    })
}

/// What a person should know of a run that is not running.
pub fn details(outcome: &Outcome) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(reuse) = &outcome.reuse {
        lines.extend(reuse.summary.iter().map(|line| one_line(line)));
        lines
            .extend(reuse.cautions.iter().map(|caution| format!("warning: {}", one_line(caution))));
    }
    let has_work = |tree: &&Worktree| tree.state == WorktreeState::Open || tree.changed_files > 0;
    for tree in outcome.worktrees.iter().filter(has_work) {
        lines.push(match tree.state {
            WorktreeState::Open if outcome.status == RunStatus::Completed => {
                format!("what \"{}\" left is in {}", tree.label, tree.path.display())
            }
            WorktreeState::Open => {
                format!("unfinished work of \"{}\" is in {}", tree.label, tree.path.display())
            }
            _ => format!(
                "work of \"{}\" is on branch {} ({})",
                tree.label,
                tree.branch,
                counted(tree.changed_files, "file")
            ),
        });
    }
    if !outcome.failed_calls.is_empty() {
        let named = outcome.failed_calls.iter().take(MOST_NAMED);
        let named: Vec<_> = named.map(|call| format!("{} ({})", call.label, call.code)).collect();
        let more = if outcome.failed_calls.len() > MOST_NAMED { ", …" } else { "" };
        lines.push(format!(
            "{} failed: {}{more}",
            counted(outcome.failed_calls.len(), "call"),
            one_line(&named.join(", "))
        ));
    }
    let lapses = outcome.failures.iter().flat_map(|failures| &failures.lapses);
    let denials = lapses.filter(|lapse| lapse.kind == LapseKind::Denied).take(MOST_NAMED);
    lines.extend(denials.map(|lapse| format!("denied: {}", one_line(&lapse.message))));
    let cause = &outcome.cause;
    match (&cause.reason, &cause.detail, cause.error_code) {
        (Some(reason), Some(_), _)
            if cause.pause_reason == Some(PauseReason::CheckpointRequired) =>
        {
            lines.push(format!("paused[{reason}]"))
        }
        (Some(reason), Some(detail), _) => lines.push(format!("paused[{reason}]: {detail}")),
        (Some(reason), None, Some(code)) if outcome.status == RunStatus::Failed => {
            lines.push(format!("error[{code}]: {reason}"))
        }
        _ => {}
    }
    lines.extend(cause.reset_hint.map(|time| format!("the quota resets at {time}")));
    lines.extend(cause.resumes_at.map(|time| format!("it will resume by itself at {time}")));
    for asked in &outcome.pending_checkpoints {
        let (index, question) = (asked.call_index, &asked.checkpoint);
        let label = question.label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
        lines.push(format!(
            "checkpoint {index}{label} takes {}: {}",
            question.answer_form(),
            question.prompt
        ));
    }
    lines
}

/// The command that takes a run further.
pub fn next_step(outcome: &Outcome) -> Option<String> {
    let id = &outcome.run_id;
    let resume = outcome.resume_command.clone().unwrap_or(format!("agentprism resume {id}"));
    let reuse = outcome.reuse_command.as_deref().unwrap_or_default();
    let edit = format!("after an edit, with the same args and folder: {reuse}");
    match outcome.status {
        RunStatus::Paused if outcome.cause.pause_reason == Some(PauseReason::Failing) => {
            Some(format!("once the cause is mended: {resume}\n{edit}"))
        }
        RunStatus::Running => Some(format!("to follow it: agentprism watch {id}")),
        _ if outcome.baseline_run_id.is_some() => {
            Some(format!("to compare: agentprism isolate {id} --report"))
        }
        RunStatus::Completed => {
            let mend = outcome.failures.as_ref().map(|failures| match failures.can_retry() {
                true => format!("to run the failed calls again: {}\n{edit}", failures.retry),
                false => edit,
            });
            let merge =
                outcome.merge_command.as_ref().map(|command| format!("to merge it: {command}"));
            let status = outcome.result_status.as_ref().map(|it| format!("its result says: {it}"));
            status
                .into_iter()
                .chain(mend)
                .chain(merge)
                .reduce(|first, last| format!("{first}\n{last}"))
        }
        RunStatus::Failed if outcome.agent_count == 0 => None,
        RunStatus::Failed => Some(format!("to try again: agentprism resume {id}\n{edit}")),
        RunStatus::Paused | RunStatus::Aborted => Some(format!("to go on: {resume}")),
    }
}
