//! The MCP door: translates requests into operations of the service. This is not a public API.

mod app;
mod arguments;
mod channel;
mod endpoint;
mod lines;
mod peer;
mod pulse;
mod repl;
mod resources;
mod server;
mod shim;
pub mod skill;
mod subscriptions;
mod transport;
mod workflow;

use std::sync::Arc;

use agentprism_service::Service;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use tokio::io::{AsyncBufRead, AsyncWrite, BufReader};
use tokio_util::sync::CancellationToken;

pub use crate::endpoint::DaemonEndpoint;
use crate::server::{Door, Server};
pub use crate::shim::relay;
use crate::transport::LineTransport;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("the MCP handshake failed: {0}")]
    Handshake(Box<ServerInitializeError>),
    #[error("the MCP connection failed: {0}")]
    Connection(#[from] tokio::task::JoinError),
}

/// Serves one client on stdin and stdout, until it closes stdin. Its runs go on.
pub async fn serve_stdio(service: Arc<Service>) -> Result<(), ServeError> {
    serve(
        Door::local(service, Default::default()),
        BufReader::new(tokio::io::stdin()),
        tokio::io::stdout(),
    )
    .await
}

async fn serve(
    door: Arc<Door>,
    input: impl AsyncBufRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> Result<(), ServeError> {
    let (gone, most_bytes) =
        (CancellationToken::new(), door.service.config().limits.message_bytes.get());
    let transport = LineTransport::new(input, output, most_bytes, gone.clone());
    match Server::new(door, gone).serve(transport).await {
        Ok(running) => Ok(running.waiting().await.map(drop)?),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(ServeError::Handshake(error.into())),
    }
}
