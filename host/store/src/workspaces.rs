//! The rows of a REPL's workspace, and all that its owner can write.

use agentprism_core::time::Timestamp;
use agentprism_core::worktree::Worktree;
use rusqlite::{Connection, params};

use crate::changes::{execute, forget_unused_components, save_component, save_worktree};

#[derive(Clone, Debug)]
pub struct WorkspaceRecord {
    pub key: i64,
    /// The SHA-256 of the script runtime that made its image.
    pub runtime: String,
    pub generation: u64,
    pub state: String,
}

#[derive(Clone, Debug)]
pub struct WorkspaceCall {
    pub name: String,
    pub request: Option<u32>,
    pub kind: String,
    pub made_at: Timestamp,
    pub is_begun: bool,
    pub session: Option<String>,
    pub cost: Option<f64>,
    pub worktree: Option<String>,
    pub lost: Option<String>,
    pub input: String,
    pub outcome: Option<String>,
}

impl WorkspaceCall {
    pub fn new(name: String, kind: &str) -> Self {
        let (request, is_begun, session, cost, worktree, lost, input, outcome) = Default::default();
        Self {
            name,
            request,
            kind: kind.to_owned(),
            made_at: Timestamp::now(),
            is_begun,
            session,
            cost,
            worktree,
            lost,
            input,
            outcome,
        }
    }
}

/// One write to a workspace. In a variant with two strings, the first is a call's name.
pub enum WorkspaceChange {
    Create {
        project: String,
        sha256: String,
        runtime: &'static [u8],
    },
    /// Fails unless `generation` is one more than the stored one, so that a late write by an
    /// earlier owner cannot mix two images.
    State {
        generation: u64,
        state: String,
    },
    Page(usize, Vec<u8>),
    /// Adds a call. The call is open if it has a request id.
    Call(Box<WorkspaceCall>),
    Begun(String),
    Session(String, String),
    Cost(String, f64),
    Worktree(Box<Worktree>),
    WorksIn(String, String),
    Lost(String, String),
    Outcome(String, String),
    ForgetOutcome(String),
    Close(String),
    /// Deletes a call that nobody will ask about, and its pieces: the rows whose names are its
    /// name, a `.` and more.
    Forget(String),
    SetAside(String),
    Delete,
}

impl WorkspaceChange {
    pub(crate) fn apply(&self, db: &Connection, key: i64) -> rusqlite::Result<()> {
        let set = |assignment: &str, name: &str, value: &dyn rusqlite::ToSql| {
            let sql = format!(
                "UPDATE workspace_calls SET {assignment} = ? WHERE workspace = ? AND name = ?"
            );
            execute(db, &sql, params![value, key, name])
        };
        match self {
            Self::Create { project, sha256, runtime } => {
                save_component(db, sha256, runtime)?;
                execute(db, "INSERT INTO workspaces VALUES (?, ?, ?, NULL, 0, '')", params![key, project, sha256])
            }
            Self::State { generation, state } => {
                let sql = "UPDATE workspaces SET generation = ?1, state = ?2 WHERE key = ?3 AND generation = ?1 - 1";
                match db.prepare_cached(sql)?.execute(params![generation, state, key])? {
                    1 => Ok(()),
                    count => Err(rusqlite::Error::StatementChangedRows(count)),
                }
            }
            Self::Page(number, bytes) => execute(
                db,
                "INSERT INTO workspace_pages VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET bytes = excluded.bytes",
                params![key, number, bytes],
            ),
            Self::Call(call) => execute(
                db,
                "INSERT INTO workspace_calls (workspace, name, request, kind, made_at, is_open, input, outcome)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                params![key, call.name, call.request, call.kind, call.made_at.0, call.request.is_some(), call.input, call.outcome],
            ),
            Self::Begun(name) => set("is_begun", name, &true),
            Self::Session(name, id) => set("session", name, id),
            Self::Cost(name, cost) => set("cost", name, cost),
            Self::Worktree(tree) => save_worktree(db, tree),
            Self::WorksIn(name, id) => set("worktree", name, id),
            Self::Lost(name, reason) => set("lost", name, reason),
            Self::Outcome(name, json) => set("outcome", name, json),
            Self::ForgetOutcome(name) => set("outcome", name, &None::<String>),
            Self::Close(name) => set("is_open", name, &false),
            Self::Forget(name) => execute(db, "DELETE FROM workspace_calls WHERE workspace = ?1 AND name >= ?2 AND name < ?2 || '/'", params![key, name]),
            Self::SetAside(reason) => execute(db, "UPDATE workspaces SET set_aside = ? WHERE key = ?", params![reason, key]),
            Self::Delete => execute(db, "DELETE FROM workspaces WHERE key = ?", [key]).and_then(|()| forget_unused_components(db)),
        }
    }
}
