//! Reads any run, whichever process owns it.

use std::path::Path;
use std::time::Duration;

use agentprism_core::RunId;
use agentprism_core::run::RunStatus;
use agentprism_store::{Reader, RunRecord};

use crate::view::{EventPage, Outcome, ResultPage, RunSummary, Snapshot, SnapshotFilter};
use crate::{Service, ServiceError, input};

const RECENT_RUNS: usize = 5;
const EVENTS_IN_A_PAGE: usize = 1000;
/// How often a run that someone waits on is looked at.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Default)]
pub struct EventCursor {
    /// The `seq` of the last event that the reader has.
    pub after: u64,
    /// Fail unless the events are of this stream.
    pub stream_id: Option<String>,
}

impl Service {
    /// A bounded and redacted view. `attempt` defaults to the latest, here and below.
    pub async fn status(
        &self,
        id: &RunId,
        attempt: Option<u32>,
        filter: SnapshotFilter,
    ) -> Result<Snapshot, ServiceError> {
        self.view(id, attempt, |reader, run| Ok(Snapshot::read(reader, run, filter)?)).await
    }

    /// The whole outcome, with the result and the log.
    pub async fn outcome(&self, id: &RunId, attempt: Option<u32>) -> Result<Outcome, ServiceError> {
        self.view(id, attempt, |reader, run| Ok(Outcome::read(reader, run)?)).await
    }

    /// A part of a completed run's exact result.
    pub async fn result(
        &self,
        id: &RunId,
        attempt: Option<u32>,
        offset: usize,
        most_bytes: usize,
    ) -> Result<ResultPage, ServiceError> {
        self.view(id, attempt, move |reader, run| ResultPage::read(reader, run, offset, most_bytes))
            .await
    }

    /// The events after the cursor, which is moved past them. With `wait`, a page is empty only
    /// if the run is not running.
    pub async fn events(
        &self,
        id: &RunId,
        cursor: &mut EventCursor,
        wait: bool,
    ) -> Result<EventPage, ServiceError> {
        loop {
            let from = cursor.clone();
            let page = self
                .view(id, None, move |reader, run| {
                    EventPage::read(reader, run, &from, EVENTS_IN_A_PAGE)
                })
                .await?;
            *cursor = EventCursor { after: page.cursor, stream_id: Some(page.stream_id.clone()) };
            if !wait || !page.events.is_empty() || page.status != RunStatus::Running {
                return Ok(page);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Newest first.
    pub async fn list(
        &self,
        project_dir: Option<&Path>,
        count: usize,
    ) -> Result<Vec<RunSummary>, ServiceError> {
        let project_dir = project_dir.map(input::project_dir).transpose()?;
        let mut runs = Vec::new();
        for id in
            self.run_ids(project_dir.map(|dir| dir.to_string_lossy().into_owned()), count).await?
        {
            match self.view(&id, None, |reader, run| Ok(RunSummary::read(reader, run)?)).await {
                Err(ServiceError::UnknownRun { .. }) => {}
                Err(error) => {
                    tracing::warn!("run {id} is left out, since it cannot be read: {error}")
                }
                Ok(run) => runs.push(run),
            }
        }
        Ok(runs)
    }

    pub(crate) async fn run_ids(
        &self,
        project_dir: Option<String>,
        count: usize,
    ) -> Result<Vec<RunId>, ServiceError> {
        let recent = self
            .store()
            .await?
            .read(move |reader| reader.recent_runs(project_dir.as_deref(), count));
        Ok(recent.await?.into_iter().map(|(id, _)| id).collect())
    }

    pub(crate) async fn record(&self, id: &RunId) -> Result<RunRecord, ServiceError> {
        self.view(id, None, |_, run| Ok(run.clone())).await
    }

    pub(crate) async fn view<T: Send + 'static>(
        &self,
        id: &RunId,
        attempt: Option<u32>,
        view: impl FnOnce(&Reader, &RunRecord) -> Result<T, ServiceError> + Send + 'static,
    ) -> Result<T, ServiceError> {
        let id = id.clone();
        let viewed = self.store().await?.read(move |reader| {
            if let Some(run) = reader.run(&id, attempt)? {
                return Ok(view(reader, &run));
            }
            Ok(Err(match reader.run(&id, None)? {
                Some(run) => ServiceError::Input(format!(
                    "the attempts of run {id} are 1 to {}",
                    run.attempt
                )),
                None => {
                    ServiceError::UnknownRun { id, recent: reader.recent_runs(None, RECENT_RUNS)? }
                }
            }))
        });
        viewed.await?
    }
}
