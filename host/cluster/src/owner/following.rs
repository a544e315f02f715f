//! Follows one remote turn by its heartbeats. It tells the observer what the agent does, and sends
//! the answers to the agent's questions back to the worker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{
    Activity, CallError, CallObserver, Opening, Pricing, SentTurn, SessionRef, WorkerName,
};
use agentprism_core::usage::{Spend, TokenUsage};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::outcome::Fate;
use super::{RemoteHost, pause};
use crate::names::{Queue, TurnId};
use crate::temporal::{Cursor, Sighting, State as ActivityState};
use crate::wire::{Answer, Message, Progress, Pulse, Question, Update};

const BETWEEN_TRIES: Duration = Duration::from_secs(1);
const FOR_EVER: Duration = Duration::from_secs(365 * 86_400);

/// One sending of a turn to the cluster, as its owner tracks it.
pub struct Flight {
    pub id: TurnId,
    pub queue: Queue,
    pub observer: Arc<dyn CallObserver>,
    pub(super) owner: Arc<RemoteHost>,
    /// The part of the turn's usage that earlier executions have already counted.
    counted_before: TokenUsage,
    state: Mutex<State>,
}

struct State {
    /// The session's reference, without its turn. That is kept in `sent`.
    record: SessionRef,
    sent: SentTurn,
    /// Whether the activity may have reached Temporal.
    is_sent: bool,
    /// The latest progress that this owner has received.
    progress: Option<Progress>,
    can_steer: bool,
    /// Set to the reason if the turn was cancelled because no worker serves its queue.
    unserved: Option<String>,
}

/// The pricing to assume until a worker reports the real one. With it, a turn is refused only if a
/// cap has been reached.
pub fn unknown_pricing() -> Pricing {
    Pricing { model: None, has_price: true, may_report_cost: true }
}

