//! The worktrees that a worker's turns work in.
//!
//! An agent remembers paths, so all turns of a session and of its forks get the same folder. A turn
//! that may write has the folder to itself, so that its edits can be told from those of other
//! turns. Read-only turns on the same commit share the folder.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{AgentSession, CloseReason};
use agentprism_core::task::blocking;
use agentprism_core::worktree::Worktree;
use agentprism_git::{Checkout, GitError};
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};
use tokio::time::Instant;

use super::clone::WorkersClone;

/// How long an idle folder is kept for the next turn, with what was installed in it.
const IDLE_LIFE: Duration = Duration::from_secs(600);
const IDLE_FOR_EACH_SLOT: usize = 4;

pub struct Folders {
    clone: Arc<WorkersClone>,
    most_idle: usize,
    /// The folders, by name. A folder is in use while anything else holds a reference to it.
    all: Mutex<HashMap<String, Arc<Folder>>>,
}

pub struct Folder {
    clone: Arc<WorkersClone>,
    tree: Mutex<Worktree>,
    /// The commit that the folder's files are known to match, if any.
    clean_at: Arc<RwLock<Option<String>>>,
    /// When the folder is to be removed, unless it is used again.
    expires_at: Mutex<Instant>,
    /// The sessions that stay open because their agents cannot reopen them, by `session_key`.
    pub open_sessions: Mutex<HashMap<String, Arc<dyn AgentSession>>>,
}

/// A turn's hold on a folder.
pub enum Hold {
    /// Read access, shared with other turns. The folder is already at the turn's commit.
    Shared { _guard: OwnedRwLockReadGuard<Option<String>> },
    /// Exclusive access. The turn must first bring the folder to its commit.
    Alone(OwnedRwLockWriteGuard<Option<String>>),
}

impl Hold {
    /// Downgrades to shared access, for a read-only turn that has brought the folder to `commit`.
    pub fn share(self, commit: &str) -> Self {
        let Self::Alone(mut clean_at) = self else { return self };
        *clean_at = Some(commit.to_owned());
        Self::Shared { _guard: clean_at.downgrade() }
    }
}

impl Folder {
    pub fn tree(&self) -> Worktree {
        self.tree.lock().clone()
    }

    pub async fn hold(&self, commit: &str, is_read_only: bool) -> Hold {
        let is_there =
            |clean_at: &Option<String>| is_read_only && clean_at.as_deref() == Some(commit);
        if is_read_only {
            let _guard = self.clean_at.clone().read_owned().await;
            if is_there(&_guard) {
                return Hold::Shared { _guard };
            }
        }
        let mut clean_at = self.clean_at.clone().write_owned().await;
        if is_there(&clean_at) {
            return Hold::Shared { _guard: clean_at.downgrade() };
        }
        *clean_at = None;
        Hold::Alone(clean_at)
    }

    /// Runs `work` on the folder on a blocking thread, and returns its result with any warnings.
    pub async fn git<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Checkout) -> Result<T, GitError> + Send + 'static,
    ) -> Result<(T, Vec<String>), GitError> {
        let folder = self.clone();
        blocking(move || {
            let mut tree = folder.tree();
            let done = folder.clone.with_checkout(&mut tree, work);
            *folder.tree.lock() = tree;
            done
        })
        .await
    }

    async fn remove(self: &Arc<Self>) {
        let _alone = self.hold("", false).await;
        let sessions = std::mem::take(&mut *self.open_sessions.lock());
        for session in sessions.into_values() {
            session.close(CloseReason::Idle).await;
        }
        if let Err(error) = self.git(|checkout| checkout.remove(true)).await {
            tracing::warn!("cannot remove {}: {error}", self.tree().path.display());
        }
    }
}

impl Folders {
    pub fn new(clone: Arc<WorkersClone>, slots: usize) -> Self {
        Self { clone, most_idle: IDLE_FOR_EACH_SLOT * slots, all: Mutex::default() }
    }

    pub fn get(&self, name: &str) -> Arc<Folder> {
        let new = || {
            let (clean_at, open_sessions) = Default::default();
            let (tree, expires_at) = (self.clone.worktree(name).into(), Instant::now().into());
            Arc::new(Folder {
                clone: self.clone.clone(),
                tree,
                clean_at,
                expires_at,
                open_sessions,
            })
        };
        self.all.lock().entry(name.to_owned()).or_insert_with(new).clone()
    }

    /// Releases a folder. If it `is_kept`, it stays for another `IDLE_LIFE`. Otherwise its expiry
    /// is unchanged, so a folder that was never kept goes at the next `tidy`.
    pub fn put_back(&self, folder: Arc<Folder>, is_kept: bool) {
        if is_kept {
            *folder.expires_at.lock() = Instant::now() + IDLE_LIFE;
        }
    }

    /// Removes the idle folders that have expired, and the oldest ones if too many are idle.
    pub async fn tidy(&self) {
        let mut idle = Vec::from_iter(
            self.all
                .lock()
                .iter()
                .filter(|(_, it)| Arc::strong_count(it) == 1)
                .map(|(name, it)| (name.clone(), it.clone())),
        );
        idle.sort_by_cached_key(|(_, folder)| std::cmp::Reverse(*folder.expires_at.lock()));
        let fresh = idle
            .iter()
            .take(self.most_idle)
            .take_while(|(_, it)| *it.expires_at.lock() > Instant::now())
            .count();
        idle.drain(..fresh);
        for (name, folder) in idle {
            // Skip a folder that a turn has taken meanwhile. A turn that takes it later makes it
            // again.
            if Arc::strong_count(&folder) == 2 {
                folder.remove().await;
                self.all.lock().retain(|known, it| *known != name || Arc::strong_count(it) > 2);
            }
        }
    }

    pub async fn expire(&self) {
        loop {
            tokio::time::sleep(IDLE_LIFE / 10).await;
            self.tidy().await;
        }
    }

    pub async fn remove_all(&self) {
        let all = std::mem::take(&mut *self.all.lock());
        for folder in all.into_values() {
            folder.remove().await;
        }
    }
}
