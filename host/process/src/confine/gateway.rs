//! The user's own way to the network: a proxy, and the certificates of a private authority.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use agentprism_core::approval::Decision;
use agentprism_core::config::{Config, Environment, HostPattern, Network};
use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use serde::{Deserialize, Serialize};
use url::Url;

use super::Extras;
use crate::Launch;

/// Where a process with a network of its own finds the guard's proxy.
pub(super) const PROXY_PORT: u16 = 31280;
/// The lower-case form of each variable counts too, and takes precedence.
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
const CERTIFICATE_VARIABLES: [&str; 8] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
];

/// The values of the variables that name a proxy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxies(BTreeMap<String, String>);

impl Proxies {
    pub fn of(environment: &Environment) -> Self {
        Self::from_lookup(|name| environment.get(name).map(ToOwned::to_owned))
    }

    fn from_lookup(get: impl Fn(&str) -> Option<OsString>) -> Self {
        let read = |name: &str| {
            let value = get(&name.to_lowercase()).or_else(|| get(name))?;
            Some((name.to_owned(), value.to_string_lossy().trim().to_owned()))
        };
        Self(
            PROXY_VARIABLES.into_iter().filter_map(read).filter(|(_, it)| !it.is_empty()).collect(),
        )
    }

    /// The settings for the guard's proxy at `port`. A process with its own network bypasses the
    /// proxy for loopback.
    pub(super) fn of_guard(port: u16, has_own_network: bool) -> Self {
        let value = |name: &str| match name {
            "NO_PROXY" if has_own_network => "127.0.0.1,localhost,::1".to_owned(),
            "NO_PROXY" => String::new(),
            _ => format!("http://127.0.0.1:{port}"),
        };
        Self(PROXY_VARIABLES.map(|name| (name.to_owned(), value(name))).into())
    }

    /// The variables in upper and in lower case, since programs differ in which they read.
    pub(super) fn variables(&self) -> Vec<(String, String)> {
        let both = |(name, value): (&String, &String)| {
            [(name.clone(), value.clone()), (name.to_lowercase(), value.clone())]
        };
        let for_node = (!self.0.is_empty()).then(|| ("NODE_USE_ENV_PROXY".into(), "1".into()));
        self.0.iter().flat_map(both).chain(for_node).collect()
    }

    fn without_passwords(mut self) -> Self {
        for value in self.0.values_mut() {
            if let Some((start, host)) = value.rsplit_once('@') {
                let scheme = start.split_once("://").map_or("http", |(scheme, _)| scheme);
                *value = format!("{scheme}://{host}");
            }
        }
        self
    }

    /// The proxy for a host, if it has one. One that cannot be used is an error, so that no request goes
    /// around it.
    pub(super) fn intercept(
        &self,
        to: &HostPattern,
        is_tls: bool,
    ) -> Result<Option<Intercept>, String> {
        let Some((name, value)) = self.named(is_tls).filter(|_| !to.is_loopback()) else {
            return Ok(None);
        };
        let uri: Uri = format!("http://{to}").parse().map_err(|_| format!("{to} is no host"))?;
        let matcher = |except: &str| Matcher::builder().all(&**value).no(except).build();
        match matcher("").intercept(&uri) {
            Some(proxy) if proxy.uri().scheme_str() == Some("http") => {
                Ok(matcher(self.0.get("NO_PROXY").map_or("", String::as_str)).intercept(&uri))
            }
            _ => {
                Err(format!("{name} names no http:// proxy, and agentprism can use no other kind"))
            }
        }
    }

    /// The address of the proxy for a request, with any login.
    pub fn for_url(&self, url: &Url) -> Result<Option<&str>, String> {
        let (to, is_tls) =
            (HostPattern::of_url(url).ok_or("it has no host")?, url.scheme() == "https");
        Ok(self.intercept(&to, is_tls)?.and(self.named(is_tls)).map(|(_, value)| &**value))
    }

    fn named(&self, is_tls: bool) -> Option<(&String, &String)> {
        let name = if is_tls { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        self.0.get_key_value(name).or(self.0.get_key_value("ALL_PROXY"))
    }
}

impl Launch {
    /// Returns the proxies that its guard must use, and the certificates that it must be able to read.
    pub(super) fn take_users_gateway(
        &mut self,
        network: &Network,
        extras: &Extras,
        config: &Config,
    ) -> Result<(Proxies, Vec<PathBuf>), Decision> {
        if network.is_closed() {
            return Ok(Default::default());
        }
        let (users, mut certificates) = (&config.environment, Vec::new());
        for name in CERTIFICATE_VARIABLES {
            if let Some(value) = users.get(name) {
                self.env.entry(name.into()).or_insert(value.to_owned());
            }
            // A script could name any file here.
            let own = self.env.get(&OsString::from(name)).filter(|_| !extras.is_scripts);
            let paths = own.map(|value| &**value).or(users.get(name)).map(std::env::split_paths);
            certificates.extend(paths.into_iter().flatten().filter(|path| path.is_absolute()));
        }
        let own = Proxies::from_lookup(|name| self.env.get(&OsString::from(name)).cloned());
        let proxies = match &extras.within {
            Some(Network::Hosts(_)) => Proxies::of_guard(PROXY_PORT, true),
            _ if own.0.is_empty() || extras.is_scripts => Proxies::of(users),
            _ => Proxies(Proxies::of(users).0.into_iter().chain(own.0.clone()).collect()),
        };
        if *network != Network::Any {
            for host in network.patterns().iter().filter(|host| !host.is_for_subdomains()) {
                proxies
                    .intercept(host, true)
                    .map_err(|why| Decision::denial("the network", why))?;
            }
            return Ok((proxies, certificates));
        }
        let shown = if extras.is_scripts { proxies.without_passwords() } else { proxies };
        for (name, value) in shown.variables() {
            if !own.0.contains_key(&name.to_uppercase()) {
                self.env.entry(name.into()).or_insert(value.into());
            }
        }
        Ok((Proxies::default(), certificates))
    }
}
