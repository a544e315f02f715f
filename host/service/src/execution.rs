//! Executes a run in this process, and resumes it after an approval or a quota's reset.

use std::sync::Arc;
use std::time::{Duration, Instant};

use agentprism_core::RunId;
use agentprism_core::agent::AnswerChannel;
use agentprism_core::approval::Approver;
use agentprism_core::event::Event;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::run::{Control, RunLimits, RunStatus};
use agentprism_core::settings::{GivenSettings, PermissionMode};
use agentprism_core::time::Timestamp;
use agentprism_engine::{Admitted, Afterwards, ResumeError, RunLinks};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::trust::obtain;
use crate::view::{NoticeCursor, Outcome};
use crate::{Attendant, ResumeRequest, Service, ServiceError};

const MOST_WAITING_EVENTS: usize = 1024;
/// How long to wait for a quota whose reset time is unknown or past. The wait doubles with each
/// try, until a call gets an answer.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(900);
/// The wall clock is read this often, since a machine may sleep through a timer.
const RESET_POLL: Duration = Duration::from_millis(500);
/// How long to wait for another process to give up its claim to wake the run.
const HANDOVER_WAIT: Duration = Duration::from_secs(5);

/// A handle to a run that this process executes. Dropping it does not stop the run.
pub struct StartedRun {
    pub id: RunId,
    pub name: String,
    pub mock: bool,
    pub limits: RunLimits,
    /// How the run answers permission requests, if that was given now or at an earlier start.
    pub permissions: Option<PermissionMode>,
    /// The warnings known before the run began. They also appear among its events.
    pub warnings: Vec<String>,
    /// The `seq` of the last event before this execution.
    pub after_event: u64,
    /// The task returns a pause only if that pause could not be written to the store.
    task: JoinHandle<Result<Option<Pause>, ServiceError>>,
    service: Arc<Service>,
}

/// A started run and its events. The run waits when the channel is full, so drop the receiver if
/// nothing reads it.
pub type Started = (StartedRun, mpsc::Receiver<Event>);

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
    pub(crate) fn launch(self: &Arc<Self>, admitted: Admitted, attendant: Attendant) -> Started {
        let (run, warnings) = (admitted.record.clone(), admitted.warnings.clone());
        let after_event = admitted.last_event;
        let (sender, events) = mpsc::channel(MOST_WAITING_EVENTS);
        let Attendant { asker, checkpoints, approver, .. } = attendant;
        let links = RunLinks {
            quota_wait: None,
            events: sender,
            permissions: asker.resolver(run.settings.permissions),
            checkpoints,
            observer: None,
            shutdown: self.shutdown.clone(),
        };
        let task = self.runs.spawn(self.clone().execute(admitted, links, approver));
        let service = self.clone();
        (
            StartedRun {
                id: run.id,
                name: run.name,
                mock: run.mock,
                limits: run.limits,
                permissions: run.settings.permissions,
                warnings,
                after_event,
                task,
                service,
            },
            events,
        )
    }

    /// Executes the run. Returns a pause only if it could not be written to the store.
    async fn execute(
        self: Arc<Self>,
        admitted: Admitted,
        links: RunLinks,
        approver: Option<Arc<dyn Approver>>,
    ) -> Result<Option<Pause>, ServiceError> {
        let run = admitted.record.clone();
        let ended = self.execute_until_needed(admitted, links, approver).await;
        let cause = match &ended {
            Ok(unrecorded) => unrecorded.as_ref().map(|pause| pause.message.clone()),
            Err(error) => Some(error.to_string()),
        };
        if let Some(cause) = cause {
            self.report_stall(&run, &cause).await;
        } else if run.settings.remote {
            self.leave_cluster(&run.id).await?;
        }
        ended
    }

    /// Executes the run, and resumes it after each pause that this process can resolve: a restart,
    /// an approval or a quota's reset.
    async fn execute_until_needed(
        self: &Arc<Self>,
        mut admitted: Admitted,
        links: RunLinks,
        approver: Option<Arc<dyn Approver>>,
    ) -> Result<Option<Pause>, ServiceError> {
        let (id, auto_resume) = (admitted.record.id.clone(), admitted.record.settings.auto_resume);
        let (mut wait, mut answered, mut waking) = (FIRST_WAIT, None, None);
        let mut notified =
            self.is_notified(&admitted.record).then(|| NoticeCursor::after(admitted.last_event));
        loop {
            tracing::debug!(run = %id, attempt = admitted.record.attempt, "a run is starting");
            let observer = self.observer(&mut admitted);
            if auto_resume && waking.is_none() {
                waking = self.store().await?.claim_waking(&id).await?;
            }
            let quota_wait = auto_resume.then_some(wait);
            let execution = admitted.execute(RunLinks { observer, quota_wait, ..links.clone() });
            let afterwards = match self.notifying(&id, notified.as_mut(), execution).await {
                Ok(afterwards) => afterwards,
                Err(error) => return Ok(Some(error.into())),
            };
            let must_restart = matches!(afterwards, Afterwards::Restart(_));
            if auto_resume {
                // Another process may hold the claim to wake this run. It releases the claim once
                // it sees that the run has been resumed, so wait for that.
                let deadline = Instant::now() + HANDOVER_WAIT;
                while waking.is_none() && Instant::now() < deadline {
                    waking = self.store().await?.claim_waking(&id).await?;
                }
                let now =
                    self.view(&id, None, |reader, run| Ok(reader.check_journal(run)?)).await?;
                let has_got_on = answered.replace(now).is_some_and(|before| before < now);
                wait = if has_got_on { FIRST_WAIT } else { (wait * 2).min(LONGEST_WAIT) };
            }
            let mut request = ResumeRequest::of(id.clone(), AnswerChannel::Library);
            let may_go_on = async {
                if must_restart {
                    return Ok(true);
                }
                let wanted =
                    self.record(&id).await?.pause.map(|pause| pause.approvals).unwrap_or_default();
                if wanted.is_empty() {
                    return Ok(auto_resume && self.wait_for_reset(&id, &links).await?);
                }
                request.approvals =
                    obtain(wanted.into(), approver.as_deref()).await.unwrap_or_default();
                Ok::<_, ServiceError>(!request.approvals.is_empty())
            };
            let is_attended = must_restart || auto_resume || approver.is_some();
            if !is_attended
                || !self.shutdown.run_until_cancelled(may_go_on).await.unwrap_or(Ok(false))?
            {
                return Ok(None);
            }
            admitted = match self
                .take_over(request, GivenSettings::default(), approver.as_deref())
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

    /// Waits until it is time to retry the quota or cluster that paused the run. Returns false if
    /// no retry is due, or if someone resumes, pauses or stops the run meanwhile.
    async fn wait_for_reset(&self, id: &RunId, links: &RunLinks) -> Result<bool, ServiceError> {
        let paused = self.record(id).await?;
        let Some(due) = paused.pause.as_ref().and_then(|pause| pause.resumes_at) else {
            return Ok(false);
        };
        let cause = match &paused.pause {
            Some(pause) if pause.reason == PauseReason::Cluster => &pause.message,
            _ => "the quota is spent",
        };
        let _ = links
            .events
            .try_send(Event::Warning { message: format!("{cause}. The run will resume at {due}") });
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
