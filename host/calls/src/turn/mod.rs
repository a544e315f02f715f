//! The task of one turn: find or open its session, get the answer, make that durable, and clean up.

mod answer;
mod giving_way;
mod moving;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{CallObserver, CloseReason, SessionRef};
use agentprism_core::call::Source;
use agentprism_store::{Exchange, StoreError};
use serde_json::Value;

use crate::call::{CallEnd, Earlier, Ended, Halt, Turn};
use crate::context::{Context, OwnerKind};
use crate::conversation::{Lost, Relation, TurnEnd};
use crate::idle::{IdleSession, IdleSessions};
use crate::tracker::Tracker;
use crate::worktree::{Access, Entry, Visit};

/// How long an outcome waits for its session to close, so that the next call can reuse the agent
/// process.
const HANDOVER_WAIT: Duration = Duration::from_millis(250);

pub async fn run(
    (turn, access): (&Turn, &Access),
    Earlier { session, has_entered, answer }: Earlier,
    tracker: Arc<Tracker>,
    idle: Arc<IdleSessions>,
) -> Ended {
    let mut task = TurnTask {
        turn,
        access,
        tracker: &tracker,
        idle: &idle,
        context: &tracker.context,
        own: session,
        retelling: None,
        visit: None,
        lost: None,
        moves: 0,
    };
    let end = task.get_outcome(answer, has_entered).await;
    task.finish(end).await
}

struct TurnTask<'a> {
    turn: &'a Turn,
    access: &'a Access,
    tracker: &'a Arc<Tracker>,
    idle: &'a IdleSessions,
    context: &'a Context,
    /// The session in which this turn was begun, by an earlier execution or before a release.
    own: Option<SessionRef>,
    /// The turns to retell to a new session, if this turn cannot continue the previous turn's
    /// session.
    retelling: Option<Vec<Exchange>>,
    visit: Option<Visit>,
    lost: Option<Lost>,
    /// How many times the turn's session has been out of reach.
    moves: u32,
}

/// A session holds its observer, which is the tracker. So if the task is aborted or panics, the
/// tracker must let go of the session, or neither would ever be dropped.
impl Drop for TurnTask<'_> {
    fn drop(&mut self) {
        self.tracker.take_session();
    }
}

