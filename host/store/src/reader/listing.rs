//! The queries that find runs.

use agentprism_core::RunId;
use rusqlite::params;

use super::{Reader, limit, name, optional_json};
use crate::StoreError;

/// The fields of a run that a listing needs to filter and sort it.
pub struct Listed {
    pub id: RunId,
    pub name: String,
    pub project_dir: String,
    /// The run is recorded as running or paused.
    pub is_open: bool,
}

impl Reader<'_> {
    /// The ids and names of the newest runs, newest first.
    pub fn recent_runs(
        &self,
        project_dir: Option<&str>,
        count: usize,
    ) -> Result<Vec<(RunId, String)>, StoreError> {
        let sql = "SELECT id, name FROM runs WHERE ?1 IS NULL OR project_dir = ?1 ORDER BY key DESC LIMIT ?2";
        self.rows(sql, params![project_dir, limit(count)], |row| Ok((name(row, 0)?, row.get(1)?)))
    }

    /// The project's newest run. With `is_real`, mock runs are passed over.
    pub fn newest_run(
        &self,
        project_dir: &str,
        is_real: bool,
    ) -> Result<Option<RunId>, StoreError> {
        let sql = "SELECT id FROM runs WHERE project_dir = ? AND NOT (mock AND ?) ORDER BY key DESC LIMIT 1";
        self.row(sql, params![project_dir, is_real], |row| name(row, 0))
    }

    /// The ids and names of the first `count` runs whose ids begin with `start`, ordered by id.
    pub fn runs_starting_with(
        &self,
        start: &str,
        count: usize,
    ) -> Result<Vec<(RunId, String)>, StoreError> {
        let sql =
            "SELECT id, name FROM runs WHERE id >= ?1 AND id < ?1 || '~' ORDER BY id LIMIT ?2";
        self.rows(sql, params![start, limit(count)], |row| Ok((name(row, 0)?, row.get(1)?)))
    }

    /// Newest first.
    pub fn all_runs(&self) -> Result<Vec<Listed>, StoreError> {
        let sql = "SELECT id, name, project_dir,
                       (SELECT status IN ('running', 'paused') FROM attempts WHERE run = r.key ORDER BY number DESC)
                   FROM runs r ORDER BY key DESC";
        self.rows(sql, [], |row| {
            let (id, is_open) = (name(row, 0)?, row.get::<_, Option<_>>(3)?.unwrap_or_default());
            Ok(Listed { id, name: row.get(1)?, project_dir: row.get(2)?, is_open })
        })
    }

    /// The newest real runs of this script in this project, newest first, each with its args.
    pub fn runs_of_script(
        &self,
        project_dir: &str,
        script: &str,
        count: usize,
    ) -> Result<Vec<(RunId, Option<serde_json::Value>)>, StoreError> {
        let sql = "SELECT id, args FROM runs r JOIN admissions a ON a.run = r.key
                   WHERE project_dir = ? AND NOT mock AND script = ? AND pins ->> 'baseline' IS NULL
                   ORDER BY key DESC LIMIT ?";
        self.rows(sql, params![project_dir, script, limit(count)], |row| {
            Ok((name(row, 0)?, optional_json(row, 1)?))
        })
    }

    /// A value that changes whenever a run is added or deleted, or gets a result.
    pub fn listing_version(&self) -> Result<(i64, i64, i64), StoreError> {
        let sql =
            "SELECT coalesce(max(key), 0), count(*), (SELECT count(*) FROM results) FROM runs";
        Ok(self.row(sql, [], |row| row.try_into())?.unwrap_or_default())
    }
}
