//! Starting and resuming workflows.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use agentprism_core::agent::AnswerChannel;
use agentprism_core::run::GivenLimits;
use agentprism_core::settings::AdvanceAnswer;
use agentprism_service::{Depth, Job, ResumeRequest, RunRequest, ScriptInput, ValidateRequest};
use serde_json::Value;

use crate::client::run_id;
use crate::convert::convert_whole;
use crate::{Client, Error, Outcome, Result, Run, Validation};

const DRY_RUN_TIME: Duration = Duration::from_secs(30);

/// A workflow's JavaScript.
#[derive(Clone, Debug)]
pub struct Script(ScriptInput);

impl Script {
    /// The script itself.
    pub fn text(source: impl Into<String>) -> Self {
        Self(ScriptInput::Text { name: "<script>".to_owned(), text: source.into() })
    }

    /// A file, which is read when the run starts.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(ScriptInput::File(path.into()))
    }

    /// A saved workflow of the project or the user.
    pub fn saved(name: impl Into<String>) -> Self {
        Self(ScriptInput::Saved(name.into()))
    }
}

/// The limits of a run. An unset limit takes its default, or keeps its previous value on a resume.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Limits(GivenLimits);

impl Limits {
    /// Creates limits with none set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls at once: 8 by default, and at most 256.
    pub fn concurrency(self, calls: u32) -> Self {
        Self(GivenLimits { concurrency: Some(calls.into()), ..self.0 })
    }

    /// The most calls that the script may make: 1,000 by default.
    pub fn max_agents(self, calls: u32) -> Self {
        Self(GivenLimits { max_agents: Some(calls.into()), ..self.0 })
    }

    /// Extra attempts at a call that fails: none by default, and at most 3.
    pub fn retries(self, attempts: u32) -> Self {
        Self(GivenLimits { agent_retries: Some(attempts.into()), ..self.0 })
    }

    /// Pauses the run once it has spent this many US dollars.
    pub fn max_cost(self, dollars: f64) -> Self {
        Self(GivenLimits { max_cost: Some(dollars), ..self.0 })
    }

    /// Pauses the run once it has used this many output tokens.
    pub fn max_tokens(self, tokens: u64) -> Self {
        Self(GivenLimits { max_tokens: Some(tokens), ..self.0 })
    }

    fn checked(self) -> Result<GivenLimits> {
        match self.0.max_cost {
            Some(cap) if !(cap.is_finite() && cap > 0.0) => {
                Err(Error::invalid(format!("max_cost must be an amount above 0, and not {cap}")))
            }
            _ => Ok(self.0),
        }
    }
}

/// A run that is yet to start, from [`Client::workflow`].
#[must_use]
pub struct Workflow {
    client: Client,
    job: Job,
    limits: Limits,
    dialect: Option<String>,
    mock: bool,
    remote: bool,
    reuse: Option<String>,
    rerun: Vec<String>,
    allows_changed_files: bool,
    answers: BTreeMap<String, AdvanceAnswer>,
    auto_resume: Option<bool>,
}

impl Workflow {
    pub(crate) fn new(client: Client, Script(script): Script) -> Self {
        let job = Job {
            script,
            args: None,
            arg_words: Vec::new(),
            project_dir: PathBuf::new(),
            workflow_folders: Vec::new(),
            dialect: None,
            limits: GivenLimits::default(),
            default_backend: None,
            site_models: BTreeMap::new(),
            mock_answers: None,
            own_files: Vec::new(),
        };
        let (limits, dialect, mock, reuse, rerun, allows_changed_files, answers, auto_resume) =
            Default::default();
        Self {
            client,
            job,
            limits,
            dialect,
            mock,
            remote: false,
            reuse,
            rerun,
            allows_changed_files,
            answers,
            auto_resume,
        }
    }

    /// The script's `args`.
    pub fn args(mut self, args: impl Into<Value>) -> Self {
        self.job.args = Some(args.into());
        self
    }

