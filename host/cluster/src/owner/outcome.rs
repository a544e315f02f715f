//! Finds what became of a turn whose activity is no longer open.

use agentprism_core::agent::CallError;
use agentprism_git::Exchange;

use super::following::Flight;
use super::pause;
use crate::temporal::{Data, State};
use crate::wire::{MOST_PARCEL_BYTES, Message, Receipt, Report};

pub enum Fate {
    Reported(Box<Report>),
    /// No agent was prompted, and none will be.
    NeverBegan,
    /// An agent may have worked on the turn, but none of that work will arrive.
    Lost,
}

impl Flight {
    pub(super) async fn fate(&self, state: State, asks_again: bool) -> Result<Fate, CallError> {
        let mut is_kept = false;
        let is_pushed = match state {
            State::Completed(result) => match result.read().map_err(pause)? {
                Receipt::Whole(report) => return Ok(Fate::Reported(report)),
                Receipt::Pushed => true,
                Receipt::Unpushed(cause) if !asks_again => return Err(self.unpushed(&cause)),
                Receipt::Unpushed(_) => {
                    is_kept = true;
                    false
                }
            },
            // A worker starts no agent until Temporal has recorded one of its heartbeats.
            State::Closed if !self.has_begun() => return Ok(Fate::NeverBegan),
            _ => false,
        };
        if !is_pushed {
            self.ask_for_hand_over().await?;
        }
        let name = self.id.outcome_ref();
        let settle = move |exchange: &Exchange| {
            let given_up = || exchange.pack(Data::of(&None::<Report>).bytes(), None);
            let is_missing = match is_kept {
                true => exchange.list(&name)?.is_empty(),
                false => !is_pushed && exchange.create(&name, &given_up()?)?,
            };
            if is_missing {
                return Ok(Data::of(&None::<Report>));
            }
            exchange.unpack(&exchange.fetch(&name, &name)?, MOST_PARCEL_BYTES).map(Data::from)
        };
        let report =
            self.owner.files.transfer("get a turn's outcome from", settle).await.map_err(pause)?;
        Ok(match report.read().map_err(pause)? {
            Some(report) => Fate::Reported(report),
            None if is_kept => {
                let advice = "Start it again and resume. To give that outcome up, stop this run, and start the script again with --reuse";
                return Err(pause(format!(
                    "worker {} has the outcome of a turn, and is gone. {advice}",
                    self.worker_name()
                )));
            }
            None if self.has_begun() => Fate::Lost,
            None => Fate::NeverBegan,
        })
    }

    /// Asks the worker, if it is still alive, to push its report. It may be about to push, or may
    /// hold a report that it failed to push.
    async fn ask_for_hand_over(&self) -> Result<(), CallError> {
        let Some(worker) = self.last_worker() else { return Ok(()) };
        let message = Message::HandOver(self.id.clone());
        // A long push can outlast the wait for a reply, so keep asking while the worker is alive.
        while self.owner.roster.greet(&worker).await.map_err(pause)?.is_some() {
            if let Some(pushed) = self
                .owner
                .temporal
                .ask::<Result<(), String>>(&worker, &message)
                .await
                .map_err(pause)?
            {
                return pushed.map_err(|cause| self.unpushed(&cause));
            }
        }
        Ok(())
    }

    fn unpushed(&self, cause: &str) -> CallError {
        pause(format!(
            "worker {} keeps the outcome of a turn until a resume, since it {cause}",
            self.worker_name()
        ))
    }
}
