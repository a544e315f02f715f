//! What a call asks of worktrees, and what it leaves in one.

use std::num::NonZeroU64;
use std::path::PathBuf;

use agentprism_core::CallIndex;
use agentprism_core::worktree::{Leftover, Worktree, WorktreeKind};
use agentprism_git::Conflict;
use serde::{Deserialize, Serialize};

/// The name of the base that stands for the project with its uncommitted changes.
pub const WORKING: &str = "working";

/// What a call needs of worktrees.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub site: Site,
    /// The commits that the call reads. A new worktree starts from their common ancestor.
    pub sources: Vec<Source>,
}

/// The worktree that a call works in.
#[derive(Clone, Debug, Default)]
pub enum Site {
    #[default]
    Nowhere,
    New(NewTree),
    In(TreeRef),
}

#[derive(Clone, Debug)]
pub struct NewTree {
    pub label: String,
    /// A folder in the checkout that the worktree is made from.
    pub folder: PathBuf,
    pub kind: WorktreeKind,
    /// The command that prepares the worktree. If it is `None`, the user's default applies.
    pub setup: Option<Vec<String>>,
    pub setup_timeout_ms: Option<NonZeroU64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TreeRef {
    /// The call that asked for the worktree. The owner identifies worktrees by this index.
    pub maker: CallIndex,
    /// `None` until that call has made the worktree.
    pub id: Option<String>,
    /// The commit that earlier calls left. If it is `None`, the worktree stays at its current
    /// commit.
    pub tip: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Source {
    Tree(TreeRef),
    /// A Git revision. `commit` is set once the owner has resolved the name.
    Revision {
        name: String,
        commit: Option<String>,
    },
}

/// A call that works on a worktree, and runs no agent and no tool.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    /// Gives the script a worktree: a new one, or a session's.
    Make,
    /// Commits edits that were made outside any call, for example by a person. The answer is
    /// `null`, or the reason why the branch still lacks some of the work.
    Commit,
    /// Commits like `Commit`, and answers with the patch from the commit `since`.
    Diff { since: String },
    Merge {
        /// What the commit's message calls the branch.
        #[serde(skip)]
        name: String,
        action: MergeAction,
    },
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum MergeAction {
    /// Merges the call's one source. It may leave a conflict in the files, for a `Conclude` to
    /// follow.
    Take {
        keeps_conflict: bool,
    },
    Conclude {
        conflict: Conflict,
        verdict: Verdict,
    },
}

/// How the script's `resolve` callback ended for a conflict.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Returned,
    /// The callback returned `true`, which accepts even conflicted files that it left unchanged.
    Vouched,
    Failed(String),
}

/// What a call left in its worktree.
#[derive(Clone, Debug)]
pub struct Stay {
    pub tree: Worktree,
    pub leftover: Option<Leftover>,
}

impl TreeRef {
    pub fn made_by(maker: CallIndex) -> Self {
        Self { maker, id: None, tip: None }
    }
}

impl Source {
    pub fn revision(name: &str) -> Self {
        Self::Revision { name: name.to_owned(), commit: None }
    }
}

impl Access {
    pub fn within(tree: TreeRef) -> Self {
        Self { site: Site::In(tree), sources: Vec::new() }
    }

    /// The call that made the worktree in which `call` works. For a new worktree, that is `call`.
    pub fn maker(&self, call: CallIndex) -> Option<CallIndex> {
        match &self.site {
            Site::Nowhere => None,
            Site::New(_) => Some(call),
            Site::In(tree) => Some(tree.maker),
        }
    }

    pub fn source_trees(&self) -> impl Iterator<Item = &TreeRef> {
        self.sources.iter().filter_map(|source| match source {
            Source::Tree(tree) => Some(tree),
            Source::Revision { .. } => None,
        })
    }

    /// Points a resumed call at the worktree that it had already entered, so that it continues from
    /// `tip`.
    pub fn continue_in(&mut self, call: CallIndex, id: String, tip: Option<String>) {
        if let Some(maker) = self.maker(call) {
            self.site = Site::In(TreeRef { maker, id: Some(id), tip });
        }
    }
}
