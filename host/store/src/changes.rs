//! Everything that a run's owner can write, and the SQL for it.

use std::collections::BTreeSet;

use agentprism_core::agent::SessionRef;
use agentprism_core::approval::Approval;
use agentprism_core::call::{CallInfo, CallState};
use agentprism_core::dialect::Dialect;
use agentprism_core::event::Event;
use agentprism_core::run::{Ending, RunLimits, RunStatus};
use agentprism_core::settings::RunSettings;
use agentprism_core::time::Timestamp;
use agentprism_core::transcript::Entry;
use agentprism_core::usage::Spend;
use agentprism_core::worktree::{Leftover, Worktree};
use agentprism_core::{CallIndex, RunId};
use rusqlite::{Connection, Params, params};

use crate::column::{Json, Name};
use crate::reader::{json, optional_json};
use crate::records::{
    Admission, CallPlan, JournalEntry, NoteKind, Presence, ReusePlan, SourceRecord,
};
use crate::usage::StoredUsage;
use crate::{texts, transcripts};

pub struct NewRun {
    pub id: RunId,
    pub name: String,
    pub project_dir: String,
    pub earlier_places: Vec<String>,
    pub mock: bool,
    pub dialect: Dialect,
    pub limits: RunLimits,
    pub settings: RunSettings,
    /// What the engine records of the files, unless the run is a rehearsal.
    pub files: Option<Vec<u8>>,
    pub reuse: Option<ReusePlan>,
    pub admission: Admission,
    pub runtime: &'static [u8],
}

pub struct NewCall {
    pub info: CallInfo,
    pub request: u32,
    pub after: usize,
    pub identity: String,
    /// The line and column where the script made the call.
    pub site: Option<(u32, u32)>,
    /// The call's input, as JSON.
    pub input: String,
}

/// One write to the store. Each applies to the run's latest attempt.
pub enum Change {
    /// Starts another attempt, which reuses the results of the one before.
    Retry {
        limits: RunLimits,
        rerun: Vec<String>,
        drops_unreached: bool,
        restarts: BTreeSet<CallIndex>,
    },
    Settings(RunSettings),
    /// Pins the default backend of a run that was admitted with none.
    DefaultBackend(String),
    Moved {
        project_dir: String,
        earlier_places: Vec<String>,
    },
    /// Replaces the record of the files.
    Files(Vec<u8>),
    /// Sets the attempt running again, and drops the requests to its earlier owner: those up to
    /// `last_request`, which was read before the run was claimed.
    Resume {
        limits: RunLimits,
        last_request: i64,
    },
    /// Writes a placeholder, which fails unless the disk has room for some answers. `Resume`
    /// deletes it.
    ProveRoom,
    Note {
        kind: NoteKind,
        seq: usize,
        from_script: bool,
        text: String,
    },
    Event(Box<Event>),
    CallQueued(Box<NewCall>),
    CallPlanned(CallIndex, CallPlan),
    CallStarted(CallIndex),
    /// The call will start again when the run is resumed. The text is shown as the call's activity
    /// until the run has paused.
    CallUnfinished(CallIndex, Option<String>),
    CallSession(CallIndex, SessionRef),
    /// The call's session never got the prompt, so no turn may continue from it.
    ForgetSession(CallIndex),
    /// Stores the call's answer, as JSON, until it can be journaled.
    CallAnswer(CallIndex, String),
    /// Deletes an answer that `CallAnswer` stored.
    ForgetAnswer(CallIndex),
    /// Claims the call's session for this attempt to continue, unless another attempt already has.
    ContinueTurn(CallIndex),
    /// The call's agent was denied this permission request, because nobody could be asked.
    CallDenied(CallIndex, String),
    CallProgress {
        call: CallIndex,
        spend: Spend,
        presence: Presence,
    },
    /// New and changed entries, numbered from the start of the call's latest execution.
    Transcript {
        call: CallIndex,
        entries: Vec<Entry>,
        most_bytes: usize,
    },
    Worktree(Box<Worktree>),
    /// The call's worktree, and what the call has left there.
    CallStay {
        call: CallIndex,
        worktree: String,
        tip: String,
        leftover: Option<Leftover>,
    },
    Source(Box<SourceRecord>),
    Approval(Approval),
    /// A timer, by its request, and the milliseconds that it has left.
    Timer(u32, u64),
    /// Appends an entry to the journal, and ends the entry's call.
    Journal(JournalEntry),
    /// Ends the attempt, and marks the calls that have not ended as unfinished.
    End(Ending),
    Delete,
}

