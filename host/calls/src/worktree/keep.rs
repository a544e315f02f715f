//! Puts what an agent did in its worktree on the worktree's branch.
//!
//! When in doubt it changes nothing, and the folder stays for a person to look at.

use agentprism_core::worktree::{Worktree, WorktreeState};
use git2::{Oid, Repository, Signature};

use super::snapshot::{self, Snapshot, ignored_paths, some_of};
use super::{GitError, branch_ref, open_worktree, remove_branch, remove_folder, take_turn};

const REFLOG_MESSAGE: &str = "agentprism: keep a call's work";

/// Returns a warning if the branch does not hold all that the agent did.
pub fn conclude(tree: &mut Worktree, is_final: bool) -> Result<Option<String>, GitError> {
    let repository = open_worktree(tree)?;
    snapshot::check_settled(&repository)?;
    let Snapshot { mut index, mut left_out } = snapshot::take(&repository, tree)?;
    let tip = commit(&repository, tree, index.write_tree()?)?;
    tree.tip = Some(tip.to_string());
    if let Err(error) = index.write() {
        left_out.push(format!("its index ({})", error.message()));
    }
    let is_changed = tip.to_string() != tree.base;
    if !is_changed {
        left_out.extend(strays(&repository, tree, tip)?);
    }

    let (label, path) = (&tree.label, tree.path.display());
    if let Some(left_out) = some_of(&left_out) {
        tree.state = WorktreeState::Open;
        return Ok(Some(format!(
            "\"{label}\" left work in {path} that is not on its branch: {left_out}"
        )));
    }
    if is_changed || !is_final {
        tree.state = if is_changed { WorktreeState::Kept } else { WorktreeState::Open };
        return Ok(None);
    }
    if let Some(ignored) = ignored_paths(&repository)? {
        tree.state = WorktreeState::Open;
        return Ok(Some(format!(
            "\"{label}\" made only files that Git ignores, which stay in {path}: {ignored}"
        )));
    }
    let _turn = take_turn(tree)?;
    remove_folder(tree)?;
    remove_branch(tree)?;
    tree.state = WorktreeState::Removed;
    Ok(None)
}

/// Returns the branch's new tip. The agent may have committed, on a branch of its own too, as long
/// as that only adds to ours.
fn commit(repository: &Repository, tree: &mut Worktree, files: Oid) -> Result<Oid, GitError> {
    let (branch, files) = (branch_ref(tree), repository.find_tree(files)?);
    let base = repository.find_commit(Oid::from_str(&tree.base)?)?;
    let head = repository.head()?.peel_to_commit()?;
    if !reaches(repository, head.id(), repository.refname_to_id(&branch).unwrap_or(base.id()))? {
        return Err(GitError::Unusable(format!("the agent left its branch for {:.12}", head.id())));
    }
    let tip = if head.tree_id() == files.id() {
        head.id()
    } else {
        let author = repository
            .signature()
            .or_else(|_| Signature::now("agentprism", "agentprism@localhost"))?;
        let label = tree.label.replace(char::is_control, " ");
        let message =
            format!("{label}\n\nCall {} of agentprism run {}.\n", tree.call_index, tree.run_id);
        repository.commit(None, &author, &author, &message, &files, &[&head])?
    };
    repository.reference(&branch, tip, true, REFLOG_MESSAGE)?;
    // Not `set_head`, which reads the other worktrees and so would need a turn.
    repository.reference_symbolic("HEAD", &branch, true, REFLOG_MESSAGE)?;
    tree.changed_files =
        repository.diff_tree_to_tree(Some(&base.tree()?), Some(&files), None)?.deltas().len();
    Ok(tip)
}

/// Work that the agent committed or stashed and then stepped away from.
pub fn strays(repository: &Repository, tree: &Worktree, tip: Oid) -> Result<Vec<String>, GitError> {
    let mut found = Vec::new();
    for entry in repository.reflog("HEAD")?.iter() {
        let is_commit = entry.message_bytes().is_some_and(|text| text.starts_with(b"commit"));
        if is_commit && !reaches(repository, tip, entry.id_new())? {
            found.push(format!("commit {:.12}", entry.id_new()));
        }
    }
    // Opening a reflog that is not there would make one.
    if repository.find_reference("refs/stash").is_ok() {
        for entry in repository.reflog("refs/stash")?.iter() {
            let message = String::from_utf8_lossy(entry.message_bytes().unwrap_or_default());
            if message.contains(&format!("{}:", tree.branch)) {
                found.push(format!("stash {:.12}", entry.id_new()));
            }
        }
    }
    Ok(found)
}

pub fn reaches(repository: &Repository, from: Oid, to: Oid) -> Result<bool, git2::Error> {
    Ok(from == to || repository.graph_descendant_of(from, to)?)
}
