//! A workspace's rows in the store, as its owner and its running calls read and write them.

use std::collections::HashMap;
use std::path::PathBuf;

use agentprism_calls::{Records, TurnId};
use agentprism_core::agent::SessionRef;
use agentprism_core::usage::Spend;
use agentprism_core::worktree::{Leftover, Worktree};
use agentprism_core::{CallIndex, ErrorCode, RunId, WorkflowError};
use agentprism_engine::worktrees::KnownTrees;
use agentprism_store::{Durability, Patience, Store, StoreError, WorkspaceCall, WorkspaceChange};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::ask;
use crate::outcome::{self, Rejection};

pub struct Rows {
    pub store: Store,
    pub key: i64,
    pub project: PathBuf,
    /// The name of the workspace's lock, which stands for a run in the records of its worktrees.
    pub owner: RunId,
    /// The backend of each turn that is running, which is stored with its session.
    pub backends: Mutex<HashMap<CallIndex, String>>,
}

impl Rows {
    pub async fn find(&self, name: &str) -> Result<Option<WorkspaceCall>, StoreError> {
        let (key, name) = (self.key, name.to_owned());
        self.store.read(move |reader| reader.workspace_call(key, &name)).await
    }

    pub async fn get(&self, call: CallIndex) -> Result<WorkspaceCall, Rejection> {
        let missing = format!("the record of {} is missing", ask::name(call));
        let missing = WorkflowError::fatal(ErrorCode::PersistenceError, missing);
        Ok(self.find(&ask::name(call)).await?.ok_or(missing)?)
    }

    /// The workspace's worktrees that a call's input mentions.
    pub async fn trees_named_in(&self, call: &WorkspaceCall) -> Result<KnownTrees, StoreError> {
        let mut known = KnownTrees::default();
        if call.input.contains(self.owner.as_str()) {
            let (owner, input) = (self.owner.clone(), call.input.clone());
            let trees = self.store.read(move |reader| reader.worktrees_named_in(&owner, &input));
            trees.await?.into_iter().for_each(|tree| known.add(tree.call_index, tree));
        }
        Ok(known)
    }

    pub async fn write(
        &self,
        changes: Vec<WorkspaceChange>,
        durability: Durability,
    ) -> Result<(), StoreError> {
        self.store.change_workspace(self.key, changes, durability, Patience::Usual).await
    }
}

#[async_trait]
impl Records for Rows {
    async fn save_session(&self, turn: TurnId, session: &SessionRef) -> Result<(), StoreError> {
        let mut stored = vec![json!(self.backends.lock().get(&turn.call)), json!(session.id)];
        stored.extend((session.alternative > 0).then(|| json!(session.alternative)));
        let stored = Value::from(stored).to_string();
        // The session is also saved on the turn's own row, where it shows that the turn's prompt
        // may have been sent.
        let save = |call| WorkspaceChange::Session(ask::name(call), stored.clone());
        self.write(vec![save(turn.session), save(turn.call)], Durability::Written).await
    }

    async fn save_worktree(
        &self,
        tree: &Worktree,
        call: Option<(TurnId, Option<Leftover>)>,
    ) -> Result<(), StoreError> {
        let stay = call
            .map(|(turn, _)| WorkspaceChange::WorksIn(ask::name(turn.session), tree.id.clone()));
        let changes = [WorkspaceChange::Worktree(tree.clone().into())].into_iter().chain(stay);
        self.write(changes.collect(), Durability::Written).await
    }

    async fn forget_answer(&self, call: CallIndex) -> Result<(), StoreError> {
        self.write(vec![WorkspaceChange::ForgetOutcome(ask::name(call))], Durability::Synced).await
    }

    async fn save_answer(
        &self,
        call: CallIndex,
        answer: &Value,
        _: Spend,
    ) -> Result<(), StoreError> {
        let change =
            WorkspaceChange::Outcome(ask::name(call), outcome::encode(&Ok(answer.clone())));
        self.store
            .change_workspace(self.key, vec![change], Durability::Synced, Patience::Endless)
            .await
    }
}
