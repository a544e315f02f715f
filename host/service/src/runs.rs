//! Starts and resumes runs in this process.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{AgentRunner, PermissionResolver};
use agentprism_core::checkpoint::CheckpointHandler;
use agentprism_core::event::Event;
use agentprism_core::pause::Pause;
use agentprism_core::run::{Control, GivenLimits, RunLimits, RunStatus};
use agentprism_core::time::Timestamp;
use agentprism_core::{CallIndex, RunId};
use agentprism_engine::{Admitted, ResumeError, ResumeSpec, ReuseSpec, RunLinks, RunSpec};
use agentprism_sandbox::builtin::DEFAULT_BACKEND;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::input::{self, ScriptInput};
use crate::view::Outcome;
use crate::{Service, ServiceError};

const MOST_WAITING_EVENTS: usize = 1024;
/// The wait past a quota's reset time. It doubles while that time is already past.
const FIRST_MARGIN: Duration = Duration::from_secs(1);
const LONGEST_MARGIN: Duration = Duration::from_secs(600);
/// The wall clock is read this often, since a machine may sleep through a timer.
const RESET_POLL: Duration = Duration::from_millis(500);

pub struct RunRequest {
    pub script: ScriptInput,
    pub args: Option<Value>,
    pub project_dir: PathBuf,
    pub limits: GivenLimits,
    /// For calls whose model names no backend.
    pub default_backend: Option<String>,
    pub mock: bool,
    /// The run whose results to reuse.
    pub reuse: Option<RunId>,
    /// Globs of the labels that must run all the same.
    pub rerun: Vec<String>,
}

pub struct ResumeRequest {
    pub id: RunId,
    pub limits: GivenLimits,
    pub answers: BTreeMap<CallIndex, Value>,
    pub retry_failed: bool,
    pub rerun: Vec<String>,
}

/// Who sees to a run's needs while this process owns it.
pub struct Attendant {
    pub permissions: Arc<dyn PermissionResolver>,
    pub checkpoints: Option<Arc<dyn CheckpointHandler>>,
    /// Wait out a quota whose reset time is known, and resume.
    pub auto_resume: bool,
}

/// The run goes on if this is dropped.
pub struct StartedRun {
    pub id: RunId,
    pub name: String,
    pub mock: bool,
    pub limits: RunLimits,
    /// Its value is a pause that could not be recorded.
    task: JoinHandle<Result<Option<Pause>, ServiceError>>,
    service: Arc<Service>,
}

/// The run waits for a reader of its events that falls behind, so drop them if nothing reads them.
type Started = (StartedRun, mpsc::Receiver<Event>);

impl StartedRun {
    /// Waits for the run to end or pause.
    pub async fn outcome(self) -> Result<Outcome, ServiceError> {
        let unrecorded = self.task.await??;
        let mut outcome = self.service.outcome(&self.id, None).await?;
        if let Some(pause) = unrecorded {
            (outcome.status, outcome.cause) = (RunStatus::Paused, pause.into());
        }
        Ok(outcome)
    }
}

impl Service {
    /// Returns once the run is in the store.
    pub async fn start(
        self: &Arc<Self>,
        request: RunRequest,
        attendant: Attendant,
    ) -> Result<Started, ServiceError> {
        let RunRequest { script, args, project_dir, limits, default_backend, mock, reuse, rerun } =
            request;
        let most_bytes = self.config.limits.script_bytes.get();
        let files = tokio::task::spawn_blocking(move || {
            Ok::<_, ServiceError>((script.read(most_bytes)?, input::project_dir(&project_dir)?))
        });
        let (script, project_dir) = files.await??;
        let default_backend = default_backend.or_else(|| self.config.default_backend.clone());
        let spec = RunSpec {
            script,
            args,
            project_dir,
            limits: RunLimits::default().with(limits),
            default_backend: default_backend.unwrap_or_else(|| DEFAULT_BACKEND.to_owned()),
            runner: self.runner(mock),
            mock,
            reuse: self.reuse_spec(reuse, rerun, mock).await?,
        };
        let admitted = self.engine.admit(self.store().await?, spec).await;
        Ok(self.launch(admitted.map_err(ServiceError::Rejected)?, attendant))
    }

