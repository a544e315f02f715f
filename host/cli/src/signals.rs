//! Ctrl-C, SIGTERM and SIGHUP, for the commands that have something to put in order before they
//! exit.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use agentprism_process::{catch_signals, termination_signals};
use tokio::signal::unix::SignalKind;

/// The signal handler itself sets this, so it works while every thread is waiting on a write.
static IS_TERMINATING: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From this call on, those signals complete the future and do not end the process.
pub fn termination() -> io::Result<impl Future<Output = ()>> {
    let kinds = [termination_signals(), vec![SignalKind::interrupt()]].concat();
    let terminated = catch_signals(kinds.clone())?;
    for kind in kinds {
        signal_hook::flag::register(kind.as_raw_value(), IS_TERMINATING.clone())?;
    }
    Ok(terminated)
}

/// Whether one of those signals has arrived.
pub fn is_terminating() -> bool {
    IS_TERMINATING.load(Ordering::Relaxed)
}
