//! The one thread that writes, and the handle through which a run's owner reaches it.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use agentprism_core::RunId;
use agentprism_core::run::Ending;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use crate::changes::{self, Change};
use crate::error::{Problem, StoreError};
use crate::lease::Lease;

const MOST_WAITING: usize = 256;

struct Job {
    run: RunId,
    changes: Vec<Change>,
    /// Set by the first failed write of a run. Its later writes are refused, so none leaves a gap.
    failure: Arc<OnceLock<StoreError>>,
    /// Someone waits for the disk.
    synced: Option<oneshot::Sender<()>>,
}

#[derive(Clone)]
pub(crate) struct Queue {
    root: Arc<Path>,
    jobs: mpsc::Sender<Job>,
}

impl Queue {
    /// The thread ends when the last clone is dropped.
    pub fn start(mut db: Connection, root: Arc<Path>) -> Result<Self, Problem> {
        let (jobs, mut waiting) = mpsc::channel::<Job>(MOST_WAITING);
        let queue = Self { root: root.clone(), jobs };
        std::thread::Builder::new().name("store".to_owned()).spawn(move || {
            let mut group = Vec::new();
            while waiting.blocking_recv_many(&mut group, MOST_WAITING) > 0 {
                group.retain(|job| job.failure.get().is_none());
                let failure = write(&mut db, &group).err().map(|e| StoreError::new(&root, e));
                for job in group.drain(..) {
                    match (&failure, job.synced) {
                        (Some(error), _) => drop(job.failure.set(error.clone())),
                        (None, Some(synced)) => synced.send(()).unwrap_or_default(),
                        (None, None) => {}
                    }
                }
            }
        })?;
        Ok(queue)
    }
}

fn write(db: &mut Connection, group: &[Job]) -> rusqlite::Result<()> {
    let synced = group.iter().any(|job| job.synced.is_some());
    db.pragma_update(None, "synchronous", if synced { "FULL" } else { "NORMAL" })?;
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for job in group {
        changes::apply(&transaction, &job.run, &job.changes)?;
    }
    transaction.commit()
}

/// Owns a run until it is dropped. Its writes are applied in order.
///
/// A write empties the caller's list only once it is queued, so dropping its future loses nothing.
pub struct RunWriter {
    queue: Queue,
    run: RunId,
    failure: Arc<OnceLock<StoreError>>,
    _lease: Lease,
}

impl RunWriter {
    pub(crate) fn new(queue: Queue, run: RunId, lease: Lease) -> Self {
        Self { queue, run, failure: Arc::default(), _lease: lease }
    }

    /// Queues changes without waiting for the disk. A later call reports if they failed.
    pub async fn append(&self, changes: &mut Vec<Change>) -> Result<(), StoreError> {
        self.send(changes, None).await
    }

    /// Returns once these changes and all earlier ones would survive a loss of power.
    pub async fn commit(&self, changes: &mut Vec<Change>) -> Result<(), StoreError> {
        let (synced, wait) = oneshot::channel();
        self.send(changes, Some(synced)).await?;
        wait.await.map_err(|_| self.error())
    }

    /// Records the ending, even after a failed write, and gives up the run.
    pub async fn end(mut self, ending: Ending) -> Result<(), StoreError> {
        self.failure = Arc::default();
        self.commit(&mut vec![Change::End(ending)]).await
    }

    async fn send(
        &self,
        changes: &mut Vec<Change>,
        synced: Option<oneshot::Sender<()>>,
    ) -> Result<(), StoreError> {
        let permit = self.queue.jobs.reserve().await.ok().filter(|_| self.failure.get().is_none());
        let permit = permit.ok_or_else(|| self.error())?;
        let (run, failure) = (self.run.clone(), self.failure.clone());
        permit.send(Job { run, changes: std::mem::take(changes), failure, synced });
        Ok(())
    }

    fn error(&self) -> StoreError {
        let closed = || StoreError::new(&self.queue.root, Problem::Closed);
        self.failure.get().cloned().unwrap_or_else(closed)
    }
}
