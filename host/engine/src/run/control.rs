//! Finds and carries out the control requests that any process sends to a run's owner.

use std::time::Duration;

use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::run::{Control, ControlReply};
use agentprism_core::{CallIndex, RunId};
use agentprism_store::{Change, Store};
use tokio::sync::mpsc;

use super::Run;

const INTERVAL: Duration = Duration::from_millis(100);

/// A control request, with its key in the store.
pub type Request = (i64, Control);

/// Returns when the run is to stop, which must work even while its script computes. Other
/// requests go to `requests`.
pub async fn watch(store: Store, run: RunId, requests: mpsc::Sender<Request>) {
    let mut passed_on = 0;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let run = run.clone();
        // A read error is ignored, because the run's next write will fail and report it.
        let found =
            store.read(move |reader| reader.controls(&run, passed_on)).await.unwrap_or_default();
        if found.iter().any(|(_, control)| *control == Control::Stop) {
            return;
        }
        for (key, control) in found {
            let is_pause = control == Control::Pause;
            if requests.try_send((key, control)).is_err() {
                break;
            }
            if is_pause {
                // If this write fails, the requester only waits longer.
                store.mark_taken(key).await.ok();
            }
            passed_on = key;
        }
    }
}

impl Run {
    pub(super) fn obey(&mut self, (key, control): Request) {
        match control {
            Control::Pause => {
                self.set_pause(Pause::new(PauseReason::Requested, "a pause was requested"))
            }
            Control::Cancel(index) => self.cancel(index),
            Control::Answer { permission_id, permission, channel } => {
                self.executor.answer(&permission_id, &permission, channel);
            }
            Control::Decide { call, answer, channel } => {
                self.executor.decide(call, answer, channel)
            }
            Control::Denied(denial) => self.recorder.decided(denial),
            Control::Steer { call, text, channel } => {
                self.reply(key, self.executor.steer(call, text, channel))
            }
            Control::Restart(call) => {
                let reply = self.restart(call);
                self.reply(key, std::future::ready(reply))
            }
            Control::Release(session) => self.reply(key, self.executor.release(&session)),
            Control::Stop => {}
        }
    }

    fn reply(&self, key: i64, reply: impl Future<Output = ControlReply> + Send + 'static) {
        let store = self.store.clone();
        // If this write fails, the requester is told that the owner has not acted.
        self.executor.spawn(async move { drop(store.reply(key, reply.await).await) });
    }

    /// Restarts a running or failed call. The script has already been given a failed call's
    /// outcome, so restarting that takes a new attempt. The attempt begins once the running calls
    /// have finished. Until then nothing starts, and the script waits.
    fn restart(&mut self, call: CallIndex) -> ControlReply {
        if self.executor.restart(call) {
            return ControlReply::Done;
        }
        if !self.recorder.has_failed(call) {
            return ControlReply::Refused("it has just ended".to_owned());
        }
        self.record.settings.restarts.insert(call);
        self.recorder.change(Change::Settings(self.record.settings.clone()));
        self.recorder
            .remark(format!("call {call} is to start again, and until then no other starts"));
        let message = "a failed call is to start again, in a new attempt";
        self.pause.get_or_insert_with(|| Pause::new(PauseReason::Restarting, message));
        self.timers.freeze();
        ControlReply::Deferred
    }
}
