//! An ACP connection to one agent process, shared by many sessions.
//!
//! The ACP crate handles one incoming message at a time, in order. Updates are therefore put in
//! their session's [`Inbox`] inside the handler: by the time that a prompt's response is seen, all
//! of its text is there. For the same reason nothing in a handler may wait, and the agent's own
//! requests are answered from tasks.

mod account;
mod backlog;
mod closing;
mod connection;
mod endpoint;
mod follower;
mod inbox;
mod ledger;
mod pace;
mod permission;
mod pump;
mod requests;
mod rules;
mod salvage;
mod sessions;
mod turn;
pub mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::{self as acp, UntypedMessage};
use agentprism_core::config::Limits;
use agentprism_process::confine::Overseer;
use agentprism_sandbox::backend::Cut;
use futures::FutureExt;
use serde_json::{Value, json};
use tokio::sync::oneshot;

pub use self::account::Tariff;
pub use self::closing::OpenSession;
use self::connection::Link;
pub use self::connection::Supervision;
pub use self::endpoint::Endpoint;
pub use self::follower::{Events, Follower};
pub use self::inbox::Inbox;
pub use self::ledger::Ledger;
pub use self::rules::Rules;
use crate::handlers::Handlers;
use crate::records::Records;

type Peer = ConnectionTo<acp::Agent>;

/// What the agent answered.
pub type Response<T = Value> = Result<T, acp::Error>;

/// Every request other than a prompt may take this many times as long as the handshake.
const PATIENCE_FACTOR: u32 = 5;

/// An initialized agent. Its process is closed when this is dropped.
pub struct Agent {
    pub records: Arc<Records>,
    link: Link,
    initialized: Arc<Value>,
    patience: Duration,
    /// Set if the agent ignored a cancel, a close or another request. It then gets no new sessions.
    quarantined: AtomicBool,
}

impl Agent {
    pub async fn connect(
        (endpoint, records): (Endpoint, Records),
        capabilities: Value,
        handshake: Duration,
        handlers: Arc<Handlers>,
        limits: &Limits,
        owner: &Supervision,
    ) -> Result<Arc<Self>, String> {
        let params = json!({
            "protocolVersion": 1,
            "clientCapabilities": capabilities,
            "clientInfo": {"name": "agentprism", "version": env!("CARGO_PKG_VERSION")},
        });
        let mut agent = Self {
            records: records.into(),
            link: Link::start(endpoint, handlers, limits.message_bytes.get(), owner).await?,
            initialized: Arc::default(),
            patience: limits.handshake().saturating_mul(PATIENCE_FACTOR),
            quarantined: AtomicBool::new(false),
        };
        let response = agent.exchange("initialize", params, |response| response);
        let problem = match tokio::time::timeout(handshake, response).await {
            Ok(Ok(Ok(response))) if response["protocolVersion"] == 1 => {
                agent.initialized = Arc::new(response);
                return Ok(Arc::new(agent));
            }
            Ok(Ok(Ok(response))) => {
                format!("it speaks ACP version {}, and not 1", response["protocolVersion"])
            }
            Ok(Ok(Err(error))) => format!("it refused the ACP handshake: {}", error.message),
            Ok(Err(cut)) => return Err(format!("there was no ACP handshake: {cut}")),
            Err(_) => format!(
                "there was no ACP handshake within {handshake:?} \
                 (AGENTPRISM_ACP_INIT_TIMEOUT_MS). Is the command an ACP agent?"
            ),
        };
        Err(problem + &agent.link.kill().await)
    }

    pub fn overseer(&self) -> Option<&Overseer> {
        self.link.diagnostics.overseer.as_ref()
    }

    /// The agent's answer to `initialize`.
    pub fn initialized(&self) -> &Arc<Value> {
        &self.initialized
    }

    /// Whether the agent has a capability, given as a JSON pointer into `agentCapabilities`.
    pub fn offers(&self, capability: &str) -> bool {
        offers(&self.initialized, capability)
    }

    /// Whether the agent says that it is logged in, or `None` if it says nothing in time.
    pub async fn is_logged_in(&self, within: Duration) -> Option<bool> {
        let mut status = self.link.sessions.logged_in.subscribe();
        let known = tokio::time::timeout(within, status.wait_for(Option::is_some)).await;
        *known.ok()?.ok()?
    }

    /// Whether it can open a session again after closing it.
    pub fn stores_sessions(&self) -> bool {
        self.offers("/sessionCapabilities/resume") || self.offers("/loadSession")
    }

    /// Whether it has the extension that its `_meta` lists under this name.
    pub fn has_extension(&self, name: &str) -> bool {
        has_extension(&self.initialized, name)
    }

    /// A future that completes when the process has ended. It does not keep the process alive.
    pub fn exit(&self) -> impl Future<Output = ()> + use<> {
        let mut ending = self.link.ending.clone();
        async move { drop(ending.wait_for(Option::is_some).await) }
    }

    pub fn is_connected(&self) -> bool {
        !self.link.peer.is_incoming_closed() && self.link.peer.termination().is_none()
    }

