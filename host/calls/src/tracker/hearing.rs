//! The traits through which a call's agent reaches the tracker: the observer, the spending caps and
//! the permission resolver.

use std::time::Duration;

use agentprism_core::agent::{
    Activity, Allowance, AnswerChannel, CallObserver, Caps, Elicitation, Permission,
    PermissionRequest, PermissionResolver, Pricing, SessionRef,
};
use agentprism_core::approval::Decision;
use agentprism_core::event::{EntryKind, Event};
use agentprism_core::observe::Observation;
use agentprism_core::pause::Pause;
use agentprism_core::preview::Preview;
use agentprism_core::time::Timestamp;
use agentprism_core::transcript::Body;
use agentprism_core::usage::{Spend, TokenUsage};
use async_trait::async_trait;
use futures::FutureExt;
use serde_json::{Map, Value};

use super::{State, Tracker};
use crate::context::OwnerKind;
use crate::transcript::Voice;

/// Follows the title of a denied request. The host cannot tell whether a command would write.
const READ_ONLY_NOTE: &str =
    " (the call is read-only, so allowing this helps only if it writes no file)";

impl State {
    /// Adds the call's route and worktree to the session reference that the agent host reported.
    fn placed(&self, session: SessionRef) -> SessionRef {
        let Self { is_stand_in, alternative, .. } = *self;
        let other_route = self.route.as_ref().filter(|_| is_stand_in || alternative > 0);
        let backend = other_route.map(|route| route.backend.clone());
        SessionRef { is_stand_in, alternative, backend, worktree: self.worktree.clone(), ..session }
    }
}

#[async_trait]
impl CallObserver for Tracker {
    async fn begin(&self, session: SessionRef) {
        self.unless_pausing(async {}).await;
        let session = {
            let mut state = self.state.lock();
            if state.is_off_record {
                return;
            }
            (state.has_session_news, state.is_prompted) = (false, false);
            state.placed(session)
        };
        let is_open = !session.id.is_empty();
        if is_open {
            self.observe(Observation::Session(self.info.index, &session.id));
            self.note_wanted_session(&session.id);
        }
        self.state.lock().session = Some(session.clone());
        if let Err(error) = self.context.owner.records.save_session(self.turn, &session).await {
            self.suspend(Some(error.into())).await
        }
        if is_open {
            self.note_own_session();
        }
    }

    fn session_changed(&self, session: SessionRef) {
        let mut state = self.state.lock();
        if state.is_off_record {
            return;
        }
        let was_open = state.session.as_ref().is_none_or(|before| !before.id.is_empty());
        let opened = Some(session.id.clone()).filter(|id| !was_open && !id.is_empty());
        let worker = session.worker().filter(|name| state.worker.as_deref() != Some(name));
        let worker = worker.map(|name| state.worker.insert(name.to_owned()).clone());
        state.session = Some(state.placed(session));
        (state.has_session_news, state.has_news) = (true, true);
        drop(state);
        if let Some(worker) = worker {
            self.questions.emit(Event::AgentPlaced { call_index: self.info.index, worker });
        }
        if let Some(id) = opened {
            self.observe(Observation::Session(self.info.index, &id));
            self.note_own_session();
        }
    }

    fn using(&self, spend: &Spend) {
        let mut state = self.state.lock();
        if !state.is_settled {
            self.context.spending.note(self.info.index, TokenUsage::default(), spend.total());
            (state.using, state.has_news) = (spend.clone(), true);
        }
    }

    fn used(&self, spend: &Spend) {
        self.count(&mut self.state.lock(), spend);
    }

    fn caps(&self) -> Option<&dyn Caps> {
        (self.context.owner.kind != OwnerKind::MockRun).then_some(self)
    }

