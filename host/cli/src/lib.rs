//! The `agentprism` command. This library is its body, and is not a public API.

mod acp_server;
mod answer;
mod attendance;
mod backends;
mod control;
mod daemon;
mod form;
mod inspect;
mod isolate;
mod job;
mod mcp;
mod names;
mod person;
mod pi_acp;
mod plugin;
mod progress;
mod prune;
mod repl;
mod report;
mod run;
mod show;
mod signals;
mod step_in;
mod streams;
mod terminal;
mod ui;
mod validate;
mod worker;
mod workflows;
mod worktrees;

use std::process::ExitCode;
use std::sync::Arc;

use agentprism_core::config::{Config, Environment};
use agentprism_daemon::{SPAWN_MODE, serve_spawn};
use agentprism_otel::Telemetry;
use agentprism_service::embedding::Embedding;
use agentprism_service::{Service, ServiceError};
use anyhow::Context;
use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::streams::{Diagnostics, STDERR};

/// Runs JavaScript workflows whose agent() calls go to coding agents, inside a sandbox.
#[derive(Parser)]
#[command(name = "agentprism", version)]
struct Cli {
    #[command(subcommand)]
    mode: Mode,
}

#[derive(Subcommand)]
enum Mode {
    #[command(flatten)]
    OnService(Box<Command>),
    Daemon(daemon::Args),
    AcpServer(acp_server::Args),
    PiAcp(pi_acp::Args),
    /// Print the TypeScript declarations of a script's globals, for an editor
    Types,
    Skill(mcp::SkillArgs),
    /// Print the script that completes this command's arguments in a shell
    Completions {
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man {
        folder: std::path::PathBuf,
    },
}

#[derive(Subcommand)]
enum Command {
    Run(run::RunArgs),
    Resume(run::ResumeArgs),
    Validate(validate::Args),
    Workflows(workflows::ListArgs),
    New(workflows::NewArgs),
    /// `run SCRIPT --help`, or the same for another command that takes a script.
    #[command(skip)]
    ScriptHelp(&'static str, job::JobArgs),
    Isolate(isolate::Args),
    Repl(repl::Args),
    Runs(inspect::RunsArgs),
    Status(inspect::StatusArgs),
    Show(show::Args),
    Result(inspect::ResultArgs),
    Events(inspect::EventsArgs),
    Watch(inspect::WatchArgs),
    Ui(ui::Args),
    Stop(control::StopArgs),
    Pause(control::PauseArgs),
    Answer(answer::Args),
    Steer(step_in::SteerArgs),
    Attach(step_in::AttachArgs),
    Restart(run::RestartArgs),
    Prune(prune::PruneArgs),
    Worktrees(worktrees::WorktreesArgs),
    Config(backends::ConfigArgs),
    Doctor(backends::DoctorArgs),
    Plugin(plugin::Args),
    Mcp(mcp::Args),
    Worker(worker::Args),
}

#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    Failure = 1,
    Invalid = 2,
    Usage = 3,
    Paused = 4,
    /// The run completed, though some of its work did not happen.
    Incomplete = 5,
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    if let Some(code) = agentprism_service::serve_helper() {
        return code;
    }
    if std::env::args_os().nth(1).is_some_and(|mode| mode == SPAWN_MODE) {
        return serve_spawn()
            .inspect_err(|error| terminal::error(&error.to_string()))
            .unwrap_or(ExitCode::FAILURE);
    }
    agentprism_process::allow_many_files();
    // By default, glibc's allocator makes up to eight heaps for each core.
    agentprism_process::limit_heaps(std::thread::available_parallelism().map_or(1, usize::from));
    let exit = match parse() {
        Ok(mode) => serve(mode).unwrap_or_else(|error| {
            terminal::error(&format!("{error:#}"));
            if error.downcast_ref().is_some_and(ServiceError::is_bad_input) {
                Exit::Usage
            } else {
                Exit::Failure
            }
        }),
        Err(mut error) => {
            improve_tip(&mut error);
            let _ = error.print();
            let is_run = std::env::args_os().nth(1).is_some_and(|command| command == "run");
            if is_run && error.kind() == clap::error::ErrorKind::UnknownArgument {
                terminal::line(
                    "A workflow's own args are given as --arg KEY=VALUE, and --mock rehearses it.",
                );
                STDERR.finish();
            }
            if error.use_stderr() { Exit::Usage } else { Exit::Success }
        }
    };
    ExitCode::from(exit as u8)
}

/// For some likely guesses, replaces the parser's tips, which go only by spelling.
fn improve_tip(error: &mut clap::Error) {
    let command = std::env::args_os().nth(1).unwrap_or_default();
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let tip = match (command.to_str(), flag.as_deref()) {
        (Some("list" | "ls"), _) => {
            "`agentprism workflows` lists what you can run, and `agentprism runs` what has run"
        }
        (Some("new"), Some("--ts" | "--typescript")) => {
            "for TypeScript, end the name in .ts: agentprism new NAME.ts"
        }
        _ => return,
    };
    error.remove(ContextKind::SuggestedSubcommand);
    error.remove(ContextKind::SuggestedArg);
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
}

/// After a script's name, `--help` asks about that script.
fn parse() -> Result<Mode, clap::Error> {
    let help = match Cli::try_parse() {
        Err(help) if help.kind() == clap::error::ErrorKind::DisplayHelp => help,
        parsed => return parsed.map(|cli| cli.mode),
    };
    let others = std::env::args_os().filter(|word| word != "--help" && word != "-h");
    let Ok(Cli { mode: Mode::OnService(command) }) = Cli::try_parse_from(others) else {
        return Err(help);
    };
    let (name, job) = match *command {
        Command::Run(args) => ("run", args.job),
        Command::Validate(args) => ("validate", args.job),
        _ => return Err(help),
    };
    Ok(Mode::OnService(Command::ScriptHelp(name, job).into()))
}

fn serve(mode: Mode) -> anyhow::Result<Exit> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "agentprism=warn".into());
    let diagnostics = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| Diagnostics);
    diagnostics.with_ansi(console::colors_enabled_stderr()).init();

    let runtime = tokio::runtime::Runtime::new()?;
    let exit = runtime.block_on(async {
        match mode {
            Mode::OnService(command) => {
                with_service(async move |service| execute(&service, *command).await).await
            }
            Mode::Daemon(args) => daemon::manage(args).await,
            Mode::AcpServer(args) => {
                with_service(async move |service| acp_server::serve(&service, args).await).await
            }
            // These use none of our configuration, so a fault in that must not stop them.
            Mode::PiAcp(args) => pi_acp::serve(args).await,
            Mode::Types => {
                terminal::print(agentprism_mcp::skill::TYPES.trim_end()).map(|()| Exit::Success)
            }
            Mode::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "agentprism", &mut script);
                terminal::write(&script).map(|_| Exit::Success)
            }
            Mode::Man { folder } => {
                std::fs::create_dir_all(&folder)?;
                clap_mangen::generate_to(Cli::command(), folder)?;
                Ok(Exit::Success)
            }
            Mode::Skill(args) => mcp::skill(args),
        }
    });
    STDERR.finish();
    // Do not wait for blocking tasks, because a read of stdin may never return.
    runtime.shutdown_background();
    exit
}

