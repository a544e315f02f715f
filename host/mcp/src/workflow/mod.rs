//! The `workflow` tool.

mod input;
mod progress;
mod reply;

use std::sync::Arc;

use agentprism_core::agent::Permission;
use agentprism_core::event::Event;
use agentprism_service::view::SnapshotFilter;
use agentprism_service::{Attendant, Service, ServiceError, StartedRun};
use rmcp::RoleServer;
use rmcp::model::{CallToolResult, JsonObject, Tool};
use rmcp::service::RequestContext;
use tokio::sync::mpsc;

use self::input::{Action, Input, Manner};

type Context = RequestContext<RoleServer>;

pub const NAME: &str = "workflow";

pub fn tool() -> Tool {
    Tool::new(NAME, include_str!("../../text/workflow.md").trim_end(), Input::schema())
}

/// Whatever goes wrong is a tool result, since a model can read that and try again.
pub async fn call(
    service: &Arc<Service>,
    arguments: JsonObject,
    context: Context,
) -> CallToolResult {
    let replied = match Input::parse(arguments, &service.config().environment.cwd) {
        Err(problem) => return reply::error(format!("Invalid arguments: {problem}")),
        Ok(action) => perform(service, action, context).await,
    };
    replied.unwrap_or_else(|error| match error {
        ServiceError::Rejected(error) => reply::rejection(&error),
        other => reply::error(other.to_string()),
    })
}

async fn perform(
    service: &Arc<Service>,
    action: Action,
    context: Context,
) -> Result<CallToolResult, ServiceError> {
    match action {
        Action::Run(request, manner) => {
            follow(service, service.start(request, attendant(manner)).await?, manner, context).await
        }
        Action::Resume(request, manner) => {
            let id = request.id.clone();
            match service.resume(request, attendant(manner)).await {
                Err(error) if error.is_needless_resume() => {
                    let snapshot = service.status(&id, None, SnapshotFilter::default()).await?;
                    Ok(reply::status(
                        &snapshot,
                        Some(format!("{error}. Nothing in this request was applied")),
                    ))
                }
                started => follow(service, started?, manner, context).await,
            }
        }
        Action::Status { run, attempt, filter } => {
            Ok(reply::status(&service.status(&run, attempt, filter).await?, None))
        }
        Action::Result { run, attempt, offset, most_bytes } => {
            Ok(reply::page(&service.result(&run, attempt, offset, most_bytes).await?))
        }
        Action::Stop { run, call, filter } => {
            let effect = match call {
                Some(call) => service.cancel(&run, call).await?,
                None => service.stop(&run).await?,
            };
            Ok(reply::stop(&service.status(&run, None, filter).await?, call, effect))
        }
    }
}

fn attendant(manner: Manner) -> Attendant {
    Attendant {
        permissions: Arc::new(Permission::Deny),
        checkpoints: None,
        auto_resume: manner.auto_resume,
    }
}

async fn follow(
    service: &Service,
    (started, events): (StartedRun, mpsc::Receiver<Event>),
    manner: Manner,
    context: Context,
) -> Result<CallToolResult, ServiceError> {
    if manner.background {
        return Ok(reply::started(&started, manner));
    }
    let id = started.id.clone();
    let followed = async {
        match context.meta.get_progress_token() {
            Some(token) => progress::report(&id, events, &context.peer, token).await,
            None => drop(events),
        }
        started.outcome().await
    };
    match context.ct.run_until_cancelled(followed).await {
        Some(outcome) => Ok(reply::outcome(outcome?, manner)),
        // Nobody is waiting now, so nothing new should be spent. The calls in flight may finish.
        None => service
            .pause(&id)
            .await
            .map(|_| reply::error(format!("Cancelled. runId: {id} is pausing."))),
    }
}
