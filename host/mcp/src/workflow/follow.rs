//! Follows a run for the duration of a request, and passes its questions to the client.
//!
//! Cancelling the request pauses the run. If the request ends in any other way, the run continues.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::RunId;
use agentprism_core::agent::{AnswerChannel, PendingPermission, Permission};
use agentprism_core::checkpoint::{Checkpoint, CheckpointHandler};
use agentprism_core::event::Event;
use agentprism_core::pause::PauseReason;
use agentprism_service::view::{NoticeCursor, Outcome};
use agentprism_service::{Attendant, ResumeRequest, ServiceError, StartedRun};
use async_trait::async_trait;
use futures::FutureExt;
use rmcp::model::{ElicitResult, InputResponses};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot};

use super::action::{Action, RunOptions};
use super::approval::Sequel;
use super::forms::{self, Form, Forms};
use super::tickets::{Asked, Waiting};
use super::{Caller, Replied, reply};

const MOST_WAITING: usize = 256;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How many times to poll for a permission request after its event, which arrives slightly before
/// the store shows the request.
const MOST_POLLS: u32 = 20;

type Question = (Checkpoint, oneshot::Sender<Value>);

/// Passes checkpoints to the request that follows the run. If no request does, the run pauses.
struct Relay(mpsc::Sender<Question>);

#[async_trait]
impl CheckpointHandler for Relay {
    async fn ask(&self, checkpoint: &Checkpoint) -> Option<Value> {
        let (answer, answered) = oneshot::channel();
        self.0.send((checkpoint.clone(), answer)).await.ok()?;
        answered.await.ok()
    }

    fn channel(&self) -> AnswerChannel {
        AnswerChannel::Elicitation
    }
}

