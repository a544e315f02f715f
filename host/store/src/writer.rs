//! The one thread that writes, and the handle through which a run's owner reaches it.
//!
//! A write that meets a lock or a full disk is held, with the later writes of its series behind it,
//! and tried again for as long as its [`Patience`] lasts. Other series go on meanwhile.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use agentprism_core::RunId;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::{mpsc, oneshot, watch};

use crate::changes::{self, Change};
use crate::error::{Problem, StoreError};
use crate::lease::Lease;

const MOST_WAITING: usize = 256;
/// How long queued writes wait for a more urgent write, so that they can share its commit.
const LINGER: Duration = Duration::from_millis(3);
const BETWEEN_TRIES: Duration = Duration::from_millis(250);
/// How long any write waits for another process's lock.
const LOCK_WAIT: Duration = Duration::from_secs(30);
/// How long a write must be held before that is reported. A shorter wait is the ordinary contention
/// of a busy store.
const REPORTED_AFTER: Duration = Duration::from_secs(3);

/// How far a write has got when its future returns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Durability {
    /// The write is queued. If it fails, a later write reports that.
    Queued,
    /// The write would survive the death of this process.
    Written,
    /// The write, and every write before it, would survive a loss of power.
    Synced,
}

type Work = Box<dyn Fn(&Connection) -> rusqlite::Result<()> + Send>;

/// How long a write is held while the store cannot take it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Patience {
    /// The write waits up to half a minute for a lock, and fails at once on any other error.
    #[default]
    Usual,
    /// Paid work depends on the write, so it waits out any fault that may pass, such as a full
    /// disk.
    Endless,
    /// The owner is shutting down, so the write is not retried.
    Spent,
}

/// Writes that must be applied in order.
#[derive(Default)]
struct Series {
    /// Set by the first write that fails. Later writes are then refused, so that the series has no
    /// gap.
    failure: OnceLock<StoreError>,
    waiting: Arc<Waiting>,
}

#[derive(Default)]
struct Waiting {
    patience: Mutex<Patience>,
    /// The latest error that has held a write for longer than `REPORTED_AFTER`.
    cause: watch::Sender<Option<StoreError>>,
}

struct QueuedWrite {
    work: Work,
    durability: Durability,
    series: Arc<Series>,
    made_at: Instant,
    done: oneshot::Sender<()>,
}

impl QueuedWrite {
    fn is_wanted(&self) -> bool {
        self.series.failure.get().is_none()
    }

    /// Returns whether the job is to be tried again after this error. If not, marks its series as
    /// failed.
    fn holds_through(&self, error: &StoreError) -> bool {
        let (Series { failure, waiting }, waited) = (&*self.series, self.made_at.elapsed());
        let holds = match *waiting.patience.lock() {
            Patience::Usual => error.problem().is_lock() && waited < LOCK_WAIT,
            Patience::Endless => error.problem().may_pass(),
            Patience::Spent => false,
        };
        if !holds {
            failure.get_or_init(|| error.clone());
        } else if waited >= REPORTED_AFTER {
            waiting.cause.send_replace(Some(error.clone()));
        }
        holds
    }
}

#[derive(Clone)]
pub(crate) struct Queue {
    root: Arc<Path>,
    jobs: mpsc::Sender<QueuedWrite>,
    thread: Thread,
}

impl Queue {
    /// The thread ends when the last clone is dropped.
    pub fn start(db: Connection, root: Arc<Path>, syncs: bool) -> Result<Self, Problem> {
        db.busy_timeout(BETWEEN_TRIES)?;
        let (jobs, waiting) = mpsc::channel::<QueuedWrite>(MOST_WAITING);
        let writer = Writer { db, root: root.clone(), syncs, level: "" };
        let thread = std::thread::Builder::new().name("store".to_owned());
        let thread = thread.spawn(move || writer.serve(waiting))?;
        Ok(Self { root, jobs, thread: thread.thread().clone() })
    }

