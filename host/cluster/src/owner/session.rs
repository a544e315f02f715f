//! A session on a worker. Each turn is stored, sent, followed to its end, and sent again if it was
//! cut short. So if the owner is killed at any point, the next execution can find the turn.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{
    AgentSession, CallError, CallObserver, CloseReason, Opening, Pricing, Prompt, Remote, SentTurn,
    SessionPlan, SessionRef, SessionStatus, Steering, TurnKey, TurnRequest,
};
use agentprism_core::pause::Pause;
use agentprism_core::{ErrorKind, WorkflowError};
use agentprism_git::Likeness;
use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::Value;

use super::files::Folder;
use super::following::{Flight, unknown_pricing};
use super::outcome::Fate;
use super::{RemoteHost, pause};
use crate::names::{self, Queue, TurnId};
use crate::temporal::Data;
use crate::wire::{End, MOST_INLINE_BYTES, Message, Order, Report, with_answer};

/// How long an owner waits for the report of a turn that it has cancelled. If that does not arrive,
/// a resume looks for it again.
const STOPPING_WAIT: Duration = Duration::from_secs(20);
const LEAVING_WAIT: Duration = Duration::from_secs(3);
/// How many times one turn is sent without an outcome before the run pauses.
const MOST_SENDINGS: usize = 10;

pub struct RemoteSession {
    owner: Arc<RemoteHost>,
    folder: Arc<Folder>,
    may_be_followed: bool,
    state: Mutex<State>,
}

struct State {
    /// The session's reference, as the run has stored it.
    record: SessionRef,
    /// How the next turn that is sent opens the session.
    opening: Opening,
    /// A turn that an earlier execution sent, which is followed before a new one is sent.
    inherited: Option<SentTurn>,
    /// The turn that has been sent, until its end has been processed.
    flight: Option<Arc<Flight>>,
    /// The latest turn, if it gave an answer.
    answered: Option<TurnId>,
}

/// The session's reference without the cluster's fields, as the worker's agent knows it.
fn plain(session: &SessionRef) -> SessionRef {
    SessionRef { cost: session.cost, has_task: session.has_task, ..session.id.as_str().into() }
}

fn key_of(request: &TurnRequest) -> Result<&TurnKey, WorkflowError> {
    request.key.as_ref().ok_or_else(|| WorkflowError::invalid("only a run's turn can be remote"))
}

/// Names the worker in an error that is about its machine.
fn blame(error: CallError, worker: &str) -> CallError {
    let on_worker = |message: &str| format!("on worker {worker}: {message}");
    match error {
        CallError::Paused(pause) => {
            CallError::Paused(Pause { message: on_worker(&pause.message), ..pause })
        }
        CallError::SessionLost(error) => CallError::out_of_reach(on_worker(&error.message)),
        CallError::Failed(error)
            if !error.recoverable || error.kind == Some(ErrorKind::BrokenBackend) =>
        {
            WorkflowError { message: on_worker(&error.message), ..error }.into()
        }
        other => other,
    }
}

impl RemoteSession {
    pub async fn open(
        owner: Arc<RemoteHost>,
        first: &TurnRequest,
        plan: SessionPlan,
    ) -> Result<Self, CallError> {
        let SessionPlan { opening, worktree, may_be_followed, own_files, .. } = plan;
        let TurnKey { run, attempt, index, .. } = key_of(first)?;
        // The calls of one worktree share a folder, and so what its setup has installed.
        let name = worktree
            .as_ref()
            .map_or_else(|| format!("{run}-{attempt}-{index}"), |tree| tree.id.clone());
        let mut record = opening.session().cloned().unwrap_or_default();
        let remote = record
            .remote
            .get_or_insert_with(|| Remote { worker: None, folder: name, turn: None }.into());
        let inherited = remote.turn.take().filter(|_| matches!(opening, Opening::Continue { .. }));
        let opening = match opening {
            Opening::Fresh => Opening::Fresh,
            _ if record.id.is_empty() && inherited.is_none() => {
                return Err(CallError::out_of_reach("its session never reached a worker"));
            }
            Opening::Resume(session) | Opening::Load(session) => Opening::Resume(plain(&session)),
            Opening::Fork(parent) => {
                record.id.clear();
                Opening::Fork(plain(&parent))
            }
            Opening::Continue { session, is_later_turn } => {
                Opening::Continue { session: plain(&session), is_later_turn }
            }
        };
        let folder = owner.files.folder(worktree, own_files).await?.into();
        let state = Mutex::new(State { record, opening, inherited, flight: None, answered: None });
        Ok(Self { owner, folder, may_be_followed, state })
    }

