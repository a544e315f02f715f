//! How long to wait before asking again, through a rate limit or an outage.

use std::time::Duration;

use agentprism_sandbox::backend::{Failure, FailureKind};
use tokio::time::Instant;

use crate::transport::Ledger;

/// The first and the longest delay are the patience divided by these. With the default patience of
/// ten minutes, delays grow from 2 seconds to 1 minute.
const FIRST_SHARE: u32 = 300;
const LONGEST_SHARE: u32 = 10;

pub struct Backoff {
    patience: Duration,
    /// The patience that remains. Only waiting uses it up.
    left: Duration,
    delay: Duration,
    tool_calls: usize,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self { patience, left: patience, delay: patience / FIRST_SHARE, tool_calls: 0 }
    }

    /// Waits and returns true if the failure may be temporary and there is patience left. The
    /// patience is reset if the agent has made a tool call since the last failure.
    pub async fn wait(&mut self, failure: &Failure, ledger: &Ledger) -> bool {
        if ledger.tool_calls() != self.tool_calls {
            *self = Self { tool_calls: ledger.tool_calls(), ..Self::new(self.patience) };
        }
        if !matches!(failure.kind, FailureKind::Passing) || self.left.is_zero() {
            return false;
        }
        // Add jitter, so that calls do not all retry at once.
        let delay = self.delay.mul_f64(0.75 + fastrand::f64() / 2.0).min(self.left);
        self.delay = (self.delay * 2).min(self.patience / LONGEST_SHARE);
        // The wait can exceed `delay` if other calls on the backend are queued ahead, so measure
        // it.
        let start = Instant::now();
        ledger.back_off(delay, &failure.message).await;
        self.left = self.left.saturating_sub(start.elapsed().max(delay));
        true
    }
}
