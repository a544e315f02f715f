//! The sessions that a script may come back to, through a handle or a `thread`.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use agentprism_calls::{Relation, TurnLink};
use agentprism_core::CallIndex;
use agentprism_core::agent::{Route, Routing, Setup};
use serde_json::{Map, Value};

use super::calls::AgentWork;

/// The settings that a session's first turn fixes for all later turns and forks.
pub struct Founding {
    pub setup: Setup,
    pub routing: Routing,
    /// The call that made the session's worktree.
    pub worktree: Option<CallIndex>,
    pub fallback: Option<Route>,
    pub alternatives: Vec<Route>,
    pub retries: u32,
}

pub struct Session {
    pub founding: Arc<Founding>,
    /// The link and the identity of the last turn that the script has asked for.
    pub last: (Arc<TurnLink>, String),
    /// The requests of the turns whose outcomes the script has yet to get, oldest first.
    open: VecDeque<u32>,
}

struct Thread {
    session: CallIndex,
    /// The session options, as the thread's first call gave them.
    options: Map<String, Value>,
}

#[derive(Default)]
pub struct Conversations {
    /// Keyed by each session's first call.
    sessions: HashMap<CallIndex, Session>,
    /// By request: each turn's session, and whether it is the first there.
    turns: HashMap<u32, (CallIndex, bool)>,
    /// By program and name. A child workflow's threads are its own.
    threads: HashMap<(u32, String), Thread>,
}

/// Whether the script appears to use a member named `queue` or `fork`. Only then is anything kept
/// of a finished call, such as the open session of an agent that cannot reopen sessions.
pub fn may_use_handles(script: &str) -> bool {
    ["queue", "fork"].iter().flat_map(|name| script.match_indices(name)).any(|(at, name)| {
        script[..at].trim_end().ends_with(['.', '"', '\'', '`', '{', ','])
            && !script[at + name.len()..].starts_with(|c: char| c.is_alphanumeric() || c == '_')
    })
}

impl Conversations {
    /// Registers a turn that later turns may continue or fork.
    pub fn add(
        &mut self,
        request: u32,
        work: &AgentWork,
        identity: &str,
        worktree: Option<CallIndex>,
    ) {
        let (link, last) = (&work.link, (work.link.clone(), identity.to_owned()));
        self.turns.insert(request, (link.id.session, link.relation != Relation::Next));
        let earlier = link.previous.and_then(|turn| self.sessions.get_mut(&turn.session));
        let founding = match earlier {
            Some(session) if link.relation == Relation::Next => {
                session.last = last;
                return session.open.push_back(request);
            }
            Some(parent) => parent.founding.clone(),
            None => Arc::new(Founding {
                setup: Setup { schema: None, ..work.request.setup.clone() },
                routing: work.request.routing.clone(),
                worktree,
                fallback: work.fallback.clone(),
                alternatives: work.alternatives.clone(),
                retries: work.retries,
            }),
        };
        self.sessions.insert(link.id.session, Session { founding, last, open: [request].into() });
    }

    pub fn begin_thread(
        &mut self,
        key: (u32, String),
        session: CallIndex,
        options: Map<String, Value>,
    ) {
        self.threads.entry(key).or_insert(Thread { session, options });
    }

    /// The script has been given the request's outcome.
    pub fn settle(&mut self, request: u32) {
        let session = self.turns.get(&request).and_then(|(first, _)| self.sessions.get_mut(first));
        session.into_iter().for_each(|session| session.open.retain(|open| *open != request));
    }

    pub fn of_request(&self, request: u32) -> Option<&Session> {
        self.sessions.get(&self.turns.get(&request)?.0)
    }

    /// The thread's session, if it has had a call. A later call may repeat the options of the
    /// first, or leave them out.
    pub fn of_thread(
        &self,
        key: &(u32, String),
        options: &Map<String, Value>,
    ) -> Result<Option<&Session>, String> {
        let Some(thread) = self.threads.get(key) else { return Ok(None) };
        let differs = |(name, value): &(&String, &Value)| {
            *name != "thread" && thread.options.get(*name) != Some(value)
        };
        match options.iter().find(differs) {
            Some((name, _)) => Err(format!(
                "agent(): option `{name}` is not as in the first call of the thread \"{}\", whose \
                 session it would go on in. Leave it out, or use another thread",
                key.1
            )),
            None => Ok(self.sessions.get(&thread.session)),
        }
    }

    /// Returns the request that `cancel()` on this handle applies to. The handle of a session's
    /// first turn cancels the session's oldest unfinished turn.
    pub fn meant_by_cancel(&self, request: u32) -> u32 {
        let is_first = self.turns.get(&request).is_some_and(|(_, is_first)| *is_first);
        let session = self.of_request(request).filter(|_| is_first);
        session.and_then(|session| session.open.front().copied()).unwrap_or(request)
    }
}

#[cfg(test)]
mod tests {
    use super::may_use_handles;

    #[test]
    fn a_member_counts_and_a_word_in_a_prompt_does_not() {
        for script in
            ["h.queue('x')", "h\n  .fork(p)", "h?.queue(p)", "h['fork'](p)", "const { queue } = h"]
        {
            assert!(may_use_handles(script), "{script}");
        }
        for script in ["agent('Drain the queue')", "const queue = []", "job.queued", "a.fork_at"] {
            assert!(!may_use_handles(script), "{script}");
        }
    }
}
