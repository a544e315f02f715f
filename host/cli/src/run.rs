//! `agentprism run` and `agentprism resume`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::AnswerChannel;
use agentprism_core::approval::Approval;
use agentprism_core::run::GivenLimits;
use agentprism_core::settings::{AdvanceAnswer, GivenSettings, PermissionMode};
use agentprism_daemon::{DaemonError, Detached};
use agentprism_service::{Restart, ResumeRequest, RunRequest, Service, ServiceError, Started};
use clap::value_parser;
use serde_json::{Value, json};

use crate::attendance::{Permissions, attend, attendant};
use crate::daemon::{Port, client, explain};
use crate::job::{self, JobArgs};
use crate::names::{CallName, RunName};
use crate::progress::Screen;
use crate::report::{self, EXIT_CODES, Tolerance};
use crate::{Exit, terminal};

/// Run a workflow. The result goes to stdout, and progress to stderr
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct RunArgs {
    #[command(flatten)]
    pub job: JobArgs,
    /// Take the results of unchanged calls from an earlier run
    #[arg(long, value_name = "RUN")]
    reuse: Option<String>,
    /// Reuse though files have changed since that run ended. Tools run again
    #[arg(long, requires = "reuse")]
    allow_changed_files: bool,
    /// Answer the checkpoints with this label in advance, as in deploy=true
    #[arg(long, value_name = "LABEL=JSON", value_parser = answer)]
    answer: Vec<(String, Value)>,
    /// Rehearse with made-up answers. No agent starts, and nothing is spent
    #[arg(long)]
    mock: bool,
    #[command(flatten)]
    execution: Execution,
}

/// Continue a paused, stopped or failed run. Finished calls are not run again
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct ResumeArgs {
    #[command(flatten)]
    run: RunName,
    /// Answer a checkpoint by its index or label, as in 3=true or 'branch="main"'
    #[arg(long, value_name = "CHECKPOINT=JSON", value_parser = answer)]
    answer: Vec<(String, Value)>,
    /// Where the project is now, if it has moved
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Run the failed calls again, even if the run completed
    #[arg(long)]
    retry_failed: bool,
    #[command(flatten)]
    execution: Execution,
}

/// Start one stuck or failed call again. The calls that are running go on
#[derive(clap::Args)]
#[command(after_help = "A run that is not running is resumed for it, as by `resume`")]
pub struct RestartArgs {
    #[command(flatten)]
    call: CallName,
    /// Hand a run that must be resumed to the daemon
    #[arg(long)]
    detach: bool,
    /// For a run that must be resumed: what to do when an agent asks for permission
    #[arg(long, value_enum)]
    permissions: Option<Permissions>,
}

#[derive(Default, clap::Args)]
struct Execution {
    /// Run the calls whose labels match, though they could be reused
    #[arg(long, value_name = "GLOB")]
    rerun: Vec<String>,
    /// Send the agents' turns to the workers of the cluster in your configuration. The run stays remote
    #[arg(long)]
    remote: bool,
    /// Calls at once [default: 8, at most 256, or 10000 with --remote]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    concurrency: Option<u64>,
    /// The most calls that the script may make [default: 1000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_agents: Option<u64>,
    /// Extra attempts at a call that fails [default: 0, at most 3]
    #[arg(long, value_name = "N")]
    retries: Option<u64>,
    /// Pause once the run has spent this much
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    max_cost: Option<f64>,
    /// Pause once the run has used this many output tokens
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_tokens: Option<u64>,
    /// When a quota is spent, wait for its reset and go on. With no known reset time, try again at
    /// growing intervals. The same goes for a cluster that is out of reach
    #[arg(long)]
    auto_resume: bool,
    /// Turn --auto-resume off, for a run that was started with it
    #[arg(long, overrides_with = "auto_resume")]
    no_auto_resume: bool,
    /// What to do when an agent asks for permission [default: as the run was started, or else ask on a terminal, or else deny]
    #[arg(long, value_enum)]
    permissions: Option<Permissions>,
    /// Approve what the script asks for under this id, such as a backend that it declares
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    approve: Vec<String>,
    /// Hand the run to the daemon, and print its id. Permission requests wait for `agentprism answer`
    #[arg(long)]
    detach: bool,
    /// Print the whole outcome as JSON, in place of the result
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tolerance: Tolerance,
}

pub async fn run(service: &Arc<Service>, args: RunArgs) -> anyhow::Result<Exit> {
    let (screen, limits, how) = (Screen::new(), &service.config().limits, &args.execution);
    let in_advance =
        |(label, value)| (label, AdvanceAnswer { value, channel: AnswerChannel::Command });
    let job = args.job.read(how.limits(), limits)?;
    let reuse = match &args.reuse {
        Some(name) => {
            let is_real = !args.mock && job.mock_answers.is_none();
            Some(service.find_run_to_reuse(name, &job.project_dir, is_real).await?)
        }
        None => None,
    };
    let request = RunRequest {
        job,
        mock: args.mock,
        remote: how.remote,
        reuse,
        rerun: how.rerun.clone(),
        allows_changed_files: args.allow_changed_files,
        answers: each_once(args.answer)?.into_iter().map(in_advance).collect(),
        approvals: how.approvals(),
    };
    if how.detach {
        return detach(service, Detached::Run(request.into()), how).await;
    }
    match service.start(request, attendant(how.settings(), &screen)).await {
        Err(error) if let Some(why) = error.rejection() => report::rejection(&why, how.json),
        started => follow(service, started?, screen, how).await,
    }
}

