//! Finds the run or the call that a person means.

use std::path::Path;

use agentprism_core::call::CallState;
use agentprism_core::text::{near_miss, some_of, truncate};
use agentprism_core::{CallIndex, RunId};
use agentprism_store::CallRecord;

use crate::view::readable::line;
use crate::{Service, ServiceError};

const NEWEST: &str = "last";
const MOST_NAMED: usize = 5;
const MOST_NAMED_CALLS: usize = 20;

impl Service {
    /// Finds a run by its id, a unique prefix of its id, or `last`. `last` means the newest run of
    /// the project at `folder`, or else of the nearest parent folder that has runs.
    pub async fn find_run(&self, name: &str, folder: Option<&Path>) -> Result<RunId, ServiceError> {
        let name = truncate(name.trim(), 200).into_owned();
        if name == NEWEST {
            let unplaced =
                || ServiceError::Input("`last` needs a project. Give `projectDir`".to_owned());
            return self.newest_run(folder.ok_or_else(unplaced)?, false).await;
        }
        let (store, start) = (self.store().await?, name.clone());
        let found =
            store.read(move |reader| reader.runs_starting_with(&start, MOST_NAMED + 1)).await?;
        match &found[..] {
            _ if name.is_empty() => Err(ServiceError::Input(
                "name a run: its id, the start of that, or `last`".to_owned(),
            )),
            [] => {
                let recent = store.read(|reader| reader.recent_runs(None, MOST_NAMED)).await?;
                Err(ServiceError::UnknownRun { id: name, recent })
            }
            [(id, _), others @ ..] if others.is_empty() || id.as_str() == name => Ok(id.clone()),
            several => {
                let runs = several
                    .iter()
                    .take(MOST_NAMED)
                    .map(|(id, name)| format!("{id} ({})", line(name)));
                let (runs, more) = (
                    Vec::from_iter(runs).join(", "),
                    if several.len() > MOST_NAMED { ", …" } else { "" },
                );
                Err(ServiceError::Input(format!(
                    "the ids of several runs start with {name}: {runs}{more}"
                )))
            }
        }
    }

    /// Like `find_run`, but returns a well-formed id even if no run has it, so that the caller can
    /// report that in its own way.
    pub async fn find_or_take_run(
        &self,
        name: &str,
        folder: Option<&Path>,
    ) -> Result<RunId, ServiceError> {
        self.find_run(name, folder).await.or_else(|error| match (&error, name.parse()) {
            (ServiceError::UnknownRun { .. }, Ok(id)) => Ok(id),
            _ => Err(error),
        })
    }

    /// As `find_run`, for the run that a new one reuses. A real run cannot reuse made-up answers, so
    /// for it `last` passes over mock runs.
    pub async fn find_run_to_reuse(
        &self,
        name: &str,
        folder: &Path,
        is_real: bool,
    ) -> Result<RunId, ServiceError> {
        match name.trim() == NEWEST {
            true => self.newest_run(folder, is_real).await,
            false => self.find_run(name, Some(folder)).await,
        }
    }

    async fn newest_run(&self, folder: &Path, is_real: bool) -> Result<RunId, ServiceError> {
        let project = self.project(folder)?;
        let none = format!(
            "there is no {}run of {}, or of a folder above it",
            if is_real { "real " } else { "" },
            project.display()
        );
        let read = self.store().await?.read(move |reader| {
            let newest = |folder: &Path| reader.newest_run(&folder.to_string_lossy(), is_real);
            project.ancestors().find_map(|folder| newest(folder).transpose()).transpose()
        });
        read.await?.ok_or(ServiceError::Input(none))
    }

    /// Finds a call by its index or label. If several calls have the label, exactly one of them
    /// must be running, and that one is chosen.
    pub async fn find_call(
        &self,
        id: &RunId,
        attempt: Option<u32>,
        name: &str,
    ) -> Result<CallIndex, ServiceError> {
        let calls = self.view(id, attempt, |reader, run| Ok(reader.calls(run)?)).await?;
        if let Some(call) = name.parse().ok().and_then(|index: usize| calls.get(index)) {
            return Ok(call.info.index);
        }
        let labelled: Vec<_> = calls.iter().filter(|call| call.info.label == name).collect();
        let running: Vec<_> =
            labelled.iter().filter(|call| call.state == CallState::Running).collect();
        let list = |calls: &mut dyn Iterator<Item = &CallRecord>| {
            let named = calls.map(|call| {
                format!("{} ({}, {})", call.info.index, line(&call.info.label), call.state)
            });
            some_of(&Vec::from_iter(named), MOST_NAMED_CALLS)
        };
        let problem = match (&labelled[..], &running[..]) {
            (&[call], _) | (_, &[&call]) => return Ok(call.info.index),
            ([], _) if calls.is_empty() => "has made no call".to_owned(),
            ([], _) => match near_miss(name, calls.iter().map(|call| &*call.info.label)) {
                Some(meant) => {
                    format!("has no call \"{}\". Did you mean \"{}\"?", line(name), line(meant))
                }
                None => format!(
                    "has no call \"{}\". Its calls are {}",
                    line(name),
                    list(&mut calls.iter())
                ),
            },
            _ => format!(
                "has several calls of that label, so give an index: {}",
                list(&mut labelled.iter().copied())
            ),
        };
        Err(ServiceError::Input(format!("run {id} {problem}")))
    }
}
