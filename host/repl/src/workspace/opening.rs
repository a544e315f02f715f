//! Reads a workspace from the store, and takes up the calls that its image waits for.

use std::path::Path;
use std::sync::Arc;

use agentprism_core::RunId;
use agentprism_sandbox::builtin::SCRIPT_RUNTIME;
use agentprism_store::{
    Durability, Patience, Reader, StoreError, WorkspaceChange, WorkspaceRecord,
};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Workspace;
use super::machine::Machine;
use crate::ask::Ask;
use crate::calls::{Calls, RequestSource, Rows};
use crate::image::Image;
use crate::state::State;
use crate::{ReplError, Resources};

/// The key of a project's workspace in the store. A path that is not UTF-8 is escaped, so that it
/// stays distinct from others.
fn stored_name(project: &Path) -> String {
    project.to_str().map_or_else(|| format!("{project:?}"), str::to_owned)
}

/// Reads a workspace's state and image, or says how they are damaged.
fn contents(
    reader: &Reader,
    record: &WorkspaceRecord,
) -> Result<Result<(State, Image), String>, StoreError> {
    let is_whole = |bytes: Vec<u8>| hex::encode(Sha256::digest(bytes)) == record.runtime;
    if record.runtime != SCRIPT_RUNTIME.sha256()
        && !reader.runtime_bytes(&record.runtime)?.is_some_and(is_whole)
    {
        return Ok(Err("its script runtime is missing or changed".to_owned()));
    }
    Ok(match serde_json::from_str::<State>(&record.state) {
        Ok(state) => Image::assemble(state.seal, reader.workspace_pages(record.key)?)
            .map(|image| (state, image)),
        Err(error) => Err(format!("its record cannot be read: {error}")),
    })
}

impl Workspace {
    /// Makes an empty workspace, which is not stored until it changes.
    pub(super) fn empty(project: &Path, owner: &RunId, resources: Arc<Resources>) -> Self {
        let state = State::default();
        let record = WorkspaceRecord {
            key: fastrand::i64(1..1 << 53),
            runtime: SCRIPT_RUNTIME.sha256().to_owned(),
            generation: 0,
            state: json!(state).to_string(),
        };
        Self::new(project, owner, resources, record, (state, Image::default()))
    }

    fn new(
        project: &Path,
        owner: &RunId,
        resources: Arc<Resources>,
        record: WorkspaceRecord,
        (state, image): (State, Image),
    ) -> Self {
        let rows = Rows {
            store: resources.store.clone(),
            key: record.key,
            project: project.to_owned(),
            owner: owner.clone(),
            backends: Default::default(),
        };
        let calls = Calls::new(rows, &resources, &state);
        Self {
            machine: Machine::new(image, record.runtime, calls.view()),
            resources,
            state,
            calls,
            incomplete: None,
            asker: None,
            generation: record.generation,
            saved_state: record.state,
        }
    }

    pub async fn open(
        project: &Path,
        owner: &RunId,
        resources: Arc<Resources>,
    ) -> Result<Self, ReplError> {
        let name = stored_name(project);
        let stored = resources.store.read(move |reader| {
            let Some(record) = reader.workspace(&name)? else { return Ok(None) };
            Ok(Some((contents(reader, &record)?, reader.open_workspace_calls(record.key)?, record)))
        });
        match stored.await? {
            None => Ok(Self::empty(project, owner, resources)),
            Some((Ok(contents), calls, record)) => {
                let mut workspace = Self::new(project, owner, resources, record, contents);
                for call in calls {
                    let ask = Ask::read(&call);
                    workspace
                        .calls
                        .dispatch(call, ask, RequestSource::Store, &workspace.resources)
                        .await?;
                }
                Ok(workspace)
            }
            Some((Err(damage), calls, WorkspaceRecord { key, .. })) => {
                let lost: Vec<_> = calls
                    .iter()
                    .map(|call| call.name.as_str())
                    .filter(|name| name.starts_with('c'))
                    .collect();
                let lost = if lost.is_empty() {
                    String::new()
                } else {
                    format!(", without the open calls {}", lost.join(", "))
                };
                let notice = format!(
                    "The stored workspace is damaged: {damage}. It is set aside in {} under the key {key}, and this one starts empty{lost}.",
                    resources.store.root().display()
                );
                resources
                    .store
                    .change_workspace(
                        key,
                        vec![WorkspaceChange::SetAside(damage)],
                        Durability::Synced,
                        Patience::Usual,
                    )
                    .await?;
                let mut workspace = Self::empty(project, owner, resources);
                workspace.state.lead(&notice);
                Ok(workspace)
            }
        }
    }

    /// Whether this copy is up to date, because no other process has changed the stored workspace.
    pub async fn is_current(&self) -> Result<bool, StoreError> {
        let name = stored_name(&self.calls.rows.project);
        let stored = self.resources.store.read(move |reader| reader.workspace(&name)).await?;
        let ours = (self.generation > 0).then_some((self.calls.rows.key, self.generation));
        Ok(stored.map(|record| (record.key, record.generation)) == ours)
    }

    pub(super) fn creation(&self) -> WorkspaceChange {
        WorkspaceChange::Create {
            project: stored_name(&self.calls.rows.project),
            sha256: SCRIPT_RUNTIME.sha256().to_owned(),
            runtime: SCRIPT_RUNTIME.bytes,
        }
    }
}
