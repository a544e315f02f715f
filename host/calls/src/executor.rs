//! Runs the calls that the scheduler lets through, each as a task, and brings back their news.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{AgentSession, AnswerChannel, Permission};
use agentprism_core::call::{CallKind, Source};
use agentprism_core::config::Policy;
use agentprism_core::pause::Pause;
use agentprism_core::run::{ControlReply, RunLimits};
use agentprism_core::usage::TokenUsage;
use agentprism_core::{CallIndex, ErrorCode, WorkflowError};
use futures::future::{self, BoxFuture, FutureExt};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::access::{Access, Stay};
use crate::call::{CallEnd, CallJob, Ended, Halt, Work, Workers};
use crate::checkpoint;
use crate::context::{Context, OwnerKind};
use crate::conversation::{Lost, Relation, TurnLink};
use crate::daily::DailySpend;
use crate::idle::IdleSessions;
use crate::intervention::Intervention;
use crate::keeper::Keeper;
use crate::scheduler::{Claim, Lane, Scheduler, Slots, Ticket};
use crate::steering;
use crate::tracker::{News, Tracker};
use crate::{tool, turn, worktree};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// How long an owner that is shutting down waits for its idle sessions to close.
const LEAVING_WAIT: Duration = Duration::from_secs(2);

pub struct Finished<T> {
    pub call: T,
    pub end: CallEnd,
    pub news: News,
    /// What the call left in its worktree, once that has been committed.
    pub stay: Option<Stay>,
    /// Why the session is lost, if the turn failed and its session can take no more turns.
    pub lost: Option<Lost>,
    /// The channel through which a person answered, if the call is a checkpoint.
    pub channel: Option<AnswerChannel>,
}

pub enum Woken<T> {
    Finished(Vec<Finished<T>>),
    /// News of running calls. More calls may now be able to start, since a fork that has copied its
    /// session frees the parent.
    Progress(Vec<News>),
}

/// `T` is the owner's own record of a call, which it gets back when the call starts and ends.
pub struct Executor<T> {
    context: Arc<Context>,
    scheduler: Scheduler,
    /// The calls that have not started. They are boxed so that the map's empty slots stay small.
    waiting: HashMap<CallIndex, Box<T>>,
    /// The waiting calls that their script has cancelled.
    cancelled_by_script: HashSet<CallIndex>,
    /// Calls that were cancelled while they waited, and are about to be started.
    starting_cancelled: HashSet<CallIndex>,
    running: HashMap<Id, (T, Arc<Tracker>)>,
    tasks: JoinSet<Ended>,
    idle: Arc<IdleSessions>,
    progress: Interval,
    daily: Option<DailySpend>,
}

impl Ticket {
    /// Works out which sessions and worktrees a call must wait for. `link` is set only for a turn.
    pub fn new(index: CallIndex, kind: CallKind, link: Option<&TurnLink>, access: &Access) -> Self {
        let parent =
            link.filter(|link| link.relation == Relation::Fork).and_then(|link| link.previous);
        let own = link.map(|link| Lane::Session(link.id.session));
        let own = own.into_iter().chain(access.maker(index).map(Lane::Worktree));
        let read = access.source_trees().map(|tree| Lane::Worktree(tree.maker));
        let read = read.chain(parent.map(|turn| Lane::Session(turn.session)));
        Self { index, kind, claims: own.map(Claim::Alone).chain(read.map(Claim::Shared)).collect() }
    }
}

impl<T> Executor<T> {
    pub fn new(context: Context) -> Self {
        let mut progress =
            tokio::time::interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        progress.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let context = Arc::new(context);
        context.closings.close();
        let is_real = !matches!(context.owner.kind, OwnerKind::MockRun);
        Self {
            daily: is_real
                .then(|| DailySpend::start(context.owner.store.clone(), context.spending.clone())),
            idle: Arc::new(IdleSessions::new(context.clone())),
            context,
            scheduler: Scheduler::default(),
            waiting: HashMap::new(),
            cancelled_by_script: HashSet::new(),
            starting_cancelled: HashSet::new(),
            running: HashMap::new(),
            tasks: JoinSet::new(),
            progress,
        }
    }

