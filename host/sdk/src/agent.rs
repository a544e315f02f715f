//! One agent, asked outside any workflow.

use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{
    self, AgentCall, CallError, CallObserver, Opening, SessionRef, Setup,
};
use agentprism_core::run::TokenUsage;
use async_trait::async_trait;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Client, Error, ErrorKind, Result, Session};

const MOST_WARNINGS: usize = 100;

/// A backend, a model and their settings. It can be asked any number of times, also at once.
///
/// `T` is the type of its answers. A setting that is not valid is an error when it is used.
#[must_use]
pub struct Agent<T = String> {
    client: Client,
    spec: String,
    setup: Result<Setup>,
    answer: PhantomData<fn() -> T>,
}

/// How hard a model thinks. Each backend takes its nearest level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// The least.
    Low,
    /// More.
    Medium,
    /// Much.
    High,
    /// Between `High` and `Max`.
    ExtraHigh,
    /// The most.
    Max,
}

/// What an agent is told. Text converts to one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Prompt {
    text: String,
    images: Vec<Value>,
    meta: Map<String, Value>,
}

/// An agent's answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply<T> {
    /// Its text, or its checked value.
    pub value: T,
    /// Of this answer alone.
    pub usage: Usage,
    /// The session that gave it, which the agent may be able to reopen.
    pub session_id: Option<String>,
    /// What went amiss on the way, such as a permission that was denied.
    pub warnings: Vec<String>,
}

/// Tokens and money, as agents report them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Usage {
    /// Tokens read, apart from cached ones.
    pub input: u64,
    /// Tokens written.
    pub output: u64,
    /// Tokens read from the cache.
    pub cache_read: u64,
    /// Tokens put in the cache.
    pub cache_write: u64,
    /// All tokens.
    pub total: u64,
    /// In US dollars. It is 0 if the agent reports none.
    pub cost: f64,
}

impl Usage {
    /// For a runner of your own to report.
    pub fn new(input: u64, output: u64, cost: f64) -> Self {
        Self { input, output, cost, total: input.saturating_add(output), ..Self::default() }
    }

    pub(crate) fn of(
        TokenUsage { input, output, total, cost, cache_read, cache_write }: TokenUsage,
    ) -> Self {
        Self { input, output, cache_read, cache_write, total, cost }
    }
}

impl Prompt {
    /// With text alone.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), images: Vec::new(), meta: Map::new() }
    }

    /// Adds an image, such as `image/png`.
    pub fn image(mut self, mime_type: &str, base64: &str) -> Self {
        self.images.push(json!({"mimeType": mime_type, "data": base64}));
        self
    }

    /// Sets a key of the ACP prompt's `_meta`.
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.meta.insert(key.into(), value.into());
        self
    }

    pub(crate) fn checked(self) -> Result<agent::Prompt> {
        if self.text.trim().is_empty() {
            return Err(Error::invalid("the prompt is blank"));
        }
        Ok(agent::Prompt {
            text: self.text,
            images: parse("an image", self.images.into())?,
            meta: self.meta,
        })
    }
}

impl<S: Into<String>> From<S> for Prompt {
    fn from(text: S) -> Self {
        Self::new(text)
    }
}

fn parse<T: DeserializeOwned>(what: &str, value: Value) -> Result<T> {
    serde_json::from_value(value).map_err(|cause| Error::invalid(format!("{what}: {cause}")))
}

fn millis(limit: Duration) -> Option<NonZeroU64> {
    NonZeroU64::new(limit.as_millis().clamp(1, u64::MAX.into()) as u64)
}

impl Agent {
    pub(crate) fn new(client: Client, spec: String) -> Self {
        let setup = Setup { label: "agent".to_owned(), is_trusted: true, ..Setup::default() };
        Self { client, spec, setup: Ok(setup), answer: PhantomData }
    }
}