    /// Returns once this process owns the run, and any answers are durable.
    pub async fn resume(
        self: &Arc<Self>,
        request: ResumeRequest,
        attendant: Attendant,
    ) -> Result<Started, ServiceError> {
        Ok(self.launch(self.take_over(request).await?, attendant))
    }

    async fn take_over(&self, request: ResumeRequest) -> Result<Admitted, ServiceError> {
        let ResumeRequest { id, limits, answers, retry_failed, rerun } = request;
        let runner = self.runner(self.record(&id).await?.mock);
        let spec = ResumeSpec { id: id.clone(), limits, answers, retry_failed, rerun, runner };
        let resumed = self.engine.resume(self.store().await?, spec).await;
        resumed.map_err(|cause| ServiceError::NotResumed { id, cause })
    }

    fn runner(&self, mock: bool) -> Arc<dyn AgentRunner> {
        if mock { self.agents.clone().mock() } else { self.agents.clone() }
    }

    async fn reuse_spec(
        &self,
        from: Option<RunId>,
        rerun: Vec<String>,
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
        let from = self
            .view(&id, None, |reader, run| Ok(reader.check_journal(run).map(|_| run.clone())?))
            .await?;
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
        Ok(Some(ReuseSpec { from, rerun }))
    }

    fn launch(self: &Arc<Self>, admitted: Admitted, attendant: Attendant) -> Started {
        let run = admitted.record.clone();
        let (sender, events) = mpsc::channel(MOST_WAITING_EVENTS);
        let Attendant { permissions, checkpoints, auto_resume } = attendant;
        let links =
            RunLinks { events: sender, permissions, checkpoints, shutdown: self.shutdown.clone() };
        let task = self.runs.spawn(self.clone().execute(admitted, links, auto_resume));
        let service = self.clone();
        (
            StartedRun {
                id: run.id,
                name: run.name,
                mock: run.mock,
                limits: run.limits,
                task,
                service,
            },
            events,
        )
    }

    async fn execute(
        self: Arc<Self>,
        mut admitted: Admitted,
        links: RunLinks,
        auto_resume: bool,
    ) -> Result<Option<Pause>, ServiceError> {
        let id = admitted.record.id.clone();
        let mut margin = FIRST_MARGIN;
        loop {
            if let Err(error) = admitted.execute(links.clone()).await {
                return Ok(Some(error.into()));
            }
            let waited =
                self.shutdown.run_until_cancelled(self.wait_for_reset(&id, &mut margin, &links));
            if !auto_resume || !waited.await.unwrap_or(Ok(false))? {
                return Ok(None);
            }
            let (limits, answers, rerun) = Default::default();
            admitted = match self
                .take_over(ResumeRequest {
                    id: id.clone(),
                    limits,
                    answers,
                    retry_failed: false,
                    rerun,
                })
                .await
            {
                Err(ServiceError::NotResumed {
                    cause: ResumeError::Owned(_) | ResumeError::Completed,
                    ..
                }) => return Ok(None),
                resumed => resumed?,
            };
        }
    }

    /// Returns true when the quota that paused the run has reset, unless someone else has
    /// resumed, paused or stopped the run meanwhile.
    async fn wait_for_reset(
        &self,
        id: &RunId,
        margin: &mut Duration,
        links: &RunLinks,
    ) -> Result<bool, ServiceError> {
        let paused = self.record(id).await?;
        let Some(resets_at) = paused.pause.as_ref().and_then(|pause| pause.resets_at) else {
            return Ok(false);
        };
        let now = Timestamp::now();
        *margin = if resets_at > now { FIRST_MARGIN } else { (*margin * 2).min(LONGEST_MARGIN) };
        let due = Timestamp(resets_at.max(now).0.saturating_add(margin.as_millis() as u64));
        let _ = links.events.try_send(Event::Warning {
            message: format!("the quota is spent. The run will resume at {due}"),
        });
        loop {
            tokio::time::sleep(RESET_POLL).await;
            let read =
                self.view(id, None, |reader, run| Ok((run.clone(), reader.controls(&run.id, 0)?)));
            let (run, controls) = read.await?;
            if (run.status, run.ended_at) != (RunStatus::Paused, paused.ended_at)
                || controls.iter().any(|(_, control)| *control == Control::Pause)
            {
                return Ok(false);
            }
            if Timestamp::now() >= due {
                return Ok(true);
            }
        }
    }
}
