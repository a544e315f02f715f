//! One agent, asked outside any workflow.

use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use agentprism_core::agent::{self, Opening, Setup, ToolNames, TurnRequest};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::convert::parse;
use crate::reply::Tally;
use crate::{Client, Error, Prompt, Reply, Result, Session};

/// A backend, a model and their settings. An agent can be asked any number of times, even
/// concurrently.
///
/// `T` is the type of its answers. An invalid setting gives its error when the agent is asked or a
/// session is opened.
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
    /// The lowest level.
    Low,
    /// Between `Low` and `High`.
    Medium,
    /// Between `Medium` and `ExtraHigh`.
    High,
    /// Between `High` and `Max`.
    ExtraHigh,
    /// The highest level.
    Max,
}

fn millis(limit: Duration) -> Option<NonZeroU64> {
    NonZeroU64::new(limit.as_millis().clamp(1, u64::MAX.into()) as u64)
}

impl Agent {
    pub(crate) fn new(client: Client, spec: String) -> Self {
        let setup = Setup { label: "agent".to_owned(), ..Setup::default() };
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

    /// Has the agent answer with a `U`. An answer that does not fit `U`'s schema is sent back for
    /// repair.
    pub fn returning<U: JsonSchema + DeserializeOwned>(self) -> Agent<U> {
        self.with_schema(schemars::schema_for!(U).to_value())
    }

    /// Has the agent answer with a value that fits this JSON Schema.
    pub fn schema(self, schema: Value) -> Agent<Value> {
        self.with_schema(schema)
    }

    /// Names the agent in events and in requests for permission, and titles its sessions.
    pub fn label(self, label: impl Into<String>) -> Self {
        self.with(|setup| setup.label = label.into())
    }

    /// The folder that the agent works in, and whose policy applies. The default is the client's
    /// folder.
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

    /// Gives the agent an MCP server, in ACP's JSON: `name` and `command`, or `name`, `type` and
    /// `url`.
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

    /// Keeps the agent from changing any file, whatever the resolver allows. A backend that cannot
    /// enforce this refuses the call.
    pub fn read_only(self) -> Self {
        self.with(|setup| setup.limits.read_only = true)
    }

    /// Takes all other tools away from the agent, as a script's option `tools` does.
    pub fn tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let names = ToolNames::Listed(names.into_iter().map(Into::into).collect());
        self.with(|setup| setup.limits.tools = names.into_allowed())
    }

    /// Takes these tools away from the agent, as a script's option `disallowedTools` does.
    pub fn disallowed_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let names = ToolNames::Listed(names.into_iter().map(Into::into).collect());
        self.with(|setup| setup.limits.disallowed_tools.extend(names.into_names()))
    }

    /// Allows these tools when the agent asks, and refuses a request that is clearly for another
    /// tool. Names ignore case.
    ///
    /// A request whose name or title only resembles one of these goes to the resolver, as every
    /// request does while the list is empty. To allow nothing else, set a resolver that denies.
    pub fn allowed_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|setup| setup.standing_answers.allowed.extend(names.into_iter().map(Into::into)))
    }

    /// Refuses these tools when the agent asks.
    pub fn denied_tools(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(|setup| setup.standing_answers.denied.extend(names.into_iter().map(Into::into)))
    }

    /// Sets a key of the ACP session's `_meta`.
    pub fn meta(self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.with(|setup| drop(setup.meta.insert(key.into(), value.into())))
    }

    /// The longest that one answer may take.
    pub fn timeout(self, limit: Duration) -> Self {
        self.with(|setup| setup.timeout_ms = millis(limit))
    }

    /// The longest that the agent may be silent, outside tool calls and waits for an answer.
    pub fn stall_timeout(self, limit: Duration) -> Self {
        self.with(|setup| setup.stall_ms = millis(limit))
    }
}

impl<T: DeserializeOwned> Agent<T> {
    /// Asks the agent in a new session. Dropping the future cancels the turn.
    ///
    /// Nothing is stored. For a result that survives a crash, use a [`Workflow`](crate::Workflow).
    pub async fn ask(&self, prompt: impl Into<Prompt>) -> Result<Reply<T>> {
        let (setup, prompt) = (self.setup.clone()?, prompt.into().checked()?);
        let call = TurnRequest { setup, prompt, ..TurnRequest::default() };
        let tally = Tally::new(&self.client);
        tally.reply(self.client.service.ask(&self.spec, call, tally.clone()).await)
    }

    /// Opens a session for many turns, on an agent process of its own.
    pub async fn session(&self) -> Result<Session<T>> {
        self.open(Opening::Fresh).await
    }

    /// Reopens a stored session.
    pub async fn resume_session(&self, id: &str) -> Result<Session<T>> {
        self.open(Opening::Resume(id.into())).await
    }

    /// Reopens a stored session, and has the agent replay its history for [`Session::last_answer`].
    pub async fn load_session(&self, id: &str) -> Result<Session<T>> {
        self.open(Opening::Load(id.into())).await
    }

    /// Opens a new session, with a copy of a stored one's history.
    pub async fn fork_session(&self, id: &str) -> Result<Session<T>> {
        self.open(Opening::Fork(id.into())).await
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
