//! `agentprism run` and `agentprism resume`.

use std::collections::BTreeMap;
use std::sync::Arc;

use agentprism_core::agent::{AnswerChannel, Permission, PermissionResolver, Unattended};
use agentprism_core::approval::Approval;
use agentprism_core::run::GivenLimits;
use agentprism_core::{CallIndex, RunId};
use agentprism_mcp::daemon::{self, Detached};
use agentprism_service::view::Outcome;
use agentprism_service::{Attendant, ResumeRequest, RunRequest, Service, ServiceError, Started};
use clap::value_parser;
use serde_json::{Value, json};

use crate::daemon::{Port, client, explain};
use crate::job::JobArgs;
use crate::person::Person;
use crate::progress::Screen;
use crate::{Exit, report, terminal, termination};

const EXIT_CODES: &str =
    "Exit codes: 0 completed, 1 failed, stopped or rejected, 3 bad usage, 4 paused";

/// Run a workflow. The result goes to stdout, and progress to stderr
#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct RunArgs {
    #[command(flatten)]
    job: JobArgs,
    /// Take the results of unchanged calls from an earlier run
    #[arg(long, value_name = "RUN")]
    reuse: Option<RunId>,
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
    run: RunId,
    /// Answer a checkpoint, as in 3=true or '3="main"'
    #[arg(long, value_name = "INDEX=JSON", value_parser = answer)]
    answer: Vec<(CallIndex, Value)>,
    /// Run the failed calls again, even if the run completed
    #[arg(long)]
    retry_failed: bool,
    #[command(flatten)]
    execution: Execution,
}

#[derive(clap::Args)]
struct Execution {
    /// Run the calls whose labels match, though they could be reused
    #[arg(long, value_name = "GLOB")]
    rerun: Vec<String>,
    /// Calls at once [default: 8, at most 16]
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
    /// When a quota is spent, wait for its reset time and go on
    #[arg(long)]
    auto_resume: bool,
    /// What to do when an agent asks for permission [default: ask on a terminal, else deny]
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
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Permissions {
    /// With no terminal, wait for `agentprism answer`
    Ask,
    Allow,
    Deny,
}

pub async fn run(service: &Arc<Service>, args: RunArgs) -> anyhow::Result<Exit> {
    let (screen, limits, how) = (Screen::new(), &service.config().limits, &args.execution);
    let request = RunRequest {
        job: args.job.read(how.limits(), limits)?,
        mock: args.mock,
        reuse: args.reuse,
        rerun: how.rerun.clone(),
        approvals: how.approvals(),
    };
    if how.detach {
        return detach(service, Detached::Run(request.into()), how).await;
    }
    match service.start(request, how.attendant(&screen)).await {
        Err(error) if let Some(why) = error.rejection() => report::rejection(&why, how.json),
        started => follow(service, started?, screen, how.json).await,
    }
}

pub async fn resume(service: &Arc<Service>, args: ResumeArgs) -> anyhow::Result<Exit> {
    let (screen, how) = (Screen::new(), &args.execution);
    let mut answers = BTreeMap::new();
    for (index, answer) in args.answer {
        if answers.insert(index, answer).is_some() {
            return Err(
                ServiceError::Input(format!("--answer names checkpoint {index} twice")).into()
            );
        }
    }
    let (id, rerun) = (args.run.clone(), how.rerun.clone());
    let request = ResumeRequest {
        id,
        limits: how.limits(),
        answers,
        retry_failed: args.retry_failed,
        rerun,
        approvals: how.approvals(),
        channel: AnswerChannel::Command,
    };
    if how.detach {
        return detach(service, Detached::Resume(request), how).await;
    }
    match service.resume(request, how.attendant(&screen)).await {
        Err(error) if let Some(why) = error.rejection() => report::rejection(&why, how.json),
        Err(error) if error.is_needless_resume() => {
            terminal::line(&format!("run {} had already completed, so nothing was run", args.run));
            report::outcome(&service.outcome(&args.run, None).await?, how.json)
        }
        started => follow(service, started?, screen, how.json).await,
    }
}

async fn detach(service: &Service, what: Detached, how: &Execution) -> anyhow::Result<Exit> {
    let permissions = match how.permissions {
        Some(Permissions::Allow) => daemon::Permissions::Allow,
        Some(Permissions::Deny) => daemon::Permissions::Deny,
        Some(Permissions::Ask) | None => daemon::Permissions::Wait,
    };
    let client = client(service, Port::default())?;
    let daemon::Started { run_id, workflow_name } = match client
        .detach(what, permissions, how.auto_resume)
        .await
    {
        Err(daemon::DaemonError::Rejected(error)) => return report::rejection(&error, how.json),
        Err(daemon::DaemonError::NeedlessResume(message)) => {
            terminal::line(&message);
            return Ok(Exit::Success);
        }
        started => started.map_err(explain)?,
    };
    if how.json {
        terminal::print_json(
            &json!({"runId": run_id, "status": "running", "workflowName": workflow_name}),
        )?;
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
    json: bool,
) -> anyhow::Result<Exit> {
    report::outcome(&attend(service, started, screen).await?, json)
}

/// Shows the run's progress until it ends. Ctrl-C interrupts it.
pub async fn attend(
    service: &Service,
    (run, events): Started,
    screen: Screen,
) -> anyhow::Result<Outcome> {
    let terminated = termination()?;
    let shown = screen.follow(&run.id, &run.name, run.mock, Person::is_there(), events);
    let mut outcome = std::pin::pin!(run.outcome());
    let outcome = tokio::select! {
        outcome = &mut outcome => outcome,
        () = terminated => {
            service.interrupt();
            outcome.await
        }
    };
    shown.await?;
    Ok(outcome?)
}

pub fn attendant(permissions: Option<Permissions>, screen: &Screen) -> Attendant {
    let person = Person::at_terminal(screen).map(Arc::new);
    let permissions: Arc<dyn PermissionResolver> = match (permissions, person.clone()) {
        (Some(Permissions::Allow), _) => Arc::new(Permission::Allow),
        (Some(Permissions::Deny), _) | (None, None) => Arc::new(Permission::Deny),
        (Some(Permissions::Ask) | None, Some(person)) => person,
        (Some(Permissions::Ask), None) => Arc::new(Unattended),
    };
    Attendant {
        permissions,
        approver: person.clone().map(|person| person as _),
        checkpoints: person.map(|person| person as _),
        auto_resume: false,
    }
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

    fn attendant(&self, screen: &Screen) -> Attendant {
        Attendant { auto_resume: self.auto_resume, ..attendant(self.permissions, screen) }
    }
}

fn answer(text: &str) -> Result<(CallIndex, Value), String> {
    let (index, json) = text.split_once('=').ok_or("write the call's index, `=` and the answer")?;
    let index = index.trim().parse().map_err(|_| format!("`{index}` is not a call's index"))?;
    let advice = format!(
        "the answer is not JSON. Write true or false, or text in quotes: '{index}=\"{json}\"'"
    );
    Ok((CallIndex(index), json.parse().map_err(|_| advice)?))
}

fn dollars(text: &str) -> Result<f64, String> {
    let amount = text.strip_prefix('$').unwrap_or(text).parse::<f64>().ok();
    amount
        .filter(|amount| amount.is_finite() && *amount > 0.0)
        .ok_or("write an amount above 0, such as 2.50".to_owned())
}
