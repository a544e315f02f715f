//! The end of a session: cancel its turn, then close it, and quarantine an agent that ignores
//! either.

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use agent_client_protocol::{self as acp, ErrorCode};
use serde_json::json;
use tokio::time::timeout;

use super::{Agent, Inbox};

/// How long an agent has to end a cancelled turn, and then to close the session.
const GRACE: Duration = Duration::from_secs(5);

/// A session that is open on an agent. Dropping it winds the session down, and then cancels its
/// inbox's `released`.
pub struct OpenSession {
    agent: Weak<Agent>,
    id: String,
    inbox: Arc<Inbox>,
    held: Option<Arc<dyn Any + Send + Sync>>,
}

impl OpenSession {
    pub(super) fn register(
        agent: &Arc<Agent>,
        id: Option<String>,
        inbox: &Arc<Inbox>,
    ) -> acp::Result<Self> {
        let broken = |message| acp::Error::new(ErrorCode::INTERNAL_ERROR, message);
        let id = id.ok_or_else(|| broken("the agent gave its session no id"))?;
        if !agent.link.sessions.add(&id, inbox) {
            return Err(broken("the agent gave two sessions the same id"));
        }
        inbox.id.get_or_init(|| id.clone());
        Ok(Self { agent: Arc::downgrade(agent), id, inbox: inbox.clone(), held: None })
    }

    /// Keeps `held` alive until the session has closed.
    pub fn holding(mut self, held: Arc<dyn Any + Send + Sync>) -> Self {
        self.held = Some(held);
        self
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        let released = self.inbox.released.clone().drop_guard();
        let Some(agent) = self.agent.upgrade() else { return };
        let (id, inbox, held) =
            (std::mem::take(&mut self.id), self.inbox.clone(), self.held.take());
        agent.cancel(&inbox);
        let supervision = agent.link.supervision.clone();
        supervision.spawn(async move {
            if !agent.quarantined.load(Ordering::Relaxed) {
                agent.outwait_turn(&inbox).await;
            }
            if agent.offers("/sessionCapabilities/close") {
                let closed = agent.request("session/close", json!({"sessionId": id}));
                if timeout(GRACE, closed).await.is_err() {
                    agent.quarantine();
                }
            }
            agent.link.sessions.remove(&id);
            inbox.ledger.settle();
            drop((agent, held));
            drop(released);
        });
    }
}

impl Agent {
    /// Waits for a cancelled turn to end. If the agent ignores the cancel, this quarantines it and
    /// returns false.
    pub async fn outwait_turn(&self, inbox: &Inbox) -> bool {
        let has_ended = tokio::select! {
            ended = timeout(GRACE, inbox.turn_ended()) => ended.is_ok(),
            _ = self.lost() => true,
        };
        if !has_ended {
            self.quarantine();
        }
        has_ended
    }
}
