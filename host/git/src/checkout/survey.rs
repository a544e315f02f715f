//! Sorts what a worktree's folder holds into what a commit would take, and what it would not.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use agentprism_core::paths;
use agentprism_core::worktree::Worktree;

use super::notes::Note;
use super::{OPERATIONS, submodules};
use crate::program::{fields, line, path};
use crate::repository::Repository;
use crate::status::Status;
use crate::{Result, SUBMODULE_MODE};

pub(crate) struct Survey {
    /// The status, without copied files and without ignored files that were there before any call.
    pub status: Status,
    /// Edits that a commit cannot hold, each with its reason.
    pub left_out: Vec<String>,
    /// Why the folder cannot be committed now, such as a rebase that is under way.
    pub unsettled: Option<&'static str>,
    pub(super) copied: BTreeSet<PathBuf>,
    /// The copied files that the index has.
    pub(super) indexed_copies: Vec<PathBuf>,
    /// The copied files that are untracked and have been edited in the worktree.
    pub(super) edited_copies: Vec<PathBuf>,
}

impl Survey {
    pub fn take(tree: &Worktree, inside: &Repository, origin: &Repository) -> Result<Self> {
        let (mut status, index) = (Status::read(&inside.runner)?, Index::read(inside)?);
        let (copied, baseline) = (Note::Copied.paths(tree), Note::Ignored.paths(tree));
        status.retain(|path| !copied.contains(path));
        status.untracked.retain(|path| !paths::is_placeholder_file(&tree.path.join(path)));
        status.drop_false_changes(&inside.runner, &origin.runner)?;
        status.ignored.retain(|path| !baseline.contains(path));

        let mut foreign = status.take_nested();
        for (name, _) in &index.submodules {
            foreign.extend(submodules::is_edited(inside, name)?.then(|| name.clone()));
        }
        let indexed_copies: Vec<_> =
            index.files.into_iter().filter(|f| copied.contains(f)).collect();
        let modified = |path: &Path| path.symlink_metadata().and_then(|file| file.modified()).ok();
        let copied_at = modified(&Note::Copied.file(tree));
        let edited = copied.iter().filter(|path| modified(&tree.path.join(path)) > copied_at);
        let is_tracked =
            |path: &&PathBuf| indexed_copies.contains(path) && !baseline.contains(*path);
        let (tracked, untracked): (Vec<_>, Vec<_>) = edited.partition(is_tracked);
        let edited_copies: Vec<_> = untracked.into_iter().cloned().collect();
        status.ignored.extend(edited_copies.clone());

        let explain =
            |reason: &'static str| move |path: &PathBuf| format!("{} ({reason})", path.display());
        let left_out = (foreign.iter().map(explain("another repository")))
            .chain(index.hidden.iter().map(explain("marked assume-unchanged or skip-worktree")))
            .chain(
                tracked.into_iter().map(explain("it holds settings that you have not committed")),
            )
            .collect();
        let unsettled = if status.changes.iter().any(|entry| entry.is_unmerged) {
            Some("it has unresolved conflicts")
        } else {
            let is_busy = OPERATIONS.iter().any(|name| tree.admin_dir().join(name).exists());
            is_busy.then_some("a merge, rebase or the like is under way in it")
        };
        Ok(Self { status, left_out, unsettled, copied, indexed_copies, edited_copies })
    }
}

#[derive(Default)]
pub(crate) struct Index {
    files: Vec<PathBuf>,
    /// The path of each submodule, with its commit.
    pub submodules: Vec<(PathBuf, String)>,
    /// Files whose changes `git status` has been told to overlook.
    pub hidden: Vec<PathBuf>,
    /// The files and folders that a sparse checkout leaves out.
    pub absent: Vec<PathBuf>,
}

impl Index {
    pub fn read(checkout: &Repository) -> Result<Self> {
        let printed = checkout.runner.run(&["ls-files", "-z", "--stage", "-v", "--sparse"])?;
        let (mut index, submodule) = (Self::default(), format!("{SUBMODULE_MODE:o}"));
        for entry in fields(&printed) {
            let words: Vec<_> = entry.splitn(5, |byte| b" \t".contains(byte)).collect();
            let [&[tag], mode, id, _stage, name] = words[..] else { continue };
            if mode == submodule.as_bytes() {
                index.submodules.push((path(name), line(id)));
            } else if tag.is_ascii_lowercase() || tag == b'S' && !checkout.settings.is_sparse {
                index.hidden.push(path(name));
            } else if tag == b'S' {
                index.absent.push(path(name));
            }
            index.files.push(path(name));
        }
        Ok(index)
    }
}
