//! Tells whether an HTTP client is an agent, which may have the daemon's address among its own
//! MCP servers.

use std::net::SocketAddr;
use std::sync::Arc;

use agentprism_service::nesting;
use axum::extract::ConnectInfo;
use axum::extract::connect_info::Connected;
use axum::http::request::Parts;
use axum::serve::IncomingStream;
use tokio::net::TcpListener;
use tokio::sync::OnceCell;

use crate::server::Context;

/// The client's end of one HTTP connection. Each request on that connection carries a clone.
#[derive(Clone)]
pub struct Peer {
    address: SocketAddr,
    /// Finding this out reads the open files of every process, so only the first tool call does.
    is_agent: Arc<OnceCell<bool>>,
}

impl Connected<IncomingStream<'_, TcpListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        Self { address: *stream.remote_addr(), is_agent: Arc::default() }
    }
}

/// False for a request that did not come over HTTP.
pub async fn is_from_agent(context: &Context) -> bool {
    let peer = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get());
    let Some(ConnectInfo(Peer { address, is_agent })) = peer else { return false };
    let address = *address;
    let look_up = || async move {
        tokio::task::spawn_blocking(move || nesting::is_agents_socket(address))
            .await
            .unwrap_or(true)
    };
    *is_agent.get_or_init(look_up).await
}
