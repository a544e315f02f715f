//! Reads the current state of a run's branches from Git, for a person to review.

use std::collections::HashSet;

use agentprism_core::RunId;
use agentprism_core::call::CallKind;
use agentprism_core::task::blocking;
use agentprism_core::worktree::{Worktree, WorktreeState};
use agentprism_git::{Git, GitError, Repository, some_of};

use crate::view::{self, Branch, Changes, Standing};
use crate::{Service, ServiceError};

impl Service {
    pub async fn branches(&self, id: &RunId) -> Result<Vec<Branch>, ServiceError> {
        let read = self.view(id, None, |reader, run| {
            let (mut calls, mut current) = (Vec::new(), HashSet::new());
            for attempt in 1..=run.attempt {
                let of_attempt = reader.run(&run.id, Some(attempt))?.map(|run| reader.calls(&run));
                let of_attempt = of_attempt.transpose()?.unwrap_or_default();
                current = of_attempt.iter().filter_map(|call| call.plan.worktree.clone()).collect();
                calls.extend(
                    of_attempt.into_iter().filter(|call| call.info.kind == CallKind::Agent),
                );
            }
            let branch = |worktree: Worktree| {
                let last =
                    calls.iter().rfind(|call| call.plan.worktree.as_ref() == Some(&worktree.id));
                let has_failed = last.is_some_and(|call| call.has_failed());
                let is_superseded = !current.contains(&worktree.id);
                Branch { worktree, standing: Standing::Unknown, has_failed, is_superseded }
            };
            Ok(Vec::from_iter(view::listed_worktrees(reader, run)?.into_iter().map(branch)))
        });
        let (found, mut branches) = (read.await?, Vec::new());
        for branch in found {
            branches.push((self.git_for(&branch.worktree).await.git, branch));
        }
        let look = |(git, mut branch): (Git, Branch)| {
            git.refresh(&mut branch.worktree);
            branch.standing =
                standing(&git, &branch.worktree).map_or(Standing::Unknown, |(it, _)| it);
            branch
        };
        Ok(blocking(move || branches.into_iter().map(look).collect()).await)
    }

    /// Returns the changes that merging a worktree's branch would bring, or has already brought.
    pub async fn branch_changes(&self, worktree: String) -> Result<Changes, ServiceError> {
        let id = worktree.clone();
        let tree = self.store().await?.read(move |reader| reader.worktree(&id)).await?;
        let tree =
            tree.ok_or_else(|| ServiceError::Input(format!("no worktree has the id {worktree}")))?;
        let git = self.git_for(&tree).await.git;
        let changes = blocking(move || changes(&git, &tree)).await;
        changes.map_err(|cause| ServiceError::Worktree { id: worktree, cause })
    }
}

/// Returns the merge status of a worktree's branch, and its tip if the branch exists.
fn standing(git: &Git, tree: &Worktree) -> Result<(Standing, Option<String>), GitError> {
    let repository = Repository::of(git, tree)?;
    let tip = repository.branch_tip(tree)?;
    let standing = match &tip {
        None if tree.state == WorktreeState::Open && tree.changed_files == 0 => Standing::Empty,
        None => Standing::Deleted,
        Some(tip) if *tip == tree.base => Standing::Empty,
        Some(tip) if repository.is_merged(tip)? => Standing::Merged,
        Some(_) => Standing::Unmerged,
    };
    Ok((standing, tip))
}

fn changes(git: &Git, tree: &Worktree) -> Result<Changes, GitError> {
    let (repository, mut changes) = (Repository::of(git, tree)?, Changes::default());
    changes.files = match standing(git, tree)? {
        (Standing::Deleted, _) => {
            return Ok(Changes {
                notes: vec![format!("{} has been deleted", tree.branch)],
                ..changes
            });
        }
        (Standing::Unmerged, Some(tip)) => {
            repository.file_diffs(&repository.shared_with(&tip)?, &tip)?
        }
        (Standing::Merged, Some(tip)) => repository.file_diffs(&tree.base, &tip)?,
        _ => Vec::new(),
    };
    changes.notes.extend(uncommitted_note(tree, &git.uncommitted(tree)?));
    Ok(changes)
}

/// Warns of the files in the worktree's folder that are not on its branch.
pub(crate) fn uncommitted_note(tree: &Worktree, files: &[String]) -> Option<String> {
    let (branch, folder) = (&tree.branch, tree.path.display());
    some_of(files)
        .map(|names| format!("not on {branch}, so a merge would lack it: {names} in {folder}"))
}
