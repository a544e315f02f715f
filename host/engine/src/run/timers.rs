//! The script's timers. They freeze while the run pauses.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

/// The clock is read at least this often, since a sleep cannot be of any length.
const LONGEST_SLEEP: Duration = Duration::from_secs(86_400);

pub struct Timers {
    clock: Clock,
    /// The time of the script's latest step. Timers set in one step all start from it, so they end
    /// in order of length.
    now: Duration,
    /// How far `now` is ahead of the clock.
    skipped: Duration,
    queue: BTreeSet<(Duration, u32)>,
    due_at: HashMap<u32, Duration>,
    /// By request, the time that each timer had left when an earlier execution ended.
    left_ms: HashMap<u32, u64>,
}

enum Clock {
    Since(Instant),
    /// A simulated clock, which jumps to the next timer when nothing else can happen.
    Rehearsed,
    Frozen,
}

impl Timers {
    pub fn new(is_rehearsal: bool, left_ms: Vec<(u32, u64)>) -> Self {
        let clock = if is_rehearsal { Clock::Rehearsed } else { Clock::Since(Instant::now()) };
        let (now, skipped, queue, due_at) = Default::default();
        Self { clock, now, skipped, queue, due_at, left_ms: left_ms.into_iter().collect() }
    }

    pub fn tick(&mut self) {
        if let Clock::Since(start) = self.clock {
            self.now = start.elapsed().saturating_add(self.skipped);
        }
    }

    /// Runs `work` without counting its time towards any of the script's timers.
    pub async fn stopped_for<T>(&mut self, work: impl Future<Output = T>) -> T {
        let began = Instant::now();
        let result = work.await;
        if let Clock::Since(start) = &mut self.clock {
            *start += began.elapsed();
        }
        result
    }

    pub fn set(&mut self, request: u32, millis: u64) {
        let due = self
            .now
            .saturating_add(Duration::from_millis(self.left_ms.remove(&request).unwrap_or(millis)));
        self.queue.insert((due, request));
        self.due_at.insert(request, due);
    }

    /// Cancels a timer, and returns whether it was pending.
    pub fn clear(&mut self, request: u32) -> bool {
        self.due_at.remove(&request).is_some_and(|due| self.queue.remove(&(due, request)))
    }

    pub fn freeze(&mut self) {
        self.tick();
        self.clock = Clock::Frozen;
    }

    pub fn are_running(&self) -> bool {
        !self.queue.is_empty() && !matches!(self.clock, Clock::Frozen)
    }

    /// Each pending timer's request, and the milliseconds that it has left.
    pub fn left(&self) -> impl Iterator<Item = (u32, u64)> {
        self.queue
            .iter()
            .map(|(due, request)| (*request, due.saturating_sub(self.now).as_millis() as u64))
    }

    /// Ends the earliest timer now, and advances the others by the time skipped.
    pub fn skip(&mut self) -> Option<u32> {
        let &(due, request) = self.queue.first()?;
        self.skipped = self.skipped.saturating_add(due.saturating_sub(self.now));
        self.now = self.now.max(due);
        self.clear(request);
        Some(request)
    }

    /// Waits for the earliest timer to end, and returns its request. `is_idle` says that no call is
    /// running.
    pub async fn next(&mut self, is_idle: bool) -> u32 {
        let Some(&(due, request)) = self.queue.first() else { return std::future::pending().await };
        match self.clock {
            Clock::Since(start) => {
                while let Some(left) = due.checked_sub(start.elapsed().saturating_add(self.skipped))
                {
                    tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
                }
            }
            Clock::Rehearsed if is_idle => self.now = due,
            Clock::Rehearsed | Clock::Frozen => std::future::pending().await,
        }
        self.clear(request);
        request
    }
}
