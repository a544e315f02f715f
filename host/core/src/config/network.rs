//! The hosts that a confined process or a tool may reach.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use serde::de::{self, SeqAccess, Visitor, value::SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use url::{Host, Url};

use crate::approval::quoted_all;

/// Written as `false`, `true` or a list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Network {
    #[default]
    None,
    Any,
    Hosts(Vec<HostPattern>),
}

/// `host` or `host:port`. A leading `*.` stands for any subdomain, and no port for any port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    host: Host,
    is_for_subdomains: bool,
    pub port: Option<u16>,
}

impl Network {
    pub fn allows(&self, wanted: &HostPattern) -> bool {
        match self {
            Self::None => false,
            Self::Any => true,
            Self::Hosts(patterns) => patterns.iter().any(|pattern| pattern.covers(wanted)),
        }
    }

    /// What both allow.
    pub fn within(self, ceiling: &Self) -> Self {
        match (self, ceiling) {
            (Self::None, _) | (_, Self::None) => Self::None,
            (own, Self::Any) => own,
            (Self::Any, _) => ceiling.clone(),
            (Self::Hosts(own), Self::Hosts(others)) => {
                let pairs = own.iter().flat_map(|one| others.iter().map(move |other| (one, other)));
                Self::Hosts(pairs.filter_map(|(one, other)| one.overlap(other)).collect())
            }
        }
    }

    pub fn patterns(&self) -> &[HostPattern] {
        match self {
            Self::Hosts(patterns) => patterns,
            Self::None | Self::Any => &[],
        }
    }

    pub fn is_closed(&self) -> bool {
        *self != Self::Any && self.patterns().is_empty()
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            _ if self.is_closed() => f.write_str("none"),
            _ => f.write_str(&quoted_all(self.patterns().iter().map(ToString::to_string))),
        }
    }
}

impl Serialize for Network {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Hosts(patterns) => patterns.serialize(serializer),
            _ => serializer.serialize_bool(*self == Self::Any),
        }
    }
}

/// Written by hand, because an untagged enum would hide the error of a bad pattern.
impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Given;

        impl<'de> Visitor<'de> for Given {
            type Value = Network;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("true, false or a list of hosts")
            }

            fn visit_bool<E: de::Error>(self, is_open: bool) -> Result<Network, E> {
                Ok(if is_open { Network::Any } else { Network::None })
            }

            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Network, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(Network::Hosts)
            }
        }
        deserializer.deserialize_any(Given)
    }
}

impl HostPattern {
    pub fn exact(host: Host, port: u16) -> Self {
        let host = match host {
            Host::Domain(name) => Host::Domain(name.trim_end_matches('.').to_owned()),
            Host::Ipv6(address) => address.to_ipv4_mapped().map_or(Host::Ipv6(address), Host::Ipv4),
            address => address,
        };
        Self { host, is_for_subdomains: false, port: Some(port) }
    }

    pub fn of_url(url: &Url) -> Option<Self> {
        Some(Self::exact(url.host()?.to_owned(), url.port_or_known_default()?))
    }

    pub fn of_address(address: IpAddr, port: u16) -> Self {
        let host = match address {
            IpAddr::V4(address) => Host::Ipv4(address),
            IpAddr::V6(address) => Host::Ipv6(address),
        };
        Self::exact(host, port)
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn is_for_subdomains(&self) -> bool {
        self.is_for_subdomains
    }

    pub fn is_address(&self) -> bool {
        self.is_loopback() || !matches!(self.host, Host::Domain(_))
    }

    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Domain(name) => name == "localhost" && !self.is_for_subdomains,
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        }
    }

    /// Whether this pattern matches every host and port that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        self.covers_host(other) && (self.port.is_none() || self.port == other.port)
    }

    fn covers_host(&self, other: &Self) -> bool {
        let is_localhost = |pattern: &Self| {
            pattern.is_loopback()
                && !matches!(pattern.host, Host::Ipv4(address) if address.octets() != [127, 0, 0, 1])
        };
        match (&self.host, &other.host) {
            (Host::Domain(parent), Host::Domain(name)) if self.is_for_subdomains => {
                name.strip_suffix(parent).is_some_and(|start| {
                    start.ends_with('.') || start.is_empty() && other.is_for_subdomains
                })
            }
            _ if is_localhost(self) => is_localhost(other),
            (own, others) => own == others && !other.is_for_subdomains,
        }
    }

    fn overlap(&self, other: &Self) -> Option<Self> {
        let narrower = [(self, other), (other, self)]
            .into_iter()
            .find_map(|(inner, outer)| outer.covers_host(inner).then_some(inner))?;
        let ports_differ = self.port.zip(other.port).is_some_and(|(one, other)| one != other);
        (!ports_differ).then(|| Self { port: self.port.or(other.port), ..narrower.clone() })
    }
}

