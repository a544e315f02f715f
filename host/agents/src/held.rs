//! Turns outside any run or REPL, for a program that uses the library.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{
    AgentHost, AgentSession, CallError, CallObserver, CloseReason, LoadedTurn, Opening, Prompt,
    SessionPlan, Setup, Steering, TurnRequest,
};
use agentprism_core::{ErrorCode, WorkflowError};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::acp_session::ended;
use crate::scope::Scope;
use crate::scoped_session::ScopedSession;
use crate::supervised::SupervisedSession;

/// How long `cancel` waits for the turn to end. This exceeds the time that an agent gets to obey a
/// cancel, so it is reached only if the program is not polling the turn.
const CANCEL_WAIT: Duration = Duration::from_secs(15);

/// One turn in a new session, which is closed afterwards.
pub async fn ask_once(
    host: Arc<dyn AgentHost>,
    request: &TurnRequest,
    observer: Arc<dyn CallObserver>,
) -> Result<Value, CallError> {
    let session = host.open(request, SessionPlan::default(), observer.clone()).await?;
    let answer = session.turn(request, observer).await;
    session.close(CloseReason::Idle).await;
    answer
}

/// A session that stays open between its turns, on an agent process of its own. Dropping it closes
/// the session, and so does dropping a `prompt` that has not returned.
pub struct HeldSession {
    id: String,
    setup: Setup,
    observer: Arc<dyn CallObserver>,
    /// `None` once the session has ended.
    sessions: Mutex<Option<Sessions>>,
    /// Held while a turn runs.
    turn: tokio::sync::Mutex<()>,
    /// Cancels the latest turn.
    cancelled: Mutex<CancellationToken>,
}

/// The same session, with and without the limits that hold for every turn.
#[derive(Clone)]
struct Sessions {
    supervised: Arc<SupervisedSession>,
    scoped: Arc<ScopedSession>,
}

/// Ends the session when dropped. `prompt` disarms it with `mem::forget`.
struct EndOnDrop<'a>(&'a HeldSession);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.sessions.lock().take();
    }
}

impl Scope {
    pub async fn hold(
        self: Arc<Self>,
        setup: Setup,
        opening: Opening,
        observer: Arc<dyn CallObserver>,
    ) -> Result<HeldSession, CallError> {
        let request = TurnRequest { setup: setup.clone(), ..TurnRequest::default() };
        let plan = SessionPlan { opening, is_alone: true, ..SessionPlan::default() };
        let shared = self.registry.shared.clone();
        let scoped = Arc::new(self.clear(&request, plan, observer.clone()).await?);
        let supervised = Arc::new(SupervisedSession::of(scoped.clone(), shared));
        Ok(HeldSession {
            id: scoped.acp.connect().await?,
            setup,
            observer,
            sessions: Mutex::new(Some(Sessions { supervised, scoped })),
            turn: Default::default(),
            cancelled: Default::default(),
        })
    }
}

impl HeldSession {
    pub fn id(&self) -> &str {
        &self.id
    }

    fn sessions(&self) -> Result<Sessions, WorkflowError> {
        self.sessions.lock().clone().filter(|open| open.scoped.status().is_open).ok_or_else(ended)
    }

    /// Runs one turn. It fails at once while another is running.
    pub async fn prompt(&self, prompt: &Prompt) -> Result<Value, CallError> {
        let busy = |_| WorkflowError::invalid("the session is still running its last prompt");
        let _turn = self.turn.try_lock().map_err(busy)?;
        let (session, cancelled) = (self.sessions()?.supervised, CancellationToken::new());
        *self.cancelled.lock() = cancelled.clone();
        let (setup, prompt) = (self.setup.clone(), prompt.clone());
        let request = TurnRequest { setup, prompt, ..TurnRequest::default() };

        let unfinished = EndOnDrop(self);
        let turn = session.turn(&request, self.observer.clone());
        let answer = cancelled.run_until_cancelled(turn).await;
        if answer.is_none() {
            session.interrupt().await;
        }
        std::mem::forget(unfinished);
        answer.unwrap_or_else(|| {
            self.sessions()?;
            Err(WorkflowError::fatal(ErrorCode::WorkflowAborted, "the turn was cancelled").into())
        })
    }

    pub async fn steer(&self, prompt: &Prompt) -> Result<Steering, CallError> {
        self.sessions()?.supervised.steer(prompt).await
    }

    /// Ends the turn that is running. If the agent ignores that, the session is closed.
    pub async fn cancel(&self) {
        self.cancelled.lock().cancel();
        let _ = self.sessions().map(|open| open.scoped.acp.ask_to_stop());
        drop(tokio::time::timeout(CANCEL_WAIT, self.turn.lock()).await);
    }

    pub async fn loaded_turn(&self) -> Result<LoadedTurn, CallError> {
        self.sessions()?.scoped.acp.loaded_turn().await
    }

    pub async fn close(&self) {
        let Some(Sessions { supervised, .. }) = self.sessions.lock().take() else { return };
        self.cancelled.lock().cancel();
        supervised.close(CloseReason::Cancelled).await;
    }
}