struct Target<'a> {
    db: &'a Connection,
    id: &'a RunId,
    run: i64,
    attempt: i64,
    number: u32,
}

pub(crate) fn create(db: &Connection, new: &NewRun) -> rusqlite::Result<()> {
    let Admission { runtime, pins, script_name, script, args } = &new.admission;
    save_component(db, runtime, new.runtime)?;
    execute(
        db,
        "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, lower(hex(randomblob(16))))",
        params![new.id.as_str(), new.name, new.project_dir, new.mock, Name(new.dialect)],
    )?;
    let run = db.last_insert_rowid();
    let admission = params![run, runtime, Json(pins), script_name, script, args];
    execute(db, "INSERT INTO admissions VALUES (?, ?, ?, ?, ?, ?)", admission)?;
    save_settings(db, run, &new.settings)?;
    save_places(db, run, &new.earlier_places)?;
    new.files.iter().try_for_each(|record| save_files(db, run, record))?;
    begin_attempt(db, run, 1, new.limits, new.reuse.as_ref())
}

fn save_settings(db: &Connection, run: i64, settings: &RunSettings) -> rusqlite::Result<()> {
    execute(db, "INSERT OR REPLACE INTO run_settings VALUES (?, ?)", params![run, Json(settings)])
}

fn save_places(db: &Connection, run: i64, earlier: &[String]) -> rusqlite::Result<()> {
    execute(db, "INSERT OR REPLACE INTO run_places VALUES (?, ?)", params![run, Json(earlier)])
}

fn save_files(db: &Connection, run: i64, record: &[u8]) -> rusqlite::Result<()> {
    execute(db, "INSERT OR REPLACE INTO run_files VALUES (?, ?)", params![run, record])
}

fn begin_attempt(
    db: &Connection,
    run: i64,
    number: u32,
    limits: RunLimits,
    reuse: Option<&ReusePlan>,
) -> rusqlite::Result<()> {
    execute(
        db,
        "INSERT INTO attempts (run, number, reuse, limits, status, started_at) VALUES (?, ?, ?, ?, ?, ?)",
        params![
            run,
            number,
            reuse.map(Json),
            Json(limits),
            Name(RunStatus::Running),
            Timestamp::now().0
        ],
    )?;
    let Some(reuse) = reuse else { return Ok(()) };
    let attempt = db.last_insert_rowid();
    let sql =
        "SELECT a.key FROM attempts a JOIN runs r ON r.key = a.run WHERE id = ? AND number = ?";
    let earlier: i64 =
        db.query_one(sql, params![reuse.from.as_str(), reuse.attempt], |row| row.get(0))?;
    execute(
        db,
        include_str!("copy_candidates.sql"),
        params![attempt, earlier, reuse.drops_unreached, !reuse.restarts.is_empty()],
    )?;
    execute(
        db,
        include_str!("copy_candidate_turns.sql"),
        params![attempt, earlier, Json(&reuse.restarts)],
    )?;
    texts::adopt(db, run, attempt)
}

pub(crate) fn apply(db: &Connection, id: &RunId, changes: &[Change]) -> rusqlite::Result<()> {
    let mut target = Target::latest(db, id)?;
    changes.iter().try_for_each(|change| target.apply(change))
}

impl<'a> Target<'a> {
    fn latest(db: &'a Connection, id: &'a RunId) -> rusqlite::Result<Self> {
        let sql = "SELECT r.key, a.key, number FROM runs r JOIN attempts a ON a.run = r.key
                   WHERE id = ? ORDER BY number DESC LIMIT 1";
        let (run, attempt, number) =
            db.prepare_cached(sql)?.query_one([id.as_str()], |row| row.try_into())?;
        Ok(Self { db, id, run, attempt, number })
    }

