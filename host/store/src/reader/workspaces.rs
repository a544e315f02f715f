//! The queries that opening a REPL's workspace needs.

use agentprism_core::time::Timestamp;
use rusqlite::{Params, params};

use super::Reader;
use crate::{StoreError, WorkspaceCall, WorkspaceRecord};

impl Reader<'_> {
    pub fn workspace(&self, project: &str) -> Result<Option<WorkspaceRecord>, StoreError> {
        let sql = "SELECT key, runtime, generation, state FROM workspaces WHERE project = ? AND set_aside IS NULL";
        self.row(sql, [project], |row| {
            Ok(WorkspaceRecord {
                key: row.get(0)?,
                runtime: row.get(1)?,
                generation: row.get(2)?,
                state: row.get(3)?,
            })
        })
    }

    pub fn workspace_pages(&self, key: i64) -> Result<Vec<(usize, Vec<u8>)>, StoreError> {
        self.rows("SELECT number, bytes FROM workspace_pages WHERE workspace = ?", [key], |row| {
            row.try_into()
        })
    }

    pub fn runtime_bytes(&self, sha256: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.row("SELECT bytes FROM components WHERE sha256 = ?", [sha256], |row| row.get(0))
    }

    /// The calls that the workspace still waits for, in the order that they were made.
    pub fn open_workspace_calls(&self, key: i64) -> Result<Vec<WorkspaceCall>, StoreError> {
        self.workspace_calls("is_open ORDER BY request", [key])
    }

    pub fn workspace_call(
        &self,
        key: i64,
        name: &str,
    ) -> Result<Option<WorkspaceCall>, StoreError> {
        Ok(self.workspace_calls("name = ?", params![key, name])?.pop())
    }

    fn workspace_calls(
        &self,
        condition: &str,
        params: impl Params,
    ) -> Result<Vec<WorkspaceCall>, StoreError> {
        let sql = format!(
            "SELECT name, request, kind, made_at, is_begun, session, cost, worktree, lost, input, outcome
             FROM workspace_calls WHERE workspace = ? AND {condition}"
        );
        self.rows(&sql, params, |row| {
            let (
                name,
                request,
                kind,
                made_at,
                is_begun,
                session,
                cost,
                worktree,
                lost,
                input,
                outcome,
            ) = row.try_into()?;
            Ok(WorkspaceCall {
                name,
                request,
                kind,
                made_at: Timestamp(made_at),
                is_begun,
                session,
                cost,
                worktree,
                lost,
                input,
                outcome,
            })
        })
    }
}
