//! A live call's permission requests, or its checkpoint. A question that the owner's resolver does
//! not answer at once is stored, so that any process can answer it. The first answer wins.

use agentprism_core::agent::{
    AnswerChannel, PendingPermission, Permission, PermissionRequest, ShownRequest,
};
use agentprism_core::call::CallInfo;
use agentprism_core::checkpoint::{Checkpoint, CheckpointHandler};
use agentprism_core::event::Event;
use agentprism_core::preview::Preview;
use agentprism_core::time::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, oneshot};

/// A permission request larger than this is shortened, and marked as truncated.
const WHOLE_REQUEST_BYTES: usize = 1 << 20;
const MOST_OPTIONS: usize = 256;
/// The limit on the pending requests in one report. Once as many events wait, a report is overdue.
const MOST_REPORTED: usize = 256;
/// Once this many events wait, the policy's decisions are only counted.
const MOST_EVENTS: usize = 4096;

#[derive(Default)]
pub struct Questions {
    state: Mutex<State>,
    reported: Notify,
}

#[derive(Default)]
struct State {
    waiting: Vec<(PendingPermission, oneshot::Sender<(Permission, AnswerChannel)>)>,
    events: Vec<Event>,
    left_out: usize,
    undecided: Option<oneshot::Sender<(Value, AnswerChannel)>>,
    decided_through: Option<AnswerChannel>,
}

impl Questions {
    /// Waits for an answer from `handler` or from another process. Returns `None` if the person
    /// whom the handler asks puts the checkpoint off.
    pub async fn decision(
        &self,
        asked: &Checkpoint,
        handler: &dyn CheckpointHandler,
        on_waiting: impl FnOnce(),
    ) -> Option<Value> {
        let (undecided, from_elsewhere) = oneshot::channel();
        self.state.lock().undecided = Some(undecided);
        let (answer, channel) = tokio::select! {
            biased;
            answer = handler.ask(asked) => (answer?, handler.channel()),
            Ok(decision) = async { on_waiting(); from_elsewhere.await } => decision,
        };
        self.note_decided(channel);
        Some(answer)
    }

    pub fn note_decided(&self, channel: AnswerChannel) {
        self.state.lock().decided_through = Some(channel);
    }

    pub fn decide(&self, answer: Value, channel: AnswerChannel) {
        if let Some(asker) = self.state.lock().undecided.take() {
            let _ = asker.send((answer, channel));
        }
    }

    pub fn decided_through(&self) -> Option<AnswerChannel> {
        self.state.lock().decided_through
    }

    /// Answers the permission request `id`. Returns whether it was waiting here.
    pub fn answer(&self, id: &str, permission: &Permission, channel: AnswerChannel) -> bool {
        let waiting = &mut self.state.lock().waiting;
        let found = waiting.extract_if(.., |(pending, _)| pending.permission_id == id).next();
        found.is_some_and(|(_, asker)| asker.send((permission.clone(), channel)).is_ok())
    }

    pub fn have_news(&self) -> bool {
        let state = self.state.lock();
        !state.events.is_empty() || state.waiting.iter().any(|(_, asker)| asker.is_closed())
    }

    /// Moves the new events into `events`, and returns the permission requests that are still
    /// waiting.
    pub fn report(&self, events: &mut Vec<Event>) -> Vec<PendingPermission> {
        let mut state = self.state.lock();
        events.append(&mut state.events);
        self.reported.notify_waiters();
        state.waiting.retain(|(_, asker)| !asker.is_closed());
        state.waiting.iter().take(MOST_REPORTED).map(|(pending, _)| pending.clone()).collect()
    }

    pub fn emit(&self, event: Event) {
        self.state.lock().events.push(event);
    }

    /// Like `emit`, for an event that an agent can cause at any rate and cannot be made to wait for.
    pub fn emit_or_count(&self, event: Event) {
        let mut state = self.state.lock();
        if state.events.len() < MOST_EVENTS {
            state.events.push(event);
        } else {
            state.left_out += 1;
        }
    }

    /// How many events `emit_or_count` has left out since the last time.
    pub fn take_left_out(&self) -> usize {
        std::mem::take(&mut self.state.lock().left_out)
    }

    /// If a report is overdue, returns a future that completes when it has been made.
    pub fn overdue_report(&self) -> Option<Notified<'_>> {
        let state = self.state.lock();
        (state.events.len() >= MOST_REPORTED).then(|| self.reported.notified())
    }

    /// Lists a request as pending, and returns the channel on which an answer from any process
    /// arrives.
    pub fn park(
        &self,
        call: &CallInfo,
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
            call_index: call.index,
            label: request.label.clone(),
            backend_id: call.backend.clone().unwrap_or_default(),
            requested_at: Timestamp::now(),
            title: title.text,
            request: ShownRequest { tool_call, options: options.collect() },
            request_truncated: preview.truncated
                || title.truncated
                || request.options.len() > MOST_OPTIONS,
            request_redacted: preview.redacted || title.redacted,
        };
        let (asker, answered) = oneshot::channel();
        self.emit(Event::PermissionPending { permission: Box::new(pending.clone()) });
        self.state.lock().waiting.push((pending, asker));
        answered
    }
}
