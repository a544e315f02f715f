//! Hears what one session or tool call does, and puts its questions in the output.

use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{
    AnswerChannel, CallObserver, Permission, PermissionRequest, PermissionResolver, SessionRef,
};
use agentprism_core::redact::redact;
use agentprism_core::run::TokenUsage;
use agentprism_core::text::truncate;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::link::Link;

const MOST_WARNING_BYTES: usize = 2000;

pub struct Watch {
    link: Arc<Link>,
    is_strict: bool,
    /// The turn whose prompt is in flight, and who hears that the agent has got it.
    turn: Mutex<Option<(String, Option<oneshot::Sender<()>>)>>,
}

impl Watch {
    pub fn new(link: Arc<Link>, is_strict: bool) -> Self {
        Self { link, is_strict, turn: Mutex::default() }
    }

    pub fn begin_turn(&self, name: &str) -> oneshot::Receiver<()> {
        let (tell, begun) = oneshot::channel();
        *self.turn.lock() = Some((name.to_owned(), Some(tell)));
        begun
    }

    pub fn end_turn(&self) {
        *self.turn.lock() = None;
    }

    pub fn is_in_turn(&self) -> bool {
        self.turn.lock().is_some()
    }
}

#[async_trait]
impl CallObserver for Watch {
    fn used(&self, usage: TokenUsage, session: Option<SessionRef>) {
        self.link.used(usage);
        if session.is_some_and(|session| session.has_task) {
            self.turn
                .lock()
                .as_mut()
                .and_then(|(_, begun)| begun.take())
                .map(|begun| begun.send(()));
        }
    }

    fn warn(&self, message: &str) {
        self.link.warn(&truncate(&redact(message), MOST_WARNING_BYTES));
    }

    async fn back_off(&self, delay: Duration) {
        tokio::time::sleep(delay).await;
    }

    fn resolver(&self) -> &dyn PermissionResolver {
        self
    }
}

#[async_trait]
impl PermissionResolver for Watch {
    /// Whoever writes the code may be a model, which under `strict` decides nothing for the user.
    async fn resolve(&self, request: &PermissionRequest) -> Permission {
        if self.is_strict {
            return Permission::Deny;
        }
        let call = self
            .turn
            .lock()
            .as_ref()
            .map_or_else(|| request.label.clone(), |(name, _)| name.clone());
        let input = request.input().map(|input| input.to_string()).unwrap_or_default();
        let question = redact(format!("{} {input}", request.title).trim()).replace('\n', " ");
        if self.link.ask(&call, &question).await == Ok(true) {
            Permission::Allow
        } else {
            Permission::Deny
        }
    }

    fn channel(&self) -> AnswerChannel {
        if self.is_strict { AnswerChannel::Policy } else { AnswerChannel::Tool }
    }
}
