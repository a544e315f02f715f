//! `agentprism answer`.

use agentprism_core::RunId;
use agentprism_core::agent::{AnswerChannel, PendingPermission, Permission};
use agentprism_core::transcript::{FileDiff, ToolUse};
use agentprism_service::view::Need;
use agentprism_service::{Effect, Service, ServiceError};

use crate::Exit;
use crate::names::RunName;
use crate::terminal::{self, one_line, print, print_json};

/// Answer an agent's request for permission, or list the requests that wait
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunName,
    /// allow, deny, or the id of one of the agent's options
    answer: Option<String>,
    /// The request to answer, or the start of its id, if several wait
    #[arg(long, value_name = "ID", requires = "answer")]
    request: Option<String>,
    /// Answer this checkpoint, which a terminal or a form is asking. ANSWER is then JSON
    #[arg(long, value_name = "INDEX_OR_LABEL", requires = "answer", conflicts_with = "request")]
    checkpoint: Option<String>,
    /// List the requests as JSON
    #[arg(long, conflicts_with = "answer")]
    json: bool,
}

pub async fn answer(
    service: &Service,
    Args { run, answer, request, checkpoint, json }: Args,
) -> anyhow::Result<Exit> {
    let run = run.find(service).await?;
    if let Some((checkpoint, answer)) = checkpoint.zip(answer.as_ref()) {
        return decide(service, run, &checkpoint, answer).await;
    }
    let all = service.pending_permissions(&run).await?;
    let listing =
        || all.iter().map(|pending| describe(&run, pending)).collect::<Vec<_>>().join("\n");
    let Some(answer) = answer else {
        match (json, all.is_empty()) {
            (true, _) => print_json(&all)?,
            (false, true) => terminal::line(&none_waits(service, &run).await?),
            (false, false) => print(&listing())?,
        }
        return Ok(Exit::Success);
    };
    let start = request.unwrap_or_default();
    let named: Vec<_> =
        all.iter().filter(|pending| pending.permission_id.starts_with(&start)).collect();
    let [pending] = named[..] else {
        let problem = match named.len() {
            _ if all.is_empty() => none_waits(service, &run).await?,
            0 => format!("request {start} is not waiting. These are:\n{}", listing()),
            _ => format!("several requests are waiting, so name one:\n{}", listing()),
        };
        return Err(ServiceError::Input(problem).into());
    };
    let permission = match answer.as_str() {
        "allow" => Permission::Allow,
        "deny" => Permission::Deny,
        _ => Permission::Select(answer.clone()),
    };
    if service.answer(&run, &pending.permission_id, permission, AnswerChannel::Command).await?
        == Effect::Pending
    {
        anyhow::bail!("the process that owns run {run} has not yet acted. The answer stands");
    }
    print(&format!("answered {answer}: {}", one_line(&pending.title)))?;
    Ok(Exit::Success)
}

async fn none_waits(service: &Service, run: &RunId) -> Result<String, ServiceError> {
    let instead = |need: &Need| format!(", but {}\n  {}", need.summary, need.command);
    let instead = service.needs(run).await?.first().map(instead).unwrap_or_default();
    Ok(terminal::inert(&format!("no request of run {run} is waiting{instead}")).to_string())
}

async fn decide(
    service: &Service,
    run: RunId,
    checkpoint: &str,
    answer: &str,
) -> anyhow::Result<Exit> {
    let not_json =
        format!("the answer is not JSON. Write true or false, or text in quotes: '\"{answer}\"'");
    let value = answer.parse().map_err(|_| ServiceError::Input(not_json))?;
    let call = service.find_call(&run, None, checkpoint).await?;
    if service.decide(&run, call, value, AnswerChannel::Command).await? == Effect::Pending {
        let owner = service.name_owner(&run).await?;
        return Err(ServiceError::Unanswered { id: run, owner }.into());
    }
    print(&format!("answered checkpoint {call}: {}", one_line(answer))).map(|()| Exit::Success)
}

/// The request, and the command that answers it.
pub fn describe(run: &RunId, pending: &PendingPermission) -> String {
    let PendingPermission { label, title, request, .. } = pending;
    let input = request.input().map(|input| format!("\n  {}", one_line(&input.to_string())));
    let diff = |file: FileDiff| format!("\n{}", file.indented());
    let diffs: String =
        ToolUse::requested(&request.tool_call).files.into_iter().map(diff).collect();
    let cut = pending.caveat().map(|caveat| format!("\n  {caveat}")).unwrap_or_default();
    let ids: Vec<_> = request.options.iter().map(|option| option.option_id.as_str()).collect();
    format!(
        "{} asks for permission: {}{}{}{cut}\n  its options: {}\n  to allow it (or else deny): {}",
        one_line(label),
        one_line(title),
        input.unwrap_or_default(),
        terminal::inert(&diffs),
        one_line(&ids.join(", ")),
        Need::allowing(run, pending),
    )
}
