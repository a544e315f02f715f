//! Connects the service to a cluster, both as the owner of a remote run and as a worker.
//!
//! Only a build with the feature `cluster` implements `Cluster`.

use std::path::Path;
use std::sync::Arc;

use agentprism_core::RunId;
use agentprism_core::agent::AgentHost;
use agentprism_core::config::{Config, Narrowing, Policy, Profile};
use agentprism_core::run::RunStatus;
use agentprism_core::tool::ToolRunner;
use agentprism_git::{PathTest, Worktrees};
use agentprism_process::confine::{Place, Roots};
use agentprism_store::{RunRecord, Store};
use async_trait::async_trait;
use serde_json::Value;

use crate::trust::may_confine;
pub use crate::trust::worktrees_of;
use crate::view::ClusterCheckup;
use crate::{Service, ServiceError};

pub const NOT_BUILT: &str = "this build of agentprism has no cluster support. The release archive has it. From the \
     sources, build it with: cargo install --locked --path host/cli --features cluster";

/// The operations on a cluster. Each error is a message for the user.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Fails unless a run could start now. Returns the backends that workers serve.
    async fn check(&self, project: &RemoteProject) -> Result<Vec<String>, String>;

    /// Makes the host that sends turns to workers. It connects only when the first turn starts.
    fn host(
        &self,
        project: RemoteProject,
        backends: Vec<String>,
    ) -> Result<Arc<dyn AgentHost>, String>;

    /// Stops the turns with these ids, which a killed owner has left running.
    async fn withdraw(&self, config: &Config, turns: Vec<String>) -> Result<(), String>;

    /// Deletes what a run has left on the Git remote.
    async fn release(&self, project: &RemoteProject, run: &RunId) -> Result<(), String>;

    async fn checkup(&self, project: &RemoteProject) -> ClusterCheckup;
}

/// The project of a run's owner.
#[derive(Clone)]
pub struct RemoteProject {
    pub config: Config,
    pub policy: Policy,
    pub worktrees: Worktrees,
}

/// The agents, tools and policy with which a worker runs one turn.
pub struct Equipment {
    pub agents: Arc<dyn AgentHost>,
    pub tools: Arc<dyn ToolRunner>,
    pub policy: Policy,
}

/// Returns a test for the files that must not be pushed to the Git remote, where others could read
/// them. They are the files that `strict` hides from agents, whichever profile is in force.
pub fn secrets_of(config: &Config, policy: &Policy, place: &Place) -> PathTest {
    let policy = Policy {
        profile: Profile::Strict,
        expose_secrets: false,
        deny_write: Vec::new(),
        ..policy.clone()
    };
    Arc::new(Roots::new(&[], &[], place, config).under(&policy, place, config).denied())
}

impl Service {
    fn cluster(&self) -> Result<&dyn Cluster, ServiceError> {
        self.embedding.cluster.as_deref().ok_or_else(|| ServiceError::Input(NOT_BUILT.to_owned()))
    }

    async fn remote_project(
        &self,
        project: &Path,
        meta: &Value,
    ) -> Result<RemoteProject, ServiceError> {
        let (config, policy) = (self.config.clone(), self.policy(project).await?);
        let worktrees = worktrees_of(&config, project, may_confine(&config, &policy, meta));
        Ok(RemoteProject { config, policy, worktrees })
    }

    /// Fails unless a remote run could start now. Returns the backends that workers serve.
    pub(crate) async fn served_backends(
        &self,
        project: &Path,
    ) -> Result<Vec<String>, ServiceError> {
        let project = self.remote_project(project, &Value::Null).await?;
        self.cluster()?.check(&project).await.map_err(ServiceError::Input)
    }

    /// `backends` are the names that its scripts may use.
    pub(crate) async fn remote_host(
        &self,
        project: &Path,
        meta: &Value,
        backends: Vec<String>,
    ) -> Result<Arc<dyn AgentHost>, ServiceError> {
        let remote = self.remote_project(project, meta).await?;
        let policy = remote.policy.clone();
        let host = self.cluster()?.host(remote, backends).map_err(ServiceError::Input)?;
        Ok(self.agents.supervise(host, policy, project.to_owned(), self.embedding.tap.clone()))
    }

