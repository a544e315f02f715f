//! The owner's side of the cluster: an `AgentHost` whose sessions are on workers.

mod branches;
mod files;
mod following;
mod outcome;
mod session;

use std::collections::BTreeSet;
use std::sync::Arc;

use agentprism_core::agent::{
    AgentHost, AgentSession, CallError, CallObserver, SessionPlan, Setup, TurnRequest,
};
use agentprism_core::config::Config;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::{RunId, WorkflowError};
use agentprism_service::remote::{Cluster, RemoteProject};
use agentprism_service::view::{ClusterCheckup, WorkerCheckup};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use self::files::Files;
use self::session::RemoteSession;
use crate::roster::{GREETINGS_AT_ONCE, Roster, nobody_serves};
use crate::settings::Settings;
use crate::temporal::Temporal;
use crate::wire::{Member, Message};

const CANCELS_AT_ONCE: usize = 32;

/// The cluster that a service's configuration names.
pub struct OverTemporal;

struct RemoteHost {
    temporal: Arc<Temporal>,
    roster: Roster,
    files: Arc<Files>,
    backends: Vec<String>,
}

/// An error that pauses the run. The call continues when the run is resumed.
fn pause(cause: impl ToString) -> CallError {
    CallError::Paused(Pause::new(PauseReason::Cluster, cause.to_string()))
}

fn temporal_of(config: &Config) -> Result<Temporal, String> {
    Ok(Temporal::new(Settings::read(config)?, "agentprism owner".to_owned()))
}

impl RemoteHost {
    fn new(project: RemoteProject, backends: Vec<String>) -> Result<Self, String> {
        let temporal = Arc::new(temporal_of(&project.config)?);
        let files = Arc::new(Files::new(project, &temporal.settings));
        Ok(Self { roster: Roster::new(temporal.clone()), temporal, files, backends })
    }

    async fn members(&self) -> Result<Vec<Member>, String> {
        self.temporal.connect().await?;
        self.roster.members().await
    }

    async fn examine(&self, member: Member) -> WorkerCheckup {
        let (mut problem, mut busy) = (member.other_version(), None);
        if problem.is_none() {
            match self.roster.greet(&member.worker).await {
                Ok(Some(greeting)) if greeting.is_draining => {
                    problem = Some("it is shutting down".to_owned())
                }
                Ok(Some(greeting)) => busy = Some(greeting.busy),
                Ok(None) => problem = Some("it does not answer".to_owned()),
                Err(error) => problem = Some(error),
            }
        }
        let Member { worker, version, backends, slots } = member;
        WorkerCheckup { name: worker.name, version, backends, slots, busy, problem }
    }
}

#[async_trait]
impl Cluster for OverTemporal {
    async fn check(&self, project: &RemoteProject) -> Result<Vec<String>, String> {
        let owner = RemoteHost::new(project.clone(), Vec::new())?;
        owner.files.check().await?;
        let members = owner.members().await?;
        let ours = members.iter().filter(|member| member.other_version().is_none());
        let served: BTreeSet<_> = ours.flat_map(|member| member.backends.clone()).collect();
        if served.is_empty() {
            Err(nobody_serves(&members, None))
        } else {
            Ok(served.into_iter().collect())
        }
    }

    fn host(
        &self,
        project: RemoteProject,
        backends: Vec<String>,
    ) -> Result<Arc<dyn AgentHost>, String> {
        Ok(Arc::new(RemoteHost::new(project, backends)?))
    }

    async fn withdraw(&self, config: &Config, turns: Vec<String>) -> Result<(), String> {
        let temporal = temporal_of(config)?;
        temporal.connect().await?;
        stream::iter(turns)
            .map(|id| temporal.cancel(id))
            .buffer_unordered(CANCELS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn release(&self, project: &RemoteProject, run: &RunId) -> Result<(), String> {
        RemoteHost::new(project.clone(), Vec::new())?.files.release(run.clone()).await
    }

    async fn checkup(&self, project: &RemoteProject) -> ClusterCheckup {
        let owner = match RemoteHost::new(project.clone(), Vec::new()) {
            Ok(owner) => owner,
            Err(problem) => {
                return ClusterCheckup { problems: vec![problem], ..Default::default() };
            }
        };
        let (settings, mut problems) =
            (&owner.temporal.settings, Vec::from_iter(owner.files.check_remote().await.err()));
        let mut workers = Vec::new();
        match owner.members().await {
            Ok(members) => {
                workers = stream::iter(members)
                    .map(|it| owner.examine(it))
                    .buffer_unordered(8 * GREETINGS_AT_ONCE)
                    .collect()
                    .await;
                workers.sort_by(|one: &WorkerCheckup, other| one.name.cmp(&other.name));
                problems.extend(
                    workers.iter().all(|it| it.problem.is_some()).then(|| nobody_serves(&[], None)),
                );
            }
            Err(problem) => problems.push(problem),
        }
        ClusterCheckup {
            server: Some(settings.describe()),
            git_remote: Some(settings.shown_remote()),
            workers,
            problems,
        }
    }
}

#[async_trait]
impl AgentHost for RemoteHost {
    fn backends(&self) -> Vec<String> {
        self.backends.clone()
    }

    fn is_remote(&self) -> bool {
        true
    }

    /// Asks a worker whether the backend accepts these limits. If no worker answers, the check
    /// passes.
    async fn check_limits(self: Arc<Self>, setup: &Setup) -> Result<(), WorkflowError> {
        let Ok(Ok(worker)) = self.roster.find(&setup.backend).await else { return Ok(()) };
        let reply = self.temporal.ask(&worker, &Message::CheckLimits(setup.clone().into())).await;
        reply.ok().flatten().unwrap_or(Ok(()))
    }

    async fn open(
        self: Arc<Self>,
        first: &TurnRequest,
        plan: SessionPlan,
        _observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        Ok(Box::new(RemoteSession::open(self, first, plan).await?))
    }
}
