//! The shape of the tool's arguments.
//!
//! Model APIs refuse a schema with `oneOf` at its root, so the published one is a flat object.
//! It is checked as the union that it stands for: each action takes only its own fields.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agentprism_core::RunId;
use agentprism_core::config::ToolSchema;
use agentprism_core::dialect::Dialect;
use agentprism_core::text::near_miss;
use rmcp::model::JsonObject;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::action::Action;
use crate::arguments;

pub const MOST_PAGE_BYTES: u64 = 16_384;
pub const MOST_SHOWN: u64 = 50;
pub const MOST_WAIT_MS: u64 = 3_600_000;

/// Actions and fields of earlier versions of this tool, each with what to do now.
const RETIRED: [(&str, &str); 9] = [
    ("inspect", "Use the action `status`"),
    ("await", "Use the action `status` with `waitMs`"),
    ("resumeFromRunId", "Use the action `resume`, or `reuse` for an edited script"),
    ("resumePolicy", "Use `reuse`, which matches calls by their content"),
    ("agentTimeoutMs", "Give agent() the option `timeoutMs`"),
    ("agentIdleTimeoutMs", "Give agent() the option `stallMs`"),
    ("tokenBudget", "Use `maxTokens`"),
    ("probeTimeoutMs", "Leave it out, or set AGENTPRISM_ACP_INIT_TIMEOUT_MS"),
    ("forceOwner", "Leave it out: `stop` reaches whichever process owns the run"),
];

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Input {
    pub action: ActionName,
    /// run, validate: the script's text.
    pub script: Option<String>,
    /// run: the absolute path of a script file, in place of `script`.
    pub script_path: Option<PathBuf>,
    /// run: a saved workflow, in place of `script`.
    pub name: Option<String>,
    /// run: "agentprism" or "claude". Default: the script's own.
    #[schemars(with = "Option<String>")]
    pub dialect: Option<Dialect>,
    /// run: the absolute folder that agents work in. Default: the host's own. resume: its new place, if it has moved.
    pub project_dir: Option<PathBuf>,
    /// run: any JSON. The script reads it as `args`.
    #[serde(default, deserialize_with = "even_null")]
    pub args: Option<Value>,
    /// run, resume: the most calls that the script may make. Default 1000.
    #[schemars(range(min = 1))]
    pub max_agents: Option<u64>,
    /// run, resume: calls at once. Default 8, clamped to 256 unless remote.
    #[schemars(range(min = 1))]
    pub concurrency: Option<u64>,
    /// run, resume: extra attempts at a call that fails. Default 0, clamped to 3.
    pub agent_retries: Option<u64>,
    /// run, resume: pause when this many US dollars are spent.
    pub max_cost: Option<f64>,
    /// run, resume: pause when this many output tokens are used.
    #[schemars(range(min = 1))]
    pub max_tokens: Option<u64>,
    /// run, resume: reply at once. status: also ask to be told when the run ends or needs the user.
    pub background: Option<bool>,
    /// run, resume: the answer to all of the agents' requests. Only if the user said so. Default: ask.
    pub permissions: Option<Permissions>,
    /// run, resume: wait out a spent quota, reset time known or not.
    pub auto_resume: Option<bool>,
    /// run, resume: send the agents' turns to the user's cluster. Only if the user said so.
    pub remote: Option<bool>,
    /// run: the runId whose results to reuse.
    #[schemars(with = "Option<String>")]
    pub reuse: Option<RunId>,
    /// run: reuse though files have changed since that run ended. Ask the user first.
    pub allow_changed_files: Option<bool>,
    /// run, resume: globs of labels that must run again and not be reused.
    pub rerun: Option<Vec<String>>,
    /// resume: run the failed calls again, even if the run completed.
    pub retry_failed: Option<bool>,
    /// run, resume: the user's answers to checkpoints, as {"<label or callIndex>": answer}.
    pub checkpoint_replies: Option<BTreeMap<String, Value>>,
    /// The call to act on. stop: cancel only it, which gives the script null.
    pub call_index: Option<u32>,
    /// steer: what to tell the agent.
    pub text: Option<String>,
    /// status, result: an earlier attempt of a run that was retried.
    #[schemars(range(min = 1))]
    pub attempt: Option<u32>,
    /// run: rehearse with made-up answers, starting no agent.
    pub mock: Option<bool>,
    /// The run to act on: its id, the start of that, or "last".
    #[schemars(with = "Option<String>")]
    pub run_id: Option<RunId>,
    /// status, pause, stop: how many of the latest calls to show. Default 20.
    #[schemars(range(min = 1, max = MOST_SHOWN))]
    pub last_n: Option<u64>,
    /// status, pause, stop: how many of the latest log lines to show. Default 20.
    #[schemars(range(max = MOST_SHOWN))]
    pub log_lines: Option<u64>,
    /// status, pause, stop: show only calls whose label matches, with * and ?.
    pub label_glob: Option<String>,
    /// result, transcript: where the page starts, in bytes. Default 0.
    pub offset: Option<u64>,
    /// result, transcript: the size of the page. Default 16384.
    #[schemars(range(min = 4, max = MOST_PAGE_BYTES))]
    pub max_bytes: Option<u64>,
    /// run, resume, status: reply after this long at most, though the run goes on.
    #[schemars(range(max = MOST_WAIT_MS))]
    pub wait_ms: Option<u64>,
    /// validate: answers for the mock agents, as {"<label glob>": answer}.
    pub mock_answers: Option<JsonObject>,
    /// validate: ask the real agents whether they have the models and options. Default true.
    pub probe: Option<bool>,
    /// config: backend names. Default: all.
    pub harnesses: Option<Vec<String>>,
    /// config: "backend/model" specs, for the options of those models.
    pub model_specs: Option<Vec<String>>,
    /// config: list the models that match this text or /regex/.
    pub model_filter: Option<String>,
    /// list: how many runs. Default 20.
    #[schemars(range(min = 1, max = MOST_SHOWN))]
    pub limit: Option<u64>,
    /// permissions-response: from `pendingPermissions`.
    pub permission_id: Option<String>,
    /// permissions-response: {"outcome": {"outcome": "selected", "optionId": "…"}}, or {"outcome": {"outcome": "cancelled"}}.
    pub response: Option<JsonObject>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ActionName {
    Run,
    Resume,
    Status,
    Result,
    Transcript,
    Steer,
    Restart,
    Pause,
    Stop,
    PermissionsResponse,
    Validate,
    List,
    Config,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Permissions {
    Ask,
    Allow,
    Deny,
}

impl ActionName {
    fn fields(self) -> Vec<&'static str> {
        let job = ["script", "scriptPath", "name", "dialect", "projectDir", "args"];
        let execution = [
            "maxAgents",
            "concurrency",
            "agentRetries",
            "maxCost",
            "maxTokens",
            "background",
            "waitMs",
            "autoResume",
            "remote",
            "permissions",
            "rerun",
            "checkpointReplies",
        ];
        let view = ["runId", "lastN", "logLines", "labelGlob"];
        match self {
            Self::Run => [&job[..], &["mock", "reuse", "allowChangedFiles"], &execution].concat(),
            Self::Resume => [&["runId", "projectDir", "retryFailed"], &execution[..]].concat(),
            Self::Status => [&view[..], &["attempt", "waitMs", "background"]].concat(),
            Self::Result => vec!["runId", "offset", "maxBytes", "attempt"],
            Self::Transcript => vec!["runId", "callIndex", "offset", "maxBytes", "attempt"],
            Self::Steer => vec!["runId", "callIndex", "text"],
            Self::Restart => vec!["runId", "callIndex", "background", "waitMs"],
            Self::Pause => view.to_vec(),
            Self::Stop => [&view[..], &["callIndex"]].concat(),
            Self::PermissionsResponse => vec!["runId", "permissionId", "response"],
            Self::Validate => {
                [&job[..], &["maxAgents", "maxTokens", "mockAnswers", "probe"]].concat()
            }
            Self::List => vec!["projectDir", "limit"],
            Self::Config => vec!["projectDir", "harnesses", "modelSpecs", "modelFilter"],
        }
    }
}

impl Input {
    pub fn schema(form: ToolSchema) -> JsonObject {
        let flat = arguments::flat_schema::<Self>();
        if form == ToolSchema::Flat { flat } else { union(&flat["properties"]) }
    }

    /// `folder` is the project of a request that names none.
    pub fn parse(mut arguments: JsonObject, folder: Option<&Path>) -> Result<Action, String> {
        arguments.retain(|name, value| name == "args" || !value.is_null());
        // Models often repeat `projectDir` from the run's start. Ignore it, since the id alone
        // identifies the run.
        if arguments.contains_key("runId")
            && arguments.get("action").is_some_and(|name| name != "resume")
        {
            arguments.remove("projectDir");
        }
        check_fields(&arguments)?;
        Action::new(agentprism_core::json::read(arguments)?, folder)
    }
}

fn union(properties: &Value) -> JsonObject {
    let branches = properties["action"]["enum"].as_array().into_iter().flatten().filter_map(|name| {
        let fields = ActionName::deserialize(name).ok()?.fields();
        let mut own: Value = fields.iter().map(|field| (*field, properties[field].clone())).collect();
        own["action"] = json!({"const": name});
        let required = ["action", "runId"].into_iter().filter(|field| own.get(field).is_some()).collect::<Vec<_>>();
        Some(json!({"type": "object", "required": required, "properties": own, "additionalProperties": false}))
    });
    [("type".to_owned(), json!("object")), ("oneOf".to_owned(), branches.collect())]
        .into_iter()
        .collect()
}

fn check_fields(arguments: &JsonObject) -> Result<(), String> {
    let retired = |name: &str| {
        RETIRED
            .iter()
            .find(|(old, _)| *old == name)
            .map(|(old, advice)| format!("`{old}` is gone. {advice}"))
    };
    let named = arguments
        .get("action")
        .ok_or("`action` is required. To start a workflow, it is \"run\"")?;
    let action = ActionName::deserialize(named).map_err(|error| {
        named.as_str().and_then(retired).unwrap_or(format!("`action`: {error}"))
    })?;
    let fields = action.fields();
    let Some(name) =
        arguments.keys().find(|name| *name != "action" && !fields.contains(&name.as_str()))
    else {
        return Ok(());
    };
    Err(retired(name).unwrap_or_else(|| match near_miss(name, fields.iter().copied()) {
        Some(meant) => format!("there is no field `{name}`. Did you mean `{meant}`?"),
        None => format!("action {named} takes no `{name}`. Its fields are {}", fields.join(", ")),
    }))
}

fn even_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}
