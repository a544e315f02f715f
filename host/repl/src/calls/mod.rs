//! The calls that a workspace's image waits for, from their commit to their delivery.

mod dispatch;
mod rows;
mod tools;
mod turns;
mod view;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use agentprism_calls::{Context, Executor, Owner, OwnerKind, Woken};
use agentprism_core::CallIndex;
use agentprism_core::redact::redact;
use agentprism_core::time::Timestamp;
use agentprism_sandbox::script::View;
use agentprism_store::WorkspaceChange;
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

pub use self::dispatch::RequestSource;
pub use self::rows::Rows;
use self::turns::{OpenTurn, Pending, Session};
use self::view::{Overview, Recovery};
use crate::outcome::{self, Outcome, Rejection};
use crate::state::State;
use crate::{Interrupted, Resources, ask};

pub const MOST_OPEN_CALLS: usize = 10_000;
const MOST_WARNINGS: usize = 1000;
/// Timers go by the wall clock, which may jump, so it is checked at least this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub struct Calls {
    pub rows: Arc<Rows>,
    /// The writes that wait for the next commit.
    pub changes: Vec<WorkspaceChange>,
    pub wants_reset: bool,
    /// The open calls, by request number.
    open: BTreeMap<u32, Open>,
    ready: VecDeque<(u32, Outcome)>,
    timers: BTreeSet<(Timestamp, u32)>,
    executor: Executor<Pending>,
    /// What the executor has said since the last `collect`.
    woken: Option<Woken<Pending>>,
    /// Each session, by the index of the call that opened it.
    sessions: HashMap<CallIndex, Session>,
    open_turns: HashMap<CallIndex, OpenTurn>,
    /// The steering in progress. Each task returns its request number and its outcome.
    steering: JoinSet<(u32, Outcome)>,
    /// The waiting permission requests, by the id shown in the output. Each has the call that asks
    /// and the request's own id.
    questions: HashMap<String, (CallIndex, String)>,
    questions_asked: u32,
    /// The warnings already shown, so that none is repeated.
    warnings: HashSet<String>,
    /// Messages to put before all other output.
    notices: Vec<String>,
    overview: Arc<Mutex<Overview>>,
}

struct Open {
    name: String,
    is_work: bool,
}

