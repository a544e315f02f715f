//! What the daemon needs from the MCP door, which depends on this crate and plugs in here.

use std::io;
use std::sync::Arc;

use agentprism_service::Service;
use async_trait::async_trait;
use tokio_util::task::TaskTracker;

use crate::Connection;

/// Serves MCP inside a daemon: over HTTP, and on each socket connection that asks for it.
#[async_trait]
pub trait McpEndpoint: Sized + Send + Sync + 'static {
    /// Starts to serve HTTP to those who have `token`, on `port` or else on a free one.
    /// Each tool call must be tracked in `calls`, which keeps the daemon from exiting under it.
    async fn listen(
        service: Arc<Service>,
        calls: TaskTracker,
        port: u16,
        token: &str,
    ) -> io::Result<Self>;

    /// Serves one client of the socket until it disconnects. `service` has that client's environment.
    async fn serve_socket(&self, service: Arc<Service>, connection: Connection) -> io::Result<()>;

    fn http_port(&self) -> u16;

    async fn http_sessions(&self) -> usize;

    /// Whether any HTTP request has come since this was last asked.
    fn was_http_used(&self) -> bool;

    /// Frees the port. Calls that have begun still finish.
    fn close_http(&self);
}
