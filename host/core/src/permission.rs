//! What an agent asks in the middle of a turn, and who answers.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::CallIndex;
use crate::time::Timestamp;

/// An agent asks before it uses a tool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PermissionRequest {
    /// The label of the call.
    pub label: String,
    pub title: String,
    /// ACP's `toolCall`, with what the agent had said about it earlier filled in.
    pub tool_call: Value,
    pub options: Vec<PermissionOption>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PermissionOption {
    pub option_id: String,
    pub name: String,
    /// ACP has `allow_once`, `allow_always`, `reject_once` and `reject_always`.
    pub kind: String,
}

impl PermissionOption {
    pub fn allows(&self) -> bool {
        self.kind.starts_with("allow")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Permission {
    Allow,
    Deny,
    /// The option with this id.
    Select(String),
    Cancel,
}

impl Permission {
    /// Picks the option that gives this answer. Option ids differ between agents, so `Allow` and
    /// `Deny` choose by kind, and prefer "once" to "always".
    pub fn among<'a>(&self, options: &'a [PermissionOption]) -> Option<&'a PermissionOption> {
        let kinds = match self {
            Self::Allow => ["allow_once", "allow_always"],
            Self::Deny => ["reject_once", "reject_always"],
            Self::Select(id) => return options.iter().find(|option| option.option_id == *id),
            Self::Cancel => return None,
        };
        kinds.iter().find_map(|kind| options.iter().find(|option| option.kind == *kind))
    }
}

/// An agent asks a person to fill in a form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Elicitation {
    /// The label of the call.
    pub label: String,
    pub message: String,
    /// The JSON Schema of a flat object.
    pub schema: Value,
}

/// Where an answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AnswerChannel {
    /// The user's configuration, or a fixed answer to every request.
    Policy,
    Environment,
    Terminal,
    /// `agentprism answer`, or a flag.
    Command,
    /// A form in an MCP host.
    Elicitation,
    /// The MCP tool, so the answer may have come from a model.
    Tool,
    /// The monitor, in a browser.
    Ui,
    /// The monitor, shown inside an MCP host. Only that host stops a model from calling the
    /// monitor's tools.
    App,
    Library,
    /// There was nobody to ask, so the request was denied.
    Nobody,
}

/// Answers the requests of one run.
#[async_trait]
pub trait PermissionResolver: Send + Sync {
    async fn resolve(&self, request: &PermissionRequest) -> Permission;

    fn channel(&self) -> AnswerChannel {
        AnswerChannel::Library
    }

    /// Whether this resolver can fill in forms. Agents are offered forms only if it can, because an
    /// agent that is offered them will use them.
    fn takes_forms(&self) -> bool {
        false
    }

    /// The values of the form's fields, or nothing to decline.
    async fn elicit(&self, _request: &Elicitation) -> Option<Map<String, Value>> {
        None
    }
}

/// A fixed answer.
#[async_trait]
impl PermissionResolver for Permission {
    async fn resolve(&self, _request: &PermissionRequest) -> Permission {
        self.clone()
    }

    fn channel(&self) -> AnswerChannel {
        AnswerChannel::Policy
    }
}

/// Leaves every request waiting, for another process to answer.
pub struct Unattended;

#[async_trait]
impl PermissionResolver for Unattended {
    async fn resolve(&self, _request: &PermissionRequest) -> Permission {
        std::future::pending().await
    }
}

/// Denies every request, which then counts as a failure of its run.
pub struct NobodyToAsk;

#[async_trait]
impl PermissionResolver for NobodyToAsk {
    async fn resolve(&self, _request: &PermissionRequest) -> Permission {
        Permission::Deny
    }

    fn channel(&self) -> AnswerChannel {
        AnswerChannel::Nobody
    }
}

/// A tool's input and the changes that the agent shows, or else the files that it names.
fn input_of(tool_call: &Value) -> Option<Value> {
    let is_empty = |value: &Value| [json!(null), json!({}), json!([])].contains(value);
    let field = |name| tool_call.get(name).filter(|value| !is_empty(value));
    match (field("rawInput"), field("content")) {
        (Some(input), Some(content)) => Some(json!({"rawInput": input, "content": content})),
        (input, content) => input.or(content).or(field("locations")).cloned(),
    }
}

impl PermissionRequest {
    pub fn input(&self) -> Option<Value> {
        input_of(&self.tool_call)
    }
}

impl ShownRequest {
    pub fn input(&self) -> Option<Value> {
        input_of(&self.tool_call)
    }
}

/// A permission request that waits for its answer. Its secrets are hidden, and it is truncated only
/// if it is huge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PendingPermission {
    pub permission_id: String,
    pub call_index: CallIndex,
    pub label: String,
    pub backend_id: String,
    pub requested_at: Timestamp,
    pub title: String,
    pub request: ShownRequest,
    pub request_truncated: bool,
    pub request_redacted: bool,
}

impl PendingPermission {
    /// A warning for the person who decides, if part of the request is not shown. The hidden part
    /// could do anything.
    pub fn caveat(&self) -> Option<&'static str> {
        match (self.request_redacted, self.request_truncated) {
            (true, _) => Some("A credential in this request is hidden."),
            (_, true) => Some("The request is longer than this."),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShownRequest {
    pub tool_call: Value,
    pub options: Vec<PermissionOption>,
}
