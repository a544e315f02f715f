//! An MCP server for an agent to connect to. Its JSON is ACP's.

use serde::{Deserialize, Serialize};

use crate::config::Permissions;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, try_from = "Given")]
pub enum McpServer {
    Stdio {
        name: String,
        command: String,
        args: Vec<String>,
        env: Vec<Pair>,
        /// Our own extension to ACP. The host removes it when it confines the server.
        #[serde(skip_serializing_if = "Option::is_none")]
        permissions: Option<Permissions>,
    },
    Remote {
        #[serde(rename = "type")]
        transport: Transport,
        name: String,
        url: String,
        headers: Vec<Pair>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Stdio,
    Http,
    Sse,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(expecting = "an object with `name` and `value`")]
pub struct Pair {
    pub name: String,
    pub value: String,
}

impl McpServer {
    /// The name of the server that offers a call's `hostTools` to its agent.
    pub const HOST_TOOLS: &str = "host_tools";

    pub fn http(name: String, url: String) -> Self {
        Self::Remote { transport: Transport::Http, name, url, headers: Vec::new() }
    }

    pub fn name(&self) -> &str {
        let (Self::Stdio { name, .. } | Self::Remote { name, .. }) = self;
        name
    }

    /// The key of `mcpCapabilities` that an agent must set to reach it.
    pub fn capability(&self) -> Option<&'static str> {
        match self {
            Self::Stdio { .. } => None,
            Self::Remote { transport: Transport::Sse, .. } => Some("sse"),
            Self::Remote { .. } => Some("http"),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `name`, and `command` or `url`")]
struct Given {
    #[serde(rename = "type")]
    transport: Option<Transport>,
    name: String,
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: Vec<Pair>,
    url: Option<String>,
    #[serde(default)]
    headers: Vec<Pair>,
    permissions: Option<Permissions>,
}

impl TryFrom<Given> for McpServer {
    type Error = &'static str;

    fn try_from(given: Given) -> Result<Self, Self::Error> {
        let Given { transport, name, command, args, env, url, headers, permissions } = given;
        match (transport.unwrap_or(Transport::Stdio), command, url) {
            _ if name.trim().is_empty() => Err("`name` cannot be blank"),
            (Transport::Stdio, Some(command), None) if headers.is_empty() => {
                Ok(Self::Stdio { name, command, args, env, permissions })
            }
            (transport @ (Transport::Http | Transport::Sse), None, Some(url))
                if args.is_empty() && env.is_empty() && permissions.is_none() =>
            {
                Ok(Self::Remote { transport, name, url, headers })
            }
            _ => Err(
                "give `command` with any `args`, `env` and `permissions`, or else `type` (\"http\" or \
                      \"sse\") and `url` with any `headers`",
            ),
        }
    }
}
