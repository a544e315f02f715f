//! The queries that executing a run needs: its admission, its journal, and what it may reuse.

use std::sync::Arc;

use agentprism_core::approval::Approval;
use agentprism_core::lapse::Lapse;
use agentprism_core::run::Budget;
use agentprism_core::usage::TokenUsage;
use agentprism_core::{CallIndex, WorkflowError};
use rusqlite::params;
use serde_json::Value;

use super::{Reader, json, limit, name, optional_json, optional_name};
use crate::{
    Admission, CallPlan, CallRecord, Candidate, JournalEntry, NoteKind, RunRecord, SourceRecord,
    StoreError,
};

/// Everything that an attempt has recorded, except the journal's values.
pub struct History {
    pub calls: Vec<CallRecord>,
    /// The answers of the calls that were in their clean-up when the last execution died.
    pub answers: Vec<(CallIndex, Value)>,
    pub journal_entries: usize,
    /// The requests that are not calls and that have a journal entry.
    pub journaled: Vec<u32>,
    /// What `budget.spent()` last showed.
    pub spent: u64,
    /// Each pending timer's request, and the milliseconds that it had left.
    pub timers: Vec<(u32, u64)>,
    pub sources: Vec<SourceRecord>,
    pub candidates: Vec<Candidate>,
    pub notes: usize,
    pub script_notes: usize,
    pub warnings: Vec<String>,
    pub lapses: Vec<Lapse>,
    pub last_event: u64,
    pub usage: TokenUsage,
}

