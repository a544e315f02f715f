//! What a person does to one call: steer it, restart it, or attach to its session.

use std::process::Command;
use std::time::Duration;

use agentprism_core::agent::AnswerChannel;
use agentprism_core::call::{CallKind, CallState};
use agentprism_core::run::{Control, ControlReply, RunStatus};
use agentprism_core::{CallIndex, RunId, text};
use agentprism_store::{CallRecord, Lease, RunRecord};
use tokio::time::Instant;

use crate::queries::POLL_INTERVAL;
use crate::view::{self, CallSession};
use crate::{ResumeRequest, Service, ServiceError};

const MOST_STEERING_BYTES: usize = 64 << 10;
/// How long to wait for the owner's reply. It allows for killing an agent that ignores a cancel.
const PATIENCE: Duration = Duration::from_secs(30);

pub enum Restart {
    /// The running call has begun again.
    Begun,
    /// The failed call will start again when the running calls have finished.
    Deferred,
    /// The run is not running. The caller must resume it with this request to restart the call.
    ByResume(Box<ResumeRequest>),
}

impl Restart {
    /// The message for a deferred restart.
    pub const DEFERRED: &str =
        "It will start again, in a new attempt, when the calls that are running have finished.";
}

pub struct Attachment {
    pub command: Command,
    /// The call whose turn was running in the session, and goes on afterwards.
    pub suspended: Option<CallIndex>,
    /// No call uses the session until this is dropped.
    pub lease: Lease,
}

impl Service {
    /// Adds to the turn that a call's agent is taking.
    pub async fn steer(
        &self,
        id: &RunId,
        call: CallIndex,
        text: String,
        channel: AnswerChannel,
    ) -> Result<(), ServiceError> {
        self.refuse_agent("steer a call")?;
        let refusal = |problem: &str| refusal("steer", id, call, problem);
        if text.trim().is_empty() || text.len() > MOST_STEERING_BYTES {
            let most = text::bytes(MOST_STEERING_BYTES);
            return Err(refusal(&format!("the text must not be blank, or longer than {most}")));
        }
        match self.agent_call("steer", id, call).await?.1 {
            found if found.presence.is_attached => Err(refusal("someone is attached to it")),
            found if found.state != CallState::Running => Err(refusal(&state_of(&found))),
            _ => match self.ask_owner(id, Control::Steer { call, text, channel }).await? {
                Some(ControlReply::Refused(problem)) => Err(refusal(&problem)),
                Some(_) => Ok(()),
                None => Err(refusal("its run stopped running first")),
            },
        }
    }

    /// Starts one running or failed call again. The others are not cut short.
    pub async fn restart(
        &self,
        id: &RunId,
        call: CallIndex,
        channel: AnswerChannel,
    ) -> Result<Restart, ServiceError> {
        self.refuse_agent("restart a call")?;
        let refusal = |problem: &str| refusal("restart", id, call, problem);
        let attempt = self.attempt_of(id).await?;
        loop {
            let (run, found) = self.agent_call("restart", id, call).await?;
            if run.attempt != attempt {
                return Err(refusal("its run has just begun a new attempt"));
            }
            if found.state != CallState::Running && !found.counts_as_failed() {
                return Err(refusal(&format!(
                    "{}. Only a call that runs or has failed can be restarted",
                    state_of(&found)
                )));
            }
            if found.presence.is_attached {
                return Err(refusal("someone is attached to it"));
            }
            let baseline = self.view(id, None, |reader, run| Ok(reader.baseline_of(run)?)).await?;
            if baseline.is_some() && found.state != CallState::Running {
                return Err(refusal("its run is a comparison, which has only one attempt"));
            }
            if run.status != RunStatus::Running {
                let request =
                    ResumeRequest { restarts: [call].into(), ..ResumeRequest::of(run.id, channel) };
                return Ok(Restart::ByResume(request.into()));
            }
            match self.ask_owner(id, Control::Restart(call)).await? {
                Some(ControlReply::Done) => return Ok(Restart::Begun),
                Some(ControlReply::Deferred) => return Ok(Restart::Deferred),
                Some(ControlReply::Refused(problem)) => return Err(refusal(&problem)),
                None => {}
            }
        }
    }

