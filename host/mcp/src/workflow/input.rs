//! The tool's arguments.
//!
//! Model APIs refuse a schema with `oneOf` at its root, so the published one is a flat object.
//! It is checked as the union that it stands for: each action takes only its own fields.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use agentprism_core::RunId;
use agentprism_core::run::GivenLimits;
use agentprism_core::text::near_miss;
use agentprism_service::ScriptInput;
use agentprism_service::view::SnapshotFilter;
use rmcp::model::JsonObject;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::Value;

const MOST_PAGE_BYTES: u64 = 16_384;
const MOST_SHOWN: u64 = 50;
const USUALLY_SHOWN: u64 = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Input {
    action: ActionName,
    /// run: the script's text.
    script: Option<String>,
    /// run: the absolute path of a script file, in place of `script`.
    script_path: Option<PathBuf>,
    /// run: the absolute folder that agents work in. Default: the server's own.
    project_dir: Option<PathBuf>,
    /// run: any JSON. The script reads it as `args`.
    #[serde(default, deserialize_with = "even_null")]
    args: Option<Value>,
    /// run: the most calls that the script may make. Default 1000.
    #[schemars(range(min = 1))]
    max_agents: Option<u64>,
    /// run: calls at once. Default 8, clamped to 16.
    #[schemars(range(min = 1))]
    concurrency: Option<u64>,
    /// run: extra attempts at a call that fails. Default 0, clamped to 3.
    agent_retries: Option<u64>,
    /// run: rehearse with made-up answers, starting no agent.
    mock: Option<bool>,
    /// status, result: the run.
    #[schemars(with = "Option<String>")]
    run_id: Option<RunId>,
    /// status: how many of the latest calls to show. Default 20.
    #[schemars(range(min = 1, max = MOST_SHOWN))]
    last_n: Option<u64>,
    /// status: how many of the latest log lines to show. Default 20.
    #[schemars(range(max = MOST_SHOWN))]
    log_lines: Option<u64>,
    /// status: show only calls whose label matches, with * and ?.
    label_glob: Option<String>,
    /// result: where the page starts, in bytes. Default 0.
    offset: Option<u64>,
    /// result: the size of the page. Default 16384.
    #[schemars(range(min = 4, max = MOST_PAGE_BYTES))]
    max_bytes: Option<u64>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum ActionName {
    Run,
    Status,
    Result,
}

impl ActionName {
    fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Run => &[
                "script",
                "scriptPath",
                "projectDir",
                "args",
                "maxAgents",
                "concurrency",
                "agentRetries",
                "mock",
            ],
            Self::Status => &["runId", "lastN", "logLines", "labelGlob"],
            Self::Result => &["runId", "offset", "maxBytes"],
        }
    }
}

pub enum Action {
    Run(Run),
    Status { run: RunId, filter: SnapshotFilter },
    Result { run: RunId, offset: usize, most_bytes: usize },
}

pub struct Run {
    pub script: ScriptInput,
    pub project_dir: Option<PathBuf>,
    pub args: Option<Value>,
    pub limits: GivenLimits,
    pub mock: bool,
    pub warning: Option<&'static str>,
}

impl Input {
    /// Plain types with no `null` and no `format`, which every host's model accepts.
    pub fn schema() -> JsonObject {
        let plain = |schema: &mut Schema| {
            for keyword in ["format", "default", "title"] {
                schema.remove(keyword);
            }
            if let Some(Value::Array(types)) = schema.get("type") {
                schema.insert("type".to_owned(), types[0].clone());
            }
        };
        let mut settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(plain));
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
        std::mem::take(settings.into_generator().into_root_schema_for::<Self>().ensure_object())
    }

    pub fn parse(mut arguments: JsonObject) -> Result<Action, String> {
        arguments.retain(|name, value| name == "args" || !value.is_null());
        check_fields(&arguments)?;
        let input: Self = serde_path_to_error::deserialize(Value::Object(arguments))
            .map_err(|error| format!("`{}`: {}", error.path(), error.inner()))?;
        let run_id = input.run_id.clone().ok_or("`runId` is required");
        match input.action {
            ActionName::Run => input.into_run().map(Action::Run),
            ActionName::Status => {
                let length = input.label_glob.as_ref().map(|glob| glob.chars().count() as u64);
                within("the length of labelGlob", length, 1..=128)?;
                let shown = |name, value, least| {
                    Ok::<_, String>(
                        within(name, value, least..=MOST_SHOWN)?.unwrap_or(USUALLY_SHOWN) as usize,
                    )
                };
                let filter = SnapshotFilter {
                    last_n: shown("lastN", input.last_n, 1)?,
                    log_lines: shown("logLines", input.log_lines, 0)?,
                    label_glob: input.label_glob,
                };
                Ok(Action::Status { run: run_id?, filter })
            }
            ActionName::Result => {
                let most_bytes = within("maxBytes", input.max_bytes, 4..=MOST_PAGE_BYTES)?;
                let most_bytes = most_bytes.unwrap_or(MOST_PAGE_BYTES) as usize;
                Ok(Action::Result {
                    run: run_id?,
                    offset: input.offset.unwrap_or(0) as usize,
                    most_bytes,
                })
            }
        }
    }

    fn into_run(self) -> Result<Run, String> {
        let script = match (self.script, absolute("scriptPath", self.script_path)?) {
            (Some(text), None) => ScriptInput::Text { name: "<script>".to_owned(), text },
            (None, Some(path)) => ScriptInput::File(path),
            _ => return Err("give exactly one of `script` and `scriptPath`".to_owned()),
        };
        // Hosts often send an object as its JSON text.
        let decoded =
            self.args.as_ref().and_then(Value::as_str).and_then(|t| t.parse::<Value>().ok());
        let decoded = decoded.filter(|value| value.is_object() || value.is_array());
        Ok(Run {
            script,
            project_dir: absolute("projectDir", self.project_dir)?,
            warning: decoded.is_some().then_some("`args` arrived as JSON text, and was decoded"),
            args: decoded.or(self.args),
            limits: GivenLimits {
                max_agents: within("maxAgents", self.max_agents, 1..=u64::MAX)?,
                concurrency: within("concurrency", self.concurrency, 1..=u64::MAX)?,
                agent_retries: self.agent_retries,
            },
            mock: self.mock.unwrap_or(false),
        })
    }
}

fn check_fields(arguments: &JsonObject) -> Result<(), String> {
    let named = arguments.get("action").ok_or("`action` is required: run, status or result")?;
    let action = ActionName::deserialize(named).map_err(|error| format!("`action`: {error}"))?;
    let fields = action.fields();
    match arguments.keys().find(|name| *name != "action" && !fields.contains(&name.as_str())) {
        None => Ok(()),
        Some(name) => Err(match near_miss(name, fields.iter().copied()) {
            Some(meant) => format!("there is no field `{name}`. Did you mean `{meant}`?"),
            None => {
                format!("action {named} takes no `{name}`. Its fields are {}", fields.join(", "))
            }
        }),
    }
}

fn within(
    name: &str,
    value: Option<u64>,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, String> {
    match value {
        Some(value) if value < *range.start() => {
            Err(format!("{name} must be at least {}", range.start()))
        }
        Some(value) if value > *range.end() => {
            Err(format!("{name} must be at most {}", range.end()))
        }
        _ => Ok(value),
    }
}

fn absolute(name: &str, path: Option<PathBuf>) -> Result<Option<PathBuf>, String> {
    match path {
        Some(path) if path.is_relative() => Err(format!("`{name}` must be an absolute path")),
        _ => Ok(path),
    }
}

fn even_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}
