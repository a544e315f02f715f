//! Notes about a worktree, kept as files in its Git folder. There they are removed together with
//! the worktree, and a confined agent cannot change them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agentprism_core::worktree::{PendingStep, Worktree};
use walkdir::WalkDir;

use super::{Checkout, Committed};
use crate::Result;
use crate::program::{fields, joined, line, path};
use crate::status::Status;

#[derive(Clone, Copy)]
pub(super) enum Note {
    /// The files that were copied from the user's checkout.
    Copied,
    /// The ignored files that were there before any call.
    Ignored,
    /// An empty file that exists once `setup` has run.
    SetUp,
    /// The commands that must run again, because their results were reused and the folder lacks the
    /// ignored files that they made.
    Owed,
    /// An empty file whose change time marks when the last command started.
    CommandBegan,
    /// The stashes on the worktree's branch that existed before the turn.
    Stashes,
}

impl Note {
    pub fn file(self, tree: &Worktree) -> PathBuf {
        tree.admin_dir().join(match self {
            Self::Copied => "agentprism-copied",
            Self::Ignored => "agentprism-ignored",
            Self::SetUp => "agentprism-set-up",
            Self::CommandBegan => "agentprism-command",
            Self::Owed => "agentprism-owed",
            Self::Stashes => "agentprism-stashes",
        })
    }

    pub fn paths(self, tree: &Worktree) -> BTreeSet<PathBuf> {
        fields(&fs::read(self.file(tree)).unwrap_or_default()).map(path).collect()
    }

    pub fn write(self, tree: &Worktree, contents: Vec<u8>) -> Result<()> {
        let draft = self.file(tree).with_extension("new");
        fs::write(&draft, contents)?;
        Ok(fs::rename(draft, self.file(tree))?)
    }
}

/// A file's ctime. Unlike its mtime, this also changes when the file is moved.
pub(super) fn changed_at(path: &Path) -> Option<(i64, i64)> {
    path.symlink_metadata().ok().map(|it| (it.ctime(), it.ctime_nsec()))
}

pub fn is_set_up(tree: &Worktree) -> bool {
    Note::SetUp.file(tree).exists()
}

impl Checkout<'_> {
    /// Records the files that are ignored now, so that they are not later taken for a call's work.
    pub(super) fn note_ignored(&mut self) -> Result<()> {
        let inside = self.inside()?.runner;
        let mut status = Status::read(&inside)?;
        status.drop_false_changes(&inside, &self.origin.runner)?;
        Note::Ignored.write(self.tree, joined(status.ignored))
    }

    pub fn begin_command(&mut self) -> Result<()> {
        Note::CommandBegan.write(self.tree, Vec::new())?;
        self.begin(PendingStep::Command)
    }

    /// Whether the last command has made or changed any file that Git ignores.
    pub fn has_changed_ignored(&self, committed: &Committed) -> bool {
        let began = changed_at(&Note::CommandBegan.file(self.tree));
        let ignored =
            Note::Ignored.paths(self.tree).into_iter().chain(committed.ignored.iter().cloned());
        let walk = |path| WalkDir::new(self.tree.path.join(path)).follow_root_links(false);
        ignored.flat_map(walk).flatten().any(|file| changed_at(file.path()) >= began)
    }

    pub fn needs_setup(&self) -> bool {
        !self.tree.setup.is_empty() && !is_set_up(self.tree)
    }

    pub fn note_set_up(&mut self) -> Result<()> {
        self.note_ignored()?;
        Note::SetUp.write(self.tree, Vec::new())
    }

    /// The commands of `Note::Owed`, in the order that they first ran. Each is one line of text.
    pub fn owed(&self) -> Vec<String> {
        let noted = line(&fs::read(Note::Owed.file(self.tree)).unwrap_or_default());
        noted.lines().map(str::to_owned).collect()
    }

    pub fn set_owed(&self, commands: &[String]) -> Result<()> {
        Note::Owed.write(self.tree, commands.join("\n").into_bytes())
    }
}
