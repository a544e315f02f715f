//! Progress notifications for a foreground run.

use std::time::Duration;

use agentprism_core::RunId;
use agentprism_core::event::Event;
use agentprism_core::redact::redact;
use rmcp::model::ProgressNotificationParam;
use tokio::sync::{Notify, mpsc, watch};

use crate::server::Context;

const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
struct Tally {
    settled: usize,
    seen: usize,
    message: String,
}

/// Returns when the run's events end, and tells `asks` of each permission request.
/// A slow client skips states, and never holds up the run.
pub async fn report(
    run: &RunId,
    mut events: mpsc::Receiver<Event>,
    context: &Context,
    asks: &Notify,
) {
    let (tally, mut latest) = watch::channel(Tally::default());
    // So that a host which gives up waiting knows which run to resume.
    tally.send_modify(|tally| tally.message = format!("runId: {run}"));
    let count = async move {
        while let Some(event) = events.recv().await {
            if matches!(event, Event::PermissionPending { .. }) {
                asks.notify_one();
            }
            tally.send_if_modified(|tally| tally.update(event));
        }
    };
    let notify = async {
        let Some(token) = context.meta.get_progress_token() else { return };
        let (mut last_settled, mut repeats) = (None, 0.0);
        while latest.changed().await.is_ok() {
            let Tally { settled, seen, message } = latest.borrow_and_update().clone();
            // MCP wants `progress` to rise each time, so news within one call adds a fraction.
            repeats =
                if last_settled.replace(settled) == Some(settled) { repeats + 1.0 } else { 0.0 };
            let progress = settled as f64 + repeats / (repeats + 1000.0);
            let mut notification = ProgressNotificationParam::new(token.clone(), progress);
            notification.total = Some(seen as f64).filter(|total| *total >= progress && seen > 0);
            notification.message = Some(redact(&message).into_owned());
            if context.peer.notify_progress(notification).await.is_err() {
                return;
            }
            // Waits out the interval, unless the run ends first.
            let _ = tokio::time::timeout(INTERVAL, latest.clone().wait_for(|_| false)).await;
        }
    };
    tokio::join!(biased; notify, count);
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
            _ => return false,
        }
        true
    }
}
