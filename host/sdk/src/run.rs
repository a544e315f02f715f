//! Watching and steering a run.

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::{self, AnswerChannel};
use agentprism_core::run::RunStatus;
use agentprism_core::{CallIndex, RunId};
use agentprism_service::{
    EventCursor, Service, ServiceError, Started, StartedRun, TranscriptRange,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;

use crate::convert::{convert, convert_whole};
use crate::{
    Error, Events, IsolationReport, Outcome, Permission, PermissionOption, PermissionRequest,
    Result, RunEvent, Status, TranscriptPage,
};

const TRANSCRIPT_PAGE_BYTES: usize = 256 << 10;

/// A handle on a run. The run goes on if the handle is dropped.
#[derive(Clone)]
pub struct Run {
    service: Arc<Service>,
    id: RunId,
    /// The outcome of the execution that this handle started, if it started one.
    ending: Option<Shared<BoxFuture<'static, Result<Outcome>>>>,
}

/// The session in which an agent made a call. [`Agent::resume_session`](crate::Agent::resume_session) reopens it.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct CallSession {
    /// The name of its backend.
    pub backend: String,
    /// The agent's own id for the session.
    pub id: String,
    /// The folder that it worked in.
    pub cwd: PathBuf,
}

/// A request for permission that waits for an answer from any process.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PendingPermission {
    /// For [`Run::answer`].
    pub id: String,
    /// Counts the run's calls from 0.
    pub call_index: u32,
    /// Its text is bounded, and credentials in it are hidden.
    pub request: PermissionRequest,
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

    /// The run's current state.
    pub async fn status(&self) -> Result<Status> {
        convert(self.service.event_page(&self.id, None, 0).await.map_err(Error::of_service)?.status)
    }

    /// Its phases, latest calls and log lines, as `agentprism status --json` prints them.
    pub async fn snapshot(&self) -> Result<Value> {
        let snapshot = self.service.status(&self.id, None, Default::default()).await;
        convert(snapshot.map_err(Error::of_service)?)
    }

    /// The session of one call, if it had one in this run.
    pub async fn session(&self, index: u32) -> Result<Option<CallSession>> {
        let detail = self.service.call_detail(&self.id, None, CallIndex(index)).await;
        convert(detail.map_err(Error::of_service)?.session)
    }

    /// A page of what a call's agent has said and done, from the entry with the index `from`.
    pub async fn transcript(&self, index: u32, from: u32) -> Result<TranscriptPage> {
        let range = TranscriptRange { from, since: 0, most_bytes: TRANSCRIPT_PAGE_BYTES };
        let page = self.service.transcript(&self.id, None, CallIndex(index), range).await;
        page.map(TranscriptPage::of).map_err(Error::of_service)
    }

    /// Adds text to the turn that a call's agent is taking. This fails unless the agent has
    /// accepted the text.
    pub async fn steer(&self, index: u32, text: impl Into<String>) -> Result<()> {
        let steered =
            self.service.steer(&self.id, CallIndex(index), text.into(), AnswerChannel::Library);
        steered.await.map_err(Error::of_service)
    }

    /// The requests for permission that wait for an answer, in the order of their calls.
    pub async fn pending_permissions(&self) -> Result<Vec<PendingPermission>> {
        let pending = |pending: agent::PendingPermission| {
            let agent::PendingPermission { label, title, request, .. } = pending;
            let options = request.options.into_iter().map(PermissionOption::of).collect();
            PendingPermission {
                id: pending.permission_id,
                call_index: pending.call_index.0,
                request: PermissionRequest { label, title, tool_call: request.tool_call, options },
            }
        };
        let all = self.service.pending_permissions(&self.id).await.map_err(Error::of_service)?;
        Ok(all.into_iter().map(pending).collect())
    }

    /// Answers a [pending request](Self::pending_permissions). If another process owns the run and
    /// is slow to act, this returns before it has acted, and the answer still applies.
    pub async fn answer(&self, id: &str, permission: Permission) -> Result<()> {
        let answered =
            self.service.answer(&self.id, id, permission.for_host(), AnswerChannel::Library).await;
        answered.map(drop).map_err(Error::of_service)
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

    /// Streams all of the run's events, from the first until the run ends or pauses.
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

    /// Pauses the run. No call starts once this returns, and the run pauses when its running calls
    /// have finished.
    pub async fn pause(&self) -> Result<()> {
        self.service.pause(&self.id).await.map(drop).map_err(Error::of_service)
    }

    /// Stops the run, and cuts its running calls short. The run can be resumed.
    pub async fn stop(&self) -> Result<()> {
        self.service.stop(&self.id).await.map(drop).map_err(Error::of_service)
    }

    /// Cancels one call, which gives the script `null`.
    pub async fn cancel_call(&self, index: u32) -> Result<()> {
        self.service.cancel(&self.id, CallIndex(index)).await.map(drop).map_err(Error::of_service)
    }

    /// Deletes the run from the store, unless it is running. Its worktrees stay.
    pub async fn delete(&self) -> Result<()> {
        self.service.prune(&self.id, false).await.map_err(Error::of_service)
    }
}
