//! `agentprism validate`.

use std::time::Duration;

use agentprism_core::run::GivenLimits;
use agentprism_core::text::counted;
use agentprism_service::view::{CallGroup, Validation};
use agentprism_service::{Depth, Service, ValidateRequest};
use clap::value_parser;

use crate::Exit;
use crate::job::JobArgs;
use crate::signals::termination;
use crate::terminal::{inert, print, print_json, table};

/// Check a script at no cost: parse it, run it on mock answers, and look at the agents' options
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 valid, 1 it does not parse, 2 a later error, 3 bad usage")]
pub struct Args {
    #[command(flatten)]
    pub job: JobArgs,
    /// Run none of it
    #[arg(long)]
    parse_only: bool,
    /// Start no agent
    #[arg(long)]
    no_probe: bool,
    /// The most calls that the script may make [default: 1000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_agents: Option<u64>,
    /// The script's budget.total. A mock call uses 500
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_tokens: Option<u64>,
    /// How long the dry run may take
    #[arg(long, value_name = "MS", default_value_t = 30_000, value_parser = value_parser!(u64).range(1..))]
    timeout_ms: u64,
    #[arg(long)]
    json: bool,
}

pub async fn validate(service: &Service, args: Args) -> anyhow::Result<Exit> {
    let limits = GivenLimits {
        max_agents: args.max_agents,
        max_tokens: args.max_tokens,
        ..GivenLimits::default()
    };
    let depth = match (args.parse_only, args.no_probe) {
        (true, _) => Depth::Parse,
        (false, true) => Depth::DryRun,
        (false, false) => Depth::Probe,
    };
    let job = args.job.read(limits, &service.config().limits)?;
    let request = ValidateRequest { job, depth, timeout: Duration::from_millis(args.timeout_ms) };
    // Catch the signal, so that the dry run's scratch store is dropped and removed.
    let report = tokio::select! {
        report = service.validate(request) => report?,
        () = termination()? => anyhow::bail!("interrupted"),
    };
    if args.json { print_json(&report) } else { print(&inert(&text(&report))) }?;
    Ok(match report.exit_code {
        0 => Exit::Success,
        1 => Exit::Failure,
        _ => Exit::Invalid,
    })
}

fn text(report: &Validation) -> String {
    let mut lines = Vec::new();
    if let Some(run) = report.dry_run.as_ref().filter(|run| !run.call_counts.is_empty()) {
        let row = |group: &CallGroup| {
            [
                group.phase.clone().unwrap_or("-".to_owned()),
                group.backend.clone(),
                group.calls.to_string(),
            ]
        };
        lines.push(table(["PHASE", "BACKEND", "CALLS"], run.call_counts.iter().map(row)) + "\n");
    }
    lines.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(report.errors.iter().map(|error| format!("error: {error}")));
    let mut facts =
        Vec::from_iter(report.parse.dialect.map(|dialect| format!("the {dialect} dialect")));
    if let Some(run) = &report.dry_run {
        facts.push(format!("{} on mock answers", counted(run.agent_calls.len(), "call")));
        facts.extend(
            (!run.checkpoints.is_empty()).then(|| counted(run.checkpoints.len(), "checkpoint")),
        );
    }
    facts.push(counted(report.warnings.len(), "warning"));
    let verdict = match report.ok {
        true => "valid: ".to_owned(),
        false => format!("not valid: {}. Checked with ", counted(report.errors.len(), "error")),
    };
    lines.push(verdict + &facts.join(", "));
    lines.join("\n")
}
