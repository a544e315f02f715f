//! Holds one instance to its memory and time.
//!
//! Time is counted in the ticks during which the guest ran. Waiting for the host or for a turn
//! on the processor costs it nothing.

use std::time::Duration;

use agentprism_core::text;
use wasmtime::{ResourceLimiter, Store, UpdateDeadline};

use crate::ticker::{Clock, TICK, Ticking};

const MOST_TABLE_ENTRIES: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GuestLimits {
    pub memory_bytes: usize,
    /// How long the guest may compute without waiting on the host.
    pub cpu: Duration,
}

/// Why an instance was ended. The instance cannot be used again.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Trap {
    #[error("computed for more than {0:?} without waiting for anything")]
    Time(Duration),
    #[error("needed more than its limit of {} of memory", text::bytes(*.0))]
    Memory(usize),
    #[error("nested or recursed too deeply")]
    Stack,
    #[error("crashed: {0}")]
    Crash(String),
}

impl From<wasmtime::Error> for Trap {
    fn from(error: wasmtime::Error) -> Self {
        match (error.downcast_ref::<Self>(), error.downcast_ref::<wasmtime::Trap>()) {
            (Some(trap), _) => trap.clone(),
            (_, Some(wasmtime::Trap::StackOverflow)) => Self::Stack,
            _ => Self::Crash(format!("{error:#}")),
        }
    }
}

pub(crate) struct Meter {
    limits: GuestLimits,
    /// How long past its limit the guest has to stop by itself.
    grace: Duration,
    computed: Duration,
    memory_bytes: usize,
    _ticking: Ticking,
}

impl Meter {
    pub fn new(clock: &Clock, limits: GuestLimits, grace: Duration) -> Result<Self, Trap> {
        let _ticking = clock.start().map_err(|error| Trap::Crash(error.to_string()))?;
        Ok(Self { limits, grace, computed: Duration::ZERO, memory_bytes: 0, _ticking })
    }

    pub fn is_overdue(&self) -> bool {
        self.computed > self.limits.cpu
    }

    pub fn out_of_time(&self) -> Trap {
        Trap::Time(self.limits.cpu)
    }

    /// Counts a sleep as computing, so that a guest cannot wait for ever.
    pub fn charge(&mut self, time: Duration) -> Result<(), Trap> {
        self.computed = self.computed.saturating_add(time);
        if self.is_overdue() { Err(self.out_of_time()) } else { Ok(()) }
    }

    /// The guest has waited on the host, so its time starts again.
    pub fn restart(&mut self) {
        self.computed = Duration::ZERO;
    }
}

impl ResourceLimiter for Meter {
    fn memory_growing(
        &mut self,
        now: usize,
        wanted: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.memory_bytes = self.memory_bytes.saturating_add(wanted.saturating_sub(now));
        if self.memory_bytes > self.limits.memory_bytes {
            return Err(Trap::Memory(self.limits.memory_bytes).into());
        }
        Ok(true)
    }

    fn table_growing(
        &mut self,
        _: usize,
        wanted: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(wanted <= MOST_TABLE_ENTRIES)
    }

    fn tables(&self) -> usize {
        16
    }
}

pub(crate) trait Metered: Send + 'static {
    fn meter(&mut self) -> &mut Meter;
}

pub(crate) fn metered_store<T: Metered>(clock: &Clock, state: T) -> Store<T> {
    let mut store = Store::new(clock.engine(), state);
    store.limiter(|state| state.meter());
    // Limit how much the host copies out of the guest in one call. Honest data has to fit in the
    // guest's memory.
    let most_copied = store.data_mut().meter().limits.memory_bytes.saturating_mul(2);
    store.set_hostcall_fuel(most_copied);
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(|mut store| {
        let meter = store.data_mut().meter();
        meter.computed += TICK;
        if meter.computed > meter.limits.cpu.saturating_add(meter.grace) {
            return Err(meter.out_of_time().into());
        }
        Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
    });
    store
}

/// Resets the guest's time limit. Call this before each call into the guest.
pub(crate) fn enter<T: Metered>(store: &mut Store<T>) -> &mut Store<T> {
    store.data_mut().meter().restart();
    store.set_epoch_deadline(1);
    store
}