impl std::str::FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |why: &str| {
            format!(
                "{text:?} is no host: {why}. Write it as example.com, *.example.com or example.com:443"
            )
        };
        let given = text.trim();
        if given.contains(['/', '@']) {
            return Err(bad("it may have no scheme, user, path or range of addresses"));
        }
        let (name, port) = match given.rsplit_once(':').filter(|_| !given.ends_with(']')) {
            _ if given.parse::<Ipv6Addr>().is_ok() => (&*format!("[{given}]"), None),
            Some((name, port)) => {
                let port = port.parse().ok().filter(|port| *port > 0);
                (name, Some(port.ok_or_else(|| bad("its port is not from 1 to 65535"))?))
            }
            None => (given, None),
        };
        let parent = name.strip_prefix("*.");
        let name = parent.unwrap_or(name);
        if name.contains('*') {
            return Err(bad("a `*` can only be its whole first part"));
        }
        let host = Host::parse(name).map_err(|error| bad(&error.to_string()))?;
        let is_label = |label: &str| {
            !label.is_empty()
                && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let pattern = Self { is_for_subdomains: parent.is_some(), port, ..Self::exact(host, 0) };
        match &pattern.host {
            Host::Domain(name) if !name.split('.').all(is_label) => Err(bad("it is not a name")),
            Host::Ipv4(_) | Host::Ipv6(_) if parent.is_some() => {
                Err(bad("an address has no subdomains"))
            }
            // The URL parser reads a bare number such as `8080` as an IPv4 address.
            Host::Ipv4(_) if name.parse::<IpAddr>().is_err() && !name.starts_with('[') => {
                Err(bad("it is neither a name nor a whole address"))
            }
            _ => Ok(pattern),
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_for_subdomains { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

/// Whether an address belongs to this machine or to a local network, and not to the internet.
pub fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => {
            let [first, second, ..] = address.octets();
            let is_shared = first == 100 && (64..128).contains(&second);
            address.is_loopback()
                || address.is_private()
                || address.is_link_local()
                || is_shared
                || !(1..224).contains(&first)
        }
        IpAddr::V6(address) => match address.segments() {
            // NAT64 leads to the IPv4 address in its last four bytes.
            [0x64, 0xff9b, ..] => is_private(IpAddr::V4((address.to_bits() as u32).into())),
            [first, ..] => !(0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::{HostPattern, Network, is_private};

    fn pattern(text: &str) -> HostPattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_pattern_covers_its_host_or_its_subdomains() {
        for (outer, inner, expected) in [
            ("Example.COM.", "example.com:443", true),
            ("example.com", "api.example.com:443", false),
            ("example.com:80", "example.com:443", false),
            ("*.example.com", "a.b.example.com:443", true),
            ("*.example.com", "example.com:443", false),
            ("*.example.com", "badexample.com:443", false),
            ("example.com", "*.example.com", false),
            ("bücher.example", "xn--bcher-kva.example:443", true),
            ("localhost:80", "127.0.0.1:80", true),
            ("::1", "localhost:80", true),
            ("127.0.0.1", "127.0.0.2:80", false),
            ("10.0.0.1", "[::ffff:10.0.0.1]:80", true),
        ] {
            assert_eq!(pattern(outer).covers(&pattern(inner)), expected, "{outer} {inner}");
        }
    }

    #[test]
    fn a_bad_pattern_is_an_error() {
        for text in [
            "",
            "*",
            "*.",
            "a.*.com",
            "*a.com",
            "https://a.com",
            "a.com/v1",
            "a.com:0",
            "a.com:x",
            "a b",
            "a..com",
            ".a.com",
            "a.com,b.com",
            "*.1.2.3.4",
            "10.0.0.0/8",
            "8080",
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn two_lists_leave_what_both_allow() {
        let list = |all: &[&str]| Network::Hosts(all.iter().copied().map(pattern).collect());
        let own = list(&["*.a.com:443", "b.com", "c.com:80"]);
        assert_eq!(own.within(&list(&["x.a.com", "*.b.com", "c.com:443"])), list(&["x.a.com:443"]));
    }

    #[test]
    fn local_addresses_are_private() {
        let private = "0.0.0.0 127.0.0.1 10.1.1.1 100.64.0.1 169.254.1.1 ::1 :: fd00::1 fe80::1 \
                       ::ffff:192.168.0.1 64:ff9b::a00:1";
        assert!(private.split(' ').all(|text| is_private(text.parse().unwrap())));
        assert!(["192.0.2.1", "2001:db8::1"].iter().all(|text| !is_private(text.parse().unwrap())));
    }
}
