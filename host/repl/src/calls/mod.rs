//! The calls that a workspace's image waits for, from their commit to their delivery.

mod dispatch;
mod lanes;
mod link;
mod seat;
mod turn;
mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::run::RunLimits;
use agentprism_core::time::Timestamp;
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::script::View;
use agentprism_store::WorkspaceChange;
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::{JoinError, JoinSet};

pub use self::dispatch::Origin;
use self::lanes::Lanes;
pub use self::link::Link;
use self::link::{Finish, Job};
use crate::outcome::{self, Outcome, Reason, Rejection};
use crate::state::{Spent, State};
use crate::{Crew, Interrupted, ReplError, ask};

pub const MOST_OPEN_CALLS: usize = 10_000;
const MOST_TURNS: u32 = 6;
const MOST_IDLE_SESSIONS: usize = 8;
/// Timers go by the wall clock, which may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub struct Calls {
    pub link: Arc<Link>,
    /// For the next commit.
    pub changes: Vec<WorkspaceChange>,
    pub wants_reset: bool,
    /// By request.
    open: BTreeMap<u32, Open>,
    ready: VecDeque<(u32, Outcome)>,
    timers: BTreeSet<(Timestamp, u32)>,
    lanes: Arc<Mutex<Lanes>>,
    /// The turns and the tool calls that have no outcome, by name.
    jobs: HashMap<String, Arc<Job>>,
    tasks: JoinSet<Done>,
    has_crashed: bool,
}

struct Open {
    name: String,
    is_work: bool,
}

enum Done {
    Turn { lane: String, finish: Option<Finish> },
    Tool(Option<Finish>),
    Steer { lane: String, request: u32, outcome: Outcome },
    Closed { lane: String },
}

impl Calls {
    pub fn new(link: Link, drain_error: Option<String>) -> Self {
        let (changes, wants_reset, open, ready, timers, lanes, jobs, tasks, has_crashed) =
            Default::default();
        link.diagnostics.lock().drain_error = drain_error;
        Self {
            link: link.into(),
            changes,
            wants_reset,
            open,
            ready,
            timers,
            lanes,
            jobs,
            tasks,
            has_crashed,
        }
    }

    /// What `agents()` and `workspace()` read.
    pub fn view(&self) -> View {
        let (lanes, link) = (self.lanes.clone(), self.link.clone());
        Arc::new(move || {
            let (lanes, mut diagnostics) = (lanes.lock(), link.diagnostics.lock());
            diagnostics.children_closed = lanes.is_empty();
            json!({"sessions": lanes.rows(), "diagnostics": *diagnostics}).to_string()
        })
    }

