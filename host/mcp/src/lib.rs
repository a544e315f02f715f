//! The MCP door: translates tool calls into operations of the service. This is not a public API.

mod workflow;

use std::sync::Arc;

use agentprism_service::Service;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio_util::io::InspectReader;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("the MCP handshake failed: {0}")]
    Handshake(Box<ServerInitializeError>),
    #[error("the MCP connection failed: {0}")]
    Connection(#[from] tokio::task::JoinError),
}

/// Serves one client on stdin and stdout, until it closes stdin.
pub async fn serve_stdio(service: Arc<Service>) -> Result<(), ServeError> {
    // At the end of its input, rmcp waits for the requests in flight, which would go on spending.
    let owner = service.clone();
    let stdin = InspectReader::new(tokio::io::stdin(), move |read| {
        if read.is_empty() {
            owner.interrupt();
        }
    });
    let transport = AsyncRwTransport::new_server(stdin, tokio::io::stdout())
        .with_max_line_length(service.config().limits.message_bytes.get());
    match (Server { service }).serve(transport).await {
        Ok(running) => Ok(running.waiting().await.map(drop)?),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(ServeError::Handshake(error.into())),
    }
}

struct Server {
    service: Arc<Service>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("agentprism-workflow", env!("CARGO_PKG_VERSION")))
            .with_instructions(include_str!("../text/instructions.md").trim_end())
    }

    async fn list_tools(
        &self,
        _request: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![workflow::tool()]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != workflow::NAME {
            let message =
                format!("there is no tool \"{}\". Use \"{}\"", request.name, workflow::NAME);
            return Err(ErrorData::invalid_params(message, None));
        }
        let arguments = request.arguments.unwrap_or_default();
        Ok(workflow::call(&self.service, arguments, context).await.into())
    }
}
