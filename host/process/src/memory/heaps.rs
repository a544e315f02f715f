//! Keeps glibc's allocator from holding on to freed memory. Other allocators need no such help.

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

    /// Caps the number of malloc arenas, since each arena keeps freed memory of its own.
    pub fn limit_heaps(most: usize) {
        mallopt(M_ARENA_MAX, most.try_into().unwrap_or(c_int::MAX));
    }

    pub fn trim_heaps() {
        malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod allocator {
    pub fn limit_heaps(_most: usize) {}
    pub fn trim_heaps() {}
}

pub use self::allocator::{limit_heaps, trim_heaps};
