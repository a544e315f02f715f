//! How long to wait before asking again, through a rate limit or an outage.

use std::time::Duration;

use agentprism_sandbox::backend::{Failure, FailureKind};
use tokio::time::Instant;

use crate::transport::Ledger;

/// With the default patience of ten minutes, delays grow from 2 seconds to 1 minute.
const FIRST_SHARE: u32 = 300;
const LONGEST_SHARE: u32 = 10;

pub struct Backoff {
    patience: Duration,
    /// Of the patience, which only waiting uses up.
    left: Duration,
    delay: Duration,
    tool_calls: usize,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self { patience, left: patience, delay: patience / FIRST_SHARE, tool_calls: 0 }
    }

    /// Returns true, after a delay, if this failure may pass and there is patience left. An agent
    /// that has got on with its work since the last one has all of it again.
    pub async fn wait(&mut self, failure: &Failure, ledger: &Ledger) -> bool {
        if ledger.tool_calls() != self.tool_calls {
            *self = Self { tool_calls: ledger.tool_calls(), ..Self::new(self.patience) };
        }
        if !matches!(failure.kind, FailureKind::Passing) || self.left.is_zero() {
            return false;
        }
        // Delays vary, so that calls do not all return at once.
        let delay = self.delay.mul_f64(0.75 + fastrand::f64() / 2.0).min(self.left);
        self.delay = (self.delay * 2).min(self.patience / LONGEST_SHARE);
        // The backend's other calls may be ahead of this one, which then waits for longer.
        let start = Instant::now();
        ledger.back_off(delay, &failure.message).await;
        self.left = self.left.saturating_sub(start.elapsed().max(delay));
        true
    }
}
