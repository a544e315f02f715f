//! A workspace's rows in the store, as its owner and its running calls read and write them.

use std::collections::HashMap;
use std::path::PathBuf;

use agentprism_calls::{Records, TurnId};
use agentprism_core::agent::SessionRef;
use agentprism_core::run::TokenUsage;
use agentprism_core::worktree::Worktree;
use agentprism_core::{CallIndex, ErrorCode, RunId, WorkflowError};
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
        let stored = json!([self.backends.lock().get(&turn.call), session.id]).to_string();
        // On a later turn's own row, it says that the prompt may have been sent.
        let save = |call| WorkspaceChange::Session(ask::name(call), stored.clone());
        self.write(vec![save(turn.session), save(turn.call)], Durability::Written).await
    }

    async fn save_worktree(&self, turn: TurnId, tree: &Worktree) -> Result<(), StoreError> {
        let change = WorkspaceChange::Worktree(ask::name(turn.session), tree.clone().into());
        self.write(vec![change], Durability::Written).await
    }

    async fn forget_answer(&self, call: CallIndex) -> Result<(), StoreError> {
        self.write(vec![WorkspaceChange::ForgetOutcome(ask::name(call))], Durability::Synced).await
    }

    async fn save_answer(
        &self,
        call: CallIndex,
        answer: &Value,
        _: TokenUsage,
    ) -> Result<(), StoreError> {
        let change =
            WorkspaceChange::Outcome(ask::name(call), outcome::encode(&Ok(answer.clone())));
        self.store
            .change_workspace(self.key, vec![change], Durability::Synced, Patience::Endless)
            .await
    }
}
