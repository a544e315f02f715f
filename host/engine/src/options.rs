//! Checks the input of an `agent()`, `checkpoint()` or `tool()` request.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU64;
use std::path::Path;

use agentprism_core::agent::{
    Effort, Image, McpServer, Models, OptionValue, Prompt, Route, Setup, ToolLimits, ToolNames,
};
use agentprism_core::checkpoint::{Checkpoint, CheckpointKind, Headless};
use agentprism_core::text::{self, near_miss, truncate};
use agentprism_core::tool::ToolCall;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

const MOST_NAME_BYTES: usize = 512;
const MOST_TOOL_NAMES: usize = 256;
const LIMIT_KEYS: [&str; 3] = ["readOnly", "tools", "disallowedTools"];
/// Other tools' names for limits, each with advice. They are refused, because ignoring one would
/// run the call with no limit.
const FOREIGN_LIMITS: [(&str, &str); 4] = [
    ("allowedTools", "Use `tools`"),
    ("deniedTools", "Use `disallowedTools`"),
    ("maxTurns", "Give it in an agent definition"),
    ("bashCommandClamp", "Use `readOnly`, or leave Bash out with `tools` or `disallowedTools`"),
];
const MOST_IMAGE_BYTES: usize = 8 << 20;

/// The options of one function.
pub struct Keys {
    pub function: &'static str,
    pub supported: &'static [&'static str],
    /// An unknown key is an error, and not a warning.
    pub is_closed: bool,
    /// The size limit for the options, since parsed JSON takes many times the memory of its text.
    pub most_bytes: usize,
}

const AGENT: Keys = Keys {
    function: "agent()",
    supported: &[
        "label",
        "phase",
        "schema",
        "model",
        "mode",
        "effort",
        "configOptions",
        "cwd",
        "isolation",
        "worktree",
        "retries",
        "reuse",
        "images",
        "mcpServers",
        "hostTools",
        "meta",
        "promptMeta",
        "timeoutMs",
        "stallMs",
        "tier",
        "agentType",
        "thread",
        "instructions",
        "readOnly",
        "tools",
        "disallowedTools",
    ],
    is_closed: false,
    most_bytes: 1 << 20,
};

/// The options of `queue()`, which can differ for each turn. All other options are fixed by the
/// session.
const QUEUE: Keys = Keys {
    function: "queue()",
    supported: &[
        "label",
        "schema",
        "images",
        "promptMeta",
        "timeoutMs",
        "stallMs",
        "phase",
        "retries",
        "reuse",
    ],
    is_closed: true,
    ..AGENT
};
/// The options of `queue()` without the last three, which mean nothing in a REPL.
const REPL_TURN_KEYS: &[&str] = QUEUE.supported.split_at(QUEUE.supported.len() - 3).0;

/// The options of a REPL's `agent(task, options)`. The next constant has those of `agent(spec,
/// task, options)`.
const SESSION: Keys = Keys {
    supported: &[
        "label",
        "schema",
        "model",
        "mode",
        "effort",
        "configOptions",
        "cwd",
        "isolation",
        "worktree",
        "images",
        "hostTools",
        "timeoutMs",
        "stallMs",
        "instructions",
        "readOnly",
        "tools",
        "disallowedTools",
    ],
    is_closed: true,
    ..AGENT
};
const SESSION_WITH_SPEC: Keys = Keys {
    supported: &[
        "schema",
        "cwd",
        "mode",
        "configOptions",
        "isolation",
        "worktree",
        "instructions",
        "readOnly",
        "tools",
        "disallowedTools",
    ],
    ..SESSION
};

const CHECKPOINT: Keys = Keys {
    function: "checkpoint()",
    supported: &["label", "kind", "choices", "default", "headless", "timeoutMs"],
    is_closed: false,
    most_bytes: 64 << 10,
};

const TOOL: Keys = Keys {
    function: "tool()",
    supported: &["label", "phase", "timeoutMs", "reuse", "worktree"],
    is_closed: false,
    most_bytes: 64 << 10,
};
const MOST_TOOL_INPUT_BYTES: usize = 4 << 20;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolOptions {
    pub label: Option<String>,
    pub phase: Option<String>,
    pub timeout_ms: Option<Millis>,
    pub reuse: Option<bool>,
    #[serde(deserialize_with = "even_if_null")]
    pub worktree: Option<Value>,
}

/// Keeps an explicit `null` distinct from a missing option. In a fan-out, a worktree that could not
/// be made is `null`, and a call meant for it must not run in the project instead.
fn even_if_null<'de, D: Deserializer<'de>>(given: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(given).map(Some)
}

