//! Reads any run, whichever process owns it.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use agentprism_core::RunId;
use agentprism_core::event::Event;
use agentprism_core::run::RunStatus;
use agentprism_store::{Reader, RunRecord, StoreError};
use serde::Deserialize;
use tokio::sync::mpsc;

use crate::view::{EventPage, Need, Outcome, ResultPage, RunSummary, Snapshot, SnapshotFilter};
use crate::{Service, ServiceError, input};

const RECENT_RUNS: usize = 5;
const EVENTS_IN_A_PAGE: usize = 1000;
/// How often to poll the store while waiting on a run.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Default)]
pub struct EventCursor {
    /// The `seq` of the last event that the reader has.
    pub after: u64,
    /// Fail unless the events are of this stream.
    pub stream_id: Option<String>,
}

impl Service {
    /// A run's default backend if it has one, and its calls' model specs by label if a person chose them.
    pub(crate) async fn chosen_models(
        &self,
        id: &RunId,
    ) -> Result<(Option<String>, HashMap<String, String>), ServiceError> {
        self.view(id, None, |reader, run| {
            let pins = reader.admission(run)?.pins;
            let specs = reader.calls(run)?.into_iter().filter_map(|call| {
                let spec = call.info.model_spec();
                pins.site_models
                    .values()
                    .any(|chosen| *chosen == spec)
                    .then_some((call.info.label, spec))
            });
            let specs = specs.collect();
            Ok((pins.default_backend, specs))
        })
        .await
    }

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
            let page = self.event_page(id, Some(cursor.clone()), EVENTS_IN_A_PAGE).await?;
            *cursor = EventCursor { after: page.cursor, stream_id: Some(page.stream_id.clone()) };
            if !wait || !page.events.is_empty() || page.status != RunStatus::Running {
                return Ok(page);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns up to `count` events after the cursor, or the newest events if there is no cursor.
    pub async fn event_page(
        &self,
        id: &RunId,
        from: Option<EventCursor>,
        count: usize,
    ) -> Result<EventPage, ServiceError> {
        self.view(id, None, move |reader, run| {
            let newest = EventCursor {
                after: reader.last_event(run)?.saturating_sub(count as u64),
                stream_id: None,
            };
            EventPage::read(reader, run, &from.unwrap_or(newest), count)
        })
        .await
    }

    /// Sends the run's events from now on, and returns when it is no longer running.
    pub async fn relay_events(
        &self,
        id: &RunId,
        events: mpsc::Sender<Event>,
    ) -> Result<(), ServiceError> {
        let mut cursor =
            EventCursor { after: self.event_page(id, None, 0).await?.cursor, stream_id: None };
        loop {
            let page = self.events(id, &mut cursor, true).await?;
            for event in page.events.iter().filter_map(|line| Event::deserialize(&line.event).ok())
            {
                let _ = events.send(event).await;
            }
            if !page.has_more && page.status != RunStatus::Running {
                return Ok(());
            }
        }
    }

    /// Returns the run's script as it was when the run was admitted.
    pub async fn script(&self, id: &RunId) -> Result<String, ServiceError> {
        self.view(id, None, |reader, run| Ok(reader.admission(run)?.script)).await
    }

    /// Returns a value that changes whenever a run is added or deleted, or gets a result.
    pub async fn listing_version(&self) -> Result<(i64, i64, i64), ServiceError> {
        Ok(self.store().await?.read(|reader| reader.listing_version()).await?)
    }

    /// Newest first.
    pub async fn list(
        &self,
        project_dir: Option<&Path>,
        count: usize,
    ) -> Result<Vec<RunSummary>, ServiceError> {
        let project_dir = project_dir.map(input::project_dir).transpose()?;
        let ids =
            self.run_ids(project_dir.map(|dir| dir.to_string_lossy().into_owned()), count).await?;
        Ok(self.view_each(ids, RunSummary::read).await)
    }

    /// Lists the runs that need a person, newest first.
    pub async fn list_waiting(
        &self,
        project_dir: Option<&Path>,
    ) -> Result<Vec<RunSummary>, ServiceError> {
        let project = project_dir.map(input::project_dir).transpose()?;
        let mut open = self.store().await?.read(|reader| reader.all_runs()).await?;
        open.retain(|run| run.is_open && project.as_ref().is_none_or(|it| *it == *run.project_dir));
        let mut runs =
            self.view_each(open.into_iter().map(|run| run.id).collect(), RunSummary::read).await;
        runs.retain(|run| !run.waiting.is_empty());
        Ok(runs)
    }

    /// Reads a view of each run, and skips runs that have been deleted or cannot be read.
    pub(crate) async fn view_each<T: Send + 'static>(
        &self,
        ids: Vec<RunId>,
        read: fn(&Reader, &RunRecord) -> Result<T, StoreError>,
    ) -> Vec<T> {
        let mut runs = Vec::new();
        for id in ids {
            match self.view(&id, None, move |reader, run| Ok(read(reader, run)?)).await {
                Err(ServiceError::UnknownRun { .. }) => {}
                Err(error) => {
                    tracing::warn!("run {id} is left out, since it cannot be read: {error}")
                }
                Ok(run) => runs.push(run),
            }
        }
        runs
    }

    pub async fn run_ids(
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

    pub async fn run_status(&self, id: &RunId) -> Result<RunStatus, ServiceError> {
        Ok(self.record(id).await?.status)
    }

    /// Returns what the run needs from a person.
    pub async fn needs(&self, id: &RunId) -> Result<Vec<Need>, ServiceError> {
        self.view(id, None, |reader, run| Ok(Need::all(reader, run)?)).await
    }

    /// The number of its latest attempt.
    pub async fn attempt_of(&self, id: &RunId) -> Result<u32, ServiceError> {
        Ok(self.record(id).await?.attempt)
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
                None => ServiceError::UnknownRun {
                    id: id.to_string(),
                    recent: reader.recent_runs(None, RECENT_RUNS)?,
                },
            }))
        });
        viewed.await?
    }
}
