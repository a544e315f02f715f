//! The time limit of a whole test, for the waits that have none of their own.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// Unless it is dropped in time, it names its test and ends the process, since no thread can be
/// ended alone. Agents end with their owners.
pub struct Watchdog {
    _leash: Sender<()>,
}

impl Watchdog {
    pub fn new(limit: Duration) -> Self {
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        let (leash, dropped) = mpsc::channel();
        std::thread::spawn(move || {
            if dropped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                // The harness would hold back what `eprintln!` writes.
                let _ = writeln!(std::io::stderr(), "{test} has not ended within {limit:?}");
                std::process::exit(101);
            }
        });
        Self { _leash: leash }
    }
}