    pub fn takes_sessions(&self) -> bool {
        !self.quarantined.load(Ordering::Relaxed) && self.is_connected()
    }

    pub fn quarantine(&self) {
        self.quarantined.store(true, Ordering::Relaxed);
    }

    /// Returns when the connection has ended, and says how.
    pub async fn lost(&self) -> Cut {
        Cut::Lost(self.link.ended().await)
    }

    pub async fn request(&self, method: &str, params: Value) -> Result<Response, Cut> {
        self.in_time(method, self.exchange(method, params, |response| response)).await
    }

    /// Opens or reopens a session, and sends its updates to `inbox` from then on.
    pub async fn open(
        self: &Arc<Self>,
        method: &str,
        params: Value,
        inbox: Arc<Inbox>,
    ) -> Result<Response<(OpenSession, Value)>, Cut> {
        let keeps_id = matches!(method, "session/load" | "session/resume");
        let reopened = params["sessionId"].as_str().filter(|_| keeps_id).map(str::to_owned);
        if let Some(closing) = reopened.as_ref().and_then(|id| self.link.sessions.inbox(id)) {
            self.in_time("session/close", closing.released.cancelled().map(Ok)).await?;
            if !self.takes_sessions() {
                return Err(Cut::Lost("the agent would not let go of the session".to_owned()));
            }
        }
        // Register a loaded session now, because its history arrives before the response.
        let early = reopened.clone().filter(|_| inbox.is_replaying());
        let early = early.map(|id| OpenSession::register(self, Some(id), &inbox));
        let agent = Arc::downgrade(self);
        // If the call is cancelled meanwhile, nobody receives the session, so it is dropped and
        // closed.
        let register = move |response: Response| {
            let response = response?;
            inbox.end_replay();
            let id = reopened.or_else(|| response["sessionId"].as_str().map(str::to_owned));
            let agent = agent.upgrade().ok_or_else(acp::Error::internal_error)?;
            Ok((early.unwrap_or_else(|| OpenSession::register(&agent, id, &inbox))?, response))
        };
        self.in_time(method, self.exchange(method, params, register)).await
    }

    /// Sends the prompt of the turn that `inbox` has begun. The inbox learns of the turn's end even
    /// if this future is dropped.
    pub async fn prompt(
        self: Arc<Self>,
        inbox: Arc<Inbox>,
        params: Value,
    ) -> Result<Response, Cut> {
        let ending = inbox.clone();
        let response = self.exchange("session/prompt", params, move |response| {
            ending.end_turn(&response);
            response
        });
        inbox.unless_overflowing(response).await
    }

    /// Asks the agent to end the session's turn, if it is in one that has not been cancelled.
    pub fn cancel(&self, inbox: &Inbox) {
        if let Some(id) = inbox.id.get().filter(|_| inbox.is_in_turn() && !inbox.was_cancelled()) {
            self.send_cancel(id);
        }
        inbox.note_cancelled();
    }

    pub fn send_cancel(&self, session: &str) {
        let params = json!({"sessionId": session});
        let cancel = UntypedMessage { method: "session/cancel".to_owned(), params };
        // It fails only when the connection is gone, and the turn with it.
        let _ = self.link.peer.send_notification(cancel);
    }

    /// Sends a request at once. `then` runs on the response before any later message is handled,
    /// even if nobody is waiting any more.
    fn exchange<T, F>(
        &self,
        method: &str,
        params: Value,
        then: F,
    ) -> impl Future<Output = Result<Response<T>, Cut>> + use<'_, T, F>
    where
        T: Send + 'static,
        F: FnOnce(Response) -> Response<T> + Send + 'static,
    {
        let (done, answered) = oneshot::channel();
        let request = UntypedMessage { method: method.to_owned(), params };
        // If it cannot be sent, `done` is dropped.
        let _ =
            self.link.peer.prepare_request(request).on_receiving_result(async move |response| {
                let _ = done.send(then(response));
                Ok(())
            });
        let is_lost = |e: &acp::Error| {
            acp::is_incoming_transport_closed(e) || acp::is_connection_terminated(e)
        };
        async move {
            match answered.await {
                Ok(response) if !response.as_ref().is_err_and(is_lost) => Ok(response),
                _ => Err(self.lost().await),
            }
        }
    }

    async fn in_time<T>(
        &self,
        method: &str,
        response: impl Future<Output = Result<T, Cut>>,
    ) -> Result<T, Cut> {
        tokio::time::timeout(self.patience, response).await.unwrap_or_else(|_| {
            self.quarantine();
            let limit = self.patience;
            Err(Cut::Misbehaved(format!("the agent did not answer {method} within {limit:?}")))
        })
    }
}

/// Whether the `initialize` response has a capability, which may be `true` or an object.
pub fn offers(initialized: &Value, capability: &str) -> bool {
    let offer = initialized["agentCapabilities"].pointer(capability);
    offer.is_some_and(|offer| offer.is_object() || *offer == true)
}

pub fn has_extension(initialized: &Value, name: &str) -> bool {
    initialized["_meta"][name]["supported"] == true
}
