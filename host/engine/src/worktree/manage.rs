//! Shows and removes the worktrees that runs have left. These block.

use agentprism_core::worktree::{Worktree, WorktreeState};
use git2::{DiffFormat, DiffOptions, Oid, Repository};

use super::keep::{commit_all, reaches};
use super::{
    GitError, admin_dir, branch_ref, open, open_worktree, remove_branch, remove_folder, take_turn,
};

fn has_folder(tree: &Worktree) -> bool {
    tree.path.is_dir() && admin_dir(tree).is_dir()
}

/// A patch from the base to the folder as it is now, or to the branch if the folder is gone.
pub fn diff(tree: &Worktree) -> Result<Vec<u8>, GitError> {
    let repository = if has_folder(tree) { open_worktree(tree)? } else { open(&tree.git_dir)? };
    let base = repository.find_commit(Oid::from_str(&tree.base)?)?.tree()?;
    let mut options = DiffOptions::new();
    options
        .include_untracked(true)
        .recurse_untracked_dirs(true)
        .show_untracked_content(true)
        .show_binary(true);
    let diff = if has_folder(tree) {
        repository.diff_tree_to_workdir_with_index(Some(&base), Some(&mut options))?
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

/// Removes the folder, after committing what is in it, and the branch if it is merged. With
/// `force`, it removes both whatever they hold.
pub fn prune(tree: &mut Worktree, force: bool) -> Result<(), GitError> {
    if !tree.git_dir.exists() && (force || !tree.path.exists()) {
        remove_folder(tree)?;
        tree.state = WorktreeState::Removed;
        return Ok(());
    }
    if tree.path.is_dir() && !force {
        commit_all(&open_worktree(tree)?, tree)?;
    }
    let _turn = take_turn(tree)?;
    remove_folder(tree)?;
    tree.state = WorktreeState::BranchOnly;
    if force || is_merged(&open(&tree.git_dir)?, tree)? {
        remove_branch(tree)?;
        tree.state = WorktreeState::Removed;
    }
    Ok(())
}

fn is_merged(repository: &Repository, tree: &Worktree) -> Result<bool, GitError> {
    let Ok(tip) = repository.refname_to_id(&branch_ref(tree)) else { return Ok(true) };
    let head = repository.head()?;
    let is_checked_out = head.name_bytes() == branch_ref(tree).as_bytes();
    Ok(!is_checked_out
        && (tip.to_string() == tree.base || reaches(repository, head.peel_to_commit()?.id(), tip)?))
}