    /// Makes a synced write that belongs to no series.
    pub async fn sync(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<(), StoreError> {
        self.alone(work, Durability::Synced, Patience::Usual).await
    }

    pub async fn alone(
        &self,
        work: impl Fn(&Connection) -> rusqlite::Result<()> + Send + 'static,
        durability: Durability,
        patience: Patience,
    ) -> Result<(), StoreError> {
        let series = Arc::<Series>::default();
        *series.waiting.patience.lock() = patience;
        self.submit(|| Box::new(work), durability, &series).await
    }

    async fn submit(
        &self,
        work: impl FnOnce() -> Work,
        durability: Durability,
        series: &Arc<Series>,
    ) -> Result<(), StoreError> {
        let failure = &series.failure;
        let error = || {
            failure.get().cloned().unwrap_or_else(|| StoreError::new(&self.root, Problem::Closed))
        };
        let permit = self.jobs.reserve().await.ok().filter(|_| failure.get().is_none());
        let (done, wait) = oneshot::channel();
        permit.ok_or_else(error)?.send(QueuedWrite {
            work: work(),
            durability,
            series: series.clone(),
            made_at: Instant::now(),
            done,
        });
        if durability == Durability::Queued {
            return Ok(());
        }
        self.thread.unpark();
        wait.await.map_err(|_| error())
    }
}

fn linger(group: &mut Vec<QueuedWrite>, waiting: &mut mpsc::Receiver<QueuedWrite>) {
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
    root: Arc<Path>,
    syncs: bool,
    /// The current value of `PRAGMA synchronous`.
    level: &'static str,
}

impl Writer {
    fn serve(mut self, mut waiting: mpsc::Receiver<QueuedWrite>) {
        let mut group = Vec::new();
        while waiting.blocking_recv_many(&mut group, MOST_WAITING) > 0 {
            linger(&mut group, &mut waiting);
            self.settle(&mut group);
            while !group.is_empty() && !waiting.is_closed() {
                std::thread::park_timeout(BETWEEN_TRIES);
                let room = (2 * MOST_WAITING).saturating_sub(group.len());
                group.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(room));
                self.settle(&mut group);
            }
        }
    }

    /// Writes what it can, and leaves in `group` the jobs that must be tried again.
    fn settle(&mut self, group: &mut Vec<QueuedWrite>) {
        let failed = self.write(group).err().map(|problem| StoreError::new(&self.root, problem));
        for job in std::mem::take(group).into_iter().filter(QueuedWrite::is_wanted) {
            let error = match &failed {
                None => None,
                Some(_) if group.iter().any(|held| Arc::ptr_eq(&held.series, &job.series)) => {
                    group.push(job);
                    continue;
                }
                Some(error) if error.problem().is_lock() => Some(error.clone()),
                // Retry each job alone, so that only the series of the job at fault fails.
                Some(_) => {
                    let written = self.write(std::slice::from_ref(&job));
                    written.err().map(|problem| StoreError::new(&self.root, problem))
                }
            };
            match error {
                None => drop(job.done.send(())),
                Some(error) if job.holds_through(&error) => group.push(job),
                Some(_) => {}
            }
        }
    }

    fn write(&mut self, group: &[QueuedWrite]) -> Result<(), Problem> {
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
        for job in group.iter().filter(|job| job.is_wanted()) {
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
    series: Arc<Series>,
    _lease: Arc<Lease>,
}

impl RunWriter {
    pub(crate) fn new(queue: Queue, run: RunId, lease: Lease) -> Self {
        Self { queue, run, series: Arc::default(), _lease: Arc::new(lease) }
    }

    /// Applies all of the changes or none. The list is emptied only once they are queued, so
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
        self.queue.submit(work, durability, &self.series).await
    }

    /// Sets the patience of all of the run's writes, including those already held. `Spent` is
    /// final.
    pub fn set_patience(&self, patience: Patience) {
        let mut current = self.series.waiting.patience.lock();
        if *current != Patience::Spent {
            *current = patience;
        }
    }

    /// Watches for errors that have held the run's writes for some seconds. The value is set again
    /// at each failed try.
    pub fn delays(&self) -> watch::Receiver<Option<StoreError>> {
        self.series.waiting.cause.subscribe()
    }

    /// Gives up the run after one last write, which is tried even if an earlier one failed.
    pub async fn close(mut self, mut changes: Vec<Change>) -> Result<(), StoreError> {
        self.series =
            Arc::new(Series { waiting: self.series.waiting.clone(), ..Series::default() });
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

    #[tokio::test]
    async fn a_full_store_holds_a_patient_write_and_lets_others_by() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch("CREATE TABLE kept (x); PRAGMA max_page_count = 4").unwrap();
        let queue = Queue::start(db, Path::new("store").into(), false).unwrap();
        let large = |db: &Connection| db.execute_batch("INSERT INTO kept VALUES (zeroblob(99999))");
        let refused = queue.sync(large).await.unwrap_err();
        assert!(refused.problem().may_pass(), "{refused}");

        let (held, freed) = tokio::join!(
            biased;
            queue.alone(large, Durability::Synced, Patience::Endless),
            async {
                queue.sync(|db| db.execute_batch("INSERT INTO kept VALUES (1)")).await?;
                queue.sync(|db| db.pragma_update(None, "max_page_count", 1000)).await
            },
        );
        assert!(held.is_ok() && freed.is_ok(), "{held:?} {freed:?}");
    }
}
