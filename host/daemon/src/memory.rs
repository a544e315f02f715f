//! Gives freed memory back to the system once a burst of work is over.
//!
//! glibc keeps what each thread has freed, so a daemon would stay as large as it has ever been.

use std::time::Duration;

use agentprism_process::{limit_heaps, trim_heaps};

const INTERVAL: Duration = Duration::from_secs(1);
/// How many intervals trimming goes on after the work ends, which is long enough for its agents and
/// blocking threads to exit.
const TRIMS_AFTER_WORK: u32 = 15;

/// Trims the heaps after each burst of work. It never returns.
pub async fn release_when_quiet<T>(is_working: impl Fn() -> bool) -> T {
    limit_heaps(1);
    let mut left = TRIMS_AFTER_WORK;
    loop {
        tokio::time::sleep(INTERVAL).await;
        if is_working() {
            left = TRIMS_AFTER_WORK;
        } else if left > 0 {
            left -= 1;
            // A blocking task would keep the idle threads of the pool alive.
            let _ = std::thread::Builder::new().spawn(trim_heaps);
        }
    }
}
