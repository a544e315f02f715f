//! The MCP tool that takes a structured answer, for agents with no channel of their own.
//!
//! One listener on loopback serves every session, each under a token that is part of its URL. The
//! tool checks its input at once, so that the model can correct it within the same turn.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use agentprism_core::agent::McpServer;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::backend::Answer;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::{OnceCell, watch};

use crate::backend::Backend;
use crate::schema::{Schema, Verdict};
use crate::transport::Supervision;

pub const NAME: &str = "StructuredOutput";
const SERVER_NAME: &str = "structured_output";
const DESCRIPTION: &str = "Gives your final answer. Call it once, when the task is done.";
/// Invalid inputs for one answer.
const MOST_MISSES: usize = 15;

/// By the path of each one's URL.
type Services = Arc<Mutex<HashMap<String, StreamableHttpService<Handler, NeverSessionManager>>>>;

#[derive(Default)]
pub struct Listener {
    port: OnceCell<u16>,
    services: Services,
}

impl Listener {
    async fn port(&self, supervision: &Supervision) -> std::io::Result<u16> {
        let listen = || async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let port = listener.local_addr()?.port();
            let router = axum::Router::new().fallback(route).with_state(self.services.clone());
            supervision.spawn_until_stopped(async { drop(axum::serve(listener, router).await) });
            Ok(port)
        };
        self.port.get_or_try_init(listen).await.copied()
    }
}

async fn route(State(services): State<Services>, request: Request) -> Response {
    let service = services.lock().get(request.uri().path()).cloned();
    match service {
        Some(service) => service.handle(request).await.into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

/// One session's tool. Dropping it revokes its token.
pub struct OutputTool {
    pub server: McpServer,
    path: String,
    services: Services,
    received: watch::Sender<Received>,
}

#[derive(Clone, Default)]
pub struct Received {
    /// JSON: the last valid input, or else the last one.
    pub input: String,
    is_valid: bool,
    /// How many inputs were invalid, and what was wrong with the last.
    pub count: usize,
    pub problem: String,
}

impl OutputTool {
    pub async fn serve(
        backend: &Arc<Backend>,
        schema: Arc<Schema>,
        others: &[McpServer],
    ) -> Result<Self, WorkflowError> {
        let shared = &backend.shared;
        let port = shared.listener.port(&shared.supervision).await.map_err(|error| {
            WorkflowError::fatal(ErrorCode::Unknown, format!("cannot listen on loopback: {error}"))
        })?;
        let host = format!("{}:{port}", Ipv4Addr::LOCALHOST);
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_allowed_hosts([host.clone()])
            .enforce_origin_validation()
            .with_max_request_body_bytes(shared.config.limits.message_bytes.get());
        let received = watch::Sender::default();
        let handler = Handler { backend: backend.clone(), schema, received: received.clone() };
        let service =
            StreamableHttpService::new(move || Ok(handler.clone()), Arc::default(), config);
        let (path, services) =
            (format!("/{}", uuid::Uuid::new_v4().simple()), shared.listener.services.clone());
        services.lock().insert(path.clone(), service);

        let mut names = std::iter::once(SERVER_NAME.to_owned())
            .chain((2..).map(|n| format!("{SERVER_NAME}_{n}")));
        let name = names.find(|name| others.iter().all(|other| other.name() != name));
        let server = McpServer::http(name.unwrap_or_default(), format!("http://{host}{path}"));
        Ok(Self { server, path, services, received })
    }

    /// The forms that agents name it in.
    pub fn names(&self) -> Vec<String> {
        let server = self.server.name();
        vec![
            format!("mcp__{server}__{NAME}"),
            format!("{server}_{NAME}"),
            format!("{server}: {NAME}"),
        ]
    }

    /// Before each new task.
    pub fn reset(&self) {
        self.received.send_replace(Received::default());
    }

    /// The turn's input, and whether it is valid.
    pub fn take(&self) -> (Option<String>, bool) {
        let mut taken = Default::default();
        self.received.send_modify(|received| {
            let input = std::mem::take(&mut received.input);
            taken = (
                Some(input).filter(|input| !input.is_empty()),
                std::mem::take(&mut received.is_valid),
            );
        });
        taken
    }

    /// Returns if the agent keeps missing the schema.
    pub async fn exhausted(&self) -> Received {
        let mut received = self.received.subscribe();
        let exhausted = received.wait_for(|seen| seen.count >= MOST_MISSES && !seen.is_valid).await;
        exhausted.map(|seen| seen.clone()).unwrap_or_default()
    }
}

impl Drop for OutputTool {
    fn drop(&mut self) {
        self.services.lock().remove(&self.path);
    }
}

#[derive(Clone)]
struct Handler {
    backend: Arc<Backend>,
    schema: Arc<Schema>,
    received: watch::Sender<Received>,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("agentprism", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _request: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        // Agents ask no reviewer, human or model, about a tool that changes nothing.
        let tool = Tool::new(NAME, DESCRIPTION, self.schema.as_object.clone());
        Ok(ListToolsResult::with_all_items(vec![
            tool.annotate(ToolAnnotations::new().read_only(true)),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != NAME {
            return Err(ErrorData::invalid_params(format!("the only tool is {NAME}"), None));
        }
        let input = Value::Object(request.arguments.unwrap_or_default()).to_string();
        let input = self.backend.credentials.secrets.hide(input);
        let answer = Answer { text: String::new(), value: Some(input.clone()) };
        let problem = match self.backend.shared.checker.check(&self.schema, &answer).await {
            Ok(Verdict::Valid(_)) => {
                self.received.send_modify(|seen| (seen.input, seen.is_valid) = (input, true));
                let reply = ContentBlock::text("The answer is recorded. End your turn.");
                return Ok(CallToolResult::success(vec![reply]).into());
            }
            Ok(Verdict::Invalid(problem)) => problem,
            Err(error) => format!("- {error}"),
        };
        let reply = format!(
            "The answer does not match the schema:\n{problem}\nCorrect it, and call again."
        );
        self.received.send_modify(|seen| {
            if !seen.is_valid {
                *seen = Received { input, is_valid: false, count: seen.count + 1, problem };
            }
        });
        Ok(CallToolResult::error(vec![ContentBlock::text(reply)]).into())
    }
}
