//! Gives freed memory back to the system once a burst of work is over.
//!
//! glibc keeps what each thread has freed, so a daemon would stay as large as it has ever been.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(1);
/// Enough for the burst's agents and blocking threads to exit.
const TRIMS_AFTER_WORK: u32 = 15;

/// Never returns.
pub async fn release_when_quiet<T>(is_working: impl Fn() -> bool) -> T {
    let mut left = TRIMS_AFTER_WORK;
    loop {
        tokio::time::sleep(INTERVAL).await;
        if is_working() {
            left = TRIMS_AFTER_WORK;
        } else if left > 0 {
            left -= 1;
            // A blocking task would keep the idle threads of the pool alive.
            let _ = std::thread::Builder::new().spawn(trim);
        }
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn trim() {
    // SAFETY: this is glibc's signature, and any thread may call it with any padding.
    unsafe extern "C" {
        safe fn malloc_trim(padding: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn trim() {}
