//! The worktrees that an outcome lists, and the command that merges its result.

use std::collections::HashSet;
use std::path::Path;

use agentprism_core::call::{CallKind, CallState};
use agentprism_core::run::RunStatus;
use agentprism_core::worktree::{Worktree, WorktreeKind, WorktreeState};
use agentprism_store::{CallRecord, Reader, RunRecord, StoreError};

/// Returns the worktrees that a run's outcome lists. An earlier run's worktree is left out once
/// this run has its own copy.
pub fn listed(reader: &Reader, run: &RunRecord) -> Result<Vec<Worktree>, StoreError> {
    let mut trees = reader.run_worktrees(run)?;
    let own = trees.iter().filter(|tree| tree.run_id == run.id);
    let copied: HashSet<_> = own.map(|tree| tree.family().to_owned()).collect();
    trees.retain(|tree| {
        tree.state != WorktreeState::Removed
            && (tree.run_id == run.id || !copied.contains(tree.family()))
    });
    Ok(trees)
}

/// Builds the command that merges the work of a completed run. It takes the first of these that
/// exists: the last merge whose branch the script returned, the last merge, the only branch that
/// the script returned, or all branches whose last agent call did not fail.
pub fn merge_command(
    reader: &Reader,
    run: &RunRecord,
    calls: &[CallRecord],
    trees: &[Worktree],
) -> Result<Option<String>, StoreError> {
    if run.status != RunStatus::Completed
        || run.mock
        || trees.is_empty()
        || reader.baseline_of(run)?.is_some()
    {
        return Ok(None);
    }
    let of_attempt: HashSet<_> =
        calls.iter().filter_map(|call| call.plan.worktree.as_ref()).collect();
    // Leave out worktrees with a call that the script did not wait for, since it may have left a
    // file half written.
    let unfinished = calls.iter().filter(|call| call.state == CallState::Unfinished);
    let cut_short: HashSet<_> = unfinished.filter_map(|call| call.plan.worktree.as_ref()).collect();
    let trees: Vec<_> = trees.iter().filter(|tree| of_attempt.contains(&tree.id)).collect();
    let result = reader.result_json(run)?;
    let result = result.as_ref().map_or("", |json| json.get());
    let returned: Vec<_> =
        trees.iter().copied().filter(|tree| result.contains(&tree.branch)).collect();
    let ended_well = |tree: &&Worktree| {
        let is_in_it = |call: &&CallRecord| {
            call.info.kind == CallKind::Agent && call.plan.worktree.as_ref() == Some(&tree.id)
        };
        calls.iter().rfind(is_in_it).is_none_or(|call| call.state != CallState::Failed)
    };
    let finished: Vec<_> = trees.iter().copied().filter(ended_well).collect();
    let last_merge =
        |among: &[&Worktree]| among.iter().rposition(|tree| tree.kind == WorktreeKind::Merge);
    let chosen = match (last_merge(&returned), last_merge(&trees)) {
        (Some(place), _) => &returned[place..=place],
        (None, None) if returned.len() == 1 => &returned,
        (None, Some(place)) => &trees[place..=place],
        (None, None) => &finished,
    };
    // A worktree with no changes of its own still has work if the worktree that it started from
    // does.
    let has_work = |tree: &&&Worktree| {
        trees
            .iter()
            .any(|it| it.changed_files > 0 && (it.id == tree.id || it.commit() == tree.base))
    };
    let chosen: Vec<_> =
        chosen.iter().filter(has_work).filter(|tree| !cut_short.contains(&tree.id)).collect();
    let is_whole =
        |tree: &&&Worktree| tree.state != WorktreeState::Open && tree.git_dir == chosen[0].git_dir;
    let Some(first) = chosen.first().filter(|_| chosen.iter().all(is_whole)) else {
        return Ok(None);
    };
    let origin = first.origin().to_string_lossy();
    match chosen[..] {
        [Worktree { snapshot: Some(snapshot), branch, .. }] => {
            return Ok(apply_command(&origin, snapshot, branch));
        }
        // Their patches may overlap, and only `merge()` can combine them.
        _ if chosen.iter().any(|tree| tree.snapshot.is_some()) => return Ok(None),
        _ => {}
    }
    let place =
        if Path::new(&run.project_dir).starts_with(&*origin) { &[][..] } else { &["-C", &origin] };
    let words = [&["git"], place, &["merge"]].concat();
    Ok(shlex::try_join(words.into_iter().chain(chosen.iter().map(|tree| &*tree.branch))).ok())
}

/// Builds the command that applies a branch's changes since `snapshot` to the user's files.
///
/// `git merge` is wrong for such a branch. Git refuses it while the user's changes are uncommitted.
/// Once they are committed, it silently drops a fix that undoes one of them.
fn apply_command(top: &str, snapshot: &str, branch: &str) -> Option<String> {
    // In a subfolder, `git apply` would skip the files outside it.
    let git = shlex::try_join(["git", "-C", top]).ok()?;
    let branch = shlex::try_quote(branch).ok()?;
    Some(format!("{git} diff-tree --binary {snapshot:.12} {branch} | {git} apply"))
}
