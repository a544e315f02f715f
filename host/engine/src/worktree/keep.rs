//! Puts what an agent did in its worktree on the worktree's branch.

use agentprism_core::worktree::{Worktree, WorktreeState};
use git2::{Commit, IndexAddOption, Oid, Repository, Signature, StatusOptions};

use super::{GitError, branch_ref, open_worktree, remove_branch, remove_folder, take_turn};

const MOST_NAMED: usize = 5;

/// Returns a warning if files that Git ignores went with an unchanged worktree.
pub fn conclude(tree: &mut Worktree) -> Result<Option<String>, GitError> {
    let repository = open_worktree(tree)?;
    if commit_all(&repository, tree)?.to_string() != tree.base {
        tree.state = WorktreeState::Kept;
        return Ok(None);
    }
    let ignored = ignored_paths(&repository)?;
    let _turn = take_turn(tree)?;
    remove_folder(tree)?;
    remove_branch(tree)?;
    tree.state = WorktreeState::Removed;
    let warning = || {
        format!("\"{}\" changed only files that Git ignores, now removed: {ignored}", tree.label)
    };
    Ok((!ignored.is_empty()).then(warning))
}

/// Returns the branch's new tip. It reaches the old one and the worktree's `HEAD` too, since the
/// agent may have committed, and may have left the branch to do it.
pub fn commit_all(repository: &Repository, tree: &mut Worktree) -> Result<Oid, GitError> {
    let mut index = repository.index()?;
    index.add_all(["*"], IndexAddOption::DEFAULT, None)?;
    index.update_all(["*"], None)?;
    index.write()?;
    let files = repository.find_tree(index.write_tree()?)?;

    let base = repository.find_commit(Oid::from_str(&tree.base)?)?;
    let resolve =
        |name: &str| repository.revparse_single(name).and_then(|found| found.peel_to_commit()).ok();
    let mut parents: Vec<Commit> = Vec::new();
    for commit in [resolve("HEAD"), resolve(&branch_ref(tree))].into_iter().flatten() {
        if !parents.first().map_or(Ok(false), |head| reaches(repository, head.id(), commit.id()))? {
            parents.push(commit);
        }
    }
    let tip = match parents.as_slice() {
        [only] if only.tree_id() == files.id() => only.id(),
        _ => {
            let author = repository
                .signature()
                .or_else(|_| Signature::now("agentprism", "agentprism@localhost"))?;
            let message = format!(
                "{}\n\nCall {} of agentprism run {}.\n",
                tree.label.replace(char::is_control, " "),
                tree.call_index,
                tree.run_id
            );
            repository.commit(
                None,
                &author,
                &author,
                &message,
                &files,
                &parents.iter().collect::<Vec<_>>(),
            )?
        }
    };
    repository.reference(&branch_ref(tree), tip, true, "agentprism: keep a call's work")?;
    // Not `set_head`, which reads the other worktrees and so would need a turn.
    repository.reference_symbolic(
        "HEAD",
        &branch_ref(tree),
        true,
        "agentprism: keep a call's work",
    )?;
    tree.changed_files =
        repository.diff_tree_to_tree(Some(&base.tree()?), Some(&files), None)?.deltas().len();
    Ok(tip)
}

pub fn reaches(repository: &Repository, from: Oid, to: Oid) -> Result<bool, git2::Error> {
    Ok(from == to || repository.graph_descendant_of(from, to)?)
}

fn ignored_paths(repository: &Repository) -> Result<String, GitError> {
    let statuses = repository.statuses(Some(StatusOptions::new().include_ignored(true)))?;
    let ignored = statuses.iter().filter(|entry| entry.status().is_ignored()).take(MOST_NAMED);
    let paths: Vec<_> =
        ignored.map(|entry| String::from_utf8_lossy(entry.path_bytes()).into_owned()).collect();
    Ok(paths.join(", "))
}
