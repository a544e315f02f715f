//! The questions that a host puts to its user, and what the answers mean.

use agentprism_core::agent::{PendingPermission, Permission};
use agentprism_core::approval::Terms;
use agentprism_core::checkpoint::{Checkpoint, CheckpointKind};
use agentprism_service::view::SeenCall;
use rmcp::RoleServer;
use rmcp::model::{
    ClientResult, ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction,
    InputRequest, InputRequiredResult, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use serde_json::{Map, Value, json};

use crate::server::Context;
use crate::subscriptions::is_by_listening;

/// How a client can be asked something.
#[derive(Clone, Copy, PartialEq)]
pub enum Forms {
    None,
    /// The server sends a request while the client's request is still open.
    Requests,
    /// The server replies with a form, and the client repeats its request with the answer.
    Retries,
}

impl Forms {
    pub fn of(context: &Context) -> Self {
        let offered = context.client_capabilities().and_then(|client| client.elicitation);
        match offered.is_some_and(|elicitation| elicitation.supports_form()) {
            false => Self::None,
            true if is_by_listening(context) => Self::Retries,
            true => Self::Requests,
        }
    }
}

pub struct Form {
    key: &'static str,
    params: ElicitRequestParams,
}

struct OpenForm(Option<RequestHandle<RoleServer>>);

impl Drop for OpenForm {
    fn drop(&mut self) {
        if let Some(request) = self.0.take() {
            tokio::spawn(request.cancel(Some("the question is no longer open here".to_owned())));
        }
    }
}

impl Form {
    /// Every field is required.
    fn new(
        key: &'static str,
        message: String,
        fields: impl IntoIterator<Item = (String, Value)>,
    ) -> Self {
        let properties: Map<_, _> = fields.into_iter().collect();
        let schema = json!({"type": "object", "required": properties.keys().collect::<Vec<_>>(), "properties": properties});
        let requested_schema =
            serde_json::from_value(schema).expect("each field has a form that MCP allows");
        Self {
            key,
            params: ElicitRequestParams::FormElicitationParams {
                meta: None,
                message,
                requested_schema,
            },
        }
    }

    pub fn checkpoint(Checkpoint { prompt, kind, choices, .. }: &Checkpoint) -> Self {
        let field = match kind {
            CheckpointKind::Confirm => json!({"type": "boolean", "title": "Approve"}),
            CheckpointKind::Input => json!({"type": "string", "title": "Answer"}),
            CheckpointKind::Select => json!({"type": "string", "title": "Choice", "enum": choices}),
        };
        Self::new("checkpoint", prompt.clone(), [(field_of(*kind).to_owned(), field)])
    }

    pub fn approval(terms: &[Terms]) -> Self {
        let message = format!("A workflow script asks for:\n{}", Terms::describe(terms));
        Self::new(
            "approval",
            message,
            [("approve".to_owned(), json!({"type": "boolean", "title": "Approve"}))],
        )
    }

    pub fn permission(pending: &PendingPermission) -> Self {
        let PendingPermission { label, backend_id, title, request, .. } = pending;
        let input = request.input().map(|input| format!("\n\n{input:#}"));
        let cut = pending.caveat().map(|caveat| format!("\n{caveat}")).unwrap_or_default();
        let options = request
            .options
            .iter()
            .map(|option| format!("\n{}: {} ({})", option.option_id, option.name, option.kind));
        let message = format!(
            "\"{label}\" ({backend_id}) asks for permission: {title}{}{cut}\n{}",
            input.unwrap_or_default(),
            options.collect::<String>()
        );
        let ids: Vec<_> = request.options.iter().map(|option| &option.option_id).collect();
        Self::new(
            "permission",
            message,
            [("optionId".to_owned(), json!({"type": "string", "title": "Answer", "enum": ids}))],
        )
    }

    pub fn models(calls: &[SeenCall], specs: &[String]) -> Self {
        let fields = calls.iter().enumerate().map(|(index, call)| {
            let title = call.phase.as_ref().map_or(call.label.clone(), |phase| format!("{phase}: {}", call.label));
            (model_field(index), json!({"type": "string", "title": title, "description": call.prompt, "enum": specs, "default": specs[0]}))
        });
        let message = "Choose a model for each step of the workflow. To skip this question, set a default backend for agentprism.";
        Self::new("agentConfiguration", message.to_owned(), fields)
    }

    /// Returns nothing if the client could not ask. Dropping this withdraws the form.
    pub async fn send(self, context: &Context) -> Option<ElicitResult> {
        let request = ServerRequest::ElicitRequest(ElicitRequest::new(self.params));
        let sent = context.peer.send_cancellable_request(request, PeerRequestOptions::no_options());
        let mut open = OpenForm(Some(sent.await.ok()?));
        let reply = (&mut open.0.as_mut()?.rx).await;
        open.0 = None;
        match reply.ok()?.ok()? {
            ClientResult::ElicitResult(result) => Some(result),
            _ => None,
        }
    }

    pub fn into_reply(self, ticket: String) -> InputRequiredResult {
        let request = InputRequest::Elicitation(ElicitRequest::new(self.params));
        InputRequiredResult::new(Some([(self.key.to_owned(), request)].into()), Some(ticket))
    }
}

fn field_of(kind: CheckpointKind) -> &'static str {
    match kind {
        CheckpointKind::Confirm => "approve",
        CheckpointKind::Input => "value",
        CheckpointKind::Select => "choice",
    }
}

fn model_field(index: usize) -> String {
    format!("agent_{index}_model")
}

/// Only an accepted form is an answer, because an unattended host declines or dismisses every form
/// by itself.
pub fn is_accepted(result: &ElicitResult) -> bool {
    result.action == ElicitationAction::Accept
}

fn accepted(result: &ElicitResult) -> &Value {
    result.content.as_ref().filter(|_| is_accepted(result)).unwrap_or(&Value::Null)
}

pub fn checkpoint_answer(kind: CheckpointKind, result: &ElicitResult) -> Option<Value> {
    let answer = &accepted(result)[field_of(kind)];
    let fits =
        if kind == CheckpointKind::Confirm { answer.is_boolean() } else { answer.is_string() };
    fits.then(|| answer.clone())
}

pub fn approval_answer(result: &ElicitResult) -> Option<bool> {
    accepted(result)["approve"].as_bool()
}

pub fn permission_answer(result: &ElicitResult) -> Option<Permission> {
    accepted(result)["optionId"].as_str().map(|id| Permission::Select(id.to_owned()))
}

/// Returns the chosen model specs, or `None` unless every field is filled in.
pub fn model_answers(count: usize, result: &ElicitResult) -> Option<Vec<String>> {
    (0..count)
        .map(|index| accepted(result)[model_field(index)].as_str().map(str::to_owned))
        .collect()
}