    /// A `Keeper` for Git work that the owner does outside any call.
    pub fn keeper(&self, workers: &Workers) -> Keeper {
        Keeper::new(self.context.clone(), workers.worktrees.clone())
    }

    pub fn enqueue(&mut self, ticket: Ticket, call: T) {
        self.waiting.insert(ticket.index, call.into());
        self.scheduler.enqueue(ticket);
    }

    /// The checkpoints that would start next.
    pub fn checkpoints(&self) -> impl Iterator<Item = &T> {
        self.scheduler
            .checkpoints()
            .filter_map(|index| self.waiting.get(&index).map(|call| &**call))
    }

    /// The calls that have yet to start, in no order.
    pub fn waiting(&self) -> impl Iterator<Item = &T> {
        self.waiting.values().map(|call| &**call)
    }

    pub fn would_start_turn(&self, slots: Slots) -> bool {
        self.scheduler.would_start_turn(slots)
    }

    /// Takes the calls that can start now. The owner must pass each to `start` or `skip`. If
    /// `slots` is `None`, the owner is pausing, and only cancelled calls are returned.
    pub fn take_startable(&mut self, slots: Option<Slots>) -> Vec<T> {
        let take = |(index, is_cancelled): (CallIndex, bool)| {
            self.starting_cancelled.extend(is_cancelled.then_some(index));
            self.waiting.remove(&index).map(|call| *call)
        };
        self.scheduler.start(slots).into_iter().filter_map(take).collect()
    }

    /// Whether a call from `take_startable` was cancelled while it waited, and so will do no work.
    pub fn is_cancelled(&self, index: CallIndex) -> bool {
        self.starting_cancelled.contains(&index)
    }

    /// Finishes a call without running it, because the owner supplies the outcome itself.
    pub fn skip(&mut self, index: CallIndex) {
        self.starting_cancelled.remove(&index);
        self.cancelled_by_script.remove(&index);
        self.scheduler.finish(index);
    }

    pub fn start(&mut self, call: T, job: CallJob) {
        let (index, tracker) = (job.info.index, Arc::new(Tracker::new(self.context.clone(), &job)));
        if self.starting_cancelled.remove(&index) {
            tracker.halt(Halt::Cancelled { by_script: self.cancelled_by_script.remove(&index) });
        }
        let task = self.tasks.spawn(run(job, tracker.clone(), self.idle.clone()));
        self.running.insert(task.id(), (call, tracker));
    }

    fn trackers(&self) -> impl Iterator<Item = &Arc<Tracker>> {
        self.running.values().map(|(_, tracker)| tracker)
    }

    fn tracker(&self, index: CallIndex) -> Option<&Arc<Tracker>> {
        self.trackers().find(|tracker| tracker.info.index == index)
    }

    /// Cancels a turn or a tool call. Returns false if the call has already ended or been halted.
    /// The outcome arrives later, once the agent has stopped.
    pub fn cancel(&mut self, index: CallIndex, by_script: bool) -> bool {
        if self.scheduler.cancel(index) {
            self.cancelled_by_script.extend(by_script.then_some(index));
            return true;
        }
        let tracker = self.tracker(index).filter(|call| call.info.kind != CallKind::Checkpoint);
        tracker.is_some_and(|tracker| tracker.halt(Halt::Cancelled { by_script }))
    }

    /// Answers the permission request `id`. Returns whether an agent was waiting for that answer.
    pub fn answer(&self, id: &str, permission: &Permission, channel: AnswerChannel) -> bool {
        self.trackers().any(|tracker| tracker.questions.answer(id, permission, channel))
    }