#[derive(Deserialize)]
struct Input<'a> {
    #[serde(alias = "name")]
    prompt: String,
    #[serde(borrow)]
    options: &'a RawValue,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentOptions {
    pub label: Option<String>,
    pub phase: Option<String>,
    pub schema: Option<Map<String, Value>>,
    pub model: Option<Models>,
    pub mode: Option<String>,
    pub effort: Option<Effort>,
    pub config_options: BTreeMap<String, OptionValue>,
    pub cwd: Option<String>,
    pub isolation: Option<Isolation>,
    #[serde(deserialize_with = "even_if_null")]
    pub worktree: Option<Value>,
    pub retries: Option<f64>,
    pub reuse: Option<bool>,
    pub images: Vec<Image>,
    pub mcp_servers: Vec<McpServer>,
    pub host_tools: Vec<String>,
    pub meta: Map<String, Value>,
    pub prompt_meta: Map<String, Value>,
    pub timeout_ms: Option<Millis>,
    pub stall_ms: Option<Millis>,
    pub tier: Option<String>,
    pub agent_type: Option<String>,
    pub thread: Option<String>,
    instructions: Option<String>,
    read_only: bool,
    tools: Option<ToolNames>,
    disallowed_tools: Option<ToolNames>,
}

impl AgentOptions {
    /// Builds the parts of a request that depend only on the options.
    pub fn into_request(
        self,
        text: String,
        label: String,
        route: &Route,
        project: &Path,
    ) -> (Setup, Prompt) {
        let setup = Setup {
            label,
            backend: route.backend.clone(),
            model: route.model.clone(),
            mode: self.mode,
            effort: self.effort,
            config_options: self.config_options,
            schema: self.schema.and_then(|schema| to_raw_value(&schema).ok()),
            cwd: project.join(self.cwd.unwrap_or_default()).components().collect(),
            mcp_servers: self.mcp_servers,
            host_tools: self.host_tools,
            meta: self.meta,
            limits: ToolLimits {
                read_only: self.read_only,
                tools: self.tools.and_then(ToolNames::into_allowed),
                disallowed_tools: self
                    .disallowed_tools
                    .map(ToolNames::into_names)
                    .unwrap_or_default(),
                combined_lists: Vec::new(),
            },
            developer_instructions: self.instructions.filter(|text| !text.trim().is_empty()),
            timeout_ms: self.timeout_ms.and_then(|limit| limit.0),
            stall_ms: self.stall_ms.and_then(|limit| limit.0),
            ..Setup::default()
        };
        (setup, Prompt { text, images: self.images, meta: self.prompt_meta })
    }

    /// Builds the request for a later turn of a session that was opened with `first`. The turn
    /// inherits the time limits of `first` unless it sets its own.
    pub fn into_later_request(self, text: String, label: String, first: &Setup) -> (Setup, Prompt) {
        let own = Setup {
            label,
            schema: self.schema.and_then(|schema| to_raw_value(&schema).ok()),
            timeout_ms: self.timeout_ms.map_or(first.timeout_ms, |limit| limit.0),
            stall_ms: self.stall_ms.map_or(first.stall_ms, |limit| limit.0),
            ..Setup::default()
        };
        (first.for_turn(&own), Prompt { text, images: self.images, meta: self.prompt_meta })
    }
}

/// A time limit. As with `null`, 0 means none.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Millis(pub Option<NonZeroU64>);

impl TryFrom<f64> for Millis {
    type Error = &'static str;

