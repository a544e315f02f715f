//! Slows all of a backend's turns down after one has met a rate limit or an outage.
//!
//! First there is a short rest, in which no turn starts or retries. Then half as many turns may run
//! as before. Each answer allows one more, and each spell without a new limit doubles the number,
//! until the throttle is lifted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// The rest and a spell are the patience divided by these. With the default patience of ten
/// minutes, they last 1 second and 10 seconds.
const REST_SHARE: u32 = 600;
const SPELL_SHARE: u32 = 60;
const MOST_DOUBLINGS: u32 = 10;

#[derive(Default)]
pub struct Throttles(Mutex<HashMap<String, Arc<Throttle>>>);

#[derive(Default)]
struct Throttle {
    /// Held by the turn that has waited longest, so turns enter in order.
    line: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    at_work: usize,
    slowdown: Option<Slowdown>,
}

struct Slowdown {
    since: Instant,
    allowed: usize,
    patience: Duration,
}

impl State {
    /// Counts one more turn as running. If none may start now, this returns the time to ask again.
    fn enter(&mut self, now: Instant) -> Result<(), Instant> {
        if let Some(Slowdown { since, allowed, patience }) = self.slowdown {
            let (rested, spell) = (since + patience / REST_SHARE, patience / SPELL_SHARE);
            let spells = (now - since).div_duration_f64(spell) as u32;
            if now < rested {
                return Err(rested);
            }
            if spells < MOST_DOUBLINGS && self.at_work >= allowed << spells {
                return Err(since + spell * (spells + 1));
            }
        }
        self.at_work += 1;
        Ok(())
    }

    /// Starts a slowdown, unless the turn entered before the latest one. Such a turn failed for the
    /// same cause, and must not halve the number again.
    fn slow_down(&mut self, entered: Instant, now: Instant, patience: Duration) {
        if self.slowdown.as_ref().is_none_or(|latest| latest.since < entered) {
            self.slowdown =
                Some(Slowdown { since: now, allowed: (self.at_work / 2).max(1), patience });
        }
    }
}

/// One turn, as its backend's throttle counts it.
pub struct Throttled {
    throttle: Arc<Throttle>,
    patience: Duration,
    /// When the turn entered, if it is counted as running.
    entered: Mutex<Option<Instant>>,
}

impl Throttles {
    /// A handle for one turn, which is not counted until it calls `enter`.
    pub fn for_turn(&self, backend: &str, patience: Duration) -> Throttled {
        let throttle = self.0.lock().entry(backend.to_owned()).or_default().clone();
        Throttled { throttle, patience, entered: Mutex::default() }
    }
}

impl Throttled {
    /// Waits until the turn may run.
    pub async fn enter(&self) {
        let _first = self.throttle.line.lock().await;
        loop {
            let (changed, now) = (self.throttle.changed.notified(), Instant::now());
            let Err(later) = self.throttle.state.lock().enter(now) else {
                return *self.entered.lock() = Some(now);
            };
            let _ = tokio::time::timeout_at(later, changed).await;
        }
    }

    pub fn note_limited(&self) {
        self.leave(|state, entered| state.slow_down(entered, Instant::now(), self.patience));
    }

    pub fn note_answered(&self) {
        self.leave(|state, _| state.slowdown.iter_mut().for_each(|slowdown| slowdown.allowed += 1));
    }

    fn leave(&self, first: impl FnOnce(&mut State, Instant)) {
        if let Some(entered) = self.entered.lock().take() {
            let mut state = self.throttle.state.lock();
            first(&mut state, entered);
            state.at_work -= 1;
            self.throttle.changed.notify_waiters();
        }
    }
}

impl Drop for Throttled {
    fn drop(&mut self) {
        self.leave(|_, _| {});
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(600);

    /// How many of 256 turns could be at work at that time.
    fn allowed(state: &mut State, at: Instant) -> usize {
        let at_work = std::mem::take(&mut state.at_work);
        let allowed = (0..256).take_while(|_| state.enter(at).is_ok()).count();
        state.at_work = at_work;
        allowed
    }

    #[test]
    fn a_limit_halves_the_turns_once_and_calm_brings_them_back() {
        let (start, mut state) = (Instant::now(), State { at_work: 16, slowdown: None });
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(allowed(&mut state, start), 256);
        state.slow_down(at(0), at(1), PATIENCE);
        state.at_work = 8;
        state.slow_down(at(0), at(1), PATIENCE);
        assert_eq!(
            [1, 2, 11, 21, 61, 9999].map(|s| allowed(&mut state, at(s))),
            [0, 8, 16, 32, 256, 256]
        );

        state.slow_down(at(2), at(3), PATIENCE);
        assert_eq!([3, 4].map(|seconds| allowed(&mut state, at(seconds))), [0, 4]);
    }
}
