//! The `workflow` tool.

mod action;
mod approval;
mod follow;
mod forms;
mod input;
mod next_step;
mod reply;
mod reports;
mod start;
pub mod tasks;
mod tickets;

use std::path::{Path, PathBuf};

use agentprism_core::agent::AnswerChannel;
use agentprism_core::config::ToolSchema;
use agentprism_core::time::Timestamp;
use agentprism_service::{Restart, Service, ServiceError};
use futures::FutureExt;
use rmcp::model::{CallToolRequestParams, CallToolResponse, ElicitResult, JsonObject, Tool};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::action::Action;
pub use self::approval::Approved;
use self::forms::{Form, Forms};
use self::input::Input;
pub use self::tickets::Tickets;
use crate::channel::Channel;
use crate::pulse::Pulse;
use crate::server::{Context, Door, Server};

pub const NAME: &str = "workflow";

pub fn tool(form: ToolSchema) -> Tool {
    Tool::new(NAME, include_str!("../../text/workflow.md").trim_end(), Input::schema(form))
}

/// One request, and the client that made it.
pub struct Caller<'a> {
    service: &'a std::sync::Arc<Service>,
    tickets: &'a Tickets,
    gone: &'a CancellationToken,
    approved: &'a Approved,
    channel: &'a Channel,
    pulse: &'a Pulse,
    context: Context,
    forms: Forms,
    /// The hash of the arguments, which a retry must repeat exactly.
    digest: tickets::Digest,
}

type Replied = Result<CallToolResponse, ServiceError>;

impl<'a> Caller<'a> {
    /// Handles one call of the tool. Every failure becomes a tool result, since a model can read
    /// that and try again.
    pub async fn call(
        door: &'a Door,
        Server { gone, approved, channel, .. }: &'a Server,
        pulse: &'a Pulse,
        context: Context,
        request: CallToolRequestParams,
    ) -> CallToolResponse {
        let mut arguments: JsonObject = request.arguments.unwrap_or_default();
        let (forms, digest) = (Forms::of(&context), tickets::digest(&arguments));
        let caller = Self {
            service: &door.service,
            tickets: &door.tickets,
            gone,
            approved,
            channel,
            pulse,
            context,
            forms,
            digest,
        };
        if let Err(error) = caller.name_runs(&mut arguments, door.folder.as_deref()).await {
            return reply::error(error.to_string()).into();
        }
        let action = match Input::parse(arguments, door.folder.as_deref()) {
            Ok(action) => action,
            Err(problem) => return reply::error(format!("Invalid arguments: {problem}")).into(),
        };
        let replied = match request.request_state {
            Some(ticket) => {
                caller.retry(action, &ticket, request.input_responses.unwrap_or_default()).await
            }
            None => caller.perform(action).await,
        };
        replied.unwrap_or_else(|error| match error.rejection() {
            Some(why) => reply::rejection(&why).into(),
            None => reply::error(error.to_string()).into(),
        })
    }

    /// Replaces `last` and id prefixes in the arguments with full run ids.
    async fn name_runs(
        &self,
        arguments: &mut JsonObject,
        usual: Option<&Path>,
    ) -> Result<(), ServiceError> {
        let given = arguments.get("projectDir").and_then(Value::as_str).map(PathBuf::from);
        let is_real = arguments.get("mock") != Some(&Value::Bool(true));
        if let Some(Value::String(name)) = arguments.get_mut("reuse")
            && let Some(folder) = given.as_deref().or(usual)
            && let Ok(run) = self.service.find_run_to_reuse(name, folder, is_real).await
        {
            *name = run.to_string();
        }
        for field in ["runId", "reuse"] {
            if let Some(Value::String(name)) = arguments.get_mut(field) {
                // The action refuses an unknown id, once its other fields have been checked.
                *name = self
                    .service
                    .find_or_take_run(name, given.as_deref().or(usual))
                    .await?
                    .to_string();
            }
        }
        Ok(())
    }

