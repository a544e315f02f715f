//! What a program that embeds the agents may do for them: read and write files, and run commands.
//!
//! With no handlers, agents use their own tools. The host does not confine a handler, so each must
//! check the requests that it gets.

use std::path::PathBuf;
use std::sync::Arc;

use agent_client_protocol::v1::schema::{
    CreateTerminalRequest, KillTerminalRequest, ReadTextFileRequest, ReleaseTerminalRequest,
    TerminalOutputRequest, WaitForTerminalExitRequest, WriteTextFileRequest,
};
use agent_client_protocol::{Error, ErrorCode};
use agentprism_core::RunId;
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// The embedding program's handlers. Agents are told of exactly the capabilities that are set here.
#[derive(Clone, Default)]
pub struct Handlers {
    pub reader: Option<Arc<dyn Handler>>,
    pub writer: Option<Arc<dyn Handler>>,
    pub terminals: Option<Arc<dyn Handler>>,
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
pub trait Handler: Send + Sync {
    /// Handles one request, with params and a result as ACP defines them. The text of an error is
    /// sent to the agent.
    async fn handle(
        &self,
        method: &str,
        params: Value,
        session: &SessionContext,
    ) -> Result<Value, String>;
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
        // With this flag, an agent gives its whole login command, and not only the arguments.
        if self.terminal_login
            && let Some(meta) = plugins.entry("_meta").or_insert(json!({})).as_object_mut()
        {
            meta.insert("terminal-auth".to_owned(), true.into());
        }
        plugins.into()
    }

    pub(crate) async fn handle(
        &self,
        method: &str,
        params: Value,
        session: &SessionContext,
    ) -> Result<Value, Error> {
        let (handler, check): (_, Check) = match method {
            "fs/read_text_file" => (&self.reader, check::<ReadTextFileRequest>),
            "fs/write_text_file" => (&self.writer, check::<WriteTextFileRequest>),
            "terminal/create" => (&self.terminals, check::<CreateTerminalRequest>),
            "terminal/output" => (&self.terminals, check::<TerminalOutputRequest>),
            "terminal/wait_for_exit" => (&self.terminals, check::<WaitForTerminalExitRequest>),
            "terminal/kill" => (&self.terminals, check::<KillTerminalRequest>),
            "terminal/release" => (&self.terminals, check::<ReleaseTerminalRequest>),
            _ => return Err(Error::method_not_found()),
        };
        let handler = handler.as_ref().ok_or_else(Error::method_not_found)?;
        check(&params)?;
        let handled = handler.handle(method, params, session).await;
        handled.map_err(|problem| Error::new(ErrorCode::INTERNAL_ERROR, problem))
    }
}

type Check = fn(&Value) -> Result<(), Error>;

fn check<T: DeserializeOwned>(params: &Value) -> Result<(), Error> {
    T::deserialize(params)
        .map(drop)
        .map_err(|error| Error::invalid_params().data(error.to_string()))
}
