//! One SQLite database that holds every run and REPL workspace of a user. This is not a public API.
//!
//! One thread writes, and commits together whatever is waiting. A run's owner writes through a
//! [`RunWriter`]; everyone else, in any process, reads through [`Store::read`].

mod changes;
mod column;
mod error;
mod lease;
mod reader;
mod records;
mod schema;
mod space;
mod texts;
mod transcripts;
mod usage;
mod workspaces;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use agentprism_core::RunId;
use agentprism_core::run::{Control, ControlReply};
use agentprism_core::worktree::Worktree;
use parking_lot::Mutex;
use rusqlite::{Connection, params};
use tempfile::TempDir;
use tokio::sync::Semaphore;

pub use changes::{Change, NewCall, NewRun};
pub use error::StoreError;
pub use lease::{Lease, LockHolder};
pub use reader::{
    History, Listed, Reader, RecordedCall, Recording, TranscriptPart, TranscriptRange,
};
pub use records::*;
pub use workspaces::{WorkspaceCall, WorkspaceChange, WorkspaceRecord};
pub use writer::{Durability, Patience, RunWriter};

use crate::column::Json;
use crate::error::Problem;
use crate::lease::Purpose;
use crate::writer::Queue;

/// How many reads may run at once, each on a connection of its own.
const MOST_READERS: usize = 4;

#[derive(Clone)]
pub struct Store {
    root: Arc<Path>,
    queue: Queue,
    idle_readers: Arc<Mutex<Vec<Connection>>>,
    read_slots: Arc<Semaphore>,
    scratch: Option<Arc<TempDir>>,
}

impl Store {
    /// Creates the store if there is none, and migrates an older one.
    pub async fn open(root: PathBuf) -> Result<Self, StoreError> {
        Self::open_in(root.into(), None).await
    }

