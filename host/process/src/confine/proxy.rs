//! The guard's HTTP proxy, which is a confined process's only way to the hosts on its list.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::config::{HostPattern, Network, is_private};
use http_body_util::{Either, Empty, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::upgrade::Upgraded;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use url::Host;

use super::gateway::Proxies;
use super::overseer::{Report, Reporter};

const CONNECT_WAIT: Duration = Duration::from_secs(30);
/// The pause after a failed `accept`, as when the guard has no file descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Reply = Response<Either<Incoming, Full<Bytes>>>;
type Failure = Box<dyn Error + Send + Sync>;

pub struct Proxy {
    pub allowed: Network,
    /// The hosts that the user's own settings name, which may have private addresses.
    pub configured: Vec<HostPattern>,
    pub upstream: Proxies,
    pub reporter: Reporter,
}

enum Route {
    Direct(Vec<SocketAddr>),
    Through(Intercept),
    Refused(String),
}

impl Proxy {
    pub async fn serve(self, listener: TcpListener) {
        let proxy = Arc::new(self);
        loop {
            let (stream, proxy) = (accept(&listener).await, proxy.clone());
            let answer = service_fn(move |request| proxy.clone().answer(request));
            let server = hyper::server::conn::http1::Builder::new();
            tokio::spawn(server.serve_connection(TokioIo::new(stream), answer).with_upgrades());
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Infallible> {
        let Some(to) = destination(&request) else {
            return Ok(text(
                StatusCode::BAD_REQUEST,
                "this is a proxy, and the request names no host",
            ));
        };
        let is_tls = request.method() == Method::CONNECT && to.port != Some(80);
        let passed = async {
            let (stream, proxy) = match self.route(&to, is_tls).await? {
                Route::Direct(addresses) => (connect(&addresses[..]).await?, None),
                Route::Through(proxy) => {
                    let host = proxy.uri().host().unwrap_or_default().trim_matches(['[', ']']);
                    let stream = connect((host, proxy.uri().port_u16().unwrap_or(80))).await;
                    (
                        stream.map_err(|error| {
                            format!("your proxy at {host} does not answer: {error}")
                        })?,
                        Some(proxy),
                    )
                }
                Route::Refused(reason) => {
                    let reply = text(StatusCode::FORBIDDEN, &format!("{to} is denied: {reason}"));
                    self.reporter.send(Report::Refused { host: to.to_string(), reason });
                    return Ok(reply);
                }
            };
            match request.method() == Method::CONNECT {
                true => tunnel(request, stream, proxy).await,
                false => forward(request, stream, proxy).await,
            }
        };
        Ok(passed.await.unwrap_or_else(|error: Failure| {
            let problem = error.to_string();
            let reply = text(StatusCode::BAD_GATEWAY, &format!("cannot reach {to}: {problem}"));
            self.reporter.send(Report::Unreachable { host: to.to_string(), problem });
            reply
        }))
    }

    /// A name is resolved once, and only the addresses that were checked are used.
    async fn route(&self, to: &HostPattern, is_tls: bool) -> Result<Route, Failure> {
        if !self.allowed.allows(to) {
            return Ok(Route::Refused("it is not among the hosts of its `network`".to_owned()));
        }
        let (proxy, port) = (self.upstream.intercept(to, is_tls)?, to.port.unwrap_or_default());
        let found = match to.host() {
            Host::Domain(name) => lookup_host((&**name, port)).await.map(Vec::from_iter),
            Host::Ipv4(address) => Ok(vec![(*address, port).into()]),
            Host::Ipv6(address) => Ok(vec![(*address, port).into()]),
        };
        // Behind a proxy, this machine may be unable to resolve any name.
        let found = if proxy.is_some() { found.unwrap_or_default() } else { found? };
        let is_configured =
            |wanted: &HostPattern| self.configured.iter().any(|host| host.covers(wanted));
        let (open, barred): (Vec<_>, Vec<_>) = found.into_iter().partition(|address| {
            let literal = HostPattern::of_address(address.ip(), port);
            !is_private(address.ip())
                || is_configured(to)
                || is_configured(&literal)
                || self.allowed.allows(&literal)
        });
        Ok(match (barred.first(), proxy) {
            (Some(address), proxy) if open.is_empty() || proxy.is_some() => {
                Route::Refused(format!(
                    "it leads to the private address {}, which its `network` or the policy's would have to list too",
                    address.ip()
                ))
            }
            (_, Some(proxy)) => Route::Through(proxy),
            (_, None) => Route::Direct(open),
        })
    }
}

/// Leads each connection to the same address of the guard's own loopback.
pub async fn relay(listener: TcpListener, to: Vec<SocketAddr>) {
    loop {
        let (inner, to) = (accept(&listener).await, to.clone());
        tokio::spawn(async move {
            if let Ok(outer) = connect(&to[..]).await {
                join(inner, outer).await;
            }
        });
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                return stream;
            }
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn connect(to: impl tokio::net::ToSocketAddrs) -> Result<TcpStream, Failure> {
    let stream = tokio::time::timeout(CONNECT_WAIT, TcpStream::connect(to)).await??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn join(
    mut one: impl AsyncRead + AsyncWrite + Unpin,
    mut other: impl AsyncRead + AsyncWrite + Unpin,
) {
    let _ = copy_bidirectional(&mut one, &mut other).await;
}

fn destination(request: &Request<Incoming>) -> Option<HostPattern> {
    let uri = request.uri();
    let port = match uri.scheme_str() {
        None if request.method() == Method::CONNECT => uri.port_u16()?,
        Some("http") => uri.port_u16().unwrap_or(80),
        _ => return None,
    };
    Some(HostPattern::exact(Host::parse(uri.host()?).ok()?, port))
}

async fn tunnel(
    request: Request<Incoming>,
    stream: TcpStream,
    proxy: Option<Intercept>,
) -> Result<Reply, Failure> {
    let to = request.uri().clone();
    match proxy {
        Some(proxy) => {
            let far = TokioIo::new(tunnel_through(to, stream, &proxy).await?);
            tokio::spawn(join_once_upgraded(request, far))
        }
        None => tokio::spawn(join_once_upgraded(request, stream)),
    };
    Ok(Response::new(Either::Right(Full::default())))
}

async fn join_once_upgraded(request: Request<Incoming>, far: impl AsyncRead + AsyncWrite + Unpin) {
    if let Ok(near) = hyper::upgrade::on(request).await {
        join(TokioIo::new(near), far).await;
    }
}

async fn tunnel_through(
    to: Uri,
    stream: TcpStream,
    proxy: &Intercept,
) -> Result<Upgraded, Failure> {
    let request = Request::connect(to).body(Empty::<Bytes>::new())?;
    match send(request, stream, Some(proxy)).await? {
        reply if reply.status().is_success() => Ok(hyper::upgrade::on(reply).await?),
        reply => Err(format!("your proxy answered {}", reply.status()).into()),
    }
}

async fn forward(
    request: Request<Incoming>,
    stream: TcpStream,
    proxy: Option<Intercept>,
) -> Result<Reply, Failure> {
    Ok(send(request, stream, proxy.as_ref()).await?.map(Either::Left))
}

async fn send<B>(
    mut request: Request<B>,
    stream: TcpStream,
    proxy: Option<&Intercept>,
) -> Result<Response<Incoming>, Failure>
where
    B: Body<Data: Send, Error: Into<Failure>> + Send + 'static,
{
    let uri = request.uri().clone();
    let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
    let headers = request.headers_mut();
    // Another name here would choose another site at the same address.
    headers.insert(HOST, format!("{}{port}", uri.host().unwrap_or_default()).parse()?);
    headers.remove("proxy-connection");
    headers.remove(PROXY_AUTHORIZATION);
    headers
        .extend(proxy.and_then(Intercept::basic_auth).map(|it| (PROXY_AUTHORIZATION, it.clone())));
    if proxy.is_none() {
        *request.uri_mut() = uri.path_and_query().map_or("/", |path| path.as_str()).parse()?;
    }
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

fn text(status: StatusCode, message: &str) -> Reply {
    let mut reply = Response::new(Either::Right(format!("agentprism: {message}\n").into()));
    *reply.status_mut() = status;
    reply
}
