//! Progress notifications for a request that waits, so that its host does not give up on it.

use std::time::Duration;

use agentprism_core::RunId;
use agentprism_core::event::Event;
use agentprism_core::redact::redact;
use rmcp::model::ProgressNotificationParam;
use tokio::sync::{Notify, mpsc, watch};

use crate::server::Context;

const LEAST_INTERVAL: Duration = Duration::from_millis(200);
/// If nothing changes for this long, the last message is sent again.
const MOST_INTERVAL: Duration = Duration::from_secs(10);

/// The latest progress of one request. A slow client misses some updates, and never delays a run.
#[derive(Default)]
pub struct Pulse(watch::Sender<Tally>);

#[derive(Clone, Default)]
struct Tally {
    settled: usize,
    seen: usize,
    message: String,
}

impl Pulse {
    /// Updates the progress from the run's events until they end. Notifies `asks` of each
    /// permission request and checkpoint.
    pub async fn follow(&self, run: &RunId, mut events: mpsc::Receiver<Event>, asks: &Notify) {
        // Send the id first, so that a host which gives up waiting knows which run to resume.
        self.0.send_modify(|tally| tally.message = format!("runId: {run}"));
        tokio::task::yield_now().await;
        while let Some(event) = events.recv().await {
            if matches!(event, Event::PermissionPending { .. } | Event::CheckpointPending { .. }) {
                asks.notify_one();
            }
            self.0.send_if_modified(|tally| tally.update(event));
        }
    }

    /// Notifies the client for as long as `reply` takes, if its request has a progress token.
    pub async fn during<T>(&self, context: &Context, reply: impl Future<Output = T>) -> T {
        let Some(token) = context.meta.get_progress_token() else { return reply.await };
        let (mut latest, is_done) = (self.0.subscribe(), Notify::new());
        let notify = async {
            let (mut highest, mut repeats) = (None, 0.0);
            loop {
                tokio::select! {
                    biased;
                    _ = latest.changed() => {}
                    () = is_done.notified() => return,
                    () = tokio::time::sleep(MOST_INTERVAL) => {}
                }
                let Tally { settled, seen, message } = latest.borrow_and_update().clone();
                // MCP requires `progress` to rise with each notification, so add a growing fraction
                // while no further call has ended.
                repeats = if highest < Some(settled) { 0.0 } else { repeats + 1.0 };
                let settled = *highest.insert(highest.map_or(settled, |it| settled.max(it)));
                let progress = settled as f64 + repeats / (repeats + 1000.0);
                let mut notification = ProgressNotificationParam::new(token.clone(), progress);
                notification.total =
                    Some(seen as f64).filter(|total| *total >= progress && seen > 0);
                notification.message = Some(if message.is_empty() {
                    "waiting".to_owned()
                } else {
                    redact(&message).into_owned()
                });
                if context.peer.notify_progress(notification).await.is_err() {
                    return;
                }
                // Waits out the interval, unless the reply is ready first.
                if tokio::time::timeout(LEAST_INTERVAL, is_done.notified()).await.is_ok() {
                    is_done.notify_one();
                }
            }
        };
        let replied = async {
            let reply = reply.await;
            is_done.notify_one();
            reply
        };
        tokio::join!(biased; notify, replied).1
    }
}

impl Tally {
    /// Returns whether there is news.
    fn update(&mut self, event: Event) -> bool {
        match event {
            Event::Phase { title } => self.message = title,
            Event::Resumed { call_count, settled_count, .. } => {
                (self.seen, self.settled) = (call_count, settled_count)
            }
            Event::CallQueued { .. } => self.seen += 1,
            Event::CallRecord { .. } => self.settled += 1,
            Event::AgentStart { call, .. } | Event::ToolStart { call, .. } => {
                self.message = format!("{}: started", call.label)
            }
            Event::AgentProgress(progress) => {
                self.message =
                    format!("{}: {}", progress.label, progress.activity().unwrap_or_default());
            }
            Event::AgentEnd(end) | Event::ToolEnd(end) => {
                self.message = format!(
                    "{}: {}",
                    end.call.label,
                    if end.error.is_some() { "failed" } else { "done" }
                );
            }
            Event::PermissionPending { permission } => {
                self.message = format!("{}: waits for permission", permission.label)
            }
            Event::Paused(pause) if let Some(time) = pause.resumes_at => {
                self.message =
                    format!("the run is paused ({}), and resumes at {time}", pause.reason)
            }
            _ => return false,
        }
        true
    }
}