    /// Makes `sent` the turn in flight.
    fn board(
        &self,
        sent: SentTurn,
        request: &TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Arc<Flight>, CallError> {
        let mut state = self.state.lock();
        let worker = state.record.remote.as_ref().and_then(|remote| remote.worker.clone());
        let queue = match worker.filter(|_| sent.opening != Opening::Fresh) {
            Some(worker) => Queue::Worker(worker),
            None => Queue::Backend(request.setup.backend.clone()),
        };
        let flight = Flight::new(self.owner.clone(), (state.record.clone(), sent), queue, observer)
            .map_err(pause)?;
        state.answered = None;
        Ok(state.flight.insert(flight.into()).clone())
    }

    async fn send(
        &self,
        request: &TurnRequest,
        observer: &Arc<dyn CallObserver>,
    ) -> Result<Arc<Flight>, CallError> {
        let (RemoteHost { files, temporal, .. }, Folder { top, project, worktree, narrowing, .. }) =
            (&*self.owner, &*self.folder);
        let (id, mut request) = (TurnId::new(key_of(request)?), request.clone());
        let cwd = agentprism_core::paths::resolve(&request.setup.cwd);
        request.setup.cwd = cwd.strip_prefix(top).map(Into::into).map_err(|_| {
            WorkflowError::invalid(format!(
                "agent(): its cwd {} is outside {}, which is all that a worker gets",
                cwd.display(),
                top.display()
            ))
        })?;
        if !cwd.is_dir() {
            return Err(WorkflowError::invalid(format!(
                "agent(): its cwd {} is not a folder",
                cwd.display()
            ))
            .into());
        }
        let may_make_cwd =
            cwd.ancestors().take_while(|it| it != top).all(|it| !it.join(".git").exists());
        check_caps(&**observer, &unknown_pricing())?;
        let instructions = request.setup.developer_instructions.as_deref().unwrap_or_default();
        let asked = format!("{instructions}\n{}", request.prompt.text);
        let (Likeness { head, staged, files: base, .. }, branches) =
            files.send(&self.folder, (&id.run, &asked), &**observer).await?;
        request.notes.extend(branches.paragraph);
        let (opening, folder) = {
            let State { record, opening, .. } = &mut *self.state.lock();
            record.has_task &= matches!(opening, Opening::Continue { .. });
            if *opening == Opening::Fresh {
                record.id.clear();
            }
            (
                opening.clone(),
                record.remote.as_ref().map_or_else(names::random, |it| it.folder.clone()),
            )
        };
        let sent = SentTurn {
            id: id.to_string(),
            base: base.clone(),
            opening: opening.clone(),
            updates_read: 0,
            counted: Default::default(),
        };
        let order = Order {
            request,
            opening,
            may_be_followed: self.may_be_followed || worktree.is_some(),
            base,
            head,
            staged,
            others: branches.commits,
            folder,
            owners_top: top.display().to_string(),
            project: project.clone(),
            may_make_cwd,
            // Only a worktree that is set up here is set up on the worker. A merge's worktree is
            // not set up while it has conflicts.
            setup: worktree.as_ref().map(|tree| {
                if agentprism_git::is_set_up(tree) { tree.setup.clone() } else { Vec::new() }
            }),
            takes_forms: observer.resolver().takes_forms(),
            narrowing: narrowing.clone(),
            allowance: observer.caps().map(|caps| caps.allowance()).unwrap_or_default(),
        };
        let mut input = Data::of(&order);
        if input.bytes().len() > MOST_INLINE_BYTES {
            let (name, large) =
                (id.order_ref(), std::mem::replace(&mut input, Data::of(&None::<Order>)));
            let push = files.transfer("push to", move |exchange| {
                exchange.create(&name, &exchange.pack(large.bytes(), None)?)
            });
            push.await.map_err(pause)?;
        }
        let flight = self.board(sent, &order.request, observer.clone())?;
        drop(order);
        observer.begin(flight.record()).await;
        flight.note_sent();
        temporal.start_turn(id.to_string(), &flight.queue, input).await.map_err(pause)?;
        Ok(flight)
    }

    /// Applies the edits and counts the usage of a turn that has ended, and works out how its
    /// session could continue. This can be repeated, also by a later execution. Returns `None` if
    /// no worker began the turn.
    async fn land(&self, flight: &Flight, fate: Fate) -> Result<Option<End>, CallError> {
        let SentTurn { base, opening, .. } = flight.sent();
        let (end, applied, session) = match fate {
            Fate::NeverBegan => (None, Ok(()), None),
            Fate::Lost => {
                flight.settle(false);
                self.state.lock().flight = None;
                return Err(CallError::out_of_reach(format!(
                    "worker {} was lost",
                    flight.worker_name()
                )));
            }
            Fate::Reported(report) => {
                let Report { progress, updates, end, edits } = *report;
                let session = progress.session.clone();
                flight.hear(progress, updates);
                let applied = match edits {
                    Some(edits) => {
                        self.owner
                            .files
                            .apply(
                                &self.folder,
                                (flight.id.clone(), base),
                                edits,
                                &*flight.observer,
                            )
                            .await
                    }
                    None => Ok(()),
                };
                flight.settle(true);
                (Some(end), applied, session)
            }
        };
        let is_later_turn =
            !matches!(opening, Opening::Fresh | Opening::Continue { is_later_turn: false, .. });
        let mut state = self.state.lock();
        (state.record, state.flight) = (flight.record(), None);
        // A new session that never got its task stays `Fresh`, so that any worker can take it.
        state.opening =
            match session.filter(|session| session.has_task || opening != Opening::Fresh) {
                Some(session) => Opening::Continue { session, is_later_turn },
                None => opening,
            };
        match (applied, end) {
            (Err(CallError::Failed(error)), Some(End::Answered(answer))) => {
                Err(with_answer(error, &answer).into())
            }
            (applied, end) => applied.map(|()| end),
        }
    }

    /// Makes the next prompt resume the session as a new turn, instead of continuing this one.
    fn end_turn(&self) {
        let mut state = self.state.lock();
        if !state.record.id.is_empty() {
            state.opening = Opening::Resume(plain(&state.record));
        }
    }

    async fn get_answer(
        &self,
        request: &TurnRequest,
        observer: &Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        for _ in 0..MOST_SENDINGS {
            let inherited = self.state.lock().inherited.take();
            let is_inherited = inherited.is_some();
            let flight = match inherited {
                Some(sent) => {
                    self.board(sent, request, observer.clone()).inspect(|it| it.note_sent())?
                }
                None => self.send(request, observer).await?,
            };
            let fate = flight.follow(is_inherited).await?;
            let worker = flight.worker_name();
            match (self.land(&flight, fate).await?, flight.unserved()) {
                (Some(End::Answered(answer)), _) => {
                    self.state.lock().answered = Some(flight.id.clone());
                    return Ok(answer);
                }
                // The pause is an old one, and whoever resumed the run may have fixed its cause.
                (Some(End::Failed(CallError::Paused(_))), _) if is_inherited => {}
                (Some(End::Failed(error)), _) => return Err(blame(error, &worker)),
                (Some(End::AtCap), _) => check_caps(&**observer, &flight.pricing())
                    .map_err(|pause| blame(pause, &worker))?,
                (Some(End::Left), _) if self.state.lock().opening != Opening::Fresh => {
                    return Err(CallError::out_of_reach(format!("worker {worker} has shut down")));
                }
                (None, Some(cause)) if matches!(flight.queue, Queue::Worker(_)) => {
                    return Err(CallError::out_of_reach(cause));
                }
                (None, Some(cause)) => return Err(pause(cause)),
                (Some(End::Stopped | End::Left) | None, _) => {}
            }
        }
        Err(pause(format!(
            "\"{}\" was sent to workers {MOST_SENDINGS} times, and none could finish it",
            request.setup.label
        )))
    }

    /// Cancels the turn in flight, and collects what its agent had done by then.
    async fn stop(&self, limit: Duration) {
        let Some(flight) = self.state.lock().flight.clone().filter(|flight| flight.is_sent())
        else {
            return;
        };
        let stop = async { self.land(&flight, flight.cancel().await?).await };
        match tokio::time::timeout(limit, stop).await {
            Ok(Err(error)) => flight.observer.warn(&error.to_string()),
            Err(_) => flight.observer.warn("a remote turn has not been seen to stop, and may still be running. `agentprism stop` or `resume` finds it again"),
            Ok(Ok(_)) => {}
        }
    }
}

fn check_caps(observer: &dyn CallObserver, pricing: &Pricing) -> Result<(), CallError> {
    let reached = observer.caps().and_then(|caps| caps.exhausted(pricing).now_or_never());
    reached.map_or(Ok(()), |pause| Err(CallError::Paused(pause)))
}

#[async_trait]
impl AgentSession for RemoteSession {
    async fn turn(
        &self,
        request: &TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        let result = self.get_answer(request, &observer).await;
        self.end_turn();
        result
    }

