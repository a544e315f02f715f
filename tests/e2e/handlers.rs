//! The files and terminals that a program may serve to its agents.

use std::sync::Arc;

use agent_client_protocol::v1::schema::*;
use agent_client_protocol::{Error, Result};
use agentprism_agents::handlers::{FileReader, Handlers, SessionContext, Terminals};
use agentprism_core::agent::{Opening, SessionHost};
use async_trait::async_trait;
use serde_json::{Value, json};

use crate::support::{Observer, World};

struct Echo;

#[async_trait]
impl FileReader for Echo {
    async fn read(
        &self,
        request: ReadTextFileRequest,
        session: &SessionContext,
    ) -> Result<ReadTextFileResponse> {
        Ok(ReadTextFileResponse::new(format!("{} for {}", request.path.display(), session.label)))
    }
}

#[async_trait]
impl Terminals for Echo {
    async fn create(
        &self,
        request: CreateTerminalRequest,
        _: &SessionContext,
    ) -> Result<CreateTerminalResponse> {
        Ok(CreateTerminalResponse::new(request.command))
    }

    async fn output(
        &self,
        _: TerminalOutputRequest,
        session: &SessionContext,
    ) -> Result<TerminalOutputResponse> {
        Ok(TerminalOutputResponse::new(&session.backend, false))
    }

    async fn wait(
        &self,
        _: WaitForTerminalExitRequest,
        _: &SessionContext,
    ) -> Result<WaitForTerminalExitResponse> {
        Ok(WaitForTerminalExitResponse::new(TerminalExitStatus::new().exit_code(3)))
    }

    async fn kill(
        &self,
        _: KillTerminalRequest,
        _: &SessionContext,
    ) -> Result<KillTerminalResponse> {
        Err(Error::internal_error())
    }

    async fn release(
        &self,
        _: ReleaseTerminalRequest,
        _: &SessionContext,
    ) -> Result<ReleaseTerminalResponse> {
        Ok(ReleaseTerminalResponse::new())
    }
}

#[tokio::test]
async fn exactly_the_handlers_that_are_given_are_advertised_and_served() {
    let world = World::new();
    let handlers = Handlers {
        reader: Some(Arc::new(Echo)),
        terminals: Some(Arc::new(Echo)),
        ..Handlers::default()
    };
    let agents = world.agents(handlers);
    let session = agents.open(world.setup("test"), Opening::Fresh, Observer::new()).await.unwrap();
    let terminal = json!({"terminalId": "ls"});
    for (method, params, expected) in [
        ("fs/read_text_file", json!({"path": "/a"}), json!({"content": "/a for held"})),
        ("fs/read_text_file", json!({}), json!(-32602)),
        ("fs/write_text_file", json!({"path": "/a", "content": ""}), json!(-32601)),
        ("terminal/create", json!({"command": "ls"}), terminal.clone()),
        ("terminal/output", terminal.clone(), json!({"output": "test", "truncated": false})),
        ("terminal/wait_for_exit", terminal.clone(), json!({"exitCode": 3})),
        ("terminal/kill", terminal.clone(), json!(-32603)),
        ("terminal/release", terminal.clone(), json!({})),
    ] {
        let said =
            session.prompt(&format!("@request {method} {params}").as_str().into()).await.unwrap();
        assert_eq!(said.as_str().unwrap().parse::<Value>().unwrap(), expected, "{method}");
    }
    let advertised = &world.received("initialize")[0]["params"]["clientCapabilities"];
    assert_eq!(advertised["fs"], json!({"readTextFile": true, "writeTextFile": false}));
    assert_eq!((&advertised["terminal"], &advertised["auth"]), (&json!(true), &Value::Null));
    agents.shutdown().await;
}
