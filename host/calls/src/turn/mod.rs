//! The task of one turn: find or open its session, get the answer, make that durable, and clean up.

mod answer;

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{CallError, CallObserver, CloseReason, SessionRef};
use agentprism_core::call::Source;
use agentprism_core::worktree::Worktree;
use agentprism_store::StoreError;
use serde_json::Value;

use crate::call::{CallEnd, Halt, Turn};
use crate::context::{Context, OwnerKind, Retelling};
use crate::conversation::{Lost, Relation, TurnEnd};
use crate::idle::{IdleSession, IdleSessions};
use crate::tracker::Tracker;
use crate::visit::{self, Visit};
use crate::worktree;

/// How long an outcome is held back, so that the next call can have its session's process.
const HANDOVER_WAIT: Duration = Duration::from_millis(250);

/// How a call ended, and what it leaves beside its outcome.
pub struct Ended {
    pub end: CallEnd,
    pub worktree: Option<Worktree>,
    /// Set if the turn failed because its session is lost, or lost it in failing.
    pub lost: Option<Lost>,
}

impl From<CallEnd> for Ended {
    fn from(end: CallEnd) -> Self {
        Self { end, worktree: None, lost: None }
    }
}

pub async fn run(mut turn: Turn, tracker: Arc<Tracker>, idle: Arc<IdleSessions>) -> Ended {
    let answer = turn.earlier.answer.take();
    let (own, context) = (turn.earlier.session.take(), &*tracker.context);
    let mut task = TurnTask {
        turn: &turn,
        tracker: &tracker,
        idle: &idle,
        context,
        own,
        retelling: None,
        visit: None,
        lost: None,
    };
    let end = task.get_outcome(answer).await;
    task.finish(end).await
}

struct TurnTask<'a> {
    turn: &'a Turn,
    tracker: &'a Arc<Tracker>,
    idle: &'a IdleSessions,
    context: &'a Context,
    /// The session in which an earlier owner began this turn.
    own: Option<SessionRef>,
    retelling: Option<Retelling>,
    visit: Option<Visit>,
    lost: Option<Lost>,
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

    async fn get_outcome(&mut self, mut answer: Option<Value>) -> CallEnd {
        // A call that was cancelled while it waited starts out of order, so it must touch nothing,
        // unless an earlier owner left it an answer, or edits to commit.
        let has_nothing = self.turn.earlier.worktree.is_none() && answer.is_none();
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
            tracker.save_answer(answer, self.visit.is_some() || reserves).await;
        }
        end
    }

    /// Finds out where the turn starts from, and enters its worktree. It drops an answer whose edits
    /// are gone.
    async fn prepare(&mut self, answer: &mut Option<Value>) -> Result<(), CallEnd> {
        let (records, link) = (&self.context.owner.records, &self.turn.link);
        let unstored = |error: StoreError| CallEnd::Unfinished(Some(error.into()));
        if let Some(before) = self.before().filter(|_| self.own.is_none() && answer.is_none()) {
            if let Err(reason) = before.session {
                return Err(self.lost.insert(reason).error(None).into());
            }
            let taken = records.take_session(before.call, link.relation == Relation::Fork);
            self.retelling = taken.await.map_err(unstored)?;
        }
        if self.turn.in_worktree {
            self.enter_worktree(answer.is_some()).await?;
        }
        if self.visit.as_ref().is_some_and(|visit| visit.has_lost_edits)
            && (answer.take().is_some() || self.own.is_some())
        {
            records.forget_answer(link.id.call).await.map_err(unstored)?;
            let label = &self.turn.request.setup.label;
            self.tracker
                .warn(&format!("the worktree of \"{label}\" was gone, so the call starts again"));
            self.own.take_if(|_| link.relation == Relation::First);
            // Otherwise an agent that can say so would give its old answer again.
            self.own.iter_mut().for_each(|session| session.has_task = false);
        }
        Ok(())
    }

    /// What the turn before left. For a first turn there is nothing.
    fn before(&self) -> Option<TurnEnd> {
        self.turn.link.end().filter(|_| self.relation() != Relation::First)
    }

    async fn enter_worktree(&mut self, is_answered: bool) -> Result<(), CallEnd> {
        let (Turn { request, link, earlier, .. }, context) = (self.turn, self.context);
        let (workers, cwd) = (self.tracker.workers.clone(), request.setup.cwd.clone());
        let project = context.owner.project.clone();
        let allowed = tokio::task::spawn_blocking(move || workers.policy.check_cwd(&cwd, &project));
        let allowed =
            allowed.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        allowed.map_err(|denial| CallError::from(self.tracker.denied(denial)))?;

        let new_base = self.retelling.as_ref().and_then(|retelling| retelling.base.clone());
        let inherited = self.before().and_then(|end| end.worktree).filter(|_| new_base.is_none());
        let is_used = is_answered || self.own.is_some() || inherited.is_some();
        if let Some(id) = earlier.worktree.clone().or(inherited) {
            let lock = match earlier.worktree {
                // Its own edits must be committed, however it ends.
                Some(_) => context.lock_worktree(&id).await,
                None => self.tracker.before_halt(context.lock_worktree(&id)).await?,
            };
            self.visit = Visit::again(context, link.id, &id, is_used, lock).await?;
        }
        if self.visit.is_none() {
            let purpose = visit::purpose(context, link.id, &request.setup.label);
            match worktree::plan(purpose, &request.setup.cwd, new_base.or(earlier.base.clone()))
                .await
            {
                Ok((tree, warning)) => {
                    warning.inspect(|warning| self.tracker.warn(warning));
                    if context.owner.kind != OwnerKind::MockRun {
                        self.visit = Some(Visit::first(context, link.id, tree).await?);
                    }
                }
                Err(error) if context.owner.kind == OwnerKind::MockRun => {
                    self.tracker.warn(&format!("a real run would fail here: {error}"))
                }
                Err(error) => return Err(CallError::from(error).into()),
            }
        }
        Ok(())
    }

    async fn close_session(&self, reason: CloseReason) {
        if let Some(session) = self.tracker.take_session() {
            session.close(reason).await;
        }
    }

    /// Returns when the agent has stopped, and its edits are on their branch.
    async fn finish(mut self, mut end: CallEnd) -> Ended {
        let (Turn { link, earlier, .. }, context) = (self.turn, self.context);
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

        let worktree = self.visit.as_ref().map(|visit| visit.tree.id.clone());
        let worktree = worktree.or(earlier.worktree.clone());
        // A session is on record before it gets its prompt. Without that, a new one would be blank.
        let holds_turn = |session: &SessionRef| {
            end.error().is_none()
                || session.has_task
                || self.tracker.is_prompted()
                || link.relation == Relation::Next
        };
        let session = self.tracker.session_ref().or(self.own.clone()).filter(holds_turn);
        let has_session = session.is_some();
        link.note_end(session, worktree.clone(), end.error());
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
                let worktree = worktree.clone();
                link.set_end(TurnEnd { call: link.id.call, session: Err(reason), worktree });
            }
            if stays_open {
                let workers = self.tracker.workers.clone();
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
        let mut worktree = None;
        if let Some(visit) = self.visit.take().filter(|_| !goes_on) {
            let (tree, warning) = visit.leave(context, stays_open).await;
            warning.inspect(|warning| self.tracker.warn(warning));
            worktree = Some(tree);
        }
        let lost = self.lost.or(link.end().and_then(|end| end.session.err()));
        Ended { lost: lost.filter(|_| end.error().is_some() && !is_cancelled), end, worktree }
    }
}
