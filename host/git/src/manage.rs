//! Shows and removes the worktrees that runs have left.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agentprism_core::paths::{self, rebase};
use agentprism_core::worktree::{PendingStep, Worktree, WorktreeKind, WorktreeState};
use walkdir::WalkDir;

use crate::checkout::{Checkout, Survey, aside_refs, branch_ref, is_whole, remove_folder};
use crate::program::{Git, line};
use crate::repository::{Repository, if_moved};
use crate::{BRANCH_PREFIX, GitError, Result, Worktrees, some_of};

pub enum Pruning {
    /// The folder was removed. The worktree's `state` says whether its branch is left.
    Done { ignored_files: Option<String> },
    /// Nothing was touched, for this reason.
    Held(String),
}

impl Git {
    /// Brings the state up to date with what a person has removed by hand.
    pub fn refresh(&self, tree: &mut Worktree) {
        if !tree.git_dir.exists() || tree.pending.is_some() {
            return;
        }
        if tree.state == WorktreeState::Kept && !tree.path.exists() && moved_to(tree).is_none() {
            tree.state = WorktreeState::BranchOnly;
        }
        let branch = || Repository::of(self, tree)?.branch_tip(tree);
        if tree.state == WorktreeState::BranchOnly && matches!(branch(), Ok(None)) {
            tree.state = WorktreeState::Removed;
        }
    }

    /// The edits in a worktree's folder that its branch lacks.
    pub fn uncommitted(&self, tree: &Worktree) -> Result<Vec<String>> {
        if !is_whole(tree) || tree.pending == Some(PendingStep::Move) {
            return Ok(Vec::new());
        }
        let (inside, origin) = (Repository::inside(self, tree)?, Repository::of(self, tree)?);
        let Survey { status, left_out, .. } = Survey::take(tree, &inside, &origin)?;
        let mut names: Vec<_> = status.paths().map(|path| path.display().to_string()).collect();
        if let Some((head, tip)) = status.head.zip(origin.branch_tip(tree)?)
            && !origin.reaches(&tip, &head)?
        {
            names.push(format!("commit {head:.12} (on another branch)"));
        }
        Ok([names, left_out].concat())
    }
}

/// The bytes that a worktree's folder takes on disk.
pub fn size(tree: &Worktree) -> u64 {
    let files = WalkDir::new(&tree.path).into_iter().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum()
}

impl Repository {
    /// What `commit` would bring to the user's files, as a patch that `git apply` takes.
    pub fn incoming(&self, commit: &str) -> Result<Vec<u8>> {
        self.runner.run(&["diff-tree", "--patch", "--binary", &self.shared_with(commit)?, commit])
    }

    /// The newest part of `commit`'s history that the user has too: the snapshot of their
    /// uncommitted changes, or else the point where it branched off from `HEAD`.
    pub fn shared_with(&self, commit: &str) -> Result<String> {
        match self.unmerged_snapshot(commit)? {
            Some(snapshot) => Ok(snapshot),
            None => self.common_base(&[self.resolve("HEAD")?, commit.to_owned()]),
        }
    }

    /// Whether `HEAD`, or a branch that is not one of ours, reaches the commit.
    pub fn is_merged(&self, commit: &str) -> Result<bool> {
        let args = ["for-each-ref", "--format=%(refname)", "--contains", commit, "refs/heads"];
        let ours = format!("refs/heads/{BRANCH_PREFIX}");
        if self.runner.line(&args)?.lines().any(|name| !name.starts_with(&ours)) {
            return Ok(true);
        }
        let is_detached = !self.runner.ask(&["symbolic-ref", "--quiet", "HEAD"], b"")?.0;
        Ok(is_detached && self.reaches("HEAD", commit)?)
    }
}

/// Updates the record of a worktree whose project has moved, and the two files by which Git links
/// it to its repository. Returns whether it had moved.
pub fn follow_move(tree: &mut Worktree, from: &Path, to: &Path) -> Result<bool> {
    // A project may be a subfolder of the repository, which has then moved as a whole.
    let depth = from.strip_prefix(tree.origin()).map_or(0, |inside| inside.components().count());
    let (Some(from), Some(to)) = (from.ancestors().nth(depth), to.ancestors().nth(depth)) else {
        return Ok(false);
    };
    let is_in_place = tree.origin().exists() && tree.git_dir.exists();
    if from == to || is_in_place || !tree.origin().starts_with(from) {
        return Ok(false);
    }
    (tree.path, tree.git_dir) = (rebase(&tree.path, from, to), rebase(&tree.git_dir, from, to));
    tree.origin = tree.origin.as_ref().map(|origin| rebase(origin, from, to));
    if is_whole(tree) {
        let (link, admin) = (tree.path.join(".git"), tree.admin_dir());
        fs::write(admin.join("gitdir"), format!("{}\n", link.display()))?;
        fs::write(admin.join("commondir"), "../..\n")?;
        // Remove `.git` before writing it, since an agent may have made it a symlink to another
        // file.
        fs::remove_file(&link)?;
        fs::write(link, format!("gitdir: {}\n", admin.display()))?;
    }
    Ok(true)
}

