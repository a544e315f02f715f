//! MCP in the daemon: on its socket, and over Streamable HTTP on loopback for those who have the
//! token.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use agentprism_core::access::{Gate, Refusal};
use agentprism_daemon::{Connection, McpEndpoint};
use agentprism_service::Service;
use async_trait::async_trait;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use tokio::io::BufReader;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::peer::Peer;
use crate::server::{Door, Server};

/// Binding is retried this many times, to give a retiring daemon time to release the port.
const MOST_BIND_TRIES: u32 = 10;
const BIND_INTERVAL: Duration = Duration::from_millis(20);

pub struct DaemonEndpoint {
    site: Arc<Site>,
}

struct Site {
    port: u16,
    gate: Gate,
    door: Arc<Door>,
    mcp: StreamableHttpService<Server, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
    was_used: AtomicBool,
    closed: CancellationToken,
}

#[async_trait]
impl McpEndpoint for DaemonEndpoint {
    async fn listen(
        service: Arc<Service>,
        calls: TaskTracker,
        port: u16,
        token: &str,
    ) -> io::Result<Self> {
        let door = Arc::new(Door { service, folder: None, tickets: Default::default(), calls });
        let listener = bind(port).await?;
        let (config, mut sessions) = (door.service.config(), LocalSessionManager::default());
        sessions.session_config.keep_alive = Some(Duration::from_millis(config.daemon.session_ms));
        // Turn off rmcp's host and origin checks, because `Site::check` has already made ours.
        let settings = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .disable_allowed_origins()
            .with_max_request_body_bytes(config.limits.message_bytes.get());
        let (sessions, served) = (Arc::new(sessions), door.clone());
        let server = move || Ok(Server::new(served.clone(), CancellationToken::new()));
        let site = Arc::new(Site {
            port: listener.local_addr()?.port(),
            gate: Gate::new(listener.local_addr()?, token, config.daemon.allowed_origins.clone()),
            door,
            mcp: StreamableHttpService::new(server, sessions.clone(), settings),
            sessions,
            was_used: AtomicBool::new(false),
            closed: CancellationToken::new(),
        });
        let router = axum::Router::new().fallback(route).with_state(site.clone());
        // Closing stops only the listener. Open connections continue, so that their calls finish.
        tokio::spawn(
            site.closed.clone().run_until_cancelled_owned(
                axum::serve(listener, router.into_make_service_with_connect_info::<Peer>())
                    .into_future(),
            ),
        );
        Ok(Self { site })
    }

    async fn serve_socket(&self, service: Arc<Service>, connection: Connection) -> io::Result<()> {
        let door = Door::local(service, self.site.door.calls.clone());
        let (input, output) = tokio::io::split(connection);
        crate::serve(door, BufReader::new(input), output).await.map_err(io::Error::other)
    }

    fn http_port(&self) -> u16 {
        self.site.port
    }

    async fn http_sessions(&self) -> usize {
        self.site.sessions.sessions.read().await.len()
    }

    fn was_http_used(&self) -> bool {
        self.site.was_used.swap(false, Ordering::Relaxed)
    }

    fn close_http(&self) {
        self.site.closed.cancel();
    }
}

async fn bind(port: u16) -> io::Result<TcpListener> {
    for _ in 0..MOST_BIND_TRIES {
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Ok(listener) => return Ok(listener),
            Err(_) => tokio::time::sleep(BIND_INTERVAL).await,
        }
    }
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await
}

async fn route(State(site): State<Arc<Site>>, request: Request) -> Response {
    if let Err(refusal) = site.check(&request) {
        return refusal.into_response();
    }
    let is_new = !request.headers().contains_key("mcp-session-id");
    match request.uri().path() {
        _ if is_new && site.closed.is_cancelled() => (
            StatusCode::SERVICE_UNAVAILABLE,
            [(header::CONNECTION, "close")],
            "A newer daemon has taken over. Connect again.",
        )
            .into_response(),
        "/mcp" => {
            site.was_used.store(true, Ordering::Relaxed);
            site.mcp.handle(request).await.into_response()
        }
        "/healthz" => {
            let health = json!({
                "name": "agentprism-daemon",
                "version": env!("CARGO_PKG_VERSION"),
                "pid": std::process::id(),
                "port": site.port,
                "activeRuns": site.door.service.active_runs(),
            });
            ([(header::CONTENT_TYPE, "application/json")], health.to_string()).into_response()
        }
        _ => (StatusCode::NOT_FOUND, "MCP is at /mcp.").into_response(),
    }
}

impl Site {
    fn check(&self, request: &Request) -> Result<(), (StatusCode, &'static str)> {
        let header = |name: &str| Some(request.headers().get(name)?.to_str().unwrap_or_default());
        self.gate.check(header, request.uri().query()).map_err(|refusal| match refusal {
            Refusal::Host => {
                (StatusCode::FORBIDDEN, "The Host must be a loopback name, with this port.")
            }
            Refusal::Origin => {
                (StatusCode::FORBIDDEN, "This Origin is not in daemon.allowed_origins.")
            }
            Refusal::Token => (
                StatusCode::UNAUTHORIZED,
                "The token is missing or wrong. `agentprism daemon url` gives it.",
            ),
        })
    }
}
