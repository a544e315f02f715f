//! What a person does to cut a running turn short.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// Each ends the turn's try, which its own task must do.
pub enum Intervention {
    Restart,
    /// A person has attached to its session. The sender is dropped when that has closed.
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

    /// It is safe to drop.
    pub async fn next(&self) -> Intervention {
        loop {
            if let Some(first) = self.waiting.lock().pop_front() {
                return first;
            }
            self.arrived.notified().await;
        }
    }
}
