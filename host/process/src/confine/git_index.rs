//! Gives a confined process a copy of Git's index, where the real one would not do.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use agentprism_core::paths;
use git2::{Index, IndexEntry, IndexEntryExtendedFlag, Repository};

use super::Confinement;
use super::covers::Cover;
use super::denials::Denied;
use super::git_config::is_configuration;
use super::launcher::Private;

const INDEX: &str = "index";

/// The index that a process has in place of its checkout's. The host reads nothing of it.
pub struct IndexCopy {
    /// The folder that holds the real index, and where its copy goes.
    places: Option<(PathBuf, PathBuf)>,
    /// Whether the process gets a copy of its worktree's whole Git folder. It can write the index
    /// there, which `git checkout -- file` needs.
    is_whole: bool,
    /// The unreadable paths, relative to the checkout. The copy marks them skip-worktree, since
    /// `git diff` would fail on a tracked file that it cannot read.
    hidden: Vec<PathBuf>,
}

impl IndexCopy {
    pub fn new(
        confinement: &Confinement,
        found: &BTreeMap<PathBuf, Denied>,
        may_write: bool,
        private: &Private,
    ) -> Self {
        let top = confinement.denials.checkouts.last();
        let closed = found.iter().filter(|(_, denied)| **denied == Denied::Reading);
        let inner = closed.filter_map(|(path, _)| path.strip_prefix(top?).ok());
        let hidden: Vec<_> = inner.map(PathBuf::from).collect();
        let writable = may_write && top.is_some_and(|top| confinement.is_writable(top));
        if let Some(real) = confinement.worktree_git.clone().filter(|_| writable) {
            return Self { places: Some((real, private.worktree_git())), is_whole: true, hidden };
        }
        let repository =
            top.filter(|_| !hidden.is_empty()).and_then(|top| Repository::open(top).ok());
        let has_any =
            |found: &Repository| found.index().is_ok_and(|it| !tracked(&it, &hidden).is_empty());
        let real = repository.filter(has_any).map(|found| paths::resolve(found.path()));
        Self { places: real.map(|real| (real, private.stand_ins())), is_whole: false, hidden }
    }

    /// The host's commits and the user's change the index, so this is done before each turn.
    pub fn refresh(&self) -> io::Result<()> {
        let Some((real, copy)) = &self.places else { return Ok(()) };
        let staged = copy.with_extension("new");
        for entry in fs::read_dir(real)?.flatten() {
            let (from, to) = (entry.path(), copy.join(entry.file_name()));
            let is_index = entry.file_name() == INDEX;
            // A mount may cover the copy of a configuration.
            let is_wanted = is_index
                || self.is_whole
                    && from.extension().is_none_or(|ending| ending != "lock")
                    && !(is_configuration(&from) && to.exists());
            let Some(found) = entry.metadata().ok().filter(|it| is_wanted && it.is_file()) else {
                continue;
            };
            fs::copy(from, &staged)?;
            if is_index {
                // libgit2 cannot read a split or sparse index, which is then copied unchanged.
                let _ = self.mark_hidden(&staged);
            }
            // A whole copy is updated by a rename, which follows no link that the process has left.
            // A lone index is mounted, so it must be written in place.
            let written =
                if self.is_whole { &staged } else { fs::copy(&staged, &to).map(|_| &to)? };
            // Git compares the files' times with that of the index.
            fs::File::open(written)?.set_modified(found.modified()?)?;
            if self.is_whole {
                fs::rename(&staged, to)?;
            }
        }
        Ok(())
    }

    fn mark_hidden(&self, file: &Path) -> Result<(), git2::Error> {
        let mut index = Index::open(file)?;
        let entries = tracked(&index, &self.hidden);
        if entries.is_empty() {
            return Ok(());
        }
        for mut entry in entries {
            entry.flags_extended |= IndexEntryExtendedFlag::SKIP_WORKTREE.bits();
            index.add(&entry)?;
        }
        index.write()
    }

    /// The mount that replaces the real index, if only the index is copied.
    pub fn cover(&self) -> Option<Cover> {
        let (real, copy) = self.places.as_ref().filter(|_| !self.is_whole)?;
        Some(Cover { path: real.join(INDEX), stand_in: Some(copy.join(INDEX)) })
    }

    /// If it has a whole copy: the real folder's subfolders, which stay read-only.
    pub fn worktree_folders(&self) -> Option<Vec<PathBuf>> {
        let (real, _) = self.places.as_ref().filter(|_| self.is_whole)?;
        let entries = fs::read_dir(real).into_iter().flatten().flatten();
        Some(entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect())
    }
}

fn tracked(index: &Index, hidden: &[PathBuf]) -> Vec<IndexEntry> {
    let is_hidden = |entry: &IndexEntry| {
        hidden.iter().any(|closed| Path::new(OsStr::from_bytes(&entry.path)).starts_with(closed))
    };
    index.iter().filter(is_hidden).collect()
}
