//! Starts runs, and reads them.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::RunId;
use agentprism_core::agent::{AgentRunner, PermissionResolver};
use agentprism_core::run::{GivenLimits, RunEvent, RunLimits};
use agentprism_engine::{RunLinks, RunSpec};
use agentprism_sandbox::builtin::DEFAULT_BACKEND;
use agentprism_store::{Reader, RunRecord, Store, StoreError};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::input::{self, ScriptInput};
use crate::view::{Outcome, ResultPage, Snapshot, SnapshotFilter};
use crate::{Service, ServiceError};

const MOST_WAITING_EVENTS: usize = 1024;
const RECENT_RUNS: usize = 5;

pub struct RunRequest {
    pub script: ScriptInput,
    pub args: Option<Value>,
    pub project_dir: PathBuf,
    pub limits: GivenLimits,
    /// For calls whose model names no backend.
    pub default_backend: Option<String>,
    pub mock: bool,
    pub permissions: Arc<dyn PermissionResolver>,
}

/// The run goes on if this is dropped.
pub struct StartedRun {
    pub id: RunId,
    pub name: String,
    task: JoinHandle<Result<(), StoreError>>,
    store: Store,
}

impl StartedRun {
    /// Waits for the run to end.
    pub async fn outcome(self) -> Result<Outcome, ServiceError> {
        self.task.await??;
        read(&self.store, self.id, |reader, run| Ok(Outcome::read(reader, run)?)).await
    }
}

impl Service {
    /// Returns once the run is in the store. The run waits for a reader of its events that falls
    /// behind, so drop the receiver if nothing reads it.
    pub async fn start(
        &self,
        request: RunRequest,
    ) -> Result<(StartedRun, mpsc::Receiver<RunEvent>), ServiceError> {
        let RunRequest { script, args, project_dir, limits, default_backend, mock, permissions } =
            request;
        let most_bytes = self.config.limits.script_bytes.get();
        let files = tokio::task::spawn_blocking(move || {
            Ok::<_, ServiceError>((script.read(most_bytes)?, input::project_dir(&project_dir)?))
        });
        let (script, project_dir) = files.await??;
        let default_backend = default_backend.or_else(|| self.config.default_backend.clone());
        let runner: Arc<dyn AgentRunner> =
            if mock { self.agents.clone().mock() } else { self.agents.clone() };
        let spec = RunSpec {
            script,
            args,
            project_dir,
            limits: RunLimits::default().with(limits),
            default_backend: default_backend.unwrap_or_else(|| DEFAULT_BACKEND.to_owned()),
            runner,
            mock,
        };

        let store = self.store().await?.clone();
        let admitted = self.engine.admit(&store, spec).await.map_err(ServiceError::Rejected)?;
        let (id, name) = (admitted.id.clone(), admitted.name.clone());
        let (sender, events) = mpsc::channel(MOST_WAITING_EVENTS);
        let links = RunLinks { events: sender, permissions, shutdown: self.shutdown.clone() };
        Ok((StartedRun { id, name, task: self.runs.spawn(admitted.execute(links)), store }, events))
    }

    /// A bounded and redacted view of any run, in any state.
    pub async fn status(
        &self,
        id: RunId,
        filter: SnapshotFilter,
    ) -> Result<Snapshot, ServiceError> {
        read(self.store().await?, id, |reader, run| Ok(Snapshot::read(reader, run, filter)?)).await
    }

    /// A part of a completed run's exact result.
    pub async fn result(
        &self,
        id: RunId,
        offset: usize,
        most_bytes: usize,
    ) -> Result<ResultPage, ServiceError> {
        let page = move |reader: &Reader, run: &RunRecord| {
            ResultPage::read(reader, run, offset, most_bytes)
        };
        read(self.store().await?, id, page).await
    }
}

async fn read<T: Send + 'static>(
    store: &Store,
    id: RunId,
    view: impl FnOnce(&Reader, &RunRecord) -> Result<T, ServiceError> + Send + 'static,
) -> Result<T, ServiceError> {
    let viewed = store.read(move |reader| match reader.run(&id)? {
        Some(run) => Ok(view(reader, &run)),
        None => Ok(Err(ServiceError::UnknownRun { id, recent: reader.recent_runs(RECENT_RUNS)? })),
    });
    viewed.await?
}
