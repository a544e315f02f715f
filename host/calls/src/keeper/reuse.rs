//! Puts the commits of reused calls into the current run's worktrees.
//!
//! An earlier run's worktree is never changed. A run that reuses a session's results may keep
//! listing that worktree, but makes its own copy as soon as the script is given the worktree or a
//! call works in it.

use agentprism_core::agent::CallError;
use agentprism_core::tool::ToolCall;
use agentprism_core::worktree::{Worktree, WorktreeKind, WorktreeState};
use agentprism_git::{Checkout, GitError, Repository};
use serde_json::json;

use super::{Keeper, failed_to};
use crate::access::TreeRef;

const BRING: &str = "bring back the work of a reused call";

/// A call whose result is reused.
pub struct Reused<'a> {
    /// The call's worktree, with the commit that the call left.
    pub tree: TreeRef,
    /// The id of the worktree that the call originally ran in.
    pub ran_in: &'a str,
    /// Whether the call gives the worktree to the script.
    pub is_held: bool,
    /// The call's tool, if it left files that Git ignores. No commit holds those, so the tool may
    /// have to run again.
    pub owed: Option<&'a ToolCall>,
}

impl Keeper {
    pub async fn bring(
        &self,
        reused: Reused<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Worktree, CallError> {
        let Reused { tree: at, ran_in, is_held, owed } = reused;
        let (mut tree, _lock) =
            if is_held { self.own(&at).await? } else { self.locked(&at).await? };
        let Some(tip) = at.tip.filter(|_| self.owns(&tree) && !self.is_rehearsal()) else {
            return Ok(tree);
        };
        let ran_here = tree.id == ran_in;
        let owed =
            owed.filter(|_| !ran_here).map(|call| json!([call.name, call.input]).to_string());
        let brought = self.with_checkout(&mut tree, (None, warnings), move |checkout| {
            // In a new attempt the folder is usually ahead of `tip`, and may hold the edits of an
            // unfinished call. So it is moved only if it is committed and not ahead.
            let is_behind = || checkout.origin.reaches(&tip, checkout.tree.commit());
            if ran_here
                && !(checkout.tree.state == WorktreeState::Kept
                    && checkout.has_folder()
                    && is_behind()?)
            {
                return Ok(());
            }
            if is_held {
                checkout.tree.hold();
            }
            put_at(checkout, &tip, false)?;
            let mut all = checkout.owed();
            all.extend(owed.filter(|command| !all.contains(command)));
            checkout.set_owed(&all)
        });
        brought.await.map_err(|error| failed_to(BRING, error))?;
        Ok(tree)
    }

    /// Whether the worktree is at the commit `at.tip` but has since been edited outside any call,
    /// for example by a person. An earlier result would not reflect those edits, and moving to its
    /// commit would undo them.
    pub async fn is_disturbed(&self, at: &TreeRef) -> bool {
        let Ok((tree, _lock)) = self.locked(at).await else { return false };
        let is_there = self.owns(&tree)
            && at.tip.as_deref() == Some(tree.commit())
            && tree.state == WorktreeState::Kept;
        let look = move |keeper: &Self| {
            let git = &keeper.worktrees.git;
            let on_branch = Repository::of(git, &tree)?.branch_tip(&tree)?;
            Ok::<_, GitError>(
                on_branch.is_some_and(|tip| tip != tree.commit())
                    || !git.uncommitted(&tree)?.is_empty(),
            )
        };
        is_there && self.blocking(look).await.unwrap_or(true)
    }

    /// Makes sure, once a run has completed, that a worktree's branch holds exactly the work that
    /// the script was told about. Returns the worktree's record if it has changed.
    pub async fn deliver(
        &self,
        at: &TreeRef,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Worktree>, CallError> {
        let Some(tip) = at.tip.clone().filter(|_| !self.is_rehearsal()) else { return Ok(None) };
        let (found, lock) = self.locked(at).await?;
        let wanted = tip.clone();
        let is_in_place = self.blocking(move |keeper| {
            let repository = Repository::of(&keeper.worktrees.git, &found)?;
            Ok(match repository.branch_tip(&found)? {
                // A person may have added commits to the branch, and those stay.
                Some(now) if found.tip.as_ref().is_none_or(|left| *left == wanted) => {
                    repository.reaches(&now, &wanted)? || keeper.owns(&found)
                }
                Some(_) => false,
                None => wanted == found.base || repository.is_merged(&wanted)?,
            })
        });
        if is_in_place.await.map_err(|error| failed_to(BRING, error))? {
            return Ok(None);
        }
        drop(lock);
        let (mut tree, _lock) = self.own(at).await?;
        let brought = self.with_checkout(&mut tree, (None, warnings), move |checkout| {
            put_at(checkout, &tip, true)?;
            let is_unused =
                checkout.tree.kind == WorktreeKind::Session && tip == checkout.tree.base;
            if is_unused { checkout.remove(true) } else { Ok(()) }
        });
        brought.await.map_err(|error| failed_to(BRING, error))?;
        Ok(Some(tree))
    }
}

fn put_at(checkout: &mut Checkout, tip: &str, keeps_tip: bool) -> Result<(), GitError> {
    checkout.restore()?;
    if checkout.tree.commit() != tip {
        checkout.move_to(tip, keeps_tip)?;
    }
    checkout.note_kept()?;
    checkout.save()
}
