//! A copy of the instance's memory as it was last committed, and the pages that differ from it.

use agentprism_store::WorkspaceChange;
use serde::{Deserialize, Serialize};

const PAGE_BYTES: usize = 8 << 10;
static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];

/// An image's length and checksum. The checksum is a sum over the pages, so a commit hashes only
/// the pages that it changes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Checksum {
    length: u32,
    checksum: u32,
}

#[derive(Default)]
pub struct Image {
    /// The memory, padded with zeros to whole pages.
    pages: Vec<u8>,
    pub seal: Checksum,
}

fn checksum(number: usize, page: &[u8]) -> u32 {
    if page == ZEROS {
        return 0;
    }
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&(number as u64).to_le_bytes());
    hasher.update(page);
    hasher.finalize()
}

impl Image {
    /// Puts an image together from its stored pages, or says how they are damaged.
    pub fn assemble(seal: Checksum, stored: Vec<(usize, Vec<u8>)>) -> Result<Self, String> {
        let (mut pages, mut sum) =
            (vec![0; (seal.length as usize).next_multiple_of(PAGE_BYTES)], 0u32);
        for (number, bytes) in stored {
            let page =
                pages.chunks_mut(PAGE_BYTES).nth(number).filter(|_| bytes.len() == PAGE_BYTES);
            page.ok_or(format!("page {number} does not fit in its image"))?.copy_from_slice(&bytes);
            sum = sum.wrapping_add(checksum(number, &bytes));
        }
        if sum == seal.checksum {
            Ok(Self { pages, seal })
        } else {
            Err("its image does not match its checksum".to_owned())
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.pages[..self.seal.length as usize]
    }

    /// Copies in the pages that differ, and adds them to `changes`. WebAssembly memory never
    /// shrinks, so no page has to be deleted.
    pub fn update(&mut self, memory: &[u8], changes: &mut Vec<WorkspaceChange>) {
        self.pages.resize(memory.len().next_multiple_of(PAGE_BYTES), 0);
        self.seal.length = memory.len() as u32;
        for (number, (page, now)) in
            self.pages.chunks_mut(PAGE_BYTES).zip(memory.chunks(PAGE_BYTES)).enumerate()
        {
            if page[..now.len()] != *now {
                let rest = self.seal.checksum.wrapping_sub(checksum(number, page));
                page[..now.len()].copy_from_slice(now);
                self.seal.checksum = rest.wrapping_add(checksum(number, page));
                changes.push(WorkspaceChange::Page(number, page.to_vec()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_pages_written_by_any_series_of_commits_make_the_last_image() {
        let mut random = fastrand::Rng::with_seed(8);
        let (mut image, mut memory, mut stored) = (Image::default(), vec![0; 100], BTreeMap::new());
        for _ in 0..200 {
            memory.resize(memory.len() + random.usize(..PAGE_BYTES / 8), 0);
            let start = random.usize(..memory.len());
            let end = memory.len().min(start + random.usize(..2 * PAGE_BYTES));
            memory[start..end].fill(random.u8(..3));
            let mut changes = Vec::new();
            image.update(&memory, &mut changes);
            assert!(changes.len() <= 3);
            for change in changes {
                let WorkspaceChange::Page(number, bytes) = change else { unreachable!() };
                stored.insert(number, bytes);
            }
            assert_eq!(
                Image::assemble(image.seal, stored.clone().into_iter().collect()).unwrap().bytes(),
                memory
            );
        }
    }
}
