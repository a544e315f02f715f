//! Starts and resumes runs in this process.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_agents::MockAnswers;
use agentprism_core::agent::AnswerChannel;
use agentprism_core::approval::{Approval, Approver};
use agentprism_core::call::Source;
use agentprism_core::dialect::Dialect;
use agentprism_core::run::{GivenLimits, RunLimits, RunStatus};
use agentprism_core::settings::{AdvanceAnswer, GivenSettings, RunSettings};
use agentprism_core::{CallIndex, RunId, text};
use agentprism_engine::{Admitted, Inspected, ResumeSpec, ReuseSpec, RunSpec};
use agentprism_store::Pins;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::input::ScriptInput;
use crate::trust::Answerer;
use crate::{Attendant, Service, ServiceError, Started};

const MOST_ANSWER_BYTES: usize = 1 << 20;

/// A script and all that it is given, to run or to validate.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub script: ScriptInput,
    pub args: Option<Value>,
    /// The key and value of each `--arg` on a command line. They override `args`.
    #[serde(default)]
    pub arg_words: Vec<(String, String)>,
    pub project_dir: PathBuf,
    /// These come before the usual folders of saved workflows.
    pub workflow_folders: Vec<PathBuf>,
    /// `None` means the dialect detected from the script.
    pub dialect: Option<Dialect>,
    pub limits: GivenLimits,
    /// For calls whose model names no backend.
    pub default_backend: Option<String>,
    /// Model specs for calls that have none, by the `site` that a dry run gave for each.
    pub site_models: BTreeMap<String, String>,
    /// Label globs and their answers. With these, a run is a mock one.
    pub mock_answers: Option<Value>,
    /// The files that the caller reads the job from or writes its output to. Changes to them do not
    /// prevent reuse.
    #[serde(default)]
    pub own_files: Vec<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RunRequest {
    pub job: Job,
    pub mock: bool,
    /// Send the agents' turns to the cluster, unless it is a mock run.
    #[serde(default)]
    pub remote: bool,
    /// The run whose results to reuse.
    pub reuse: Option<RunId>,
    /// Globs of the labels of calls that must run again, even if they could be reused.
    pub rerun: Vec<String>,
    /// Reuse results even if files have changed since that run ended.
    #[serde(default)]
    pub allows_changed_files: bool,
    /// Answers given in advance to checkpoints, by label.
    #[serde(default)]
    pub answers: BTreeMap<String, AdvanceAnswer>,
    pub approvals: Vec<Approval>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ResumeRequest {
    pub id: RunId,
    /// Where the project is now, if it has moved.
    #[serde(default)]
    pub project_dir: Option<PathBuf>,
    pub limits: GivenLimits,
    /// Answers to checkpoints, by index or label.
    pub answers: BTreeMap<String, Value>,
    /// See `Job::own_files`.
    #[serde(default)]
    pub own_files: Vec<PathBuf>,
    pub retry_failed: bool,
    /// Send the agents' turns to the cluster from now on. A run that was remote stays so.
    #[serde(default)]
    pub remote: bool,
    /// If this is not empty, only these failed calls run again.
    #[serde(default)]
    pub restarts: BTreeSet<CallIndex>,
    pub rerun: Vec<String>,
    pub approvals: Vec<Approval>,
    /// Where the answers and the limits came from.
    pub channel: AnswerChannel,
}

impl ResumeRequest {
    /// Makes a request that resumes the run with no changes.
    pub fn of(id: RunId, channel: AnswerChannel) -> Self {
        let (project_dir, limits, answers, own_files, rerun, approvals) = Default::default();
        Self {
            id,
            project_dir,
            limits,
            answers,
            own_files,
            retry_failed: false,
            remote: false,
            restarts: BTreeSet::new(),
            rerun,
            approvals,
            channel,
        }
    }
}

impl Service {
    /// Returns once the run is in the store.
    pub async fn start(
        self: &Arc<Self>,
        request: RunRequest,
        attendant: Attendant,
    ) -> Result<Started, ServiceError> {
        let RunRequest {
            mut job,
            mock,
            remote,
            reuse,
            rerun,
            allows_changed_files,
            answers,
            approvals,
        } = request;
        let (mocked, limits) = (mock_answers(job.mock_answers.as_ref())?, job.limits);
        let mock = mock || mocked.is_some();
        let within = if mock { None } else { self.enclosing_run().await? };
        let (remote, words) = (remote && !mock, std::mem::take(&mut job.arg_words));
        let has_args = job.args.is_some() || !words.is_empty();
        let mut spec = self.spec(job, mock).await?;
        spec.limits = spec.limits.placed(remote);
        self.check_advance_answers(&answers, &spec.library.project).await?;
        spec.settings = RunSettings { answers, within, remote, ..RunSettings::default() }
            .with(attendant.settings);
        spec.reuse = self.reuse_spec(reuse, rerun, allows_changed_files, mock).await?;
        let script = self.inspect(&mut spec, &words).await?;
        let twin = self.paused_twin(&spec, &script.source.imports).await?;
        if let (Some(twin), Some(offer)) = (&twin, &attendant.offer)
            && offer.accepts(&format!("{}.\nResume it instead?", twin.description)).await
        {
            let answers = spec.settings.answers.into_iter();
            let request = ResumeRequest {
                limits,
                answers: answers.map(|(label, answer)| (label, answer.value)).collect(),
                own_files: spec.own_files,
                approvals,
                remote,
                ..ResumeRequest::of(twin.id.clone(), AnswerChannel::Command)
            };
            return self.resume(request, attendant).await;
        }
        let answerer = match mock {
            true => Answerer::Mock { answers: mocked, speaks_acp: true },
            false if remote => Answerer::Remote(self.served_backends(&spec.library.project).await?),
            false => Answerer::Real(attendant.approver.as_deref()),
        };
        if spec.default_backend.is_none() {
            spec.default_backend = self.earlier_backend(&spec, &answerer).await?;
        }
        let grant = self.grant(&spec.library.project, &script.meta, approvals, answerer).await?;
        // A remote run chooses now, which starts no agent, so that a resume need not ask the workers.
        if remote && spec.default_backend.is_none() {
            spec.default_backend = Some(grant.default_backend.choose().await);
        }
        let checked = self.toolbox.check_settings(&script.source.all_text(), &grant.policy).await;
        checked.map_err(|problem| {
            ServiceError::Rejected(agentprism_core::WorkflowError::invalid(problem))
        })?;
        let forgotten = if has_args { None } else { self.forgotten_args(&spec).await? };
        let mut admitted = self.engine.admit(self.store().await?, spec, script, grant).await?;
        admitted
            .warnings
            .extend(twin.filter(|_| attendant.offer.is_none()).map(|twin| twin.warning()));
        admitted.warnings.extend(forgotten);
        Ok(self.launch(admitted, attendant))
    }

    /// Checks the spec's script, and replaces its args with those that the script will get.
    pub(crate) async fn inspect(
        &self,
        spec: &mut RunSpec,
        words: &[(String, String)],
    ) -> Result<Inspected, ServiceError> {
        let inspect = async {
            let script = self.engine.inspect(&spec.script, &spec.library).await?;
            spec.args = self.engine.settle_args(&script, spec.args.take(), words).await?;
            Ok(script)
        };
        inspect.await.map_err(ServiceError::Rejected)
    }

    /// A warning for a run with no args that reuses one which had some.
    async fn forgotten_args(&self, spec: &RunSpec) -> Result<Option<String>, ServiceError> {
        let Some(reuse) = &spec.reuse else { return Ok(None) };
        let defaults = spec.args.as_ref().map(Value::to_string);
        self.view(&reuse.from.id, None, move |reader, run| {
            let warning = format!("run {} was given args, and this run has none", run.id);
            let earlier = reader.admission(run)?.args;
            Ok((earlier.is_some() && earlier != defaults).then_some(warning))
        })
        .await
    }

    async fn check_advance_answers(
        &self,
        answers: &BTreeMap<String, AdvanceAnswer>,
        project: &Path,
    ) -> Result<(), ServiceError> {
        check_size(answers.values().map(|answer| &answer.value))?;
        let is_from_model = answers.values().any(|answer| answer.channel == AnswerChannel::Tool);
        if is_from_model && self.policy(project).await?.is_strict() {
            return Err(ServiceError::Input(
                "under the strict profile, only a person may answer a checkpoint. Leave out `checkpointReplies`".to_owned(),
            ));
        }
        Ok(())
    }

    pub(crate) async fn spec(&self, job: Job, mock: bool) -> Result<RunSpec, ServiceError> {
        let Job {
            script,
            args,
            arg_words: _,
            project_dir,
            workflow_folders,
            dialect,
            mut limits,
            default_backend,
            site_models,
            mock_answers,
            own_files,
        } = job;
        let library = self.library(&project_dir, &workflow_folders).await?;
        let script = self.read_script(script, &library).await?;
        let policy = self.policy(&library.project).await?;
        // Run one call at a time, so that a sequence of mock answers reaches the calls in order.
        limits.concurrency = mock_answers.as_ref().map(|_| 1).or(limits.concurrency);
        let default_backend = default_backend.or_else(|| self.named_backend(&policy));
        Ok(RunSpec {
            script,
            args,
            library,
            dialect,
            limits: RunLimits::default().with(limits),
            settings: RunSettings::default(),
            own_files,
            default_backend,
            site_models,
            mock,
            mock_answers,
            reuse: None,
        })
    }

    /// Returns once this process owns the run, and any answers are durable.
    pub async fn resume(
        self: &Arc<Self>,
        request: ResumeRequest,
        attendant: Attendant,
    ) -> Result<Started, ServiceError> {
        let admitted =
            self.take_over(request, attendant.settings, attendant.approver.as_deref()).await?;
        Ok(self.launch(admitted, attendant))
    }

    pub(crate) async fn take_over(
        &self,
        request: ResumeRequest,
        settings: GivenSettings,
        approver: Option<&dyn Approver>,
    ) -> Result<Admitted, ServiceError> {
        let ResumeRequest {
            id,
            project_dir,
            limits,
            answers,
            own_files,
            retry_failed,
            remote,
            restarts,
            rerun,
            mut approvals,
            channel,
        } = request;
        check_size(answers.values())?;
        let (run, Pins { meta, default_backend, .. }, pinned) = self
            .view(&id, None, |reader, run| {
                Ok((run.clone(), reader.admission(run)?.pins, reader.approvals(run)?))
            })
            .await?;
        if !run.mock {
            self.refuse_agent("resume a run")?;
        }
        // A model may pass a `projectDir` without meaning to move the run, so ignore it while the
        // run's folder still exists.
        let stays = channel == AnswerChannel::Tool && Path::new(&run.project_dir).is_dir();
        let project = match project_dir.filter(|_| !stays) {
            Some(folder) => self.project(&folder)?,
            None => PathBuf::from(&run.project_dir),
        };
        if settings.permissions.is_some() {
            self.require_person(&run, channel, "setting `permissions`", "resume").await?;
        }
        if !answers.is_empty() {
            self.require_person(&run, channel, "answering a checkpoint", "resume").await?;
        }
        if channel == AnswerChannel::App && approvals.iter().any(|given| given.channel == channel) {
            return Err(ServiceError::Input(format!(
                "an MCP host's panel cannot approve. Use `agentprism ui {id}` or `agentprism resume {id}`"
            )));
        }
        if run.limits.with(limits).exceeds(&run.limits) {
            self.require_person(&run, channel, "raising a cap", "resume").await?;
        }
        let answerer = match run.mock {
            true => {
                Answerer::Mock { answers: self.remaining_answers(&id).await?, speaks_acp: true }
            }
            // Only the choice of a default backend needs to know what the workers serve.
            false if run.settings.remote && default_backend.is_some() => {
                Answerer::Remote(Vec::new())
            }
            false if remote || run.settings.remote => {
                Answerer::Remote(self.served_backends(&project).await?)
            }
            false => Answerer::Real(approver),
        };
        approvals.splice(0..0, pinned);
        let grant = self.grant(&project, &meta, approvals, answerer).await?;
        let spec = ResumeSpec {
            id: id.clone(),
            project,
            limits,
            settings,
            answers,
            retry_failed,
            restarts,
            rerun,
            own_files,
            channel,
        };
        let resumed = self.engine.resume(self.store().await?, spec, grant).await;
        resumed.map_err(|cause| ServiceError::NotResumed { id, cause })
    }

    /// Returns a mock run's answers, without those that its finished calls have consumed.
    async fn remaining_answers(
        &self,
        id: &RunId,
    ) -> Result<Option<Arc<MockAnswers>>, ServiceError> {
        self.view(id, None, |reader, run| {
            let Some(answers) = mock_answers(reader.admission(run)?.pins.mock_answers.as_ref())?
            else {
                return Ok(None);
            };
            for call in reader.calls(run)?.iter().filter(|call| {
                call.source == Some(Source::Agent)
                    || call.source == Some(Source::Tool) && answers.names(&call.info.label)
            }) {
                let _ = answers.take(&call.info.label);
            }
            Ok(Some(answers))
        })
        .await
    }

    async fn reuse_spec(
        &self,
        from: Option<RunId>,
        rerun: Vec<String>,
        allows_changed_files: bool,
        mock: bool,
    ) -> Result<Option<ReuseSpec>, ServiceError> {
        let refuse = |problem: String| Err(ServiceError::Input(problem));
        let Some(id) = from else {
            return if rerun.is_empty() {
                Ok(None)
            } else {
                refuse("rerun needs a run to reuse".to_owned())
            };
        };
        let (from, baseline) = self
            .view(&id, None, |reader, run| {
                reader.check_journal(run)?;
                Ok((run.clone(), reader.baseline_of(run)?))
            })
            .await?;
        if let Some(baseline) = baseline {
            return refuse(format!(
                "run {id} is an isolation, whose answers may not be those of its prompts. Reuse run {baseline}"
            ));
        }
        if from.mock && !mock {
            return refuse(format!(
                "the answers of run {id} are mock, so a real run cannot reuse them"
            ));
        }
        if from.status == RunStatus::Running {
            return refuse(format!(
                "run {id} is still running. Pause or stop it before you reuse it"
            ));
        }
        if from.status == RunStatus::Paused && !self.sent_turns(&from).await?.is_empty() {
            return refuse(format!(
                "run {id} has turns on workers, which may be running or paid for. Resume it to collect them, or stop it before you reuse it"
            ));
        }
        Ok(Some(ReuseSpec { from, rerun, allows_changed_files }))
    }
}

fn check_size<'a>(answers: impl Iterator<Item = &'a Value>) -> Result<(), ServiceError> {
    match answers.map(|answer| answer.to_string().len()).sum::<usize>() > MOST_ANSWER_BYTES {
        true => Err(ServiceError::Input(format!(
            "the limit for the answers to checkpoints is {}",
            text::bytes(MOST_ANSWER_BYTES)
        ))),
        false => Ok(()),
    }
}

pub(crate) fn mock_answers(
    given: Option<&Value>,
) -> Result<Option<Arc<MockAnswers>>, ServiceError> {
    let answers = given.map(|given| MockAnswers::new(given).map(Arc::new)).transpose();
    answers.map_err(|problem| ServiceError::Input(format!("the mock answers: {problem}")))
}
