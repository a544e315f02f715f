//! Removes old runs.

use std::time::Duration;

use agentprism_core::RunId;
use agentprism_core::approval::Decision;
use agentprism_core::run::RunStatus;
use agentprism_core::time::Timestamp;
use agentprism_store::{Change, RunRecord};

use crate::{Service, ServiceError};

#[derive(Debug, Default)]
pub struct Pruned {
    pub removed: Vec<RunId>,
    /// Old runs that stay because they are paused.
    pub paused: usize,
}

impl Service {
    /// Deletes the runs that ended at least `age` ago. Their worktrees stay.
    pub async fn prune_old(&self, age: Duration, dry_run: bool) -> Result<Pruned, ServiceError> {
        self.check_may_prune()?;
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
        self.check_may_prune()?;
        let store = self.store().await?;
        if let Err(unknown @ ServiceError::UnknownRun { .. }) = self.record(id).await {
            return Err(unknown);
        }
        let Ok(writer) = store.claim(id).await? else {
            return Err(ServiceError::Input(format!("run {id} is running. Stop it first")));
        };
        if !dry_run {
            if let Ok(run) = self.record(id).await {
                self.let_go(&run).await;
            }
            writer.close(vec![Change::Delete]).await?;
        }
        Ok(())
    }

    /// Shrinks the store's files by what pruning has freed.
    pub async fn give_space_back(&self) -> Result<(), ServiceError> {
        Ok(self.store().await?.give_space_back().await?)
    }

    /// Cancels a remote run's turns and deletes its refs. A completed run has done so already.
    async fn let_go(&self, run: &RunRecord) {
        if run.status != RunStatus::Completed {
            if let Err(error) = self.withdraw_turns(run).await {
                tracing::warn!("{error}");
            }
            self.release_remote(run).await;
        }
    }

    fn check_may_prune(&self) -> Result<(), ServiceError> {
        let policy = self.current_policy()?;
        match policy.keep_runs {
            true => Err(ServiceError::Rejected(
                Decision::denial("pruning", "the policy has keep_runs = true").error(),
            )),
            false => Ok(()),
        }
    }

    /// Deletes the run if `is_due` still holds once its lock is taken, so that a run which was just
    /// resumed is left alone.
    async fn delete_if(
        &self,
        id: &RunId,
        is_due: impl Fn(&RunRecord) -> bool,
    ) -> Result<bool, ServiceError> {
        let (store, run) = (self.store().await?, id.clone());
        let Ok(writer) = store.claim(id).await? else { return Ok(false) };
        let run = store.read(move |reader| reader.owned_run(&run)).await?;
        let is_due = is_due(&run);
        if is_due {
            self.let_go(&run).await;
            writer.close(vec![Change::Delete]).await?;
        }
        Ok(is_due)
    }
}
