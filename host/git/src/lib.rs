//! Worktrees, commits and merges, through the user's own `git` program. This is not a public API.
//!
//! Everything here blocks. An agent may have written anything in a worktree, so Git is always told
//! the Git folder on record and never reads the `.git` file there. It runs no hook, and only those
//! filters and other programs that `settings` lets through.

mod applying;
mod checkout;
mod exchange;
mod file_diffs;
mod manage;
mod merge;
mod program;
mod project;
mod repository;
mod settings;
mod status;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_core::dialect::OWN_FOLDER;
use agentprism_core::pause::Pause;

pub use crate::checkout::{Checkout, Committed, Gathered, INCLUDE_FILE, is_set_up};
pub use crate::exchange::Exchange;
pub use crate::manage::{Pruning, follow_move, size};
pub use crate::merge::{Conflict, Merged};
pub use crate::program::Git;
pub use crate::project::{Change, Likeness};
pub use crate::repository::Repository;

pub const BRANCH_PREFIX: &str = "agentprism/wf/";
/// The mode of a submodule's entry in a tree or an index.
pub const SUBMODULE_MODE: u32 = 0o160_000;
const MOST_NAMED: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// Git's own message, or our reason for not running the command.
    #[error("{0}")]
    Failed(String),
    /// A step could not be put on record, so it was not taken.
    #[error("{}", .0.message)]
    Unrecorded(Box<Pause>),
}

type Result<T, E = GitError> = std::result::Result<T, E>;

/// How the worktrees of a run or a REPL are made.
#[derive(Clone)]
pub struct Worktrees {
    pub git: Git,
    /// The folder in which new worktrees are made.
    pub folder: PathBuf,
    /// The setup command for worktrees whose script gives none.
    pub setup: Vec<String>,
    /// The names of the files and folders that hold a project's settings for agents.
    pub agent_settings: Vec<String>,
    pub project: PathBuf,
    /// Set for a run whose commits leave the machine. Snapshots omit the uncommitted files that it
    /// matches.
    pub is_secret: Option<PathTest>,
}

/// A predicate on absolute paths.
pub type PathTest = Arc<dyn Fn(&Path) -> bool + Send + Sync>;

impl Worktrees {
    /// The paths, relative to `top`, at which agents' settings may lie: in the project's folder and
    /// in each folder above it, up to `top`.
    pub fn agent_settings_in<'a>(&'a self, top: &Path) -> impl Iterator<Item = PathBuf> + use<'a> {
        let folders = self.project.strip_prefix(top).unwrap_or(Path::new("")).ancestors();
        folders.flat_map(|folder| self.agent_settings.iter().map(|name| folder.join(name)))
    }

    /// Returns a test of whether a path, relative to `top`, is a project file. It rejects secrets,
    /// agentprism's own folder, the run's `own_files` such as its script, and agents' settings,
    /// which are copied and not committed.
    pub fn is_project_file(
        &self,
        top: &Path,
        own_files: &[PathBuf],
    ) -> impl Fn(&Path) -> bool + use<> {
        let own = own_files.iter().filter_map(|file| file.strip_prefix(top).ok());
        let others: Vec<_> = own.map(Path::to_owned).chain(self.agent_settings_in(top)).collect();
        let (is_secret, top) = (self.is_secret.clone(), top.to_owned());
        move |path| {
            !(is_secret.as_ref().is_some_and(|is_secret| is_secret(&top.join(path)))
                || path.iter().any(|part| part == OWN_FOLDER)
                || others.iter().any(|other| path.starts_with(other)))
        }
    }
}

/// Lists the first few paths for a message. Returns `None` if there are none.
pub fn some_of(names: &[impl AsRef<Path>]) -> Option<String> {
    let names: Vec<_> = names.iter().map(|name| name.as_ref().to_string_lossy()).collect();
    (!names.is_empty()).then(|| agentprism_core::text::some_of(&names, MOST_NAMED))
}