    fn try_from(millis: f64) -> Result<Self, Self::Error> {
        let limit = Self(NonZeroU64::new(millis.ceil() as u64));
        if millis < 0.0 { Err("a time limit cannot be negative") } else { Ok(limit) }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isolation {
    Worktree,
}

pub struct Parsed<T> {
    pub prompt: String,
    pub options: T,
    pub warnings: Vec<String>,
}

pub fn agent(input: &str) -> Result<Parsed<AgentOptions>, String> {
    agent_with(&AGENT, input)
}

/// Returns the request with its limit options removed, or `None` if it has none.
pub fn without_limits(input: &str) -> Option<String> {
    let mut input: Value = input.parse().ok()?;
    let options = input.get_mut("options")?.as_object_mut()?;
    let keys = LIMIT_KEYS.into_iter().chain(FOREIGN_LIMITS.map(|(key, _)| key));
    let removed = keys.filter_map(|key| options.shift_remove(key)).count();
    (removed > 0).then(|| input.to_string())
}

pub fn session(input: &str, has_spec: bool) -> Result<Parsed<AgentOptions>, String> {
    agent_with(if has_spec { &SESSION_WITH_SPEC } else { &SESSION }, input)
}

/// Parses the input of `queue()` or `fork()`.
pub fn later_turn(
    input: &str,
    is_fork: bool,
    in_repl: bool,
) -> Result<Parsed<AgentOptions>, String> {
    let function = if is_fork { "fork()" } else { QUEUE.function };
    let supported = if in_repl { REPL_TURN_KEYS } else { QUEUE.supported };
    agent_with(&Keys { function, supported, ..QUEUE }, input)
}

/// The options of an `agent()` that hold for its whole session, as the script wrote them.
pub fn of_session(input: &str) -> Map<String, Value> {
    let options = serde_json::from_str(input)
        .and_then(|Input { options, .. }| serde_json::from_str(options.get()));
    let mut options: Map<_, _> = options.unwrap_or_default();
    options.retain(|key, value| {
        !value.is_null() && AGENT.supported.contains(&&**key) && !QUEUE.supported.contains(&&**key)
    });
    options
}

fn agent_with(keys: &Keys, input: &str) -> Result<Parsed<AgentOptions>, String> {
    let mut parsed = keys.parse(input, |options: &AgentOptions| {
        if options.config_options.contains_key("model") {
            return Err("`configOptions` cannot set the model. Use the option `model`".to_owned());
        }
        if options.mcp_servers.iter().any(|server| server.name() == McpServer::HOST_TOOLS) {
            return Err(format!(
                "option `mcpServers`: the name \"{}\" is taken by `hostTools`",
                McpServer::HOST_TOOLS
            ));
        }
        let mut names = HashSet::new();
        if let Some(name) =
            options.mcp_servers.iter().map(McpServer::name).find(|n| !names.insert(*n))
        {
            return Err(format!("option `mcpServers` names \"{name}\" twice"));
        }
        let specs = options.model.as_ref().map_or(&[][..], Models::specs);
        if specs.iter().any(|spec| spec.len() > MOST_NAME_BYTES) {
            return Err(format!("option `model` is longer than {}", text::bytes(MOST_NAME_BYTES)));
        }
        for (key, names) in
            [("tools", &options.tools), ("disallowedTools", &options.disallowed_tools)]
        {
            if matches!(names, Some(ToolNames::Listed(names)) if names.len() > MOST_TOOL_NAMES) {
                return Err(format!("option `{key}` has more than {MOST_TOOL_NAMES} names"));
            }
        }
        Ok(())
    })?;
    let options = &mut parsed.options;
    options.label = options.label.as_deref().and_then(name);
    options.phase = options.phase.as_deref().and_then(name);
    options.thread = options.thread.take().filter(|thread| !thread.is_empty());
    options.tier = options.tier.as_deref().and_then(name);
    options.agent_type = options.agent_type.as_deref().and_then(name);
    options.model.take_if(|model| model.is_inherited());
    Ok(parsed)
}

/// A checkpoint takes a default only if the script asks for that. Otherwise it waits for a person.
pub fn checkpoint(input: &str) -> Result<Parsed<Checkpoint>, String> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Given {
        label: Option<String>,
        kind: CheckpointKind,
        choices: Vec<String>,
        default: Option<Value>,
        headless: Option<Headless>,
        timeout_ms: Option<u64>,
    }
    let Parsed { prompt, options, warnings } =
        CHECKPOINT.parse(input, |given: &Given| {
            match given.kind == CheckpointKind::Select && given.choices.is_empty() {
                true => Err("the kind \"select\" needs `choices`".to_owned()),
                false => Ok(()),
            }
        })?;
    let Given { label, kind, choices, default, headless, timeout_ms } = options;
    let headless = match headless {
        None | Some(Headless::Default) if default.is_some() => Headless::Default,
        Some(Headless::Default) if kind != CheckpointKind::Confirm => Headless::Pause,
        given => given.unwrap_or(Headless::Pause),
    };
    let label = label.as_deref().and_then(name);
    let options =
        Checkpoint { prompt: prompt.clone(), label, kind, choices, default, headless, timeout_ms };
    Ok(Parsed { prompt, options, warnings })
}

pub fn tool(request: &str) -> Result<(Parsed<ToolOptions>, ToolCall), String> {
    #[derive(Deserialize)]
    struct Given {
        name: String,
        input: Map<String, Value>,
    }
    if request.len() > MOST_TOOL_INPUT_BYTES {
        return Err(format!(
            "tool(): the input is larger than {}",
            text::bytes(MOST_TOOL_INPUT_BYTES)
        ));
    }
    let given: Given =
        serde_json::from_str(request).map_err(|_| "tool(): the input must be an object")?;
    if !given.name.contains('.') || given.name.len() > MOST_NAME_BYTES {
        let name = truncate(&given.name, MOST_NAME_BYTES);
        return Err(format!(
            "tool(): {name:?} is not the name of a tool, such as \"workspace.read\""
        ));
    }
    let mut parsed = TOOL.parse(request, |_: &ToolOptions| Ok(()))?;
    parsed.options.phase = parsed.options.phase.as_deref().and_then(name);
    let call = ToolCall::new(given.name, given.input.into());
    let call = ToolCall {
        label: parsed.options.label.as_deref().and_then(name).unwrap_or(call.label),
        timeout_ms: parsed.options.timeout_ms.and_then(|limit| limit.0),
        ..call
    };
    Ok((parsed, call))
}

/// Returns the size of the `images` option. Images have their own, larger limit, because they take
/// no more memory when parsed than as text.
fn image_bytes(options: &RawValue) -> Result<usize, String> {
    #[derive(Deserialize)]
    struct Attached<'a> {
        #[serde(borrow)]
        images: &'a RawValue,
    }
    let Ok(Attached { images }) = serde_json::from_str(options.get()) else { return Ok(0) };
    if images.get().len() > MOST_IMAGE_BYTES {
        return Err(format!("option `images` is larger than {}", text::bytes(MOST_IMAGE_BYTES)));
    }
    let parsed = serde_json::from_str::<Vec<Image>>(images.get());
    let is_small = images.get().len() <= AGENT.most_bytes;
    match parsed {
        Ok(_) => Ok(images.get().len()),
        // Leave the error to the full parse, which reports the path of the bad field.
        Err(_) if is_small => Ok(0),
        Err(error) => Err(format!("option `images`: {error}")),
    }
}

