//! Acts on a request that has been committed.

use std::sync::Arc;

use agentprism_calls::Lost;
use agentprism_core::CallIndex;
use agentprism_core::agent::{AnswerChannel, Permission};
use agentprism_core::approval::quoted;
use agentprism_store::{StoreError, WorkspaceCall, WorkspaceChange};
use serde_json::{Value, json};

use super::turns::Pending;
use super::view::Recovery;
use super::{Calls, Open};
use crate::ask::{self, Addition, Ask, Control};
use crate::long_text::piece_name;
use crate::outcome::{self, Outcome, Reason, Rejection};
use crate::{Interrupted, Resources};

#[derive(Clone, Copy, PartialEq)]
pub enum RequestSource {
    Step,
    /// An earlier owner left the request open.
    Store,
}

/// The result of starting a request. `Ok(None)` means that it will be settled later.
type Started = Result<Option<Value>, Rejection>;

impl Calls {
    pub async fn dispatch(
        &mut self,
        call: WorkspaceCall,
        ask: Result<Ask, Rejection>,
        source: RequestSource,
        resources: &Arc<Resources>,
    ) -> Result<(), StoreError> {
        let Some(request) = call.request else { return Ok(()) };
        self.open.insert(
            request,
            Open { name: call.name.clone(), is_work: ask.as_ref().is_ok_and(Ask::is_work) },
        );
        let stored = call.outcome.as_deref().map(outcome::decode);
        let recovery = match &ask {
            _ if stored.is_some() => Some(Recovery::SettledFromStore),
            Ok(Ask::Checkpoint) => Some(Recovery::RequeuedCheckpoints),
            Ok(ask) => ask.is_work().then_some(Recovery::LeftPending),
            Err(_) => None,
        };
        if let Some(how) = recovery.filter(|_| source == RequestSource::Store) {
            self.overview.lock().recovered(&call.name, how);
        }
        if let Some(outcome) = stored
            && !(outcome.is_ok() && self.may_have_edits(&call, &ask).await?)
        {
            self.ready.push_back((request, outcome));
            return Ok(());
        }

        let pending = Pending {
            index: ask::index(&call.name).unwrap_or(CallIndex(0)),
            request,
            resources: resources.clone(),
            is_recovered: source == RequestSource::Store && call.outcome.is_none(),
            turn: None,
            access: Default::default(),
        };
        let started = match ask {
            Err(rejection) => Err(rejection),
            Ok(Ask::Agent) => self.turn(pending, &call, None).await,
            Ok(Ask::Tool) => self.enqueue_tool(pending, &call).await.map(|()| None),
            Ok(Ask::Checkpoint) => Ok(None),
            Ok(Ask::Timer { due }) => {
                self.timers.insert((due, request));
                Ok(None)
            }
            Ok(Ask::Control(control)) => self.control(control, pending, &call).await?,
        };
        started.transpose().into_iter().for_each(|outcome| self.settle(request, outcome));
        Ok(())
    }

    /// Whether the call is a turn in a worktree. An answer is stored before the turn's edits are
    /// committed, so such a turn must repeat its clean-up even if it has an answer.
    async fn may_have_edits(
        &self,
        call: &WorkspaceCall,
        ask: &Result<Ask, Rejection>,
    ) -> Result<bool, StoreError> {
        Ok(match ask {
            Ok(Ask::Control(Control::Queue { of })) => {
                self.rows.find(of).await?.is_some_and(|founder| founder.worktree.is_some())
            }
            _ => call.worktree.is_some(),
        })
    }

    async fn turn(
        &mut self,
        pending: Pending,
        call: &WorkspaceCall,
        of: Option<(&str, bool)>,
    ) -> Started {
        let queued = self.enqueue_turn(pending, call, of).await;
        if queued.is_err() && of.is_none_or(|(_, is_fork)| is_fork) {
            let lost = json!(Lost::SessionOpenFailed).to_string();
            self.changes.push(WorkspaceChange::Lost(call.name.clone(), lost));
        }
        queued.map(|()| None)
    }

    async fn control(
        &mut self,
        control: Control,
        pending: Pending,
        call: &WorkspaceCall,
    ) -> Result<Started, StoreError> {
        Ok(match control {
            Control::Queue { of } => self.turn(pending, call, Some((&of, false))).await,
            Control::Fork { of } => self.turn(pending, call, Some((&of, true))).await,
            Control::Steer(_) if pending.is_recovered => {
                let message =
                    "a restart interrupted the steering, which the agent may not have got";
                let rejection = Rejection::steering(Reason::SteeringInterrupted, message);
                self.note_lost(&call.name, &rejection);
                Err(rejection)
            }
            Control::Steer(addition) => self.steer(&pending, &addition),
            Control::Cancel { of } => Ok(Some(
                if self.cancel(&of) == Interrupted::Cancelled { "cancelled" } else { "idle" }
                    .into(),
            )),
            Control::Permit { of, allow: Value::Bool(allow) } => {
                let answer = if allow { Permission::Allow } else { Permission::Deny };
                let question = self.questions.remove(&of);
                let was_waiting = question
                    .is_some_and(|(_, id)| self.executor.answer(&id, &answer, AnswerChannel::Tool));
                Ok(Some(was_waiting.into()))
            }
            Control::Permit { .. } => Err(Rejection::invalid(
                "permit() takes the id of a request, and then true or false",
            )),
            Control::Recall { of } => self.recall(&of).await?.map(Some),
            Control::Worktree => self.enqueue_tool(pending, call).await.map(|()| None),
            Control::Reset => {
                self.wants_reset = true;
                Ok(None)
            }
        })
    }

    fn steer(
        &mut self,
        Pending { request, resources, .. }: &Pending,
        addition: &Addition,
    ) -> Started {
        let prompt = addition.prompt()?;
        let Some(session) = ask::index(&addition.of).and_then(|first| self.executor.session(first))
        else {
            return Ok(Some("idle".into()));
        };
        let (request, limit) = (*request, resources.limits.handshake());
        self.steering.spawn(async move {
            let failed = |cause: String| Rejection::steering(Reason::SteeringFailed, cause);
            let outcome = match tokio::time::timeout(limit, session.steer(&prompt)).await {
                Ok(steered) => {
                    steered.map(|how| json!(how)).map_err(|error| failed(error.to_string()))
                }
                Err(_) => {
                    Err(failed(format!("the agent did not take the steering within {limit:?}")))
                }
            };
            (request, outcome)
        });
        Ok(None)
    }

    async fn recall(&self, name: &str) -> Result<Outcome, StoreError> {
        Ok(match self.rows.find(name).await?.map(|call| call.outcome) {
            Some(Some(stored)) => {
                let mut whole = outcome::decode(&stored);
                for piece in 1.. {
                    let Ok(Value::String(text)) = &mut whole else { break };
                    let Some(next) = self.rows.find(&piece_name(name, piece)).await? else { break };
                    text.push_str(
                        outcome::decode(&next.outcome.unwrap_or_default())
                            .unwrap_or_default()
                            .as_str()
                            .unwrap_or_default(),
                    );
                }
                whole
            }
            Some(None) => Err(Rejection::invalid(format!("recall(): {name} has not ended"))),
            None => Err(Rejection::invalid(format!(
                "recall(): nothing is stored under {}",
                quoted(name)
            ))),
        })
    }
}
