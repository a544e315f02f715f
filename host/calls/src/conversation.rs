//! How a turn finds the session that the turn before it left.

use std::sync::Arc;

use agentprism_core::agent::{CallError, SessionRef};
use agentprism_core::{CallIndex, ErrorCode, WorkflowError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::context::TurnId;

/// How a turn relates to the turn before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    /// The turn opens a blank session.
    First,
    /// The turn continues the previous turn's session.
    Next,
    /// The turn opens a copy of the previous turn's session.
    Fork,
}

/// The session that a turn leaves for later turns, or the reason that there is none.
#[derive(Clone, Debug)]
pub struct TurnEnd {
    pub call: CallIndex,
    pub session: Result<SessionRef, Lost>,
}

/// Why a session takes no more turns. Scripts see these names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lost {
    SessionOpenFailed,
    SessionReattachFailed,
    SessionEnded,
    CancellationNotHonored,
    FoundingTurnCancelledBeforeSession,
}

impl Lost {
    pub(crate) fn error(self, cause: Option<&str>) -> CallError {
        let reason = match self {
            Self::SessionOpenFailed => "its session never opened",
            Self::SessionReattachFailed => "its session could not be opened again",
            Self::SessionEnded => "its session ended during an earlier turn",
            Self::CancellationNotHonored => "its session was closed, since it ignored a cancel",
            Self::FoundingTurnCancelledBeforeSession => {
                "its agent was cancelled before it had a session"
            }
        };
        let cause = cause.map(|cause| format!(". The cause: {cause}")).unwrap_or_default();
        let message = format!("{reason}. Start a new agent(){cause}");
        CallError::SessionLost(WorkflowError::recoverable(ErrorCode::AgentExecutionError, message))
    }
}

/// A turn's place in its conversation. The owner keeps the link of each session's last turn, and
/// makes the next one from it.
pub struct TurnLink {
    pub id: TurnId,
    pub relation: Relation,
    /// The turn before, and the first call of that turn's session.
    pub previous: Option<TurnId>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The previous turn's link. It is dropped once this turn has its own `end`, so that a long
    /// conversation does not keep a long chain of links alive.
    previous: Option<Arc<TurnLink>>,
    end: Option<TurnEnd>,
    /// Cancelled when the turn's session has closed.
    closed: Option<CancellationToken>,
}

impl TurnLink {
    pub fn first(call: CallIndex) -> Arc<Self> {
        let id = TurnId { call, session: call };
        Arc::new(Self { id, relation: Relation::First, previous: None, state: Mutex::default() })
    }

    /// The link of a turn that goes on from this one.
    pub fn followed_by(self: &Arc<Self>, call: CallIndex, is_fork: bool) -> Arc<Self> {
        let (relation, session) =
            if is_fork { (Relation::Fork, call) } else { (Relation::Next, self.id.session) };
        let state = Mutex::new(State { previous: Some(self.clone()), ..State::default() });
        Arc::new(Self { id: TurnId { call, session }, relation, previous: Some(self.id), state })
    }

    /// Records how the turn ended, whether it ran here or its outcome was already stored. A
    /// follow-up that never reached its session records nothing, so the previous turn's end still
    /// applies.
    pub fn note_end(&self, session: Option<SessionRef>, error: Option<&WorkflowError>) {
        let session = match (session, error) {
            (Some(session), _) => Ok(session),
            (None, _) if self.relation == Relation::Next => return,
            (None, Some(error)) if error.code == ErrorCode::AgentCancelled => {
                Err(Lost::FoundingTurnCancelledBeforeSession)
            }
            (None, Some(_)) => Err(Lost::SessionOpenFailed),
            (None, None) => Err(Lost::SessionReattachFailed),
        };
        self.set_end(TurnEnd { call: self.id.call, session });
    }

    pub fn set_end(&self, end: TurnEnd) {
        let mut state = self.state.lock();
        (state.end, state.previous) = (Some(end), None);
    }

    /// The state in which the session was left, by this turn or else by the last turn that reached
    /// it.
    pub fn end(&self) -> Option<TurnEnd> {
        let state = self.state.lock();
        state.end.clone().or_else(|| state.previous.as_ref()?.end())
    }

    /// Marks the session as closing. Later turns wait until the guard is dropped, because an agent
    /// may fail to open a session that it is still closing.
    pub(crate) fn closing(&self) -> DropGuard {
        self.state.lock().closed.insert(CancellationToken::new()).clone().drop_guard()
    }

    /// Waits until earlier turns have finished closing the session.
    pub(crate) async fn wait_for_session(&self) {
        let mut earlier = self.state.lock().previous.clone();
        while let Some(link) = earlier {
            let closed;
            (earlier, closed) = {
                let state = link.state.lock();
                (state.previous.clone(), state.closed.clone())
            };
            if let Some(closed) = closed {
                closed.cancelled().await;
            }
        }
    }
}
