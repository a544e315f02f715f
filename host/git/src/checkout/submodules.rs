//! Fills a worktree's submodules from those of the user's checkout, and tells whether they have
//! been edited. Nothing is fetched, and no address in `.gitmodules` is used.

use std::fs;
use std::path::{Path, PathBuf};

use agentprism_core::paths;

use super::Checkout;
use super::survey::Index;
use crate::program::{Runner, path};
use crate::repository::Repository;
use crate::status::Status;
use crate::{Result, some_of};

impl Checkout<'_> {
    pub(super) fn fill_submodules(&mut self) -> Result<()> {
        if !self.tree.path.join(".gitmodules").exists() {
            return Ok(());
        }
        let (inside, mut empty) = (self.inside()?, Vec::new());
        fill(&inside, &self.origin.top, &mut empty)?;
        let empty =
            Vec::from_iter(empty.iter().filter_map(|path| path.strip_prefix(&inside.top).ok()));
        self.warnings.extend(some_of(&empty).map(|names| {
            format!(
                "these submodules are empty in a worktree, since {} lacks their commits: {names}",
                self.origin.top.display()
            )
        }));
        Ok(())
    }
}

/// Fills the submodules of `parent` from the user's checkout of it at `users`. Submodules whose
/// commits that checkout lacks are added to `empty`.
fn fill(parent: &Repository, users: &Path, empty: &mut Vec<PathBuf>) -> Result<()> {
    for (name, commit) in Index::read(parent)?.submodules {
        let (folder, source) = (parent.top.join(&name), users.join(&name));
        let git_dir = parent.own_git_dir.join("modules").join(&name);
        // A submodule that a sparse checkout leaves out has no folder, and is skipped.
        if is_empty(&folder) == Some(true) {
            let has_commit = source.join(".git").exists()
                && parent.runner.git.repository(&source)?.find(&commit)?.is_some();
            if !has_commit {
                empty.push(folder);
                continue;
            }
            super::remove(&git_dir)?;
            fs::create_dir_all(git_dir.with_file_name(""))?;
            let options = ["clone", "--quiet", "--shared", "--no-checkout", "--separate-git-dir"];
            let places = [&*git_dir, Path::new("--"), &source, &folder];
            let args: Vec<_> = options.map(Path::new).into_iter().chain(places).collect();
            Runner::new(&parent.runner.git, &parent.own_git_dir).run(&args)?;
        }
        let Some(submodule) = open(parent, &name)? else { continue };
        // This fails, and changes nothing, if it would overwrite an edit.
        if submodule.runner.run(&["checkout", "--quiet", "--detach", &commit]).is_ok() {
            fill(&submodule, &source, empty)?;
        }
    }
    Ok(())
}

/// Whether a submodule's folder holds anything but the files of its commit.
pub(super) fn is_edited(parent: &Repository, name: &Path) -> Result<bool> {
    let Some(submodule) = open(parent, name)? else {
        return Ok(is_empty(&parent.top.join(name)) == Some(false));
    };
    let mut is_any = Status::read(&submodule.runner)?.paths().next().is_some();
    for (name, _) in Index::read(&submodule)?.submodules {
        is_any = is_any || is_edited(&submodule, &name)?;
    }
    Ok(is_any)
}

/// Opens a submodule, but only if its Git folder lies in its parent's, where no confined agent can
/// write.
fn open(parent: &Repository, name: &Path) -> Result<Option<Repository>> {
    let folder = parent.top.join(name);
    let link = folder.join(".git");
    let link = if link.is_file() { fs::read(link)? } else { Vec::new() };
    let Some(named) = link.trim_ascii_end().strip_prefix(b"gitdir: ") else { return Ok(None) };
    let git_dir = paths::resolve(&folder.join(path(named)));
    if !git_dir.starts_with(paths::resolve(&parent.own_git_dir.join("modules"))) {
        return Ok(None);
    }
    let runner = Runner::in_checkout(&parent.runner.git, &folder, &git_dir);
    Repository::new(runner, &git_dir, git_dir.clone(), git_dir.clone()).map(Some)
}

/// Whether a folder is empty. Returns `None` for anything but a folder, a symlink included.
fn is_empty(folder: &Path) -> Option<bool> {
    Some(folder.read_dir().ok().filter(|_| !folder.is_symlink())?.next().is_none())
}