async fn execute(service: &Arc<Service>, command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Run(args) => run::run(service, args).await,
        Command::Resume(args) => run::resume(service, args).await,
        Command::Validate(args) => validate::validate(service, args).await,
        Command::Workflows(args) => workflows::list(service, args).await,
        Command::New(args) => workflows::new(service, args).await,
        Command::ScriptHelp(command, job) => workflows::help(service, command, job).await,
        Command::Isolate(args) => isolate::isolate(service, args).await,
        Command::Repl(args) => repl::open(service, args).await,
        Command::Runs(args) => inspect::runs(service, args).await,
        Command::Status(args) => inspect::status(service, args).await,
        Command::Result(args) => inspect::result(service, args).await,
        Command::Events(args) => inspect::events(service, args).await,
        Command::Watch(args) => inspect::watch(service, args).await,
        Command::Ui(args) => ui::serve(service, args).await,
        Command::Stop(args) => control::stop(service, args).await,
        Command::Pause(args) => control::pause(service, args).await,
        Command::Answer(args) => answer::answer(service, args).await,
        Command::Show(args) => show::show(service, args).await,
        Command::Steer(args) => step_in::steer(service, args).await,
        Command::Attach(args) => step_in::attach(service, args).await,
        Command::Restart(args) => run::restart(service, args).await,
        Command::Config(args) => backends::config(service, args).await,
        Command::Doctor(args) => backends::doctor(service, args).await,
        Command::Plugin(args) => plugin::manage(service, args).await,
        Command::Prune(args) => prune::prune(service, args).await,
        Command::Worktrees(args) => worktrees::worktrees(service, args).await,
        Command::Mcp(args) => mcp::serve(service.clone(), args).await,
        Command::Worker(args) => worker::serve(service, args).await,
    }
}

/// Reads the configuration, and shuts the service down when `job` has ended.
async fn with_service(
    job: impl AsyncFnOnce(Arc<Service>) -> anyhow::Result<Exit>,
) -> anyhow::Result<Exit> {
    let environment = current_environment()?;
    let telemetry = Telemetry::new(environment.clone());
    let config =
        Config::load(environment).map_err(|error| ServiceError::Input(error.to_string()))?;
    let service = Arc::new(Service::embedded(
        config,
        Embedding {
            exporter: Some(telemetry.clone()),
            cluster: worker::cluster(),
            ..Embedding::default()
        },
    ));
    let exit = job(service.clone()).await;
    service.shutdown().await;
    telemetry.close().await;
    exit
}

fn current_environment() -> anyhow::Result<Environment> {
    Environment::current().context("cannot read the current folder")
}