    async fn interrupt(&self) {
        self.stop(STOPPING_WAIT).await;
        self.end_turn();
    }

    async fn close(&self, reason: CloseReason) {
        match reason {
            CloseReason::Cancelled => self.stop(STOPPING_WAIT).await,
            CloseReason::Leaving => self.stop(LEAVING_WAIT).await,
            // If a turn is still in flight here, it has paused its run. It is left for a resume to
            // find.
            CloseReason::Idle => {
                let answered = self.state.lock().answered.take();
                if let Some(id) = answered {
                    self.owner.files.forget(&id).await
                }
            }
        }
    }

    async fn steer(&self, prompt: &Prompt) -> Result<Steering, CallError> {
        let flight = self.state.lock().flight.clone();
        let Some((flight, worker)) =
            flight.and_then(|flight| flight.worker().map(|worker| (flight, worker)))
        else {
            return Ok(Steering::Idle);
        };
        let reply = self
            .owner
            .temporal
            .ask(&worker, &Message::Steer(flight.id.clone(), prompt.clone()))
            .await;
        reply
            .map_err(pause)?
            .unwrap_or_else(|| Err(pause(format!("worker {} does not answer", worker.name))))
    }

    fn status(&self) -> SessionStatus {
        let can_steer = self.state.lock().flight.as_ref().is_some_and(|flight| flight.can_steer());
        SessionStatus { is_open: true, can_steer, ..SessionStatus::default() }
    }
}
