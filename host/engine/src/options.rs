//! Checks the input of an `agent()` request.

use std::collections::BTreeMap;

use agentprism_core::agent::{Effort, OptionValue};
use agentprism_core::text::{self, near_miss, truncate};
use serde::Deserialize;
use serde_json::{Map, Value};

const SUPPORTED: [&str; 9] =
    ["label", "phase", "schema", "model", "mode", "effort", "configOptions", "cwd", "retries"];

/// Options of the language that would change what a call does, so that ignoring one is unsafe.
const UNSUPPORTED: [&str; 10] = [
    "agentType",
    "hostTools",
    "images",
    "isolation",
    "mcpServers",
    "meta",
    "promptMeta",
    "stallMs",
    "tier",
    "timeoutMs",
];

/// Every session stays with its agent, and a replay never looks at files.
const WITHOUT_EFFECT: [&str; 2] = ["keepSession", "resume"];

const MOST_NAME_BYTES: usize = 512;
const MOST_SCHEMA_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Input {
    prompt: String,
    options: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    pub label: Option<String>,
    pub phase: Option<String>,
    pub schema: Option<Value>,
    pub model: Option<String>,
    pub mode: Option<String>,
    pub effort: Option<Effort>,
    pub config_options: BTreeMap<String, OptionValue>,
    pub cwd: Option<String>,
    pub retries: Option<f64>,
}

pub struct AgentRequest {
    pub prompt: String,
    pub options: Options,
    pub warnings: Vec<String>,
}

pub fn parse(input: &str) -> Result<AgentRequest, String> {
    let Input { prompt, options } = serde_json::from_str(input).map_err(|e| e.to_string())?;
    if prompt.trim().is_empty() {
        return Err("the prompt is blank".to_owned());
    }
    let Value::Object(mut given) = options else {
        return Err("the options must be an object, as in { label: \"review\" }".to_owned());
    };
    given.retain(|_, value| !value.is_null());
    let warnings = check_keys(&given)?;
    let mut options: Options = serde_path_to_error::deserialize(Value::Object(given))
        .map_err(|error| format!("option `{}`: {}", error.path(), error.inner()))?;
    check_values(&options)?;
    options.label = options.label.as_deref().and_then(name);
    options.phase = options.phase.as_deref().and_then(name);
    options.model = options.model.filter(|model| !model.trim().is_empty());
    Ok(AgentRequest { prompt, options, warnings })
}

/// A label or a phase title as it is kept and shown.
pub fn name(text: &str) -> Option<String> {
    let text = text.trim();
    (!text.is_empty()).then(|| truncate(text, MOST_NAME_BYTES).into_owned())
}

/// A slip of the keys is refused. A key from some other tool is only a warning.
fn check_keys(given: &Map<String, Value>) -> Result<Vec<String>, String> {
    let mut warnings = Vec::new();
    for key in given.keys().map(String::as_str) {
        if SUPPORTED.contains(&key) || WITHOUT_EFFECT.contains(&key) {
            continue;
        }
        if UNSUPPORTED.contains(&key) {
            return Err(format!("this version does not support the option `{key}`"));
        }
        if let Some(meant) = near_miss(key, SUPPORTED.into_iter().chain(UNSUPPORTED)) {
            return Err(format!("there is no option `{key}`. Did you mean `{meant}`?"));
        }
        let key = truncate(key, MOST_NAME_BYTES);
        warnings.push(format!("agent() ignores `{key}`. Its options are {}", SUPPORTED.join(", ")));
    }
    Ok(warnings)
}

fn check_values(options: &Options) -> Result<(), String> {
    if options.config_options.contains_key("model") {
        return Err("`configOptions` cannot set the model. Use the option `model`".to_owned());
    }
    if options.model.as_ref().is_some_and(|model| model.len() > MOST_NAME_BYTES) {
        return Err(format!("option `model` is longer than {}", text::bytes(MOST_NAME_BYTES)));
    }
    match &options.schema {
        Some(schema) if !schema.is_object() => {
            Err("option `schema` must be a JSON Schema, as an object".to_owned())
        }
        Some(schema) if schema.to_string().len() > MOST_SCHEMA_BYTES => {
            Err(format!("option `schema` is larger than {}", text::bytes(MOST_SCHEMA_BYTES)))
        }
        _ => Ok(()),
    }
}
