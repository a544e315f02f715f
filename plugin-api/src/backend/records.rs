//! Reads the files that an agent writes about its own work. They must be in the folders that its
//! [`Facts`](super::Facts::records) name, or in its [`PRIVATE`](super::PRIVATE) folder.

pub use super::bindings::agentprism::backend::records::{names, read, size};

const CHUNK_BYTES: u32 = 256 << 10;
const MOST_LINE_BYTES: usize = 8 << 20;

/// A file that grows by whole lines.
#[derive(Debug)]
pub struct Log {
    path: String,
    offset: u64,
    /// The start of a line that has not ended yet, or `None` while an overlong line is skipped.
    line: Option<Vec<u8>>,
}

impl Log {
    /// Reads the file from its first line.
    pub fn from_start(path: String) -> Self {
        Self { path, offset: 0, line: Some(Vec::new()) }
    }

    /// Reads only the lines that are added from now on.
    pub fn from_end(path: String) -> Self {
        Self { offset: size(&path).unwrap_or(0), ..Self::from_start(path) }
    }

    /// Gives `take` each line that has been added since the last call. A line of over 8 MiB is
    /// skipped.
    pub fn read_new(&mut self, mut take: impl FnMut(&[u8])) {
        loop {
            let chunk = read(&self.path, self.offset, CHUNK_BYTES);
            self.offset += chunk.len() as u64;
            for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                self.line.take_if(|line| line.len() > MOST_LINE_BYTES);
                self.line.iter_mut().for_each(|line| line.extend_from_slice(piece));
                if piece.ends_with(b"\n") {
                    self.line.replace(Vec::new()).inspect(|line| take(line));
                }
            }
            if chunk.len() < CHUNK_BYTES as usize {
                return;
            }
        }
    }
}
