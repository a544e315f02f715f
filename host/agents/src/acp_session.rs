//! A session on an ACP agent. It connects to the agent at its first turn, and again whenever it has
//! lost its process.

use std::sync::{Arc, Weak};
use std::time::Duration;

use agentprism_core::agent::{
    AgentSession, CallError, CallObserver, CloseReason, LoadedTurn, Opening, Prompt, SessionPlan,
    SessionStatus, Setup, Steering, TurnRequest,
};
use agentprism_core::approval::{Decision, quoted};
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_process::confine::Attendance;
use agentprism_sandbox::backend::{self as wit, Cut, Failure, FailureKind, Opened};
use async_trait::async_trait;
use serde_json::{Value, json};

use crate::backoff::Backoff;
use crate::conversation::{Cleared, Conversation};
use crate::failure::{Stop, cannot};
use crate::transport::{Agent, Inbox};
use crate::{loaded_turn, settings};

const AGAIN: &str = include_str!("../prompts/again.md");
/// How long an owner that is shutting down waits for its agent to stop. A resume continues the
/// turn.
const LEAVING_WAIT: Duration = Duration::from_secs(2);

pub struct AcpSession {
    pub cleared: Cleared,
    /// Locked while a turn runs.
    state: tokio::sync::Mutex<State>,
    /// Handles to the latest conversation, for methods that cannot wait for the lock on `state`.
    latest: parking_lot::Mutex<Option<Latest>>,
}

struct State {
    /// How the session was asked to open. This is reset once a later turn begins.
    opening: Opening,
    /// Whether the session holds earlier turns, and so must never be replaced by a blank one.
    has_history: bool,
    is_alone: bool,
    turns: usize,
    conversation: Option<Conversation>,
    /// Watches on the session's confined processes, from the start of a turn until `look_over`.
    attendances: Vec<Attendance>,
}

impl State {
    /// Undoes what the session's confined processes should not have written, before anything
    /// commits or uses it.
    async fn look_over(&mut self) {
        while let Some(attendance) = self.attendances.pop() {
            attendance.finish().await;
        }
    }
}

#[derive(Clone)]
struct Latest {
    agent: Weak<Agent>,
    inbox: Arc<Inbox>,
    is_transient: bool,
    is_reserved: bool,
}

impl AcpSession {
    pub fn new(cleared: Cleared, SessionPlan { opening, is_alone, .. }: SessionPlan) -> Self {
        let has_history =
            !matches!(opening, Opening::Fresh | Opening::Continue { is_later_turn: false, .. });
        let state = State {
            opening,
            has_history,
            is_alone,
            turns: 0,
            conversation: None,
            attendances: Vec::new(),
        };
        Self { cleared, state: state.into(), latest: Default::default() }
    }

    /// Opens the session without taking a turn, and returns its id.
    pub async fn connect(&self) -> Result<String, CallError> {
        let mut state = self.state.lock().await;
        match self.conversation(&mut state, &self.cleared.setup).await {
            Ok(conversation) => Ok(conversation.inbox.id.get().cloned().unwrap_or_default()),
            Err(stop) => Err(self.explain(stop).await),
        }
    }

    /// Waits for the last turn of a loaded session to end, and says what became of it.
    pub async fn loaded_turn(&self) -> Result<LoadedTurn, CallError> {
        let state = self.state.lock().await;
        let conversation = state.conversation.as_ref().ok_or_else(ended)?;
        loaded_turn::outcome(&self.cleared.backend, conversation).await
    }

    /// Asks the agent to end its turn, which may be a loaded session's last turn. This does not
    /// wait.
    pub fn ask_to_stop(&self) {
        if let Some((agent, inbox)) = self.live().filter(|(_, inbox)| inbox.is_in_turn()) {
            agent.cancel(&inbox);
        }
    }

    async fn explain(&self, stop: Stop) -> CallError {
        let backend = &self.cleared.backend;
        match backend.plugin().await {
            Ok(plugin) => backend.explain(stop, plugin.descriptor()),
            Err(error) => error.into(),
        }
    }

    /// Gets the answer, retrying after a crash or a rate limit.
    async fn persist(&self, state: &mut State, request: &TurnRequest) -> Result<Value, Stop> {
        let Cleared { backend, ledger, setup, .. } = &self.cleared;
        let (images, meta) = (request.prompt.images.clone(), request.prompt.meta.clone());
        let task = Prompt { text: request.text(), images, meta };
        let setup = setup.for_turn(&request.setup);
        let mut backoff = Backoff::new(backend.shared.config.limits.backoff());
        loop {
            let result = self.converse(state, &setup, &task, &mut backoff).await;
            state.look_over().await;
            if result.as_ref().is_err_and(Stop::ends_session) {
                self.disconnect(state).await;
            }
            match result {
                // Another session may have crashed the shared process, so retry on a process that
                // this session has to itself.
                Err(
                    Stop::Cut(Cut::Lost(reason))
                    | Stop::Failed(Failure { kind: FailureKind::Crash, message: reason, .. }),
                ) if !state.is_alone => {
                    ledger
                        .warn(&format!("calls moved to processes of their own, because {reason}"));
                    state.is_alone = true;
                }
                Err(Stop::Failed(failure)) if backoff.wait(&failure, ledger).await => {}
                result => return result,
            }
        }
    }

