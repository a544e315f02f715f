//! The queries about a run's calls.

use agentprism_core::call::CallState;
use agentprism_core::event::Event;
use agentprism_core::run::RunStatus;
use agentprism_core::time::Timestamp;
use agentprism_core::usage::Spend;
use agentprism_core::worktree::Worktree;
use agentprism_core::{CallIndex, RunId};
use rusqlite::{Params, params};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Reader, json, name, optional_json, optional_name};
use crate::usage::StoredUsage;
use crate::{CallPlan, CallRecord, Exchange, RunRecord, StoreError};

/// The text in a turn's input.
#[derive(Deserialize)]
struct Asked {
    #[serde(default)]
    preamble: Vec<String>,
    prompt: String,
}

impl Reader<'_> {
    /// The attempt's calls, in the order of their indexes.
    pub fn calls(&self, run: &RunRecord) -> Result<Vec<CallRecord>, StoreError> {
        self.calls_where(run, "1", params![run.attempt_key])
    }

    pub fn call(&self, run: &RunRecord, call: CallIndex) -> Result<Option<CallRecord>, StoreError> {
        Ok(self.calls_where(run, "c.call = ?", params![run.attempt_key, call.0])?.pop())
    }

    /// The checkpoints that have no answer, and the calls whose agents wait for a permission.
    pub fn asking_calls(&self, run: &RunRecord) -> Result<Vec<CallRecord>, StoreError> {
        let asks = "c.journal IS NULL AND (info ->> 'kind' = 'checkpoint'
                        OR json_array_length(presence, '$.permissions') > 0)";
        self.calls_where(run, asks, params![run.attempt_key])
    }

    fn calls_where(
        &self,
        run: &RunRecord,
        condition: &'static str,
        params: impl Params,
    ) -> Result<Vec<CallRecord>, StoreError> {
        let sql = format!("SELECT info, c.request, identity, state, reuse, base, worktree, session, usage,
                       presence, j.source, j.error, started_at, ended_at, denied, turn, tip, leftover
                   FROM calls c LEFT JOIN journal j ON j.attempt = c.attempt AND j.seq = c.journal
                   WHERE c.attempt = ? AND {condition} ORDER BY c.call");
        self.rows(&sql, params, |row| {
            let state = name(row, 3)?;
            let in_flight = matches!(state, CallState::Queued | CallState::Running);
            let abandoned = in_flight && run.status != RunStatus::Running;
            let (info, session) = (json(row, 0)?, optional_json(row, 7)?);
            let is_cut = abandoned && state == CallState::Running && session.is_some();
            Ok(CallRecord {
                spend: StoredUsage::spend(optional_json(row, 8)?, &info, run.mock, is_cut),
                info,
                request: row.get(1)?,
                identity: row.get(2)?,
                state: if abandoned { CallState::Unfinished } else { state },
                plan: CallPlan {
                    reuse: optional_name(row, 4)?,
                    base: row.get(5)?,
                    worktree: row.get(6)?,
                    session,
                    turn: row.get(15)?,
                    tip: row.get(16)?,
                    leftover: optional_name(row, 17)?,
                    denied: None,
                },
                presence: optional_json(row, 9)?.filter(|_| !abandoned).unwrap_or_default(),
                source: optional_name(row, 10)?,
                error: optional_json(row, 11)?,
                denied: row.get(14)?,
                started_at: row.get::<_, Option<_>>(12)?.map(Timestamp),
                ended_at: row.get::<_, Option<_>>(13)?.map(Timestamp),
            })
        })
    }

    /// The JSON that a call gave the script.
    pub fn call_json(
        &self,
        run: &RunRecord,
        call: CallIndex,
    ) -> Result<Option<String>, StoreError> {
        let sql = "SELECT value FROM calls c JOIN journal j ON j.attempt = c.attempt AND j.seq = c.journal
                   WHERE c.attempt = ? AND c.call = ?";
        Ok(self.row(sql, params![run.attempt_key, call.0], |row| self.kept(row, 0))?.flatten())
    }

    /// A call's stored input. For a checkpoint, that is its question.
    pub fn call_input<T: DeserializeOwned>(
        &self,
        run: &RunRecord,
        call: CallIndex,
    ) -> Result<T, StoreError> {
        let sql = "SELECT input FROM call_inputs WHERE attempt = ? AND call = ?";
        let found =
            self.row(sql, params![run.attempt_key, call.0], |row| self.kept_json(row, 0))?;
        found.ok_or_else(|| self.damaged(run, format!("the input of call {call} is missing")))
    }

    /// The call whose outcome the script had just been given when it made this one.
    pub fn call_before(
        &self,
        run: &RunRecord,
        call: CallIndex,
    ) -> Result<Option<CallIndex>, StoreError> {
        let sql = "SELECT j.call FROM calls c JOIN journal j ON j.attempt = c.attempt AND j.seq = c.after - 1
                   WHERE c.attempt = ? AND c.call = ? AND j.call IS NOT NULL";
        self.row(sql, params![run.attempt_key, call.0], |row| row.get(0).map(CallIndex))
    }

    /// Whether an attempt other than this one has taken the call's session further.
    pub fn is_continued_elsewhere(
        &self,
        run: &RunRecord,
        call: CallIndex,
    ) -> Result<bool, StoreError> {
        let sql = "SELECT count(*) FROM calls c
                   JOIN continued_turns t ON t.turn = coalesce(c.turn, c.attempt || '/' || c.call)
                   WHERE c.attempt = ? AND c.call = ? AND t.attempt != c.attempt";
        Ok(self.number(sql, params![run.attempt_key, call.0])? > 0)
    }

    /// The turns of the call's conversation, from the first up to the call itself. Those that never
    /// reached an agent are left out.
    pub fn conversation(
        &self,
        run: &RunRecord,
        call: CallIndex,
    ) -> Result<Vec<Exchange>, StoreError> {
        let sql = "WITH RECURSIVE turns (call) AS (
                       SELECT ?2 UNION ALL
                       SELECT c.info ->> 'follows' FROM turns JOIN calls c ON c.attempt = ?1 AND c.call = turns.call
                   )
                   SELECT i.input, iif(j.error IS NULL, j.value, NULL)
                   FROM turns JOIN calls c ON c.attempt = ?1 AND c.call = turns.call
                   JOIN call_inputs i ON i.attempt = ?1 AND i.call = c.call
                   JOIN journal j ON j.attempt = ?1 AND j.seq = c.journal
                   WHERE c.session IS NOT NULL ORDER BY c.call";
        self.rows(sql, params![run.attempt_key, call.0], |row| {
            let Asked { mut preamble, prompt } = self.kept_json(row, 0)?;
            preamble.push(prompt);
            Ok(Exchange { prompt: preamble.join("\n\n"), answer: self.kept(row, 1)? })
        })
    }

    /// The calls that have events with a `seq` greater than `after`.
    pub fn calls_with_news(
        &self,
        run: &RunRecord,
        after: u64,
    ) -> Result<Vec<CallIndex>, StoreError> {
        let sql =
            "SELECT DISTINCT coalesce(event ->> 'callIndex', event ->> '$.record.index') AS call
                   FROM events WHERE run = ? AND seq > ? AND call IS NOT NULL";
        self.rows(sql, params![run.key, after], |row| row.get(0).map(CallIndex))
    }

    /// The last `count` events of a call in this attempt, oldest first, without its heartbeats.
    pub fn call_events(
        &self,
        run: &RunRecord,
        call: CallIndex,
        count: usize,
    ) -> Result<Vec<(Timestamp, Event)>, StoreError> {
        let sql = "SELECT at, event FROM events
                   WHERE run = ? AND at >= ? AND event ->> 'callIndex' = ? AND event ->> 'type' != 'agentProgress'
                   ORDER BY seq DESC LIMIT ?";
        let mut events =
            self.rows(sql, params![run.key, run.started_at.0, call.0, count], |row| {
                Ok((Timestamp(row.get(0)?), json(row, 1)?))
            })?;
        events.reverse();
        Ok(events)
    }

    /// The `permissionAnswered` event of this request, if it has been answered.
    pub fn permission_answer(
        &self,
        run: &RunRecord,
        id: &str,
    ) -> Result<Option<Event>, StoreError> {
        let sql = "SELECT event FROM events WHERE run = ? AND event ->> 'permissionId' = ?
                   ORDER BY seq DESC LIMIT 1";
        self.row(sql, params![run.key, id], |row| json(row, 0))
    }

    /// What the run has used in this attempt and all before it.
    pub fn spend(&self, run: &RunRecord) -> Result<Spend, StoreError> {
        let sql = "SELECT usage, info,
                       state = 'running' AND session IS NOT NULL AND (?3 OR number < ?2) AS is_cut
                   FROM attempts a JOIN calls c ON c.attempt = a.key
                   WHERE run = ?1 AND number <= ?2 AND (usage IS NOT NULL OR is_cut)";
        let mut total = Spend::default();
        let has_no_owner = run.status != RunStatus::Running;
        self.rows(sql, params![run.key, run.attempt, has_no_owner], |row| {
            let (stored, call) = (optional_json(row, 0)?, json(row, 1)?);
            total += &StoredUsage::spend(stored, &call, run.mock, row.get(2)?);
            Ok(())
        })?;
        Ok(total)
    }

    /// The runs that agents started within this one, oldest first.
    pub fn nested_runs(&self, run: &RunId) -> Result<Vec<RunRecord>, StoreError> {
        let sql = "SELECT id FROM run_settings s JOIN runs r ON r.key = s.run
                   WHERE settings ->> 'within' = ? ORDER BY r.key";
        let ids: Vec<RunId> = self.rows(sql, params![run.as_str()], |row| name(row, 0))?;
        ids.iter().filter_map(|id| self.run(id, None).transpose()).collect()
    }

    /// The worktrees that the run's calls made or reused, in this attempt and all before it.
    pub fn run_worktrees(&self, run: &RunRecord) -> Result<Vec<Worktree>, StoreError> {
        let sql = "SELECT record FROM worktrees WHERE id IN
                       (SELECT worktree FROM attempts a JOIN calls c ON c.attempt = a.key
                        WHERE run = ? AND number <= ?)
                   ORDER BY record ->> 'callIndex', rowid";
        self.rows(sql, params![run.key, run.attempt], |row| json(row, 0))
    }

    /// The worktrees of the calls that this attempt may reuse.
    pub fn candidate_worktrees(&self, run: &RunRecord) -> Result<Vec<Worktree>, StoreError> {
        let sql = "SELECT record FROM worktrees WHERE id IN (SELECT worktree FROM candidates WHERE attempt = ?)";
        self.rows(sql, [run.attempt_key], |row| json(row, 0))
    }

    /// This owner's worktrees whose ids appear in the text.
    pub fn worktrees_named_in(
        &self,
        owner: &RunId,
        text: &str,
    ) -> Result<Vec<Worktree>, StoreError> {
        let sql = "SELECT record FROM worktrees WHERE id > ?1 || '-' AND id < ?1 || '.' AND instr(?2, id)";
        self.rows(sql, [owner.as_str(), text], |row| json(row, 0))
    }

    /// The worktree whose id is `stem`, perhaps with `-` and more after it.
    pub fn worktree_from(&self, stem: &str) -> Result<Option<Worktree>, StoreError> {
        let sql = "SELECT record FROM worktrees WHERE id >= ?1 AND id < ?1 || '.'";
        self.row(sql, [stem], |row| json(row, 0))
    }

    pub fn worktree(&self, id: &str) -> Result<Option<Worktree>, StoreError> {
        self.row("SELECT record FROM worktrees WHERE id = ?", [id], |row| json(row, 0))
    }
}
