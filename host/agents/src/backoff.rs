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
    delay: Duration,
    since: Option<Instant>,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self { patience, delay: patience / FIRST_SHARE, since: None }
    }

    /// Returns true, after a delay, if this failure may pass and there is patience left.
    pub async fn wait(&mut self, failure: &Failure, ledger: &Ledger) -> bool {
        let may_pass = matches!(failure.kind, FailureKind::Passing);
        let Some(delay) = may_pass.then(|| self.next_delay()).flatten() else { return false };
        ledger.back_off(delay, &failure.message).await;
        true
    }

    /// Nothing, once patience has run out. Delays vary, so that calls do not all return at once.
    fn next_delay(&mut self) -> Option<Duration> {
        let left =
            self.patience.checked_sub(self.since.get_or_insert_with(Instant::now).elapsed())?;
        let delay = self.delay.mul_f64(0.75 + fastrand::f64() / 2.0);
        self.delay = (self.delay * 2).min(self.patience / LONGEST_SHARE);
        Some(delay.min(left))
    }
}
