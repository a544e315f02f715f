//! The tool's arguments.
//!
//! Model APIs refuse a schema with `oneOf` at its root, so the published one is a flat object.
//! It is checked as the union that it stands for: each action takes only its own fields.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use agentprism_core::dialect::Dialect;
use agentprism_core::run::GivenLimits;
use agentprism_core::text::near_miss;
use agentprism_core::{CallIndex, RunId};
use agentprism_service::view::SnapshotFilter;
use agentprism_service::{Job, ResumeRequest, RunRequest, ScriptInput};
use rmcp::model::JsonObject;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::Value;

const MOST_PAGE_BYTES: u64 = 16_384;
const MOST_SHOWN: u64 = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Input {
    action: ActionName,
    /// run: the script's text.
    script: Option<String>,
    /// run: the absolute path of a script file, in place of `script`.
    script_path: Option<PathBuf>,
    /// run: a saved workflow, in place of `script`.
    name: Option<String>,
    /// run: "agentprism" or "claude". Default: the script's own.
    #[schemars(with = "Option<String>")]
    dialect: Option<Dialect>,
    /// run: the absolute folder that agents work in. Default: the server's own.
    project_dir: Option<PathBuf>,
    /// run: any JSON. The script reads it as `args`.
    #[serde(default, deserialize_with = "even_null")]
    args: Option<Value>,
    /// run, resume: the most calls that the script may make. Default 1000.
    #[schemars(range(min = 1))]
    max_agents: Option<u64>,
    /// run, resume: calls at once. Default 8, clamped to 16.
    #[schemars(range(min = 1))]
    concurrency: Option<u64>,
    /// run, resume: extra attempts at a call that fails. Default 0, clamped to 3.
    agent_retries: Option<u64>,
    /// run, resume: pause when this many US dollars are spent.
    max_cost: Option<f64>,
    /// run, resume: pause when this many output tokens are used.
    #[schemars(range(min = 1))]
    max_tokens: Option<u64>,
    /// run, resume: reply at once with the runId, and follow it with `status`.
    background: Option<bool>,
    /// run, resume: when a quota is spent, wait for its reset and go on.
    auto_resume: Option<bool>,
    /// run: the runId whose results to reuse.
    #[schemars(with = "Option<String>")]
    reuse: Option<RunId>,
    /// run, resume: globs of labels that must run again and not be reused.
    rerun: Option<Vec<String>>,
    /// resume: run the failed calls again, even if the run completed.
    retry_failed: Option<bool>,
    /// resume: answers to checkpoints, as {"<callIndex>": answer}.
    checkpoint_replies: Option<BTreeMap<String, Value>>,
    /// stop: cancel only this call, which gives the script null.
    call_index: Option<u32>,
    /// status, result: an earlier attempt of a run that was retried.
    #[schemars(range(min = 1))]
    attempt: Option<u32>,
    /// run: rehearse with made-up answers, starting no agent.
    mock: Option<bool>,
    /// The run, for every action but `run`.
    #[schemars(with = "Option<String>")]
    run_id: Option<RunId>,
    /// status, stop: how many of the latest calls to show. Default 20.
    #[schemars(range(min = 1, max = MOST_SHOWN))]
    last_n: Option<u64>,
    /// status, stop: how many of the latest log lines to show. Default 20.
    #[schemars(range(max = MOST_SHOWN))]
    log_lines: Option<u64>,
    /// status, stop: show only calls whose label matches, with * and ?.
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
    Resume,
    Status,
    Result,
    Stop,
}

impl ActionName {
    fn fields(self) -> Vec<&'static str> {
        let execution = [
            "maxAgents",
            "concurrency",
            "agentRetries",
            "maxCost",
            "maxTokens",
            "background",
            "autoResume",
            "rerun",
        ];
        let view = ["runId", "lastN", "logLines", "labelGlob"];
        match self {
            Self::Run => [
                &["script", "scriptPath", "name", "dialect", "projectDir", "args", "mock", "reuse"],
                &execution[..],
            ]
            .concat(),
            Self::Resume => {
                [&["runId", "checkpointReplies", "retryFailed"], &execution[..]].concat()
            }
            Self::Status => [&view[..], &["attempt"]].concat(),
            Self::Result => vec!["runId", "offset", "maxBytes", "attempt"],
            Self::Stop => [&view[..], &["callIndex"]].concat(),
        }
    }
}

pub enum Action {
    Run(RunRequest, Manner),
    Resume(ResumeRequest, Manner),
    Status { run: RunId, attempt: Option<u32>, filter: SnapshotFilter },
    Result { run: RunId, attempt: Option<u32>, offset: usize, most_bytes: usize },
    Stop { run: RunId, call: Option<CallIndex>, filter: SnapshotFilter },
}

/// How to execute a run, and what to add to its reply.
#[derive(Clone, Copy)]
pub struct Manner {
    pub background: bool,
    pub auto_resume: bool,
    pub script_source: &'static str,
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