    /// Shows a form. Returns `None` if the client could not ask, cancelled its request or has gone.
    async fn ask(&self, form: Form) -> Option<ElicitResult> {
        let sent = self.gone.run_until_cancelled(form.send(&self.context));
        self.context.ct.run_until_cancelled(sent).await.flatten().flatten()
    }

    async fn perform(&self, action: Action) -> Replied {
        let service = self.service;
        let result = match action {
            Action::Run(request, run_options) => return self.run(*request, run_options).await,
            Action::Resume(request, run_options) => return self.resume(request, run_options).await,
            Action::Config { specs, folder, filter } => {
                reports::config(service.harness_options(&specs, &folder).await?, filter.as_ref())
            }
            Action::Validate(request) => {
                reports::validation(service.validate(*request).boxed().await?)
            }
            Action::List { only_in, folder, count } => {
                let workflows = match folder {
                    Some(folder) => service.workflows(&folder, &[]).boxed().await,
                    None => Ok(Vec::new()),
                };
                let workflows = workflows.as_deref().map_err(ToString::to_string);
                reports::list(&service.list(only_in.as_deref(), count).await?, workflows)
            }
            Action::Status { run, attempt, filter, wait, background } => {
                self.wait_for_news(&run, wait).await?;
                let cursor =
                    if background { Some(service.notice_cursor(&run).await?) } else { None };
                let snapshot = service.status(&run, attempt, filter).await?;
                let reply = reply::status(&snapshot, None, json!({}));
                if let Some(cursor) = cursor.filter(|_| tasks::goes_on(&snapshot)) {
                    return self.in_background(&run, cursor, reply).await;
                }
                reply
            }
            Action::Transcript { run, attempt, call, offset, most_bytes } => reports::transcript(
                &service.call_report(&run, attempt, call).await?,
                offset,
                most_bytes,
            ),
            Action::Steer { run, call, text } => {
                service.steer(&run, call, text, AnswerChannel::Tool).await?;
                let snapshot = service.status(&run, None, Default::default()).await?;
                reply::status(
                    &snapshot,
                    Some(&format!("The agent of call {call} has the text.")),
                    json!({}),
                )
            }
            Action::Restart { run, call, run_options } => {
                let note = match service.restart(&run, call, AnswerChannel::Tool).await? {
                    Restart::Begun => format!("Call {call} is starting again."),
                    Restart::Deferred => format!("Call {call} has failed. {}", Restart::DEFERRED),
                    Restart::ByResume(request) => return self.resume(*request, run_options).await,
                };
                reply::status(
                    &service.status(&run, None, Default::default()).await?,
                    Some(&note),
                    json!({}),
                )
            }
            Action::Result { run, attempt, offset, most_bytes } => {
                reply::page(&service.result(&run, attempt, offset, most_bytes).await?)
            }
            Action::Stop { run, call, filter } => {
                let effect = match call {
                    Some(call) => service.cancel(&run, call).await?,
                    None => service.stop(&run).await?,
                };
                reply::stop(&service.status(&run, None, filter).await?, call, effect)
            }
            Action::Pause { run, filter } => {
                let effect = service.pause(&run).await?;
                reply::pause(&service.status(&run, None, filter).await?, effect)
            }
            Action::Permit { run, id, permission, outcome } => {
                let call = service
                    .pending_permissions(&run)
                    .await?
                    .into_iter()
                    .find(|p| p.permission_id == id)
                    .map(|p| p.call_index);
                let effect = service.answer(&run, &id, permission, AnswerChannel::Tool).await?;
                let response = json!({"permissionId": id, "runId": run, "callIndex": call, "outcome": outcome, "respondedAt": Timestamp::now()});
                let snapshot = service.status(&run, None, Default::default()).await?;
                reply::answer(&snapshot, response, effect)
            }
        };
        Ok(result.into())
    }
}
