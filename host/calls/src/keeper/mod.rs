//! Does an owner's Git work off the async threads, and keeps the records of its worktrees.

mod making;
mod reuse;

use std::path::Path;
use std::sync::Arc;

use agentprism_core::agent::CallError;
use agentprism_core::task::joined;
use agentprism_core::worktree::{Leftover, Worktree, WorktreeKind, WorktreeState};
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_git::{Checkout, GitError, Worktrees};
use tokio::runtime::Handle;
use tokio::sync::OwnedMutexGuard;

pub(crate) use self::making::leaves_out_edits;
pub use self::reuse::Reused;
use crate::access::{Source, TreeRef};
use crate::context::{Context, OwnerKind, TurnId};

/// The message of a commit that holds edits made outside any call.
pub(crate) const BETWEEN_CALLS: &str = "Edits made between calls\n";

#[derive(Clone)]
pub struct Keeper {
    pub(crate) context: Arc<Context>,
    pub(crate) worktrees: Worktrees,
}

/// The call that is working in a worktree. Its row is saved together with the worktree's record.
#[derive(Clone)]
pub(crate) struct Visitor {
    pub turn: TurnId,
    /// The commit that the call starts from. The call has entered only once the worktree is there.
    pub start: Option<String>,
    pub leftover: Option<Leftover>,
}

pub(crate) fn failure(problem: impl ToString) -> CallError {
    WorkflowError::fatal(ErrorCode::WorktreeError, problem.to_string()).into()
}

/// `action` is what could not be done, as in "make a worktree".
pub(crate) fn failed_to(action: &str, error: GitError) -> CallError {
    match error {
        GitError::Unrecorded(pause) => CallError::Paused(*pause),
        error => failure(format!("cannot {action}: {error}")),
    }
}

impl Keeper {
    pub(crate) fn new(context: Arc<Context>, worktrees: Worktrees) -> Self {
        Self { context, worktrees }
    }

    /// Whether this is a mock run, which names its worktrees but does not make them.
    pub(crate) fn is_rehearsal(&self) -> bool {
        self.context.owner.kind == OwnerKind::MockRun
    }

    /// Whether the worktree belongs to this run. An earlier run's worktree is never changed.
    pub(crate) fn owns(&self, tree: &Worktree) -> bool {
        tree.run_id == self.context.owner.id
    }

    pub(crate) async fn stored(&self, id: &str) -> Result<Option<Worktree>, CallError> {
        let id = id.to_owned();
        let read = self.context.owner.store.read(move |reader| reader.worktree(&id));
        read.await.map_err(|error| CallError::Paused(error.into()))
    }

    /// Reads a worktree's record. No other task of this owner changes it until the guard is
    /// dropped.
    pub(crate) async fn locked(
        &self,
        tree: &TreeRef,
    ) -> Result<(Worktree, OwnedMutexGuard<()>), CallError> {
        let never_made = || failure("its worktree was never made");
        let id = tree.id.as_ref().ok_or_else(never_made)?;
        let lock = self.context.lock_worktree(id).await;
        Ok((self.stored(id).await?.ok_or_else(never_made)?, lock))
    }

    /// Runs `work` on a blocking thread. The task is tracked, so the owner waits for it when
    /// closing even if this future has been dropped.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let keeper = self.clone();
        joined(self.context.closings.spawn_blocking(move || work(&keeper))).await
    }

    /// Runs `work` on the locked worktree, on a blocking thread. `tree` and `warnings` are updated
    /// whether or not the work succeeds.
    pub(crate) async fn with_checkout<T: Send + 'static>(
        &self,
        tree: &mut Worktree,
        (visitor, warnings): (Option<Visitor>, &mut Vec<String>),
        work: impl FnOnce(&mut Checkout) -> Result<T, GitError> + Send + 'static,
    ) -> Result<T, GitError> {
        let (mut changed, runtime) = (tree.clone(), Handle::current());
        let (done, changed, new_warnings) = self
            .blocking(move |keeper| {
                let save = |tree: &Worktree| runtime.block_on(keeper.save(tree, visitor.as_ref()));
                let mut warnings = Vec::new();
                let done = Checkout::lock(&keeper.worktrees, &mut changed, &mut warnings, &save)
                    .and_then(|mut checkout| work(&mut checkout));
                (done, changed, warnings)
            })
            .await;
        *tree = changed;
        warnings.extend(new_warnings);
        done
    }

    pub(crate) async fn save(
        &self,
        tree: &Worktree,
        visitor: Option<&Visitor>,
    ) -> Result<(), GitError> {
        let has_entered =
            |visitor: &&Visitor| visitor.start.as_ref().is_none_or(|s| s == tree.commit());
        let stay = visitor.filter(has_entered).map(|visitor| (visitor.turn, visitor.leftover));
        let saved = self.context.owner.records.save_worktree(tree, stay).await;
        saved.map_err(|error| GitError::Unrecorded(Box::new(error.into())))
    }

    /// The commit that a source stands for. A revision is looked up in the repository at `folder`.
    pub(crate) async fn commit_of(
        &self,
        source: &Source,
        folder: &Path,
    ) -> Result<String, CallError> {
        match source {
            Source::Tree(TreeRef { tip: Some(commit), .. })
            | Source::Revision { commit: Some(commit), .. } => Ok(commit.clone()),
            Source::Tree(tree) => Ok(self.locked(tree).await?.0.commit().to_owned()),
            Source::Revision { name, .. } => self.resolve(folder, name).await.map_err(failure),
        }
    }

    /// Tidies the worktree of an idle session that has now closed: commits any edits, and removes
    /// the worktree if it is unused. Returns any warnings.
    pub(crate) async fn tidy(&self, id: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        let _lock = self.context.lock_worktree(id).await;
        let found = self.stored(id).await.ok().flatten();
        let is_due = |tree: &Worktree| {
            (tree.kind, tree.state, tree.pending)
                == (WorktreeKind::Session, WorktreeState::Open, None)
        };
        if let Some(mut tree) = found.filter(is_due) {
            let tidied = self.with_checkout(&mut tree, (None, &mut warnings), |checkout| {
                let (label, tip) = (checkout.tree.label.clone(), checkout.tree.tip.clone());
                let committed = checkout.keep(&label, BETWEEN_CALLS);
                // Only a call may advance the recorded tip, so the old one is put back.
                checkout.tree.tip = tip;
                checkout.save()?;
                committed.map_or(Ok(()), |committed| checkout.remove_if_unused(&committed))
            });
            let failure = tidied.await.err();
            warnings.extend(
                failure.map(|error| format!("cannot tidy {}: {error}", tree.path.display())),
            );
        }
        warnings
    }
}
