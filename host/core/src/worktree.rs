//! The record of a Git worktree that a run or a REPL has made.

use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CallIndex, RunId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Worktree {
    /// Also the name of its folder, and its name in Git.
    pub id: String,
    pub run_id: RunId,
    /// The call that made it.
    pub call_index: CallIndex,
    pub label: String,
    pub state: WorktreeState,
    pub branch: String,
    pub path: PathBuf,
    /// The repository's own `.git`.
    pub git_dir: PathBuf,
    /// The commit that it started from.
    pub base: String,
    /// The commit of the user's uncommitted changes, if its branch has one that `HEAD` lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// The commit that the last call in it left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tip: Option<String>,
    pub changed_files: usize,
    #[serde(default)]
    pub kind: WorktreeKind,
    /// The top of the checkout that it was made from. A record of store format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<PathBuf>,
    /// The command that prepares a new folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub setup: Vec<String>,
    /// The id of the first run's worktree whose results it reuses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<String>,
    /// A step that was begun, and that a kill may have left half done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<PendingStep>,
    /// Its folder was pruned with edits that no commit holds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lost_edits: bool,
}

impl Worktree {
    /// Where Git keeps the worktree's own `HEAD` and index.
    pub fn admin_dir(&self) -> PathBuf {
        self.git_dir.join("worktrees").join(&self.id)
    }

    /// The folder that holds worktrees of store format 1, relative to the top of their repository.
    pub const FOLDER_IN_PROJECT: &str = ".agentprism/worktrees";

    /// The top of the checkout that it was made from.
    pub fn origin(&self) -> &Path {
        let depth = Path::new(Self::FOLDER_IN_PROJECT).components().count() + 1;
        self.origin.as_deref().or(self.path.ancestors().nth(depth)).unwrap_or(&self.path)
    }

    /// Maps a path in the origin checkout to the same path in this worktree.
    pub fn counterpart(&self, path: &Path) -> Option<PathBuf> {
        Some(self.path.join(path.strip_prefix(self.origin()).ok()?).components().collect())
    }

    /// The commit that the next call in it starts from.
    pub fn commit(&self) -> &str {
        self.tip.as_deref().unwrap_or(&self.base)
    }

    /// Marks the worktree as given to the script, so that it is kept even if nothing in it changes.
    pub fn hold(&mut self) {
        if self.kind == WorktreeKind::Session {
            self.kind = WorktreeKind::Held;
        }
    }

    /// An id that a worktree shares with its copies in the runs that reuse its results.
    pub fn family(&self) -> &str {
        self.copy_of.as_deref().unwrap_or(&self.id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WorktreeState {
    /// A call in it has not finished, or its branch lacks some of its work.
    Open,
    /// Its work is on its branch, and its folder is still there.
    Kept,
    /// Its folder is pruned, and its branch holds work that is not merged.
    BranchOnly,
    Removed,
}

impl fmt::Display for WorktreeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WorktreeKind {
    /// Made for a call with `isolation: "worktree"`. It is removed if its session changes nothing.
    #[default]
    Session,
    /// The script has been given it, so it stays until it is pruned.
    Held,
    /// Made by `merge()`.
    Merge,
}

/// A change to the folder that has begun. Until it ends, the files there are not work to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PendingStep {
    Make,
    /// The files are being changed to those of `tip`.
    Move,
    /// A tool or `setup` is running. If it is cut short, its changes are undone and it runs again.
    Command,
    Remove,
}

/// What a call left in its worktree that its commit does not contain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leftover {
    /// Files that Git ignores, such as installed packages.
    Ignored,
    /// Edits that the commit could not hold.
    Uncommitted,
}
