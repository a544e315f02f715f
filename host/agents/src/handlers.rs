//! What a program that embeds the agents may do for them: read and write files, and run commands.
//!
//! With no handlers, agents use their own tools. A handler confines what it is asked for itself.

use std::path::PathBuf;
use std::sync::Arc;

use agent_client_protocol::v1::schema::{
    CreateTerminalRequest, CreateTerminalResponse, KillTerminalRequest, KillTerminalResponse,
    ReadTextFileRequest, ReadTextFileResponse, ReleaseTerminalRequest, ReleaseTerminalResponse,
    TerminalOutputRequest, TerminalOutputResponse, WaitForTerminalExitRequest,
    WaitForTerminalExitResponse, WriteTextFileRequest, WriteTextFileResponse,
};
use agent_client_protocol::{Error, Result};
use agentprism_core::RunId;
use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// Exactly what is here is advertised to agents.
#[derive(Clone, Default)]
pub struct Handlers {
    pub reader: Option<Arc<dyn FileReader>>,
    pub writer: Option<Arc<dyn FileWriter>>,
    pub terminals: Option<Arc<dyn Terminals>>,
    /// The program can run an agent's login command in a terminal.
    pub terminal_login: bool,
    /// The program can log an agent in to a model gateway.
    pub gateway_login: bool,
}

/// The session that a request is for.
#[derive(Clone, Debug, Default)]
pub struct SessionContext {
    pub backend: String,
    pub label: String,
    pub cwd: PathBuf,
    pub run: Option<RunId>,
}

#[async_trait]
pub trait FileReader: Send + Sync {
    async fn read(
        &self,
        request: ReadTextFileRequest,
        session: &SessionContext,
    ) -> Result<ReadTextFileResponse>;
}

#[async_trait]
pub trait FileWriter: Send + Sync {
    async fn write(
        &self,
        request: WriteTextFileRequest,
        session: &SessionContext,
    ) -> Result<WriteTextFileResponse>;
}

#[async_trait]
pub trait Terminals: Send + Sync {
    async fn create(
        &self,
        request: CreateTerminalRequest,
        session: &SessionContext,
    ) -> Result<CreateTerminalResponse>;
    async fn output(
        &self,
        request: TerminalOutputRequest,
        session: &SessionContext,
    ) -> Result<TerminalOutputResponse>;
    async fn wait(
        &self,
        request: WaitForTerminalExitRequest,
        session: &SessionContext,
    ) -> Result<WaitForTerminalExitResponse>;
    async fn kill(
        &self,
        request: KillTerminalRequest,
        session: &SessionContext,
    ) -> Result<KillTerminalResponse>;
    async fn release(
        &self,
        request: ReleaseTerminalRequest,
        session: &SessionContext,
    ) -> Result<ReleaseTerminalResponse>;
}

impl Handlers {
    /// The `clientCapabilities` of `initialize`: the plugin's, except for what the host decides.
    pub(crate) fn advertise(&self, mut plugins: Map<String, Value>, takes_forms: bool) -> Value {
        let (reads, writes) = (self.reader.is_some(), self.writer.is_some());
        let auth =
            json!({"terminal": self.terminal_login, "_meta": {"gateway": self.gateway_login}});
        for (name, is_offered, value) in [
            ("fs", reads || writes, json!({"readTextFile": reads, "writeTextFile": writes})),
            ("terminal", self.terminals.is_some(), json!(true)),
            ("auth", self.terminal_login || self.gateway_login, auth),
            ("elicitation", takes_forms, json!({"form": {}})),
        ] {
            plugins.shift_remove(name);
            if is_offered {
                plugins.insert(name.to_owned(), value);
            }
        }
        plugins.into()
    }

    pub(crate) async fn handle(
        &self,
        method: &str,
        params: Value,
        session: &SessionContext,
    ) -> Result<Value> {
        match (method, &self.reader, &self.writer, &self.terminals) {
            ("fs/read_text_file", Some(files), _, _) => {
                reply(files.read(parse(params)?, session).await)
            }
            ("fs/write_text_file", _, Some(files), _) => {
                reply(files.write(parse(params)?, session).await)
            }
            ("terminal/create", _, _, Some(t)) => reply(t.create(parse(params)?, session).await),
            ("terminal/output", _, _, Some(t)) => reply(t.output(parse(params)?, session).await),
            ("terminal/wait_for_exit", _, _, Some(t)) => {
                reply(t.wait(parse(params)?, session).await)
            }
            ("terminal/kill", _, _, Some(t)) => reply(t.kill(parse(params)?, session).await),
            ("terminal/release", _, _, Some(t)) => reply(t.release(parse(params)?, session).await),
            _ => Err(Error::method_not_found()),
        }
    }
}

fn parse<T: DeserializeOwned>(params: Value) -> Result<T> {
    serde_json::from_value(params).map_err(|error| Error::invalid_params().data(error.to_string()))
}

fn reply(response: Result<impl Serialize>) -> Result<Value> {
    serde_json::to_value(response?).map_err(Error::into_internal_error)
}
