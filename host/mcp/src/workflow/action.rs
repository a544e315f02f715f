//! What the tool's arguments ask for, once each is within its bounds.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agentprism_core::agent::{AnswerChannel, Permission};
use agentprism_core::run::GivenLimits;
use agentprism_core::settings::{AdvanceAnswer, GivenSettings, PermissionMode};
use agentprism_core::{CallIndex, RunId};
use agentprism_service::view::Finding;
use agentprism_service::view::{ModelFilter, SnapshotFilter};
use agentprism_service::{Depth, Job, ResumeRequest, RunRequest, ScriptInput, ValidateRequest};
use serde::Deserialize;
use serde_json::Value;

use super::input::{ActionName, Input, MOST_PAGE_BYTES, MOST_SHOWN, MOST_WAIT_MS, Permissions};
use crate::arguments::{absolute, within};

const MOST_SPECS: u64 = 16;
const USUAL_LISTED: u64 = 20;
const VALIDATION_TIME: Duration = Duration::from_secs(30);

pub enum Action {
    Run(Box<RunRequest>, RunOptions),
    Resume(ResumeRequest, RunOptions),
    Status {
        run: RunId,
        attempt: Option<u32>,
        filter: SnapshotFilter,
        wait: Duration,
        background: bool,
    },
    Result {
        run: RunId,
        attempt: Option<u32>,
        offset: usize,
        most_bytes: usize,
    },
    Transcript {
        run: RunId,
        attempt: Option<u32>,
        call: CallIndex,
        offset: usize,
        most_bytes: usize,
    },
    Steer {
        run: RunId,
        call: CallIndex,
        text: String,
    },
    Restart {
        run: RunId,
        call: CallIndex,
        run_options: RunOptions,
    },
    Pause {
        run: RunId,
        filter: SnapshotFilter,
    },
    Stop {
        run: RunId,
        call: Option<CallIndex>,
        filter: SnapshotFilter,
    },
    Permit {
        run: RunId,
        id: String,
        permission: Permission,
        outcome: Value,
    },
    Validate(Box<ValidateRequest>),
    List {
        only_in: Option<PathBuf>,
        folder: Option<PathBuf>,
        count: usize,
    },
    Config {
        specs: Vec<String>,
        folder: PathBuf,
        filter: Option<ModelFilter>,
    },
}

/// How to execute a run, and what to add to its reply.
pub struct RunOptions {
    pub background: bool,
    pub wait: Option<Duration>,
    pub settings: GivenSettings,
    pub script_source: &'static str,
    pub warnings: Vec<Finding>,
}

