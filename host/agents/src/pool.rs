//! The long-lived processes of one backend, which its sessions share.
//!
//! Some agents show one session's MCP servers to other sessions, even after it has closed. So a
//! process that is given the output tool becomes reserved: it serves one such call at a time, and
//! never again any other kind. The pool grows past its size for these calls, and ends the surplus
//! processes once they have been idle.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::transport::{Agent, Supervision};

type Started = Result<Arc<Agent>, String>;
pub type Starting = BoxFuture<'static, Started>;

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Shared,
    Reserved,
}

pub struct Pool {
    size: usize,
    most_idle: Duration,
    supervision: Supervision,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slots: Vec<Slot>,
    is_reaping: bool,
}

struct Slot {
    /// Everyone who wants the process while it starts waits for the same handshake. Each lease
    /// holds a clone of the `Arc`, so its count gives the load.
    process: Arc<Shared<Starting>>,
    lane: Lane,
    busy_at: Instant,
}

impl Slot {
    fn load(&self) -> usize {
        Arc::strong_count(&self.process) - 1
    }

    fn is_usable(&self) -> bool {
        let started = self.process.peek();
        started.is_none_or(|agent| agent.as_ref().is_ok_and(|agent| agent.takes_sessions()))
    }
}

/// The right to open one session.
pub struct Lease {
    pub agent: Arc<Agent>,
    _claim: Option<Claim>,
}

struct Claim {
    pool: Arc<Pool>,
    process: Option<Arc<Shared<Starting>>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.process.take().inspect(|process| self.pool.mark_busy(process));
        self.pool.tidy();
    }
}

impl Lease {
    pub async fn alone(starting: Starting) -> Result<Self, String> {
        Ok(Self { agent: starting.await?, _claim: None })
    }
}

impl Pool {
    pub fn new(size: usize, most_idle: Duration, supervision: Supervision) -> Arc<Self> {
        Arc::new(Self { size, most_idle, supervision, state: Mutex::default() })
    }

    pub async fn lease(
        self: &Arc<Self>,
        lane: Lane,
        start: impl FnOnce() -> Starting,
    ) -> Result<Lease, String> {
        let process = self.choose(lane, start);
        let started = Shared::clone(&process);
        let claim = Claim { pool: self.clone(), process: Some(process) };
        Ok(Lease { agent: started.await?, _claim: Some(claim) })
    }

    /// Empties the pool. Each process ends once its sessions have. Returns whether there were any.
    pub fn recycle(&self) -> bool {
        !std::mem::take(&mut self.state.lock().slots).is_empty()
    }

    /// Picks an idle process, or else starts one if there is room, or else picks the least busy.
    fn choose(&self, lane: Lane, start: impl FnOnce() -> Starting) -> Arc<Shared<Starting>> {
        let slots = &mut self.state.lock().slots;
        slots.retain(Slot::is_usable);
        let is_full = slots.iter().filter(|slot| slot.lane == Lane::Shared).count() >= self.size;
        let fits = |slot: &&mut Slot| match lane {
            Lane::Shared => slot.lane == Lane::Shared && (slot.load() == 0 || is_full),
            Lane::Reserved => slot.load() == 0,
        };
        match slots.iter_mut().filter(fits).min_by_key(|slot| (slot.load(), slot.lane != lane)) {
            Some(slot) => {
                slot.lane = lane;
                slot.process.clone()
            }
            None => {
                let process = Arc::new(start().shared());
                slots.push(Slot { process: process.clone(), lane, busy_at: Instant::now() });
                process
            }
        }
    }

    fn mark_busy(&self, process: &Arc<Shared<Starting>>) {
        let slots = &mut self.state.lock().slots;
        if let Some(slot) = slots.iter_mut().find(|slot| Arc::ptr_eq(&slot.process, process)) {
            slot.busy_at = Instant::now();
        }
    }

    /// Drops the processes that no longer take sessions, and starts reaping if there is a surplus.
    fn tidy(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.slots.retain(Slot::is_usable);
        if state.slots.len() > self.size && !std::mem::replace(&mut state.is_reaping, true) {
            let pool = self.clone();
            self.supervision.spawn_until_stopped(async move {
                while pool.reap() {
                    tokio::time::sleep(pool.most_idle / 4).await;
                }
            });
        }
    }

    /// Drops surplus processes that have been idle long enough. Returns whether a surplus remains.
    fn reap(&self) -> bool {
        let mut state = self.state.lock();
        state.slots.sort_by_key(|slot| slot.lane == Lane::Shared);
        let is_stale = |slot: &Slot| slot.load() == 0 && slot.busy_at.elapsed() >= self.most_idle;
        while state.slots.len() > self.size
            && let Some(stale) = state.slots.iter().position(is_stale)
        {
            state.slots.remove(stale);
        }
        state.is_reaping = state.slots.len() > self.size;
        state.is_reaping
    }
}