    /// Returns the ids of the turns that were sent to workers and whose outcomes the run has not
    /// collected.
    pub(crate) async fn sent_turns(&self, run: &RunRecord) -> Result<Vec<String>, ServiceError> {
        if !run.settings.remote {
            return Ok(Vec::new());
        }
        let calls = self.view(&run.id, None, |reader, run| Ok(reader.calls(run)?)).await?;
        let unfinished = calls.into_iter().filter(|call| call.source.is_none());
        Ok(unfinished.filter_map(|call| Some(call.plan.session?.remote?.turn?.id)).collect())
    }

    /// Cancels the turns that a killed owner has sent, and that no later one has taken up.
    pub(crate) async fn withdraw_turns(&self, run: &RunRecord) -> Result<(), ServiceError> {
        let turns = self.sent_turns(run).await?;
        if turns.is_empty() {
            return Ok(());
        }
        self.cluster()?.withdraw(&self.config, turns).await.map_err(|cause| {
            ServiceError::Input(format!(
                "cannot stop the turns of run {} on their workers: {cause}",
                run.id
            ))
        })
    }

    /// Cleans up after an execution. It cancels leftover turns if the run has ended, and deletes
    /// the run's refs if it completed.
    pub(crate) async fn leave_cluster(&self, id: &RunId) -> Result<(), ServiceError> {
        let run = self.record(id).await?;
        if !matches!(run.status, RunStatus::Running | RunStatus::Paused)
            && let Err(error) = self.withdraw_turns(&run).await
        {
            tracing::warn!("{error}");
        }
        if run.status == RunStatus::Completed {
            self.release_remote(&run).await;
        }
        Ok(())
    }

    /// Deletes the remote refs of a run that will never continue. A failure only leaves refs
    /// behind, so it is just logged.
    pub(crate) async fn release_remote(&self, run: &RunRecord) {
        let release = async {
            let project = self.remote_project(run.project_dir.as_ref(), &Value::Null).await?;
            self.cluster()?.release(&project, &run.id).await.map_err(ServiceError::Input)
        };
        if run.settings.remote
            && let Err(error) = release.await
        {
            tracing::warn!(
                "the refs of run {} are left on the cluster's Git remote: {error}",
                run.id
            );
        }
    }

    /// Checks the cluster. Returns `None` unless the configuration has a `[cluster]` table.
    pub async fn cluster_checkup(
        &self,
        cwd: &Path,
    ) -> Result<Option<ClusterCheckup>, ServiceError> {
        Ok(match self.config.cluster.as_ref().map(|_| self.cluster()) {
            Some(Ok(cluster)) => {
                let project = self.remote_project(&self.project(cwd)?, &Value::Null).await?;
                Some(cluster.checkup(&project).await)
            }
            Some(Err(error)) => {
                Some(ClusterCheckup { problems: vec![error.to_string()], ..Default::default() })
            }
            None => None,
        })
    }

    /// Prepares a worker for one turn in `project`. The worker's policy applies, narrowed by the
    /// run's owner. The owner's approvals do not count here.
    pub async fn equip(
        &self,
        project: &Path,
        narrowing: Narrowing,
    ) -> Result<Equipment, ServiceError> {
        let policy =
            Policy { nested_runs: false, ..self.policy(project).await?.narrowed(narrowing) };
        let (scope, tools) = self
            .scope_under(policy.clone(), project, &Default::default(), Vec::new(), false)
            .await?;
        Ok(Equipment { agents: self.agent_host(scope, project), tools, policy })
    }

    /// Returns the store in which a worker records a run's spending. Returns `None` if the run
    /// itself is in that store, because its owner then records the spending.
    pub async fn store_to_charge(&self, run: &RunId) -> Result<Option<Store>, ServiceError> {
        match self.record(run).await {
            Err(ServiceError::UnknownRun { .. }) => Ok(Some(self.store().await?.clone())),
            found => found.map(|_| None),
        }
    }
}
