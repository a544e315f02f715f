//! Decides, for each call that the script has just made, whether it is reused or runs.

use std::collections::HashMap;

use agentprism_calls::worktree::{Site, Source};
use agentprism_core::CallIndex;
use agentprism_store::{CallPlan, Change};

use super::calls::{Call, Lineage};
use super::{Run, trees};
use crate::files::Sight;

impl Run {
    pub(super) async fn plan_fresh_calls(&mut self) {
        self.check_files().await;
        let mut to_cancel = std::mem::take(&mut self.to_cancel);
        let is_due = |_: &u32, call: &mut Call| {
            !self.reuse.compares_commits()
                || self.intake.trees.locate(call.info.index, &mut call.access)
                || to_cancel.contains(&call.info.index)
        };
        let mut calls: Vec<Call> =
            self.fresh.extract_if(.., is_due).map(|(_, call)| call).collect();
        let unplanned = CallPlan::default();
        let stored = calls.iter().filter(|call| call.plan != unplanned);
        let stored: HashMap<_, _> = stored.map(|call| (call.request, call.plan.clone())).collect();
        // Note cancellations before planning, because a call's plan can depend on whether the turn
        // before it is cancelled.
        to_cancel.retain(|index| {
            let is_fresh = calls.iter().any(|call| call.info.index == *index);
            if is_fresh || self.executor.cancel(*index, true) {
                self.reuse.note_cancelled(*index);
            }
            is_fresh
        });
        self.resolve_revisions(&mut calls).await;
        for call in &mut calls {
            self.locate(call);
            // Check for outside edits only after a live outcome or a resume. Before that, nobody
            // has had time to edit the worktree.
            if let Site::In(tree) = &call.access.site
                && (call.lineage == Lineage::Live || self.record.resumed_at.is_some())
                && call.plan.reuse.is_none()
                && self.reuse.has_result_for(call)
            {
                call.sees_other_files =
                    self.executor.keeper(&self.workers).is_disturbed(tree).await;
            }
        }
        for call in self.reuse.plan(calls) {
            if call.plan != *stored.get(&call.request).unwrap_or(&unplanned) {
                self.recorder.planned(&call);
                if let Some(answer) = &call.answer {
                    self.recorder.change(Change::CallAnswer(call.info.index, answer.to_string()));
                }
            }
            self.executor.enqueue(call.ticket(), call.guarded());
        }
        for index in to_cancel {
            self.executor.cancel(index, true);
        }
    }

    /// Resolves revisions to commits, once for each name, so that calls made together get the same
    /// commit for `HEAD`. A call whose revision does not resolve reports that itself.
    async fn resolve_revisions(&self, calls: &mut [Call]) {
        let (keeper, mut found) = (self.executor.keeper(&self.workers), HashMap::new());
        for Call { access, .. } in calls.iter_mut().filter(|call| call.plan.base.is_none()) {
            let folder = match &access.site {
                Site::New(new) => Some(&*new.folder),
                Site::In(tree) => {
                    tree.id.as_ref().and_then(|id| Some(self.intake.trees.record(id)?.origin()))
                }
                Site::Nowhere => None,
            };
            for source in &mut access.sources {
                if let (Some(folder), Source::Revision { name, commit: commit @ None }) =
                    (folder, source)
                {
                    let key = (folder.to_owned(), name.clone());
                    if !found.contains_key(&key) {
                        found.insert(key.clone(), keeper.resolve(folder, name).await.ok());
                    }
                    commit.clone_from(&found[&key]);
                }
            }
        }
    }

    /// Finds the commits that the call sees, if the calls before it have ended. Returns whether that has
    /// changed its plan.
    pub(super) fn locate(&self, call: &mut Call) -> bool {
        let trees = &self.intake.trees;
        if !call.sees_only_commits() || !trees.locate(call.info.index, &mut call.access) {
            return false;
        }
        if let Site::In(tree) = &call.access.site {
            call.family =
                tree.id.as_ref().and_then(|id| Some(trees.record(id)?.family().to_owned()));
        }
        let is_settled = call.plan.base.is_some()
            && (call.starts_from_revisions() || call.plan.worktree.is_some());
        let base = if is_settled { call.plan.base.clone() } else { trees::commits(&call.access) };
        std::mem::replace(&mut call.plan.base, base) != call.plan.base
    }

    /// Handles a cancel from outside the script, which may arrive while the call is still waiting
    /// for its commits.
    pub(super) fn cancel(&mut self, index: CallIndex) {
        for (_, call) in self.fresh.extract_if(.., |_, call| call.info.index == index) {
            self.executor.enqueue(call.ticket(), call);
        }
        self.executor.cancel(index, false);
    }

    /// Marks the unplanned calls whose earlier results are stale because files have changed. It
    /// rescans the files only if that could change what is reused.
    async fn check_files(&mut self) {
        let Some(files) = &mut self.files else { return };
        let (mut has_news, mut is_at_stake) = (false, false);
        for call in self.fresh.values() {
            let Some(sight) = call.sight() else { continue };
            has_news |= files.follow(sight).await;
            is_at_stake |= !matches!(sight, Sight::Commits)
                && self.reuse.has_result_for(call)
                && !files.are_changed_for(sight);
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
