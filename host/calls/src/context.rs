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
    /// With `attempt`, this names its turns and its worktrees.
    pub id: RunId,
    pub attempt: u32,
    pub project: PathBuf,
    /// The script and the like, which are no part of the project's files.
    pub own_files: Vec<PathBuf>,
    pub store: Store,
    pub records: Arc<dyn Records>,
    /// With none, a checkpoint's `headless` mode applies.
    pub checkpoints: Option<Arc<dyn CheckpointHandler>>,
    pub observer: Option<Observer>,
    /// How many idle sessions may stay open because they could not be opened again.
    pub most_idle_sessions: usize,
    pub most_result_bytes: usize,
    /// Of each call. With 0, none is kept.
    pub most_transcript_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OwnerKind {
    Run,
    /// A run on made-up answers, which has no sessions to keep and makes no worktree.
    MockRun,
    /// It cannot pause. It may compute for long before it takes an outcome, so each call stores its
    /// own answer. Each of its sessions has a process of its own.
    Workspace,
}

/// A call, and the first call of its session.
#[derive(Clone, Copy, Debug)]
pub struct TurnId {
    pub call: CallIndex,
    pub session: CallIndex,
}

/// What a call must have on record before it goes on. Each method returns when that is so.
#[async_trait]
pub trait Records: Send + Sync {
    /// Before the session gets the turn's prompt.
    async fn save_session(&self, turn: TurnId, session: &SessionRef) -> Result<(), StoreError>;

    /// Before each step that changes a worktree, and after it. With a call, the same write notes that
    /// this is the call's worktree, and the commit and anything else that the call has left there.
    async fn save_worktree(
        &self,
        tree: &Worktree,
        call: Option<(TurnId, Option<Leftover>)>,
    ) -> Result<(), StoreError>;

    /// Before any clean-up that the outcome would have to wait for. `spend` is all of the call's.
    async fn save_answer(
        &self,
        call: CallIndex,
        answer: &Value,
        spend: Spend,
    ) -> Result<(), StoreError>;

    /// The edits that a stored answer speaks of are gone.
    async fn forget_answer(&self, call: CallIndex) -> Result<(), StoreError>;

    /// Asks to go on from the session of the turn `from`, or to copy it. This returns the turns to tell
    /// a new session instead, if that one has since had turns that are no part of the owner's script.
    /// It does so too if the session `is_elsewhere`, since an agent would go on editing the files by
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
    /// From now on, a call that would have to wait is unfinished.
    pub(crate) pausing: CancellationToken,
    /// Each backend and model that an agent has refused.
    pub(crate) lacking: Mutex<HashSet<Route>>,
    /// Each route that had a spent quota or no login, and until when that is taken to hold.
    pub(crate) walls: Mutex<HashMap<Route, (Instant, Pause)>>,
    /// A grant is reported only once.
    pub(crate) granted: Mutex<HashSet<(String, Vec<String>)>>,
    /// A call has news that must not wait for the next report.
    pub(crate) urgent_news: Notify,
    /// The tasks that close sessions whose turns have ended, and those that run Git.
    pub(crate) closings: TaskTracker,
    /// Those of these tasks, which belong to no call.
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

    /// The scheduler keeps calls apart in a worktree. This also keeps out the tasks that belong to none.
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
