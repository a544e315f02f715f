//! Where the service meets a cluster: as the owner of a remote run, and as a worker.
//!
//! Only a build with the feature `cluster` has one to plug in.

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

pub use crate::trust::worktrees_of;
use crate::view::ClusterCheckup;
use crate::{Service, ServiceError};

pub const NOT_BUILT: &str = "this build of agentprism has no cluster support. The release archive has it. From the \
     sources, build it with: cargo install --locked --path host/cli --features cluster";

/// Each error is a message for the user.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Fails unless a run could start now. Returns the backends that workers serve.
    async fn check(&self, project: &RemoteProject) -> Result<Vec<String>, String>;

    /// It contacts nobody until its first turn.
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

/// What a worker takes one turn with.
pub struct Equipment {
    pub agents: Arc<dyn AgentHost>,
    pub tools: Arc<dyn ToolRunner>,
    pub policy: Policy,
}

/// Whoever can read the Git remote could read a file that is sent there. So the files that `strict` hides
/// from agents stay here, whatever the profile.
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

    async fn remote_project(&self, project: &Path) -> Result<RemoteProject, ServiceError> {
        let (config, policy) = (self.config.clone(), self.policy(project).await?);
        let worktrees = worktrees_of(&config, project, policy.confines());
        Ok(RemoteProject { config, policy, worktrees })
    }

    /// Fails unless a remote run could start now. Returns the backends that workers serve.
    pub(crate) async fn served_backends(
        &self,
        project: &Path,
    ) -> Result<Vec<String>, ServiceError> {
        let project = self.remote_project(project).await?;
        self.cluster()?.check(&project).await.map_err(ServiceError::Input)
    }

    /// `backends` are the names that its scripts may use.
    pub(crate) async fn remote_host(
        &self,
        project: &Path,
        backends: Vec<String>,
    ) -> Result<Arc<dyn AgentHost>, ServiceError> {
        let remote = self.remote_project(project).await?;
        let policy = remote.policy.clone();
        let host = self.cluster()?.host(remote, backends).map_err(ServiceError::Input)?;
        Ok(self.agents.supervise(host, policy, project.to_owned(), self.embedding.tap.clone()))
    }

    /// The ids of those whose outcomes the run has yet to take in.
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

    /// For a run whose execution has ended.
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

    /// For a run that nothing will go on with. A failure leaves only refs behind, so it is logged.
    pub(crate) async fn release_remote(&self, run: &RunRecord) {
        let release = async {
            let project = self.remote_project(run.project_dir.as_ref()).await?;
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

    /// There is none unless the configuration has a `[cluster]`.
    pub async fn cluster_checkup(
        &self,
        cwd: &Path,
    ) -> Result<Option<ClusterCheckup>, ServiceError> {
        Ok(match self.config.cluster.as_ref().map(|_| self.cluster()) {
            Some(Ok(cluster)) => {
                Some(cluster.checkup(&self.remote_project(&self.project(cwd)?).await?).await)
            }
            Some(Err(error)) => {
                Some(ClusterCheckup { problems: vec![error.to_string()], ..Default::default() })
            }
            None => None,
        })
    }

    /// For a turn in a worker's `project`, under the worker's policy as its owner narrows it. Nothing
    /// that the owner has approved counts here.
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

    /// The store that a worker counts a run's spending in. There is none if the run is in that very
    /// store, since its owner then does the counting.
    pub async fn store_to_charge(&self, run: &RunId) -> Result<Option<Store>, ServiceError> {
        match self.record(run).await {
            Err(ServiceError::UnknownRun { .. }) => Ok(Some(self.store().await?.clone())),
            found => found.map(|_| None),
        }
    }
}
