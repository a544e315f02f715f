//! Reuses the native stacks on which guests run. Each agent call has a new instance, and unmapping
//! a stack for each would interrupt every processor.
//!
//! A reused stack is not cleared, since a guest cannot read its native stack.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use wasmtime::{StackCreator, StackMemory};

const MOST_SPARE: usize = 32;
/// A multiple of every page size.
const GUARD_BYTES: usize = 64 << 10;
/// A spare stack gives back all of its memory below this depth.
const KEPT_BYTES: usize = 128 << 10;

/// The spare stacks of one engine, which all have the same size.
#[derive(Clone, Default)]
pub(crate) struct Stacks(Arc<Mutex<Vec<Mapping>>>);

/// A guard, and above it `size` bytes of stack.
struct Mapping {
    start: usize,
    size: usize,
}

impl Mapping {
    fn new(size: usize) -> rustix::io::Result<Self> {
        let (size, closed) = (size.next_multiple_of(GUARD_BYTES), ProtFlags::empty());
        // SAFETY: the kernel chooses an address that nothing uses.
        let start = unsafe {
            mm::mmap_anonymous(null_mut(), GUARD_BYTES + size, closed, MapFlags::PRIVATE)
        }?;
        let mapping = Self { start: start as usize, size };
        // SAFETY: the range is inside the new mapping.
        unsafe {
            mm::mprotect(mapping.bottom() as _, size, MprotectFlags::READ | MprotectFlags::WRITE)
        }?;
        Ok(mapping)
    }

    fn bottom(&self) -> usize {
        self.start + GUARD_BYTES
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the range, and nothing runs on it.
        let _ = unsafe { mm::munmap(self.start as _, GUARD_BYTES + self.size) };
    }
}

// SAFETY: each stack is aligned to a page, has a guard below it, and is lent to one fiber at a time.
unsafe impl StackCreator for Stacks {
    fn new_stack(&self, size: usize, zeroed: bool) -> wasmtime::Result<Box<dyn StackMemory>> {
        let spare = self.0.lock().pop().filter(|spare| !zeroed && spare.size >= size);
        let mapping = spare.map_or_else(|| Mapping::new(size), Ok)?;
        let range = mapping.bottom()..mapping.bottom() + mapping.size;
        Ok(Box::new(Lent { range, mapping: Some(mapping), home: self.clone() }))
    }
}

struct Lent {
    range: Range<usize>,
    mapping: Option<Mapping>,
    home: Stacks,
}

// SAFETY: the ranges are those of the mapping, which lives as long as this.
unsafe impl StackMemory for Lent {
    fn top(&self) -> *mut u8 {
        self.range.end as _
    }

    fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    fn guard_range(&self) -> Range<*mut u8> {
        (self.range.start - GUARD_BYTES) as _..self.range.start as _
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let deep = self.range.len().saturating_sub(KEPT_BYTES);
        // SAFETY: the fiber has ended, and the range is inside its stack.
        let released = unsafe { mm::madvise(self.range.start as _, deep, Advice::LinuxDontNeed) };
        let mut spare = self.home.0.lock();
        if released.is_ok() && spare.len() < MOST_SPARE {
            spare.extend(self.mapping.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 1 << 20;

    #[test]
    fn a_stack_is_lent_again_only_once_it_is_back() {
        let stacks = Stacks::default();
        let [first, second] = [(); 2].map(|()| stacks.new_stack(SIZE, false).unwrap());
        let range = first.range();
        assert!(range.end <= second.range().start || second.range().end <= range.start);
        drop(first);
        assert_eq!(stacks.new_stack(SIZE, false).unwrap().range(), range);
    }

    #[test]
    fn the_guard_of_a_reused_stack_is_closed() {
        let stacks = Stacks::default();
        drop(stacks.new_stack(SIZE, false));
        let stack = stacks.new_stack(SIZE, false).unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(maps.contains(&format!("-{:x} ---p", stack.range().start)), "{maps}");
    }

    #[test]
    fn few_stacks_stay_after_a_burst() {
        let stacks = Stacks::default();
        drop([(); 2 * MOST_SPARE].map(|()| stacks.new_stack(SIZE, false).unwrap()));
        assert_eq!(stacks.0.lock().len(), MOST_SPARE);
    }
}