impl<T> Clone for Agent<T> {
    fn clone(&self) -> Self {
        Self {
            client: self.client.clone(),
            spec: self.spec.clone(),
            setup: self.setup.clone(),
            answer: PhantomData,
        }
    }
}

impl<T> Agent<T> {
    fn checking(self, change: impl FnOnce(&mut Setup) -> Result<()>) -> Self {
        Self { setup: self.setup.and_then(|mut setup| change(&mut setup).map(|()| setup)), ..self }
    }

    fn with(mut self, change: impl FnOnce(&mut Setup)) -> Self {
        let _ = self.setup.as_mut().map(change);
        self
    }

    fn with_schema<U>(self, schema: Value) -> Agent<U> {
        let Self { client, spec, setup, .. } =
            self.with(|setup| setup.schema = serde_json::value::to_raw_value(&schema).ok());
        Agent { client, spec, setup, answer: PhantomData }
    }

    /// Has it answer with a `U`. An answer that does not fit `U`'s schema is sent back for repair.
    pub fn returning<U: JsonSchema + DeserializeOwned>(self) -> Agent<U> {
        self.with_schema(schemars::schema_for!(U).to_value())
    }

    /// Has it answer with a value that fits this JSON Schema.
    pub fn schema(self, schema: Value) -> Agent<Value> {
        self.with_schema(schema)
    }

    /// Names it in events and in requests for permission, and titles its sessions.
    pub fn label(self, label: impl Into<String>) -> Self {
        self.with(|setup| setup.label = label.into())
    }

    /// The folder that it works in, and whose policy applies. By default, the client's.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|setup| setup.cwd = folder.into())
    }

    /// One of the agent's own modes, such as `plan`.
    pub fn mode(self, mode: impl Into<String>) -> Self {
        self.with(|setup| setup.mode = Some(mode.into()))
    }

    /// How hard its model thinks.
    pub fn effort(self, effort: Effort) -> Self {
        let effort = match effort {
            Effort::Low => agent::Effort::Low,
            Effort::Medium => agent::Effort::Medium,
            Effort::High => agent::Effort::High,
            Effort::ExtraHigh => agent::Effort::Xhigh,
            Effort::Max => agent::Effort::Max,
        };
        self.with(|setup| setup.effort = Some(effort))
    }

    /// Sets one of the agent's own options, to a string or a boolean.
    pub fn config_option(self, id: &str, value: impl Into<Value>) -> Self {
        let value = parse(&format!("the option \"{id}\""), value.into());
        self.checking(|setup| {
            value.map(|value| drop(setup.config_options.insert(id.to_owned(), value)))
        })
    }

    /// Adds to the agent's own instructions.
    pub fn instructions(self, text: impl Into<String>) -> Self {
        self.with(|setup| setup.developer_instructions = Some(text.into()))
    }

    /// Replaces the agent's own instructions, if its backend can.
    pub fn base_instructions(self, text: impl Into<String>) -> Self {
        self.with(|setup| setup.base_instructions = Some(text.into()))
    }

    /// Gives it an MCP server, in ACP's JSON: `name` and `command`, or `name`, `type` and `url`.
    pub fn mcp_server(self, server: Value) -> Self {
        self.checking(|setup| match parse("an MCP server", server)? {
            agent::McpServer::Stdio { permissions: Some(_), .. } => Err(Error::invalid(
                "only a script's MCP server is confined, so this one takes no `permissions`",
            )),
            server => {
                setup.mcp_servers.push(server);
                Ok(())
            }
        })
    }

    /// Sets a key of the ACP session's `_meta`.
    pub fn meta(self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.with(|setup| drop(setup.meta.insert(key.into(), value.into())))
    }

    /// The longest that one answer may take.
    pub fn timeout(self, limit: Duration) -> Self {
        self.with(|setup| setup.timeout_ms = millis(limit))
    }

    /// The longest that it may be silent, outside tool calls and waits for an answer.
    pub fn stall_timeout(self, limit: Duration) -> Self {
        self.with(|setup| setup.stall_ms = millis(limit))
    }
}

