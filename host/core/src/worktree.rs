//! The record of a Git worktree that was made for one call.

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
    pub call_index: CallIndex,
    pub label: String,
    pub state: WorktreeState,
    pub branch: String,
    pub path: PathBuf,
    /// The repository's own `.git`.
    pub git_dir: PathBuf,
    /// The commit that it started from.
    pub base: String,
    /// The commit that the last turn in it left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tip: Option<String>,
    pub changed_files: usize,
}

impl Worktree {
    /// Where they are made, from the top of a repository.
    pub const FOLDER: &str = ".agentprism/worktrees";

    /// The top of the checkout that it was made from.
    pub fn origin(&self) -> &Path {
        let depth = Path::new(Self::FOLDER).components().count() + 1;
        self.path.ancestors().nth(depth).unwrap_or(&self.path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WorktreeState {
    /// Its call has not finished, or its edits could not be committed.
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
