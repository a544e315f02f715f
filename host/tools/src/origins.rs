//! The origins to which a tool plugin may send requests.

use agentprism_core::approval::quoted;
use agentprism_core::config::HostPattern;
use url::Url;

pub struct WebOrigin {
    url: Url,
    /// Set if the origin has a `*`, and so stands for subdomains.
    pattern: Option<HostPattern>,
}

impl WebOrigin {
    /// Parses an origin. A pattern such as `*.example.com` may omit the scheme, which is then
    /// `https`.
    pub fn parse(given: &str) -> Result<Self, String> {
        let text =
            if given.starts_with("*.") { format!("https://{given}") } else { given.to_owned() };
        let is_bare =
            |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
        let url = Url::parse(&text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && is_bare(url));
        let origin = url.and_then(|url| {
            let host = format!("{}:{}", url.host_str()?, url.port_or_known_default()?);
            let pattern = host.contains('*').then(|| host.parse()).transpose().ok()?;
            Some(Self { url, pattern })
        });
        origin.ok_or(format!(
            "it asks for {}, which is no origin such as https://api.example.com or https://*.example.com",
            quoted(given)
        ))
    }

    pub fn of(url: Url) -> Self {
        Self { url, pattern: None }
    }

    /// Whether `url` has exactly this origin, with no wildcard. The user has seen that very name,
    /// so it is allowed to resolve to a private address.
    pub fn is_exactly(&self, url: &Url) -> bool {
        self.pattern.is_none() && self.url.origin() == url.origin()
    }

    pub fn covers(&self, url: &Url) -> bool {
        let hosts = self.pattern.as_ref().zip(HostPattern::of_url(url));
        self.is_exactly(url)
            || url.scheme() == self.url.scheme()
                && hosts.is_some_and(|(own, host)| own.covers(&host))
    }
}

impl std::fmt::Debug for WebOrigin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.url.origin().ascii_serialization().fmt(f)
    }
}
