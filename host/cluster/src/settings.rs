//! Where the server and the Git remote are: from `[cluster]`, and from Temporal's own variables and
//! file.

use std::time::Duration;

use agentprism_core::config::{ClusterConfig, Config};
use temporalio_client::{ConnectionOptions, RetryOptions, TlsOptions};
use temporalio_common::envconfig::load_client_config_profile;
use url::{Host, Url};

const CONNECT_WAIT: Duration = Duration::from_secs(10);

/// This type does not derive `Debug`, because that would print the API key in `connection`.
#[derive(Clone)]
pub struct Settings {
    pub connection: ConnectionOptions,
    pub namespace: String,
    pub cluster: String,
    pub git_remote: String,
    /// How long the server or a worker may be silent.
    pub timeout: Duration,
}

impl Settings {
    pub fn read(config: &Config) -> Result<Self, String> {
        let unset = || {
            "the cluster is not set up. Add to ~/.agentprism/config.toml:\n[cluster]\naddress = \"localhost:7233\"\n\
             git_remote = \"A GIT URL THAT THIS MACHINE AND EVERY WORKER CAN PUSH TO\""
        };
        let given = config.cluster.as_ref().ok_or_else(unset)?;
        let git_remote = given.git_remote.as_ref().ok_or("[cluster] needs a `git_remote`: a Git URL that this machine and every worker can push to")?;
        let git_remote = match git_remote.strip_prefix("~/") {
            Some(path) => config.home.join(path).display().to_string(),
            None if git_remote.starts_with('/') || git_remote.contains(':') => git_remote.clone(),
            None => {
                return Err(format!(
                    "cluster.git_remote must be a URL, or a path from / or ~/, which {git_remote:?} is not"
                ));
            }
        };
        if let Ok(url) = Url::parse(&git_remote)
            && ["http", "git", "ftp"].contains(&url.scheme())
        {
            check_plaintext(&url, given, "the Git remote", "Use https:// or ssh")?;
        }

        let variables = config.environment.variables.iter().filter(|(_, value)| !value.is_empty());
        let variables = variables
            .filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_str()?.into())));
        let unusable = |error| {
            format!("Temporal's settings cannot be used: {}", crate::temporal::with_causes(&error))
        };
        let mut profile =
            load_client_config_profile(Default::default(), Some(&variables.collect()))
                .map_err(unusable)?;
        profile.address = given.address.clone().or(profile.address);
        let namespace = given.namespace.clone().or(profile.namespace.clone());
        let mut connection = ConnectionOptions::try_from(profile).map_err(unusable)?;
        match connection.target.scheme() {
            "https" => drop(connection.tls_options.get_or_insert_with(TlsOptions::default)),
            // The client would send the key in plain text.
            "http" if connection.tls_options.is_some() => {
                return Err("the address of Temporal starts with http://, though TLS or an API key is set. Leave that out, or write https://".to_owned());
            }
            "http" => check_plaintext(
                &connection.target,
                given,
                "Temporal",
                "Write the address with https://",
            )?,
            other => {
                return Err(format!(
                    "the address of Temporal cannot start with {other}://. Write HOST:PORT"
                ));
            }
        }
        connection.retry_options = RetryOptions::no_retries();
        connection.connect_timeout = Some(CONNECT_WAIT);
        // With load balancing, `localhost` would be tried at its IPv4 and IPv6 addresses in turn.
        connection.dns_load_balancing = None;
        let namespace = namespace.unwrap_or_else(|| "default".to_owned());
        Ok(Self {
            connection,
            namespace,
            cluster: given.name.clone(),
            git_remote,
            timeout: given.timeout(),
        })
    }

    pub fn address(&self) -> String {
        host_and_port(&self.connection.target)
    }

    pub fn security(&self) -> &'static str {
        if self.connection.tls_options.is_some() { "TLS" } else { "plain text" }
    }

    pub fn describe(&self) -> String {
        let security = self.security();
        format!(
            "{} ({security}), namespace {}, cluster {}",
            self.address(),
            self.namespace,
            self.cluster
        )
    }

    /// The remote's URL for messages, without the user and the password, since either may be a
    /// token.
    pub fn shown_remote(&self) -> String {
        match Url::parse(&self.git_remote) {
            Ok(url) if url.scheme().starts_with("http") => {
                format!("{}://{}{}", url.scheme(), host_and_port(&url), url.path())
            }
            _ => agentprism_core::redact::redact(&self.git_remote).into_owned(),
        }
    }
}

fn host_and_port(url: &Url) -> String {
    url[url::Position::BeforeHost..url::Position::AfterPort].to_owned()
}

fn check_plaintext(
    url: &Url,
    given: &ClusterConfig,
    what: &str,
    advice: &str,
) -> Result<(), String> {
    // The host is parsed again, because `url` leaves an IPv4 address unparsed in an unknown scheme.
    let is_loopback = match Host::parse(url.host_str().unwrap_or_default()) {
        Ok(Host::Domain(name)) => name == "localhost",
        Ok(Host::Ipv4(address)) => address.is_loopback(),
        Ok(Host::Ipv6(address)) => address.is_loopback(),
        Err(_) => false,
    };
    match is_loopback || given.accept_plaintext {
        true => Ok(()),
        false => Err(format!(
            "{what} at {} would be reached in plain text, with your prompts and code. {advice}, or set accept_plaintext = true under [cluster]",
            host_and_port(url)
        )),
    }
}
