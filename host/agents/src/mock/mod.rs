//! The agent behind `--mock`: it speaks ACP inside this process and makes its answers up.

mod answers;
mod pattern;
mod value;

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, InitializeRequest, InitializeResponse, NewSessionRequest,
    NewSessionResponse, PromptRequest, PromptResponse, SessionNotification, SessionUpdate,
    StopReason, Usage,
};
use agent_client_protocol::{self as acp, Agent, Client};

pub use self::answers::{AnswerUse, AnswersReport, MockAnswers, lay_over};
pub use self::value::from_schema as mock_value;
use crate::transport::{Endpoint, Supervision, wire};

pub const TOKENS_EACH_WAY: u64 = 500;

pub fn start(supervision: &Supervision) -> Endpoint {
    let (ours, theirs) = tokio::io::duplex(64 << 10);
    let (output, input) = tokio::io::split(theirs);
    supervision.spawn(async move {
        if let Err(error) = serve(wire::lines(input, output)).await {
            tracing::debug!("the mock agent ended with {error:?}");
        }
    });
    Endpoint::from_stream(ours)
}

async fn serve(transport: impl acp::ConnectTo<Agent>) -> acp::Result<()> {
    let mut sessions = 0u64;
    Agent
        .v1()
        .on_receive_request(
            async |request: InitializeRequest, responder, _client| {
                responder.respond(InitializeResponse::new(request.protocol_version))
            },
            acp::on_receive_request!(),
        )
        .on_receive_request(
            async move |_: NewSessionRequest, responder, _client| {
                sessions += 1;
                responder.respond(NewSessionResponse::new(format!("mock-{sessions}")))
            },
            acp::on_receive_request!(),
        )
        .on_receive_request(
            async |request: PromptRequest, responder, client: ConnectionTo<Client>| {
                let update =
                    SessionUpdate::AgentMessageChunk(ContentChunk::new(answer(&request).into()));
                client.send_notification(SessionNotification::new(request.session_id, update))?;
                let usage = Usage::new(2 * TOKENS_EACH_WAY, TOKENS_EACH_WAY, TOKENS_EACH_WAY);
                responder.respond(PromptResponse::new(StopReason::EndTurn).usage(usage))
            },
            acp::on_receive_request!(),
        )
        .connect_to(transport)
        .await
}

fn answer(request: &PromptRequest) -> String {
    if let Some(schema) = request.meta.as_ref().and_then(|meta| meta.get("outputSchema")) {
        return value::from_schema(schema).to_string();
    }
    let label = request.prompt.iter().find_map(|block| match block {
        ContentBlock::Text(text) => {
            text.text.lines().rev().find_map(|l| l.strip_prefix("Task label: "))
        }
        _ => None,
    });
    text_for(label.unwrap_or("a call"))
}

pub fn text_for(label: &str) -> String {
    format!("[dry-run] mock output for {label}")
}