    /// A temporary store that never syncs to disk, and is deleted when its last clone is dropped.
    pub async fn scratch() -> Result<Self, StoreError> {
        let folder = TempDir::with_prefix("agentprism-");
        let folder = folder.map_err(|error| StoreError::new(&std::env::temp_dir(), error))?;
        Self::open_in(folder.path().into(), Some(Arc::new(folder))).await
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_scratch(&self) -> bool {
        self.scratch.is_some()
    }

    async fn open_in(root: Arc<Path>, scratch: Option<Arc<TempDir>>) -> Result<Self, StoreError> {
        let opened = root.clone();
        blocking(&root, move || {
            let queue = Queue::start(schema::open(&opened)?, opened.clone(), scratch.is_none())?;
            let idle_readers = Arc::new(Mutex::new(vec![schema::connect(&opened)?]));
            let read_slots = Arc::new(Semaphore::new(MOST_READERS));
            Ok(Self { root: opened, queue, idle_readers, read_slots, scratch })
        })
        .await
    }

    /// The run is durable, and owned by this process, when this returns.
    pub async fn create_run(&self, run: NewRun) -> Result<RunWriter, StoreError> {
        let writer = self.claim(&run.id).await?;
        let writer = writer.map_err(|_| {
            StoreError::new(&self.root, std::io::Error::from(std::io::ErrorKind::AlreadyExists))
        })?;
        self.queue.sync(move |db| changes::create(db, &run)).await?;
        Ok(writer)
    }

    /// Takes ownership of a run, unless it has an owner.
    pub async fn claim(&self, id: &RunId) -> Result<Result<RunWriter, LockHolder>, StoreError> {
        let lease = self.acquire(lease::of_run(&self.root, id, Purpose::Running)).await?;
        Ok(lease.map(|lease| RunWriter::new(self.queue.clone(), id.clone(), lease)))
    }

    /// Claims the job of resuming a paused run later. Readers see the pause's `resumes_at` only
    /// while this lease is held.
    pub async fn claim_waking(&self, id: &RunId) -> Result<Option<Lease>, StoreError> {
        Ok(self.acquire(lease::of_run(&self.root, id, Purpose::Waking)).await?.ok())
    }

    /// While this is held, no turn opens the agent's session with this id.
    pub async fn claim_session(&self, id: &str) -> Result<Result<Lease, LockHolder>, StoreError> {
        self.acquire(lease::of_session(&self.root, id)).await
    }

    pub async fn is_session_claimed(&self, id: &str) -> Result<bool, StoreError> {
        let path = lease::of_session(&self.root, id);
        blocking(&self.root, move || Ok(lease::is_held(&path)?)).await
    }

    async fn acquire(&self, path: PathBuf) -> Result<Result<Lease, LockHolder>, StoreError> {
        blocking(&self.root, move || Ok(Lease::acquire(path)?)).await
    }

    /// Leaves a request for the run's owner, and returns its key.
    pub async fn request(&self, id: RunId, control: Control) -> Result<i64, StoreError> {
        let sql = "INSERT INTO controls (run, control) SELECT key, ? FROM runs WHERE id = ?";
        let key = Arc::new(AtomicI64::new(0));
        let given = key.clone();
        let insert = move |db: &Connection| {
            changes::execute(db, sql, params![Json(&control), id.as_str()])?;
            // If the run has just been pruned, the last row that was inserted is another's.
            given
                .store(if db.changes() > 0 { db.last_insert_rowid() } else { 0 }, Ordering::SeqCst);
            Ok(())
        };
        self.queue.sync(insert).await.map(|()| key.load(Ordering::SeqCst))
    }

    /// Stores the owner's reply to a request, and erases the request, since a person's text may
    /// hold a secret.
    pub async fn reply(&self, request: i64, reply: ControlReply) -> Result<(), StoreError> {
        let sql = "UPDATE controls SET reply = ?, control = 'null' WHERE key = ?";
        self.queue.sync(move |db| changes::execute(db, sql, params![Json(&reply), request])).await
    }

    /// Adds a warning to a run without owning it. A run keeps only its first few distinct warnings.
    pub async fn warn(&self, id: RunId, text: String) -> Result<(), StoreError> {
        let sql = "INSERT OR IGNORE INTO late_warnings SELECT key, ? FROM runs
                   WHERE id = ? AND (SELECT count(*) FROM late_warnings WHERE run = key) < 8";
        self.queue.sync(move |db| changes::execute(db, sql, params![text, id.as_str()])).await
    }

    pub async fn add_daily_cost(&self, day: u64, cost: f64) -> Result<(), StoreError> {
        let sql = "INSERT INTO daily_spend VALUES (?, ?) ON CONFLICT DO UPDATE SET cost = cost + excluded.cost";
        self.queue.sync(move |db| changes::execute(db, sql, params![day, cost])).await
    }

    pub async fn daily_cost(&self, day: u64) -> Result<f64, StoreError> {
        let sql = "SELECT total(cost) FROM daily_spend WHERE day = ?";
        self.connected(move |db| Ok(db.query_row(sql, [day], |row| row.get(0))?)).await
    }

    pub async fn mark_taken(&self, request: i64) -> Result<(), StoreError> {
        let sql = "UPDATE controls SET taken = 1 WHERE key = ?";
        self.queue.sync(move |db| changes::execute(db, sql, [request])).await
    }

    pub async fn save_worktree(&self, worktree: Worktree) -> Result<(), StoreError> {
        self.queue.sync(move |db| changes::save_worktree(db, &worktree)).await
    }

    /// Applies all of the changes or none. Only the workspace's owner may call this.
    pub async fn change_workspace(
        &self,
        key: i64,
        changes: Vec<WorkspaceChange>,
        durability: Durability,
        patience: Patience,
    ) -> Result<(), StoreError> {
        self.queue
            .alone(
                move |db| changes.iter().try_for_each(|change| change.apply(db, key)),
                durability,
                patience,
            )
            .await
    }

    /// Moves as much of the write-ahead log as it can into the main file, so that a copy of that
    /// file alone is up to date.
    pub async fn consolidate(&self) -> Result<(), StoreError> {
        self.connected(|db| Ok(db.query_row("PRAGMA wal_checkpoint", [], |_| Ok(()))?)).await
    }

    /// Shrinks the store's files by what has been deleted from them.
    pub async fn give_space_back(&self) -> Result<(), StoreError> {
        let root = self.root.clone();
        blocking(&self.root, move || Ok(space::give_back(&schema::connect(&root)?)?)).await
    }

    /// Runs `read` in one transaction, so that all its queries see the same state.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Reader) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let root = self.root.clone();
        self.connected(move |db| Ok(read(&Reader::new(db.transaction()?, &root)))).await?
    }

    async fn connected<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, StoreError> {
        let slot = self.read_slots.clone().acquire_owned().await;
        let (root, idle) = (self.root.clone(), self.idle_readers.clone());
        blocking(&self.root, move || {
            let (_slot, kept) = (slot, idle.lock().pop());
            let mut connection = kept.map_or_else(|| schema::connect(&root), Ok)?;
            let done = work(&mut connection);
            idle.lock().push(connection);
            done
        })
        .await
    }
}

async fn blocking<T: Send + 'static>(
    root: &Path,
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, StoreError> {
    let done = tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from);
    done.map_err(Problem::from).flatten().map_err(|problem| StoreError::new(root, problem))
}
