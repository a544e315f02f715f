//! The queries that a comparison and its report need.

use std::collections::HashMap;

use agentprism_core::RunId;
use agentprism_core::event::Event;
use agentprism_core::isolation::Answer;
use agentprism_core::redact::redact;
use rusqlite::params;

use super::{Reader, json, optional_name};
use crate::{CallRecord, RunRecord, StoreError};

/// What a script asked for, and in which order it was answered.
pub struct Recording {
    /// In the order of their indexes.
    pub calls: Vec<RecordedCall>,
    /// By name, the journal entry of each timer that ended.
    pub timers: HashMap<String, usize>,
}

pub struct RecordedCall {
    pub record: CallRecord,
    /// The line and column of the script that made the call.
    pub site: Option<(u32, u32)>,
    /// How many outcomes the script had been given when it made the call.
    pub after: usize,
    /// The position of the call's outcome in the journal, unless the script returned without it.
    pub seq: Option<usize>,
}

impl Reader<'_> {
    pub fn recording(&self, run: &RunRecord) -> Result<Recording, StoreError> {
        self.check_journal(run)?;
        let (key, records) = ([run.attempt_key], self.calls(run)?);
        let sql =
            "SELECT line, col, after, journal FROM calls JOIN call_inputs USING (attempt, call)
                   WHERE attempt = ? ORDER BY call";
        let places: Vec<(Option<u32>, Option<u32>, _, _)> =
            self.rows(sql, key, |row| row.try_into())?;
        let is_dense = records.iter().zip(0..).all(|(call, index)| call.info.index.0 == index);
        if !is_dense || places.len() != records.len() {
            return Err(self.damaged(run, "some of its calls are missing".to_owned()));
        }
        let calls = records.into_iter().zip(places);
        let calls = calls.map(|(record, (line, column, after, seq))| RecordedCall {
            after,
            record,
            site: line.zip(column),
            seq,
        });
        let sql = "SELECT value ->> 'timer' AS name, seq FROM journal
                   WHERE attempt = ? AND call IS NULL AND name IS NOT NULL";
        let timers = self.rows(sql, key, |row| row.try_into())?.into_iter().collect();
        Ok(Recording { calls: calls.collect(), timers })
    }

    /// The answer of an agent call that ran in the latest attempt. Its duration is counted from its
    /// last start.
    pub fn answer(&self, run: &RunRecord, call: &CallRecord) -> Result<Answer, StoreError> {
        let sql = "SELECT coalesce(max(0, max(iif(event ->> 'type' = 'agentEnd', at, NULL))
                                        - max(iif(event ->> 'type' = 'agentStart', at, NULL))), 0)
                   FROM events WHERE run = ? AND event ->> 'callIndex' = ?";
        let latest = "SELECT iif(event ->> 'type' = 'standIn', event ->> 'model', NULL) FROM events
                      WHERE run = ? AND event ->> 'callIndex' = ? AND event ->> 'type' IN ('agentStart', 'standIn')
                      ORDER BY seq DESC LIMIT 1";
        let info = &call.info;
        let stand_in: Option<String> =
            self.row(latest, params![run.key, info.index.0], |row| row.get(0))?.flatten();
        Ok(Answer {
            model: stand_in.unwrap_or_else(|| info.model_spec()),
            result: self
                .call_json(run, info.index)?
                .and_then(|json| json.parse().ok())
                .unwrap_or_default(),
            error: call
                .error
                .as_ref()
                .map(|error| format!("{}: {}", error.code, redact(&error.message))),
            usage: call.spend.total(),
            duration_ms: self.number(sql, params![run.key, info.index.0])? as u64,
        })
    }

    /// The baseline run, if this run is a comparison.
    pub fn baseline_of(&self, run: &RunRecord) -> Result<Option<RunId>, StoreError> {
        let sql = "SELECT pins ->> '$.baseline.runId' FROM admissions WHERE run = ?";
        Ok(self.row(sql, [run.key], |row| optional_name(row, 0))?.flatten())
    }

    /// The events that say how a comparison's calls were matched to its baseline.
    pub fn matching_events(&self, run: &RunRecord) -> Result<Vec<Event>, StoreError> {
        let sql = "SELECT event FROM events
                   WHERE run = ? AND event ->> 'type' IN ('callMatched', 'diverged') ORDER BY seq";
        self.rows(sql, [run.key], |row| json(row, 0))
    }
}
