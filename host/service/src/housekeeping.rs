//! Removes old runs, and shows and removes the worktrees that runs have left.

use std::time::Duration;

use agentprism_calls::worktree::{self, Pruning};
use agentprism_core::RunId;
use agentprism_core::run::RunStatus;
use agentprism_core::time::Timestamp;
use agentprism_core::worktree::{Worktree, WorktreeState};
use agentprism_store::{Change, RunRecord};

use crate::{Service, ServiceError};

#[derive(Debug, Default)]
pub struct Pruned {
    pub removed: Vec<RunId>,
    /// Old runs that stay because they are paused.
    pub paused: usize,
}

#[derive(Debug)]
pub enum WorktreeFate {
    /// Its state says what is left of it. These files, which Git ignores, went with its folder.
    Pruned {
        ignored_files: Option<String>,
    },
    /// Nothing was touched, for this reason.
    Held(String),
    Failed(ServiceError),
}

impl Service {
    /// Deletes the runs that ended at least `age` ago. Their worktrees stay.
    pub async fn prune_old(&self, age: Duration, dry_run: bool) -> Result<Pruned, ServiceError> {
        let is_old =
            |run: &RunRecord| Timestamp::now().since(run.ended_at.unwrap_or(run.started_at)) >= age;
        let has_ended =
            |run: &RunRecord| !matches!(run.status, RunStatus::Running | RunStatus::Paused);
        let mut pruned = Pruned::default();
        for id in self.run_ids(None, usize::MAX).await? {
            let run = match self.record(&id).await {
                Ok(run) => run,
                Err(ServiceError::UnknownRun { .. }) => continue,
                Err(error) => {
                    tracing::warn!(
                        "run {id} is kept, since it cannot be read: {error}. `agentprism prune {id}` deletes it"
                    );
                    continue;
                }
            };
            pruned.paused += usize::from(is_old(&run) && run.status == RunStatus::Paused);
            let is_due = |run: &RunRecord| is_old(run) && has_ended(run);
            if is_due(&run) && (dry_run || self.delete_if(&id, is_due).await?) {
                pruned.removed.push(id);
            }
        }
        Ok(pruned)
    }

    /// Deletes one run, unless it is running. It need not be readable. Its worktrees stay.
    pub async fn prune(&self, id: &RunId, dry_run: bool) -> Result<(), ServiceError> {
        let store = self.store().await?;
        if let Err(unknown @ ServiceError::UnknownRun { .. }) = self.record(id).await {
            return Err(unknown);
        }
        let Ok(writer) = store.claim(id).await? else {
            return Err(ServiceError::Input(format!("run {id} is running. Stop it first")));
        };
        if !dry_run {
            writer.close(vec![Change::Delete]).await?;
        }
        Ok(())
    }

    /// Decides while it owns the run, so that one which was just resumed is left alone.
    async fn delete_if(
        &self,
        id: &RunId,
        is_due: impl Fn(&RunRecord) -> bool,
    ) -> Result<bool, ServiceError> {
        let (store, run) = (self.store().await?, id.clone());
        let Ok(writer) = store.claim(id).await? else { return Ok(false) };
        let is_due = is_due(&store.read(move |reader| reader.owned_run(&run)).await?);
        if is_due {
            writer.close(vec![Change::Delete]).await?;
        }
        Ok(is_due)
    }

    /// Those that are not removed, oldest first. Each selector is a worktree's id or branch, or a
    /// run's id. With none, all are chosen.
    pub async fn worktrees(&self, selectors: &[String]) -> Result<Vec<Worktree>, ServiceError> {
        let mut trees = self.store().await?.read(|reader| reader.worktrees()).await?;
        let mut trees = tokio::task::spawn_blocking(move || {
            trees.retain(|tree| tree.state != WorktreeState::Removed);
            trees.iter_mut().for_each(worktree::refresh);
            trees.retain(|tree| tree.state != WorktreeState::Removed);
            trees
        })
        .await?;
        let selects = |tree: &Worktree, name: &String| {
            [&tree.id, &tree.branch, tree.run_id.as_str()].contains(&name.as_str())
        };
        if let Some(name) =
            selectors.iter().find(|name| !trees.iter().any(|tree| selects(tree, name)))
        {
            return Err(ServiceError::Input(format!(
                "no worktree has the id, branch or run {name}"
            )));
        }
        trees.retain(|tree| {
            selectors.is_empty() || selectors.iter().any(|name| selects(tree, name))
        });
        Ok(trees)
    }

    pub async fn worktree_diff(&self, tree: Worktree) -> Result<Vec<u8>, ServiceError> {
        let id = tree.id.clone();
        let diff = tokio::task::spawn_blocking(move || worktree::diff(&tree)).await?;
        diff.map_err(|cause| ServiceError::Worktree { id, cause })
    }

    /// Removes the folder, and the branch if it is merged. With `force`, work that is not merged
    /// or not finished goes too.
    pub async fn prune_worktree(
        &self,
        tree: &mut Worktree,
        force: bool,
    ) -> Result<WorktreeFate, ServiceError> {
        let store = self.store().await?;
        let in_use = || Ok(WorktreeFate::Held("its run has not finished with it".to_owned()));
        // Owning the run keeps it from being resumed meanwhile.
        let Ok(_owner) = store.claim(&tree.run_id).await? else { return in_use() };
        let (id, mut pruned) = (tree.run_id.clone(), tree.clone());
        let run = store.read(move |reader| reader.run(&id, None)).await?;
        let may_go_on = run.is_some_and(|run| run.status != RunStatus::Completed);
        if tree.state == WorktreeState::Open && may_go_on && !force {
            return in_use();
        }
        let result;
        (result, *tree) =
            tokio::task::spawn_blocking(move || (worktree::prune(&mut pruned, force), pruned))
                .await?;
        store.save_worktree(tree.clone()).await?;
        Ok(match result {
            Ok(Pruning::Done { ignored_files }) => WorktreeFate::Pruned { ignored_files },
            Ok(Pruning::Held(reason)) => WorktreeFate::Held(reason),
            Err(cause) => {
                WorktreeFate::Failed(ServiceError::Worktree { id: tree.id.clone(), cause })
            }
        })
    }
}