    async fn converse(
        &self,
        state: &mut State,
        setup: &Setup,
        task: &Prompt,
        backoff: &mut Backoff,
    ) -> Result<Value, Stop> {
        let Cleared { backend, ledger, .. } = &self.cleared;
        let was_cut_short = ledger.has_begun() || matches!(state.opening, Opening::Continue { .. });
        let has_history = state.has_history;
        let conversation = self.conversation(state, setup).await?;
        if was_cut_short && conversation.inbox.is_as_loaded() && self.may_rejoin(conversation.agent())
            // A killed agent may not have stored the prompt, and the previous turn's answer would
            // then be taken for this one's.
            && conversation.inbox.was_last_asked(task.text.trim())
        {
            match loaded_turn::outcome(backend, conversation).await? {
                LoadedTurn::Completed(value) => return Ok(value),
                LoadedTurn::Failed(error) => return Err(error.into()),
                LoadedTurn::Interrupted => {}
            }
        }
        let first = match conversation.opened {
            _ if !was_cut_short => None,
            // The agent may not have stored the prompt, so a later turn is sent again in full.
            _ if has_history => Some(Prompt {
                text: format!("{}\n\n{}", task.text, AGAIN.trim_end()),
                ..task.clone()
            }),
            Opened::Continued => Some(conversation.continuation(task)),
            Opened::Fresh => {
                ledger.warn("a session could not be reopened, so its call started again");
                None
            }
        };
        conversation.answer(task, first, backoff).await
    }

    /// Whether the agent was given the task in an earlier execution, and can say what became of it.
    fn may_rejoin(&self, agent: &Agent) -> bool {
        let ledger = &self.cleared.ledger;
        !ledger.has_begun()
            && ledger.session().is_some_and(|session| session.has_task)
            && agent.offers("/loadSession")
            && agent.has_extension("loadedTurn")
    }

    /// The open conversation if it can take this turn, or else a new one.
    async fn conversation<'a>(
        &self,
        state: &'a mut State,
        setup: &Setup,
    ) -> Result<&'a mut Conversation, Stop> {
        // A session is reopened if its schema changes, because some agents take the schema only
        // when a session opens.
        let is_unfit = |open: &Conversation| match open.agent().stores_sessions() {
            true => !(open.agent().takes_sessions() && open.has_schema_of(setup)),
            false => !open.agent().is_connected(),
        };
        if state.conversation.as_ref().is_some_and(is_unfit) {
            self.disconnect(state).await;
        }
        if state.conversation.is_none() {
            let conversation = self.open(state, setup).await?;
            *self.latest.lock() = Some(Latest {
                agent: Arc::downgrade(conversation.agent()),
                inbox: conversation.inbox.clone(),
                is_transient: !conversation.agent().stores_sessions(),
                is_reserved: conversation.is_reserved,
            });
            state.conversation = Some(conversation);
        }
        let conversation = state.conversation.as_mut().expect("it has just been opened");
        state.attendances.clear();
        for overseer in conversation.agent().overseer().into_iter().chain(&self.cleared.overseer) {
            state.attendances.push(overseer.attend(self.cleared.ledger.observer()).await);
        }
        conversation.prepare(&self.cleared, setup).await?;
        Ok(conversation)
    }

    async fn open(&self, state: &State, setup: &Setup) -> Result<Conversation, Stop> {
        let Cleared { backend, ledger, .. } = &self.cleared;
        let attempt = |may_load: bool| {
            let choose = move |agent: &Agent| {
                let Some(id) = ledger.session().map(|session| session.id) else {
                    return Ok(match &state.opening {
                        Opening::Fork(parent) => wit::Opening::Forked(parent.id.clone()),
                        _ => wit::Opening::Fresh,
                    });
                };
                Ok(match &state.opening {
                    Opening::Load(_) => wit::Opening::Loaded(id),
                    _ if may_load && self.may_rejoin(agent) => wit::Opening::Loaded(id),
                    _ if !state.has_history => wit::Opening::Continued(id),
                    _ if agent.offers("/sessionCapabilities/resume") => wit::Opening::Resumed(id),
                    _ if agent.offers("/loadSession") => wit::Opening::Loaded(id),
                    _ => return Err(lost(cannot(&backend.name, "resume a session").message)),
                })
            };
            Conversation::open(&self.cleared, setup, choose, state.is_alone)
        };
        let is_refusal = |failure: &Failure| matches!(failure.kind, FailureKind::Other);
        let mut opened = attempt(true).await;
        // A session that cannot be loaded may still be resumed, or a first turn started again.
        if matches!(&opened, Err(Stop::Failed(failure)) if is_refusal(failure))
            && matches!(state.opening, Opening::Continue { .. })
        {
            opened = attempt(false).await;
        }
        match opened {
            Err(Stop::Failed(failure)) if state.has_history && is_refusal(&failure) => {
                Err(lost(format!("backend \"{}\": {}", backend.name, failure.message)))
            }
            opened => opened,
        }
    }

    async fn disconnect(&self, state: &mut State) {
        if let Some(conversation) = state.conversation.take() {
            conversation.close().await;
        }
        state.look_over().await;
    }

    /// The agent and the inbox, if a conversation is open.
    fn live(&self) -> Option<(Arc<Agent>, Arc<Inbox>)> {
        let Latest { agent, inbox, .. } = self.latest.lock().clone()?;
        let agent = agent.upgrade().filter(|agent| agent.is_connected())?;
        (!inbox.released.is_cancelled()).then_some((agent, inbox))
    }
}

