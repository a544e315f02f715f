//! The traits through which a program answers questions. Implement each method as an `async fn`.
//!
//! A future is dropped when its question is withdrawn, as when its run pauses. An `Arc` of an
//! implementation implements the trait too, so one value can be given for several hooks.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::{agent, approval, checkpoint};
use agentprism_service::embedding::{Handler, SessionContext};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::convert::convert;

/// Adapts an implementation of one of this crate's traits to the host's matching trait.
pub(crate) struct Hook<T>(pub T);

/// Answers what agents ask in the middle of a turn. A [`Permission`] is itself a resolver, which
/// always gives that answer.
pub trait PermissionResolver: Send + Sync + 'static {
    /// Decides whether an agent may use a tool.
    fn resolve(&self, request: PermissionRequest) -> impl Future<Output = Permission> + Send;

    /// Whether agents are told that they can ask a person to fill in forms.
    fn takes_forms(&self) -> bool {
        false
    }

    /// The values of a form's fields, or nothing to decline it.
    fn fill_form(&self, _form: Form) -> impl Future<Output = Option<Map<String, Value>>> + Send {
        async { None }
    }
}

/// An agent asks before it uses a tool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PermissionRequest {
    /// The label of its call or session.
    pub label: String,
    /// The agent's description of this use of the tool.
    pub title: String,
    /// ACP's `toolCall`, with its `kind` and `rawInput`.
    pub tool_call: Value,
    /// What the agent offers.
    pub options: Vec<PermissionOption>,
}

impl PermissionRequest {
    /// For testing a [`PermissionResolver`]. Its other fields are empty, and can be set.
    pub fn new(title: impl Into<String>, tool_call: Value) -> Self {
        Self { label: String::new(), title: title.into(), tool_call, options: Vec::new() }
    }
}

/// One answer that an agent offers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PermissionOption {
    /// For [`Permission::Select`].
    pub id: String,
    /// For a person to read.
    pub name: String,
    /// `allow_once`, `allow_always`, `reject_once` or `reject_always`.
    pub kind: String,
}

impl PermissionOption {
    /// For testing a [`PermissionResolver`].
    pub fn new(id: impl Into<String>, name: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), kind: kind.into() }
    }

    pub(crate) fn of(option: agent::PermissionOption) -> Self {
        Self::new(option.option_id, option.name, option.kind)
    }
}

/// The answer to a [`PermissionRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// The narrowest option that allows it.
    Allow,
    /// The narrowest option that refuses it.
    Deny,
    /// The option with this id.
    Select(String),
    /// Cancels the request, choosing no option.
    Cancel,
}

impl Permission {
    pub(crate) fn for_host(self) -> agent::Permission {
        match self {
            Self::Allow => agent::Permission::Allow,
            Self::Deny => agent::Permission::Deny,
            Self::Select(id) => agent::Permission::Select(id),
            Self::Cancel => agent::Permission::Cancel,
        }
    }
}

impl PermissionResolver for Permission {
    async fn resolve(&self, _request: PermissionRequest) -> Permission {
        self.clone()
    }
}

/// An agent's question for a person.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Form {
    /// The label of its call or session.
    pub label: String,
    /// The question.
    pub message: String,
    /// The JSON Schema of its fields.
    pub schema: Value,
}

impl Form {
    /// For testing a [`PermissionResolver`]. Its other fields are empty, and can be set.
    pub fn new(message: impl Into<String>, schema: Value) -> Self {
        Self { label: String::new(), message: message.into(), schema }
    }
}

#[async_trait]
impl<T: PermissionResolver> agent::PermissionResolver for Hook<T> {
    async fn resolve(&self, request: &agent::PermissionRequest) -> agent::Permission {
        let agent::PermissionRequest { label, title, tool_call, options } = request.clone();
        let options = options.into_iter().map(PermissionOption::of).collect();
        self.0.resolve(PermissionRequest { label, title, tool_call, options }).await.for_host()
    }

    fn takes_forms(&self) -> bool {
        self.0.takes_forms()
    }

    async fn elicit(&self, request: &agent::Elicitation) -> Option<Map<String, Value>> {
        let agent::Elicitation { label, message, schema } = request.clone();
        self.0.fill_form(Form { label, message, schema }).await
    }
}

/// Answers a script's `checkpoint()`.
pub trait CheckpointHandler: Send + Sync + 'static {
    /// Returns the answer, which is final. Returning `None` puts the question off, and pauses the
    /// run.
    fn answer(&self, checkpoint: Checkpoint) -> impl Future<Output = Option<Value>> + Send;
}

/// A script's question for a person.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The question.
    pub prompt: String,
    /// The name by which it can be answered in advance.
    pub label: Option<String>,
    /// The kind of answer that it takes. `false` declines any kind.
    pub kind: CheckpointKind,
    /// The choices of a `Select`.
    #[serde(default)]
    pub choices: Vec<String>,
    /// What the script suggests.
    pub default: Option<Value>,
}

