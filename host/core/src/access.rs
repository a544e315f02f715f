//! Who may use one of our HTTP listeners.

use std::fs::{OpenOptions, Permissions};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::text::without_bom;

const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

pub struct Gate {
    address: SocketAddr,
    /// The token's SHA-256. Comparing digests keeps the comparison's timing from revealing the
    /// token.
    token: [u8; 32],
    /// The origins that are allowed in addition to pages served from loopback.
    origins: Vec<String>,
}

pub enum Refusal {
    Host,
    Origin,
    Token,
}

impl Gate {
    pub fn new(address: SocketAddr, token: &str, origins: Vec<String>) -> Self {
        Self { address, token: Sha256::digest(token).into(), origins }
    }

    /// `header` looks up a request's header by its name.
    pub fn check<'a>(
        &self,
        header: impl Fn(&str) -> Option<&'a str>,
        query: Option<&str>,
    ) -> Result<(), Refusal> {
        if !self.is_named_by(&header("host").unwrap_or_default().to_lowercase()) {
            return Err(Refusal::Host);
        }
        if header("origin").is_some_and(|origin| !self.allows(origin)) {
            return Err(Refusal::Origin);
        }
        let bearer = header("authorization").and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let in_query = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes())
            .find_map(|(name, value)| (name == "token").then_some(value));
        let mut given =
            bearer.map(|(_, token)| token.trim()).into_iter().chain(in_query.as_deref());
        if given.any(|token| Sha256::digest(token) == self.token) {
            Ok(())
        } else {
            Err(Refusal::Token)
        }
    }

    /// Whether a `Host` header names this listener. A listener that is not on loopback accepts any
    /// host, because it cannot know which names resolve to it.
    fn is_named_by(&self, host: &str) -> bool {
        let port = self.address.port();
        !self.address.ip().is_loopback()
            || host == self.address.to_string()
            || LOOPBACK_NAMES.iter().any(|name| host == format!("{name}:{port}"))
    }

    fn allows(&self, origin: &str) -> bool {
        let is_local = |url: url::Url| {
            url.scheme() == "http"
                && url.host_str().is_some_and(|host| LOOPBACK_NAMES.contains(&host))
        };
        origin.parse().is_ok_and(is_local) || self.origins.iter().any(|allowed| allowed == origin)
    }
}

pub fn new_token() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Reads the token from a file. If the file is missing or blank, this writes a new token to it and
/// makes it readable only by its owner.
pub fn token_in(path: &Path) -> io::Result<String> {
    let saved = if path.try_exists()? { std::fs::read_to_string(path)? } else { String::new() };
    let mut token = without_bom(&saved).trim().to_owned();
    if token.is_empty() {
        token = new_token();
        let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        if file.metadata()?.is_file() {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        file.write_all(token.as_bytes())?;
    }
    Ok(token)
}

/// The query that gives a token to a listener.
pub fn query(token: &str) -> String {
    url::form_urlencoded::Serializer::new(String::new()).append_pair("token", token).finish()
}