    fn apply(&mut self, change: &Change) -> rusqlite::Result<()> {
        let Self { db, run, attempt, .. } = *self;
        match change {
            Change::Retry { limits, rerun, drops_unreached, restarts } => {
                let plan = ReusePlan {
                    from: self.id.clone(),
                    attempt: self.number,
                    rerun: rerun.clone(),
                    drops_unreached: *drops_unreached,
                    restarts: restarts.clone(),
                };
                begin_attempt(db, run, self.number + 1, *limits, Some(&plan))?;
                *self = Self::latest(db, self.id)?;
                Ok(())
            }
            Change::Settings(settings) => save_settings(db, run, settings),
            Change::DefaultBackend(name) => {
                let sql = "UPDATE admissions SET pins = json_set(pins, '$.defaultBackend', ?) WHERE run = ?";
                execute(db, sql, params![name, run])
            }
            Change::Moved { project_dir, earlier_places } => {
                let sql = "UPDATE runs SET project_dir = ? WHERE key = ?";
                execute(db, sql, params![project_dir, run])?;
                save_places(db, run, earlier_places)
            }
            Change::Files(record) => save_files(db, run, record),
            Change::Resume { limits, last_request } => self.resume(*limits, *last_request),
            Change::ProveRoom => {
                let sql = "INSERT OR REPLACE INTO answers VALUES (?, -1, hex(zeroblob(1 << 19)))";
                execute(db, sql, [attempt])
            }
            Change::Note { kind, seq, from_script, text } => execute(
                db,
                "INSERT INTO notes VALUES (?, ?, ?, ?, ?)",
                params![attempt, Name(kind), seq, from_script, text],
            ),
            Change::Event(event) => {
                let (json, projection) = event.project();
                execute(
                    db,
                    "INSERT INTO events VALUES
                     (?1, (SELECT coalesce(max(seq), 0) + 1 FROM events WHERE run = ?1), ?2, ?3, ?4, ?5)",
                    params![run, Timestamp::now().0, projection.redacted, projection.truncated, Json(json)],
                )
            }
            Change::CallQueued(call) => self.queue(call),
            Change::CallPlanned(call, CallPlan { reuse, base, worktree, session, turn, tip, leftover, .. }) => execute(
                db,
                "UPDATE calls SET reuse = ?, base = ?, worktree = ?, session = ?, turn = ?, tip = ?, leftover = ? WHERE attempt = ? AND call = ?",
                params![
                    reuse.map(Name),
                    base,
                    worktree,
                    session.as_ref().map(Json),
                    turn,
                    tip,
                    leftover.map(Name),
                    attempt,
                    call.0
                ],
            ),
            Change::CallStarted(call) => execute(
                db,
                "UPDATE calls SET state = ?1, started_at = ?2, ended_at = NULL,
                     first_entry = (SELECT max(seq) + 1 FROM transcripts WHERE attempt = ?3 AND call = ?4)
                 WHERE attempt = ?3 AND call = ?4",
                params![Name(CallState::Running), Timestamp::now().0, attempt, call.0],
            ),
            Change::CallUnfinished(call, why) => {
                let presence = Presence { activity: why.clone(), ..Presence::default() };
                execute(
                    db,
                    "UPDATE calls SET state = ?, ended_at = ?, presence = ? WHERE attempt = ? AND call = ?",
                    params![
                        Name(CallState::Unfinished),
                        Timestamp::now().0,
                        Json(presence),
                        attempt,
                        call.0
                    ],
                )
            }
            Change::CallSession(call, session) => execute(
                db,
                "UPDATE calls SET session = ? WHERE attempt = ? AND call = ?",
                params![Json(session), attempt, call.0],
            ),
            Change::ForgetSession(call) => execute(
                db,
                "UPDATE calls SET session = NULL WHERE attempt = ? AND call = ?",
                params![attempt, call.0],
            ),
            Change::CallAnswer(call, json) => execute(
                db,
                "INSERT OR REPLACE INTO answers VALUES (?, ?, ?)",
                params![attempt, call.0, json],
            ),
            Change::ForgetAnswer(call) => self.forget_answer(Some(call.0)),
            Change::ContinueTurn(call) => execute(
                db,
                "INSERT OR IGNORE INTO continued_turns
                 SELECT coalesce(turn, attempt || '/' || call), attempt FROM calls WHERE attempt = ? AND call = ?",
                params![attempt, call.0],
            ),
            Change::CallDenied(call, title) => execute(
                db,
                "UPDATE calls SET denied = coalesce(denied, ?) WHERE attempt = ? AND call = ?",
                params![title, attempt, call.0],
            ),
            Change::CallProgress { call, spend, presence } => execute(
                db,
                "UPDATE calls SET usage = ?, presence = ? WHERE attempt = ? AND call = ?",
                params![Json(StoredUsage::of(spend)), Json(presence), attempt, call.0],
            ),
            Change::Transcript { call, entries, most_bytes } => {
                transcripts::write(db, (attempt, *call), entries, *most_bytes)
            }
            Change::Worktree(worktree) => save_worktree(db, worktree),
            Change::CallStay { call, worktree, tip, leftover } => execute(
                db,
                "UPDATE calls SET worktree = ?, tip = ?, leftover = ? WHERE attempt = ? AND call = ?",
                params![worktree, tip, leftover.map(Name), attempt, call.0],
            ),
            Change::Source(source) => {
                let SourceRecord { number, target, name, meta, script, imports } = &**source;
                let row = params![run, number, target, name, Json(meta), script];
                execute(db, "INSERT INTO sources VALUES (?, ?, ?, ?, ?, ?)", row)?;
                let row = params![run, number, Json(imports)];
                execute(db, "INSERT INTO source_imports VALUES (?, ?, ?)", row)
            }
            Change::Approval(Approval { id, channel }) => execute(
                db,
                "INSERT OR IGNORE INTO approvals VALUES (?, ?, ?)",
                params![run, id, Name(channel)],
            ),
            Change::Timer(request, left_ms) => execute(
                db,
                "INSERT OR REPLACE INTO timers VALUES (?, ?, ?)",
                params![attempt, request, left_ms],
            ),
            Change::Journal(entry) => self.journal(entry),
            Change::End(ending) => self.end(ending),
            Change::Delete => {
                execute(db, "DELETE FROM runs WHERE key = ?", [run])?;
                forget_unused_components(db)
            }
        }
    }

