//! A live call's permission requests, or its checkpoint. One that the run's own attendant does not
//! answer at once is on record, so that any process may answer it. The first answer stands.

use agentprism_core::agent::{
    AnswerChannel, Elicitation, PendingPermission, Permission, PermissionRequest,
    PermissionResolver, ShownRequest,
};
use agentprism_core::checkpoint::{Checkpoint, CheckpointHandler};
use agentprism_core::event::Event;
use agentprism_core::preview::Preview;
use agentprism_core::time::Timestamp;
use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::oneshot;

use super::watch::Watch;

/// A larger request is shortened, and says so.
const WHOLE_REQUEST_BYTES: usize = 1 << 20;
const MOST_OPTIONS: usize = 256;
/// Of the requests that are shown, and of the events between two reports.
const MOST_REPORTED: usize = 256;

#[derive(Default)]
pub struct Questions(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: Vec<(PendingPermission, oneshot::Sender<(Permission, AnswerChannel)>)>,
    events: Vec<Event>,
    undecided: Option<oneshot::Sender<(Value, AnswerChannel)>>,
    decided_through: Option<AnswerChannel>,
}

impl Questions {
    /// Returns nothing if the handler's person puts the checkpoint off.
    pub async fn decision(
        &self,
        asked: &Checkpoint,
        handler: &dyn CheckpointHandler,
    ) -> Option<Value> {
        let (undecided, from_elsewhere) = oneshot::channel();
        self.0.lock().undecided = Some(undecided);
        let (answer, channel) = tokio::select! {
            answer = handler.ask(asked) => (answer?, handler.channel()),
            Ok(decision) = from_elsewhere => decision,
        };
        self.note_decided(channel);
        Some(answer)
    }

    pub fn note_decided(&self, channel: AnswerChannel) {
        self.0.lock().decided_through = Some(channel);
    }

    pub fn decide(&self, answer: Value, channel: AnswerChannel) {
        if let Some(asker) = self.0.lock().undecided.take() {
            let _ = asker.send((answer, channel));
        }
    }

    pub fn decided_through(&self) -> Option<AnswerChannel> {
        self.0.lock().decided_through
    }

    pub fn answer(&self, id: &str, permission: &Permission, channel: AnswerChannel) {
        let waiting = &mut self.0.lock().waiting;
        for (_, asker) in waiting.extract_if(.., |(pending, _)| pending.permission_id == id) {
            let _ = asker.send((permission.clone(), channel));
        }
    }

    pub fn have_news(&self) -> bool {
        let state = self.0.lock();
        !state.events.is_empty() || state.waiting.iter().any(|(_, asker)| asker.is_closed())
    }

    /// Returns those that still wait.
    pub fn report(&self, events: &mut Vec<Event>) -> Vec<PendingPermission> {
        let mut state = self.0.lock();
        events.append(&mut state.events);
        state.waiting.retain(|(_, asker)| !asker.is_closed());
        state.waiting.iter().take(MOST_REPORTED).map(|(pending, _)| pending.clone()).collect()
    }

    pub fn emit(&self, event: Event) {
        let events = &mut self.0.lock().events;
        if events.len() < MOST_REPORTED {
            events.push(event);
        }
    }
}

impl Watch {
    fn park(
        &self,
        id: &str,
        request: &PermissionRequest,
    ) -> oneshot::Receiver<(Permission, AnswerChannel)> {
        let (tool_call, preview) = Preview::of_shape(&request.tool_call, WHOLE_REQUEST_BYTES);
        let options = request.options.iter().take(MOST_OPTIONS).cloned().map(|mut option| {
            option.name = Preview::of_text(&option.name).text;
            option
        });
        let title = Preview::within(&request.title, WHOLE_REQUEST_BYTES);
        let pending = PendingPermission {
            permission_id: id.to_owned(),
            call_index: self.index,
            label: request.label.clone(),
            backend_id: self.backend.clone(),
            requested_at: Timestamp::now(),
            title: title.text,
            request: ShownRequest { tool_call, options: options.collect() },
            request_truncated: preview.truncated
                || title.truncated
                || request.options.len() > MOST_OPTIONS,
            request_redacted: preview.redacted || title.redacted,
        };
        let (asker, answered) = oneshot::channel();
        self.questions.emit(Event::PermissionPending { permission: Box::new(pending.clone()) });
        self.questions.0.lock().waiting.push((pending, asker));
        answered
    }
}

#[async_trait]
impl PermissionResolver for Watch {
    async fn resolve(&self, request: &PermissionRequest) -> Permission {
        let (resolver, id) = (&self.context.permissions, uuid::Uuid::new_v4().to_string());
        let mut resolved = resolver.resolve(request).map(|answer| (answer, resolver.channel()));
        // An answer that is ready at once is no wait, so a pause need not cut the call short.
        let (permission, channel) = match (&mut resolved).now_or_never() {
            Some(answer) => answer,
            None => {
                let from_elsewhere = self.park(&id, request);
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
            self.note_denied(&request.title);
        }
        self.questions.emit(Event::PermissionAnswered {
            call_index: self.index,
            permission_id: id,
            title: request.title.clone(),
            option: permission.among(&request.options).cloned(),
            channel,
        });
        permission
    }

    fn takes_forms(&self) -> bool {
        self.context.permissions.takes_forms()
    }

    async fn elicit(&self, request: &Elicitation) -> Option<Map<String, Value>> {
        if !self.takes_forms() {
            return None;
        }
        self.unless_pausing(self.context.permissions.elicit(request)).await
    }
}
