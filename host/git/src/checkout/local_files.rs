//! Copies into a worktree the files of the user's checkout that no commit has, and that work there
//! needs: those that `.worktreeinclude` lists, and the settings of agents. None is ever committed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use agentprism_core::{file, paths};

use super::Checkout;
use super::notes::Note;
use crate::program::{joined, literal};
use crate::{GitError, Result};

pub const INCLUDE_FILE: &str = ".worktreeinclude";
const MOST_INCLUDE_BYTES: usize = 1 << 20;

impl Checkout<'_> {
    pub(super) fn copy_local_files(&mut self) -> Result<()> {
        let mut copied = BTreeSet::new();
        for path in self.included()? {
            // A file of the same name in the commit takes precedence.
            if paths::is_missing(&self.tree.path.join(&path)) && self.copy(&path)? {
                copied.insert(path);
            }
        }
        for path in self.agent_settings()? {
            if self.copy(&path)? {
                copied.insert(path);
            }
        }
        if copied.is_empty() {
            return Ok(());
        }
        copied.iter().try_for_each(|path| self.point_link_inside(path))?;
        Note::Copied.write(self.tree, joined(copied))?;
        self.note_ignored()
    }

    /// Copies again the local files that checking out a commit may have replaced with tracked ones.
    pub(super) fn restore_local_files(&mut self) -> Result<()> {
        let copied = Note::Copied.paths(self.tree);
        if copied.is_empty() {
            return Ok(());
        }
        let tracked = self.inside()?.runner.paths(&["ls-files", "-z"])?;
        let mut replaced = tracked.iter().filter(|path| copied.contains(*path)).peekable();
        if replaced.peek().is_some() {
            replaced.try_for_each(|path| self.copy(path).map(drop))?;
            Note::Copied.write(self.tree, joined(&copied))?;
        }
        Ok(())
    }

    fn included(&self) -> Result<Vec<PathBuf>> {
        let list = self.origin.top.join(INCLUDE_FILE);
        if paths::is_missing(&list) {
            return Ok(Vec::new());
        }
        // Check that the file is readable text, since Git would treat UTF-16 as an empty list.
        file::read(&list, MOST_INCLUDE_BYTES).map_err(|error| GitError::Failed(error.0))?;
        let args = ["ls-files", "-z", "--others", "--ignored", "--exclude-from", INCLUDE_FILE];
        let listed = self.origin.runner.paths(&args)?;
        if listed.is_empty() { Ok(listed) } else { self.origin.ignored_among(&listed) }
    }

    /// The files of agents' settings that are ignored, untracked or changed in the user's checkout.
    fn agent_settings(&self) -> Result<Vec<PathBuf>> {
        let top = &self.origin.top;
        let places = self.worktrees.agent_settings_in(top).filter(|path| top.join(path).exists());
        let places: Vec<_> = places.map(|path| literal(&path)).collect();
        if places.is_empty() {
            return Ok(Vec::new());
        }
        let options = ["ls-files", "-z", "--others", "--exclude=node_modules/", "--"];
        let list = |options: &[&str]| {
            let args: Vec<_> = options.iter().map(OsString::from).chain(places.clone()).collect();
            self.origin.runner.paths(&args)
        };
        let changed = ["diff-index", "-z", "--name-only", "--ignore-submodules", "HEAD", "--"];
        let mut changed = list(&changed)?;
        // `diff-index` also lists files whose time changed but whose content did not.
        changed.retain(|path| {
            fs::read(top.join(path)).ok() != fs::read(self.tree.path.join(path)).ok()
        });
        Ok([list(&options)?, changed].concat())
    }

    /// Redirects a copied symlink from the user's checkout to the worktree. A link among installed
    /// packages may lead to the project's own code, and tests must run the worktree's version.
    fn point_link_inside(&self, path: &Path) -> io::Result<()> {
        let link = self.tree.path.join(path);
        let inside = link.read_link().ok().and_then(|target| self.tree.counterpart(&target));
        match inside.filter(|target| target.exists()) {
            Some(target) => fs::remove_file(&link).and_then(|()| symlink(target, link)),
            None => Ok(()),
        }
    }

    /// Copies one file, and returns whether there was one to copy. A symlink is copied as a link,
    /// so a confined agent cannot read anything through it that it could not read before.
    fn copy(&self, path: &Path) -> Result<bool> {
        let (from, to) = (self.origin.top.join(path), self.tree.path.join(path));
        let folder = to.with_file_name("");
        // The commit may have a symlink where the user has a folder, and it could lead outside.
        let is_inside = paths::resolve(&folder).starts_with(paths::resolve(&self.tree.path));
        if !is_inside || !(from.is_symlink() || from.is_file()) {
            return Ok(false);
        }
        let copy = || {
            fs::create_dir_all(&folder)?;
            super::remove(&to)?;
            match from.is_symlink() {
                true => symlink(paths::resolve(&from), &to),
                false => fs::copy(&from, &to).map(drop),
            }
        };
        copy().map_err(|error| {
            io::Error::other(format!("cannot copy {}: {error}", from.display()))
        })?;
        Ok(true)
    }
}