pub async fn resume(service: &Arc<Service>, args: ResumeArgs) -> anyhow::Result<Exit> {
    let how = &args.execution;
    let request = ResumeRequest {
        limits: how.limits(),
        project_dir: args.cwd,
        answers: each_once(args.answer)?,
        retry_failed: args.retry_failed,
        remote: how.remote,
        rerun: how.rerun.clone(),
        approvals: how.approvals(),
        ..ResumeRequest::of(args.run.find(service).await?, AnswerChannel::Command)
    };
    take_over(service, request, how).await
}

pub async fn restart(
    service: &Arc<Service>,
    RestartArgs { call, detach, permissions }: RestartArgs,
) -> anyhow::Result<Exit> {
    let (run, call) = call.find(service, None).await?;
    terminal::print(&match service.restart(&run, call, AnswerChannel::Command).await? {
        Restart::Begun => format!("call {call} of run {run} is starting again"),
        Restart::Deferred => format!("call {call} of run {run} has failed. {}", Restart::DEFERRED),
        Restart::ByResume(request) => {
            return take_over(
                service,
                *request,
                &Execution { detach, permissions, ..Execution::default() },
            )
            .await;
        }
    })?;
    Ok(Exit::Success)
}

async fn take_over(
    service: &Arc<Service>,
    request: ResumeRequest,
    how: &Execution,
) -> anyhow::Result<Exit> {
    let (id, screen) = (request.id.clone(), Screen::new());
    let request = ResumeRequest { own_files: job::own_files([]), ..request };
    if how.detach {
        return detach(service, Detached::Resume(request.into()), how).await;
    }
    match service.resume(request, attendant(how.settings(), &screen)).await {
        Err(error) if let Some(why) = error.rejection() => report::rejection(&why, how.json),
        Err(error) if error.is_needless_resume() => {
            terminal::line(&format!("run {id} had already completed, so nothing was run"));
            report::outcome(&service.outcome(&id, None).await?, how.json, how.tolerance)
        }
        started => follow(service, started?, screen, how).await,
    }
}

async fn detach(service: &Service, what: Detached, how: &Execution) -> anyhow::Result<Exit> {
    let resumed =
        if let Detached::Resume(request) = &what { Some(request.id.clone()) } else { None };
    let mut settings = how.settings();
    if resumed.is_none() {
        // Store this setting with the run, so that it applies wherever the run is resumed.
        settings.permissions.get_or_insert(PermissionMode::Wait);
    }
    let started = client(service, Port::default())?.detach(what, settings).await;
    let agentprism_daemon::Started { run_id, workflow_name, warnings } = match started {
        Err(DaemonError::Rejected(error)) => return report::rejection(&error, how.json),
        Err(DaemonError::NeedlessResume(message)) => {
            terminal::line(&message);
            let Some(id) = resumed else { return Ok(Exit::Success) };
            let outcome = service.outcome(&id, None).await?;
            return Ok(match outcome.failures {
                Some(_) => report::ending(&outcome, how.tolerance),
                None => Exit::Success,
            });
        }
        started => started.map_err(explain)?,
    };
    warnings.iter().for_each(|text| terminal::line(&format!("warning: {}", terminal::inert(text))));
    if how.json {
        let mut started =
            json!({"runId": run_id, "status": "running", "workflowName": workflow_name});
        if !warnings.is_empty() {
            started["warnings"] = warnings.into();
        }
        terminal::print_json(&started)?;
    } else {
        terminal::print(run_id.as_str())?;
    }
    terminal::line(&format!("to follow it: agentprism watch {run_id}"));
    Ok(Exit::Success)
}

async fn follow(
    service: &Service,
    started: Started,
    screen: Screen,
    how: &Execution,
) -> anyhow::Result<Exit> {
    report::outcome(&attend(service, started, screen).await?, how.json, how.tolerance)
}

impl Execution {
    fn limits(&self) -> GivenLimits {
        let Self { max_agents, concurrency, retries, max_cost, max_tokens, .. } = *self;
        GivenLimits { max_agents, concurrency, agent_retries: retries, max_cost, max_tokens }
    }

    fn approvals(&self) -> Vec<Approval> {
        self.approve
            .iter()
            .map(|id| Approval { id: id.trim().to_lowercase(), channel: AnswerChannel::Command })
            .collect()
    }

    fn settings(&self) -> GivenSettings {
        GivenSettings {
            permissions: self.permissions.map(Into::into),
            auto_resume: (self.auto_resume || self.no_auto_resume).then_some(self.auto_resume),
        }
    }
}

/// Parses `LABEL=JSON`. A label may contain `=`, so split at the first `=` that valid JSON follows.
fn answer(text: &str) -> Result<(String, Value), String> {
    let splits = || text.match_indices('=').map(|(at, _)| (text[..at].trim(), &text[at + 1..]));
    let (name, rest) = splits()
        .next()
        .filter(|(name, _)| !name.is_empty())
        .ok_or("write the checkpoint's label or index, `=` and the answer")?;
    splits().find_map(|(name, json)| Some((name.to_owned(), json.parse().ok()?))).ok_or(format!(
        "the answer is not JSON. Write true or false, or text in quotes: '{name}=\"{rest}\"'"
    ))
}

fn each_once(given: Vec<(String, Value)>) -> Result<BTreeMap<String, Value>, ServiceError> {
    let mut answers = BTreeMap::new();
    for (name, answer) in given {
        if answers.insert(name.clone(), answer).is_some() {
            return Err(ServiceError::Input(format!("--answer names checkpoint {name} twice")));
        }
    }
    Ok(answers)
}

fn dollars(text: &str) -> Result<f64, String> {
    let amount = text.strip_prefix('$').unwrap_or(text).parse::<f64>().ok();
    amount
        .filter(|amount| amount.is_finite() && *amount > 0.0)
        .ok_or("write an amount above 0, such as 2.50".to_owned())
}
