//! Serves the page to a browser, on loopback, for those who have the token.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use agentprism_core::access::{self, Gate, Refusal};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{self, Path, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use tokio::net::TcpListener;

use crate::requests::Request;
use crate::{Monitor, PAGE};

pub struct Listener {
    /// The page's address, including the token.
    pub url: String,
    socket: TcpListener,
    router: Router,
}

impl Listener {
    /// Port 0 takes a free one.
    pub async fn bind(monitor: Monitor, port: u16) -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let (address, token) = (socket.local_addr()?, access::new_token());
        let router = Router::new()
            .route("/", get(page))
            .route("/api/{name}", post(api))
            .with_state(Arc::new(monitor))
            .layer(from_fn_with_state(Arc::new(Gate::new(address, &token, Vec::new())), admit));
        Ok(Self { url: format!("http://{address}/?{}", access::query(&token)), socket, router })
    }

    pub async fn serve(self) -> io::Result<()> {
        axum::serve(self.socket, self.router).await
    }
}

async fn admit(State(gate): State<Arc<Gate>>, request: extract::Request, next: Next) -> Response {
    let header = |name: &str| Some(request.headers().get(name)?.to_str().unwrap_or_default());
    let mut response = match gate.check(header, request.uri().query()) {
        Ok(()) => next.run(request).await,
        Err(Refusal::Host | Refusal::Origin) => {
            (StatusCode::FORBIDDEN, "The Host and the Origin must be loopback names.")
                .into_response()
        }
        Err(Refusal::Token) => {
            let advice =
                "The token is missing or wrong. Open the address that `agentprism ui` printed.";
            (StatusCode::UNAUTHORIZED, advice).into_response()
        }
    };
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Serves the page with a policy that lets only its own script run, and connect only to this
/// listener.
async fn page() -> impl IntoResponse {
    let nonce = access::new_token();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let page = PAGE.replacen("<script", &format!("<script nonce=\"{nonce}\""), 1);
    ([(header::CONTENT_SECURITY_POLICY, policy)], Html(page))
}

async fn api(
    State(monitor): State<Arc<Monitor>>,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<Response, (StatusCode, String)> {
    let refused = |problem| (StatusCode::BAD_REQUEST, problem);
    let arguments = serde_json::from_slice(&body)
        .map_err(|error| refused(format!("The body is not JSON: {error}")))?;
    let request = Request::parse(&name, arguments)
        .ok_or((StatusCode::NOT_FOUND, "There is no such request.".to_owned()))?;
    let reply = monitor.respond(request.map_err(refused)?).await.map_err(refused)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], serde_json::json!(reply).to_string())
        .into_response())
}
