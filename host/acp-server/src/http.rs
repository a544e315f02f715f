//! Streamable HTTP and WebSocket, for those who have the token.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use agent_client_protocol::{
    self as acp, Agent, Channel, Client, ConnectTo, ErrorCode, TransportFrame,
};
use agent_client_protocol_http::{AcpHttpServer, ServerOptions};
use agentprism_core::access::{Gate, Refusal};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::Proxy;
use crate::connection::{self, MOST_WAITING_MESSAGES, NOT_INITIALIZED};
use crate::message::{error, response};
use crate::watchdog::{CONNECTION_ID, Watchdog};

pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
    site: Arc<Site>,
}

struct Site {
    proxy: Proxy,
    gate: Gate,
    /// With no `/` at its end.
    path: String,
    /// The endpoints, each with its own connections, by the backend that the URL's path names.
    endpoints: Mutex<HashMap<Option<String>, Watchdog>>,
    closed: CancellationToken,
}

struct Connection {
    proxy: Proxy,
    site_closed: CancellationToken,
}

impl Listener {
    pub async fn bind(
        proxy: Proxy,
        host: &str,
        port: u16,
        path: &str,
        token: &str,
    ) -> io::Result<Self> {
        let socket = TcpListener::bind((host, port)).await?;
        let (address, path) = (socket.local_addr()?, path.trim_end_matches('/').to_owned());
        let site = Site {
            proxy,
            gate: Gate::new(address, token, Vec::new()),
            path,
            endpoints: Mutex::default(),
            closed: CancellationToken::new(),
        };
        Ok(Self { address, socket, site: Arc::new(site) })
    }

    /// Drop this before shutting the service down, so that the agents' exits are not logged as faults.
    pub async fn serve(self) -> io::Result<()> {
        let _open = self.site.closed.clone().drop_guard();
        axum::serve(self.socket, Router::new().fallback(route).with_state(self.site)).await
    }
}

fn refuse(status: StatusCode, code: ErrorCode, problem: impl Into<String>) -> Response {
    let body = response(&Value::Null, Err(error(code, problem)));
    (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

async fn route(State(site): State<Arc<Site>>, mut request: Request) -> Response {
    let forbid = |problem| refuse(StatusCode::FORBIDDEN, ErrorCode::INVALID_REQUEST, problem);
    let headers = request.headers();
    match site
        .gate
        .check(|name| Some(headers.get(name)?.to_str().unwrap_or_default()), request.uri().query())
    {
        Err(Refusal::Host) => return forbid("the Host must be a loopback name, with this port"),
        Err(Refusal::Origin) => return forbid("a web page may not connect"),
        Err(Refusal::Token) => {
            let problem = "the token is missing or wrong. Send `Authorization: Bearer TOKEN`, or `?token=TOKEN`";
            let refusal = refuse(StatusCode::UNAUTHORIZED, ErrorCode::AUTH_REQUIRED, problem);
            return ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
        }
        Ok(()) => {}
    }
    let Some(endpoint) = site.endpoint(request.uri().path()) else {
        let problem = format!("ACP is at {0}, and at {0}/backends/NAME", site.path);
        return refuse(StatusCode::NOT_FOUND, ErrorCode::INVALID_REQUEST, problem);
    };
    let is_first = request.method() == Method::POST && !headers.contains_key(CONNECTION_ID);
    *request.uri_mut() = Uri::from_static("/");
    match endpoint.handle(request).await {
        refused if is_first && refused.status() == StatusCode::BAD_REQUEST => {
            let problem =
                format!("{NOT_INITIALIZED}, and each later one needs the header Acp-Connection-Id");
            refuse(StatusCode::BAD_REQUEST, ErrorCode::INVALID_REQUEST, problem)
        }
        other => other,
    }
}

impl Site {
    /// The endpoint for a URL's path. An unknown backend gets a temporary endpoint, which refuses
    /// `initialize` with an error that lists the known backends.
    fn endpoint(&self, path: &str) -> Option<Watchdog> {
        let name = match path.strip_prefix(&self.path)?.trim_end_matches('/') {
            "" => None,
            rest => Some(rest.strip_prefix("/backends/")?.to_lowercase()),
        };
        // With `--backend`, no path may lead to a different backend.
        if name
            .as_ref()
            .zip(self.proxy.backend.as_ref())
            .is_some_and(|(named, fixed)| named != fixed)
        {
            return None;
        }
        let proxy =
            Proxy { backend: name.clone().or(self.proxy.backend.clone()), ..self.proxy.clone() };
        let closed = self.closed.clone();
        let make = move || {
            let connect = move || Connection { proxy: proxy.clone(), site_closed: closed.clone() };
            let options = ServerOptions::default().with_path("/").with_health_endpoint(false);
            Watchdog::new(AcpHttpServer::new(connect).with_options(options).into_router())
        };
        let mut endpoints = self.endpoints.lock();
        let is_unknown = |name: &String| self.proxy.find_backend(name).is_err();
        if !endpoints.contains_key(&name) && name.as_ref().is_some_and(is_unknown) {
            return Some(make());
        }
        Some(endpoints.entry(name).or_insert_with(make).clone())
    }
}

impl ConnectTo<Client> for Connection {
    async fn connect_to(self, transport: impl ConnectTo<Agent>) -> acp::Result<()> {
        let Self { proxy, site_closed } = self;
        let (Channel { rx, tx, .. }, driver) = transport.into_channel_and_future();
        let incoming = rx.map(|frame| frame.to_json().map_err(|cause| cause.message));
        let (client, mut outgoing) = mpsc::channel::<String>(MOST_WAITING_MESSAGES);
        let write = async move {
            while let Some(line) = outgoing.recv().await
                && tx.unbounded_send(TransportFrame::parse_json(&line)).is_ok()
            {}
        };
        let driven = futures::future::OptionFuture::from(driver);
        let (served, (), driven) =
            tokio::join!(connection::serve(proxy, incoming, client), write, driven);
        if let Err(why) = served
            && !site_closed.is_cancelled()
        {
            tracing::warn!("a connection was closed: {why}");
        }
        driven.unwrap_or(Ok(()))
    }
}
