//! Winds an execution down, and records how it ended.

use std::time::Duration;

use agentprism_calls::Halt;
use agentprism_core::lapse::LapseKind;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::run::Ending;
use agentprism_core::text::counted;
use agentprism_core::time::Timestamp;
use agentprism_store::{Change, Durability, StoreError};

use super::{Afterwards, Break, Run, reuse};

impl From<Break> for Ending {
    fn from(cause: Break) -> Self {
        match cause {
            Break::Failed(error) => Self::Failed(error),
            Break::Paused(pause) => Self::Paused(pause),
        }
    }
}

/// When to resume: a second after the quota resets, or after `wait` if no future reset time is
/// known.
fn next_try(pause: &Pause, wait: Duration) -> Timestamp {
    let now = Timestamp::now();
    let (from, wait) = match pause.resets_at.filter(|time| *time > now) {
        Some(reset) => (reset, Duration::from_secs(1)),
        None => (now, wait),
    };
    Timestamp(from.0.saturating_add(wait.as_millis() as u64))
}

impl Run {
    pub(super) async fn finish(mut self, mut ending: Ending) -> Result<Afterwards, StoreError> {
        let is_final = matches!(ending, Ending::Completed(_));
        self.timers.freeze();
        for (request, left_ms) in self.timers.left().filter(|_| !is_final) {
            self.recorder.change(Change::Timer(request, left_ms));
        }
        let halt = match ending {
            Ending::Completed(_) => Halt::Abandoned,
            Ending::Failed(_) | Ending::Stopped => Halt::Stopped,
            Ending::Paused(_) => Halt::Suspended(None),
        };
        if is_final {
            // Give cancelled calls their outcomes, so that they are not reported as unfinished.
            let _ = self.start(None).await;
        }
        // A call that has just finished is paid for, even though the script will not see it now. So
        // each answer is saved without waiting for the other calls to stop. Write errors are
        // ignored here, because the final write would then fail too.
        self.executor.halt(halt);
        while let Some(finished) = self.executor.next_finished().await {
            self.conclude(finished);
            let _ = self.recorder.save(Durability::Queued).await;
        }
        self.executor.close(matches!(ending, Ending::Paused(_))).await;
        if is_final
            && matches!(self.reuse.source(), reuse::Source::Candidates { .. })
            && let Err(cause) = self.deliver_reused_work().await
        {
            ending = cause.into();
        }
        self.executor.take_warnings().into_iter().for_each(|warning| self.recorder.warn(warning));
        if is_final {
            self.report_loose_ends();
        }
        let is_asking = |pause: &Pause| pause.reason == PauseReason::CheckpointRequired;
        if is_final || matches!(&ending, Ending::Paused(pause) if is_asking(pause)) {
            self.report_unused_answers(is_final);
        }
        if let Some(files) = &mut self.files {
            files.look().await;
            self.recorder.change(files.change(true).await);
        }
        let usage = self.executor.usage();
        let ending = match (ending, self.executor.reached_cap().map(|cap| cap.message)) {
            // Refresh the message, because the calls that were in flight have spent more since.
            (Ending::Paused(pause), Some(message)) if pause.reason == PauseReason::Budget => {
                Ending::Paused(Pause { message, ..pause })
            }
            (Ending::Paused(pause), _)
                if matches!(pause.reason, PauseReason::UsageLimit | PauseReason::Cluster) =>
            {
                let resumes_at = self.quota_wait.map(|wait| next_try(&pause, wait));
                Ending::Paused(Pause { resumes_at, ..pause })
            }
            (Ending::Completed(result), Some(message)) => {
                self.recorder.warn(message);
                Ending::Completed(result)
            }
            (ending, _) => ending,
        };
        let mut afterwards = Afterwards::AsRecorded;
        if matches!(&ending, Ending::Paused(pause) if pause.reason == PauseReason::Restarting) {
            let waking = self.store.claim_waking(&self.record.id).await;
            afterwards = Afterwards::Restart(waking.ok().flatten());
        }
        self.recorder.end(ending, usage).await.map(|()| afterwards)
    }

    /// What the script left undone when it returned.
    fn report_loose_ends(&mut self) {
        let open = self.recorder.open_calls();
        if open > 0 {
            let calls = counted(open, "call");
            let message = format!("the script returned without waiting for {calls}, now cancelled");
            // Leaving the loser of a race is no failure, and such a call was made before the last
            // outcome was delivered. A call made after that, or a follow-up that never started, was
            // forgotten.
            let is_forgotten = self.fresh.values().any(|call| call.after == self.delivered)
                || (self.fresh.values().chain(self.executor.waiting())).any(|call| {
                    call.info.follows.is_some()
                        && !call.info.is_fork
                        && !self.cancels.contains_key(&call.request)
                });
            match is_forgotten {
                true => self.recorder.lapse(LapseKind::NotAwaited, message),
                false => self.recorder.warn(message),
            }
        }
        for refusal in std::mem::take(&mut self.refused).into_iter().filter_map(|entry| entry.error)
        {
            self.warn_of_refusal(&refusal);
        }
    }

    fn report_unused_answers(&mut self, is_final: bool) {
        let so_far = if is_final { "" } else { " so far" };
        for label in std::mem::take(&mut self.intake.unused_answers) {
            self.recorder.warn(format!(
                "no checkpoint had the label \"{label}\"{so_far}, so its answer was not used"
            ));
        }
    }
}