impl Checkpoint {
    /// For testing a [`CheckpointHandler`]. Its other fields are empty, and can be set.
    pub fn new(prompt: impl Into<String>, kind: CheckpointKind) -> Self {
        Self { prompt: prompt.into(), label: None, kind, choices: Vec::new(), default: None }
    }
}

/// What a [`Checkpoint`] takes for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CheckpointKind {
    /// `true` or `false`.
    Confirm,
    /// A string.
    Input,
    /// One of its choices.
    Select,
}

#[async_trait]
impl<T: CheckpointHandler> checkpoint::CheckpointHandler for Hook<T> {
    async fn ask(&self, asked: &checkpoint::Checkpoint) -> Option<Value> {
        self.0.answer(convert(asked).ok()?).await
    }
}

/// Decides on a backend, an MCP server or a privileged `_meta` key that a script asks for.
pub trait Approver: Send + Sync + 'static {
    /// An approval holds for that run, resumes included.
    fn approves(&self, terms: Terms) -> impl Future<Output = bool> + Send;
}

/// What a script asks for.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Terms {
    /// A hash of the rest, which the policy's `approved` can list.
    pub id: String,
    /// What it is, such as `backend "browser"`.
    pub subject: String,
    /// Its command and permissions, a line each.
    pub details: Vec<String>,
}

impl Terms {
    /// For testing an [`Approver`]. Its other fields are empty, and can be set.
    pub fn new(subject: impl Into<String>) -> Self {
        Self { id: String::new(), subject: subject.into(), details: Vec::new() }
    }
}

#[async_trait]
impl<T: Approver> approval::Approver for Hook<T> {
    async fn approves(&self, terms: &approval::Terms) -> bool {
        let approval::Terms { id, subject, details } = terms.clone();
        self.0.approves(Terms { id, subject, details }).await
    }
}

/// Reads or writes files, or runs commands, for agents. A handler acts with your program's rights
/// and nothing checks the requests for it, so it must enforce its own limits.
pub trait RequestHandler: Send + Sync + 'static {
    /// Returns the method's ACP result, or an error for the agent to read.
    fn handle(&self, request: ClientRequest) -> impl Future<Output = Result<Value, String>> + Send;
}

/// An agent's request to its ACP client.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientRequest {
    /// Such as `fs/read_text_file`.
    pub method: String,
    /// As the agent sent them. They fit ACP's schema for the method.
    pub params: Value,
    /// The label of its call or session.
    pub label: String,
    /// The name of its backend.
    pub backend: String,
    /// The folder that its session works in.
    pub cwd: PathBuf,
    /// The run that it works for, if any.
    pub run_id: Option<String>,
}

impl ClientRequest {
    /// For testing a [`RequestHandler`]. Its other fields are empty, and can be set.
    pub fn new(method: impl Into<String>, params: Value) -> Self {
        Self {
            method: method.into(),
            params,
            label: String::new(),
            backend: String::new(),
            cwd: PathBuf::new(),
            run_id: None,
        }
    }
}

#[async_trait]
impl<T: RequestHandler> Handler for Hook<T> {
    async fn handle(
        &self,
        method: &str,
        params: Value,
        session: &SessionContext,
    ) -> Result<Value, String> {
        let SessionContext { backend, label, cwd, run } = session.clone();
        let run_id = run.map(|id| id.to_string());
        self.0
            .handle(ClientRequest {
                method: method.to_owned(),
                params,
                label,
                backend,
                cwd,
                run_id,
            })
            .await
    }
}

impl<T: PermissionResolver> PermissionResolver for Arc<T> {
    fn resolve(&self, request: PermissionRequest) -> impl Future<Output = Permission> + Send {
        T::resolve(self, request)
    }

    fn takes_forms(&self) -> bool {
        T::takes_forms(self)
    }

    fn fill_form(&self, form: Form) -> impl Future<Output = Option<Map<String, Value>>> + Send {
        T::fill_form(self, form)
    }
}

impl<T: CheckpointHandler> CheckpointHandler for Arc<T> {
    fn answer(&self, checkpoint: Checkpoint) -> impl Future<Output = Option<Value>> + Send {
        T::answer(self, checkpoint)
    }
}

impl<T: Approver> Approver for Arc<T> {
    fn approves(&self, terms: Terms) -> impl Future<Output = bool> + Send {
        T::approves(self, terms)
    }
}

impl<T: RequestHandler> RequestHandler for Arc<T> {
    fn handle(&self, request: ClientRequest) -> impl Future<Output = Result<Value, String>> + Send {
        T::handle(self, request)
    }
}
