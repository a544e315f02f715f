//! The MCP servers that the host gives to agents. One listener on loopback serves every session,
//! each under a token that is part of its URL.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use agentprism_core::agent::McpServer;
use agentprism_core::{ErrorCode, WorkflowError};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::ServerHandler;
use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::net::TcpListener;
use tokio::sync::OnceCell;

use crate::transport::Supervision;

type Service = Box<dyn Fn(Request) -> BoxFuture<'static, Response> + Send>;
/// The MCP services, by the path of their URLs.
type Services = Arc<Mutex<HashMap<String, Service>>>;

pub struct Listener {
    supervision: Supervision,
    most_request_bytes: usize,
    port: OnceCell<u16>,
    services: Services,
}

/// One session's server. Dropping it revokes its token.
pub struct Served {
    pub server: McpServer,
    path: String,
    services: Services,
}

impl Listener {
    /// Makes a listener, which binds its port on first use.
    pub fn new(supervision: Supervision, most_request_bytes: usize) -> Self {
        Self { supervision, most_request_bytes, port: OnceCell::new(), services: Arc::default() }
    }

    pub async fn port(&self) -> Result<u16, WorkflowError> {
        let listen = || async {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let port = listener.local_addr()?.port();
            let router = axum::Router::new().fallback(route).with_state(self.services.clone());
            self.supervision
                .spawn_until_stopped(async { drop(axum::serve(listener, router).await) });
            Ok(port)
        };
        self.port.get_or_try_init(listen).await.copied().map_err(|error: std::io::Error| {
            WorkflowError::fatal(ErrorCode::Unknown, format!("cannot listen on loopback: {error}"))
        })
    }

    /// Serves `handler` under a new token. If one of the `others` already has `name`, a number is
    /// appended.
    pub async fn serve(
        &self,
        name: &str,
        handler: impl ServerHandler + Clone,
        others: &[McpServer],
    ) -> Result<Served, WorkflowError> {
        let host = format!("{}:{}", Ipv4Addr::LOCALHOST, self.port().await?);
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_allowed_hosts([host.clone()])
            .enforce_origin_validation()
            .with_max_request_body_bytes(self.most_request_bytes);
        let sessions = Arc::<NeverSessionManager>::default();
        let service = StreamableHttpService::new(move || Ok(handler.clone()), sessions, config);
        let handle = move |request: Request| {
            let service = service.clone();
            async move { service.handle(request).await.into_response() }.boxed()
        };
        let (path, services) =
            (format!("/{}", uuid::Uuid::new_v4().simple()), self.services.clone());
        services.lock().insert(path.clone(), Box::new(handle));

        let mut names =
            std::iter::once(name.to_owned()).chain((2..).map(|n| format!("{name}_{n}")));
        let name = names.find(|name| others.iter().all(|other| other.name() != name));
        let server = McpServer::http(name.unwrap_or_default(), format!("http://{host}{path}"));
        Ok(Served { server, path, services })
    }
}

async fn route(State(services): State<Services>, request: Request) -> Response {
    let response = services.lock().get(request.uri().path()).map(|service| service(request));
    match response {
        Some(response) => response.await,
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

pub fn server_info() -> ServerConfig {
    ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
        .with_server_info(Implementation::new("agentprism", env!("CARGO_PKG_VERSION")))
}

impl Served {
    /// The names by which different agents refer to one of this server's tools.
    pub fn names_of(&self, tool: &str) -> [String; 4] {
        let server = self.server.name();
        [
            format!("mcp__{server}__{tool}"),
            format!("{server}_{tool}"),
            format!("{server}-{tool}"),
            format!("{server}: {tool}"),
        ]
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.services.lock().remove(&self.path);
    }
}