    pub fn is_busy(&self) -> bool {
        !self.tasks.is_empty() || !self.jobs.is_empty() || self.has_ready()
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn has_timers(&self) -> bool {
        !self.timers.is_empty()
    }

    pub fn has_idle_sessions(&self) -> bool {
        self.lanes.lock().idle().next().is_some()
    }

    /// How many more may be open.
    pub fn room(&self) -> usize {
        MOST_OPEN_CALLS.saturating_sub(self.open.len())
    }

    pub fn open_names(&self) -> Vec<String> {
        self.open
            .values()
            .map(|open| &open.name)
            .filter(|name| ask::number(name).is_some())
            .cloned()
            .collect()
    }

    pub fn recallable(&self, request: u32) -> Option<&str> {
        self.open.get(&request).filter(|open| open.is_work).map(|open| open.name.as_str())
    }

    /// Returns when there is something to collect. It is safe to drop.
    pub async fn stirred(&mut self) {
        if self.has_ready() {
            return;
        }
        let due =
            self.timers.first().map(|(due, _)| due.since(Timestamp::now()).min(LONGEST_SLEEP));
        tokio::select! {
            Some(done) = self.tasks.join_next() => self.note(done),
            () = self.link.has_news.notified() => {}
            () = tokio::time::sleep(due.unwrap_or_default()), if due.is_some() => {}
        }
    }

    /// Returns how many outcomes are ready.
    pub fn collect(&mut self, state: &mut State) -> Result<usize, ReplError> {
        while let Some(done) = self.tasks.try_join_next() {
            self.note(done);
        }
        let now = Timestamp::now();
        let due = self.timers.extract_if(..=(now, u32::MAX), |_| true);
        self.ready.extend(due.map(|(_, request)| (request, Ok(().into()))));
        self.link.take_news(state);
        if self.has_crashed { Err(ReplError::Stopped) } else { Ok(self.ready.len()) }
    }

    pub fn next_ready(&mut self) -> Option<(u32, Outcome)> {
        self.ready.pop_front().filter(|_| !self.wants_reset)
    }

    /// The image no longer waits for it.
    pub fn close(&mut self, request: u32) {
        let Some(Open { name, is_work }) = self.open.remove(&request) else { return };
        self.changes.push(if is_work {
            WorkspaceChange::Close(name)
        } else {
            WorkspaceChange::Forget(name)
        });
    }

    fn settle(&mut self, request: u32, outcome: Outcome) {
        if let Some(name) = self.recallable(request) {
            self.changes.push(WorkspaceChange::Outcome(name.to_owned(), outcome::encode(&outcome)));
        }
        self.ready.push_back((request, outcome));
    }

    fn note(&mut self, done: Result<Done, JoinError>) {
        let finish = match done {
            Ok(Done::Turn { lane, finish }) => {
                self.lanes.lock().end_turn(&lane);
                finish
            }
            Ok(Done::Tool(finish)) => finish,
            Ok(Done::Steer { lane, request, outcome }) => {
                self.lanes.lock().release(&lane);
                return self.settle(request, outcome);
            }
            Ok(Done::Closed { lane }) => return self.lanes.lock().release(&lane),
            Err(_) => return self.has_crashed = true,
        };
        let Some(Finish { job, outcome, is_stored }) = finish else { return };
        self.jobs.remove(&job.name);
        if is_stored {
            self.ready.push_back((job.request, outcome))
        } else {
            self.settle(job.request, outcome)
        }
    }

    /// The name of a call that opened a session stands for the turn that the session is at.
    pub fn cancel(&mut self, name: &str) -> Interrupted {
        let current = self.lanes.lock().current(name);
        match current.or_else(|| self.jobs.get(name).cloned()) {
            Some(job) if self.refuse(&job, Rejection::cancelled()) => Interrupted::Cancelled,
            Some(_) => Interrupted::Idle,
            None if self.lanes.lock().seat(name).is_some() => Interrupted::Idle,
            None => Interrupted::None,
        }
    }

    /// Returns false if the job has its own outcome already.
    fn refuse(&mut self, job: &Job, rejection: Rejection) -> bool {
        let is_refused = job.stop();
        if is_refused {
            self.jobs.remove(&job.name);
            self.lanes.lock().remove_waiting(job.request);
            self.settle(job.request, Err(job.blame(rejection)));
        }
        is_refused
    }

    /// Starts the turns that have a slot, oldest first.
    pub fn schedule(&mut self, spent: &mut Spent) {
        let limits = |crew: &Crew| {
            crew.policy
                .cap(RunLimits {
                    max_agents: u32::MAX,
                    concurrency: MOST_TURNS,
                    ..RunLimits::default()
                })
                .0
        };
        while !self.wants_reset {
            let Some((lane, job)) =
                self.lanes.lock().next(|job| limits(&job.crew).concurrency as usize)
            else {
                break;
            };
            let limits = limits(&job.crew);
            let too_many = format!(
                "the workspace has had the policy's limit of {} turns (max_agents)",
                limits.max_agents
            );
            let ceiling = (spent.turns >= limits.max_agents)
                .then_some((ErrorCode::AgentLimitExceeded, too_many));
            let ceiling = ceiling
                .or_else(|| Some((ErrorCode::BudgetExceeded, limits.reached_cap(&spent.usage)?)));
            if let Some((code, message)) = ceiling.filter(|_| !job.was_started) {
                if lane == job.name {
                    self.lose(&lane);
                }
                self.refuse(&job, WorkflowError::fatal(code, message).into());
                continue;
            }
            spent.turns = spent.turns.saturating_add(u32::from(!job.was_started));
            let Some(seat) = self.lanes.lock().begin_turn(&lane, &job) else { break };
            self.tasks
                .spawn(async move { Done::Turn { finish: turn::take(&seat, job).await, lane } });
        }
        self.keep_idle_sessions(MOST_IDLE_SESSIONS);
    }

    /// Of a call that was refused before it could open its session.
    fn lose(&mut self, founder: &str) {
        self.changes.push(WorkspaceChange::Lost(
            founder.to_owned(),
            json!(Reason::SessionOpenFailed).to_string(),
        ));
    }

    /// Closes those that have been idle for longest. Their next turn opens them again.
    pub fn keep_idle_sessions(&mut self, most: usize) {
        let mut lanes = self.lanes.lock();
        let mut idle: Vec<_> = lanes.idle().collect();
        idle.sort();
        for (_, lane) in idle.into_iter().rev().skip(most) {
            let Some(seat) = lanes.hold(&lane) else { continue };
            self.tasks.spawn(async move {
                seat.close().await;
                Done::Closed { lane }
            });
        }
    }

    /// Returns how many calls it cancelled, once every agent has stopped and its edits are kept.
    pub async fn close_all(&mut self, state: &mut State) -> Result<usize, ReplError> {
        let jobs: Vec<_> = self.jobs.values().cloned().collect();
        let cancelled = jobs.iter().filter(|job| self.refuse(job, Rejection::cancelled())).count();
        loop {
            self.keep_idle_sessions(0);
            let Some(done) = self.tasks.join_next().await else { break };
            self.note(done);
        }
        self.collect(state).map(|_| cancelled)
    }
}
