//! The observer of a turn on a worker. It keeps what the owner must be told, and waits for the
//! owner's answers.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use agentprism_calls::Spending;
use agentprism_core::CallIndex;
use agentprism_core::agent::{
    Activity, AgentSession, Allowance, CallObserver, Caps, Elicitation, Permission,
    PermissionRequest, PermissionResolver, Pricing, Route, SessionRef, WorkerName,
};
use agentprism_core::approval::Decision;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::preview::Preview;
use agentprism_core::run::RunLimits;
use agentprism_core::secrets;
use agentprism_core::usage::{Spend, TokenUsage};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::log::Log;
use super::paths::Rewrite;
use crate::temporal::Data;
use crate::wire::{Answer, Progress, Pulse, Question, Update};

const MOST_PULSE_BYTES: usize = 64 << 10;
const MOST_CHUNK_BYTES: usize = 64 << 10;
/// The size limit for one update. A page plus one such update still fits in a Temporal result.
const MOST_UPDATE_BYTES: usize = 1 << 20;
const PAGE_BYTES: usize = 512 << 10;

pub struct Relay {
    worker: WorkerName,
    /// Cancelled when the turn is to be cut short.
    pub stop: CancellationToken,
    /// Cancelled when one of the owner's caps is reached.
    pub at_cap: CancellationToken,
    /// Cancelled when the turn has spent all that the worker's own policy allows a run.
    at_ceiling: CancellationToken,
    /// Cancelled when the turn's report has been stored in the clone.
    pub reported: CancellationToken,
    /// Notified to send the next heartbeat early.
    pub urgent: Notify,
    pub terms: OnceLock<Terms>,
    pub session: Mutex<Option<Arc<dyn AgentSession>>>,
    state: Mutex<State>,
}

/// What is known once the turn's order has been read.
pub struct Terms {
    pub route: Route,
    pub allowance: Allowance,
    /// The caps of the worker's own policy.
    pub ceilings: RunLimits,
    pub takes_forms: bool,
    /// Translates the worker's paths into the owner's.
    pub rewrite: Rewrite,
    /// The spending that counts towards the worker's own daily cap, with this turn's index in it.
    pub daily: Option<(Spending, CallIndex)>,
}

#[derive(Default)]
struct State {
    log: Log,
    /// The number of updates at each of the last two heartbeats.
    counts: [u64; 2],
    session: Option<SessionRef>,
    used: Spend,
    using: Spend,
    pricing: Option<Pricing>,
    /// How many calls of `waiting` are in progress.
    waits: usize,
    questions: BTreeMap<u64, (Question, oneshot::Sender<Answer>)>,
    question_count: u64,
}

impl Relay {
    pub fn new(worker: WorkerName, stop: CancellationToken) -> Self {
        let (at_cap, at_ceiling, reported, urgent, terms, session, state) = Default::default();
        Self { worker, stop, at_cap, at_ceiling, reported, urgent, terms, session, state }
    }

    pub fn progress(&self) -> Progress {
        let State { session, used, using, pricing, .. } = &*self.state.lock();
        let mut spend = used.clone();
        spend += using;
        Progress {
            worker: self.worker.clone(),
            session: session.clone(),
            spend,
            pricing: pricing.clone(),
        }
    }

    pub fn pulse(&self) -> Pulse {
        let session = self.session.lock().clone();
        let (progress, can_steer) =
            (self.progress(), session.is_some_and(|it| it.status().can_steer));
        let mut state = self.state.lock();
        state.questions.retain(|_, (_, asker)| !asker.is_closed());
        let ([from, last], update_count) = (state.counts, state.log.count());
        state.counts = [last, update_count];
        Pulse {
            progress,
            can_steer,
            is_waiting: state.waits > 0,
            questions: state.questions.keys().copied().collect(),
            update_count,
            updates: state.log.all_or_none(from, MOST_PULSE_BYTES),
        }
    }

    pub fn page(&self, from: u64) -> Vec<(u64, Update)> {
        self.state.lock().log.read(from, PAGE_BYTES)
    }

    /// Settles the usage of a turn that has ended, and returns all of its updates.
    pub fn close(&self) -> Vec<(u64, Update)> {
        let unsettled = std::mem::take(&mut self.state.lock().using);
        self.used(&unsettled.as_partial());
        self.state.lock().log.read(0, usize::MAX)
    }

    /// Runs `wait`, during which heartbeats say that the turn is waiting and so costs nothing.
    pub async fn waiting<T>(&self, wait: impl Future<Output = T>) -> T {
        struct Counted<'a>(&'a Relay);

        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.state.lock().waits -= 1;
                self.0.urgent.notify_one();
            }
        }

        self.state.lock().waits += 1;
        let _counted = Counted(self);
        wait.await
    }

    pub fn question(&self, number: u64) -> Option<Question> {
        Some(self.state.lock().questions.get(&number)?.0.clone())
    }

    pub fn answer(&self, number: u64, answer: Answer) {
        if let Some((_, asker)) = self.state.lock().questions.remove(&number) {
            let _ = asker.send(answer);
        }
    }

    /// Puts a question to the owner. A question that is too large to send gets no answer, because
    /// nobody should allow a request that they cannot see in full.
    async fn ask(&self, question: Question) -> Option<Answer> {
        if Data::of(&question).bytes().len() > MOST_UPDATE_BYTES {
            self.warn("a request of its agent's was refused, since it is too large to be sent to the run's owner");
            return None;
        }
        let (asker, answered) = oneshot::channel();
        {
            let state = &mut *self.state.lock();
            state.question_count += 1;
            state.questions.insert(state.question_count, (question, asker));
        }
        self.urgent.notify_one();
        answered.await.ok()
    }

    fn push(&self, update: Update) {
        self.state.lock().log.push(update);
    }

    fn in_owners_paths(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.terms.get().inspect(|terms| terms.rewrite.text(&mut text));
        text
    }

    fn count(&self, settled: TokenUsage, running: TokenUsage) {
        let Some(Terms { allowance, ceilings, daily, .. }) = self.terms.get() else { return };
        daily.iter().for_each(|(spending, turn)| spending.note(*turn, settled, running));
        let total = self.progress().spend.total();
        if allowance.cost.is_some_and(|left| total.cost >= left)
            || allowance.tokens.is_some_and(|left| total.budgeted() >= left)
        {
            self.at_cap.cancel();
        }
        if ceilings.reached_cap(&total).is_some() {
            self.at_ceiling.cancel();
        }
        if allowance.cost.is_some() || allowance.tokens.is_some() {
            self.urgent.notify_one();
        }
    }
}

