//! The one thread that writes, and the handle through which a run's owner reaches it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use agentprism_core::RunId;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use crate::changes::{self, Change};
use crate::error::{Problem, StoreError};
use crate::lease::Lease;

const MOST_WAITING: usize = 256;
/// How long writes that nobody waits for may wait for one to share its commit with.
const LINGER: Duration = Duration::from_millis(3);

/// How far a write has got when its future returns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Durability {
    /// It is in line. A later write reports if it failed.
    Queued,
    /// It would survive the death of this process.
    Written,
    /// It, and every write before it, would survive a loss of power.
    Synced,
}

type Work = Box<dyn Fn(&Connection) -> rusqlite::Result<()> + Send>;
/// Set by the first failed write of a series. Its later writes are refused, so none leaves a gap.
type Failure = Arc<OnceLock<StoreError>>;

struct Job {
    work: Work,
    durability: Durability,
    failure: Failure,
    done: oneshot::Sender<()>,
}

#[derive(Clone)]
pub(crate) struct Queue {
    root: Arc<Path>,
    jobs: mpsc::Sender<Job>,
    thread: Thread,
}

impl Queue {
    /// The thread ends when the last clone is dropped.
    pub fn start(db: Connection, root: Arc<Path>, syncs: bool) -> Result<Self, Problem> {
        let (jobs, mut waiting) = mpsc::channel::<Job>(MOST_WAITING);
        let thread_root = root.clone();
        let thread = std::thread::Builder::new().name("store".to_owned()).spawn(move || {
            let (mut writer, mut group) = (Writer { db, syncs, level: "" }, Vec::new());
            while waiting.blocking_recv_many(&mut group, MOST_WAITING) > 0 {
                linger(&mut group, &mut waiting);
                // If the group fails, each job is tried alone, so that only the culprit's run suffers.
                if writer.write(&group).is_err() {
                    for job in &group {
                        if let Err(error) = writer.write(std::slice::from_ref(job)) {
                            job.failure.get_or_init(|| StoreError::new(&thread_root, error));
                        }
                    }
                }
                for job in group.drain(..).filter(|job| job.failure.get().is_none()) {
                    let _ = job.done.send(());
                }
            }
        })?;
        Ok(Self { root, jobs, thread: thread.thread().clone() })
    }

    /// A write that stands alone.
    pub async fn sync(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<(), StoreError> {
        self.alone(work, Durability::Synced).await
    }

    pub async fn alone(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<()> + Send + 'static,
        durability: Durability,
    ) -> Result<(), StoreError> {
        self.submit(|| Box::new(work), durability, &Failure::default()).await
    }

    async fn submit(
        &self,
        work: impl FnOnce() -> Work,
        durability: Durability,
        failure: &Failure,
    ) -> Result<(), StoreError> {
        let error = || {
            failure.get().cloned().unwrap_or_else(|| StoreError::new(&self.root, Problem::Closed))
        };
        let permit = self.jobs.reserve().await.ok().filter(|_| failure.get().is_none());
        let (done, wait) = oneshot::channel();
        permit.ok_or_else(error)?.send(Job {
            work: work(),
            durability,
            failure: failure.clone(),
            done,
        });
        if durability == Durability::Queued {
            return Ok(());
        }
        self.thread.unpark();
        wait.await.map_err(|_| error())
    }
}

fn linger(group: &mut Vec<Job>, waiting: &mut mpsc::Receiver<Job>) {
    let deadline = Instant::now() + LINGER;
    while group.len() < MOST_WAITING
        && group.iter().all(|job| job.durability == Durability::Queued)
        && let Some(left) = deadline.checked_duration_since(Instant::now())
    {
        std::thread::park_timeout(left);
        group.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(MOST_WAITING));
    }
}

struct Writer {
    db: Connection,
    syncs: bool,
    /// The `synchronous` that is set.
    level: &'static str,
}

impl Writer {
    fn write(&mut self, group: &[Job]) -> Result<(), Problem> {
        let level = match group.iter().any(|job| job.durability == Durability::Synced) {
            _ if !self.syncs => "OFF",
            true => "FULL",
            false => "NORMAL",
        };
        if self.level != level {
            self.db.pragma_update(None, "synchronous", level)?;
            self.level = level;
        }
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for job in group.iter().filter(|job| job.failure.get().is_none()) {
            // A panic fails its own job. The transaction is then rolled back, like any that fails.
            let done = catch_unwind(AssertUnwindSafe(|| (job.work)(&transaction)));
            done.map_err(|_| Problem::Panicked)??;
        }
        Ok(transaction.commit()?)
    }
}

/// Owns a run until its last clone is dropped. Its writes are applied in order.
#[derive(Clone)]
pub struct RunWriter {
    queue: Queue,
    run: RunId,
    failure: Failure,
    _lease: Arc<Lease>,
}

impl RunWriter {
    pub(crate) fn new(queue: Queue, run: RunId, lease: Lease) -> Self {
        Self { queue, run, failure: Arc::default(), _lease: Arc::new(lease) }
    }

    /// Applies all of the changes or none. It empties the list only once they are in line, so
    /// dropping the future loses nothing.
    pub async fn write(
        &self,
        changes: &mut Vec<Change>,
        durability: Durability,
    ) -> Result<(), StoreError> {
        let work = || -> Work {
            let (run, changes) = (self.run.clone(), std::mem::take(changes));
            Box::new(move |db| changes::apply(db, &run, &changes))
        };
        self.queue.submit(work, durability, &self.failure).await
    }

    /// Gives up the run after one last write, which is tried even if an earlier one failed.
    pub async fn close(mut self, mut changes: Vec<Change>) -> Result<(), StoreError> {
        self.failure = Arc::default();
        self.write(&mut changes, Durability::Synced).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_costs_only_its_own_job() {
        let db = Connection::open_in_memory().unwrap();
        let queue = Queue::start(db, Path::new("store").into(), false).unwrap();
        let (before, panicked, after) = tokio::join!(
            queue.sync(|db| db.execute_batch("CREATE TABLE kept (x)")),
            queue.sync(|_| panic!("a fault in one job")),
            queue.sync(|db| db.execute_batch("INSERT INTO kept VALUES (1)")),
        );
        assert!(before.is_ok() && after.is_ok());
        assert!(panicked.unwrap_err().to_string().contains("a fault in agentprism"));
    }
}
