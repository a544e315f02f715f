//! An ACP connection to one agent process, shared by many sessions.
//!
//! The ACP crate handles one incoming message at a time, in order. Updates are therefore put in
//! their session's [`Inbox`] inside the handler: by the time that a prompt's response is seen, all
//! of its text is there. For the same reason nothing in a handler may wait, and a permission
//! request is answered from a task.

mod connection;
mod endpoint;
mod inbox;
mod ledger;
mod sessions;
pub mod wire;

use std::sync::Arc;

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::{self as acp, UntypedMessage};
use agentprism_core::config::Limits;
use agentprism_sandbox::backend::Cut;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use self::connection::Link;
pub use self::connection::Supervision;
pub use self::endpoint::Endpoint;
pub use self::inbox::Inbox;
pub use self::ledger::Ledger;
pub use self::sessions::OpenSession;

type Peer = ConnectionTo<acp::Agent>;

/// What the agent answered.
pub type Response<T = Value> = Result<T, acp::Error>;

/// An initialized agent. Its process is closed when this is dropped.
pub struct Agent {
    link: Link,
    initialized: Value,
}

impl Agent {
    pub async fn connect(
        endpoint: Endpoint,
        client_capabilities: &str,
        limits: &Limits,
        supervision: &Supervision,
    ) -> Result<Arc<Self>, String> {
        let mut capabilities: serde_json::Map<String, Value> =
            serde_json::from_str(client_capabilities).map_err(|error| {
                format!("its plugin's client capabilities are not valid: {error}")
            })?;
        capabilities.retain(|name, _| name != "fs" && name != "terminal");
        let params = json!({
            "protocolVersion": 1,
            "clientCapabilities": capabilities,
            "clientInfo": {"name": "agentprism", "version": env!("CARGO_PKG_VERSION")},
        });

        let link = Link::start(endpoint, limits.message_bytes.get(), supervision).await?;
        let mut agent = Self { link, initialized: Value::Null };
        let handshake =
            tokio::time::timeout(limits.handshake(), agent.request("initialize", params));
        let problem = match handshake.await {
            Ok(Ok(Ok(response))) if response["protocolVersion"] == 1 => {
                agent.initialized = response;
                return Ok(Arc::new(agent));
            }
            Ok(Ok(Ok(response))) => {
                format!("it speaks ACP version {}, and not 1", response["protocolVersion"])
            }
            Ok(Ok(Err(error))) => format!("it refused the ACP handshake: {}", error.message),
            Ok(Err(cut)) => return Err(format!("there was no ACP handshake: {cut}")),
            Err(_) => format!(
                "there was no ACP handshake within {:?} (AGENTPRISM_ACP_INIT_TIMEOUT_MS). \
                 Is the command an ACP agent?",
                limits.handshake()
            ),
        };
        Err(problem + &agent.link.kill().await)
    }

    /// The agent's answer to `initialize`.
    pub fn initialized(&self) -> &Value {
        &self.initialized
    }

    pub fn is_open(&self) -> bool {
        !self.link.peer.is_incoming_closed() && self.link.peer.termination().is_none()
    }

    pub async fn request(&self, method: &str, params: Value) -> Result<Response, Cut> {
        let request = UntypedMessage { method: method.to_owned(), params };
        self.unless_lost(self.link.peer.send_request(request).block_task().await).await
    }

    /// Opens or reopens a session, and sends its updates to `inbox` from then on.
    pub async fn open(
        &self,
        method: &str,
        params: Value,
        inbox: Arc<Inbox>,
    ) -> Result<Response<(OpenSession, Value)>, Cut> {
        let reopened =
            params["sessionId"].as_str().filter(|_| method != "session/new").map(str::to_owned);
        let (peer, sessions) = (self.link.peer.clone(), self.link.sessions.clone());
        let can_close =
            self.initialized["agentCapabilities"]["sessionCapabilities"]["close"].is_object();
        let (done, opened) = oneshot::channel();
        // This runs before any later update is handled, and also if the call has been cancelled
        // meanwhile. Then nobody receives the session, and dropping it closes it.
        let register = async move |response: Response| {
            let _ = done.send(response.and_then(|response| {
                let id = reopened.or_else(|| response["sessionId"].as_str().map(str::to_owned));
                Ok((sessions.register(id, inbox, peer, can_close)?, response))
            }));
            Ok(())
        };
        let request = UntypedMessage { method: method.to_owned(), params };
        let sent = self.link.peer.prepare_request(request).on_receiving_result(register);
        match (sent, opened.await) {
            (Ok(()), Ok(response)) => self.unless_lost(response).await,
            _ => Err(Cut::Lost(self.link.ended().await)),
        }
    }

    /// Tells the agent's own errors from the end of the connection.
    async fn unless_lost<T>(&self, response: Response<T>) -> Result<Response<T>, Cut> {
        match response {
            Err(e)
                if acp::is_incoming_transport_closed(&e) || acp::is_connection_terminated(&e) =>
            {
                Err(Cut::Lost(self.link.ended().await))
            }
            response => Ok(response),
        }
    }
}
