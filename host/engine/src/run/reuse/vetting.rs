//! Finds out whether the work that earlier calls left in their worktrees can still be had.

use std::collections::{HashMap, HashSet};

use agentprism_core::call::{CallKind, CallState};
use agentprism_core::worktree::{Leftover, Worktree, WorktreeKind, WorktreeState};
use agentprism_git::{Git, Repository};
use agentprism_store::Candidate;

use crate::places::Places;

#[derive(Default)]
pub struct Vetted {
    /// The `seq` of each candidate whose result refers to work that no longer exists.
    pub gone: HashSet<usize>,
    /// The family of each worktree, by its id.
    pub families: HashMap<String, String>,
}

/// Checks the candidates by running Git. It also fills in the tips of calls from store format 1,
/// which only their branches record.
pub fn vet(
    candidates: &mut [Candidate],
    trees: &[Worktree],
    (git, places): (&Git, &Places),
    is_retry: bool,
) -> Vetted {
    let families = trees.iter().map(|tree| (tree.id.clone(), tree.family().to_owned())).collect();
    let trees: HashMap<_, _> = trees.iter().map(|tree| (&tree.id, tree)).collect();
    let (mut gone, mut by_repository) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
    for old in candidates.iter_mut().filter(|old| old.state == CallState::Done) {
        let Some(id) = &old.plan.worktree else { continue };
        // A worktree that belongs to another clone of the project counts as gone.
        match trees.get(id).filter(|tree| places.current_path(tree.origin()) == tree.origin()) {
            Some(tree) => by_repository.entry(&tree.git_dir).or_default().push((old, *tree)),
            None => drop(gone.insert(old.seq)),
        }
    }
    for mut calls in by_repository.into_values() {
        let repository = Repository::of(git, calls[0].1).ok();
        for (old, tree) in calls.iter_mut().filter(|(old, _)| old.plan.tip.is_none()) {
            let is_empty = tree.state == WorktreeState::Removed && tree.changed_files == 0;
            let on_branch = repository.as_ref().and_then(|it| it.branch_tip(tree).ok()?);
            old.plan.tip = on_branch.or(is_empty.then(|| tree.base.clone()));
        }
        let tips: Vec<_> = calls.iter().filter_map(|(old, _)| old.plan.tip.as_deref()).collect();
        let missing = repository.and_then(|it| it.missing(&tips).ok()).unwrap_or(tips);
        for (old, tree) in &calls {
            let has_commit = match old.plan.tip.as_deref() {
                Some(tip) => tip == tree.base || !missing.contains(&tip),
                // A missing branch may have been merged, so a retry still accepts the result.
                None => is_retry,
            };
            // Uncommitted edits exist only in the original folder. Another run may list that
            // folder, but cannot give it to its script as a worktree.
            let has_folder = tree.path.exists() && (is_retry || tree.kind == WorktreeKind::Session);
            let has_rest = old.plan.leftover != Some(Leftover::Uncommitted)
                || has_folder && old.kind == CallKind::Agent;
            gone.extend((!has_commit || !has_rest).then_some(old.seq));
        }
    }
    Vetted { gone, families }
}
