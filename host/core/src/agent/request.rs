//! What is asked of an agent: the session to open, and the prompt to send it.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{McpServer, Route, StandingAnswers, ToolLimits};
use crate::{CallIndex, RunId};

/// All that is asked in one turn. It is plain data, and grants nothing: what the agent may do is
/// up to the host that opens its session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TurnRequest {
    /// `None` for a turn that the library asks for outside any run.
    pub key: Option<TurnKey>,
    pub setup: Setup,
    /// What the agent reads before the prompt: the role from its definition.
    pub role: Option<String>,
    pub prompt: Prompt,
    /// The host's paragraphs, such as the label. They differ between calls, so they follow the prompt:
    /// a provider caches only the start that requests share.
    pub notes: Vec<String>,
    pub routing: Routing,
}

/// Names one try at one call, among all runs of a store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnKey {
    pub run: RunId,
    pub attempt: u32,
    pub index: CallIndex,
    /// Counts from 0, and goes up by one with each retry of the call.
    #[serde(rename = "try")]
    pub try_number: u32,
}

impl TurnRequest {
    /// The prompt and the options as one object, under the names that scripts use.
    pub fn as_options(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Options<'a> {
            #[serde(flatten)]
            setup: &'a Setup,
            preamble: &'a [String],
            #[serde(flatten)]
            prompt: &'a Prompt,
        }
        Options { setup: &self.setup, preamble: self.role.as_slice(), prompt: &self.prompt }
    }

    /// The text that the agent is sent: the role, the prompt, then the notes. A `---` line comes
    /// before the notes, so that the agent does not read them as part of the prompt.
    pub fn text(&self) -> String {
        let notes = self.notes.first().map(|_| "---").into_iter();
        let notes = notes.chain(self.notes.iter().map(String::as_str));
        let task = self.role.iter().chain([&self.prompt.text]).map(String::as_str);
        task.chain(notes).collect::<Vec<_>>().join("\n\n")
    }

    pub fn run(&self) -> Option<&RunId> {
        self.key.as_ref().map(|key| &key.run)
    }
}

/// How the script arrived at a call's backend and model, for reports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Routing {
    pub phase: Option<String>,
    pub tier: Option<String>,
    /// The model spec that applied, if any did.
    pub spec: Option<String>,
    /// The spec names no backend, so the call goes to the default one.
    pub uses_default: bool,
    /// Where the script made the call.
    pub site: Option<String>,
    /// The route to use instead if the agent lacks the model.
    pub fallback: Option<Route>,
}

/// The options of a turn. All but those of [`Setup::for_turn`] hold for its whole session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Setup {
    pub label: String,
    pub backend: String,
    /// The model's id as the agent knows it, with no backend in front.
    pub model: Option<String>,
    pub mode: Option<String>,
    pub effort: Option<Effort>,
    pub config_options: BTreeMap<String, OptionValue>,
    /// Kept as JSON text, which takes less memory than a parsed value while the call is queued.
    pub schema: Option<Box<RawValue>>,
    pub cwd: PathBuf,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mcp_servers: Vec<McpServer>,
    /// The tools or plugins to offer the agent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub host_tools: Vec<String>,
    /// For the session's `_meta`.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub meta: Map<String, Value>,
    #[serde(flatten)]
    pub limits: ToolLimits,
    #[serde(skip_serializing_if = "StandingAnswers::is_empty")]
    pub standing_answers: StandingAnswers,
    /// The most requests to its model that the agent may make for one prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<NonZeroU32>,
    /// Instructions that replace the agent's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_instructions: Option<String>,
    /// Instructions that are added to the agent's own.
    #[serde(rename = "instructions", skip_serializing_if = "Option::is_none")]
    pub developer_instructions: Option<String>,
    /// The longest that one attempt may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<NonZeroU64>,
    /// The longest that the agent may be silent, outside tool calls and waits for an answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall_ms: Option<NonZeroU64>,
}

impl Setup {
    pub fn route(&self) -> Route {
        Route { backend: self.backend.clone(), model: self.model.clone() }
    }

    /// This session's options, with those that each turn chooses for itself taken from `turn`.
    pub fn for_turn(&self, turn: &Self) -> Self {
        Self {
            label: turn.label.clone(),
            schema: turn.schema.clone(),
            timeout_ms: turn.timeout_ms,
            stall_ms: turn.stall_ms,
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Prompt {
    #[serde(rename = "prompt")]
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// For the prompt's `_meta`.
    #[serde(rename = "promptMeta", skip_serializing_if = "Map::is_empty")]
    pub meta: Map<String, Value>,
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "GivenImage")]
pub struct Image {
    /// Base64.
    pub data: String,
    pub mime_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with `data` and `mimeType`")]
struct GivenImage {
    data: String,
    mime_type: String,
    uri: Option<String>,
}

impl TryFrom<GivenImage> for Image {
    type Error = String;

    fn try_from(GivenImage { mut data, mime_type, uri }: GivenImage) -> Result<Self, String> {
        // The `base64` command breaks its output into lines.
        data.retain(|c| !c.is_ascii_whitespace());
        if data.is_empty() || mime_type.trim().is_empty() {
            return Err("`data` and `mimeType` cannot be blank".to_owned());
        }
        match BASE64_STANDARD.decode(&data) {
            Ok(_) => Ok(Self { data, mime_type, uri }),
            Err(_) if data.starts_with("data:") => {
                Err("`data` is a URL. Give only the base64 after its comma".to_owned())
            }
            Err(error) => Err(format!("`data` is not base64: {error}")),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl fmt::Display for Effort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or a boolean")]
pub enum OptionValue {
    Text(String),
    Flag(bool),
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_is_read_back_as_it_was_written() {
        let written = json!({
            "key": {"run": "a-b", "attempt": 2, "index": 7, "try": 1},
            "setup": {
                "label": "fix", "backend": "one", "model": "large", "mode": "plan", "effort": "high",
                "configOptions": {"fast": true}, "schema": {"type": "object"}, "cwd": "/project",
                "mcpServers": [
                    {"name": "local", "command": "serve", "args": ["-v"], "env": []},
                    {"type": "http", "name": "far", "url": "http://127.0.0.1:1", "headers": []},
                ],
                "hostTools": ["workspace"], "meta": {"a": 1}, "tools": ["Read"],
                "disallowedTools": ["Bash"], "readOnly": true, "maxTurns": 3,
                "standingAnswers": {"allowed": ["Read"], "denied": []}, "timeoutMs": 5, "stallMs": 6,
            },
            "role": "You mend.",
            "notes": ["Task label: fix"],
            "prompt": {
                "prompt": "Fix it", "images": [{"data": "AAAA", "mimeType": "image/png"}],
                "promptMeta": {"b": 2},
            },
            "routing": {
                "phase": "Build", "tier": null, "spec": "one/large", "uses_default": false,
                "site": "0:1:2", "fallback": {"backend": "two", "model": null},
            },
        });
        let request: TurnRequest = serde_json::from_str(&written.to_string()).unwrap();
        assert_eq!(json!(request), written);
    }
}
