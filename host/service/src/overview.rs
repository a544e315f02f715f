//! What a person who watches runs is shown.

use std::path::Path;

use agentprism_core::preview::Preview;
use agentprism_core::run::RunStatus;
use agentprism_core::{CallIndex, RunId};

use crate::view::{Board, CallDetail, RunCard, readable};
use crate::{Service, ServiceError, WorktreeDiff, input};

impl Service {
    /// The active runs, and then the newest. They are those of the anchor's project, and include
    /// it. With no anchor or project, they are of all projects.
    pub async fn run_cards(
        &self,
        anchor: Option<&RunId>,
        project_dir: Option<&Path>,
        count: usize,
    ) -> Result<Vec<RunCard>, ServiceError> {
        let project = match (anchor, project_dir) {
            (Some(anchor), _) => Some(self.record(anchor).await?.project_dir),
            (None, Some(folder)) => {
                Some(input::project_dir(folder)?.to_string_lossy().into_owned())
            }
            (None, None) => None,
        };
        let store = self.store().await?;
        let mut ids = store
            .read(move |reader| reader.active_and_recent_runs(project.as_deref(), count))
            .await?;
        ids.extend(anchor.filter(|anchor| !ids.contains(anchor)).cloned());
        let mut cards = self.view_each(ids, RunCard::read).await;
        // Only now is it known whose owner is alive.
        cards.sort_by_key(|card| card.status != RunStatus::Running);
        let is_anchor = |card: &RunCard| Some(&card.run_id) == anchor;
        let late_anchor = cards.iter().position(is_anchor).filter(|&place| place >= count);
        late_anchor.into_iter().for_each(|place| cards.swap(place, count.saturating_sub(1)));
        cards.truncate(count);
        Ok(cards)
    }

    /// Given the `cursor` of an earlier board, it may have only the calls that have changed.
    pub async fn board(&self, id: &RunId, since: Option<String>) -> Result<Board, ServiceError> {
        self.view(id, None, move |reader, run| Ok(Board::read(reader, run, since.as_deref())?))
            .await
    }

    pub async fn call_detail(
        &self,
        id: &RunId,
        call: CallIndex,
    ) -> Result<CallDetail, ServiceError> {
        self.view(id, None, move |reader, run| CallDetail::read(reader, run, call)).await
    }

    pub async fn readable_result(&self, id: &RunId) -> Result<Option<Preview>, ServiceError> {
        self.view(id, None, |reader, run| {
            Ok(reader.result_json(run)?.map(|json| readable::json(json.get())))
        })
        .await
    }

    /// The patch, and the notes on what it leaves out.
    pub async fn readable_diff(
        &self,
        worktree: String,
    ) -> Result<(Preview, Vec<String>), ServiceError> {
        let WorktreeDiff { patch, notes } = self.worktree_diff(&[worktree]).await?;
        Ok((readable::text(&String::from_utf8_lossy(&patch)), notes))
    }
}