impl Calls {
    pub fn new(rows: Rows, resources: &Resources, state: &State) -> Self {
        let rows = Arc::new(rows);
        let owner = Owner {
            most_transcript_bytes: 0,
            kind: OwnerKind::Workspace,
            id: rows.owner.clone(),
            // This goes into branch names. Call ids start again after a reset while the old
            // branches stay, so it is taken from the workspace's key, which a reset changes.
            attempt: (rows.key % 1_000_000) as u32,
            project: rows.project.clone(),
            own_files: Vec::new(),
            store: rows.store.clone(),
            records: rows.clone(),
            checkpoints: None,
            observer: None,
            most_idle_sessions: resources.limits.idle_sessions(turns::MOST_TURNS),
            most_result_bytes: resources.limits.result_bytes.get(),
        };
        Self {
            rows,
            changes: Vec::new(),
            wants_reset: false,
            open: BTreeMap::new(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            executor: Executor::new(Context::new(owner, state.spent.usage)),
            woken: None,
            sessions: HashMap::new(),
            open_turns: HashMap::new(),
            steering: JoinSet::new(),
            questions: HashMap::new(),
            questions_asked: 0,
            warnings: HashSet::new(),
            notices: Vec::new(),
            overview: Arc::new(Mutex::new(Overview::new(state.drain_error.clone()))),
        }
    }

    /// What `agents()` and `workspace()` read.
    pub fn view(&self) -> View {
        let overview = self.overview.clone();
        Arc::new(move || json!(*overview.lock()).to_string())
    }

    pub fn is_busy(&self) -> bool {
        !self.executor.is_empty()
            || self.executor.is_closing()
            || !self.steering.is_empty()
            || self.woken.is_some()
            || self.has_ready()
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn has_timers(&self) -> bool {
        !self.timers.is_empty()
    }

    pub fn has_idle_sessions(&self) -> bool {
        self.executor.has_idle_sessions()
    }

    /// Closes the idle sessions. They were kept open because their agents cannot reopen them, so
    /// this ends their conversations.
    pub fn close_idle_sessions(&self) {
        self.executor.close_idle_sessions();
    }

    pub async fn count_daily_spend(&self) {
        self.executor.count_daily_spend().await;
    }

    /// How many more calls may be opened.
    pub fn room(&self) -> usize {
        MOST_OPEN_CALLS.saturating_sub(self.open.len())
    }

    pub fn open_names(&self) -> Vec<String> {
        let names = self.open.values().map(|open| &open.name);
        names.filter(|name| ask::index(name).is_some()).cloned().collect()
    }

    pub fn recallable(&self, request: u32) -> Option<&str> {
        self.open.get(&request).filter(|open| open.is_work).map(|open| open.name.as_str())
    }

    /// Returns when there is something to collect. Dropping the future loses nothing.
    pub async fn stirred(&mut self) {
        if self.has_ready() || self.woken.is_some() {
            return;
        }
        let due =
            self.timers.first().map(|(due, _)| due.since(Timestamp::now()).min(LONGEST_SLEEP));
        tokio::select! {
            woken = self.executor.wait() => self.woken = Some(woken),
            Some(Ok((request, outcome))) = self.steering.join_next() => self.settle(request, outcome),
            () = tokio::time::sleep(due.unwrap_or_default()), if due.is_some() => {}
        }
    }

    /// Takes in progress, finished calls and due timers. Returns how many outcomes are ready to
    /// deliver.
    pub fn collect(&mut self, state: &mut State) -> usize {
        let mut finished = Vec::new();
        match self.woken.take() {
            Some(Woken::Finished(all)) => finished = all,
            Some(Woken::Progress(all)) => {
                all.into_iter().for_each(|news| self.take_news(news, state))
            }
            None => {}
        }
        finished.extend(self.executor.take_finished());
        finished.into_iter().for_each(|finished| self.take_finished(finished, state));
        let due = self.timers.extract_if(..=(Timestamp::now(), u32::MAX), |_| true);
        self.ready.extend(due.map(|(_, request)| (request, Ok(().into()))));
        self.executor.take_warnings().iter().for_each(|warning| self.warn(warning, state));
        self.notices.drain(..).rev().for_each(|notice| state.lead(&notice));
        state.spent.usage = self.executor.usage();
        self.update_overview();
        self.ready.len()
    }

    pub fn next_ready(&mut self) -> Option<(u32, Outcome)> {
        self.ready.pop_front().filter(|_| !self.wants_reset)
    }

    /// Closes a request that the workspace's code no longer waits for.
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

    fn warn(&mut self, message: &str, state: &mut State) {
        if self.warnings.len() < MOST_WARNINGS && self.warnings.insert(message.to_owned()) {
            state.say(&format!("warn: {}", redact(message)));
        }
    }

    fn note_lost(&mut self, name: &str, rejection: &Rejection) {
        self.overview.lock().recovered(name, Recovery::FailedLost);
        self.notices.push(format!("{name} was lost in a restart: {}", rejection.message));
    }

    /// Cancels a call. The name of a call that opened a session stands for that session's current
    /// turn. The cancelled call's outcome comes once its agent has stopped.
    pub fn cancel(&mut self, name: &str) -> Interrupted {
        let Some(index) = ask::index(name) else { return Interrupted::None };
        let meant = self.executor.turns_of(index).next().unwrap_or(index);
        if self.executor.cancel(meant, true) {
            Interrupted::Cancelled
        } else if self.sessions.contains_key(&index) || self.executor.is_running(index) {
            Interrupted::Idle
        } else {
            Interrupted::None
        }
    }

    /// Cancels every call, and waits until each agent has stopped and its edits are saved. Returns
    /// how many calls it cancelled.
    pub async fn close_all(&mut self, state: &mut State) -> usize {
        let open: Vec<_> = self.open.values().filter_map(|open| ask::index(&open.name)).collect();
        let cancelled = open.into_iter().filter(|call| self.executor.cancel(*call, true)).count();
        let starting = self.executor.take_startable(None);
        self.start(starting, &mut state.spent).await;
        self.collect(state);
        while let Some(finished) = self.executor.next_finished().await {
            self.take_finished(finished, state);
        }
        self.executor.close(false).await;
        self.collect(state);
        cancelled
    }
}