    /// `cwd` is the project folder of a run that names none.
    pub fn parse(mut arguments: JsonObject, cwd: &Path) -> Result<Action, String> {
        arguments.retain(|name, value| name == "args" || !value.is_null());
        check_fields(&arguments)?;
        let input: Self = serde_path_to_error::deserialize(Value::Object(arguments))
            .map_err(|error| format!("`{}`: {}", error.path(), error.inner()))?;
        let (run, attempt) = (input.run_id.clone().ok_or("`runId` is required"), input.attempt);
        match input.action {
            ActionName::Run => input.into_run(cwd),
            ActionName::Resume => input.into_resume(run?),
            ActionName::Status => {
                Ok(Action::Status { run: run?, attempt, filter: input.filter()? })
            }
            ActionName::Stop => Ok(Action::Stop {
                run: run?,
                call: input.call_index.map(CallIndex),
                filter: input.filter()?,
            }),
            ActionName::Result => {
                let most_bytes = within("maxBytes", input.max_bytes, 4..=MOST_PAGE_BYTES)?;
                let most_bytes = most_bytes.unwrap_or(MOST_PAGE_BYTES) as usize;
                Ok(Action::Result {
                    run: run?,
                    attempt,
                    offset: input.offset.unwrap_or(0) as usize,
                    most_bytes,
                })
            }
        }
    }

    fn into_run(self, cwd: &Path) -> Result<Action, String> {
        let (limits, mut manner) = (self.limits()?, self.manner());
        let script;
        (script, manner.script_source) =
            match (self.script, absolute("scriptPath", self.script_path)?, self.name) {
                (Some(text), None, None) => {
                    (ScriptInput::Text { name: "<script>".to_owned(), text }, "inline")
                }
                (None, Some(path), None) => (ScriptInput::File(path), "path"),
                (None, None, Some(name)) => (ScriptInput::Saved(name), "name"),
                _ => return Err("give exactly one of `script`, `scriptPath` and `name`".to_owned()),
            };
        // Hosts often send an object as its JSON text.
        let decoded =
            self.args.as_ref().and_then(Value::as_str).and_then(|t| t.parse::<Value>().ok());
        let decoded = decoded.filter(|value| value.is_object() || value.is_array());
        manner.warning =
            decoded.is_some().then_some("`args` arrived as JSON text, and was decoded");
        let job = Job {
            script,
            args: decoded.or(self.args),
            project_dir: absolute("projectDir", self.project_dir)?
                .unwrap_or_else(|| cwd.to_owned()),
            workflow_folders: Vec::new(),
            dialect: self.dialect,
            limits,
            default_backend: None,
            mock_answers: None,
        };
        let request = RunRequest {
            job,
            mock: self.mock.unwrap_or(false),
            reuse: self.reuse,
            rerun: self.rerun.unwrap_or_default(),
        };
        Ok(Action::Run(request, manner))
    }

    fn into_resume(self, id: RunId) -> Result<Action, String> {
        let (limits, manner) = (self.limits()?, self.manner());
        let answers = self.checkpoint_replies.into_iter().flatten().map(|(key, answer)| {
            let index = key.parse::<u32>().ok().filter(|index| index.to_string() == key);
            let wrong = || {
                format!(
                    "a key of `checkpointReplies` is a call index such as \"3\", and not \"{key}\""
                )
            };
            Ok((CallIndex(index.ok_or_else(wrong)?), answer))
        });
        let request = ResumeRequest {
            id,
            limits,
            answers: answers.collect::<Result<_, String>>()?,
            retry_failed: self.retry_failed.unwrap_or(false),
            rerun: self.rerun.unwrap_or_default(),
        };
        Ok(Action::Resume(request, manner))
    }

    fn manner(&self) -> Manner {
        let (background, auto_resume) =
            (self.background.unwrap_or(false), self.auto_resume.unwrap_or(false));
        Manner { background, auto_resume, script_source: "stored", warning: None }
    }

    fn limits(&self) -> Result<GivenLimits, String> {
        if self.max_cost.is_some_and(|dollars| dollars <= 0.0) {
            return Err("maxCost must be above 0".to_owned());
        }
        Ok(GivenLimits {
            max_agents: within("maxAgents", self.max_agents, 1..=u64::MAX)?,
            concurrency: within("concurrency", self.concurrency, 1..=u64::MAX)?,
            agent_retries: self.agent_retries,
            max_cost: self.max_cost,
            max_tokens: within("maxTokens", self.max_tokens, 1..=u64::MAX)?,
        })
    }

    fn filter(&self) -> Result<SnapshotFilter, String> {
        let length = self.label_glob.as_ref().map(|glob| glob.chars().count() as u64);
        within("the length of labelGlob", length, 1..=128)?;
        let usual = SnapshotFilter::default();
        Ok(SnapshotFilter {
            last_n: within("lastN", self.last_n, 1..=MOST_SHOWN)?
                .map_or(usual.last_n, |n| n as usize),
            log_lines: within("logLines", self.log_lines, 0..=MOST_SHOWN)?
                .map_or(usual.log_lines, |n| n as usize),
            label_glob: self.label_glob.clone(),
        })
    }
}

fn check_fields(arguments: &JsonObject) -> Result<(), String> {
    let named = arguments
        .get("action")
        .ok_or("`action` is required: run, resume, status, result or stop")?;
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
