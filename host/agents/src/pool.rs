//! The long-lived processes of one backend, which its sessions share.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::transport::Agent;

type Started = Result<Arc<Agent>, String>;
pub type Starting = BoxFuture<'static, Started>;

/// All who want a process while it starts wait for the same handshake. Each holds a clone of the
/// `Arc`, so its count is the process's load.
type Slot = Arc<Shared<Starting>>;

pub struct Pool {
    size: usize,
    slots: Mutex<Vec<Slot>>,
}

/// The right to open one session.
pub struct Lease {
    pub agent: Arc<Agent>,
    _slot: Option<Slot>,
}

impl Lease {
    pub async fn alone(starting: Starting) -> Result<Self, String> {
        Ok(Self { agent: starting.await?, _slot: None })
    }
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { size, slots: Mutex::default() }
    }

    pub async fn lease(&self, start: impl FnOnce() -> Starting) -> Result<Lease, String> {
        let slot = self.choose(start);
        let agent = Shared::clone(&slot).await?;
        Ok(Lease { agent, _slot: Some(slot) })
    }

    /// An idle process, else a new one if there is room, else the least busy.
    fn choose(&self, start: impl FnOnce() -> Starting) -> Slot {
        let mut slots = self.slots.lock();
        slots.retain(|slot| {
            slot.peek().is_none_or(|agent| agent.as_ref().is_ok_and(|a| a.is_open()))
        });
        match slots.iter().min_by_key(|slot| Arc::strong_count(slot)) {
            Some(slot) if Arc::strong_count(slot) == 1 || slots.len() >= self.size => slot.clone(),
            _ => {
                let slot = Arc::new(start().shared());
                slots.push(slot.clone());
                slot
            }
        }
    }
}
