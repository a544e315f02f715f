//! Reads a worktree's folder as `git add --all` would, and says what a commit could not hold.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use agentprism_core::worktree::Worktree;
use git2::{
    Delta, DiffDelta, DiffOptions, Index, IndexEntryExtendedFlag, IndexEntryFlag, ObjectType, Oid,
    Repository, RepositoryState, StatusOptions,
};
use ignore::WalkBuilder;

use super::{GitError, faithful};

const MOST_NAMED: usize = 5;

pub struct Snapshot {
    /// In memory only.
    pub index: Index,
    /// What is in the folder and not in `index`, each with its reason.
    pub left_out: Vec<String>,
}

/// Fails if the folder is in a state that no commit would describe truly.
pub fn check_settled(repository: &Repository) -> Result<(), GitError> {
    let unsettled = |what: &str| Err(GitError::Unusable(what.to_owned()));
    let index = repository.index()?;
    if index.has_conflicts() {
        return unsettled("it has unresolved conflicts");
    }
    if repository.state() != RepositoryState::Clean {
        return unsettled("a merge, rebase or the like is under way in it");
    }
    let is_hidden = |entry: git2::IndexEntry| {
        IndexEntryFlag::from_bits_truncate(entry.flags).is_valid()
            || IndexEntryExtendedFlag::from_bits_truncate(entry.flags_extended).is_skip_worktree()
    };
    if index.iter().any(is_hidden) {
        return unsettled("it has files that are marked assume-unchanged or skip-worktree");
    }
    Ok(())
}

pub fn take(repository: &Repository, tree: &Worktree) -> Result<Snapshot, GitError> {
    let mut snapshot = Snapshot { index: repository.index()?, left_out: Vec::new() };
    let mut options = DiffOptions::new();
    options.ignore_submodules(true).include_typechange(true);
    let mut changed = Vec::new();
    for delta in repository.diff_index_to_workdir(None, Some(&mut options))?.deltas() {
        let Some(path) = delta.old_file().path() else { continue };
        if delta.status() == Delta::Deleted {
            snapshot.index.remove_path(path)?;
        } else if !has_same_bytes(&delta, &tree.path.join(path)) {
            changed.push(path.to_owned());
        }
    }
    changed.extend(snapshot.find_new(repository, tree)?);
    for path in changed {
        let fault = match faithful::unsupported_attribute(repository, &path)? {
            Some(what) => Some(format!("needs {what}")),
            None => snapshot.index.add_path(&path).err().map(|error| error.message().to_owned()),
        };
        snapshot.left_out.extend(fault.map(|fault| format!("{} ({fault})", path.display())));
    }
    Ok(snapshot)
}

/// A file that was committed with other line ends than its attributes ask for always looks changed.
fn has_same_bytes(delta: &DiffDelta, file: &Path) -> bool {
    delta.old_file().mode() == delta.new_file().mode()
        && file.symlink_metadata().is_ok_and(|file| file.is_file())
        && Oid::hash_file(ObjectType::Blob, file).is_ok_and(|id| id == delta.old_file().id())
}

impl Snapshot {
    /// Not through libgit2, which overlooks a `!pattern` that undoes a rule of another file.
    fn find_new(
        &mut self,
        repository: &Repository,
        tree: &Worktree,
    ) -> Result<Vec<PathBuf>, GitError> {
        let mut walk = WalkBuilder::new(&tree.path);
        walk.standard_filters(false).git_ignore(true).require_git(false).current_dir(&tree.path);
        let personal = repository.config()?.get_path("core.excludesFile").ok();
        let personal = personal.or_else(ignore::gitignore::gitconfig_excludes_path);
        for rules in personal.into_iter().chain([tree.git_dir.join("info/exclude")]) {
            // Git passes over a file of rules that is not there.
            walk.add_ignore(rules);
        }
        walk.filter_entry(|entry| entry.file_name() != ".git");

        let submodules = self.index.iter().filter(|entry| entry.mode == faithful::SUBMODULE_MODE);
        let mut foreign: Vec<PathBuf> =
            submodules.map(|entry| OsStr::from_bytes(&entry.path).into()).collect();
        foreign.retain(|path| tree.path.join(path).read_dir().is_ok_and(|all| all.count() > 0));
        let mut new = Vec::new();
        for entry in walk.build().skip(1) {
            let entry = entry.map_err(std::io::Error::other)?;
            let path = entry.path().strip_prefix(&tree.path).unwrap_or(entry.path());
            if foreign.iter().any(|root| path.starts_with(root)) {
                continue;
            }
            match entry.file_type() {
                Some(kind) if kind.is_dir() && entry.path().join(".git").exists() => {
                    foreign.push(path.to_owned());
                }
                Some(kind) if kind.is_file() || kind.is_symlink() => {
                    new.extend(self.index.get_path(path, 0).is_none().then(|| path.to_owned()));
                }
                _ => {}
            }
        }
        let describe = |path: &PathBuf| format!("{} (another repository)", path.display());
        self.left_out.extend(foreign.iter().map(describe));
        Ok(new)
    }
}

/// The files that a folder holds and that no commit would.
pub fn ignored_paths(repository: &Repository) -> Result<Option<String>, GitError> {
    let mut options = StatusOptions::new();
    options.include_ignored(true).include_untracked(true).recurse_untracked_dirs(true);
    let statuses = repository.statuses(Some(options.exclude_submodules(true)))?;
    let ignored =
        statuses.iter().filter(|entry| entry.status().is_ignored() || entry.status().is_wt_new());
    let paths: Vec<_> =
        ignored.map(|entry| String::from_utf8_lossy(entry.path_bytes()).into_owned()).collect();
    Ok(some_of(&paths))
}

/// Names the first few, if there are any.
pub fn some_of(names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| agentprism_core::text::some_of(names, MOST_NAMED))
}
