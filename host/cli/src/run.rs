//! `agentprism run`.

use std::fs::File;
use std::path::{Path, PathBuf};

use agentprism_core::run::GivenLimits;
use agentprism_core::text::without_bom;
use agentprism_service::{RunRequest, ScriptInput, Service, ServiceError, read_text};
use clap::value_parser;
use serde_json::Value;

use crate::permissions::Permissions;
use crate::progress::Screen;
use crate::{Exit, report, termination};

/// Run a workflow. The result goes to stdout, and progress to stderr
#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 completed, 1 failed or rejected, 3 bad usage, 4 interrupted")]
pub struct Args {
    /// The script, or - to read it from stdin
    script: PathBuf,
    /// The script's `args`
    #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
    args: Option<String>,
    /// Read the script's `args` from a JSON file
    #[arg(long, value_name = "FILE", conflicts_with = "args")]
    args_file: Option<PathBuf>,
    /// The folder that agents work in
    #[arg(long, value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
    /// The backend for calls whose model names none
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// Calls at once [default: 8, at most 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    concurrency: Option<u64>,
    /// The most calls that the script may make [default: 1000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_agents: Option<u64>,
    /// Extra attempts at a call that fails [default: 0, at most 3]
    #[arg(long, value_name = "N")]
    retries: Option<u64>,
    /// What to do when an agent asks for permission [default: ask on a terminal, else deny]
    #[arg(long, value_enum)]
    permissions: Option<Permissions>,
    /// Rehearse with made-up answers. No agent starts, and nothing is spent
    #[arg(long)]
    mock: bool,
    /// Print the whole outcome as JSON, in place of the result
    #[arg(long)]
    json: bool,
}

pub async fn run(service: &Service, args: Args) -> anyhow::Result<Exit> {
    let screen = Screen::new();
    let limits = &service.config().limits;
    let request = RunRequest {
        script: script(&args.script, limits.script_bytes.get())?,
        args: script_args(&args, limits.args_bytes.get())?,
        project_dir: args.cwd,
        limits: GivenLimits {
            max_agents: args.max_agents,
            concurrency: args.concurrency,
            agent_retries: args.retries,
        },
        default_backend: args.backend,
        mock: args.mock,
        permissions: Permissions::resolver(args.permissions, &screen)?,
    };
    let (started, events) = match service.start(request).await {
        Err(ServiceError::Rejected(error)) => return report::rejection(&error, args.json),
        started => started?,
    };

    let terminated = termination()?;
    let shown = screen.follow(&started, args.mock, events);
    let mut outcome = std::pin::pin!(started.outcome());
    let outcome = tokio::select! {
        outcome = &mut outcome => outcome,
        () = terminated => tokio::join!(outcome, service.shutdown()).0,
    };
    shown.await?;
    report::outcome(&outcome?, args.json)
}

fn script(path: &Path, most_bytes: usize) -> Result<ScriptInput, ServiceError> {
    if path != Path::new("-") {
        return Ok(ScriptInput::File(path.to_owned()));
    }
    let name = "<stdin>".to_owned();
    Ok(ScriptInput::Text { text: read_text(&name, std::io::stdin(), most_bytes)?, name })
}

fn script_args(args: &Args, most_bytes: usize) -> Result<Option<Value>, ServiceError> {
    let (name, text) = match (&args.args, &args.args_file) {
        (Some(text), _) => ("--args".to_owned(), text.clone()),
        (None, Some(path)) => {
            let name = path.display().to_string();
            let file = File::open(path)
                .map_err(|e| ServiceError::Input(format!("cannot read {name}: {e}")))?;
            (name.clone(), read_text(&name, file, most_bytes)?)
        }
        (None, None) => return Ok(None),
    };
    let parsed = serde_json::from_str(without_bom(&text));
    parsed.map(Some).map_err(|error| ServiceError::Input(format!("{name} is not JSON: {error}")))
}
