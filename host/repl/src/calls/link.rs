//! What the tasks of a workspace's calls share with its owner, which may be busy for a long time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use agentprism_core::run::TokenUsage;
use agentprism_core::{ErrorCode, RunId, WorkflowError};
use agentprism_store::{Durability, Store, StoreError, WorkspaceCall, WorkspaceChange};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use crate::Crew;
use crate::outcome::{self, Outcome, Rejection};
use crate::state::State;

const MOST_TOOL_CALLS: usize = 16;
const MOST_WARNINGS: usize = 1000;

/// A turn or a tool call.
pub struct Job {
    pub name: String,
    pub request: u32,
    pub crew: Arc<Crew>,
    pub backend: Option<String>,
    /// An earlier owner made it.
    pub is_recovered: bool,
    /// An earlier owner may have sent it to the agent.
    pub was_started: bool,
    pub stopped: CancellationToken,
    /// Its task and a cancel race to set this, and the first gives the outcome.
    is_decided: AtomicBool,
}

impl Job {
    pub fn new(call: &WorkspaceCall, request: u32, crew: Arc<Crew>, is_recovered: bool) -> Self {
        let (name, was_started) = (call.name.clone(), call.is_begun || call.session.is_some());
        let (backend, stopped, is_decided) = Default::default();
        Self { name, request, crew, backend, is_recovered, was_started, stopped, is_decided }
    }

    /// Returns whether the outcome is the caller's to give.
    pub fn stop(&self) -> bool {
        let is_first = !self.is_decided.swap(true, SeqCst);
        if is_first {
            self.stopped.cancel();
        }
        is_first
    }

    pub fn blame(&self, rejection: Rejection) -> Rejection {
        rejection.of(&self.name, self.backend.as_deref())
    }
}

pub struct Finish {
    pub job: Arc<Job>,
    pub outcome: Outcome,
    pub is_stored: bool,
}

/// What became of a call that an earlier owner left open.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Recovery {
    SettledFromStore,
    Reattached,
    Reissued,
    FailedLost,
    RequeuedCheckpoints,
    LeftPending,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnostics {
    reconcile: BTreeMap<Recovery, Vec<String>>,
    pub drain_error: Option<String>,
    pub children_closed: bool,
}

#[derive(Default)]
struct News {
    notices: Vec<String>,
    lines: Vec<String>,
    usage: TokenUsage,
    has_question: bool,
    /// Each is given once.
    warnings: HashSet<String>,
    questions: HashMap<String, oneshot::Sender<bool>>,
    questions_asked: u32,
}

pub struct Link {
    pub store: Store,
    pub key: i64,
    pub project: PathBuf,
    pub owner: RunId,
    pub tool_slots: Semaphore,
    pub diagnostics: Mutex<Diagnostics>,
    pub has_news: Notify,
    news: Mutex<News>,
}

impl Link {
    pub fn new(store: Store, key: i64, project: PathBuf, owner: RunId) -> Self {
        use Recovery::*;
        let lists =
            [SettledFromStore, Reattached, Reissued, FailedLost, RequeuedCheckpoints, LeftPending];
        let reconcile = lists.map(|how| (how, Vec::new())).into();
        let diagnostics =
            Mutex::new(Diagnostics { reconcile, drain_error: None, children_closed: true });
        let (has_news, news) = Default::default();
        Self {
            store,
            key,
            project,
            owner,
            tool_slots: Semaphore::new(MOST_TOOL_CALLS),
            diagnostics,
            has_news,
            news,
        }
    }

    pub async fn read(&self, name: &str) -> Result<Option<WorkspaceCall>, StoreError> {
        let (key, name) = (self.key, name.to_owned());
        self.store.read(move |reader| reader.workspace_call(key, &name)).await
    }

    pub async fn row(&self, name: &str) -> Result<WorkspaceCall, Rejection> {
        let missing = || {
            WorkflowError::fatal(
                ErrorCode::PersistenceError,
                format!("the record of {name} is missing"),
            )
        };
        Ok(self.read(name).await?.ok_or_else(missing)?)
    }

    pub async fn write(
        &self,
        change: WorkspaceChange,
        durability: Durability,
    ) -> Result<(), StoreError> {
        self.store.change_workspace(self.key, vec![change], durability).await
    }

    /// Stores the outcome, unless the job was cancelled first.
    pub async fn finish(&self, job: Arc<Job>, outcome: Outcome) -> Option<Finish> {
        if job.is_decided.swap(true, SeqCst) {
            return None;
        }
        let outcome = outcome.map_err(|rejection| job.blame(rejection));
        let stored = self
            .write(
                WorkspaceChange::Outcome(job.name.clone(), outcome::encode(&outcome)),
                Durability::Synced,
            )
            .await;
        Some(Finish { job, outcome, is_stored: stored.is_ok() })
    }

    pub fn recovered(&self, name: &str, how: Recovery) {
        let lists = &mut self.diagnostics.lock().reconcile;
        if how != Recovery::LeftPending {
            lists.entry(Recovery::LeftPending).or_default().retain(|pending| pending != name);
        }
        lists.entry(how).or_default().push(name.to_owned());
    }

    pub fn lost(&self, name: &str, rejection: &Rejection) {
        self.recovered(name, Recovery::FailedLost);
        self.tell(|news| {
            news.notices.push(format!("{name} was lost in a restart: {}", rejection.message))
        });
    }

    fn tell<T>(&self, add: impl FnOnce(&mut News) -> T) -> T {
        let added = add(&mut self.news.lock());
        self.has_news.notify_one();
        added
    }

    pub fn say(&self, line: String) {
        self.tell(|news| news.lines.push(line));
    }

    pub fn warn(&self, message: &str) {
        self.tell(|news| {
            if news.warnings.len() < MOST_WARNINGS && news.warnings.insert(message.to_owned()) {
                news.lines.push(format!("warn: {message}"));
            }
        });
    }

    /// It is saved with whatever happens next.
    pub fn used(&self, usage: TokenUsage) {
        self.news.lock().usage += usage;
    }

    /// The answer comes from `permit`.
    pub fn ask(&self, call: &str, question: &str) -> oneshot::Receiver<bool> {
        let (answer, answered) = oneshot::channel();
        self.tell(|news| {
            news.questions_asked += 1;
            let id = format!("{call}.{}", news.questions_asked);
            news.lines.push(format!("permission {id}: {question}\nAnswer with permit(\"{id}\", true) or permit(\"{id}\", false)"));
            news.questions.retain(|_, answer| !answer.is_closed());
            news.questions.insert(id, answer);
            news.has_question = true;
        });
        answered
    }

    /// Returns whether an agent was waiting for it.
    pub fn permit(&self, id: &str, allow: bool) -> bool {
        self.news.lock().questions.remove(id).is_some_and(|answer| answer.send(allow).is_ok())
    }

    pub fn take_news(&self, state: &mut State) {
        let mut news = self.news.lock();
        news.notices.drain(..).rev().for_each(|notice| state.lead(&notice));
        news.lines.drain(..).for_each(|line| state.say(&line));
        state.spent.usage += take(&mut news.usage);
        state.needs_attention |= take(&mut news.has_question);
    }
}
