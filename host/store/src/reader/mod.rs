//! The queries. This file has those about runs as a whole.

mod calls;
mod history;
mod listing;
mod recording;
mod transcripts;
mod workspaces;

use std::path::Path;

use crate::texts;
use agentprism_core::RunId;
use agentprism_core::event::{Event, Projection};
use agentprism_core::lapse::Lapse;
use agentprism_core::pause::{Pause, PauseReason};
use agentprism_core::run::{Control, ControlReply, RunStatus};
use agentprism_core::time::Timestamp;
use agentprism_core::worktree::Worktree;
use rusqlite::types::Type;
use rusqlite::{MAIN_DB, Params, Row, Transaction, params};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub use self::history::History;
pub use self::listing::Listed;
pub use self::recording::{RecordedCall, Recording};
pub use self::transcripts::{TranscriptPart, TranscriptRange};
use crate::column::{Json, Name};
use crate::error::Problem;
use crate::lease::Purpose;
use crate::{EventRecord, NoteKind, RunRecord, StoreError, lease};

pub struct Reader<'a> {
    db: Transaction<'a>,
    root: &'a Path,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(db: Transaction<'a>, root: &'a Path) -> Self {
        Self { db, root }
    }

    /// The run as of its latest attempt, or of the one given.
    ///
    /// This must be the reader's first query, because the first query fixes its snapshot. An owner
    /// takes the lock before it records that it runs, and records its ending before it lets go. So
    /// a run has lost its owner only if the lock is free both before and after the snapshot is
    /// taken.
    pub fn run(&self, id: &RunId, attempt: Option<u32>) -> Result<Option<RunRecord>, StoreError> {
        let is_held = |purpose| {
            lease::is_held(&lease::of_run(self.root, id, purpose))
                .map_err(|e| StoreError::new(self.root, e))
        };
        let was_held = is_held(Purpose::Running)?;
        let Some(mut run) = self.recorded_run(id, attempt)? else { return Ok(None) };
        if run.status == RunStatus::Running && !was_held && !is_held(Purpose::Running)? {
            (run.status, run.pause) = (RunStatus::Paused, Some(Pause::interrupted()));
        }
        if let Some(pause) = run.pause.as_mut().filter(|pause| pause.resumes_at.is_some())
            && !is_held(Purpose::Waking)?
        {
            pause.resumes_at = None;
        }
        // A run that paused to restart a call counts as running, since its owner is about to begin
        // the next attempt.
        if run.pause.as_ref().is_some_and(|pause| pause.reason == PauseReason::Restarting)
            && attempt.is_none()
            && is_held(Purpose::Waking)?
        {
            (run.status, run.pause, run.ended_at) = (RunStatus::Running, None, None);
        }
        Ok(Some(run))
    }

    /// The run as recorded, for the process that holds its lock. If the status is "running" and
    /// that process did not record it, the previous owner died.
    pub fn owned_run(&self, id: &RunId) -> Result<RunRecord, StoreError> {
        let deleted =
            || Problem::Damaged { run: id.clone(), problem: "it has been pruned".to_owned() };
        self.recorded_run(id, None)?.ok_or_else(|| StoreError::new(self.root, deleted()))
    }

    fn recorded_run(
        &self,
        id: &RunId,
        attempt: Option<u32>,
    ) -> Result<Option<RunRecord>, StoreError> {
        let sql = "SELECT r.key, a.key, name, project_dir, mock, stream_id, number, reuse, limits, status,
                       error, pause, started_at, resumed_at, ended_at,
                       (SELECT bytes FROM result_places WHERE attempt = a.key), dialect,
                       (SELECT settings FROM run_settings WHERE run = r.key),
                       (SELECT earlier FROM run_places WHERE run = r.key)
                   FROM runs r JOIN attempts a ON a.run = r.key
                   WHERE id = ?1 AND (?2 IS NULL OR number = ?2) ORDER BY number DESC LIMIT 1";
        self.row(sql, params![id.as_str(), attempt], |row| {
            Ok(RunRecord {
                key: row.get(0)?,
                attempt_key: row.get(1)?,
                id: id.clone(),
                name: row.get(2)?,
                project_dir: row.get(3)?,
                earlier_places: optional_json(row, 18)?.unwrap_or_default(),
                settings: optional_json(row, 17)?.unwrap_or_default(),
                mock: row.get(4)?,
                dialect: name(row, 16)?,
                stream_id: row.get(5)?,
                attempt: row.get(6)?,
                reuse: optional_json(row, 7)?,
                limits: json(row, 8)?,
                status: name(row, 9)?,
                error: optional_json(row, 10)?,
                pause: optional_json(row, 11)?,
                started_at: Timestamp(row.get(12)?),
                resumed_at: row.get::<_, Option<_>>(13)?.map(Timestamp),
                ended_at: row.get::<_, Option<_>>(14)?.map(Timestamp),
                result_bytes: row.get(15)?,
            })
        })
    }

    /// The time of the latest event.
    pub fn updated_at(&self, run: &RunRecord) -> Result<Timestamp, StoreError> {
        let sql = "SELECT at FROM events WHERE run = ? ORDER BY seq DESC LIMIT 1";
        Ok(self.row(sql, [run.key], |row| row.get(0))?.map_or(run.started_at, Timestamp))
    }

    /// The last `count` notes of a kind, oldest first.
    pub fn notes(
        &self,
        run: &RunRecord,
        kind: NoteKind,
        count: usize,
    ) -> Result<Vec<String>, StoreError> {
        self.notes_before(run, kind, count, 0)
    }

    /// As `notes`, with the last `skipped` left out.
    pub fn notes_before(
        &self,
        run: &RunRecord,
        kind: NoteKind,
        count: usize,
        skipped: usize,
    ) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT text FROM notes WHERE attempt = ? AND kind = ? ORDER BY seq DESC LIMIT ? OFFSET ?";
        let mut notes =
            self.rows(sql, params![run.attempt_key, Name(kind), limit(count), skipped], |row| {
                row.get(0)
            })?;
        notes.reverse();
        Ok(notes)
    }

    pub fn lapses(&self, run: &RunRecord) -> Result<Vec<Lapse>, StoreError> {
        let sql = "SELECT text FROM notes WHERE attempt = ? AND kind = ? ORDER BY seq";
        self.rows(sql, params![run.attempt_key, Name(NoteKind::Lapse)], |row| json(row, 0))
    }

    /// Whether this attempt has a failed call, a denial for lack of anyone to ask, or a lapse.
    pub fn has_failures(&self, run: &RunRecord) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM calls c WHERE attempt = ?1 AND (denied NOT NULL OR state = 'failed'
                       AND (SELECT source FROM journal WHERE attempt = ?1 AND seq = c.journal) IS NOT 'script'))";
        Ok(self.number(sql, [run.attempt_key])? + self.note_count(run, NoteKind::Lapse)? > 0)
    }

    /// The key of the latest request to any run's owner. Later ones have higher keys.
    pub fn last_request(&self) -> Result<i64, StoreError> {
        Ok(self.number("SELECT coalesce(max(key), 0) FROM controls", [])? as i64)
    }

    pub fn note_count(&self, run: &RunRecord, kind: NoteKind) -> Result<usize, StoreError> {
        self.number(
            "SELECT count(*) FROM notes WHERE attempt = ? AND kind = ?",
            params![run.attempt_key, Name(kind)],
        )
    }

    pub fn result_json(&self, run: &RunRecord) -> Result<Option<Box<RawValue>>, StoreError> {
        self.row("SELECT json FROM results WHERE attempt = ?", [run.attempt_key], |row| {
            self.kept_json(row, 0)
        })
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
            let sql = "SELECT text FROM result_places WHERE attempt = ?";
            let (table, key) = match self.row(sql, [run.attempt_key], |row| row.get(0))?.flatten() {
                Some(text) => ("texts", text),
                None => ("results", run.attempt_key),
            };
            let blob = self.db.blob_open(MAIN_DB, table, "json", key, true);
            let read = blob.and_then(|blob| blob.read_at_exact(&mut bytes, offset));
            read.map_err(|error| StoreError::new(self.root, error))?;
        }
        Ok(bytes)
    }

    /// Reads a column that holds either JSON or a reference to JSON in the table `texts`.
    fn kept(&self, row: &Row, column: usize) -> rusqlite::Result<Option<String>> {
        row.get::<_, Option<String>>(column)?.map(|text| texts::read(&self.db, text)).transpose()
    }

    /// Parses what `kept` reads. SQL's `NULL` is read as JSON's `null`.
    fn kept_json<T: DeserializeOwned>(&self, row: &Row, column: usize) -> rusqlite::Result<T> {
        let json = self.kept(row, column)?;
        serde_json::from_str(json.as_deref().unwrap_or("null")).map_err(|error| {
            rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
        })
    }

    /// The `seq` of the latest event, or 0.
    pub fn last_event(&self, run: &RunRecord) -> Result<u64, StoreError> {
        let sql = "SELECT coalesce(max(seq), 0) FROM events WHERE run = ?";
        Ok(self.number(sql, [run.key])? as u64)
    }

    /// Up to `count` events with a `seq` greater than `after`. Fails if their numbers have a gap.
    pub fn events(
        &self,
        run: &RunRecord,
        after: u64,
        count: usize,
    ) -> Result<Vec<EventRecord>, StoreError> {
        let sql = "SELECT seq, at, redacted, truncated, event FROM events WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?";
        let events = self.rows(sql, params![run.key, after, limit(count)], |row| {
            let projection = Projection { redacted: row.get(2)?, truncated: row.get(3)? };
            Ok(EventRecord {
                seq: row.get(0)?,
                at: Timestamp(row.get(1)?),
                event: json(row, 4)?,
                projection,
            })
        })?;
        match events.iter().zip(after + 1..).find(|(event, expected)| event.seq != *expected) {
            Some((_, missing)) => Err(self.damaged(run, format!("event {missing} is missing"))),
            None => Ok(events),
        }
    }

    /// The unanswered requests to a run's owner whose keys are greater than `after`, each with its
    /// key.
    pub fn controls(&self, id: &RunId, after: i64) -> Result<Vec<(i64, Control)>, StoreError> {
        let sql = "SELECT key, control FROM controls
                   WHERE key > ? AND reply IS NULL AND run = (SELECT key FROM runs WHERE id = ?) ORDER BY key";
        let rows = self
            .rows(sql, params![after, id.as_str()], |row| Ok((row.get(0)?, json(row, 1).ok())))?;
        // A newer release may ask for something that this one cannot do.
        Ok(rows.into_iter().filter_map(|(key, control)| Some((key, control?))).collect())
    }

    /// The owner's answer to the request with this key, once it has given one.
    pub fn reply(&self, request: i64) -> Result<Option<ControlReply>, StoreError> {
        let sql = "SELECT reply FROM controls WHERE key = ?";
        Ok(self.row(sql, [request], |row| optional_json(row, 0))?.flatten())
    }

    /// Oldest first.
    pub fn late_warnings(&self, run: &RunRecord) -> Result<Vec<String>, StoreError> {
        self.rows("SELECT text FROM late_warnings WHERE run = ? ORDER BY rowid", [run.key], |row| {
            row.get(0)
        })
    }

    /// The events after this one that ask for a person or end an execution, each with its `seq`.
    pub fn alerts(
        &self,
        run: &RunRecord,
        after: u64,
    ) -> Result<Vec<(u64, Timestamp, Event)>, StoreError> {
        let sql = "SELECT seq, at, event FROM events WHERE run = ? AND seq > ? AND event ->> 'type' IN
                       ('permissionPending', 'checkpointPending', 'paused', 'complete', 'error', 'stopped')
                   ORDER BY seq";
        self.rows(sql, params![run.key, after], |row| {
            Ok((row.get(0)?, Timestamp(row.get(1)?), json(row, 2)?))
        })
    }

    pub fn has_taken_pause(&self, run: &RunRecord) -> Result<bool, StoreError> {
        Ok(self.number("SELECT count(*) FROM controls WHERE run = ? AND taken", [run.key])? > 0)
    }

    /// Oldest first.
    pub fn worktrees(&self) -> Result<Vec<Worktree>, StoreError> {
        self.rows("SELECT record FROM worktrees ORDER BY rowid", [], |row| json(row, 0))
    }

    pub fn damaged(&self, run: &RunRecord, problem: String) -> StoreError {
        StoreError::new(self.root, Problem::Damaged { run: run.id.clone(), problem })
    }

    fn number(&self, sql: &str, params: impl Params) -> Result<usize, StoreError> {
        Ok(self.row(sql, params, |row| row.get(0))?.unwrap_or(0))
    }

    fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, StoreError> {
        Ok(self.rows(sql, params, read)?.pop())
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

fn limit(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

pub(crate) fn json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    Ok(row.get::<_, Json<T>>(column)?.0)
}

pub(crate) fn optional_json<T: DeserializeOwned>(
    row: &Row,
    column: usize,
) -> rusqlite::Result<Option<T>> {
    Ok(row.get::<_, Option<Json<T>>>(column)?.map(|json| json.0))
}

fn name<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    Ok(row.get::<_, Name<T>>(column)?.0)
}

fn optional_name<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<Option<T>> {
    Ok(row.get::<_, Option<Name<T>>>(column)?.map(|name| name.0))
}
