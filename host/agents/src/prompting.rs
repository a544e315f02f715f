//! One call of a plugin's `prompt`, which outlives its caller's wait for it.
//!
//! An agent says what a turn used as the turn ends, and that holds for a cancelled one too. So a
//! plugin that follows its turn is run to the end of it, though nobody wants the answer.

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

    /// It is safe to drop, and must not be called again once it has returned.
    pub async fn ended(&mut self) -> (Driver, Prompted) {
        (&mut self.call).await
    }

    /// Cancels the turn. There is nothing if it had not begun, or the agent has ignored the cancel.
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