impl<T: DeserializeOwned> Agent<T> {
    /// Asks it in a new session. Dropping the future cancels the turn.
    ///
    /// Nothing is stored. For a result that survives a crash, use a [`Workflow`](crate::Workflow).
    pub async fn ask(&self, prompt: impl Into<Prompt>) -> Result<Reply<T>> {
        let (setup, prompt) = (self.setup.clone()?, prompt.into().checked()?);
        let call = AgentCall { setup, prompt, preamble: Vec::new(), routing: Default::default() };
        let tally = Tally::new(&self.client);
        tally.reply(self.client.service.ask(&self.spec, call, tally.clone()).await)
    }

    /// Opens a session for many turns, on an agent process of its own.
    pub async fn session(&self) -> Result<Session<T>> {
        self.open(Opening::Fresh).await
    }

    /// Reopens a stored session.
    pub async fn resume_session(&self, id: &str) -> Result<Session<T>> {
        self.open(Opening::Resume(id.to_owned())).await
    }

    /// Reopens a stored session, and has the agent replay its history for [`Session::last_answer`].
    pub async fn load_session(&self, id: &str) -> Result<Session<T>> {
        self.open(Opening::Load(id.to_owned())).await
    }

    /// Opens a new session, with a copy of a stored one's history.
    pub async fn fork_session(&self, id: &str) -> Result<Session<T>> {
        self.open(Opening::Fork(id.to_owned())).await
    }

    async fn open(&self, opening: Opening) -> Result<Session<T>> {
        let tally = Tally::new(&self.client);
        let held =
            self.client.service.hold(&self.spec, self.setup.clone()?, opening, tally.clone()).await;
        Ok(Session {
            held: held.map_err(Error::of_call)?,
            tally,
            _client: self.client.clone(),
            answer: PhantomData,
        })
    }
}

/// Gathers what goes into a reply.
pub(crate) struct Tally {
    permissions: Arc<dyn agent::PermissionResolver>,
    session_id: Mutex<Option<String>>,
    since_reply: Mutex<(TokenUsage, Vec<String>)>,
}

impl Tally {
    fn new(client: &Client) -> Arc<Self> {
        let (session_id, since_reply) = Default::default();
        Arc::new(Self { permissions: client.permissions.clone(), session_id, since_reply })
    }

    pub(crate) fn reply<T: DeserializeOwned>(
        &self,
        answer: Result<Value, CallError>,
    ) -> Result<Reply<T>> {
        let (usage, warnings) = std::mem::take(&mut *self.since_reply.lock());
        let (usage, session_id) = (Usage::of(usage), self.session_id.lock().clone());
        match answer.map_err(Error::of_call).and_then(|value| typed(&value)) {
            Ok(value) => Ok(Reply { value, usage, session_id, warnings }),
            Err(mut error) => {
                error.spent = Some(Box::new((usage, session_id)));
                Err(error)
            }
        }
    }
}

/// The error holds the value, since it has been paid for.
pub(crate) fn typed<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|cause| {
        Error::new(
            ErrorKind::Schema,
            format!("the value is no {}: {cause}. It is {value}", std::any::type_name::<T>()),
        )
    })
}

#[async_trait]
impl CallObserver for Tally {
    async fn begin(&self, session: SessionRef, _continued: bool) {
        *self.session_id.lock() = Some(session.id);
    }

    fn used(&self, usage: TokenUsage, _session: Option<SessionRef>) {
        self.since_reply.lock().0 += usage;
    }

    fn warn(&self, message: &str) {
        let warnings = &mut self.since_reply.lock().1;
        if warnings.len() < MOST_WARNINGS {
            warnings.push(message.to_owned());
        }
    }

    async fn back_off(&self, delay: Duration) {
        tokio::time::sleep(delay).await;
    }

    fn resolver(&self) -> &dyn agent::PermissionResolver {
        &*self.permissions
    }
}
