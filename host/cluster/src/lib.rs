//! Runs agents' turns on other machines. This is not a public API.
//!
//! A turn is a standalone activity of Temporal with one attempt, so Temporal gives it a queue, an id that
//! cannot start twice, heartbeats and cancellation, and only the run's owner ever asks again. Files and
//! outcomes travel as commits, through a Git remote.
//!
//! A turn's outcome is a ref there that can be made only once. A worker makes it before it completes the
//! activity. An owner that has lost the worker makes the same ref, empty, before it asks again. So a turn
//! has one outcome or none, and both sides learn which.

mod names;
mod owner;
mod roster;
mod settings;
mod temporal;
mod wire;
mod worker;

pub use crate::owner::OverTemporal;
pub use crate::worker::{Worker, WorkerOptions};

/// Runs work that blocks. It goes on to its end even if the future is dropped.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down.
        Err(_) => std::future::pending().await,
    }
}
