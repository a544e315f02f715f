//! The time limit of a whole test, for the waits that have none of their own.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// Unless it is dropped in time, a watchdog prints its test's name and exits the whole test
/// process, since a thread cannot be killed alone.
pub struct Watchdog {
    _leash: Sender<()>,
}

impl Watchdog {
    pub fn new(limit: Duration) -> Self {
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        let (leash, dropped) = mpsc::channel();
        std::thread::spawn(move || {
            if dropped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                // The test harness would capture the output of `eprintln!`, and lose it at the
                // exit.
                let _ = writeln!(std::io::stderr(), "{test} has not ended within {limit:?}");
                std::process::exit(101);
            }
        });
        Self { _leash: leash }
    }
}
