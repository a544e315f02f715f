//! Decides, for each call that the script has just made, whether it is reused or runs.

use std::collections::HashMap;

use agentprism_calls::worktree;
use agentprism_store::CallPlan;

use super::Run;
use super::calls::Call;

impl Run {
    pub(super) async fn plan_fresh_calls(&mut self) {
        self.check_files().await;
        let mut calls: Vec<Call> = std::mem::take(&mut self.fresh).into_values().collect();
        let unplanned = CallPlan::default();
        let stored = calls.iter().filter(|call| call.plan != unplanned);
        let stored: HashMap<_, _> = stored.map(|call| (call.request, call.plan.clone())).collect();
        // What becomes of a call can depend on whether the turn before it is cancelled.
        let mut to_cancel = std::mem::take(&mut self.to_cancel);
        to_cancel.retain(|index| {
            let is_fresh = calls.iter().any(|call| call.info.index == *index);
            if is_fresh || self.executor.cancel(*index, true) {
                self.reuse.note_cancelled(*index);
            }
            is_fresh
        });
        let mut heads = worktree::Heads::default();
        for call in calls.iter_mut().filter(|call| call.plan.base.is_none()) {
            if let Some(cwd) = call.worktree_origin() {
                call.plan.base = heads.of(cwd).await;
            }
        }
        for call in self.reuse.plan(calls) {
            if call.plan != *stored.get(&call.request).unwrap_or(&unplanned) {
                self.recorder.planned(&call);
            }
            self.executor.enqueue(call.ticket(), call.guarded());
        }
        for index in to_cancel {
            self.executor.cancel(index, true);
        }
    }

    /// Marks the fresh calls whose earlier results are about other files. It looks at the files
    /// only if that could change what is reused.
    async fn check_files(&mut self) {
        let Some(files) = &mut self.files else { return };
        let (mut has_news, mut is_at_stake) = (false, false);
        for call in self.fresh.values() {
            let Some(sight) = call.sight() else { continue };
            has_news |= files.follow(sight).await;
            is_at_stake |= self.reuse.has_result_for(call) && !files.are_changed_for(sight);
        }
        has_news |= is_at_stake && files.look().await;
        if has_news {
            self.recorder.change(files.change(false).await);
        }
        for call in self.fresh.values_mut().filter(|call| self.reuse.has_result_for(call)) {
            call.sees_other_files = call.sight().is_some_and(|sight| files.are_changed_for(sight));
        }
    }
}
