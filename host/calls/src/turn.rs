//! The task of one turn: find or open its session, get the answer, make that durable, and clean up.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{
    AgentSession, CallError, CallObserver, CloseReason, Opening, Route, SessionPlan, SessionRef,
    TurnKey, TurnRequest, model_spec,
};
use agentprism_core::call::Source;
use agentprism_core::event::Event;
use agentprism_core::worktree::Worktree;
use agentprism_store::Exchange;
use serde_json::Value;

use crate::call::{CallEnd, Halt, Turn};
use crate::context::{Context, OwnerKind};
use crate::conversation::{Lost, Relation, TurnEnd};
use crate::idle::{IdleSession, IdleSessions};
use crate::tracker::Tracker;
use crate::visit::{self, Visit};
use crate::worktree;

const RETELL: &str = include_str!("../prompts/retell.md");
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
        // unless an earlier owner left it edits to commit.
        if let Some(halt) =
            self.tracker.halt_reason().filter(|_| self.turn.earlier.worktree.is_none())
        {
            return halt.into();
        }
        self.turn.link.wait_for_session().await;
        if let Err(error) = self.enter_worktree(answer.is_some()).await {
            return error.into();
        }
        if self.visit.as_ref().is_some_and(|visit| visit.has_lost_edits)
            && (answer.take().is_some() || self.own.is_some())
        {
            let label = &self.turn.request.setup.label;
            self.tracker
                .warn(&format!("the worktree of \"{label}\" was gone, so the call starts again"));
            self.own.take_if(|_| self.turn.link.relation == Relation::First);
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

    /// What the turn before left. For a first turn there is nothing.
    fn before(&self) -> Option<TurnEnd> {
        self.turn.link.end().filter(|_| self.relation() != Relation::First)
    }

    async fn enter_worktree(&mut self, is_answered: bool) -> Result<(), CallError> {
        let (Turn { request, link, earlier, .. }, context) = (self.turn, self.context);
        let before = self.before();
        let is_lost = self.own.is_none() && before.as_ref().is_some_and(|end| end.session.is_err());
        if !self.turn.in_worktree || is_lost {
            return Ok(());
        }
        let (workers, cwd) = (self.tracker.workers.clone(), request.setup.cwd.clone());
        let project = context.owner.project.clone();
        let allowed = tokio::task::spawn_blocking(move || workers.policy.check_cwd(&cwd, &project));
        let allowed =
            allowed.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        allowed.map_err(|denial| self.tracker.denied(denial))?;

        let is_used = is_answered || self.own.is_some() || before.is_some();
        if let Some(id) = earlier.worktree.clone().or(before.and_then(|end| end.worktree)) {
            self.visit = Visit::again(context, link.id, &id, is_used).await?;
        }
        if self.visit.is_none() {
            let purpose = visit::purpose(context, link.id, &request.setup.label);
            match worktree::plan(purpose, &request.setup.cwd, earlier.base.clone()).await {
                Ok((tree, warning)) => {
                    warning.inspect(|warning| self.tracker.warn(warning));
                    if context.owner.kind != OwnerKind::MockRun {
                        self.visit = Some(Visit::first(context, link.id, tree).await?);
                    }
                }
                Err(error) if context.owner.kind == OwnerKind::MockRun => {
                    self.tracker.warn(&format!("a real run would fail here: {error}"))
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// A first turn is tried again in a new session, and a later one in its own.
    async fn retry_until_answered(&mut self) -> CallEnd {
        let (mut request, retries) = (TurnRequest::clone(&self.turn.request), self.turn.retries);
        self.visit.as_ref().inspect(|visit| request.setup.cwd.clone_from(&visit.tree.path));
        let owner = &self.context.owner;
        let (attempt, index, mut try_number) = (owner.attempt, self.turn.link.id.call, 0);
        loop {
            request.key = Some(TurnKey { run: owner.id.clone(), attempt, index, try_number });
            match self.try_on_either_route(&mut request).await {
                Ok(value) => return CallEnd::Settled(Source::Agent, Ok(value)),
                Err(CallError::Failed(error)) if error.recoverable && try_number < retries => {
                    try_number += 1;
                    let label = &request.setup.label;
                    self.tracker.warn(&format!(
                        "\"{label}\" is on retry {try_number} of {retries}, after: {error}"
                    ));
                    if self.relation() == Relation::First {
                        self.own = None;
                        self.close_session(CloseReason::Idle).await;
                    }
                }
                Err(CallError::SessionLost(cause)) if self.lost.is_none() => {
                    return self
                        .lost
                        .insert(Lost::SessionReattachFailed)
                        .error(Some(&cause.message))
                        .into();
                }
                Err(error) => return error.into(),
            }
        }
    }

    /// Only the agent can say whether it has a model, and each owner asks it once. A session stays
    /// on the route that it was opened on.
    async fn try_on_either_route(&mut self, request: &mut TurnRequest) -> Result<Value, CallError> {
        let Some(Route { backend, model }) = self.turn.fallback.clone() else {
            return self.try_once(request).await;
        };
        let asked = &self.turn.request.setup;
        let wanted = (asked.backend.clone(), asked.model.clone().unwrap_or_default());
        let session = self.own.clone().or_else(|| self.before()?.session.ok());
        let is_lacking = self.context.lacking.lock().contains(&wanted);
        if !session.as_ref().map_or(is_lacking, |session| session.is_stand_in) {
            match self.try_once(request).await {
                Err(CallError::NoSuchModel(_)) if self.relation() == Relation::First => {
                    self.context.lacking.lock().insert(wanted.clone());
                    self.close_session(CloseReason::Idle).await;
                }
                result => return result,
            }
        }
        let stand_in =
            model.as_ref().map_or(format!("the default model of \"{backend}\""), |model| {
                format!("{backend}/{model}")
            });
        self.tracker.warn(&format!(
            "backend \"{}\" has no model \"{}\", so {stand_in} stands in",
            wanted.0, wanted.1
        ));
        self.tracker.note_stand_in(Event::StandIn {
            call_index: self.turn.link.id.call,
            model: model_spec(&backend, model.as_deref()),
        });
        (request.setup.backend, request.setup.model) = (backend, model);
        self.try_once(request).await
    }

    async fn try_once(&mut self, request: &TurnRequest) -> Result<Value, CallError> {
        let session = match self.tracker.session() {
            Some(session) => session,
            None => self.find_session(request).await?,
        };
        session.turn(request, self.tracker.clone()).await
    }

    /// It never gives a later turn a blank session.
    async fn find_session(
        &mut self,
        request: &TurnRequest,
    ) -> Result<Arc<dyn AgentSession>, CallError> {
        let (tracker, relation) = (self.tracker, self.relation());
        if let Some(session) = self.own.clone() {
            tracker.note_own_session();
            let is_later_turn = relation != Relation::First;
            return self.open(request, Opening::Continue { session, is_later_turn }).await;
        }
        if relation == Relation::First {
            return self.open(request, Opening::Fresh).await;
        }
        let before = self.before().map(|end| end.session.map(|session| (end.call, session)));
        let (from, session) = before
            .unwrap_or(Err(Lost::SessionOpenFailed))
            .map_err(|reason| self.lost.insert(reason).error(None))?;
        let is_fork = relation == Relation::Fork;
        let taken = self.context.owner.records.take_session(from, is_fork).await;
        if let Some(turns) = taken.map_err(|error| CallError::Paused(error.into()))? {
            return self.retell(request, &turns).await;
        }
        if is_fork {
            return self.open(request, Opening::Fork(session)).await;
        }
        match self.idle.take(self.turn.link.id.session, &tracker.workers) {
            Some(open) => Ok(tracker.set_session(open)),
            None => self.open(request, Opening::Resume(session)).await,
        }
    }

    async fn open(
        &self,
        request: &TurnRequest,
        opening: Opening,
    ) -> Result<Arc<dyn AgentSession>, CallError> {
        let worktree = self.visit.as_ref().map(|visit| visit.tree.clone());
        let is_alone = self.context.owner.kind == OwnerKind::Workspace;
        let (plan, agents) =
            (SessionPlan { opening, worktree, is_alone }, self.tracker.workers.agents.clone());
        let session = agents.open(request, plan, self.tracker.clone()).await?;
        Ok(self.tracker.set_session(session.into()))
    }

    /// No agent can take a session back to an earlier turn. So a new one is told the turns that the
    /// script has seen, and is on record only once it has had them.
    async fn retell(
        &self,
        request: &TurnRequest,
        turns: &[Exchange],
    ) -> Result<Arc<dyn AgentSession>, CallError> {
        self.tracker.warn(&format!(
            "\"{}\" got a new session, which was told its conversation's prompts and answers, since the \
             old one has other turns in it. Its agent has to read any files again",
            request.setup.label
        ));
        let quote = |text: &str| format!("> {}", text.replace('\n', "\n> "));
        let tell = |Exchange { prompt, answer }: &Exchange| {
            let answer = answer.as_deref().map_or("That turn failed.".to_owned(), |json| {
                let text = serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
                format!("You answered:\n{}", quote(&text))
            });
            format!("You were asked:\n{}\n\n{answer}", quote(prompt))
        };
        let turns = turns.iter().map(tell).collect::<Vec<_>>().join("\n\n");
        let mut story = request.clone();
        (story.setup.schema, story.preamble) = (None, Vec::new());
        story.prompt = RETELL.trim_end().replace("{turns}", &turns).as_str().into();

        let session = self.open(request, Opening::Fresh).await?;
        self.tracker.set_off_record(true);
        if let Err(error) = session.turn(&story, self.tracker.clone()).await {
            self.close_session(CloseReason::Cancelled).await;
            return Err(error);
        }
        self.tracker.set_off_record(false);
        Ok(session)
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
        link.note_end(
            self.tracker.session_ref().or(self.own.clone()),
            worktree.clone(),
            end.error(),
        );
        let mut stays_open = false;
        if let Some(session) = self.tracker.take_session() {
            let status = session.status();
            stays_open = self.turn.may_be_followed && status.is_transient && status.is_open;
            if status.is_transient && !status.is_open && self.tracker.session_ref().is_some() {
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
