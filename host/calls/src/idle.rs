//! The sessions that stay open between turns, because their agents could not open them again.

use std::collections::VecDeque;
use std::sync::Arc;

use agentprism_core::CallIndex;
use agentprism_core::agent::{AgentSession, CloseReason};
use parking_lot::Mutex;
use serde_json::json;

use crate::call::Workers;
use crate::context::{Context, TurnId};
use crate::keeper::Keeper;

pub struct IdleSession {
    pub last_turn: TurnId,
    pub session: Arc<dyn AgentSession>,
    /// The agents and the policy with which the session was opened.
    pub workers: Arc<Workers>,
    pub worktree: Option<String>,
}

pub struct IdleSessions {
    context: Arc<Context>,
    /// Ordered by idle time, longest first.
    sessions: Mutex<VecDeque<IdleSession>>,
}

impl IdleSessions {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, sessions: Mutex::default() }
    }

    pub fn keep(&self, idle: IdleSession) {
        self.sessions.lock().push_back(idle);
        self.close_all_but(self.context.owner.most_idle_sessions);
    }

    /// Takes an idle session for its next turn. If it was opened under a different policy, this
    /// closes it and returns `None`.
    pub fn take(
        &self,
        session: CallIndex,
        workers: &Arc<Workers>,
    ) -> Option<Arc<dyn AgentSession>> {
        let mut sessions = self.sessions.lock();
        let place = sessions.iter().position(|idle| idle.last_turn.session == session)?;
        let idle = sessions.remove(place)?;
        if Arc::ptr_eq(&idle.workers, workers)
            || json!(idle.workers.policy) == json!(workers.policy)
        {
            return Some(idle.session);
        }
        self.close(idle);
        None
    }

    pub fn get(&self, session: CallIndex) -> Option<Arc<dyn AgentSession>> {
        let sessions = self.sessions.lock();
        let idle = sessions.iter().find(|idle| idle.last_turn.session == session)?;
        Some(idle.session.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.sessions.lock().is_empty()
    }

    /// Closes the sessions that have been idle longest, until at most `most` remain.
    pub fn close_all_but(&self, most: usize) {
        let mut sessions = self.sessions.lock();
        let surplus = sessions.len().saturating_sub(most);
        sessions.drain(..surplus).for_each(|idle| self.close(idle));
    }

    fn close(&self, IdleSession { session, workers, worktree, .. }: IdleSession) {
        let context = self.context.clone();
        self.context.closings.spawn(async move {
            session.close(CloseReason::Idle).await;
            if let Some(id) = worktree {
                let warnings =
                    Keeper::new(context.clone(), workers.worktrees.clone()).tidy(&id).await;
                context.warnings.lock().extend(warnings);
            }
        });
    }
}
