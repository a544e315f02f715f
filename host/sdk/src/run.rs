//! Watching and steering a run.

use std::sync::Arc;
use std::time::SystemTime;

use agentprism_core::event::Event;
use agentprism_core::run::RunStatus;
use agentprism_core::{CallIndex, RunId};
use agentprism_service::view::EventLine;
use agentprism_service::{EventCursor, Service, ServiceError, Started, StartedRun};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;

use crate::convert::{convert, convert_whole};
use crate::error::system_time;
use crate::{Error, Events, IsolationReport, Outcome, Result, Status, Usage};

/// A handle on a run. The run goes on if it is dropped.
#[derive(Clone)]
pub struct Run {
    service: Arc<Service>,
    id: RunId,
    /// Of the execution that this handle started.
    ending: Option<Shared<BoxFuture<'static, Result<Outcome>>>>,
}

/// One entry of a run's stored history. Its text is bounded, and credentials in it are hidden.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunEvent {
    /// When it happened.
    pub at: SystemTime,
    /// What happened.
    pub kind: RunEventKind,
    /// All of it, as `agentprism events` prints its `event`.
    pub json: Value,
}

/// What a [`RunEvent`] reports. One that is `Other` today may get a variant of its own.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum RunEventKind {
    /// The script has entered a phase.
    #[non_exhaustive]
    Phase {
        /// As the script wrote it.
        title: String,
    },
    /// The script has logged a line.
    #[non_exhaustive]
    Log {
        /// Its text.
        message: String,
    },
    /// Something went amiss, and the run goes on.
    #[non_exhaustive]
    Warning {
        /// For a person to read.
        message: String,
    },
    /// An agent call or a tool call has started.
    #[non_exhaustive]
    CallStarted {
        /// Counts the run's calls from 0.
        index: u32,
        /// The call's label.
        label: String,
    },
    /// Such a call has its outcome. One that is reused never started.
    #[non_exhaustive]
    CallEnded {
        /// Counts the run's calls from 0.
        index: u32,
        /// The call's label.
        label: String,
        /// Why it failed, if it did.
        error: Option<String>,
        /// What it used.
        usage: Usage,
    },
    /// The run has ended or paused, or with `Running` has been resumed.
    Status(Status),
    /// See [`RunEvent::json`].
    Other,
}

impl RunEvent {
    fn of(line: EventLine) -> Self {
        use RunEventKind as Kind;
        let kind = match Event::deserialize(&line.event).unwrap_or(Event::Unknown) {
            Event::Phase { title } => Kind::Phase { title },
            Event::Log { message } => Kind::Log { message },
            Event::Warning { message } => Kind::Warning { message },
            Event::AgentStart { call, .. } | Event::ToolStart { call, .. } => {
                Kind::CallStarted { index: call.index.0, label: call.label }
            }
            Event::AgentEnd(end) | Event::ToolEnd(end) => Kind::CallEnded {
                index: end.call.index.0,
                label: end.call.label,
                error: end.error.map(|record| record.error),
                usage: Usage::of(end.usage),
            },
            Event::Complete { .. } => Kind::Status(Status::Completed),
            Event::Paused(_) => Kind::Status(Status::Paused),
            Event::Error { .. } => Kind::Status(Status::Failed),
            Event::Stopped => Kind::Status(Status::Stopped),
            Event::Resumed { .. } => Kind::Status(Status::Running),
            _ => Kind::Other,
        };
        Self { at: system_time(line.timestamp), kind, json: line.event }
    }
}

impl Run {
    pub(crate) fn new(service: Arc<Service>, id: RunId, started: Option<StartedRun>) -> Self {
        let ending = async |run: StartedRun| Outcome::of(run.outcome().await);
        Self { service, id, ending: started.map(|run| ending(run).boxed().shared()) }
    }

    pub(crate) fn owned(
        service: &Arc<Service>,
        started: Result<Started, ServiceError>,
    ) -> Result<Self> {
        let (run, _) = started.map_err(Error::of_service)?;
        Ok(Self::new(service.clone(), run.id.clone(), Some(run)))
    }

    /// The id by which any process can find it.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// Where it is now.
    pub async fn status(&self) -> Result<Status> {
        convert(self.service.event_page(&self.id, None, 0).await.map_err(Error::of_service)?.status)
    }

    /// Waits until it ends or pauses.
    pub async fn outcome(&self) -> Result<Outcome> {
        if let Some(ending) = &self.ending {
            return ending.clone().await;
        }
        let (unread, _) = tokio::sync::mpsc::channel(1);
        self.service.relay_events(&self.id, unread).await.map_err(Error::of_service)?;
        Outcome::of(self.service.outcome(&self.id, None).await)
    }

    /// For a run that is an [isolation](crate::Isolation): waits until it ends, and compares its answers.
    pub async fn isolation_report(&self) -> Result<IsolationReport> {
        self.outcome().await?;
        let (report, json) = convert_whole(
            self.service.isolation_report(&self.id).await.map_err(Error::of_service)?,
        )?;
        Ok(IsolationReport { json, ..report })
    }

    /// Its events with no gap, from its first until it ends or pauses.
    pub fn events(&self) -> Events<Result<RunEvent>> {
        let (service, id) = (self.service.clone(), self.id.clone());
        let pages = stream::try_unfold(Some(EventCursor::default()), move |cursor| {
            let (service, id) = (service.clone(), id.clone());
            async move {
                let Some(mut cursor) = cursor else { return Ok::<_, Error>(None) };
                let page =
                    service.events(&id, &mut cursor, true).await.map_err(Error::of_service)?;
                let has_more = page.has_more || page.status == RunStatus::Running;
                Ok(Some((
                    stream::iter(page.events.into_iter().map(RunEvent::of).map(Ok)),
                    has_more.then_some(cursor),
                )))
            }
        });
        Events(pages.try_flatten().fuse().boxed())
    }

    /// No call starts once this returns. The run pauses when its running calls have finished.
    pub async fn pause(&self) -> Result<()> {
        self.service.pause(&self.id).await.map(drop).map_err(Error::of_service)
    }

    /// Cuts its running calls short. It can be resumed.
    pub async fn stop(&self) -> Result<()> {
        self.service.stop(&self.id).await.map(drop).map_err(Error::of_service)
    }

    /// Cancels one call, which gives the script `null`.
    pub async fn cancel_call(&self, index: u32) -> Result<()> {
        self.service.cancel(&self.id, CallIndex(index)).await.map(drop).map_err(Error::of_service)
    }
}
