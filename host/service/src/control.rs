//! Stops and pauses any run. A request goes through the store, whichever process owns the run.

use std::time::Duration;

use agentprism_core::call::{CallKind, CallState};
use agentprism_core::event::Event;
use agentprism_core::run::{Control, Ending, RunStatus};
use agentprism_core::{CallIndex, RunId};
use agentprism_store::Change;
use tokio::time::Instant;

use crate::queries::POLL_INTERVAL;
use crate::{Service, ServiceError};

/// How long to wait for a run's owner to act on a request. After that, the request stays in the
/// store.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_NAMED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Done,
    /// The owner has yet to act.
    Pending,
    /// There was nothing to do, for example because the run had already ended.
    Needless,
}

impl Service {
    /// Cuts the running calls short. The run can be resumed.
    pub async fn stop(&self, id: &RunId) -> Result<Effect, ServiceError> {
        let (store, deadline, mut has_asked) =
            (self.store().await?, Instant::now() + PATIENCE, false);
        loop {
            match self.record(id).await?.status {
                RunStatus::Aborted if has_asked => return Ok(Effect::Done),
                RunStatus::Completed | RunStatus::Failed | RunStatus::Aborted => {
                    return Ok(Effect::Needless);
                }
                RunStatus::Running if !has_asked => {
                    store.request(id.clone(), Control::Stop).await?;
                    has_asked = true;
                }
                RunStatus::Running => {}
                RunStatus::Paused => {
                    if let Ok(writer) = store.claim(id).await? {
                        let run = id.clone();
                        let run = store.read(move |reader| reader.owned_run(&run)).await?;
                        if matches!(run.status, RunStatus::Paused | RunStatus::Running) {
                            self.withdraw_turns(&run).await?;
                            let ending = vec![
                                Change::Event(Event::Stopped.into()),
                                Change::End(Ending::Stopped),
                            ];
                            let mut notified = Some(self.notice_cursor(id).await?)
                                .filter(|_| self.is_notified(&run));
                            self.notifying(id, notified.as_mut(), writer.close(ending)).await?;
                            return Ok(Effect::Done);
                        }
                    }
                    // A new owner discards requests made to the previous one, so ask again.
                    has_asked = false;
                }
            }
            if Instant::now() > deadline {
                return Ok(Effect::Pending);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Names the process that owns a run, for the message shown when it does not respond (it may be
    /// suspended).
    pub async fn name_owner(&self, id: &RunId) -> Result<String, ServiceError> {
        let owner = self.store().await?.claim(id).await?.err();
        Ok(owner.map_or("its owner".to_owned(), |owner| owner.to_string()))
    }

    /// Asks the run to start no more calls, and to pause when its running calls have finished. If
    /// the run is already waiting for a quota to reset, it will no longer resume by itself.
    pub async fn pause(&self, id: &RunId) -> Result<Effect, ServiceError> {
        let run = self.record(id).await?;
        let effect = match run.status {
            RunStatus::Running => Effect::Pending,
            RunStatus::Paused if run.pause.is_some_and(|p| p.resumes_at.is_some()) => Effect::Done,
            _ => return Ok(Effect::Needless),
        };
        self.store().await?.request(id.clone(), Control::Pause).await?;
        let is_unaware = || {
            self.view(id, None, |reader, run| {
                Ok(run.status == RunStatus::Running && !reader.has_taken_pause(run)?)
            })
        };
        until_gone(is_unaware).await?;
        Ok(effect)
    }

    /// Cancels one call. The script gets `null` for it, and the run continues.
    pub async fn cancel(&self, id: &RunId, call: CallIndex) -> Result<Effect, ServiceError> {
        let in_flight = self.calls_in_flight(id).await?;
        if !in_flight.iter().any(|(index, _)| *index == call) {
            let named = in_flight
                .iter()
                .take(MOST_NAMED)
                .map(|(index, label)| format!("{index} ({label})"));
            let named = if in_flight.is_empty() {
                "none".to_owned()
            } else {
                named.collect::<Vec<_>>().join(", ")
            };
            return Err(ServiceError::Input(format!(
                "call {call} of run {id} is not in flight. Those that are: {named}"
            )));
        }
        self.store().await?.request(id.clone(), Control::Cancel(call)).await?;
        until_gone(|| async {
            Ok(self.calls_in_flight(id).await?.iter().any(|(index, _)| *index == call))
        })
        .await
    }

    async fn calls_in_flight(&self, id: &RunId) -> Result<Vec<(CallIndex, String)>, ServiceError> {
        let mut calls = self.view(id, None, |reader, run| Ok(reader.calls(run)?)).await?;
        calls.retain(|c| {
            c.info.kind != CallKind::Checkpoint
                && matches!(c.state, CallState::Queued | CallState::Running)
        });
        Ok(calls.into_iter().map(|call| (call.info.index, call.info.label)).collect())
    }
}

/// Waits for a run's owner to act on a request.
pub(crate) async fn until_gone<F: Future<Output = Result<bool, ServiceError>>>(
    is_there: impl Fn() -> F,
) -> Result<Effect, ServiceError> {
    let deadline = Instant::now() + PATIENCE;
    while is_there().await? {
        if Instant::now() > deadline {
            return Ok(Effect::Pending);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(Effect::Done)
}
