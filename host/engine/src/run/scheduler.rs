//! Starts agent calls in the order that they were made, a limited number at a time. Tool calls
//! have as many slots of their own, and checkpoints take none.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{AnswerChannel, Permission};
use agentprism_core::call::{CallKind, Source};
use agentprism_core::checkpoint::Headless;
use agentprism_core::run::TokenUsage;
use agentprism_core::{CallIndex, ErrorCode, WorkflowError};
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::attempts::{self, CallEnd, Context};
use super::calls::{Call, Work};
use super::watch::{Halt, News, Watch};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

type Ended = (CallEnd, Option<String>);

pub struct Finished {
    pub call: Call,
    pub end: CallEnd,
    pub news: News,
    /// The branch that holds its edits.
    pub branch: Option<String>,
    /// For a checkpoint that a person answered.
    pub channel: Option<AnswerChannel>,
}

pub enum Woken {
    Finished(Vec<Finished>),
    Progress(Vec<News>),
}

pub struct Scheduler {
    context: Arc<Context>,
    concurrency: usize,
    agents: VecDeque<Call>,
    tools: VecDeque<Call>,
    /// These start at once: checkpoints, and calls that were cancelled while they waited.
    urgent: Vec<Call>,
    cancelled: HashSet<CallIndex>,
    running: HashMap<Id, (Call, Arc<Watch>)>,
    tasks: JoinSet<Ended>,
    progress: Interval,
}

impl Scheduler {
    pub fn new(context: Context, concurrency: u32) -> Self {
        let mut progress =
            tokio::time::interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        progress.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            context: Arc::new(context),
            concurrency: concurrency as usize,
            agents: VecDeque::new(),
            tools: VecDeque::new(),
            urgent: Vec::new(),
            cancelled: HashSet::new(),
            running: HashMap::new(),
            tasks: JoinSet::new(),
            progress,
        }
    }

    pub fn enqueue(&mut self, call: Call) {
        match call.info.kind {
            CallKind::Agent => self.agents.push_back(call),
            CallKind::Tool => self.tools.push_back(call),
            CallKind::Checkpoint => self.urgent.push(call),
        }
    }

    /// The message for a checkpoint that must pause the run, so that nothing starts beside it.
    pub fn durable_question(&self) -> Option<String> {
        self.urgent.iter().filter(|_| self.context.checkpoints.is_none()).find_map(|call| {
            match &call.work {
                Work::Checkpoint(asked)
                    if asked.headless == Headless::Pause && call.advance_answer.is_none() =>
                {
                    Some(attempts::durable_question(asked))
                }
                _ => None,
            }
        })
    }

    fn free_slots(&self, kind: CallKind) -> usize {
        let taken = self.running.values().filter(|(call, _)| call.info.kind == kind);
        self.concurrency.saturating_sub(taken.count())
    }

    pub fn would_start_agent(&self) -> bool {
        !self.agents.is_empty() && self.free_slots(CallKind::Agent) > 0
    }

    /// Each must then be given to `start`.
    pub fn take_startable(&mut self, is_pausing: bool) -> Vec<Call> {
        let is_due = |call: &mut Call| !is_pausing || self.cancelled.contains(&call.info.index);
        let mut calls: Vec<_> = self.urgent.extract_if(.., is_due).collect();
        let slots = [CallKind::Agent, CallKind::Tool]
            .map(|kind| if is_pausing { 0 } else { self.free_slots(kind) });
        for (queue, slots) in [&mut self.agents, &mut self.tools].into_iter().zip(slots) {
            calls.extend(queue.drain(..slots.min(queue.len())));
        }
        calls
    }

    pub fn start(&mut self, call: Call, start_seq: u64) {
        let watch = Arc::new(Watch::new(self.context.clone(), &call, start_seq));
        if self.cancelled.remove(&call.info.index) {
            watch.halt(Halt::Cancelled);
        }
        let task = self.tasks.spawn(attempts::run(call.clone(), watch.clone()));
        self.running.insert(task.id(), (call, watch));
    }

    pub fn cancel(&mut self, index: CallIndex) {
        let is_it =
            |call: &Call| call.info.index == index && call.info.kind != CallKind::Checkpoint;
        if let Some((_, watch)) = self.running.values().find(|(call, _)| is_it(call)) {
            watch.halt(Halt::Cancelled);
        }
        for queue in [&mut self.agents, &mut self.tools] {
            if let Some(position) = queue.iter().position(is_it) {
                self.urgent.extend(queue.remove(position));
                self.cancelled.insert(index);
            }
        }
    }

    pub fn answer(&self, id: &str, permission: &Permission, channel: AnswerChannel) {
        self.running
            .values()
            .for_each(|(_, watch)| watch.questions.answer(id, permission, channel));
    }

    pub fn decide(&self, index: CallIndex, answer: serde_json::Value, channel: AnswerChannel) {
        if let Some((_, watch)) = self.running.values().find(|(call, _)| call.info.index == index) {
            watch.questions.decide(answer, channel);
        }
    }

    pub fn begin_pause(&self) {
        self.context.pausing.cancel();
    }

    /// Nothing is running.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// No call runs, or waits to.
    pub fn is_empty(&self) -> bool {
        self.is_idle() && self.agents.is_empty() && self.tools.is_empty()
    }

    /// Waits for a call to finish, and takes any others that have too. Or it is time for news.
    pub async fn wait(&mut self) -> Woken {
        tokio::select! {
            Some(first) = self.tasks.join_next_with_id() => {
                let rest: Vec<_> = std::iter::from_fn(|| self.tasks.try_join_next_with_id()).collect();
                Woken::Finished([first].into_iter().chain(rest).filter_map(|j| self.collect(j)).collect())
            }
            _ = self.progress.tick() => {
                Woken::Progress(self.running.values().filter_map(|(_, watch)| watch.report()).collect())
            }
        }
    }

    /// Cuts the running calls short. One that finishes first still has its outcome.
    pub async fn halt(&mut self, is_final: bool) -> Vec<Finished> {
        for (_, watch) in self.running.values() {
            watch.halt(if is_final { Halt::Abandoned } else { Halt::Suspended(None) });
        }
        let mut finished = Vec::new();
        while let Some(joined) = self.tasks.join_next_with_id().await {
            finished.extend(self.collect(joined));
        }
        finished
    }

    fn collect(&mut self, joined: Result<(Id, Ended), JoinError>) -> Option<Finished> {
        let (id, (end, branch)) = joined.unwrap_or_else(|panic| {
            let error = WorkflowError::fatal(ErrorCode::Unknown, panic.to_string());
            (panic.id(), (CallEnd::Settled(Source::Engine, Err(error)), None))
        });
        let (call, watch) = self.running.remove(&id)?;
        Some(Finished {
            call,
            end,
            news: watch.take(),
            branch,
            channel: watch.questions.decided_through(),
        })
    }

    /// Of the whole run.
    pub fn usage(&self) -> TokenUsage {
        *self.context.usage.lock()
    }
}