impl TurnTask<'_> {
    /// A made-up answer needs no history, so in a mock run every turn is a first one.
    fn relation(&self) -> Relation {
        match self.context.owner.kind {
            OwnerKind::MockRun => Relation::First,
            OwnerKind::Run | OwnerKind::Workspace => self.turn.link.relation,
        }
    }

    async fn get_outcome(&mut self, mut answer: Option<Value>, has_entered: bool) -> CallEnd {
        // A call that was cancelled while it waited starts out of order, so it must touch nothing,
        // unless an earlier execution left it an answer or edits to commit.
        let has_nothing = !has_entered && answer.is_none();
        if let Some(halt) = self.tracker.halt_reason().filter(|_| has_nothing) {
            return halt.into();
        }
        self.turn.link.wait_for_session().await;
        if let Err(end) = self.prepare(&mut answer).await {
            let Some(error) = end.error().filter(|_| answer.is_some()) else { return end };
            let label = &self.turn.request.setup.label;
            self.tracker.warn(&format!("the edits of \"{label}\" could not be committed: {error}"));
        }
        if let Some(answer) = answer {
            return CallEnd::Settled(Source::Agent, Ok(answer));
        }
        let tracker = self.tracker;
        let end = tracker.unless_halted(self.retry_until_answered()).await;
        if let CallEnd::Settled(_, Ok(answer)) = &end {
            let reserves = tracker.session().is_some_and(|open| open.status().reserves_process);
            // Closing a remote session deletes the cluster's copy of the answer, so store it first.
            let is_remote = tracker.workers.agents.is_remote();
            tracker.save_answer(answer, self.visit.is_some() || reserves || is_remote).await;
        }
        end
    }

    /// Finds the session that the turn starts from, and enters its worktree. A stored answer is
    /// dropped if the edits that it describes are gone.
    async fn prepare(&mut self, answer: &mut Option<Value>) -> Result<(), CallEnd> {
        let (records, link) = (&self.context.owner.records, &self.turn.link);
        let unstored = |error: StoreError| CallEnd::Unfinished(Some(error.into()));
        let before = self.before().filter(|_| self.own.is_none() && answer.is_none());
        if let Some(TurnEnd { session: Err(reason), .. }) = before {
            return Err(self.lost.insert(reason).error(None).into());
        }
        let entry = if answer.is_some() { Entry::Finish } else { Entry::Work };
        self.visit = Visit::enter(self.tracker, self.access, entry).await?;
        let worktree = self.worktree();
        worktree.as_ref().inspect(|id| self.tracker.note_worktree(id));
        if let Some(TurnEnd { call, session: Ok(session) }) = before {
            let is_fork = link.relation == Relation::Fork;
            let taken = records.take_session(call, is_fork, session.worktree != worktree);
            self.retelling = taken.await.map_err(unstored)?;
        }
        // Losing the folder loses none of a remote turn's edits, because the worker has them. The
        // exception is a turn that was sent with edits which were not yet on the branch.
        let sent = self
            .own
            .as_ref()
            .and_then(|own| own.remote.as_ref()?.turn.as_ref())
            .filter(|_| answer.is_none());
        let is_on_worker =
            |visit: &Visit| sent.is_some_and(|sent| sent.base == visit.tree.commit());
        if self.visit.as_ref().is_some_and(|visit| visit.has_lost_edits && !is_on_worker(visit))
            && (answer.take().is_some() || self.own.is_some())
        {
            records.forget_answer(link.id.call).await.map_err(unstored)?;
            let label = &self.turn.request.setup.label;
            self.tracker
                .warn(&format!("the worktree of \"{label}\" was gone, so the call starts again"));
            self.own.take_if(|_| link.relation == Relation::First);
            // Otherwise an agent that can replay a finished turn would return its old answer.
            self.own.iter_mut().for_each(SessionRef::forget_task);
        }
        Ok(())
    }

    /// The end of the previous turn, or `None` for a first turn.
    fn before(&self) -> Option<TurnEnd> {
        self.turn.link.end().filter(|_| self.relation() != Relation::First)
    }

    fn worktree(&self) -> Option<String> {
        Some(self.visit.as_ref()?.real()?.id.clone())
    }

    async fn close_session(&self, reason: CloseReason) {
        if let Some(session) = self.tracker.take_session() {
            session.close(reason).await;
        }
    }

    /// Cleans up after the turn. Returns once the agent has stopped and its edits are committed.
    async fn finish(mut self, mut end: CallEnd) -> Ended {
        let (Turn { link, .. }, context) = (self.turn, self.context);
        if context.owner.kind == OwnerKind::Workspace {
            end = end.without_pause();
        }
        let halt =
            self.tracker.halt_reason().filter(|_| !matches!(end, CallEnd::Settled(_, Ok(_))));
        let is_cancelled = matches!(halt, Some(Halt::Cancelled { .. }));
        match (&halt, self.tracker.session()) {
            (Some(Halt::Suspended(_)), _) => self.close_session(CloseReason::Leaving).await,
            (Some(Halt::Stopped | Halt::Abandoned), _) => {
                self.close_session(CloseReason::Cancelled).await
            }
            (Some(Halt::Cancelled { .. }), Some(session)) => session.interrupt().await,
            _ => {}
        }

        // A session is stored before it gets its prompt. If a new session never got the prompt, it
        // lacks this turn, and later turns must not continue it.
        let holds_turn = |session: &SessionRef| {
            end.error().is_none()
                || session.has_task
                || self.tracker.is_prompted()
                || link.relation == Relation::Next
        };
        let session = self.tracker.session_ref().or(self.own.clone()).filter(holds_turn);
        let has_session = session.is_some();
        link.note_end(session, end.error());
        let mut stays_open = false;
        if let Some(session) = self.tracker.take_session() {
            let status = session.status();
            let is_usable =
                link.end().is_some_and(|end| end.session.is_ok()) && !self.tracker.is_off_record();
            stays_open =
                self.turn.may_be_followed && status.is_transient && status.is_open && is_usable;
            if status.is_transient && !status.is_open && has_session {
                let reason =
                    if is_cancelled { Lost::CancellationNotHonored } else { Lost::SessionEnded };
                link.set_end(TurnEnd { call: link.id.call, session: Err(reason) });
            }
            if stays_open {
                let (workers, worktree) = (self.tracker.workers.clone(), self.worktree());
                self.idle.keep(IdleSession { last_turn: link.id, session, workers, worktree });
            } else {
                let closed = link.closing();
                let closing = context.closings.spawn(async move {
                    session.close(CloseReason::Idle).await;
                    drop(closed);
                });
                if self.visit.is_some() {
                    drop(closing.await);
                } else if status.reserves_process {
                    drop(tokio::time::timeout(HANDOVER_WAIT, closing).await);
                }
            }
        }

        // A turn that a resume will continue leaves its worktree as it is.
        let goes_on =
            matches!(end, CallEnd::Unfinished(_)) && !matches!(halt, Some(Halt::Abandoned));
        let stay = self.visit.take().filter(|_| !goes_on).map(|visit| visit.leave(stays_open));
        let stay = futures::future::OptionFuture::from(stay).await;
        let lost = self.lost.or(link.end().and_then(|end| end.session.err()));
        Ended { lost: lost.filter(|_| end.error().is_some() && !is_cancelled), end, stay }
    }
}
