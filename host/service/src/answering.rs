//! Answers the permission requests and checkpoints of a running run, whichever process owns it. The
//! first answer wins, and anyone who answers later is told what it was.

use agentprism_core::agent::{AnswerChannel, PendingPermission, Permission, PermissionOption};
use agentprism_core::call::{CallKind, CallState};
use agentprism_core::checkpoint::Checkpoint;
use agentprism_core::event::Event;
use agentprism_core::run::{Control, RunStatus};
use agentprism_core::{CallIndex, RunId};
use serde_json::Value;

use crate::control::until_gone;
use crate::view::readable::line;
use crate::{Effect, Service, ServiceError};

impl Service {
    /// Returns the permission requests that wait for an answer, in call order.
    pub async fn pending_permissions(
        &self,
        id: &RunId,
    ) -> Result<Vec<PendingPermission>, ServiceError> {
        let calls = self.view(id, None, |reader, run| Ok(reader.asking_calls(run)?)).await?;
        Ok(calls.into_iter().flat_map(|call| call.presence.permissions).collect())
    }

    pub async fn answer(
        &self,
        id: &RunId,
        permission_id: &str,
        permission: Permission,
        channel: AnswerChannel,
    ) -> Result<Effect, ServiceError> {
        self.refuse_agent("answer a request for permission")?;
        self.require_person(
            &self.record(id).await?,
            channel,
            "answering a permission request",
            "answer",
        )
        .await?;
        let find = async || {
            let all = self.pending_permissions(id).await?;
            Ok::<_, ServiceError>(all.into_iter().find(|p| p.permission_id == permission_id))
        };
        let Some(pending) = find().await? else {
            self.check_open(id, permission_id, None).await?;
            return Err(ServiceError::Input(format!(
                "run {id} is not waiting on a request {permission_id}"
            )));
        };
        let options = &pending.request.options;
        let chosen = permission.among(options);
        if matches!(permission, Permission::Allow | Permission::Select(_)) && chosen.is_none() {
            let ids: Vec<_> = options.iter().map(|option| option.option_id.as_str()).collect();
            return Err(ServiceError::Input(format!(
                "the agent has no such option. It offers {}",
                ids.join(", ")
            )));
        }
        let answer =
            Control::Answer { permission_id: permission_id.to_owned(), permission, channel };
        self.store().await?.request(id.clone(), answer).await?;
        let effect = until_gone(|| async { Ok(find().await?.is_some()) }).await?;
        if effect == Effect::Done {
            // The owner may record the answer just after it has removed the request.
            let may_be_recorded = || {
                let (request, call) = (permission_id.to_owned(), pending.call_index);
                self.view(id, None, move |reader, run| {
                    let is_live = run.status == RunStatus::Running
                        && reader.call(run, call)?.is_some_and(|it| it.state == CallState::Running);
                    Ok(is_live && reader.permission_answer(run, &request)?.is_none())
                })
            };
            until_gone(may_be_recorded).await?;
        }
        confirm(effect, self.check_open(id, permission_id, Some(chosen)).await?)
    }

    /// Answers a checkpoint that the run's owner is asking right now, for example on a terminal. A
    /// checkpoint that has paused its run is answered by resuming the run instead.
    pub async fn decide(
        &self,
        id: &RunId,
        call: CallIndex,
        answer: Value,
        channel: AnswerChannel,
    ) -> Result<Effect, ServiceError> {
        self.refuse_agent("answer a checkpoint")?;
        self.require_person(&self.record(id).await?, channel, "answering a checkpoint", "resume")
            .await?;
        let being_asked = || {
            self.view(id, None, move |reader, run| {
                let is_asked = reader.call(run, call)?.is_some_and(|c| {
                    (c.info.kind, c.state) == (CallKind::Checkpoint, CallState::Running)
                });
                Ok(is_asked.then(|| reader.call_input::<Checkpoint>(run, call)).transpose()?)
            })
        };
        let Some(checkpoint) = being_asked().await? else {
            self.check_unanswered(id, call, None).await?;
            return Err(ServiceError::Input(format!(
                "call {call} of run {id} is not a checkpoint that is being asked"
            )));
        };
        checkpoint.check_answer(&answer).map_err(ServiceError::Input)?;
        self.store()
            .await?
            .request(id.clone(), Control::Decide { call, answer: answer.clone(), channel })
            .await?;
        let effect = until_gone(|| async { Ok(being_asked().await?.is_some()) }).await?;
        confirm(effect, self.check_unanswered(id, call, Some(&answer)).await?)
    }

    /// Fails if the checkpoint already has an answer other than `own`, which is the caller's.
    /// Returns whether `own` is recorded.
    pub async fn check_unanswered(
        &self,
        id: &RunId,
        call: CallIndex,
        own: Option<&Value>,
    ) -> Result<bool, ServiceError> {
        let json = self
            .view(id, None, move |reader, run| {
                let is_checkpoint =
                    reader.call(run, call)?.is_some_and(|it| it.info.kind == CallKind::Checkpoint);
                Ok(reader.call_json(run, call)?.filter(|_| is_checkpoint))
            })
            .await?;
        match json.and_then(|json| json.parse::<Value>().ok()) {
            None => Ok(false),
            Some(given) if Some(&given) == own => Ok(true),
            Some(Value::Bool(is_yes)) => Err(already_answered(if is_yes { "Yes" } else { "No" })),
            Some(Value::String(text)) => Err(already_answered(&text)),
            Some(other) => Err(already_answered(&other.to_string())),
        }
    }

    /// Fails if the permission request already has an answer other than `own`, which is the
    /// caller's. Returns whether `own` is recorded. `own` is `None` before the caller has answered,
    /// and `Some(None)` if the caller's answer was to cancel.
    async fn check_open(
        &self,
        id: &RunId,
        request: &str,
        own: Option<Option<&PermissionOption>>,
    ) -> Result<bool, ServiceError> {
        let request = request.to_owned();
        let read =
            self.view(id, None, move |reader, run| Ok(reader.permission_answer(run, &request)?));
        let id_of = |option: Option<&PermissionOption>| option.map(|it| line(&it.option_id));
        match read.await? {
            Some(Event::PermissionAnswered { option, .. })
                if own.map(id_of) != Some(id_of(option.as_ref())) =>
            {
                Err(already_answered(option.as_ref().map_or("Cancelled", |option| &option.name)))
            }
            recorded => Ok(recorded.is_some()),
        }
    }
}

/// A question also disappears when its call or its run ends, so an answer counts as given only if
/// it was recorded.
fn confirm(effect: Effect, is_recorded: bool) -> Result<Effect, ServiceError> {
    match effect == Effect::Done && !is_recorded {
        true => {
            Err(ServiceError::Input("the question ended before your answer reached it".to_owned()))
        }
        false => Ok(effect),
    }
}

fn already_answered(answer: &str) -> ServiceError {
    ServiceError::Input(format!("Already answered: {}", line(answer)))
}
