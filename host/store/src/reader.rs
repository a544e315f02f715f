//! The queries.

use std::path::Path;

use agentprism_core::run::{CallInfo, CallState, RunLimits, RunStatus, TokenUsage};
use agentprism_core::{CallIndex, RunId, WorkflowError};
use rusqlite::{MAIN_DB, Params, Row, Transaction, params};
use serde_json::Value;

use crate::column::{Json, Name};
use crate::{NoteKind, StoreError, lease};

#[derive(Clone, Debug)]
pub struct RunRecord {
    key: i64,
    pub id: RunId,
    pub name: String,
    pub mock: bool,
    pub limits: RunLimits,
    /// A run whose owner has died reads as paused.
    pub status: RunStatus,
    pub error: Option<WorkflowError>,
    /// Unix milliseconds.
    pub started_at: u64,
    pub ended_at: Option<u64>,
    /// The size of the result's JSON, if the script returned one.
    pub result_bytes: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct CallRecord {
    pub info: CallInfo,
    pub state: CallState,
    pub usage: TokenUsage,
    pub error: Option<WorkflowError>,
}

pub struct Reader<'a> {
    db: Transaction<'a>,
    root: &'a Path,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(db: Transaction<'a>, root: &'a Path) -> Self {
        Self { db, root }
    }

    /// Call this first. An owner records the ending before it lets go, so the lock must be seen
    /// before the database is.
    pub fn run(&self, id: &RunId) -> Result<Option<RunRecord>, StoreError> {
        let owned = lease::is_held(self.root, id).map_err(|e| StoreError::new(self.root, e))?;
        let sql = "SELECT key, name, mock, limits, status, error, started_at, ended_at,
                       (SELECT octet_length(json) FROM results WHERE run = key)
                   FROM runs WHERE id = ?";
        let mut runs = self.rows(sql, [id.as_str()], |row| {
            let Name(status) = row.get(4)?;
            Ok(RunRecord {
                key: row.get(0)?,
                id: id.clone(),
                name: row.get(1)?,
                mock: row.get(2)?,
                limits: row.get::<_, Json<_>>(3)?.0,
                status: if status == RunStatus::Running && !owned {
                    RunStatus::Paused
                } else {
                    status
                },
                error: json(row, 5)?,
                started_at: row.get(6)?,
                ended_at: row.get(7)?,
                result_bytes: row.get(8)?,
            })
        })?;
        Ok(runs.pop())
    }

    /// The ids and names of the newest runs, newest first.
    pub fn recent_runs(&self, count: usize) -> Result<Vec<(RunId, String)>, StoreError> {
        let sql = "SELECT id, name FROM runs ORDER BY key DESC LIMIT ?";
        self.rows(sql, [count], |row| Ok((row.get::<_, Name<_>>(0)?.0, row.get(1)?)))
    }

    pub fn calls(&self, run: &RunRecord) -> Result<Vec<CallRecord>, StoreError> {
        let sql = "SELECT c.call, label, phase, backend, model, state, usage, j.error
                   FROM calls c LEFT JOIN journal j ON j.run = c.run AND j.seq = c.journal
                   WHERE c.run = ? ORDER BY c.call";
        self.rows(sql, [run.key], |row| {
            let Name(state) = row.get(5)?;
            let in_flight = matches!(state, CallState::Queued | CallState::Running);
            let abandoned = in_flight && run.status != RunStatus::Running;
            Ok(CallRecord {
                info: CallInfo {
                    index: CallIndex(row.get(0)?),
                    label: row.get(1)?,
                    phase: row.get(2)?,
                    backend: row.get(3)?,
                    model: row.get(4)?,
                },
                state: if abandoned { CallState::Unfinished } else { state },
                usage: json(row, 6)?.unwrap_or_default(),
                error: json(row, 7)?,
            })
        })
    }

    /// The value that a call gave the script.
    pub fn call_value(
        &self,
        run: &RunRecord,
        call: CallIndex,
    ) -> Result<Option<Value>, StoreError> {
        let sql = "SELECT value FROM calls c JOIN journal j ON j.run = c.run AND j.seq = c.journal
                   WHERE c.run = ? AND c.call = ?";
        Ok(self.rows(sql, params![run.key, call.0], |row| json(row, 0))?.pop().flatten())
    }

    /// The last `count` notes of a kind, oldest first.
    pub fn notes(
        &self,
        run: &RunRecord,
        kind: NoteKind,
        count: usize,
    ) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT text FROM notes WHERE run = ? AND kind = ? ORDER BY seq DESC LIMIT ?";
        let count = i64::try_from(count).unwrap_or(i64::MAX);
        let mut notes = self.rows(sql, params![run.key, Name(kind), count], |row| row.get(0))?;
        notes.reverse();
        Ok(notes)
    }

    pub fn note_count(&self, run: &RunRecord, kind: NoteKind) -> Result<usize, StoreError> {
        let sql = "SELECT count(*) FROM notes WHERE run = ? AND kind = ?";
        Ok(self.rows(sql, params![run.key, Name(kind)], |row| row.get(0))?.pop().unwrap_or(0))
    }

    pub fn result_value(&self, run: &RunRecord) -> Result<Option<Value>, StoreError> {
        let sql = "SELECT json FROM results WHERE run = ?";
        Ok(self.rows(sql, [run.key], |row| json(row, 0))?.pop().flatten())
    }

    /// Up to `most` bytes of the result's JSON, from `offset`.
    pub fn result(
        &self,
        run: &RunRecord,
        offset: usize,
        most: usize,
    ) -> Result<Vec<u8>, StoreError> {
        let mut bytes = vec![0; most.min(run.result_bytes.unwrap_or(0).saturating_sub(offset))];
        if !bytes.is_empty() {
            let blob = self.db.blob_open(MAIN_DB, "results", "json", run.key, true);
            let read = blob.and_then(|blob| blob.read_at_exact(&mut bytes, offset));
            read.map_err(|error| StoreError::new(self.root, error))?;
        }
        Ok(bytes)
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, StoreError> {
        let query =
            || self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>();
        query().map_err(|error| StoreError::new(self.root, error))
    }
}

fn json<T: serde::de::DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<Option<T>> {
    Ok(row.get::<_, Option<Json<T>>>(column)?.map(|json| json.0))
}