impl Worktrees {
    /// Removes the folder if all of its work is on the branch, and then the branch if it is merged.
    /// With `force`, both are removed whatever they hold.
    pub fn prune(
        &self,
        tree: &mut Worktree,
        force: bool,
        save: &dyn Fn(&Worktree) -> Result<()>,
    ) -> Result<Pruning> {
        let held = |reason: String| Ok(Pruning::Held(reason));
        if tree.admin_dir().join("locked").exists() && tree.pending != Some(PendingStep::Make) {
            return held("it is locked. See git worktree unlock".to_owned());
        }
        if let Some(path) = moved_to(tree) {
            return held(format!("it was moved to {}. See git worktree remove", path.display()));
        }
        if let Some(inner) = nested_in(tree) {
            return held(format!("another worktree lies inside it: {}", inner.display()));
        }
        if !tree.git_dir.exists() {
            if !force {
                return held(format!(
                    "{} is not there. {}. Otherwise --force forgets it",
                    tree.git_dir.display(),
                    if_moved(tree)
                ));
            }
            remove_folder(tree)?;
            tree.state = WorktreeState::Removed;
            return save(tree).map(|()| Pruning::Done { ignored_files: None });
        }
        let (mut warnings, mut ignored_files) = (Vec::new(), None);
        let mut checkout = Checkout::lock(self, tree, &mut warnings, save)?;
        let is_leftover =
            matches!(checkout.tree.pending, Some(PendingStep::Make | PendingStep::Remove));
        if checkout.tree.path.is_dir() && !is_leftover && !force {
            match self.check_committed(&mut checkout) {
                Ok(ignored) => ignored_files = ignored,
                Err(error) => {
                    return held(format!(
                        "{error}. See {}, or use --force",
                        checkout.tree.path.display()
                    ));
                }
            }
        }
        let (origin, tree) = (checkout.origin.clone(), &mut *checkout.tree);
        tree.has_lost_edits |= force && !is_leftover && tree.state == WorktreeState::Open;
        let is_spare = match origin.branch_tip(tree)? {
            _ if is_checked_out_elsewhere(&origin, tree)? => false,
            Some(tip) if !force => tip == tree.base || origin.is_merged(&tip)?,
            _ => true,
        };
        if force {
            let args = ["for-each-ref", "--format=delete %(refname)", &aside_refs(tree)];
            origin.runner.feed(&["update-ref", "--stdin"], &origin.runner.run(&args)?)?;
        }
        checkout.remove(is_spare)?;
        Ok(Pruning::Done { ignored_files })
    }

    /// Fails if the folder holds work that is not committed. Otherwise it names the ignored files
    /// that calls made, which will be lost with the folder.
    fn check_committed(&self, checkout: &mut Checkout) -> Result<Option<String>> {
        if checkout.tree.pending == Some(PendingStep::Move) {
            checkout.restore()?;
        }
        let unusable = |what: String| Err(GitError::Failed(what));
        let inside = Repository::inside(&self.git, checkout.tree)?;
        let Survey { status, mut left_out, unsettled, .. } =
            Survey::take(checkout.tree, &inside, &checkout.origin)?;
        if let Some(reason) = unsettled {
            return unusable(reason.to_owned());
        }
        if status.branch == "(detached)" {
            return unusable("it is on no branch".to_owned());
        }
        let Some(head) = &status.head else { return unusable("its branch is gone".to_owned()) };
        left_out.extend(checkout.strays(head)?);
        if checkout.tree.kind == WorktreeKind::Merge
            && checkout.origin.is_unresolved(&checkout.tree.base, head)?
        {
            return unusable("its merge has a conflict that is not resolved yet".to_owned());
        }
        if let Some(left_out) = some_of(&left_out) {
            return unusable(format!("its branch lacks {left_out}"));
        }
        if let Some(names) = some_of(&Vec::from_iter(status.paths())) {
            return unusable(format!("it has changes that are not committed: {names}"));
        }
        Ok(some_of(&Vec::from_iter(status.ignored)))
    }
}

/// The folder that Git has on record for the worktree whose Git folder this is.
fn folder_of(admin: &Path) -> Option<PathBuf> {
    let link = fs::read_to_string(admin.join("gitdir")).ok()?;
    Some(paths::resolve(admin.join(link.trim_end()).parent()?))
}

fn moved_to(tree: &Worktree) -> Option<PathBuf> {
    folder_of(&tree.admin_dir()).filter(|folder| !tree.path.exists() && folder.exists())
}

/// Finds another worktree inside this one. Store format 1 could nest them, in an ignored folder.
fn nested_in(tree: &Worktree) -> Option<PathBuf> {
    let (all, own) = (tree.git_dir.join("worktrees").read_dir().ok()?, paths::resolve(&tree.path));
    let mut folders = all.flatten().filter_map(|admin| folder_of(&admin.path()));
    folders.find(|folder| *folder != own && folder.starts_with(&own) && folder.exists())
}

/// Deleting a branch that the user is on would leave their checkout with no commit.
fn is_checked_out_elsewhere(origin: &Repository, tree: &Worktree) -> Result<bool> {
    let args = ["for-each-ref", "--format=%(worktreepath)", &branch_ref(tree)];
    let folder = line(&origin.runner.run(&args)?);
    Ok(!folder.is_empty() && paths::resolve(folder.as_ref()) != paths::resolve(&tree.path))
}