    /// Claims a call's session for a terminal. Returns once no call has the session open.
    pub async fn attach(&self, id: &RunId, call: CallIndex) -> Result<Attachment, ServiceError> {
        self.refuse_agent("attach to a call")?;
        let refusal = |problem: &str| refusal("attach to", id, call, problem);
        let (run, found) = self.agent_call("attach to", id, call).await?;
        if let Some(worker) = found.worker() {
            return Err(refusal(&format!("its session is on the worker {worker}")));
        }
        let store = self.store().await?;
        let read = self.view(id, None, move |reader, run| {
            Ok((CallSession::of(reader, run, &found)?, reader.admission(run)?.pins.meta))
        });
        let (session, meta) = read.await?;
        let CallSession { backend, id: session, cwd } =
            session.filter(|_| !run.mock).ok_or_else(|| refusal("it has no session"))?;
        let (scope, _) = self.scope(run.project_dir.as_ref(), &meta, Vec::new(), false).await?;
        if scope.consent.policy.confines() || scope.declares(&backend) {
            return Err(refusal("its agent is confined, and a terminal program would not be"));
        }
        if !cwd.is_dir() {
            return Err(refusal(&format!("its folder {} is gone", cwd.display())));
        }
        let command = self.agents.terminal_command(&backend, &session).await;
        let mut command = command.map_err(|error| refusal(&error.message))?;
        command.current_dir(&cwd).env("PWD", &cwd);
        let lease = store.claim_session(&session).await?;
        let lease =
            lease.map_err(|owner| refusal(&format!("{owner} is attached to its session")))?;
        let mut suspended = None;
        if self.run_status(id).await? == RunStatus::Running {
            self.ask_owner(id, Control::Release(session.clone())).await?;
            let calls = self.view(id, None, |reader, run| Ok(reader.calls(run)?)).await?;
            let is_in_it = |call: &CallRecord| {
                call.state == CallState::Running
                    && call.plan.session.as_ref().is_some_and(|own| own.id == session)
            };
            suspended = calls.into_iter().find(is_in_it).map(|call| call.info.index);
        }
        Ok(Attachment { command, suspended, lease })
    }

    async fn agent_call(
        &self,
        action: &str,
        id: &RunId,
        call: CallIndex,
    ) -> Result<(RunRecord, CallRecord), ServiceError> {
        let read = self
            .view(id, None, move |reader, run| Ok((run.clone(), view::call(reader, run, call)?)));
        Some(read.await?)
            .filter(|(_, found)| found.info.kind == CallKind::Agent)
            .ok_or_else(|| refusal(action, id, call, "it is no agent's call"))
    }

    /// Sends a request to the run's owner, and waits for the reply. Returns `None` if the execution
    /// ends first.
    async fn ask_owner(
        &self,
        id: &RunId,
        control: Control,
    ) -> Result<Option<ControlReply>, ServiceError> {
        let began = self.record(id).await?.resumed_at;
        let (key, deadline) =
            (self.store().await?.request(id.clone(), control).await?, Instant::now() + PATIENCE);
        while Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
            let read = self.view(id, None, move |reader, run| {
                Ok((
                    reader.reply(key)?,
                    run.status == RunStatus::Running && run.resumed_at == began,
                ))
            });
            match read.await? {
                (None, true) => {}
                (None, false) => {
                    let withdrawn = ControlReply::Refused("its run has stopped running".to_owned());
                    self.store().await?.reply(key, withdrawn).await?;
                    return Ok(None);
                }
                (reply, _) => return Ok(reply),
            }
        }
        Err(ServiceError::Unanswered { id: id.clone(), owner: self.name_owner(id).await? })
    }
}

fn refusal(action: &str, id: &RunId, call: CallIndex, problem: &str) -> ServiceError {
    ServiceError::Input(format!("cannot {action} call {call} of run {id}: {problem}"))
}

fn state_of(call: &CallRecord) -> String {
    match call.state {
        CallState::Queued => "it has not started".to_owned(),
        CallState::Unfinished => "its run is not running, and `resume` continues it".to_owned(),
        _ if call.has_failed() => "it has failed".to_owned(),
        _ => "it has ended".to_owned(),
    }
}
