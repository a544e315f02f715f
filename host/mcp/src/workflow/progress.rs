//! Progress notifications for a foreground run.

use std::collections::HashMap;
use std::time::Duration;

use agentprism_core::CallIndex;
use agentprism_core::redact::redact;
use agentprism_core::run::RunEvent;
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::{Peer, RoleServer};
use tokio::sync::{mpsc, watch};

const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
struct Tally {
    settled: u32,
    seen: u32,
    message: String,
}

/// Returns when the run's events end. A slow client skips states, and never holds up the run.
pub async fn report(
    mut events: mpsc::Receiver<RunEvent>,
    peer: &Peer<RoleServer>,
    token: ProgressToken,
) {
    let (tally, mut latest) = watch::channel(Tally::default());
    let count = async move {
        let mut labels = HashMap::new();
        while let Some(event) = events.recv().await {
            tally.send_if_modified(|tally| tally.update(event, &mut labels));
        }
    };
    let notify = async {
        let (mut last_settled, mut repeats) = (None, 0.0);
        while latest.changed().await.is_ok() {
            let Tally { settled, seen, message } = latest.borrow_and_update().clone();
            // MCP wants `progress` to rise each time, so news within one call adds a fraction.
            repeats =
                if last_settled.replace(settled) == Some(settled) { repeats + 1.0 } else { 0.0 };
            let progress = f64::from(settled) + repeats / (repeats + 1000.0);
            let mut notification = ProgressNotificationParam::new(token.clone(), progress);
            notification.total =
                Some(f64::from(seen)).filter(|total| *total >= progress && seen > 0);
            notification.message = Some(redact(&message).into_owned());
            if peer.notify_progress(notification).await.is_err() {
                return;
            }
            // Waits out the interval, unless the run ends first.
            let _ = tokio::time::timeout(INTERVAL, latest.clone().wait_for(|_| false)).await;
        }
    };
    tokio::join!(count, notify);
}

impl Tally {
    /// Returns whether there is news.
    fn update(&mut self, event: RunEvent, labels: &mut HashMap<CallIndex, String>) -> bool {
        match event {
            RunEvent::Phase(title) => self.message = title,
            RunEvent::CallQueued(_) => self.seen += 1,
            RunEvent::CallStarted(call) => {
                self.message = format!("{}: started", call.label);
                labels.insert(call.index, call.label);
            }
            RunEvent::CallProgress { index, activity: Some(activity), .. } => {
                self.message =
                    format!("{}: {activity}", labels.get(&index).map_or("", String::as_str));
            }
            RunEvent::CallEnded { call, error, .. } => {
                self.settled += 1;
                self.message =
                    format!("{}: {}", call.label, if error.is_some() { "failed" } else { "done" });
                labels.remove(&call.index);
            }
            RunEvent::CallProgress { .. } | RunEvent::Log(_) | RunEvent::Warning(_) => {
                return false;
            }
        }
        true
    }
}