    pub fn decide(&self, index: CallIndex, answer: Value, channel: AnswerChannel) {
        if let Some(tracker) = self.tracker(index) {
            tracker.questions.decide(answer, channel);
        }
    }

    fn running_turn(&self, index: CallIndex) -> Option<&Arc<Tracker>> {
        self.tracker(index).filter(|call| call.info.kind == CallKind::Agent && !call.has_stopped())
    }

    pub fn steer(
        &self,
        index: CallIndex,
        text: String,
        channel: AnswerChannel,
    ) -> BoxFuture<'static, ControlReply> {
        match self.running_turn(index) {
            Some(tracker) => steering::steer(tracker.clone(), text, channel).boxed(),
            None => future::ready(ControlReply::Refused("it is not running".to_owned())).boxed(),
        }
    }

    /// Restarts a running turn. Returns false if `index` is not one.
    pub fn restart(&self, index: CallIndex) -> bool {
        self.running_turn(index)
            .inspect(|turn| turn.interventions.add(Intervention::Restart))
            .is_some()
    }

    /// Asks every turn that uses the agent session `id` to close it. The future completes when they
    /// all have.
    pub fn release(&self, id: &str) -> BoxFuture<'static, ControlReply> {
        let release = |tracker: &Arc<Tracker>| {
            let (closing, closed) = oneshot::channel();
            tracker.interventions.add(Intervention::Release(closing));
            closed
        };
        let closed = self.trackers().filter(|tracker| tracker.wants_session(id)).map(release);
        future::join_all(closed).map(|_| ControlReply::Done).boxed()
    }

    /// Spawns a short task for the owner. `close` waits for such tasks.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.context.closings.spawn(task);
    }

    /// The session's turns that have not ended, in order.
    pub fn turns_of(&self, session: CallIndex) -> impl Iterator<Item = CallIndex> {
        self.scheduler.turns_of(session)
    }

    pub fn is_running(&self, index: CallIndex) -> bool {
        self.tracker(index).is_some()
    }

    /// The session that the call `session` opened, if it is running a turn or is being kept open.
    pub fn session(&self, session: CallIndex) -> Option<Arc<dyn AgentSession>> {
        let in_turn = self.turns_of(session).next().and_then(|turn| self.tracker(turn)?.session());
        in_turn.or_else(|| self.idle.get(session))
    }

    pub fn has_idle_sessions(&self) -> bool {
        !self.idle.is_empty()
    }

    pub fn close_idle_sessions(&self) {
        self.idle.close_all_but(0);
    }

    /// Whether any session is still closing.
    pub fn is_closing(&self) -> bool {
        !self.context.closings.is_empty()
    }

    /// From now on, a call that would have to wait for an answer or a delay is suspended.
    pub fn begin_pause(&self) {
        self.context.pausing.cancel();
    }

    /// Whether no call is running. Some may still be waiting.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    /// Whether no turn or tool call is running or waiting.
    pub fn is_empty(&self) -> bool {
        self.scheduler.has_no_work()
    }

    /// Waits until calls finish, or until it is time to report progress. This is cancel-safe.
    pub async fn wait(&mut self) -> Woken<T> {
        tokio::select! {
            Some(first) = self.tasks.join_next_with_id() => {
                let first = self.collect(first);
                return Woken::Finished(first.into_iter().chain(self.take_finished()).collect());
            }
            () = self.context.urgent_news.notified() => {}
            _ = self.progress.tick(), if !self.running.is_empty() => {}
        }
        for (_, tracker) in self.running.values().filter(|(_, tracker)| tracker.has_own_session()) {
            self.scheduler.note_copied(tracker.info.index);
        }
        Woken::Progress(self.trackers().filter_map(|tracker| tracker.report()).collect())
    }

    /// Takes the calls that have already finished, without waiting.
    pub fn take_finished(&mut self) -> Vec<Finished<T>> {
        let joined: Vec<_> = std::iter::from_fn(|| self.tasks.try_join_next_with_id()).collect();
        joined.into_iter().filter_map(|joined| self.collect(joined)).collect()
    }

    /// Cuts the running calls short. A call that finishes first keeps its outcome.
    pub fn halt(&self, halt: Halt) {
        for tracker in self.trackers() {
            tracker.halt(halt.clone());
        }
    }

    /// Waits for one running call to end. Returns `None` if nothing is running.
    pub async fn next_finished(&mut self) -> Option<Finished<T>> {
        let joined = self.tasks.join_next_with_id().await?;
        self.collect(joined)
    }

    /// Closes the idle sessions and waits for all sessions to close, for at most `LEAVING_WAIT` if
    /// the owner `is_leaving`. No call may be running.
    pub async fn close(&self, is_leaving: bool) {
        self.close_idle_sessions();
        let limit = if is_leaving { LEAVING_WAIT } else { Duration::MAX };
        let _ = tokio::time::timeout(limit, self.context.closings.wait()).await;
        self.count_daily_spend().await;
    }

    /// Adds the owner's spending to the day's total now, instead of within the next half second.
    pub async fn count_daily_spend(&self) {
        if let Some(daily) = &self.daily {
            daily.flush().await;
        }
    }

    /// Takes the warnings that arose while idle sessions were being closed.
    pub fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.context.warnings.lock())
    }

    fn collect(&mut self, joined: Result<(Id, Ended), JoinError>) -> Option<Finished<T>> {
        let (id, Ended { end, stay, lost }) = joined.unwrap_or_else(|panic| {
            let error = WorkflowError::fatal(ErrorCode::Unknown, panic.to_string());
            (panic.id(), CallEnd::Settled(Source::Engine, Err(error)).into())
        });
        let (call, tracker) = self.running.remove(&id)?;
        self.scheduler.finish(tracker.info.index);
        tracker.settle();
        tracker.note_agent_stopped();
        let (news, channel) = (tracker.take(), tracker.questions.decided_through());
        Some(Finished { call, end, news, stay, lost, channel })
    }

    /// The total usage of all the owner's calls.
    pub fn usage(&self) -> TokenUsage {
        self.context.spending.total()
    }

    pub fn reached_cap(&self) -> Option<Pause> {
        self.context.spending.reached_cap()
    }

    /// Applies the policy's daily cap. Call this before any call starts. It does nothing in a mock
    /// run, which spends nothing.
    pub async fn hold_to_daily_cap(&self, policy: &Policy) {
        if let Some(daily) = &self.daily {
            daily.hold_to(policy.max_daily_cost.map(|cap| cap.0)).await;
        }
    }

    pub fn set_limits(&self, limits: RunLimits) {
        self.context.spending.set_limits(limits);
    }
}

async fn run(job: CallJob, tracker: Arc<Tracker>, idle: Arc<IdleSessions>) -> Ended {
    let (CallJob { work, access, earlier, .. }, kind) = (job, tracker.context.owner.kind);
    let ended = match work {
        Work::Turn(turn) => Box::pin(turn::run((&turn, &access), earlier, tracker, idle)).await,
        Work::Tool(call) => Box::pin(tool::run(&call, &access, earlier.answer, tracker)).await,
        Work::Worktree(step) => {
            Box::pin(worktree::run_step(&step, &access, earlier.answer, tracker)).await
        }
        Work::Checkpoint(_, Some(given)) => {
            tracker.questions.note_decided(given.channel);
            CallEnd::Settled(Source::Injected, Ok(given.value)).into()
        }
        Work::Checkpoint(asked, None) => {
            tracker.unless_halted(checkpoint::ask(&asked, &tracker)).await.into()
        }
    };
    match kind {
        OwnerKind::Workspace => Ended { end: ended.end.without_pause(), ..ended },
        OwnerKind::Run | OwnerKind::MockRun => ended,
    }
}
