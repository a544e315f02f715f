//! Brings the commits of reused calls into this run's worktrees.

use agentprism_calls::worktree::{Reused, Site, Step, TreeRef};
use agentprism_core::agent::CallError;
use agentprism_core::worktree::Leftover;
use agentprism_store::{Change, JournalEntry};

use super::calls::{Call, Work};
use super::{Break, Run};

impl From<CallError> for Break {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Paused(pause) => Self::Paused(pause),
            CallError::Failed(error)
            | CallError::NoSuchModel(error)
            | CallError::SessionLost(error) => Self::Failed(error),
        }
    }
}

impl Run {
    /// Moves the call's worktree to the commit that the call left, and rewrites its result to refer
    /// to this run's worktrees.
    pub(super) async fn bring_along(
        &mut self,
        call: &mut Call,
        entry: &mut JournalEntry,
    ) -> Result<(), Break> {
        let (trees, ran_in) = (&mut self.intake.trees, call.plan.worktree.clone());
        if let Some((maker, ran_in)) = call.access.maker(call.info.index).zip(ran_in.as_deref()) {
            let is_own =
                |id: &&String| trees.record(id).is_some_and(|tree| tree.run_id == self.record.id);
            let own = match &call.access.site {
                Site::In(tree) => tree.id.as_ref().filter(is_own),
                Site::New(_) | Site::Nowhere => None,
            };
            let id = Some(own.map_or(ran_in, String::as_str).to_owned());
            let reused = Reused {
                tree: TreeRef { maker, id, tip: call.plan.tip.clone() },
                ran_in,
                is_held: matches!(&call.work, Work::Worktree(work) if matches!(*work.step, Step::Make)),
                owed: match (&call.work, call.plan.leftover) {
                    (Work::Tool(work), Some(Leftover::Ignored)) => Some(&work.call),
                    _ => None,
                },
            };
            let mut warnings = Vec::new();
            let brought = self.executor.keeper(&self.workers).bring(reused, &mut warnings).await;
            warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
            let tree = brought?;
            call.plan.worktree = Some(tree.id.clone());
            trees.add_record(tree);
        }
        if let Some(value) = &mut entry.value {
            *value =
                trees.translate(value, ran_in.as_deref().zip(call.plan.worktree.as_deref())).into();
        }
        Ok(())
    }

    /// When the run has completed, makes sure that the work of reused calls is in a worktree. A
    /// reused result may refer to an earlier run's worktree, which has since been pruned or has
    /// moved to later commits.
    pub(super) async fn deliver_reused_work(&mut self) -> Result<(), Break> {
        for (call, left) in self.intake.trees.with_reuse() {
            let mut warnings = Vec::new();
            let delivered = self.executor.keeper(&self.workers).deliver(&left, &mut warnings).await;
            warnings.into_iter().for_each(|warning| self.recorder.warn(warning));
            if let Some(tree) = delivered?.filter(|tree| Some(&tree.id) != left.id.as_ref()) {
                let tip = tree.commit().to_owned();
                self.recorder.change(Change::CallStay {
                    call,
                    worktree: tree.id,
                    tip,
                    leftover: None,
                });
            }
        }
        Ok(())
    }
}
