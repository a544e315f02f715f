//! One call of a plugin's `prompt`, which keeps its state even if the caller stops waiting.
//!
//! An agent reports a turn's usage as the turn ends, even if it was cancelled. So a plugin that
//! follows its turn is run to the end of it, although nobody wants the answer.

use std::sync::Arc;

use agentprism_sandbox::backend::{Answer, Cut, Driver, Failure, Turn};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::transport::{Agent, Inbox};

pub type Prompted = Result<Result<Answer, Failure>, Cut>;

pub struct Prompting {
    call: BoxFuture<'static, (Driver, Prompted)>,
    inbox: Arc<Inbox>,
}

impl Prompting {
    pub fn new(mut driver: Driver, turn: Turn, inbox: Arc<Inbox>) -> Self {
        let call = async move {
            let prompted = driver.prompt(&turn).await;
            (driver, prompted)
        };
        Self { call: call.boxed(), inbox }
    }

    /// Waits for the prompt to end. This is cancel-safe, but must not be called again once it has
    /// returned.
    pub async fn ended(&mut self) -> (Driver, Prompted) {
        (&mut self.call).await
    }

    /// Cancels the turn and waits for its end. Returns `None` if the prompt was not yet sent, or
    /// the agent ignored the cancel.
    pub async fn cancel(mut self, agent: &Agent) -> Option<(Driver, Prompted)> {
        let inbox = self.inbox.clone();
        if !inbox.has_been_prompted() {
            return None;
        }
        agent.cancel(&inbox);
        let ignored = async {
            if agent.outwait_turn(&inbox).await {
                std::future::pending().await
            }
        };
        tokio::select! {
            ended = self.ended() => Some(ended),
            () = ignored => None,
        }
    }
}

impl Drop for Prompting {
    fn drop(&mut self) {
        self.inbox.end_prompting();
    }
}