    fn resume(&self, limits: RunLimits, last_request: i64) -> rusqlite::Result<()> {
        // Keep the requests that have a reply, because the requester may not have read it yet.
        let sql = "DELETE FROM controls WHERE run = ? AND key <= ? AND reply IS NULL";
        execute(self.db, sql, [self.run, last_request])?;
        let sql = "DELETE FROM answers WHERE call = -1 AND attempt IN (SELECT key FROM attempts WHERE run = ?)";
        execute(self.db, sql, [self.run])?;
        self.set_open_calls(CallState::Queued)?;
        execute(
            self.db,
            "UPDATE attempts SET status = ?, limits = ?, resumed_at = ?, error = NULL, pause = NULL,
                 ended_at = NULL WHERE key = ?",
            params![Name(RunStatus::Running), Json(limits), Timestamp::now().0, self.attempt],
        )
    }

    fn queue(&self, call: &NewCall) -> rusqlite::Result<()> {
        let NewCall { info, request, after, identity, site, input } = call;
        execute(
            self.db,
            "INSERT INTO calls (attempt, call, request, after, info, identity, state) VALUES (?, ?, ?, ?, ?, ?, ?)",
            params![
                self.attempt,
                info.index.0,
                request,
                after,
                Json(info),
                identity,
                Name(CallState::Queued)
            ],
        )?;
        let (line, column) = site.unzip();
        let input = texts::keep(self.db, self.run, input)?;
        let input = params![self.attempt, info.index.0, line, column, input];
        execute(self.db, "INSERT INTO call_inputs VALUES (?, ?, ?, ?, ?)", input)
    }

    fn forget_answer(&self, call: Option<u32>) -> rusqlite::Result<()> {
        let sql = "DELETE FROM answers WHERE attempt = ? AND call = ?";
        execute(self.db, sql, params![self.attempt, call])
    }

