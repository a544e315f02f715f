//! What can go wrong with the store.

use std::path::Path;
use std::sync::Arc;

use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::{ErrorCode, RunId, WorkflowError};
use rusqlite::ErrorCode as Sqlite;

#[derive(Clone, Debug, thiserror::Error)]
#[error("the run store in {}: {problem}{}", root.display(), problem.advice())]
pub struct StoreError {
    root: Arc<Path>,
    problem: Arc<Problem>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(
        "a newer agentprism wrote it (format {found}; this one knows {known}). Upgrade to use it"
    )]
    Newer { found: usize, known: usize },
    #[error(
        "its database belongs to another program. Move it away, or set AGENTPRISM_PERSISTENCE_ROOT"
    )]
    Foreign,
    #[error(
        "store.db is empty or missing, but store.db-wal is not. Restore the first, or move the second away"
    )]
    Emptied,
    #[error("run {run} is damaged: {problem}")]
    Damaged { run: RunId, problem: String },
    #[error("a write was dropped, because of a fault in agentprism")]
    Panicked,
    #[error("its writer has stopped")]
    Closed,
}

impl Problem {
    /// Another process is in the middle of a write.
    pub fn is_lock(&self) -> bool {
        matches!(self.code(), Some(Sqlite::DatabaseBusy | Sqlite::DatabaseLocked))
    }

    /// Whether the same write may succeed later, as when a disk has room again.
    pub fn may_pass(&self) -> bool {
        use Sqlite::{CannotOpen, DiskFull, OutOfMemory, ReadOnly, SystemIoFailure};
        self.is_lock()
            || matches!(
                self.code(),
                Some(CannotOpen | DiskFull | OutOfMemory | ReadOnly | SystemIoFailure)
            )
    }

    fn code(&self) -> Option<Sqlite> {
        match self {
            Self::Sqlite(error) => error.sqlite_error_code(),
            _ => None,
        }
    }

    fn advice(&self) -> &'static str {
        match self.code() {
            _ if self.is_lock() => {
                ". Another process is in the middle of a write, and may be stopped"
            }
            Some(Sqlite::SystemIoFailure) => {
                ". Its disk may be full, or a limit on file size reached"
            }
            _ => "",
        }
    }
}

impl StoreError {
    pub(crate) fn problem(&self) -> &Problem {
        &self.problem
    }

    pub(crate) fn new(root: &Path, problem: impl Into<Problem>) -> Self {
        Self { root: root.into(), problem: Arc::new(problem.into()) }
    }
}

impl From<StoreError> for WorkflowError {
    fn from(error: StoreError) -> Self {
        Self::fatal(ErrorCode::PersistenceError, error.to_string())
    }
}

impl From<StoreError> for Pause {
    fn from(error: StoreError) -> Self {
        Self::new(PauseReason::PersistenceError, error.to_string())
    }
}
