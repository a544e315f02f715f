//! What all calls of one owner share.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use agentprism_core::agent::{Route, SessionRef};
use agentprism_core::checkpoint::CheckpointHandler;
use agentprism_core::observe::Observer;
use agentprism_core::pause::Pause;
use agentprism_core::usage::{Spend, TokenUsage};
use agentprism_core::worktree::{Leftover, Worktree};
use agentprism_core::{CallIndex, RunId};
use agentprism_store::{Exchange, Store, StoreError};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::spending::Spending;

/// The run or the workspace that the calls belong to.
pub struct Owner {
    pub kind: OwnerKind,
    /// The ids of the owner's turns and worktrees are built from this and `attempt`.
    pub id: RunId,
    pub attempt: u32,
    pub project: PathBuf,
    /// Files that belong to the run, such as its script, and do not count as project files.
    pub own_files: Vec<PathBuf>,
    pub store: Store,
    pub records: Arc<dyn Records>,
    /// Puts checkpoints to a person. Without a handler, each checkpoint's `headless` mode applies.
    pub checkpoints: Option<Arc<dyn CheckpointHandler>>,
    pub observer: Option<Observer>,
    /// The limit on idle sessions that are kept open because their agents cannot reopen them.
    pub most_idle_sessions: usize,
    pub most_result_bytes: usize,
    /// The size limit for each call's transcript. 0 turns transcripts off.
    pub most_transcript_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OwnerKind {
    Run,
    /// A run on made-up answers, which has no sessions to keep and makes no worktree.
    MockRun,
    /// A REPL workspace. It cannot pause, and each of its sessions has its own agent process. A
    /// cell may compute for a long time before it takes an outcome, so each call stores its own
    /// answer.
    Workspace,
}

/// A call, and the first call of its session.
#[derive(Clone, Copy, Debug)]
pub struct TurnId {
    pub call: CallIndex,
    pub session: CallIndex,
}

/// The writes that a call must complete before it goes on. Each method returns once its write is
/// stored.
#[async_trait]
pub trait Records: Send + Sync {
    /// Stores the turn's session. This is called before the session is sent the prompt.
    async fn save_session(&self, turn: TurnId, session: &SessionRef) -> Result<(), StoreError>;

    /// Stores a worktree's record, before and after each step that changes the worktree. If `call`
    /// is given, the same write records that the call works in this worktree, with the commit and
    /// any leftover that it has left there.
    async fn save_worktree(
        &self,
        tree: &Worktree,
        call: Option<(TurnId, Option<Leftover>)>,
    ) -> Result<(), StoreError>;

    /// Stores a call's answer before a clean-up that would delay its outcome. `spend` covers the
    /// whole call.
    async fn save_answer(
        &self,
        call: CallIndex,
        answer: &Value,
        spend: Spend,
    ) -> Result<(), StoreError>;

    /// Deletes a stored answer, because the edits that it describes are gone.
    async fn forget_answer(&self, call: CallIndex) -> Result<(), StoreError>;

    /// Claims the session of the turn `from`, to continue it or to fork it.
    ///
    /// Returns `None` if the session can be used. Otherwise it returns the turns to retell to a new
    /// session. That happens if the session has since had turns that this owner's script never saw.
    /// It also happens if the session `is_elsewhere`, because its agent would keep editing files at
    /// the paths that it remembers.
    async fn take_session(
        &self,
        _from: CallIndex,
        _is_fork: bool,
        _is_elsewhere: bool,
    ) -> Result<Option<Vec<Exchange>>, StoreError> {
        Ok(None)
    }
}

pub struct Context {
    pub owner: Owner,
    pub spending: Spending,
    /// Cancelled when the owner begins to pause. After that, a call that would have to wait ends as
    /// unfinished.
    pub(crate) pausing: CancellationToken,
    /// The routes whose agent has said that it does not have the model.
    pub(crate) lacking: Mutex<HashSet<Route>>,
    /// The routes that had a spent quota or no login, each with the time until which calls skip it.
    pub(crate) walls: Mutex<HashMap<Route, (Instant, Pause)>>,
    /// The grants that have been reported, so that each is reported only once.
    pub(crate) granted: Mutex<HashSet<(String, Vec<String>)>>,
    /// A call has news that must not wait for the next report.
    pub(crate) urgent_news: Notify,
    /// The tasks that close sessions whose turns have ended, and those that run Git.
    pub(crate) closings: TaskTracker,
    /// Warnings from the tasks in `closings`, which have no call to report through.
    pub(crate) warnings: Mutex<Vec<String>>,
    /// The checkouts whose uncommitted files have been warned of.
    pub(crate) surveyed: Mutex<HashSet<PathBuf>>,
    worktree_locks: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Context {
    pub fn new(owner: Owner, usage: TokenUsage) -> Self {
        Self {
            owner,
            spending: Spending::new(usage),
            pausing: CancellationToken::new(),
            lacking: Mutex::default(),
            walls: Mutex::default(),
            granted: Mutex::default(),
            urgent_news: Notify::new(),
            closings: TaskTracker::new(),
            warnings: Mutex::default(),
            surveyed: Mutex::default(),
            worktree_locks: Mutex::default(),
        }
    }

    /// Locks a worktree within this owner. The scheduler already keeps calls apart, but this lock
    /// also covers tasks outside any call, such as tidying up after an idle session.
    pub(crate) async fn lock_worktree(&self, id: &str) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.worktree_locks.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(id).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(id.to_owned(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
