//! The run monitor: one page, the requests that it makes, and a listener for a browser. The MCP
//! door serves the same page and requests to hosts. This is not a public API.

mod control;
mod http;
pub mod replies;
pub mod requests;

use std::path::PathBuf;
use std::sync::Arc;

use agentprism_core::agent::AnswerChannel;
use agentprism_service::view::{CallReport, Changes};
use agentprism_service::{
    EventCursor, ResumeRequest, RunFilter, Service, ServiceError, TranscriptRange,
};
use async_trait::async_trait;

pub use crate::http::Listener;
use crate::replies::{Branches, Reply, RunResult};
use crate::requests::{Events, Request, Runs, View};

/// Built from `page/` by `.ci/page`.
pub const PAGE: &str = include_str!("../monitor.html");

const TRANSCRIPT_PAGE_BYTES: usize = 512 << 10;

pub struct Monitor {
    pub service: Arc<Service>,
    /// The project to list when a request names none. With `None`, all projects are listed.
    pub project: Option<PathBuf>,
    pub channel: AnswerChannel,
    pub resumer: Box<dyn Resumer>,
}

/// Decides which process owns a run that the page resumes.
#[async_trait]
pub trait Resumer: Send + Sync {
    /// Resumes the run, in such a way that its permission requests wait for a person's answer.
    async fn resume(&self, request: ResumeRequest) -> Result<(), String>;
}

impl Monitor {
    /// An error is a sentence for the page to show. It starts with `[CODE]` where a client may act on it.
    pub async fn respond(&self, request: Request) -> Result<Reply, String> {
        match request {
            Request::Runs(runs) => self.runs(runs).await.map_err(coded),
            Request::Events(events) => self.events(events).await.map_err(coded),
            Request::View(view) => self.view(view).await.map_err(coded),
            Request::Control(control) => self.control(control).await,
        }
    }

    async fn runs(
        &self,
        Runs { anchor_run_id: anchor, project_dir, query, offset, limit }: Runs,
    ) -> Result<Reply, ServiceError> {
        let project_dir = project_dir.or(self.project.clone());
        let mut list = self
            .service
            .run_cards(RunFilter { anchor, project_dir, query, offset, count: limit })
            .await?;
        list.projects.retain(|it| self.project.as_ref().is_none_or(|own| own == it));
        Ok(Reply::Runs(list))
    }

    async fn events(
        &self,
        Events { run_id, after, limit, stream_id }: Events,
    ) -> Result<Reply, ServiceError> {
        Ok(Reply::Events(
            self.service.event_page(&run_id, Some(EventCursor { after, stream_id }), limit).await?,
        ))
    }

    async fn view(&self, view: View) -> Result<Reply, ServiceError> {
        let service = &self.service;
        Ok(match view {
            View::Board { run_id, since } => {
                Reply::Board(service.board(&run_id, since).await?.into())
            }
            View::Call { run_id, call_index } => {
                Reply::Call(service.call_detail(&run_id, None, call_index).await?.into())
            }
            View::Result { run_id } => {
                Reply::Result(RunResult { text: service.readable_result(&run_id).await? })
            }
            View::Transcript { run_id, call_index, from, since } => {
                let range = TranscriptRange { from, since, most_bytes: TRANSCRIPT_PAGE_BYTES };
                Reply::Transcript(service.transcript(&run_id, None, call_index, range).await?)
            }
            View::Changes { run_id, call_index } => {
                let CallReport { files, notes, .. } =
                    service.call_report(&run_id, None, call_index).await?;
                Reply::Changes(Changes { files, notes })
            }
            View::Log { run_id, before } => Reply::Log(service.log_page(&run_id, before).await?),
            View::Branches { run_id } => {
                Reply::Branches(Branches { branches: service.branches(&run_id).await? })
            }
            View::Diff { worktree } => Reply::Changes(service.branch_changes(worktree).await?),
        })
    }
}

fn coded(error: ServiceError) -> String {
    match &error {
        ServiceError::UnknownRun { .. } => format!("[RUN_NOT_FOUND] {error}"),
        ServiceError::BadCursor { code, problem } => format!("[{code}] {problem}"),
        _ => error.to_string(),
    }
}