    fn activity(&self, activity: Activity) {
        let mut state = self.state.lock();
        match activity {
            Activity::Waiting(wait) => {
                (state.waiting_for, state.has_news) = (wait, true);
                return;
            }
            Activity::Turn => {
                (state.turns, state.is_prompted) = (state.turns + 1, true);
                if state.turns > 1 {
                    state
                        .transcript
                        .write("The agent is prompted again.", |text| Body::Note { text });
                }
            }
            Activity::Other => {}
            Activity::Text { chunk, starts_message } => {
                state.digest.write(EntryKind::Text, chunk, starts_message);
                state.transcript.say(Voice::Message, chunk, starts_message);
            }
            Activity::Tool { title, is_new } => {
                state.digest.write(EntryKind::ToolCall, title, is_new)
            }
        }
        state.updates += u64::from(!matches!(activity, Activity::Turn));
        (state.active_at, state.has_news) = (Some(Timestamp::now()), true);
    }

    fn updated(&self, update: &Value) {
        self.state.lock().transcript.update(update);
        if matches!(update["sessionUpdate"].as_str(), Some("tool_call" | "tool_call_update")) {
            self.observe(Observation::ToolUpdate(self.info.index, update));
        }
    }

    fn warn(&self, message: &str) {
        self.note(message);
        self.add_warning(message);
    }

    fn denied_aside(&self, denial: Decision) {
        self.add_warning(&self.denied(denial).message);
    }

    fn decided(&self, decision: Decision) {
        if !decision.granted {
            self.note(&decision.error().message);
        }
        let key = || (decision.subject.clone(), decision.details.clone());
        if !decision.granted || self.context.granted.lock().insert(key()) {
            let call_index = Some(self.info.index);
            self.questions.emit_or_count(Event::Policy { call_index, decision });
            if self.questions.overdue_report().is_some() {
                self.hurry();
            }
        }
    }

    async fn back_off(&self, delay: Duration) {
        self.unless_pausing(tokio::time::sleep(delay)).await;
    }

    fn resolver(&self) -> &dyn PermissionResolver {
        self
    }
}

#[async_trait]
impl Caps for Tracker {
    fn check_pricing(&self, pricing: &Pricing) -> Result<(), Pause> {
        self.context.spending.check_pricing(&self.route(), pricing)
    }

    async fn exhausted(&self, pricing: &Pricing) -> Pause {
        self.context.spending.exhausted(&self.route(), pricing).await
    }

    fn allowance(&self) -> Allowance {
        self.context.spending.allowance()
    }
}

#[async_trait]
impl PermissionResolver for Tracker {
    async fn resolve(&self, request: &PermissionRequest) -> Permission {
        // Each answer is an event, so an agent that asks faster than they are stored has to wait.
        while let Some(reported) = self.questions.overdue_report() {
            self.hurry();
            reported.await;
        }
        let (resolver, id) = (&self.workers.permissions, uuid::Uuid::new_v4().to_string());
        let mut resolved = resolver.resolve(request).map(|answer| (answer, resolver.channel()));
        // If the answer is ready at once, the call never waits, so a pause need not suspend it.
        let (permission, channel) = match (&mut resolved).now_or_never() {
            Some(answer) => answer,
            None => {
                let from_elsewhere = self.questions.park(&self.info, &id, request);
                self.hurry();
                self.unless_pausing(async {
                    tokio::select! {
                        answer = resolved => answer,
                        Ok(answer) = from_elsewhere => answer,
                    }
                })
                .await
            }
        };
        if channel == AnswerChannel::Nobody {
            let note = if self.is_read_only { READ_ONLY_NOTE } else { "" };
            let mut state = self.state.lock();
            state.denied.get_or_insert_with(|| Preview::of_text(&request.title).text + note);
        }
        let option = permission.among(&request.options).cloned();
        if channel != AnswerChannel::Policy {
            let answer = option.as_ref().map_or("Cancelled", |option| &option.name);
            self.note(&format!("Permission for {}: {answer}", request.title));
        }
        self.questions.emit(Event::PermissionAnswered {
            call_index: self.info.index,
            permission_id: id,
            title: request.title.clone(),
            option,
            channel,
        });
        if channel != AnswerChannel::Policy {
            self.hurry();
        }
        permission
    }

    fn takes_forms(&self) -> bool {
        self.workers.permissions.takes_forms()
    }

    async fn elicit(&self, request: &Elicitation) -> Option<Map<String, Value>> {
        if !self.takes_forms() {
            return None;
        }
        self.unless_pausing(self.workers.permissions.elicit(request)).await
    }
}
