//! A turn's stay in its session's worktree.
//!
//! The worktree is on record before it exists, and the turn's edits are on its branch before the
//! outcome is given. Each step can be repeated after a kill.

use agentprism_core::agent::CallError;
use agentprism_core::worktree::{Worktree, WorktreeState};
use agentprism_store::StoreError;
use tokio::sync::OwnedMutexGuard;

use crate::context::{Context, TurnId};
use crate::worktree::{self, Purpose};

pub struct Visit {
    pub tree: Worktree,
    /// Its folder was gone, with edits that may not have been committed.
    pub has_lost_edits: bool,
    turn: TurnId,
    _lock: OwnedMutexGuard<()>,
}

fn unstored(error: StoreError) -> CallError {
    CallError::Paused(error.into())
}

async fn recorded(context: &Context, id: &str) -> Result<Option<Worktree>, StoreError> {
    let id = id.to_owned();
    context.owner.store.read(move |reader| reader.worktree(&id)).await
}

pub fn purpose(context: &Context, turn: TurnId, label: &str) -> Purpose {
    let (run, attempt) = (context.owner.id.clone(), context.owner.attempt);
    Purpose { run, attempt, index: turn.call, label: label.to_owned() }
}

impl Visit {
    /// Enters a worktree that has only been named.
    pub async fn first(context: &Context, turn: TurnId, tree: Worktree) -> Result<Self, CallError> {
        let lock = context.lock_worktree(&tree.id).await;
        Self::enter(context, turn, tree, false, lock).await
    }

    /// Enters one that is on record, with its lock. If no agent has been there (`is_used`), what is there may be half made, and is made again.
    pub async fn again(
        context: &Context,
        turn: TurnId,
        id: &str,
        is_used: bool,
        lock: OwnedMutexGuard<()>,
    ) -> Result<Option<Self>, CallError> {
        let Some(tree) = recorded(context, id).await.map_err(unstored)? else { return Ok(None) };
        Self::enter(context, turn, tree, is_used, lock).await.map(Some)
    }

    async fn enter(
        context: &Context,
        turn: TurnId,
        tree: Worktree,
        is_used: bool,
        _lock: OwnedMutexGuard<()>,
    ) -> Result<Self, CallError> {
        let was_open = tree.state == WorktreeState::Open;
        let tree = Worktree { state: WorktreeState::Open, ..tree };
        context.owner.records.save_worktree(turn, &tree).await.map_err(unstored)?;
        let is_new = worktree::ensure(&tree, is_used).await?;
        Ok(Self { tree, has_lost_edits: is_new && is_used && was_open, turn, _lock })
    }

    /// Commits the edits. With none, it removes the worktree unless a session that stays open is in
    /// it. Also returns a warning, if anything is not on the branch.
    pub async fn leave(
        mut self,
        context: &Context,
        stays_open: bool,
    ) -> (Worktree, Option<String>) {
        let warning = worktree::conclude(&mut self.tree, !stays_open).await;
        let saved = context.owner.records.save_worktree(self.turn, &self.tree).await;
        (self.tree, warning.or(saved.err().map(|error| error.to_string())))
    }

    /// For the worktree of a session that stayed open, and has now closed.
    pub async fn tidy(context: &Context, turn: TurnId, id: &str) -> Option<String> {
        let _lock = context.lock_worktree(id).await;
        let tree = recorded(context, id).await.ok()??;
        let tree = Some(tree).filter(|tree| tree.state == WorktreeState::Open)?;
        Self { tree, has_lost_edits: false, turn, _lock }.leave(context, false).await.1
    }
}
