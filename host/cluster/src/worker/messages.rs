//! A worker's replies to the messages on its own queue.

use std::sync::Arc;

use agentprism_core::WorkflowError;
use agentprism_core::agent::{CallError, Setup, Steering};
use agentprism_core::task::blocking;

use super::Shared;
use crate::names::TurnId;
use crate::temporal::{Data, Task};
use crate::wire::{Greeting, Message};

impl Shared {
    pub(super) async fn reply(self: Arc<Self>, task: Task) {
        let replied =
            async { self.temporal.complete(&task, self.reply_to(task.input.read()?).await).await };
        if let Err(problem) = replied.await {
            tracing::debug!("a message got no reply: {problem}");
        }
    }

    async fn reply_to(&self, message: Message) -> Data {
        let relay = |id: &TurnId| self.running.lock().get(id).cloned();
        match message {
            Message::Hello => {
                let busy = self.member.slots - self.slots.available_permits();
                Data::of(&Greeting { busy, is_draining: self.draining.is_cancelled() })
            }
            Message::CheckLimits(setup) => Data::of(&self.check_limits(&setup).await),
            Message::Read(id, from) => {
                Data::of(&relay(&id).map(|relay| relay.page(from)).unwrap_or_default())
            }
            Message::Question(id, number) => {
                Data::of(&relay(&id).and_then(|relay| relay.question(number)))
            }
            Message::Answer(id, number, answer) => {
                if let Some(relay) = relay(&id) {
                    relay.answer(number, answer);
                }
                Data::of(&())
            }
            Message::Steer(id, prompt) => {
                Data::of(&match relay(&id).and_then(|relay| relay.session.lock().clone()) {
                    Some(session) => session.steer(&prompt).await,
                    None => Ok::<_, CallError>(Steering::Idle),
                })
            }
            Message::StopAtCap(id) => {
                relay(&id).inspect(|relay| relay.at_cap.cancel());
                Data::of(&())
            }
            Message::HandOver(id) => {
                if let Some(relay) = relay(&id) {
                    relay.stop.cancel();
                    relay.reported.cancelled().await;
                }
                let clone = self.clone.clone();
                Data::of(
                    &blocking(move || {
                        clone.push(&id).map(drop).map_err(|error| clone.cannot("push to", error))
                    })
                    .await,
                )
            }
        }
    }

    async fn check_limits(&self, setup: &Setup) -> Result<(), WorkflowError> {
        // If the agents cannot be set up, the check passes, and the turn itself reports the cause.
        let Ok(equipment) =
            self.service.equip(&self.clone.worktrees.project, Default::default()).await
        else {
            return Ok(());
        };
        equipment.agents.check_limits(setup).await
    }
}
