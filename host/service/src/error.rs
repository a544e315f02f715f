//! Why an operation did not happen.

use agentprism_core::approval::Terms;
use agentprism_core::file::Unreadable;
use agentprism_core::isolation::Refusal;
use agentprism_core::run::RunStatus;
use agentprism_core::{RunId, WorkflowError};
use agentprism_engine::{AdmitError, ResumeError};
use agentprism_git::GitError;
use agentprism_repl::ReplError;
use agentprism_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    /// The caller named something that cannot be used, such as a missing file.
    #[error("{0}")]
    Input(String),
    #[error("{code}: {problem}")]
    BadCursor { code: &'static str, problem: String },
    /// The script was refused, and no run exists.
    #[error("{}", .0.report())]
    Rejected(WorkflowError),
    /// The script needs approval, and there was nobody to ask. Nothing has been started.
    #[error("{}", Terms::refusal(.0))]
    Unapproved(Vec<Terms>),
    #[error("{0}")]
    Plugin(String),
    #[error("No workflow run found for runId {id}.{}", list(recent))]
    UnknownRun { id: String, recent: Vec<(RunId, String)> },
    #[error("run {id} has no result: {}", why_no_result(*status))]
    NoResult { id: RunId, status: RunStatus },
    #[error("cannot resume run {id}: {cause}")]
    NotResumed { id: RunId, cause: ResumeError },
    #[error(
        "run {id} belongs to {owner}, which has not yet acted. The request stands. If that process is stuck, end it: the run can then be resumed"
    )]
    Unanswered { id: RunId, owner: String },
    #[error("cannot isolate: {0}")]
    NotIsolated(Refusal),
    #[error("worktree {id}: {cause}")]
    Worktree { id: String, cause: GitError },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Repl(#[from] ReplError),
    #[error("the run's task ended unexpectedly: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

impl From<Unreadable> for ServiceError {
    fn from(problem: Unreadable) -> Self {
        Self::Input(problem.0)
    }
}

impl From<AdmitError> for ServiceError {
    fn from(error: AdmitError) -> Self {
        match error {
            AdmitError::Rejected(error) => Self::Rejected(error),
            AdmitError::FilesChanged(problem) => Self::Input(problem),
        }
    }
}

impl ServiceError {
    /// Returns why the script was refused, if this error is a rejection or a missing approval.
    pub fn rejection(&self) -> Option<WorkflowError> {
        match self {
            Self::Rejected(error) => Some(error.clone()),
            Self::Unapproved(terms) => Some(Terms::refusal(terms)),
            _ => None,
        }
    }

    /// Whether the caller named something wrong, and nothing is amiss with the run or the host.
    pub fn is_bad_input(&self) -> bool {
        matches!(
            self,
            Self::Input(_)
                | Self::BadCursor { .. }
                | Self::Repl(ReplError::TooLarge(_))
                | Self::UnknownRun { .. }
                | Self::NotIsolated(_)
                | Self::NotResumed { cause: ResumeError::Mismatch(_), .. }
        )
    }

    /// Whether a resume was refused only because there is nothing to do: the run has completed,
    /// or this very process is running it.
    pub fn is_needless_resume(&self) -> bool {
        match self {
            Self::NotResumed { cause: ResumeError::Owned(owner), .. } => {
                owner.pid == Some(std::process::id())
            }
            Self::NotResumed { cause, .. } => matches!(cause, ResumeError::Completed),
            _ => false,
        }
    }
}

fn list(recent: &[(RunId, String)]) -> String {
    let runs: Vec<_> = recent.iter().map(|(id, name)| format!("{id} ({name})")).collect();
    if runs.is_empty() { String::new() } else { format!(" Recent runs: {}", runs.join(", ")) }
}

fn why_no_result(status: RunStatus) -> String {
    match status {
        RunStatus::Completed => "its script returned nothing".to_owned(),
        other => format!("its status is {other}"),
    }
}
