//! Runs agents' turns on other machines. This is not a public API.
//!
//! A turn is a standalone Temporal activity with one attempt. Temporal provides the queue, an id
//! that cannot start twice, heartbeats and cancellation, and only the run's owner ever retries.
//! Files and outcomes travel as commits, through a Git remote.
//!
//! A turn's outcome is a ref on that remote, which can be created only once. A worker creates it
//! before completing the activity. An owner that has lost the worker creates the same ref, with no
//! report, before it retries. So a turn has at most one outcome, and both sides agree on it.

mod names;
mod owner;
mod roster;
mod settings;
mod temporal;
mod wire;
mod worker;

pub use crate::owner::OverTemporal;
pub use crate::worker::{Worker, WorkerOptions};
