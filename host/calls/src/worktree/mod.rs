//! A Git worktree and a branch for each isolated call, through libgit2.
//!
//! An agent may do anything inside its worktree, so one is always opened by the Git folder on
//! record, and never by the `.git` file that is found there.

mod create;
mod faithful;
mod keep;
mod manage;
mod snapshot;
mod state;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use agentprism_core::worktree::{Worktree, WorktreeState};
use agentprism_core::{CallIndex, ErrorCode, RunId, WorkflowError};
use git2::{Repository, RepositoryOpenFlags};

pub use self::faithful::SUBMODULE_MODE;
pub use self::manage::follow_move;
pub use self::manage::{Pruning, diff, prune, refresh};
pub use self::state::git_state;

const BRANCH_PREFIX: &str = "agentprism/wf/";

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("{}", .0.message())]
    Git(#[from] git2::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Unusable(String),
}

/// The `HEAD` of each folder's repository, read once.
#[derive(Default)]
pub struct Heads(HashMap<PathBuf, Option<String>>);

impl Heads {
    /// With no repository or no commit, the call's own `plan` says so.
    pub async fn of(&mut self, folder: &Path) -> Option<String> {
        if !self.0.contains_key(folder) {
            let owned = folder.to_owned();
            let head = blocking(move || create::head(&create::discover(&owned)?)).await;
            self.0.insert(folder.to_owned(), head.ok());
        }
        self.0[folder].clone()
    }
}

/// The call that a worktree is for.
pub struct Purpose {
    pub run: RunId,
    pub attempt: u32,
    pub index: CallIndex,
    pub label: String,
}

/// Names a new worktree. It makes nothing, and may come with a warning.
pub async fn plan(
    purpose: Purpose,
    folder: &Path,
    base: Option<String>,
) -> Result<(Worktree, Option<String>), WorkflowError> {
    let folder = folder.to_owned();
    blocking(move || create::plan(purpose, &folder, base)).await.map_err(unavailable)
}

/// Makes the worktree, unless an agent has already worked in it and it is still there. Returns
/// whether it made one.
pub async fn ensure(tree: &Worktree, is_used: bool) -> Result<bool, WorkflowError> {
    let tree = tree.clone();
    blocking(move || create::ensure(&tree, is_used)).await.map_err(unavailable)
}

/// Puts the work on the branch. If there is none and no more will come, it removes the worktree.
/// Returns a warning if something is left out. Whatever fails, the folder stays.
pub async fn conclude(tree: &mut Worktree, is_final: bool) -> Option<String> {
    let mut changed = tree.clone();
    match blocking(move || Ok((keep::conclude(&mut changed, is_final)?, changed))).await {
        Ok((warning, changed)) => {
            *tree = changed;
            warning
        }
        Err(error) => {
            tree.state = WorktreeState::Open;
            let (label, path) = (&tree.label, tree.path.display());
            Some(format!(
                "the edits of \"{label}\" could not be committed, and are in {path}: {error}"
            ))
        }
    }
}

fn unavailable(error: GitError) -> WorkflowError {
    WorkflowError::fatal(ErrorCode::WorktreeError, format!("cannot make a worktree: {error}"))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, GitError> + Send + 'static,
) -> Result<T, GitError> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::from)?
}

/// libgit2 reads every worktree of a repository when it adds one or deletes a branch, and fails
/// on one that is half made. So those take turns, across processes too.
fn take_turn(tree: &Worktree) -> Result<File, GitError> {
    let turn = File::open(&tree.git_dir)?;
    turn.lock()?;
    Ok(turn)
}

fn open(git_dir: &Path) -> Result<Repository, GitError> {
    let exactly =
        RepositoryOpenFlags::NO_SEARCH | RepositoryOpenFlags::NO_DOTGIT | RepositoryOpenFlags::BARE;
    Ok(Repository::open_ext(git_dir, exactly, [""; 0])?)
}

/// Where Git keeps the worktree's own `HEAD` and index.
fn admin_dir(tree: &Worktree) -> PathBuf {
    tree.git_dir.join("worktrees").join(&tree.id)
}

fn open_worktree(tree: &Worktree) -> Result<Repository, GitError> {
    let repository = open(&admin_dir(tree))?;
    repository.set_workdir(&tree.path, false)?;
    Ok(repository)
}

fn branch_ref(tree: &Worktree) -> String {
    format!("refs/heads/{}", tree.branch)
}

/// Removes the folder and Git's record of it, and leaves the branch.
fn remove_folder(tree: &Worktree) -> Result<(), GitError> {
    for folder in [&tree.path, &admin_dir(tree)] {
        match std::fs::remove_dir_all(folder) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

fn remove_branch(tree: &Worktree) -> Result<(), GitError> {
    match open(&tree.git_dir)?.find_branch(&tree.branch, git2::BranchType::Local) {
        Err(error) if error.code() == git2::ErrorCode::NotFound => Ok(()),
        found => Ok(found?.delete()?),
    }
}
