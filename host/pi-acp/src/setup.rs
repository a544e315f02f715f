//! What a client asks of a session when it opens one, checked and put in pi's terms.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use agent_client_protocol as acp;
use agent_client_protocol::v1::schema::{ContentBlock, McpServer, SystemPrompt, SystemPromptMode};
use serde::{Deserialize, Serialize};

use crate::failure::invalid;

/// The timeout of an MCP call, which is in effect none. pi's default is a minute, but the client
/// should decide when to give up, by cancelling.
const MCP_CALL_SECONDS: u32 = 24 * 60 * 60;

/// The params that new, load, resume and fork share. The ACP crate's own types are not used,
/// because they would silently skip a malformed server.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    cwd: PathBuf,
    mcp_servers: Option<Vec<McpServer>>,
    system_prompt: Option<SystemPrompt>,
    #[serde(rename = "_meta")]
    meta: Option<Meta>,
}

#[derive(Deserialize)]
struct Meta {
    pi: Option<ToolLists>,
}

/// As for pi's `--tools` and `--exclude-tools`.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ToolLists {
    tools: Option<Vec<String>>,
    exclude_tools: Vec<String>,
}

impl ToolLists {
    /// The flags for these lists. pi uses only the last occurrence of a flag, so these go after the
    /// user's own arguments and repeat the user's restrictions.
    pub fn args(&self, users: &[OsString]) -> Vec<String> {
        let last = |flags: [&str; 2]| {
            let pair = users.windows(2).rfind(|pair| flags.iter().any(|flag| pair[0] == *flag))?;
            Some(pair[1].to_string_lossy().into_owned())
        };
        let mut args = match (&self.tools, last(["--tools", "-t"])) {
            (None, _) => Vec::new(),
            (Some(tools), users) => {
                let is_users = |name: &&String| {
                    name.starts_with("mcp__")
                        || users
                            .as_ref()
                            .is_none_or(|list| list.split(',').any(|it| it.trim() == *name))
                };
                match tools.iter().filter(is_users).cloned().collect::<Vec<_>>() {
                    none if none.is_empty() => vec!["--no-tools".to_owned()],
                    tools => vec!["--tools".to_owned(), tools.join(",")],
                }
            }
        };
        if !self.exclude_tools.is_empty() {
            let all = self.exclude_tools.iter().cloned().chain(last(["--exclude-tools", "-xt"]));
            args.extend(["--exclude-tools".to_owned(), all.collect::<Vec<_>>().join(",")]);
        }
        args
    }
}

#[derive(PartialEq)]
pub struct Setup {
    pub cwd: PathBuf,
    pub tools: ToolLists,
    pub extension: ExtensionSetup,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtensionSetup {
    pub mcp_servers: BTreeMap<String, Server>,
    system_prompt: Option<Instructions>,
}

#[derive(PartialEq, Serialize)]
struct Instructions {
    replace: bool,
    text: String,
}

#[derive(PartialEq, Serialize)]
pub struct Server {
    #[serde(flatten)]
    transport: Transport,
    exposure: &'static str,
    timeout: u32,
}

#[derive(PartialEq, Serialize)]
#[serde(untagged)]
enum Transport {
    Http { url: String, headers: BTreeMap<String, String> },
    Stdio { command: PathBuf, args: Vec<String>, env: BTreeMap<String, String> },
}

impl Request {
    pub fn check(self) -> acp::Result<Setup> {
        if !self.cwd.is_absolute() {
            return Err(invalid(format!("cwd must be absolute, not {}", self.cwd.display())));
        }
        let mut mcp_servers = BTreeMap::new();
        for server in self.mcp_servers.unwrap_or_default() {
            let (name, transport) = transport(server)?;
            // pi allows few characters in a name, and treats `-` and `_` as the same.
            let key = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            // Any other exposure hides the tools behind pi's script tool or its search.
            let server = Server { transport, exposure: "direct", timeout: MCP_CALL_SECONDS };
            if mcp_servers.insert(key.clone(), server).is_some() {
                return Err(invalid(format!("two MCP servers would both be named {key:?} in pi")));
            }
        }
        let system_prompt = self.system_prompt.map(instructions).transpose()?;
        let tools = self.meta.and_then(|meta| meta.pi).unwrap_or_default();
        Ok(Setup { cwd: self.cwd, tools, extension: ExtensionSetup { mcp_servers, system_prompt } })
    }
}

fn transport(server: McpServer) -> acp::Result<(String, Transport)> {
    match server {
        McpServer::Http(it) => {
            let headers = it.headers.into_iter().map(|it| (it.name, literal(&it.value))).collect();
            Ok((it.name, Transport::Http { url: it.url, headers }))
        }
        McpServer::Stdio(it) => {
            let env = it.env.into_iter().map(|it| (it.name, literal(&it.value))).collect();
            Ok((it.name, Transport::Stdio { command: it.command, args: it.args, env }))
        }
        McpServer::Sse(it) => Err(invalid(format!(
            "the MCP server {:?} uses SSE, which pi does not support; use http or stdio",
            it.name
        ))),
        _ => Err(invalid("pi supports only http and stdio MCP servers")),
    }
}

/// Escapes a header's or a variable's value. pi expands `$NAME` in those, and runs a value that
/// starts with `!` as a shell command.
fn literal(value: &str) -> String {
    let escape = if value.starts_with('!') { "$" } else { "" };
    format!("{escape}{}", value.replace('$', "$$"))
}

fn instructions(prompt: SystemPrompt) -> acp::Result<Instructions> {
    let replace = match prompt.mode {
        SystemPromptMode::Append => false,
        SystemPromptMode::Override => true,
        _ => return Err(invalid("systemPrompt.mode must be append or override")),
    };
    let texts = prompt.content.into_iter().map(|block| match block {
        ContentBlock::Text(block) => Ok(block.text),
        _ => Err(invalid("systemPrompt takes only text")),
    });
    let text = texts.collect::<acp::Result<Vec<_>>>()?.join("\n\n");
    // pi would take it for no override at all.
    if replace && text.is_empty() {
        return Err(invalid("a systemPrompt that overrides cannot be empty"));
    }
    Ok(Instructions { replace, text })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn check(servers: Value) -> acp::Result<Value> {
        let request = json!({ "cwd": "/project", "mcpServers": servers });
        let setup = serde_json::from_value::<Request>(request)?.check()?;
        Ok(serde_json::to_value(setup.extension.mcp_servers)?)
    }

    #[test]
    fn values_stay_text() {
        assert_eq!(literal("!rm x"), "$!rm x");
        assert_eq!(literal("a!$HOME ${X} $$ $!"), "a!$$HOME $${X} $$$$ $$!");
    }

    #[test]
    fn servers_get_names_that_pi_accepts() {
        let server = |name| json!({ "type": "http", "name": name, "url": "u", "headers": [] });
        assert_eq!(check(json!([server("My docs")])).unwrap()["My_docs"]["exposure"], "direct");
        assert!(check(json!([server("a-b"), server("a_b")])).is_err());
    }

    #[test]
    fn a_malformed_server_is_refused_and_not_skipped() {
        assert!(check(json!([{ "type": "http", "name": "a" }])).is_err());
    }
}