impl Reader<'_> {
    pub fn admission(&self, run: &RunRecord) -> Result<Admission, StoreError> {
        let sql = "SELECT runtime, pins, script_name, script, args FROM admissions WHERE run = ?";
        let found = self.row(sql, [run.key], |row| {
            Ok(Admission {
                runtime: row.get(0)?,
                pins: json(row, 1)?,
                script_name: row.get(2)?,
                script: row.get(3)?,
                args: row.get(4)?,
            })
        })?;
        found.ok_or_else(|| self.damaged(run, "its script is missing".to_owned()))
    }

    pub fn approvals(&self, run: &RunRecord) -> Result<Vec<Approval>, StoreError> {
        let sql = "SELECT id, channel FROM approvals WHERE run = ?";
        self.rows(sql, [run.key], |row| Ok(Approval { id: row.get(0)?, channel: name(row, 1)? }))
    }

    /// The record of the run's files. A run of store format 1, or a mock run, has none.
    pub fn files(&self, run: &RunRecord) -> Result<Option<Vec<u8>>, StoreError> {
        self.row("SELECT record FROM run_files WHERE run = ?", [run.key], |row| row.get(0))
    }

    pub fn component(&self, run: &RunRecord, sha256: &str) -> Result<Vec<u8>, StoreError> {
        let found = self.runtime_bytes(sha256)?;
        found.ok_or_else(|| self.damaged(run, "its script runtime is missing".to_owned()))
    }

    /// Returns the journal's length. A journal with missing entries is an error, because resuming
    /// it would pay for those calls again.
    pub fn check_journal(&self, run: &RunRecord) -> Result<usize, StoreError> {
        let key = [run.attempt_key];
        let entries = self.number("SELECT count(*) FROM journal WHERE attempt = ?", key)?;
        let expected = self.number(
            "SELECT max((SELECT coalesce(max(seq), -1) + 1 FROM journal WHERE attempt = ?1),
                        coalesce(max(journal), -1) + 1, coalesce(max(after), 0))
             FROM calls WHERE attempt = ?1",
            key,
        )?;
        if entries < expected {
            let missing = expected - entries;
            return Err(self
                .damaged(run, format!("{missing} of its {expected} journal entries are missing")));
        }
        Ok(entries)
    }

    pub fn history(&self, run: &RunRecord) -> Result<History, StoreError> {
        let key = [run.attempt_key];
        let timers = "SELECT request, left_ms FROM timers WHERE attempt = ?";
        let journaled = "SELECT request FROM journal WHERE attempt = ? AND call IS NULL";
        let answers = "SELECT call, value FROM answers WHERE attempt = ? AND call >= 0";
        Ok(History {
            answers: self.rows(answers, key, |row| Ok((CallIndex(row.get(0)?), json(row, 1)?)))?,
            calls: self.calls(run)?,
            journal_entries: self.check_journal(run)?,
            journaled: self.rows(journaled, key, |row| row.get(0))?,
            spent: self
                .number("SELECT coalesce(max(spent), 0) FROM journal WHERE attempt = ?", key)?
                as u64,
            timers: self.rows(timers, key, |row| row.try_into())?,
            sources: self.sources(run)?,
            candidates: self.candidates(run)?,
            notes: self
                .number("SELECT coalesce(max(seq), -1) + 1 FROM notes WHERE attempt = ?", key)?,
            script_notes: self
                .number("SELECT count(*) FROM notes WHERE attempt = ? AND from_script", key)?,
            warnings: self.notes(run, NoteKind::Warning, usize::MAX)?,
            lapses: self.lapses(run)?,
            last_event: self.last_event(run)?,
            usage: self.spend(run)?.total(),
        })
    }

    pub fn journal(
        &self,
        run: &RunRecord,
        from: usize,
        count: usize,
    ) -> Result<Vec<JournalEntry>, StoreError> {
        let sql =
            "SELECT seq, request, call, source, reused, error, value, total, spent FROM journal
                   WHERE attempt = ? AND seq >= ? ORDER BY seq LIMIT ?";
        self.rows(sql, params![run.attempt_key, from, limit(count)], |row| {
            Ok(JournalEntry {
                seq: row.get(0)?,
                request: row.get(1)?,
                call: row.get::<_, Option<_>>(2)?.map(CallIndex),
                source: name(row, 3)?,
                reused: row.get(4)?,
                error: optional_json(row, 5)?,
                value: self.kept(row, 6)?.map(Arc::new),
                budget: Budget { total: row.get(7)?, spent: row.get(8)? },
            })
        })
    }

    /// The errors of the requests that were refused.
    pub fn refusals(&self, run: &RunRecord) -> Result<Vec<WorkflowError>, StoreError> {
        let sql =
            "SELECT error FROM journal WHERE attempt = ? AND call IS NULL AND error IS NOT NULL";
        self.rows(sql, [run.attempt_key], |row| json(row, 0))
    }

    /// The run's child workflows, in the order of their numbers.
    pub fn sources(&self, run: &RunRecord) -> Result<Vec<SourceRecord>, StoreError> {
        let sql = "SELECT number, target, name, meta, script, coalesce(imports, 'null')
                   FROM sources LEFT JOIN source_imports USING (run, number)
                   WHERE run = ? ORDER BY number";
        self.rows(sql, [run.key], |row| {
            let (number, target, name) = (row.get(0)?, row.get(1)?, row.get(2)?);
            let imports = json::<Option<_>>(row, 5)?.unwrap_or_default();
            let (meta, script) = (json(row, 3)?, row.get(4)?);
            Ok(SourceRecord { number, target, name, meta, script, imports })
        })
    }

    /// Oldest call first.
    fn candidates(&self, run: &RunRecord) -> Result<Vec<Candidate>, StoreError> {
        let sql = "SELECT seq, call, after, kind, label, identity, iif(is_kept, 'done', state), base,
                       worktree, session, iif(kind = 'checkpoint', c.value, NULL),
                       seq IN (SELECT reused FROM journal WHERE attempt = ?1 AND reused IS NOT NULL),
                       source IS 'headless-default', turn, follows, tip, source IS 'script',
                       leftover, iif(state = 'unfinished' AND source IS NULL, c.value, NULL), denied
                   FROM candidates c LEFT JOIN candidate_turns USING (attempt, call) WHERE attempt = ?1 ORDER BY call";
        self.rows(sql, [run.attempt_key], |row| {
            Ok(Candidate {
                seq: row.get(0)?,
                call: row.get(1)?,
                after: row.get(2)?,
                kind: name(row, 3)?,
                label: row.get(4)?,
                identity: row.get(5)?,
                state: name(row, 6)?,
                decision: self.kept(row, 10)?.map(|_| self.kept_json(row, 10)).transpose()?,
                took_default: row.get(12)?,
                is_used: row.get(11)?,
                follows: row.get(14)?,
                was_cancelled: row.get(16)?,
                answer: optional_json(row, 18)?,
                plan: CallPlan {
                    reuse: None,
                    base: row.get(7)?,
                    worktree: row.get(8)?,
                    session: optional_json(row, 9)?,
                    turn: row.get(13)?,
                    tip: row.get(15)?,
                    leftover: optional_name(row, 17)?,
                    denied: row.get(19)?,
                },
            })
        })
    }

    /// Reads a finished candidate's value, its source, and what `budget.spent()` showed with it.
    pub fn candidate_entry(&self, run: &RunRecord, seq: usize) -> Result<JournalEntry, StoreError> {
        let sql = "SELECT iif(is_kept, t.value, c.value), source, spent, error
                   FROM candidates c LEFT JOIN candidate_turns t USING (attempt, call)
                   WHERE attempt = ? AND seq = ?";
        let found = self.row(sql, params![run.attempt_key, seq], |row| {
            let budget = Budget { total: None, spent: row.get(2)? };
            Ok(JournalEntry {
                value: self.kept(row, 0)?.map(Arc::new),
                error: optional_json(row, 3)?,
                budget,
                ..JournalEntry::new(0, None, name(row, 1)?)
            })
        })?;
        found.ok_or_else(|| self.damaged(run, "a result that it reuses is missing".to_owned()))
    }
}