impl Caller<'_> {
    pub(super) fn attendant(
        &self,
        run_options: &RunOptions,
    ) -> (Attendant, mpsc::Receiver<Question>) {
        let (relay, mut questions) = mpsc::channel(1);
        if self.forms == Forms::Retries {
            // This client gets forms in replies, so a checkpoint must pause the run.
            questions.close();
        }
        let is_attended = self.forms != Forms::None && !run_options.background;
        let checkpoints = is_attended.then(|| Arc::new(Relay(relay)) as _);
        (Attendant { checkpoints, ..Attendant::remote(run_options.settings) }, questions)
    }

    pub(super) async fn resume(
        &self,
        mut request: ResumeRequest,
        run_options: RunOptions,
    ) -> Replied {
        request.approvals = self.approved.all();
        let (id, (attendant, questions)) = (request.id.clone(), self.attendant(&run_options));
        match self.service.resume(request.clone(), attendant).boxed().await {
            Err(ServiceError::Unapproved(terms)) => {
                self.seek_approval(terms, Sequel::Resume(request.into()), run_options).await
            }
            Err(error) if error.is_needless_resume() => {
                let note = format!("{error}. Nothing in this request was applied");
                self.wait_for_news(&id, run_options.wait.unwrap_or_default()).await?;
                Ok(reply::status(
                    &self.service.status(&id, None, Default::default()).await?,
                    Some(&note),
                    json!({}),
                )
                .into())
            }
            started => Box::pin(self.follow_started(started?, questions, run_options)).await,
        }
    }

    /// The client has repeated its request, with the answer to a form.
    pub(super) async fn retry(
        &self,
        action: Action,
        ticket: &str,
        responses: InputResponses,
    ) -> Replied {
        let stale = || {
            let advice = "`list` shows whether the run exists, and `resume` continues it";
            ServiceError::Input(format!(
                "`requestState` is unknown, used up, or for other arguments. {advice}"
            ))
        };
        let answer =
            responses.values().find_map(|response| ElicitResult::deserialize(response).ok());
        let answer = answer.ok_or_else(|| {
            ServiceError::Input("`inputResponses` has no answer to the form".to_owned())
        })?;
        match (self.tickets.redeem(ticket, self.digest).ok_or_else(stale)?, action) {
            (Asked::Models(sites), Action::Run(request, run_options)) => {
                self.run_with_models(sites, Some(answer), *request, run_options).await
            }
            (
                Asked::Checkpoint(run, call, kind),
                Action::Run(_, run_options)
                | Action::Resume(_, run_options)
                | Action::Restart { run_options, .. },
            ) => {
                let Some(answer) = forms::checkpoint_answer(kind, &answer) else {
                    return Ok(reply::outcome(
                        self.service.outcome(&run, None).await?,
                        &run_options,
                    )
                    .into());
                };
                let answers = [(call.to_string(), answer)].into();
                self.resume(
                    ResumeRequest { answers, ..ResumeRequest::of(run, AnswerChannel::Elicitation) },
                    run_options,
                )
                .await
            }
            (
                Asked::Permission(run, id),
                Action::Run(_, run_options)
                | Action::Resume(_, run_options)
                | Action::Restart { run_options, .. },
            ) => {
                let Some(permission) = forms::permission_answer(&answer) else {
                    return self.leave_running(&run, &run_options).await;
                };
                self.permit(&run, &id, permission).await?;
                let (sender, events) = mpsc::channel(MOST_WAITING);
                let ending = async {
                    self.service.relay_events(&run, sender).await?;
                    self.service.outcome(&run, None).await
                };
                self.follow(&run, events, mpsc::channel(1).1, ending, run_options).await
            }
            (
                Asked::Approval(terms, Waiting::Start(backend, models)),
                Action::Run(mut request, run_options),
            ) => {
                (request.job.default_backend, request.job.site_models) = (backend, models);
                self.after_approval(terms, Some(answer), Sequel::Start(request), run_options).await
            }
            (
                Asked::Approval(terms, Waiting::Resume(request)),
                Action::Run(_, run_options)
                | Action::Resume(_, run_options)
                | Action::Restart { run_options, .. },
            ) => {
                self.after_approval(terms, Some(answer), Sequel::Resume(request), run_options).await
            }
            _ => Err(stale()),
        }
    }

    pub(super) async fn follow_started(
        &self,
        (started, events): (StartedRun, mpsc::Receiver<Event>),
        questions: mpsc::Receiver<Question>,
        mut run_options: RunOptions,
    ) -> Replied {
        run_options.warnings.extend(started.warnings.iter().cloned().map(Into::into));
        if run_options.background {
            let reply = reply::started(&started, &run_options, self.forms);
            return self
                .in_background(&started.id, NoticeCursor::after(started.after_event), reply)
                .await;
        }
        self.follow(&started.id.clone(), events, questions, started.outcome(), run_options).await
    }

    async fn follow(
        &self,
        id: &RunId,
        events: mpsc::Receiver<Event>,
        mut questions: mpsc::Receiver<Question>,
        ending: impl Future<Output = Result<Outcome, ServiceError>>,
        run_options: RunOptions,
    ) -> Replied {
        let asks = Notify::new();
        let ended = async { tokio::join!(self.pulse.follow(id, events, &asks), ending).1 };
        let checkpoints = async {
            while let Some((checkpoint, mut answer)) = questions.recv().await {
                let result = tokio::select! {
                    result = Form::checkpoint(&checkpoint).send(&self.context) => result,
                    () = answer.closed() => None,
                };
                let value =
                    result.and_then(|result| forms::checkpoint_answer(checkpoint.kind, &result));
                let _ = value
                    .filter(|value| checkpoint.check_answer(value).is_ok())
                    .map(|value| answer.send(value));
            }
            std::future::pending().await
        };
        let blocked = tokio::select! {
            biased;
            () = self.gone.cancelled() => None,
            // Nobody is waiting now, so nothing new should be spent. The calls in flight may
            // finish.
            () = self.context.ct.cancelled() => {
                self.service.pause(id).await?;
                return Ok(reply::error(format!("Cancelled. runId: {id} is pausing.")).into());
            }
            outcome = ended => return self.conclude(outcome?, run_options).await,
            blocked = self.attend_to_permissions(id, &asks) => Some(blocked?),
            () = checkpoints => None,
            () = tokio::time::sleep(run_options.wait.unwrap_or(Duration::MAX)) => None,
        };
        let Some(pending) = blocked.filter(|_| self.forms == Forms::Retries) else {
            return self.leave_running(id, &run_options).await;
        };
        let asked = Asked::Permission(id.clone(), pending.permission_id.clone());
        Ok(Form::permission(&pending).into_reply(self.tickets.issue(self.digest, asked)).into())
    }

    async fn leave_running(&self, id: &RunId, run_options: &RunOptions) -> Replied {
        let cursor = self.service.notice_cursor(id).await?;
        let snapshot = self.service.status(id, None, Default::default()).await?;
        if snapshot.outcome.is_none() {
            self.channel.follow(&self.context, id, cursor);
        }
        Ok(reply::still_running(&snapshot, run_options, self.forms).into())
    }

    async fn conclude(&self, outcome: Outcome, run_options: RunOptions) -> Replied {
        if self.forms != Forms::None && !outcome.cause.approvals.is_empty() {
            let request = ResumeRequest::of(outcome.run_id, AnswerChannel::Elicitation);
            return self
                .seek_approval(outcome.cause.approvals, Sequel::Resume(request.into()), run_options)
                .await;
        }
        let is_asking = self.forms == Forms::Retries
            && outcome.cause.pause_reason == Some(PauseReason::CheckpointRequired);
        Ok(match outcome.checkpoint_context.as_ref().filter(|_| is_asking) {
            Some(pending) => {
                let asked = Asked::Checkpoint(
                    outcome.run_id.clone(),
                    pending.call_index,
                    pending.checkpoint.kind,
                );
                Form::checkpoint(&pending.checkpoint)
                    .into_reply(self.tickets.issue(self.digest, asked))
                    .into()
            }
            None => reply::outcome(outcome, &run_options).into(),
        })
    }

    /// Asks the user about permission requests. Returns the first one that cannot be answered
    /// during this MCP request.
    async fn attend_to_permissions(
        &self,
        run: &RunId,
        asks: &Notify,
    ) -> Result<PendingPermission, ServiceError> {
        let mut polls = 0;
        loop {
            let Some(pending) = self.service.pending_permissions(run).await?.into_iter().next()
            else {
                if polls == 0 {
                    // If the store was stalled, the request may appear after the polls have ended,
                    // so look again after a timeout.
                    let asked = tokio::time::timeout(MOST_POLLS * POLL_INTERVAL, asks.notified());
                    polls = asked.await.map_or(0, |()| MOST_POLLS);
                } else {
                    polls -= 1;
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                continue;
            };
            if self.forms != Forms::Requests {
                return Ok(pending);
            }
            let id = &pending.permission_id;
            let answered_elsewhere = async {
                while self
                    .service
                    .pending_permissions(run)
                    .await
                    .is_ok_and(|all| all.contains(&pending))
                {
                    tokio::time::sleep(5 * POLL_INTERVAL).await;
                }
            };
            tokio::select! {
                result = Form::permission(&pending).send(&self.context) => match result.as_ref().and_then(forms::permission_answer) {
                    Some(permission) => self.permit(run, id, permission).await?,
                    None => return Ok(pending.clone()),
                },
                () = answered_elsewhere => {}
            }
        }
    }

    /// An answer that comes too late, or that names no option, changes nothing.
    async fn permit(
        &self,
        run: &RunId,
        id: &str,
        permission: Permission,
    ) -> Result<(), ServiceError> {
        match self.service.answer(run, id, permission, AnswerChannel::Elicitation).await {
            Ok(_) | Err(ServiceError::Input(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Returns when the run is not running or needs an answer, or after `limit`.
    pub(super) async fn wait_for_news(
        &self,
        run: &RunId,
        limit: Duration,
    ) -> Result<(), ServiceError> {
        if limit.is_zero() {
            return Ok(());
        }
        let (sender, events) = mpsc::channel(MOST_WAITING);
        let asks = Notify::new();
        let asked = async {
            if self.service.needs(run).await?.is_empty() {
                tokio::select! {
                    () = self.pulse.follow(run, events, &asks) => {}
                    () = asks.notified() => {}
                }
            }
            Ok(())
        };
        tokio::select! {
            ended = self.service.relay_events(run, sender) => ended,
            asked = asked => asked,
            () = tokio::time::sleep(limit) => Ok(()),
            () = self.context.ct.cancelled() => Ok(()),
            () = self.gone.cancelled() => Ok(()),
        }
    }
}
