//! Sends HTTP requests, through the user's proxy and with the system's certificates.

use std::path::Path;
use std::time::Duration;

use agentprism_core::config::{Environment, is_private};
use agentprism_process::confine::Proxies;
use agentprism_sandbox::tool::{HttpRequest, HttpResponse};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use url::Url;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOST_REDIRECTS: usize = 10;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A resolver that rejects a host name which leads to this machine or to a private network.
#[derive(Debug)]
struct PublicOnly;

impl Resolver for PublicOnly {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let found = DefaultResolver::default().resolve(uri, config, timeout)?;
        match found.iter().find(|address| is_private(address.ip())) {
            Some(address) => Err(ureq::Error::Other(PrivateAddress(address.ip()).into())),
            None => Ok(found),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it leads to the private address {0}, which a `*` does not cover")]
pub struct PrivateAddress(std::net::IpAddr);

/// Sends one request, without following redirects.
pub fn send(
    url: &Url,
    request: HttpRequest,
    may_be_private: bool,
    most_bytes: usize,
    environment: &Environment,
) -> Result<HttpResponse, Failure> {
    let proxy = Proxies::of(environment).for_url(url)?.map(ureq::Proxy::new).transpose()?;
    let checks_address = !may_be_private && proxy.is_none();
    let config = ureq::Agent::config_builder()
        .max_redirects(0)
        .http_status_as_error(false)
        .proxy(proxy)
        .tls_config(TlsConfig::builder().root_certs(roots(url, environment)).build())
        .timeout_global(Some(TIME_LIMIT))
        .build();
    let client = match checks_address {
        true => ureq::Agent::with_parts(config, DefaultConnector::default(), PublicOnly),
        false => config.new_agent(),
    };
    let head = ureq::http::Request::builder().method(&*request.method).uri(url.as_str());
    let head =
        request.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
    let response = match request.body {
        body if body.is_empty() => client.run(head.body(())?),
        body => client.run(head.body(body)?),
    };
    let mut response = response.map_err(|error| match error {
        ureq::Error::Other(own) => own,
        error => error.into(),
    })?;
    let headers = response.headers().iter().map(|(name, value)| {
        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    });
    Ok(HttpResponse {
        status: response.status().as_u16(),
        headers: headers.collect(),
        body: response.body_mut().with_config().limit(most_bytes as u64).read_to_vec()?,
    })
}

/// Fetches a URL. Redirects are followed here one at a time, because each may need a different
/// proxy.
pub fn download(
    mut url: Url,
    most_bytes: usize,
    environment: &Environment,
) -> Result<Vec<u8>, Failure> {
    for _ in 0..=MOST_REDIRECTS {
        let (headers, body) = Default::default();
        let request = HttpRequest { method: "GET".to_owned(), url: url.to_string(), headers, body };
        let reply = send(&url, request, true, most_bytes, environment)?;
        match (reply.status, reply.headers.iter().find(|(name, _)| name == "location")) {
            (200, _) => return Ok(reply.body),
            (300..400, Some((_, next))) => url = url.join(next)?,
            (status, _) => return Err(format!("the server answered {status}").into()),
        }
    }
    Err(format!("it has more than {MOST_REDIRECTS} redirects").into())
}

/// The root certificates: the system's, and any that the user's variables name. If there are none,
/// Mozilla's are used.
fn roots(url: &Url, environment: &Environment) -> RootCerts {
    if url.scheme() != "https" {
        return RootCerts::WebPki;
    }
    let named = |name| environment.get(name).map(Path::new);
    let all = [
        rustls_native_certs::load_native_certs(),
        rustls_native_certs::load_certs_from_paths(named("SSL_CERT_FILE"), named("SSL_CERT_DIR")),
        rustls_native_certs::load_certs_from_paths(named("NODE_EXTRA_CA_CERTS"), None),
    ];
    let all = all.iter().flat_map(|found| &found.certs);
    let all: Vec<_> = all.map(|der| Certificate::from_der(der).to_owned()).collect();
    if all.is_empty() { RootCerts::WebPki } else { all.into() }
}
