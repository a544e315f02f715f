//! Sessions that their callers hold open, and those that an agent has stored.

use std::path::Path;
use std::sync::{Arc, Weak};

use agentprism_core::agent::{
    AgentSession, CallError, CallObserver, LoadedTurn, Opening, Prompt, SessionHost, Setup,
    Steering,
};
use agentprism_core::{ErrorCode, WorkflowError};
use agentprism_sandbox::backend;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::backend::Backend;
use crate::backoff::Backoff;
use crate::conversation::Conversation;
use crate::failure::Stop;
use crate::schema::Schema;
use crate::scope::{Cleared, Scope};
use crate::transport::{Agent, Inbox, Ledger};
use crate::{Agents, loaded_turn, settings};

pub struct HeldSession {
    pub backend: Arc<Backend>,
    pub inbox: Arc<Inbox>,
    pub schema: Option<Arc<Schema>>,
    scope: Arc<Scope>,
    cleared: Cleared,
    observer: Arc<dyn CallObserver>,
    agent: Weak<Agent>,
    ledger: Arc<Ledger>,
    /// Locked while a turn runs, and empty once the session has ended.
    conversation: Mutex<Option<Conversation>>,
    /// Of the latest prompt.
    interrupt: parking_lot::Mutex<CancellationToken>,
    closing: CancellationToken,
}

#[async_trait]
impl SessionHost for Agents {
    async fn open(
        &self,
        setup: Setup,
        opening: Opening,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        Arc::new(self.scope_of(&setup.cwd)?).hold(setup, opening, observer).await
    }
}

impl Scope {
    pub async fn hold(
        self: Arc<Self>,
        setup: Setup,
        opening: Opening,
        observer: Arc<dyn CallObserver>,
    ) -> Result<Box<dyn AgentSession>, CallError> {
        let cleared = self.clear(&setup, None, &observer).await?;
        let Cleared { backend, setup, .. } = &cleared;
        let descriptor = backend.plugin().await?.descriptor();
        let opening = match opening {
            Opening::Fresh => backend::Opening::Fresh,
            Opening::Load(id) => backend::Opening::Loaded(id),
            Opening::Resume(id) => backend::Opening::Resumed(id),
            Opening::Fork(id) => backend::Opening::Forked(id),
        };
        let ledger = Arc::new(Ledger::new(
            backend.name.clone(),
            setup.label.clone(),
            None,
            observer.clone(),
        ));
        let opened = Conversation::open(backend, setup, opening, &ledger, true).await;
        let conversation = opened.map_err(|stop| stop.explain(backend, descriptor))?;
        Ok(Box::new(HeldSession {
            backend: backend.clone(),
            inbox: conversation.inbox.clone(),
            schema: conversation.schema.clone(),
            scope: self,
            cleared,
            observer,
            agent: conversation.agent.clone(),
            ledger,
            conversation: Mutex::new(Some(conversation)),
            interrupt: parking_lot::Mutex::default(),
            closing: CancellationToken::new(),
        }))
    }
}

#[async_trait]
impl AgentSession for HeldSession {
    fn id(&self) -> &str {
        self.inbox.id.get().map_or("", String::as_str)
    }

    fn can_steer(&self) -> bool {
        self.agent()
            .is_ok_and(|agent| agent.initialized()["_meta"]["steering"]["supported"] == true)
    }

    fn is_open(&self) -> bool {
        self.agent().is_ok_and(|agent| agent.takes_sessions())
            && !self.conversation.try_lock().is_ok_and(|slot| slot.is_none())
    }

    async fn prompt(&self, prompt: &Prompt) -> Result<Value, CallError> {
        let descriptor = self.backend.plugin().await?.descriptor();
        self.scope.clear_prompt(&self.cleared, prompt, &*self.observer).await?;
        let busy = |_| WorkflowError::invalid("the session is still running its last prompt");
        let mut slot = self.conversation.try_lock().map_err(busy)?;
        // It is out of its slot meanwhile, so that dropping this future ends the session.
        let mut conversation = slot.take().ok_or_else(ended)?;
        let interrupt = CancellationToken::new();
        *self.interrupt.lock() = interrupt.clone();
        self.ledger.new_task();

        let mut backoff = Backoff::new(self.backend.shared.config.limits.backoff());
        let answer = conversation.answer(prompt, false, &mut backoff, &interrupt);
        let answer = self
            .closing
            .run_until_cancelled(Stop::within(self.cleared.setup.timeout_ms, answer))
            .await;
        let result = answer.unwrap_or_else(|| Err(Stop::Abandoned(ended())));
        if !result.as_ref().is_err_and(Stop::ends_session) {
            *slot = Some(conversation);
        }
        result
            .map_err(|stop| stop.having_said(Some(&self.inbox)).explain(&self.backend, descriptor))
    }

