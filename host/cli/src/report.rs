//! Prints how a run ended.

use std::io::{ErrorKind, IsTerminal, Write};
use std::time::Duration;

use agentprism_core::WorkflowError;
use agentprism_core::run::RunStatus;
use agentprism_core::text::counted;
use agentprism_service::view::{Outcome, Rejection};
use anyhow::Context;
use serde_json::Value;

use crate::Exit;
use crate::terminal::{self, inert, one_line, styled};

const MOST_NAMED: usize = 10;

pub fn rejection(error: &WorkflowError, json: bool) -> anyhow::Result<Exit> {
    terminal::error(&error.report());
    if json {
        print(&serde_json::to_string_pretty(&Rejection::from(error))?)?;
    }
    Ok(Exit::Failure)
}

pub fn outcome(outcome: &Outcome, json: bool) -> anyhow::Result<Exit> {
    match &outcome.result {
        _ if json => print(&serde_json::to_string_pretty(outcome)?)?,
        Some(Value::String(text)) => print(text.strip_suffix('\n').unwrap_or(text))?,
        Some(value) => print(&serde_json::to_string_pretty(value)?)?,
        None => {}
    }
    if let (Some(code), Some(reason)) = (outcome.cause.error_code, &outcome.cause.reason) {
        terminal::line(&format!(
            "{} {}",
            styled(format!("error[{code}]:")).red().bold(),
            inert(reason)
        ));
    }
    if !outcome.failed_calls.is_empty() {
        let named = outcome.failed_calls.iter().take(MOST_NAMED);
        let named: Vec<_> = named.map(|call| format!("{} ({})", call.label, call.code)).collect();
        let more = if outcome.failed_calls.len() > MOST_NAMED { ", …" } else { "" };
        let count = styled(format!("{} failed:", counted(outcome.failed_calls.len(), "call")));
        terminal::line(&format!("{} {}{more}", count.yellow(), one_line(&named.join(", "))));
    }

    let (word, exit) = match outcome.status {
        RunStatus::Completed => (styled("completed").green(), Exit::Success),
        RunStatus::Paused => (styled("interrupted").yellow(), Exit::Paused),
        RunStatus::Failed | RunStatus::Running => (styled("failed").red(), Exit::Failure),
    };
    terminal::line(&format!(
        "run {} {word} in {}: {}, {}{}",
        outcome.run_id,
        terminal::duration(Duration::from_millis(outcome.duration_ms.unwrap_or(0))),
        counted(outcome.agent_count, "call"),
        outcome.token_usage,
        if outcome.mock { " (mock answers)" } else { "" },
    ));
    Ok(exit)
}

/// A pipe or a file gets the exact text.
fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    let text = if stdout.is_terminal() { inert(text) } else { text.into() };
    match writeln!(stdout, "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}
