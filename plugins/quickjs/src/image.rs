//! Saves and restores the whole of linear memory, through the raw canonical ABI.
//!
//! Between two calls the stack is empty, so the state is all that lies above it. An image is handed
//! over in place, and a restored one is written over the allocator itself. So nothing here may
//! allocate, free, or run after the write.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc, realloc};
use std::arch::wasm32::{memory_grow, memory_size, unreachable};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

const PAGE_BYTES: usize = 1 << 16;

unsafe extern "C" {
    /// The linker puts it at the first byte above the stack.
    static __global_base: u8;
}

/// The address and the length of the list that `snapshot` returns.
static LIST: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// Every image holds `false` here, so writing one clears it.
static IS_RESTORING: AtomicBool = AtomicBool::new(false);

fn start() -> *mut u8 {
    (&raw const __global_base).cast_mut()
}

#[unsafe(export_name = "agentprism:script-runtime/workspace@0.1.0#snapshot")]
extern "C" fn snapshot() -> &'static [AtomicUsize; 2] {
    LIST[0].store(start().addr(), Relaxed);
    LIST[1].store(memory_size(0) * PAGE_BYTES - start().addr(), Relaxed);
    &LIST
}

#[unsafe(export_name = "agentprism:script-runtime/workspace@0.1.0#prepare-restore")]
extern "C" fn prepare_restore(length: usize) {
    let pages = (start().addr() + length).div_ceil(PAGE_BYTES);
    if memory_grow(0, pages.saturating_sub(memory_size(0))) == usize::MAX {
        unreachable();
    }
    IS_RESTORING.store(true, Relaxed);
}

/// Does nothing. The host has already restored the memory, by copying the argument to the address
/// that `cabi_realloc` returned.
#[unsafe(export_name = "agentprism:script-runtime/workspace@0.1.0#restore")]
extern "C" fn restore(_image: *mut u8, _length: usize) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn cabi_realloc(
    old: *mut u8,
    old_size: usize,
    align: usize,
    size: usize,
) -> *mut u8 {
    if IS_RESTORING.load(Relaxed) {
        return start();
    }
    // SAFETY: The canonical ABI gives a valid alignment, and an `old` that this function returned.
    let new = unsafe {
        match (old_size, size) {
            (0, 0) => std::ptr::without_provenance_mut(align),
            (0, _) => alloc(Layout::from_size_align_unchecked(size, align)),
            _ => realloc(old, Layout::from_size_align_unchecked(old_size, align), size),
        }
    };
    if new.is_null() { unreachable() } else { new }
}
