//! How a run ended.

use std::fmt;
use std::path::PathBuf;

use agentprism_service::{ServiceError, view};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::convert::{convert_whole, typed};
use crate::{Checkpoint, Error, ErrorKind, Result, Terms, Usage};

/// The state of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Some process is running it.
    Running,
    /// It needs something before it can be resumed, or its process has ended.
    Paused,
    /// Its script has returned.
    Completed,
    /// Its script has thrown, or exceeded a limit.
    Failed,
    /// Someone stopped it.
    #[serde(rename = "aborted")]
    Stopped,
}

/// How a run ended or paused.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    /// The id by which the run can be resumed, reused or isolated.
    pub run_id: String,
    /// Never `Running`, unless the run was resumed before this was read.
    pub status: Status,
    /// Present if the run completed though some of its work did not happen.
    pub failures: Option<Failures>,
    /// What the script returned, or null.
    #[serde(default)]
    pub result: Value,
    /// Why the run did not complete: an error with its place, or one word for a pause, such as
    /// `usage_limit`.
    pub reason: Option<String>,
    /// For a pause, the explanation in full.
    pub detail: Option<String>,
    /// Such as `SCRIPT_ERROR`.
    pub error_code: Option<String>,
    /// The calls that failed, though the script may have gone on without them.
    pub failed_calls: Vec<FailedCall>,
    /// The checkpoints that the run waits on.
    #[serde(default)]
    pub pending_checkpoints: Vec<PendingCheckpoint>,
    /// What the run waits to have approved.
    #[serde(default)]
    pub approvals: Vec<Terms>,
    /// The worktrees that hold agents' edits.
    pub worktrees: Vec<Worktree>,
    /// The Git command that merges the work of a run that has completed.
    #[serde(default)]
    pub merge_command: Option<String>,
    /// What went amiss on the way.
    pub warnings: Vec<String>,
    /// The script's log.
    #[serde(default)]
    pub logs: Vec<String>,
    /// The usage of the whole run, resumes included.
    #[serde(rename = "tokenUsage")]
    pub usage: Usage,
    /// The whole outcome, as `agentprism run --json` prints it.
    #[serde(skip)]
    pub json: Value,
}

impl Outcome {
    pub(crate) fn of(read: Result<view::Outcome, ServiceError>) -> Result<Self> {
        let (outcome, json) = convert_whole(read.map_err(Error::of_service)?)?;
        Ok(Self { json, ..outcome })
    }

    /// Whether the run completed, and all of its work happened.
    pub fn is_success(&self) -> bool {
        self.status == Status::Completed && self.failures.is_none()
    }

    /// The result as a `T`. This fails, with the reason, if the run did not complete. A run with
    /// [`failures`](Self::failures) counts as completed.
    pub fn result_as<T: DeserializeOwned>(&self) -> Result<T> {
        match self.detail.as_ref().or(self.reason.as_ref()) {
            Some(why) => Err(Error::new(
                ErrorKind::Other,
                format!("run {} did not complete: {why}", self.run_id),
            )),
            None => typed(&self.result),
        }
    }
}

/// One line, which starts with any failures and says how to retry them.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = &self.run_id;
        match (&self.failures, self.detail.as_ref().or(self.reason.as_ref())) {
            (Some(Failures { summary, retry, .. }), _) => {
                write!(f, "run {id} completed with failures: {summary}. To retry: {retry}")
            }
            (None, Some(why)) => write!(f, "run {id} did not complete: {why}"),
            (None, None) if self.status == Status::Completed => write!(f, "run {id} completed"),
            (None, None) => write!(f, "run {id} is running"),
        }
    }
}

/// What did not happen in a run that completed.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Failures {
    /// Such as "2 calls failed".
    pub summary: String,
    /// The command that retries the work. [`Resume::retry_failed`](crate::Resume::retry_failed)
    /// does the same for the failed and the denied calls.
    pub retry: String,
    /// How many calls failed. [`Outcome::failed_calls`] lists them.
    pub failed_calls: usize,
    /// How many calls were denied a permission because the client has no resolver.
    pub denied_calls: usize,
    /// The work that did not happen, apart from the failed calls.
    pub lapses: Vec<Lapse>,
}

/// Work that did not happen, though no call failed.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Lapse {
    /// `denied`, `thrown`, `script-mistake`, `refused` or `not-awaited`.
    pub kind: String,
    /// What it was, and where.
    pub message: String,
}

/// A call that failed.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct FailedCall {
    /// Counts the run's calls from 0.
    pub index: u32,
    /// The call's label.
    pub label: String,
    /// Such as `AGENT_TIMEOUT`.
    pub code: String,
    /// The error's text.
    pub reason: String,
}

/// A checkpoint with no answer yet.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PendingCheckpoint {
    /// For [`Resume::answer`](crate::Resume::answer).
    pub call_index: u32,
    /// The question.
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
}

/// A Git worktree that a run has worked in.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Worktree {
    /// The label that the script gave the worktree, or the label of its first call.
    pub label: String,
    /// The branch that holds its edits.
    pub branch: String,
    /// The path of its folder, which may since have been pruned.
    pub path: PathBuf,
}

/// A run, as one row of a list.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunSummary {
    /// For [`Client::run`](crate::Client::run).
    pub run_id: String,
    /// From the script's `meta`.
    pub workflow_name: String,
    /// The run's state.
    pub status: Status,
    /// It completed, though some of its work did not happen.
    #[serde(default)]
    pub has_failures: bool,
    /// Its project's folder.
    pub project_dir: PathBuf,
    /// What it has used so far.
    #[serde(rename = "tokenUsage")]
    pub usage: Usage,
}