    async fn steer(&self, prompt: &Prompt) -> Result<Steering, CallError> {
        let descriptor = self.backend.plugin().await?.descriptor();
        self.scope.clear_prompt(&self.cleared, prompt, &*self.observer).await?;
        let agent = self.agent()?;
        if !self.inbox.is_in_turn() {
            return Ok(Steering::Idle);
        }
        if !self.can_steer() {
            return Ok(Steering::Unsupported);
        }
        let content = settings::content(
            prompt,
            &self.backend.name,
            agent.offers("/promptCapabilities/image"),
        )?;
        let mut meta = prompt.meta.clone();
        meta.insert("steering".to_owned(), json!({"idleBehavior": "promptRequired"}));
        let params = json!({"sessionId": self.id(), "prompt": content, "_meta": meta});
        let response =
            Stop::of("_session/steering", agent.request("_session/steering", params).await);
        let response = response.map_err(|stop| stop.explain(&self.backend, descriptor))?;
        match response["outcome"].as_str() {
            Some("injected") => Ok(Steering::Injected),
            Some("promptRequired") => Ok(Steering::Idle),
            // The turn ended first, and nobody would receive the answer of the new one.
            Some("startedNewTurn") => {
                agent.cancel(self.id());
                Ok(Steering::Idle)
            }
            _ => {
                let message = format!("the agent did not take the steering: {response}");
                Err(WorkflowError::recoverable(ErrorCode::AgentExecutionError, message).into())
            }
        }
    }

    async fn cancel(&self) {
        self.interrupt.lock().cancel();
        let Some(agent) = self.agent.upgrade().filter(|_| self.inbox.is_in_turn()) else { return };
        agent.cancel(self.id());
        self.inbox.withdraw_questions();
        if !agent.outwait_turn(&self.inbox).await {
            drop(agent);
            self.close().await;
        }
    }

    async fn loaded_turn(&self) -> Result<LoadedTurn, CallError> {
        let agent = self.agent()?;
        let outcome = self.closing.run_until_cancelled(loaded_turn::outcome(self, &agent)).await;
        Ok(outcome.ok_or_else(ended)??)
    }

    fn was_last_given(&self, task: &str) -> bool {
        self.inbox.was_last_asked(task.trim())
    }

    async fn close(&self) {
        self.closing.cancel();
        drop(self.conversation.lock().await.take());
        self.inbox.released.cancelled().await;
    }
}

impl HeldSession {
    fn agent(&self) -> Result<Arc<Agent>, WorkflowError> {
        self.agent.upgrade().filter(|_| !self.closing.is_cancelled()).ok_or_else(ended)
    }
}

fn ended() -> WorkflowError {
    WorkflowError::fatal(ErrorCode::WorkflowAborted, "the session has ended")
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionPage {
    pub sessions: Vec<StoredSession>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredSession {
    pub session_id: String,
    pub cwd: String,
    pub title: Option<String>,
    pub updated_at: Option<String>,
}

impl Agents {
    pub async fn list_sessions(
        &self,
        backend: &str,
        cwd: Option<&Path>,
        cursor: Option<&str>,
    ) -> Result<SessionPage, CallError> {
        let params = json!({"cwd": cwd.map(Path::to_string_lossy), "cursor": cursor});
        let named = self.backend(backend)?;
        let page = named.ask(Some("/sessionCapabilities/list"), "session/list", params);
        serde_json::from_value(page.await?).map_err(|error| {
            let message =
                format!("backend \"{backend}\": its list of sessions is not valid: {error}");
            WorkflowError::fatal(ErrorCode::AgentExecutionError, message).into()
        })
    }

    pub async fn delete_session(&self, backend: &str, id: &str) -> Result<(), CallError> {
        let (backend, params) = (self.backend(backend)?, json!({"sessionId": id}));
        backend.ask(Some("/sessionCapabilities/delete"), "session/delete", params).await.map(drop)
    }
}