    fn journal(&self, entry: &JournalEntry) -> rusqlite::Result<()> {
        let JournalEntry { seq, request, source, reused, .. } = entry;
        let (call, error) = (entry.call.map(|call| call.0), entry.error.as_ref().map(Json));
        let state = if error.is_some() { CallState::Failed } else { CallState::Done };
        self.forget_answer(call)?;
        // The values of entries that are not calls stay inline, because SQL queries read them.
        let value = match entry.value.as_deref() {
            Some(json) if call.is_some() => Some(texts::keep(self.db, self.run, json)?),
            value => value.map(Into::into),
        };
        execute(
            self.db,
            "INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                self.attempt,
                seq,
                request,
                call,
                Name(source),
                reused,
                entry.budget.total.map(storable),
                storable(entry.budget.spent),
                error,
                value
            ],
        )?;
        execute(
            self.db,
            "UPDATE calls SET state = ?, journal = ?, ended_at = ?, presence = NULL WHERE attempt = ? AND call = ?",
            params![Name(state), seq, Timestamp::now().0, self.attempt, call],
        )
    }

    fn end(&self, ending: &Ending) -> rusqlite::Result<()> {
        let (status, error, pause) = match ending {
            Ending::Completed(_) => (RunStatus::Completed, None, None),
            Ending::Failed(error) => (RunStatus::Failed, Some(Json(error)), None),
            Ending::Paused(pause) => (RunStatus::Paused, None, Some(Json(pause))),
            Ending::Stopped => (RunStatus::Aborted, None, None),
        };
        if let Ending::Completed(Some(json)) = ending {
            execute(
                self.db,
                "INSERT OR REPLACE INTO results VALUES (?, ?)",
                params![self.attempt, texts::keep(self.db, self.run, json)?],
            )?;
        }
        self.set_open_calls(CallState::Unfinished)?;
        execute(
            self.db,
            "UPDATE attempts SET status = ?, error = ?, pause = ?, ended_at = ? WHERE key = ?",
            params![Name(status), error, pause, Timestamp::now().0, self.attempt],
        )
    }

    fn mark_usage_of_cut_calls(&self) -> rusqlite::Result<()> {
        let sql = "SELECT call, usage, info FROM calls
                   WHERE attempt = ? AND state = 'running' AND session IS NOT NULL";
        let read = |row: &rusqlite::Row| {
            let spend = StoredUsage::spend(optional_json(row, 1)?, &json(row, 2)?, false, true);
            Ok((row.get::<_, i64>(0)?, StoredUsage::of(&spend)))
        };
        let cut: rusqlite::Result<Vec<_>> =
            self.db.prepare(sql)?.query_map([self.attempt], read)?.collect();
        cut?.into_iter().try_for_each(|(call, usage)| {
            let sql = "UPDATE calls SET usage = ? WHERE attempt = ? AND call = ?";
            execute(self.db, sql, params![Json(usage), self.attempt, call])
        })
    }

    fn set_open_calls(&self, state: CallState) -> rusqlite::Result<()> {
        self.mark_usage_of_cut_calls()?;
        let sql =
            "UPDATE calls SET state = ?, presence = NULL WHERE attempt = ? AND journal IS NULL";
        execute(self.db, sql, params![Name(state), self.attempt])
    }
}

fn storable(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn save_component(db: &Connection, sha256: &str, bytes: &[u8]) -> rusqlite::Result<()> {
    if db.prepare_cached("SELECT 1 FROM components WHERE sha256 = ?")?.exists([sha256])? {
        return Ok(());
    }
    execute(db, "INSERT INTO components VALUES (?, ?)", params![sha256, bytes])
}

pub(crate) fn forget_unused_components(db: &Connection) -> rusqlite::Result<()> {
    let sql = "DELETE FROM components
               WHERE sha256 NOT IN (SELECT runtime FROM admissions UNION SELECT runtime FROM workspaces)";
    execute(db, sql, [])
}

pub(crate) fn save_worktree(db: &Connection, worktree: &Worktree) -> rusqlite::Result<()> {
    let sql =
        "INSERT INTO worktrees VALUES (?, ?) ON CONFLICT DO UPDATE SET record = excluded.record";
    execute(db, sql, params![worktree.id, Json(worktree)])
}

pub(crate) fn execute(db: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(params).map(drop)
}