impl Action {
    pub fn new(mut input: Input, usual_folder: Option<&Path>) -> Result<Self, String> {
        let (run, attempt) = (input.run_id.clone().ok_or("`runId` is required"), input.attempt);
        let only_in = absolute("projectDir", input.project_dir.take())?;
        let folder = only_in.clone().or(usual_folder.map(Path::to_owned));
        let project = folder.clone().ok_or("`projectDir` is required over HTTP");
        let wait = within("waitMs", input.wait_ms, 0..=MOST_WAIT_MS)?.map(Duration::from_millis);
        let permissions = input.permissions.map(|given| match given {
            Permissions::Ask => PermissionMode::Wait,
            Permissions::Allow => PermissionMode::Allow,
            Permissions::Deny => PermissionMode::Deny,
        });
        let settings = GivenSettings { permissions, auto_resume: input.auto_resume };
        let (background, remote) =
            (input.background.unwrap_or(false), input.remote.unwrap_or(false));
        let call = input.call_index.map(CallIndex).ok_or("`callIndex` is required");
        let offset = input.offset.unwrap_or(0) as usize;
        let most_bytes = within("maxBytes", input.max_bytes, 4..=MOST_PAGE_BYTES)?
            .unwrap_or(MOST_PAGE_BYTES) as usize;
        let mut run_options = RunOptions {
            background,
            wait,
            settings,
            script_source: "stored",
            warnings: Vec::new(),
        };
        let rerun = input.rerun.take().unwrap_or_default();
        let answers = input.checkpoint_replies.take().unwrap_or_default();
        Ok(match input.action {
            ActionName::Run => {
                let job = input.job(project?, &mut run_options)?;
                let in_advance =
                    |(label, value)| (label, AdvanceAnswer { value, channel: AnswerChannel::Tool });
                let request = RunRequest {
                    job,
                    mock: input.mock.unwrap_or(false),
                    remote,
                    reuse: input.reuse,
                    rerun,
                    allows_changed_files: input.allow_changed_files.unwrap_or(false),
                    answers: answers.into_iter().map(in_advance).collect(),
                    approvals: Vec::new(),
                };
                Self::Run(Box::new(request), run_options)
            }
            ActionName::Validate => {
                let depth = if input.probe == Some(false) { Depth::DryRun } else { Depth::Probe };
                let job = input.job(project?, &mut run_options)?;
                Self::Validate(Box::new(ValidateRequest { job, depth, timeout: VALIDATION_TIME }))
            }
            ActionName::Resume => {
                let (limits, retry_failed) = (input.limits()?, input.retry_failed.unwrap_or(false));
                Self::Resume(
                    ResumeRequest {
                        project_dir: only_in,
                        limits,
                        answers,
                        retry_failed,
                        remote,
                        rerun,
                        ..ResumeRequest::of(run?, AnswerChannel::Tool)
                    },
                    run_options,
                )
            }
            ActionName::Status => Self::Status {
                run: run?,
                attempt,
                filter: input.filter()?,
                wait: wait.unwrap_or_default(),
                background,
            },
            ActionName::Pause => Self::Pause { run: run?, filter: input.filter()? },
            ActionName::Stop => Self::Stop { run: run?, call: call.ok(), filter: input.filter()? },
            ActionName::Result => Self::Result { run: run?, attempt, offset, most_bytes },
            ActionName::Transcript => {
                Self::Transcript { run: run?, attempt, call: call?, offset, most_bytes }
            }
            ActionName::Steer => Self::Steer {
                run: run?,
                call: call?,
                text: input.text.ok_or("`text` is required")?,
            },
            ActionName::Restart => Self::Restart { run: run?, call: call?, run_options },
            ActionName::PermissionsResponse => {
                let mut response = Value::Object(input.response.ok_or("`response` is required")?);
                let (id, permission) = (
                    input.permission_id.ok_or("`permissionId` is required")?,
                    permission(&response)?,
                );
                Self::Permit { run: run?, id, permission, outcome: response["outcome"].take() }
            }
            ActionName::List => {
                let count =
                    within("limit", input.limit, 1..=MOST_SHOWN)?.unwrap_or(USUAL_LISTED) as usize;
                Self::List { only_in, folder, count }
            }
            ActionName::Config => {
                let mut specs = Vec::new();
                for (name, given) in
                    [("harnesses", input.harnesses), ("modelSpecs", input.model_specs)]
                {
                    within(
                        &format!("the length of {name}"),
                        given.as_ref().map(|all| all.len() as u64),
                        1..=MOST_SPECS,
                    )?;
                    specs.extend(given.into_iter().flatten());
                }
                within("the length of modelFilter", length(&input.model_filter), 1..=128)?;
                let filter = input.model_filter.map(|text| text.parse()).transpose();
                Self::Config {
                    specs,
                    folder: project?,
                    filter: filter.map_err(|error| format!("`modelFilter`: {error}"))?,
                }
            }
        })
    }
}

impl Input {
    fn job(&mut self, project_dir: PathBuf, run_options: &mut RunOptions) -> Result<Job, String> {
        let script;
        (script, run_options.script_source) = match (
            self.script.take(),
            absolute("scriptPath", self.script_path.take())?,
            self.name.take(),
        ) {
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
        run_options.warnings.extend(
            decoded
                .is_some()
                .then(|| "`args` arrived as JSON text, and was decoded".to_owned().into()),
        );
        Ok(Job {
            script,
            args: decoded.or(self.args.take()),
            arg_words: Vec::new(),
            project_dir,
            workflow_folders: Vec::new(),
            dialect: self.dialect,
            limits: self.limits()?,
            default_backend: None,
            site_models: Default::default(),
            mock_answers: self.mock_answers.take().map(Value::Object),
            own_files: Vec::new(),
        })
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
        within("the length of labelGlob", length(&self.label_glob), 1..=128)?;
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

fn length(text: &Option<String>) -> Option<u64> {
    text.as_ref().map(|text| text.chars().count() as u64)
}

fn permission(response: &Value) -> Result<Permission, String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Response {
        outcome: Outcome,
    }
    #[derive(Deserialize)]
    #[serde(
        tag = "outcome",
        rename_all = "camelCase",
        rename_all_fields = "camelCase",
        deny_unknown_fields
    )]
    enum Outcome {
        Selected { option_id: String },
        Cancelled {},
    }
    let form = r#"It is {"outcome": {"outcome": "selected", "optionId": "…"}}"#;
    Ok(
        match Response::deserialize(response)
            .map_err(|error| format!("`response`: {error}. {form}"))?
            .outcome
        {
            Outcome::Selected { option_id } => Permission::Select(option_id),
            Outcome::Cancelled {} => Permission::Cancel,
        },
    )
}