impl Flight {
    pub fn new(
        owner: Arc<RemoteHost>,
        (record, sent): (SessionRef, SentTurn),
        queue: Queue,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Self, String> {
        let (id, counted_before) = (sent.id.clone().try_into()?, sent.counted);
        let state = Mutex::new(State {
            record,
            sent,
            is_sent: false,
            progress: None,
            can_steer: false,
            unserved: None,
        });
        Ok(Self { id, queue, observer, owner, counted_before, state })
    }

    pub fn record(&self) -> SessionRef {
        let state = self.state.lock();
        let mut record = state.record.clone();
        record.remote.iter_mut().for_each(|remote| remote.turn = Some(state.sent.clone()));
        record
    }

    pub fn sent(&self) -> SentTurn {
        self.state.lock().sent.clone()
    }

    pub fn note_sent(&self) {
        self.state.lock().is_sent = true;
    }

    pub fn is_sent(&self) -> bool {
        self.state.lock().is_sent
    }

    /// The worker that this owner has received a heartbeat from.
    pub fn worker(&self) -> Option<WorkerName> {
        Some(self.state.lock().progress.as_ref()?.worker.clone())
    }

    /// The worker that was last heard from, or else the one in the stored session.
    pub(super) fn last_worker(&self) -> Option<WorkerName> {
        self.state.lock().record.remote.as_ref()?.worker.clone()
    }

    pub fn worker_name(&self) -> String {
        self.last_worker().map(|worker| worker.name).unwrap_or_default()
    }

    /// Whether this or an earlier execution has heard from the turn's worker, so that an agent may
    /// have been prompted.
    pub(super) fn has_begun(&self) -> bool {
        let State { sent, progress, record, .. } = &*self.state.lock();
        let has_new_session =
            matches!(sent.opening, Opening::Fresh | Opening::Fork(_)) && !record.id.is_empty();
        progress.is_some() || sent.updates_read > 0 || has_new_session
    }

    pub fn pricing(&self) -> Pricing {
        self.state
            .lock()
            .progress
            .as_ref()
            .and_then(|it| it.pricing.clone())
            .unwrap_or_else(unknown_pricing)
    }

    pub fn can_steer(&self) -> bool {
        self.state.lock().can_steer
    }

    pub fn unserved(&self) -> Option<String> {
        self.state.lock().unserved.clone()
    }

    fn uncounted(&self) -> Spend {
        self.state
            .lock()
            .progress
            .as_ref()
            .map(|it| it.spend.less(self.counted_before))
            .unwrap_or_default()
    }

    /// Reports the turn's final usage. If `is_whole` is false, the agent may have used more.
    pub fn settle(&self, is_whole: bool) {
        let spend = self.uncounted();
        self.observer.used(&if is_whole { spend } else { spend.as_partial() });
    }

    /// Passes on the progress and the updates that the observer has not yet seen.
    pub fn hear(&self, progress: Progress, updates: Vec<(u64, Update)>) {
        self.tell(updates);
        let before = self.record();
        let is_news = {
            let State { record, sent, progress: latest, .. } = &mut *self.state.lock();
            if let Some(session) = &progress.session {
                (record.id, record.cost, record.has_task) =
                    (session.id.clone(), session.cost, session.has_task);
            }
            record
                .remote
                .iter_mut()
                .for_each(|remote| remote.worker = Some(progress.worker.clone()));
            sent.counted = progress.spend.total();
            latest.replace(progress).is_none()
        };
        let record = self.record();
        if is_news || record != before {
            self.observer.using(&self.uncounted());
            self.observer.session_changed(record);
        }
    }

    fn tell(&self, updates: Vec<(u64, Update)>) {
        let (first, observer) = (self.state.lock().sent.updates_read, &self.observer);
        let mut next = first;
        for (number, update) in updates.into_iter().filter(|(number, _)| *number >= first) {
            if std::mem::replace(&mut next, number + 1) < number {
                observer.warn(
                    "a worker dropped some of what its agent printed, to keep within its bound",
                );
            }
            match update {
                Update::Waiting(wait) => observer.activity(Activity::Waiting(wait)),
                Update::Prompted => observer.activity(Activity::Turn),
                Update::Text { chunk, starts_message } => {
                    observer.activity(Activity::Text { chunk: &chunk, starts_message })
                }
                Update::Tool { title, is_new } => {
                    observer.activity(Activity::Tool { title: &title, is_new })
                }
                Update::Acp(update) => {
                    observer.updated(&update);
                    observer.activity(Activity::Other)
                }
                Update::Warning(message) => observer.warn(&message),
                Update::Decided(decision) => observer.decided(decision),
            }
        }
        if next > first {
            self.state.lock().sent.updates_read = next;
            observer.session_changed(self.record());
        }
    }

    /// Asks the worker for updates that are no longer in its heartbeat. If it cannot supply them
    /// now, they arrive with the report.
    async fn catch_up(&self, until: u64) {
        while let (from, Some(worker)) = (self.sent().updates_read, self.worker())
            && from < until
        {
            match self
                .owner
                .temporal
                .ask::<Vec<_>>(&worker, &Message::Read(self.id.clone(), from))
                .await
            {
                Ok(Some(updates)) if !updates.is_empty() => self.tell(updates),
                _ => return,
            }
        }
    }

    /// Processes one observation of the activity. The inner result is `Ok` with the heartbeat while
    /// the activity is open, and `Err` with its state once it is not.
    fn read(
        &self,
        Sighting { heartbeat, state }: Sighting,
    ) -> Result<Result<Option<Pulse>, ActivityState>, CallError> {
        let mut pulse = heartbeat.map(|data| data.read::<Pulse>()).transpose().map_err(pause)?;
        if let Some(Pulse { progress, updates, can_steer, .. }) = &mut pulse {
            let follows_on =
                updates.first().is_some_and(|(number, _)| *number <= self.sent().updates_read);
            self.state.lock().can_steer = *can_steer;
            self.hear(
                progress.clone(),
                if follows_on { std::mem::take(updates) } else { Vec::new() },
            );
        }
        Ok(if matches!(state, ActivityState::Open) { Ok(pulse) } else { Err(state) })
    }

    /// Follows the turn until it ends. With `asks_again`, a worker whose push failed is asked to
    /// try once more.
    pub async fn follow(self: &Arc<Self>, asks_again: bool) -> Result<Fate, CallError> {
        let (RemoteHost { temporal, roster, .. }, mut cursor) = (&*self.owner, Cursor::default());
        let (mut is_waiting, mut is_capped, mut answering) = (true, false, HashMap::new());
        let mut _stopping_at_cap = None;
        loop {
            let (pricing, is_queued) =
                (self.pricing(), self.worker().is_none() && self.unserved().is_none());
            let may_suspend = is_waiting && cursor.is_set();
            let sighting = tokio::select! {
                biased;
                sighting = temporal.watch(self.id.to_string(), &mut cursor) => sighting.map_err(pause)?,
                // A waiting turn costs nothing, so a run that begins to pause suspends the call
                // here.
                () = self.observer.back_off(FOR_EVER), if may_suspend => continue,
                cause = roster.until_unserved(&self.queue), if is_queued => {
                    self.state.lock().unserved = Some(cause);
                    temporal.cancel(self.id.to_string()).await.map_err(pause)?;
                    continue;
                }
                Some(_) = async { Some(self.observer.caps()?.exhausted(&pricing).await) }, if !is_capped => {
                    is_capped = true;
                    _stopping_at_cap = Some(AbortOnDropHandle::new(tokio::spawn(self.clone().stop_at_cap())));
                    continue;
                }
            };
            let pulse = match self.read(sighting)? {
                Ok(Some(pulse)) => pulse,
                Ok(None) => continue,
                Err(state) => return self.fate(state, asks_again).await,
            };
            is_waiting = pulse.is_waiting;
            self.catch_up(pulse.update_count).await;
            answering.retain(|number, _| pulse.questions.contains(number));
            for number in pulse.questions {
                let answer = || AbortOnDropHandle::new(tokio::spawn(self.clone().answer(number)));
                answering.entry(number).or_insert_with(answer);
            }
        }
    }

    /// Cancels the turn and waits for it to end. The worker learns of the cancel at its next
    /// heartbeat.
    pub async fn cancel(&self) -> Result<Fate, CallError> {
        let (temporal, mut cursor) = (&self.owner.temporal, Cursor::default());
        temporal.cancel(self.id.to_string()).await.map_err(pause)?;
        loop {
            if let Err(state) =
                self.read(temporal.watch(self.id.to_string(), &mut cursor).await.map_err(pause)?)?
            {
                return self.fate(state, false).await;
            }
        }
    }

    /// Sends a message to the turn's worker until it replies.
    async fn insist<T: serde::de::DeserializeOwned>(&self, message: Message) -> T {
        loop {
            if let Some(worker) = self.worker()
                && let Ok(Some(reply)) = self.owner.temporal.ask(&worker, &message).await
            {
                return reply;
            }
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
    }

    /// Stops the turn because a cap is reached. Unlike a cancel, this lets the agent finish the
    /// command that it is running.
    async fn stop_at_cap(self: Arc<Self>) {
        match self.worker() {
            Some(_) => self.insist(Message::StopAtCap(self.id.clone())).await,
            None => drop(self.owner.temporal.cancel(self.id.to_string()).await),
        }
    }

    async fn answer(self: Arc<Self>, number: u64) {
        let resolver = self.observer.resolver();
        let answer = match self.insist(Message::Question(self.id.clone(), number)).await {
            Some(Question::Permission(request)) => {
                Answer::Permission(resolver.resolve(&request).await)
            }
            Some(Question::Form(form)) => Answer::Form(resolver.elicit(&form).await),
            None => return,
        };
        self.insist(Message::Answer(self.id.clone(), number, answer)).await
    }
}