/// A label or a phase title as it is kept and shown.
pub fn name(text: &str) -> Option<String> {
    let text = text.trim();
    (!text.is_empty()).then(|| truncate(text, MOST_NAME_BYTES).into_owned())
}

impl Keys {
    /// Parses the input of a function that takes only options and refuses unknown keys.
    pub fn read<T: DeserializeOwned>(&self, options: Value) -> Result<T, String> {
        let input = serde_json::json!({"prompt": self.function, "options": options});
        Ok(self.parse(&input.to_string(), |_| Ok(()))?.options)
    }

    fn parse<T: DeserializeOwned>(
        &self,
        input: &str,
        check: impl FnOnce(&T) -> Result<(), String>,
    ) -> Result<Parsed<T>, String> {
        let parse = || {
            let Input { prompt, options } =
                serde_json::from_str(input).map_err(|e| e.to_string())?;
            if prompt.trim().is_empty() {
                return Err("the prompt is blank".to_owned());
            }
            if options.get().len() - image_bytes(options)? > self.most_bytes {
                return Err(format!(
                    "the options are larger than {}",
                    text::bytes(self.most_bytes)
                ));
            }
            let mut given: Map<_, _> =
                serde_json::from_str(options.get()).map_err(|_| "the options must be an object")?;
            given.retain(|key, value| {
                !value.is_null() || key == "worktree" && self.supported.contains(&"worktree")
            });
            // Accept the `false` from `isolation: edits && "worktree"`, and the number from `label:
            // index`.
            given.retain(|key, value| {
                !["isolation", "worktree"].contains(&&**key) || *value != false
            });
            for key in ["label", "thread"] {
                if let Some(name) = given.get_mut(key).filter(|name| name.is_number()) {
                    *name = name.to_string().into();
                }
            }
            let warnings = self.check_keys(&given)?;
            let options = serde_path_to_error::deserialize(Value::Object(given))
                .map_err(|error| format!("option `{}`: {}", error.path(), error.inner()))?;
            check(&options)?;
            Ok(Parsed { prompt, options, warnings })
        };
        parse().map_err(|problem| format!("{}: {}", self.function, truncate(&problem, 1024)))
    }

    /// Refuses a key that looks like a typo or a limit. Any other unknown key only gets a warning,
    /// unless the function is closed.
    fn check_keys(&self, given: &Map<String, Value>) -> Result<Vec<String>, String> {
        let mut warnings = Vec::new();
        for key in given.keys().map(String::as_str) {
            if self.supported.contains(&key) {
                continue;
            }
            if self.supported.starts_with(REPL_TURN_KEYS)
                && AGENT.supported.contains(&key)
                && !QUEUE.supported.contains(&key)
            {
                return Err(format!(
                    "option `{key}` holds for a whole session, so only agent() takes it"
                ));
            }
            let foreign = FOREIGN_LIMITS.iter().find(|(foreign, _)| *foreign == key);
            if let Some((_, advice)) = foreign.filter(|_| self.supported.contains(&"tools")) {
                return Err(format!("the limit `{key}` cannot be enforced. {advice}"));
            }
            if self.is_closed {
                return Err(format!(
                    "there is no option `{key}`. The options are {}",
                    self.supported.join(", ")
                ));
            }
            if let Some(meant) = near_miss(key, self.supported.iter().copied()) {
                return Err(format!("there is no option `{key}`. Did you mean `{meant}`?"));
            }
            let (key, known) = (truncate(key, MOST_NAME_BYTES), self.supported.join(", "));
            warnings.push(format!("{} ignores `{key}`. Its options are {known}", self.function));
        }
        Ok(warnings)
    }
}
