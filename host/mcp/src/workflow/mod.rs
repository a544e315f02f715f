//! The `workflow` tool.

mod input;
mod progress;
mod reply;

use std::sync::Arc;

use agentprism_core::agent::Permission;
use agentprism_service::{RunRequest, ScriptInput, Service, ServiceError};
use rmcp::RoleServer;
use rmcp::model::{CallToolResult, JsonObject, Tool};
use rmcp::service::RequestContext;

use self::input::{Action, Input, Run};

pub const NAME: &str = "workflow";

pub fn tool() -> Tool {
    Tool::new(NAME, include_str!("../../text/workflow.md").trim_end(), Input::schema())
}

/// Whatever goes wrong is a tool result, since a model can read that and try again.
pub async fn call(
    service: &Service,
    arguments: JsonObject,
    context: RequestContext<RoleServer>,
) -> CallToolResult {
    let replied = match Input::parse(arguments) {
        Err(problem) => return reply::error(format!("Invalid arguments: {problem}")),
        Ok(Action::Run(request)) => run(service, request, context).await,
        Ok(Action::Status { run, filter }) => {
            service.status(run, filter).await.map(|s| reply::status(&s))
        }
        Ok(Action::Result { run, offset, most_bytes }) => {
            service.result(run, offset, most_bytes).await.map(|page| reply::page(&page))
        }
    };
    replied.unwrap_or_else(|error| match error {
        ServiceError::Rejected(error) => reply::rejection(&error),
        other => reply::error(other.to_string()),
    })
}

async fn run(
    service: &Service,
    run: Run,
    context: RequestContext<RoleServer>,
) -> Result<CallToolResult, ServiceError> {
    let source = if matches!(run.script, ScriptInput::File(_)) { "path" } else { "inline" };
    let request = RunRequest {
        script: run.script,
        args: run.args,
        project_dir: run.project_dir.unwrap_or_else(|| service.config().environment.cwd.clone()),
        limits: run.limits,
        default_backend: None,
        mock: run.mock,
        permissions: Arc::new(Permission::Deny),
    };
    let (started, events) = service.start(request).await?;
    let id = started.id.clone();
    let followed = async {
        match context.meta.get_progress_token() {
            Some(token) => progress::report(events, &context.peer, token).await,
            None => drop(events),
        }
        started.outcome().await
    };
    // A host that stops waiting does not stop the run, whose work is being paid for.
    match context.ct.run_until_cancelled(followed).await {
        Some(outcome) => Ok(reply::outcome(&outcome?, source, run.warning)),
        None => Ok(reply::error(format!("The request was cancelled. runId: {id} goes on."))),
    }
}
