//! What a person who watches runs is shown.

use std::collections::BTreeSet;
use std::path::PathBuf;

use agentprism_core::RunId;
use agentprism_core::preview::Preview;
use agentprism_core::run::RunStatus;
use agentprism_store::{Listed, Reader, RunRecord, StoreError};

use crate::view::{Board, LogPage, Need, NeedKind, RunCard, RunList, readable};
use crate::{Service, ServiceError, input};

#[derive(Default)]
pub struct RunFilter {
    /// List the runs of this run's project. The unfiltered first page always includes this run.
    pub anchor: Option<RunId>,
    /// With no anchor, the project to list. With neither, all are listed.
    pub project_dir: Option<PathBuf>,
    /// Words that must each be in a run's id, name or project, in any case.
    pub query: String,
    pub offset: usize,
    pub count: usize,
}

/// Runs are listed in the order of these variants.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Question,
    Blocked,
    Running,
    None,
}

/// Returns a run's urgency, and the number of its needs.
fn urgency(reader: &Reader, run: &RunRecord) -> Result<(Urgency, usize), StoreError> {
    let needs = Need::all(reader, run)?;
    let urgency = match needs.first().map(|need| need.kind) {
        Some(NeedKind::Resume) => Urgency::Blocked,
        Some(_) => Urgency::Question,
        None if run.status == RunStatus::Running => Urgency::Running,
        None => Urgency::None,
    };
    Ok((urgency, needs.len()))
}

impl Service {
    /// The runs that wait for a person, then those that are running, and then the others. Each
    /// group has its newest first.
    pub async fn run_cards(&self, filter: RunFilter) -> Result<RunList, ServiceError> {
        let RunFilter { anchor, project_dir, query, offset, count } = filter;
        let all = self.store().await?.read(|reader| reader.all_runs()).await?;
        let projects: BTreeSet<_> = all.iter().map(|run| run.project_dir.clone()).collect();
        let project = match (&anchor, project_dir) {
            (Some(anchor), _) => Some(self.record(anchor).await?.project_dir),
            (None, None) => None,
            // A project that is listed may have been deleted since.
            (None, Some(folder)) => {
                Some(match folder.to_str().and_then(|path| projects.get(path)) {
                    Some(known) => known.clone(),
                    None => input::project_dir(&folder)?.to_string_lossy().into_owned(),
                })
            }
        };
        let query = query.to_lowercase();
        let matches = |Listed { id, name, project_dir, .. }: &Listed| {
            let text = format!("{id} {name} {project_dir}").to_lowercase();
            query.split_whitespace().all(|word| text.contains(word))
        };
        let (mut ranked, mut waiting) = (Vec::new(), 0);
        for run in all.iter().filter(|run| project.as_ref().is_none_or(|it| *it == run.project_dir))
        {
            let open = Vec::from_iter(run.is_open.then(|| run.id.clone()));
            let (urgency, needs) =
                self.view_each(open, urgency).await.pop().unwrap_or((Urgency::None, 0));
            waiting += needs;
            ranked.extend(matches(run).then(|| (urgency, run.id.clone())));
        }
        ranked.sort_by_key(|(urgency, _)| *urgency);
        let total = ranked.len();
        let mut ids: Vec<_> =
            ranked.into_iter().skip(offset).take(count).map(|(_, id)| id).collect();
        if let Some(anchor) =
            anchor.clone().filter(|it| offset == 0 && query.is_empty() && !ids.contains(it))
        {
            ids.pop();
            ids.push(anchor);
        }
        let runs = self.view_each(ids, RunCard::read).await;
        Ok(RunList {
            anchor_run_id: anchor,
            runs,
            total,
            waiting,
            projects: projects.into_iter().collect(),
        })
    }

    /// Reads a run's board. If `since` is the `cursor` of an earlier board, the result may hold
    /// only the calls that have changed.
    pub async fn board(&self, id: &RunId, since: Option<String>) -> Result<Board, ServiceError> {
        self.view(id, None, move |reader, run| Ok(Board::read(reader, run, since.as_deref())?))
            .await
    }

    /// Returns the page of log lines that ends before line `before`, or the last page.
    pub async fn log_page(
        &self,
        id: &RunId,
        before: Option<usize>,
    ) -> Result<LogPage, ServiceError> {
        self.view(id, None, move |reader, run| Ok(LogPage::read(reader, run, before)?)).await
    }

    pub async fn readable_result(&self, id: &RunId) -> Result<Option<Preview>, ServiceError> {
        self.view(id, None, |reader, run| {
            Ok(reader.result_json(run)?.map(|json| readable::json(json.get())))
        })
        .await
    }
}