    /// The project's folder. By default, the client's.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.job.project_dir = folder.into();
        self
    }

    /// The backend for calls that name none.
    pub fn backend(mut self, name: impl Into<String>) -> Self {
        self.job.default_backend = Some(name.into());
        self
    }

    /// Sets the run's limits, which the policy may lower.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Rehearses with made-up answers. No agent or runner is called.
    pub fn mock(self, mock: bool) -> Self {
        Self { mock, ..self }
    }

    /// Rehearses with these answers, by label, as `--mock-answers` takes them.
    pub fn mock_answers(mut self, answers: Value) -> Self {
        self.job.mock_answers = Some(answers);
        self
    }

    /// Searches this folder for saved workflows before the usual folders.
    pub fn workflows_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.job.workflow_folders.push(folder.into());
        self
    }

    /// Sets the script's dialect, by the name that `--dialect` takes. By default it is detected
    /// from the script.
    pub fn dialect(self, name: impl Into<String>) -> Self {
        Self { dialect: Some(name.into()), ..self }
    }

    /// Takes the results of unchanged calls from an earlier run.
    pub fn reuse(self, run_id: impl Into<String>) -> Self {
        Self { reuse: Some(run_id.into()), ..self }
    }

    /// Reuses agents' results even if files have changed since the reused run ended. Tools run
    /// again.
    pub fn allow_changed_files(self, allows_changed_files: bool) -> Self {
        Self { allows_changed_files, ..self }
    }

    /// Answers the checkpoints with this label in advance.
    pub fn answer_labelled(mut self, label: impl Into<String>, answer: impl Into<Value>) -> Self {
        let answer = AdvanceAnswer { value: answer.into(), channel: AnswerChannel::Library };
        self.answers.insert(label.into(), answer);
        self
    }

    /// Runs the calls whose labels match this glob, even if they could be reused.
    pub fn rerun(mut self, glob: impl Into<String>) -> Self {
        self.rerun.push(glob.into());
        self
    }

    /// When a quota is spent, waits for its reset and goes on. With no known reset time, tries
    /// again at growing intervals.
    pub fn auto_resume(self, auto_resume: bool) -> Self {
        Self { auto_resume: Some(auto_resume), ..self }
    }

    /// Sends the agents' turns to the workers of the configured cluster. This requires the crate
    /// feature `cluster`.
    pub fn remote(self, remote: bool) -> Self {
        Self { remote, ..self }
    }

    /// Checks the workflow at no cost, as `agentprism validate --no-probe` does. Nothing is stored,
    /// and no agent or runner is called.
    pub async fn validate(self) -> Result<Validation> {
        let job = completed(self.job, self.limits, self.dialect)?;
        let request = ValidateRequest { job, depth: Depth::DryRun, timeout: DRY_RUN_TIME };
        let report = self.client.service.validate(request).await.map_err(Error::of_service)?;
        let (validation, json) = convert_whole(report)?;
        Ok(Validation { json, ..validation })
    }

    /// Returns once the run is in the store. A script that cannot run is an error.
    pub async fn start(self) -> Result<Run> {
        let request = RunRequest {
            job: completed(self.job, self.limits, self.dialect)?,
            mock: self.mock,
            remote: self.remote,
            reuse: self.reuse.as_deref().map(run_id).transpose()?,
            rerun: self.rerun,
            allows_changed_files: self.allows_changed_files,
            answers: self.answers,
            approvals: Vec::new(),
        };
        let service = &self.client.service;
        Run::owned(service, service.start(request, self.client.attendant(self.auto_resume)).await)
    }

    /// Starts the run, and waits until it ends or pauses.
    pub async fn run(self) -> Result<Outcome> {
        self.start().await?.outcome().await
    }
}

fn completed(job: Job, limits: Limits, dialect: Option<String>) -> Result<Job> {
    let dialect = dialect.map(|name| name.parse()).transpose().map_err(Error::invalid)?;
    Ok(Job { limits: limits.checked()?, dialect, ..job })
}

/// A run that is yet to continue, from [`Client::resume`].
#[must_use]
pub struct Resume {
    client: Client,
    id: String,
    limits: Limits,
    project_dir: Option<PathBuf>,
    answers: BTreeMap<String, Value>,
    retry_failed: bool,
    remote: bool,
    rerun: Vec<String>,
    auto_resume: Option<bool>,
}

impl Resume {
    pub(crate) fn new(client: Client, id: String) -> Self {
        let (limits, project_dir, answers, retry_failed, rerun, auto_resume) = Default::default();
        Self {
            client,
            id,
            limits,
            project_dir,
            answers,
            retry_failed,
            remote: false,
            rerun,
            auto_resume,
        }
    }

    /// Answers one of the outcome's [`pending_checkpoints`](Outcome::pending_checkpoints).
    pub fn answer(self, call_index: u32, answer: impl Into<Value>) -> Self {
        self.answer_labelled(call_index.to_string(), answer)
    }

    /// Answers the waiting checkpoints with this label. If none is waiting, answers future ones in
    /// advance.
    pub fn answer_labelled(mut self, label: impl Into<String>, answer: impl Into<Value>) -> Self {
        self.answers.insert(label.into(), answer.into());
        self
    }

    /// Where the project is now, if it has moved.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self { project_dir: Some(folder.into()), ..self }
    }

    /// Changes the run's limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Runs the failed calls again, even if the run completed.
    pub fn retry_failed(self, retry_failed: bool) -> Self {
        Self { retry_failed, ..self }
    }

    /// Runs the calls whose labels match this glob again.
    pub fn rerun(mut self, glob: impl Into<String>) -> Self {
        self.rerun.push(glob.into());
        self
    }

    /// When a quota is spent, waits for its reset and continues. With no known reset time, tries
    /// again at growing intervals. By default the run keeps its previous setting.
    pub fn auto_resume(self, auto_resume: bool) -> Self {
        Self { auto_resume: Some(auto_resume), ..self }
    }

    /// Makes a local run a [remote](Workflow::remote) one. A run that was remote stays so.
    pub fn remote(self, remote: bool) -> Self {
        Self { remote, ..self }
    }

    /// Returns once this process owns the run, and any answers are stored.
    pub async fn start(self) -> Result<Run> {
        let Self {
            client,
            id,
            limits,
            project_dir,
            answers,
            retry_failed,
            remote,
            rerun,
            auto_resume,
        } = self;
        let request = ResumeRequest::of(run_id(&id)?, AnswerChannel::Library);
        let request = ResumeRequest {
            limits: limits.checked()?,
            project_dir,
            answers,
            retry_failed,
            remote,
            rerun,
            ..request
        };
        Run::owned(
            &client.service,
            client.service.resume(request, client.attendant(auto_resume)).await,
        )
    }

    /// Resumes the run, and waits until it ends or pauses.
    pub async fn run(self) -> Result<Outcome> {
        self.start().await?.outcome().await
    }
}
