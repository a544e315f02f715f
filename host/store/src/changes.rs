//! Everything that a run's owner can write, and the SQL for it.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use agentprism_core::agent::AgentCall;
use agentprism_core::run::{CallInfo, CallState, Ending, RunLimits, RunStatus, TokenUsage};
use agentprism_core::{CallIndex, RunId, WorkflowError};
use rusqlite::{Connection, Params, params};
use serde::Serialize;

use crate::column::{Json, Name};

pub struct NewRun {
    pub id: RunId,
    pub name: String,
    pub project_dir: String,
    pub mock: bool,
    pub limits: RunLimits,
    pub runtime_sha256: String,
    pub runtime: &'static [u8],
    pub default_backend: String,
    pub script_name: String,
    pub script: String,
    pub args: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    Phase,
    Log,
    Warning,
}

/// One thing that the script is given.
#[derive(Clone, Debug)]
pub struct JournalEntry {
    pub seq: usize,
    pub request: u32,
    /// A request that was refused has no call.
    pub call: Option<CallIndex>,
    pub error: Option<WorkflowError>,
    /// JSON. With none, the error is thrown.
    pub value: Option<Arc<String>>,
}

pub enum Change {
    Create(Box<NewRun>),
    Note {
        kind: NoteKind,
        seq: usize,
        text: String,
    },
    CallQueued {
        info: CallInfo,
        call: Arc<AgentCall>,
        site: Option<(u32, u32)>,
    },
    CallStarted(CallIndex),
    CallUsed(CallIndex, TokenUsage),
    /// Also ends the entry's call.
    Journal(JournalEntry),
    /// Also marks the calls that have not ended as unfinished.
    End(Ending),
}

pub(crate) fn apply(db: &Connection, id: &RunId, changes: &[Change]) -> rusqlite::Result<()> {
    if let Some(Change::Create(new)) = changes.first() {
        create(db, new)?;
    }
    let run: i64 = db
        .prepare_cached("SELECT key FROM runs WHERE id = ?")?
        .query_one([id.as_str()], |row| row.get(0))?;
    changes.iter().try_for_each(|change| match change {
        Change::Create(_) => Ok(()),
        Change::Note { kind, seq, text } => execute(
            db,
            "INSERT INTO notes VALUES (?, ?, ?, ?)",
            params![run, Name(kind), seq, text],
        ),
        Change::CallQueued { info, call, site } => {
            let CallInfo { index, label, phase, backend, model } = info;
            execute(
                db,
                "INSERT INTO calls (run, call, label, phase, backend, model, state)
                 VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![run, index.0, label, phase, backend, model, Name(CallState::Queued)],
            )?;
            let (line, column) = site.unzip();
            let input = params![run, index.0, line, column, Json(&**call)];
            execute(db, "INSERT INTO call_inputs VALUES (?, ?, ?, ?, ?)", input)
        }
        Change::CallStarted(call) => execute(
            db,
            "UPDATE calls SET state = ? WHERE run = ? AND call = ?",
            params![Name(CallState::Running), run, call.0],
        ),
        Change::CallUsed(call, usage) => execute(
            db,
            "UPDATE calls SET usage = ? WHERE run = ? AND call = ?",
            params![Json(usage), run, call.0],
        ),
        Change::Journal(entry) => journal(db, run, entry),
        Change::End(ending) => end(db, run, ending),
    })
}

fn create(db: &Connection, new: &NewRun) -> rusqlite::Result<()> {
    let mut known = db.prepare_cached("SELECT 1 FROM components WHERE sha256 = ?")?;
    if !known.exists([&new.runtime_sha256])? {
        execute(
            db,
            "INSERT INTO components VALUES (?, ?)",
            params![new.runtime_sha256, new.runtime],
        )?;
    }
    let (limits, status) = (Json(new.limits), Name(RunStatus::Running));
    execute(
        db,
        "INSERT INTO runs (id, name, project_dir, mock, limits, status, started_at)
         VALUES (?, ?, ?, ?, ?, ?, ?)",
        params![new.id.as_str(), new.name, new.project_dir, new.mock, limits, status, now()],
    )?;
    execute(
        db,
        "INSERT INTO admissions VALUES (last_insert_rowid(), ?, ?, ?, ?, ?)",
        params![new.runtime_sha256, new.default_backend, new.script_name, new.script, new.args],
    )
}

fn journal(db: &Connection, run: i64, entry: &JournalEntry) -> rusqlite::Result<()> {
    let (call, error) = (entry.call.map(|call| call.0), entry.error.as_ref().map(Json));
    let state = if error.is_some() { CallState::Failed } else { CallState::Done };
    execute(
        db,
        "INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?)",
        params![run, entry.seq, entry.request, call, error, entry.value.as_deref()],
    )?;
    execute(
        db,
        "UPDATE calls SET state = ?, journal = ? WHERE run = ? AND call = ?",
        params![Name(state), entry.seq, run, call],
    )
}

fn end(db: &Connection, run: i64, ending: &Ending) -> rusqlite::Result<()> {
    let (status, error) = match ending {
        Ending::Completed(_) => (RunStatus::Completed, None),
        Ending::Failed(error) => (RunStatus::Failed, Some(Json(error))),
        Ending::Interrupted => (RunStatus::Paused, None),
    };
    if let Ending::Completed(Some(json)) = ending {
        execute(db, "INSERT INTO results VALUES (?, ?)", params![run, json])?;
    }
    execute(
        db,
        "UPDATE calls SET state = ? WHERE run = ? AND journal IS NULL",
        params![Name(CallState::Unfinished), run],
    )?;
    execute(
        db,
        "UPDATE runs SET status = ?, error = ?, ended_at = ? WHERE key = ?",
        params![Name(status), error, now(), run],
    )
}

fn execute(db: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(params).map(drop)
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
