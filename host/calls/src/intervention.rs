//! What a person does to cut a running turn short.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// A request to end the turn's current try. The turn's own task carries it out.
pub enum Intervention {
    Restart,
    /// A person has attached to the turn's session. The sender is dropped once the turn has closed
    /// that session.
    Release(oneshot::Sender<()>),
}

#[derive(Default)]
pub struct Interventions {
    waiting: Mutex<VecDeque<Intervention>>,
    arrived: Notify,
}

impl Interventions {
    pub fn add(&self, intervention: Intervention) {
        self.waiting.lock().push_back(intervention);
        self.arrived.notify_one();
    }

    /// Waits for the next intervention. This is cancel-safe.
    pub async fn next(&self) -> Intervention {
        loop {
            if let Some(first) = self.waiting.lock().pop_front() {
                return first;
            }
            self.arrived.notified().await;
        }
    }
}
