//! Holds a turn back while there is no memory for its session.
//!
//! A session's size is estimated from how far free memory has fallen since the first session began.
//! That much is reserved for each session that is still opening. Some more is kept free for the
//! open sessions, since they may grow.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use agentprism_process::MemoryGauge;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

const MB: u64 = 1 << 20;
/// The most that a session with its own process takes on the built-in backends. This size is
/// assumed until one of the backend's sessions has opened.
const LARGEST_SESSION: u64 = 512 * MB;
const SMALLEST_SESSION: u64 = 192 * MB;
/// A session is expected to grow by half, but by no more than this. The bound is needed because
/// other programs also lower the free memory.
const MOST_GROWTH: u64 = 128 * MB;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// How long a reading of free memory is reused, so that a burst of calls does not take one each.
const FRESH_FOR: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct MemoryGate {
    /// Held by the turn that has waited longest, so turns are admitted in order.
    line: tokio::sync::Mutex<Readings>,
    sessions: Mutex<Sessions>,
    changed: Notify,
}

#[derive(Default)]
struct Readings {
    gauge: Option<MemoryGauge>,
    latest: Option<(Instant, Option<u64>)>,
}

impl Readings {
    fn free_bytes(&mut self) -> Option<u64> {
        self.latest.take_if(|(at, _)| at.elapsed() > FRESH_FOR);
        let gauge = self.gauge.get_or_insert_with(MemoryGauge::of_this_process);
        self.latest.get_or_insert_with(|| (Instant::now(), gauge.free_bytes())).1
    }
}

#[derive(Default)]
struct Sessions {
    by_backend: HashMap<String, Count>,
    /// The most memory that has been free since the last time that there were no sessions.
    most_free: u64,
}

#[derive(Clone, Copy, Default)]
struct Count {
    opening: u64,
    open: u64,
}

impl Sessions {
    fn of(&mut self, backend: &str) -> &mut Count {
        self.by_backend.entry(backend.to_owned()).or_default()
    }

    /// Counts a new session as opening if it fits in memory. The first always fits, since no other
    /// session could end to make room for it.
    fn admit(&mut self, backend: &str, free: Option<u64>) -> bool {
        let is_first = self.by_backend.values().all(|count| count.opening + count.open == 0);
        self.most_free = free.unwrap_or(0).max(if is_first { 0 } else { self.most_free });
        self.of(backend).opening += 1;
        let fits = is_first || free.is_none_or(|free| free >= self.needed(self.most_free - free));
        self.of(backend).opening -= u64::from(!fits);
        fits
    }

    fn needed(&self, taken: u64) -> u64 {
        let open: u64 = self.by_backend.values().map(|count| count.open).sum();
        let to_open = |count: &Count| match count.open {
            0 => count.opening * LARGEST_SESSION,
            _ => count.opening * (taken / open).clamp(SMALLEST_SESSION, LARGEST_SESSION),
        };
        self.by_backend.values().map(to_open).sum::<u64>() + (taken / 2).min(open * MOST_GROWTH)
    }
}

/// One session's reservation of memory, which is released on drop.
pub struct Room {
    gate: Arc<MemoryGate>,
    backend: String,
    is_open: AtomicBool,
}

impl MemoryGate {
    pub async fn reserve(self: &Arc<Self>, backend: &str) -> Room {
        let mut readings = self.line.lock().await;
        loop {
            let (changed, free) = (self.changed.notified(), readings.free_bytes());
            if self.sessions.lock().admit(backend, free) {
                let is_open = AtomicBool::new(false);
                return Room { gate: self.clone(), backend: backend.to_owned(), is_open };
            }
            let _ = tokio::time::timeout(BETWEEN_LOOKS, changed).await;
        }
    }
}

impl Room {
    pub fn note_opened(&self) {
        if !self.is_open.swap(true, Ordering::Relaxed) {
            self.recount(|count| {
                *count = Count { opening: count.opening - 1, open: count.open + 1 }
            });
        }
    }

    fn recount(&self, change: impl FnOnce(&mut Count)) {
        change(self.gate.sessions.lock().of(&self.backend));
        self.gate.changed.notify_waiters();
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let is_open = *self.is_open.get_mut();
        self.recount(|count| *(if is_open { &mut count.open } else { &mut count.opening }) -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 256 sessions are let in, if all that fit start before any has taken its memory.
    fn at_once(mut free_mb: u64, session_mb: u64) -> u64 {
        let mut sessions = Sessions::default();
        loop {
            let waiting = 256 - sessions.of("a").open;
            let admitted = (0..waiting).take_while(|_| sessions.admit("a", Some(free_mb * MB)));
            let admitted = admitted.count() as u64;
            let count = sessions.of("a");
            if admitted == 0 {
                return count.open;
            }
            *count = Count { opening: 0, open: count.open + admitted };
            free_mb = free_mb.checked_sub(admitted * session_mb).expect("memory has run out");
        }
    }

    #[test]
    fn sessions_that_take_little_all_run() {
        assert_eq!(at_once(1000, 1), 256);
    }

    #[test]
    fn large_sessions_leave_room_to_grow() {
        assert_eq!(at_once(700, 130), 3);
        assert_eq!(at_once(8000, 130), 41);
        assert_eq!(at_once(4000, 450), 7);
    }

    #[test]
    fn one_session_always_runs() {
        assert_eq!(at_once(100, 90), 1);
    }
}