fn lost(cause: String) -> Stop {
    CallError::SessionLost(WorkflowError::recoverable(ErrorCode::AgentExecutionError, cause)).into()
}

pub fn ended() -> WorkflowError {
    WorkflowError::fatal(ErrorCode::WorkflowAborted, "the session has ended")
}

#[async_trait]
impl AgentSession for AcpSession {
    async fn turn(
        &self,
        request: &TurnRequest,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Value, CallError> {
        let (mut state, ledger) = (self.state.lock().await, &self.cleared.ledger);
        if state.turns > 0 && ledger.has_begun() {
            (state.opening, state.has_history) = (Opening::Fresh, true);
        }
        state.turns += 1;
        let is_continued = matches!(state.opening, Opening::Continue { .. });
        ledger.begin_turn(&request.setup.label, observer, is_continued);
        let result = self.persist(&mut state, request).await;
        if let Err(Stop::Cut(Cut::Forbidden(what))) = &result {
            let subject = format!("a request of backend {}", quoted(&self.cleared.backend.name));
            ledger.observer().decided(Decision::denial(subject, format!("its plugin {what}")));
        }
        match result {
            Ok(value) => Ok(value),
            Err(stop) => Err(self.explain(stop).await),
        }
    }

    async fn interrupt(&self) {
        let mut state = self.state.lock().await;
        let Some(open) = &mut state.conversation else { return };
        if !open.interrupt().await {
            self.disconnect(&mut state).await;
        }
        state.look_over().await;
    }

    async fn close(&self, reason: CloseReason) {
        let closed = async { self.disconnect(&mut *self.state.lock().await).await };
        match reason {
            CloseReason::Idle | CloseReason::Cancelled => closed.await,
            CloseReason::Leaving => drop(tokio::time::timeout(LEAVING_WAIT, closed).await),
        }
    }

    async fn steer(&self, prompt: &Prompt) -> Result<Steering, CallError> {
        let Some((agent, inbox)) = self.live().filter(|(_, inbox)| inbox.is_in_turn()) else {
            return Ok(Steering::Idle);
        };
        if !agent.has_extension("steering") {
            return Ok(Steering::Unsupported);
        }
        let (name, id) = (&self.cleared.backend.name, inbox.id.get().map_or("", String::as_str));
        let content = settings::content(prompt, name, agent.offers("/promptCapabilities/image"))?;
        let mut meta = prompt.meta.clone();
        meta.insert("steering".to_owned(), json!({"idleBehavior": "promptRequired"}));
        let params = json!({"sessionId": id, "prompt": content, "_meta": meta});
        let response = agent.request("_session/steering", params).await;
        let response = match Stop::of("_session/steering", response) {
            Ok(response) => response,
            Err(stop) => return Err(self.explain(stop).await),
        };
        match response["outcome"].as_str() {
            Some("injected") => Ok(Steering::Injected),
            Some("promptRequired") => Ok(Steering::Idle),
            // The turn had ended, so the text began a new one. Nobody would receive its answer.
            Some("startedNewTurn") => {
                agent.send_cancel(id);
                Ok(Steering::Idle)
            }
            _ => {
                let message = format!("the agent did not take the steering: {response}");
                Err(WorkflowError::recoverable(ErrorCode::AgentExecutionError, message).into())
            }
        }
    }

    async fn salvage(&self) -> Option<Value> {
        self.state.lock().await.conversation.as_ref()?.salvage().await
    }

    fn said(&self) -> String {
        let Cleared { backend, ledger, .. } = &self.cleared;
        backend.credentials.secrets.hide(ledger.said())
    }

    fn status(&self) -> SessionStatus {
        let (live, latest) = (self.live(), self.latest.lock().clone());
        SessionStatus {
            is_open: live.is_some(),
            can_steer: live.is_some_and(|(agent, _)| agent.has_extension("steering")),
            is_transient: latest.as_ref().is_some_and(|latest| latest.is_transient),
            reserves_process: latest.is_some_and(|latest| latest.is_reserved),
            has_own_prompt: self.cleared.backend.has_own_prompt(),
        }
    }
}
