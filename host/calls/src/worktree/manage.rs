//! Shows and removes the worktrees that runs have left. These block.

use std::path::Path;

use agentprism_core::worktree::{Worktree, WorktreeState};
use git2::{BranchType, DiffFormat, DiffOptions, Oid, Repository};

use super::keep::{reaches, strays};
use super::snapshot::{self, ignored_paths, some_of};
use super::{
    BRANCH_PREFIX, GitError, admin_dir, branch_ref, open, open_worktree, remove_branch,
    remove_folder, take_turn,
};
use agentprism_core::paths::rebase;

pub enum Pruning {
    /// The worktree's state says what is left of it.
    Done { ignored_files: Option<String> },
    /// Nothing was touched, for this reason.
    Held(String),
}

fn has_folder(tree: &Worktree) -> bool {
    tree.path.is_dir() && admin_dir(tree).is_dir()
}

/// Brings the state up to date with what a person has removed by hand.
pub fn refresh(tree: &mut Worktree) {
    let Ok(repository) = open(&tree.git_dir) else { return };
    if tree.state == WorktreeState::Kept && !tree.path.exists() && moved_to(tree).is_none() {
        tree.state = WorktreeState::BranchOnly;
    }
    if tree.state == WorktreeState::BranchOnly
        && repository.find_reference(&branch_ref(tree)).is_err()
    {
        tree.state = WorktreeState::Removed;
    }
}

/// Updates the record of a worktree that has moved with its project, and the two files by which
/// Git links it to its repository. Returns whether it had moved.
pub fn follow_move(tree: &mut Worktree, from: &Path, to: &Path) -> Result<bool, GitError> {
    // A project may be a subfolder of the repository, which has then moved as a whole.
    let depth = from.strip_prefix(tree.origin()).map_or(0, |inside| inside.components().count());
    let (Some(from), Some(to)) = (from.ancestors().nth(depth), to.ancestors().nth(depth)) else {
        return Ok(false);
    };
    let path = rebase(&tree.path, from, to);
    if tree.git_dir.exists() || path == tree.path {
        return Ok(false);
    }
    (tree.path, tree.git_dir) = (path, rebase(&tree.git_dir, from, to));
    if has_folder(tree) {
        let (link, admin) = (tree.path.join(".git"), admin_dir(tree));
        std::fs::write(admin.join("gitdir"), format!("{}\n", link.display()))?;
        std::fs::write(admin.join("commondir"), "../..\n")?;
        // An agent may have put a link to some other file there.
        std::fs::remove_file(&link)?;
        std::fs::write(link, format!("gitdir: {}\n", admin.display()))?;
    }
    Ok(true)
}

/// A patch from the base to the folder as it is now, or to the branch if the folder is gone.
pub fn diff(tree: &Worktree) -> Result<Vec<u8>, GitError> {
    let repository = if has_folder(tree) { open_worktree(tree)? } else { open(&tree.git_dir)? };
    let base = repository.find_commit(Oid::from_str(&tree.base)?)?.tree()?;
    let mut options = DiffOptions::new();
    options.show_binary(true).old_prefix("a/").new_prefix("b/");
    let diff = if has_folder(tree) {
        let index = snapshot::take(&repository, tree)?.index;
        repository.diff_tree_to_index(Some(&base), Some(&index), Some(&mut options))?
    } else {
        let tip = repository.find_reference(&branch_ref(tree))?.peel_to_tree()?;
        repository.diff_tree_to_tree(Some(&base), Some(&tip), Some(&mut options))?
    };
    let mut patch = Vec::new();
    diff.print(DiffFormat::Patch, |_, _, line| {
        if matches!(line.origin(), '+' | '-' | ' ') {
            patch.push(line.origin() as u8);
        }
        patch.extend(line.content());
        true
    })?;
    Ok(patch)
}

/// Removes the folder if all in it is on the branch, and then the branch if it is merged. With
/// `force`, it removes both whatever they hold.
pub fn prune(tree: &mut Worktree, force: bool) -> Result<Pruning, GitError> {
    let held = |reason: String| Ok(Pruning::Held(reason));
    if admin_dir(tree).join("locked").exists() {
        return held("it is locked. See git worktree unlock".to_owned());
    }
    if let Some(path) = moved_to(tree) {
        return held(format!("it was moved to {path}. See git worktree remove"));
    }
    if !tree.git_dir.exists() {
        if !force {
            return held(format!("{} is not there. --force forgets it", tree.git_dir.display()));
        }
        remove_folder(tree)?;
        tree.state = WorktreeState::Removed;
        return Ok(Pruning::Done { ignored_files: None });
    }
    let mut ignored_files = None;
    if tree.path.is_dir() && !force {
        match open_worktree(tree).and_then(|inside| check_committed(&inside, tree)) {
            Ok(ignored) => ignored_files = ignored,
            Err(error) => {
                return held(format!("{error}. See {}, or use --force", tree.path.display()));
            }
        }
    }
    let _turn = take_turn(tree)?;
    remove_folder(tree)?;
    tree.state = WorktreeState::BranchOnly;
    if force || is_merged(&open(&tree.git_dir)?, tree)? {
        remove_branch(tree)?;
        tree.state = WorktreeState::Removed;
    }
    Ok(Pruning::Done { ignored_files })
}

fn moved_to(tree: &Worktree) -> Option<String> {
    let link = std::fs::read_to_string(admin_dir(tree).join("gitdir")).ok()?;
    let folder = Path::new(link.trim_end()).parent()?;
    (!tree.path.exists() && folder.exists()).then(|| folder.display().to_string())
}

/// Returns the ignored files, which are all that the folder holds beyond its commits.
fn check_committed(repository: &Repository, tree: &Worktree) -> Result<Option<String>, GitError> {
    let unusable = |what: String| Err(GitError::Unusable(what));
    snapshot::check_settled(repository)?;
    if repository.head_detached()? {
        return unusable("it is on no branch".to_owned());
    }
    let mut snapshot = snapshot::take(repository, tree)?;
    let Ok(head) = repository.head() else { return unusable("its branch is gone".to_owned()) };
    if tree.state == WorktreeState::Open {
        snapshot.left_out.extend(strays(repository, tree, head.peel_to_commit()?.id())?);
    }
    if let Some(left_out) = some_of(&snapshot.left_out) {
        return unusable(format!("its branch lacks {left_out}"));
    }
    if snapshot.index.write_tree()? != head.peel_to_tree()?.id() {
        return unusable("it has changes that are not committed".to_owned());
    }
    ignored_paths(repository)
}

/// Whether `HEAD`, or a branch that is not one of ours, reaches it.
fn is_merged(repository: &Repository, tree: &Worktree) -> Result<bool, GitError> {
    let Ok(tip) = repository.refname_to_id(&branch_ref(tree)) else { return Ok(true) };
    let head = repository.head()?;
    if head.name_bytes() == branch_ref(tree).as_bytes() {
        return Ok(false);
    }
    let mut others = vec![Oid::from_str(&tree.base)?, head.peel_to_commit()?.id()];
    for (branch, _) in repository.branches(Some(BranchType::Local))?.flatten() {
        if !branch.name_bytes()?.starts_with(BRANCH_PREFIX.as_bytes()) {
            others.extend(branch.get().target());
        }
    }
    Ok(others.into_iter().any(|other| reaches(repository, other, tip).unwrap_or(false)))
}
