//! Stands between a turn's agent and its observer.

use std::sync::{Arc, Weak};
use std::time::Duration;

use agentprism_core::agent::{Activity, CallObserver, Caps, PermissionResolver, SessionRef};
use agentprism_core::approval::Decision;
use agentprism_core::config::Price;
use agentprism_core::usage::{ModelUsage, Spend};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use crate::pacing::Pass;

/// Passes everything on, notes what was reported, prices what has no cost, and tells pacing how far
/// the turn has got.
pub struct Meter {
    pub observer: Arc<dyn CallObserver>,
    pub price: Option<Price>,
    pub seen: Mutex<Spend>,
    /// This is weak because a session keeps its last observer, and must not keep the pass alive
    /// too.
    pub pass: Weak<Pass>,
}

impl Meter {
    fn tell(&self, news: fn(&Pass)) {
        self.pass.upgrade().inspect(|pass| news(pass));
    }
}

#[async_trait]
impl CallObserver for Meter {
    async fn begin(&self, session: SessionRef) {
        self.observer.begin(session).await
    }

    fn session_changed(&self, session: SessionRef) {
        self.observer.session_changed(session)
    }

    fn using(&self, spend: &Spend) {
        if spend.total().total > 0 {
            self.tell(Pass::note_reply_begun);
        }
        self.observer.using(spend)
    }

    fn used(&self, spend: &Spend) {
        *self.seen.lock() += spend;
        let priced =
            |part: &ModelUsage| match self.price.filter(|_| part.usage.known_cost().is_none()) {
                Some(price) => ModelUsage { usage: price.apply(part.usage), ..part.clone() },
                None => part.clone(),
            };
        self.observer.used(&spend.models().iter().map(priced).collect())
    }

    fn caps(&self) -> Option<&dyn Caps> {
        self.observer.caps()
    }

    fn activity(&self, activity: Activity) {
        match activity {
            Activity::Turn => self.tell(Pass::note_prompted),
            Activity::Text { .. } | Activity::Tool { .. } => self.tell(Pass::note_reply_begun),
            Activity::Waiting(_) | Activity::Other => {}
        }
        self.observer.activity(activity)
    }

    fn updated(&self, update: &Value) {
        if update["sessionUpdate"] == "agent_thought_chunk" {
            self.tell(Pass::note_reply_begun);
        }
        self.observer.updated(update)
    }

    fn warn(&self, message: &str) {
        self.observer.warn(message)
    }

    fn decided(&self, decision: Decision) {
        self.observer.decided(decision)
    }

    async fn back_off(&self, delay: Duration) {
        match self.pass.upgrade() {
            Some(pass) => pass.back_off(delay, &*self.observer).await,
            None => self.observer.back_off(delay).await,
        }
    }

    fn resolver(&self) -> &dyn PermissionResolver {
        self.observer.resolver()
    }
}
