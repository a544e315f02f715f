//! Decides when a turn that its run has started may go to its agent.
//!
//! It passes four gates, in this order, and none of the waiting counts against its time limit:
//!
//! 1. `limits.sessions`.
//! 2. `memory`: the machine has room for one more session.
//! 3. `prefixes`: no other turn is about to fill the provider's cache with the start of its prompt.
//! 4. `throttle`: its backend is not recovering from a rate limit, or has room again.
//!
//! A turn that retries keeps its session and passes only the throttle again. The throttle must be
//! the last gate: a turn that held a place in it while waiting at another gate could deadlock with
//! a retry that holds a place at that gate.

mod memory;
mod prefixes;
mod throttle;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::{Activity, CallObserver, Wait};
use agentprism_core::config::Limits;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::prefixes::Prefix;

/// A shorter wait is not shown.
const SHOWN_AFTER: Duration = Duration::from_millis(300);
/// A wait for memory gets a warning only after this long. Short waits are usual, because memory is
/// reserved generously for sessions that are starting.
const WARNED_AFTER: Duration = Duration::from_secs(5);

/// The gates. One set serves the whole process, whichever run or client a turn belongs to.
pub struct Pacing {
    throttles: throttle::Throttles,
    slots: Arc<Semaphore>,
    memory: Arc<memory::MemoryGate>,
    prefixes: prefixes::Prefixes,
}

/// What pacing needs to know of a turn.
pub struct Applicant<'a> {
    pub backend: &'a str,
    /// Whether an agent on this machine must open a session for the turn.
    pub opens_session: bool,
    pub prefixes: Vec<Prefix>,
}

/// A turn's places at the gates, which it gives up when this is dropped.
pub struct Pass {
    throttled: throttle::Throttled,
    _slot: Option<OwnedSemaphorePermit>,
    room: Option<memory::Room>,
    /// The turn's shares in prompt prefixes. The list is emptied when the reply begins.
    prefixes: Mutex<Vec<prefixes::Interest>>,
}

impl Pacing {
    pub fn new(limits: &Limits) -> Self {
        let slots = Semaphore::new(limits.turns().min(Semaphore::MAX_PERMITS)).into();
        let (throttles, memory, prefixes) = Default::default();
        Self { throttles, slots, memory, prefixes }
    }

    pub async fn admit(
        &self,
        Applicant { backend, opens_session, prefixes }: Applicant<'_>,
        limits: &Limits,
        observer: &dyn CallObserver,
    ) -> Pass {
        let slot = held(Wait::Sessions, observer, self.slots.clone().acquire_owned()).await.ok();
        let room = match opens_session {
            true => Some(held(Wait::Memory, observer, self.memory.reserve(backend)).await),
            false => None,
        };
        let interests = self.prefixes.take_turns(prefixes, limits.cache_wait());
        let prefixes = held(Wait::Cache, observer, interests).await.into();
        let throttled = self.throttles.for_turn(backend, limits.backoff());
        held(Wait::RateLimit, observer, throttled.enter()).await;
        Pass { throttled, _slot: slot, room, prefixes }
    }
}

impl Pass {
    pub fn note_prompted(&self) {
        self.room.iter().for_each(memory::Room::note_opened);
        self.prefixes.lock().iter().for_each(prefixes::Interest::note_prompted);
    }

    pub fn note_reply_begun(&self) {
        self.prefixes.lock().drain(..).for_each(prefixes::Interest::note_cached);
    }

    pub fn note_answered(&self) {
        self.note_reply_begun();
        self.throttled.note_answered();
    }

    /// After a rate limit: slows the backend's other turns down, and returns when this one may try
    /// again.
    pub async fn back_off(&self, delay: Duration, observer: &dyn CallObserver) {
        self.throttled.note_limited();
        let again = async {
            observer.back_off(delay).await;
            self.throttled.enter().await;
        };
        held(Wait::RateLimit, observer, again).await
    }
}

/// Waits for `ready`, and meanwhile shows why the turn waits. A run that begins to pause suspends
/// the turn here.
async fn held<T>(why: Wait, observer: &dyn CallObserver, ready: impl Future<Output = T>) -> T {
    struct Shown<'a>(&'a dyn CallObserver);

    impl Drop for Shown<'_> {
        fn drop(&mut self) {
            self.0.activity(Activity::Waiting(None));
        }
    }

    let mut ready = pin!(ready);
    if let Some(value) = (&mut ready).now_or_never() {
        return value;
    }
    let waiting = async {
        observer.back_off(SHOWN_AFTER).await;
        observer.activity(Activity::Waiting(Some(why)));
        let _shown = Shown(observer);
        observer.back_off(WARNED_AFTER).await;
        if why == Wait::Memory {
            observer
                .warn("calls waited for memory, so fewer ran at once than the concurrency allows");
        }
        observer.back_off(Duration::MAX).await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        value = ready => value,
        never = waiting => never,
    }
}
