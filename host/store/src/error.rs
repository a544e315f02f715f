//! What can go wrong with the store.

use std::path::Path;
use std::sync::Arc;

use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::{ErrorCode, RunId, WorkflowError};

#[derive(Clone, Debug, thiserror::Error)]
#[error("the run store in {}: {problem}", root.display())]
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

impl StoreError {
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
