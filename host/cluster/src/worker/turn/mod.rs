//! One turn on a worker, as Temporal sees it. Heartbeats run from before the agent starts until the
//! report has been delivered.

mod work;

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::task::blocking;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::relay::Relay;
use crate::names::TurnId;
use crate::temporal::{Beat, Data, Task};
use crate::wire::{End, MOST_INLINE_BYTES, Receipt, Report};

/// The interval is short, because a cancel arrives only in the reply to a heartbeat.
const BETWEEN_BEATS: Duration = Duration::from_secs(1);
const BETWEEN_URGENT_BEATS: Duration = Duration::from_millis(100);
const PUSH_TRIES: u32 = 3;

/// What the heartbeats have shown.
#[derive(Default)]
struct Contact {
    /// Cancelled once Temporal has recorded a heartbeat, so an owner will know that an agent may
    /// have started.
    made: CancellationToken,
    /// Cancelled once the activity has timed out, or is certain to.
    lost: CancellationToken,
}

impl Shared {
    pub(super) async fn take_turn(self: Arc<Self>, task: Task, slot: Option<OwnedSemaphorePermit>) {
        let id = match TurnId::try_from(task.id.clone()) {
            Ok(id) => id,
            Err(problem) => return (self.log)(&problem),
        };
        let (relay, contact) = (
            Arc::new(Relay::new(self.member.worker.clone(), self.leaving.child_token())),
            Contact::default(),
        );
        self.running.lock().insert(id.clone(), relay.clone());
        let turn = async {
            let _reported = relay.reported.clone().drop_guard();
            relay.stop.run_until_cancelled(contact.made.cancelled()).await;
            let (end, edits) = self.work(&id, &task.input, &relay, slot).await;
            let updates = relay.close();
            self.deliver(
                &id,
                &task,
                Report { progress: relay.progress(), updates, end, edits },
                (&relay, &contact),
            )
            .await
        };
        let note = tokio::select! {
            note = turn => note,
            never = self.beat(&task, &relay, &contact) => never,
        };
        self.running.lock().remove(&id);
        (self.log)(&format!("turn {id}: {note}"));
        self.folders.tidy().await;
        let clone = self.clone.clone();
        if self.running.lock().is_empty()
            && let Err(error) = blocking(move || clone.sweep()).await
        {
            tracing::warn!("cannot tidy the worker's clone: {error}");
        }
    }

    /// Sends heartbeats, and never returns. It stops the turn if the activity is cancelled, or if
    /// Temporal has heard nothing for so long that the owner will ask another worker.
    async fn beat<T>(&self, task: &Task, relay: &Relay, contact: &Contact) -> T {
        let timeout = task.heartbeat_timeout.unwrap_or(self.temporal.settings.timeout);
        let mut deadline = Instant::now() + timeout;
        loop {
            let sent_at = Instant::now();
            let beat = self.temporal.heartbeat(task, Data::of(&relay.pulse()));
            match tokio::time::timeout_at(deadline, beat).await.unwrap_or(Beat::Unknown) {
                Beat::Heard => contact.made.cancel(),
                Beat::CancelRequested => relay.stop.cancel(),
                Beat::Unheard if Instant::now() < deadline => {
                    tokio::time::sleep(BETWEEN_BEATS / 2).await;
                    continue;
                }
                Beat::Unheard | Beat::Unknown => break,
            }
            deadline = Instant::now() + timeout;
            tokio::time::sleep_until(sent_at + BETWEEN_URGENT_BEATS).await;
            let _ = tokio::time::timeout_at(sent_at + BETWEEN_BEATS, relay.urgent.notified()).await;
        }
        contact.lost.cancel();
        relay.stop.cancel();
        std::future::pending().await
    }

    /// Gives the report to the Git remote, and then to Temporal. Returns a note for the log.
    async fn deliver(
        &self,
        id: &TurnId,
        task: &Task,
        report: Report,
        (relay, contact): (&Relay, &Contact),
    ) -> String {
        let mut note = match &report.end {
            End::Answered(_) => "answered".to_owned(),
            End::Failed(error) => error.to_string(),
            End::AtCap => "stopped at a cap".to_owned(),
            End::Stopped if contact.lost.is_cancelled() => {
                "stopped, since Temporal was out of reach".to_owned()
            }
            End::Stopped => "cancelled".to_owned(),
            End::Left => "left to another worker".to_owned(),
        };
        // An owner that has heard no heartbeat sends the turn again, and never looks for a report.
        if contact.lost.is_cancelled() && !contact.made.is_cancelled() {
            return note;
        }
        let (data, tip) = (Data::of(&report), report.edits.as_ref().map(|edits| edits.tip.clone()));
        let is_small = tip.is_none() && data.bytes().len() <= MOST_INLINE_BYTES;
        let (clone, kept_id) = (self.clone.clone(), id.clone());
        let kept = blocking(move || clone.keep(&kept_id, &data, tip.as_deref())).await;
        relay.reported.cancel();
        let pushed = match kept {
            Ok(()) => self.push(id, relay.stop.is_cancelled()).await,
            Err(error) => Err(format!("cannot commit it: {error}")),
        };
        let receipt = match pushed {
            Ok(false) => return note + ". Its owner had given it up",
            _ if is_small => Receipt::Whole(report.into()),
            Ok(true) => Receipt::Pushed,
            Err(cause) => {
                note += &format!(". It is kept here, since this worker {cause}");
                Receipt::Unpushed(cause)
            }
        };
        // If this fails, the activity times out. The owner then asks this worker and checks the
        // remote.
        if !contact.lost.is_cancelled()
            && let Err(problem) = self.temporal.complete(task, Data::of(&receipt)).await
        {
            note += &format!(". {problem}");
        }
        note
    }

    /// Pushes the report, with retries. Returns false if the owner had given the turn up. `is_late`
    /// means that the turn was stopped, so its run may already be gone from the remote.
    async fn push(&self, id: &TurnId, is_late: bool) -> Result<bool, String> {
        let mut tries = 0;
        loop {
            let (clone, id) = (self.clone.clone(), id.clone());
            tries += 1;
            match blocking(move || if is_late { clone.push_late(&id) } else { clone.push(&id) })
                .await
            {
                Err(_) if tries < PUSH_TRIES => tokio::time::sleep(BETWEEN_BEATS * tries).await,
                pushed => return pushed.map_err(|error| self.clone.cannot("push to", error)),
            }
        }
    }
}
