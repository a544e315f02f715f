//! Gives freed memory back to the system once a burst of work is over.
//!
//! glibc keeps what each thread has freed, so a daemon would stay as large as it has ever been.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(1);
/// Enough for the burst's agents and blocking threads to exit.
const TRIMS_AFTER_WORK: u32 = 15;

/// Never returns.
pub async fn release_when_quiet<T>(is_working: impl Fn() -> bool) -> T {
    allocator::add_no_heaps();
    let mut left = TRIMS_AFTER_WORK;
    loop {
        tokio::time::sleep(INTERVAL).await;
        if is_working() {
            left = TRIMS_AFTER_WORK;
        } else if left > 0 {
            left -= 1;
            // A blocking task would keep the idle threads of the pool alive.
            let _ = std::thread::Builder::new().spawn(allocator::trim);
        }
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
mod allocator {
    use std::ffi::c_int;

    const M_ARENA_MAX: c_int = -8;

    // SAFETY: these are glibc's signatures. Each takes the allocator's lock, and no pointer.
    unsafe extern "C" {
        safe fn malloc_trim(padding: usize) -> c_int;
        safe fn mallopt(option: c_int, value: c_int) -> c_int;
    }

    /// Further threads share the heaps that exist, since each heap keeps a remainder of its own.
    pub fn add_no_heaps() {
        mallopt(M_ARENA_MAX, 1);
    }

    pub fn trim() {
        malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod allocator {
    pub fn add_no_heaps() {}
    pub fn trim() {}
}