#[async_trait]
impl CallObserver for Relay {
    async fn begin(&self, session: SessionRef) {
        self.session_changed(session);
        self.urgent.notify_one();
    }

    fn session_changed(&self, session: SessionRef) {
        self.state.lock().session = Some(session);
    }

    fn using(&self, spend: &Spend) {
        self.state.lock().using = spend.clone();
        self.count(TokenUsage::default(), spend.total());
    }

    fn used(&self, spend: &Spend) {
        {
            let mut state = self.state.lock();
            state.used += spend;
            state.using = Spend::default();
        }
        self.count(spend.total(), TokenUsage::default());
    }

    fn caps(&self) -> Option<&dyn Caps> {
        Some(self)
    }

    fn activity(&self, activity: Activity) {
        match activity {
            Activity::Waiting(wait) => self.push(Update::Waiting(wait)),
            Activity::Turn => self.push(Update::Prompted),
            Activity::Text { chunk, mut starts_message } => {
                let text = self.in_owners_paths(chunk);
                let mut rest = &*text;
                while starts_message || !rest.is_empty() {
                    let chunk;
                    (chunk, rest) = rest.split_at(rest.floor_char_boundary(MOST_CHUNK_BYTES));
                    self.push(Update::Text {
                        chunk: chunk.to_owned(),
                        starts_message: std::mem::take(&mut starts_message),
                    });
                }
            }
            Activity::Tool { title, is_new } => self.push(Update::Tool {
                title: Preview::of_text(&self.in_owners_paths(title)).text,
                is_new,
            }),
            // The owner derives this from the ACP update that comes with it.
            Activity::Other => {}
        }
    }

    fn updated(&self, update: &Value) {
        let (mut update, _) = Preview::of_shape(update, MOST_UPDATE_BYTES);
        self.terms.get().inspect(|terms| terms.rewrite.value(&mut update));
        if Data::of(&update).bytes().len() <= MOST_UPDATE_BYTES {
            self.push(Update::Acp(update));
        }
    }

    fn warn(&self, message: &str) {
        self.push(Update::Warning(Preview::within(message, MOST_CHUNK_BYTES).text));
    }

    fn decided(&self, decision: Decision) {
        self.push(Update::Decided(decision));
    }

    async fn back_off(&self, delay: Duration) {
        self.waiting(tokio::time::sleep(delay)).await;
    }

    fn resolver(&self) -> &dyn PermissionResolver {
        self
    }
}

#[async_trait]
impl Caps for Relay {
    /// Only a library user's runner is asked this, and a worker has none.
    fn check_pricing(&self, _pricing: &Pricing) -> Result<(), Pause> {
        Ok(())
    }

    async fn exhausted(&self, pricing: &Pricing) -> Pause {
        self.state.lock().pricing = Some(pricing.clone());
        if self.allowance().cost.is_some() && !(pricing.has_price || pricing.may_report_cost) {
            self.at_cap.cancel();
        }
        let own = async {
            let Terms { route, daily, .. } = self.terms.get()?;
            Some(daily.as_ref()?.0.exhausted(route, pricing).await)
        };
        tokio::select! {
            biased;
            // The message is empty, because the owner writes its own.
            () = self.at_cap.cancelled() => Pause::new(PauseReason::Budget, ""),
            () = self.at_ceiling.cancelled() => {
                let message = "a turn has spent the `max_cost` or `max_tokens` of the policy there. A resume lets it spend as much again";
                Pause::new(PauseReason::Budget, message)
            }
            Some(pause) = own => pause,
        }
    }

    fn allowance(&self) -> Allowance {
        self.terms.get().map(|terms| terms.allowance).unwrap_or_default()
    }
}

#[async_trait]
impl PermissionResolver for Relay {
    /// The owner does not know this machine's secrets, so they are hidden here.
    async fn resolve(&self, request: &PermissionRequest) -> Permission {
        let (mut request, whole) = (request.clone(), request.tool_call.to_string());
        let (shown, mut title) =
            (secrets::hide(&whole), secrets::hide(&request.title).into_owned());
        if shown != whole || title != request.title {
            title += " (a credential in this request is hidden)";
            request.tool_call = shown.parse().unwrap_or_default();
        }
        match self.ask(Question::Permission(PermissionRequest { title, ..request })).await {
            Some(Answer::Permission(permission)) => permission,
            _ => Permission::Deny,
        }
    }

    async fn elicit(&self, request: &Elicitation) -> Option<Map<String, Value>> {
        match self.ask(Question::Form(request.clone())).await? {
            Answer::Form(values) => values,
            Answer::Permission(_) => None,
        }
    }

    fn takes_forms(&self) -> bool {
        self.terms.get().is_some_and(|terms| terms.takes_forms)
    }
}
