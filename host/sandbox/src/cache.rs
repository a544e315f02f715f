//! Keeps compiled components on disk, since compiling one takes seconds.
//!
//! An entry is machine code, so a damaged entry must never be loaded. Each is a zstd frame with a
//! checksum. An entry that fails the check counts as missing, and is compiled and written again.

use std::cmp::Reverse;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use wasmtime::Engine;
use wasmtime::component::Component;

/// When the cache is larger than this, its oldest entries are removed.
const MOST_BYTES: u64 = 256 << 20;

pub struct Cache {
    folder: PathBuf,
    warning: Once,
}

impl Cache {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, warning: Once::new() }
    }

    /// Blocks the thread. If the cache cannot be read or written, this still succeeds by compiling.
    pub fn load_or_compile(&self, engine: &Engine, wasm: &[u8]) -> wasmtime::Result<Component> {
        let path = self.folder.join(entry_name(engine, wasm));
        if let Ok(component) = load(engine, &path) {
            return Ok(component);
        }
        let component = Component::new(engine, wasm)?;
        if let Err(error) = self.save(&path, &component.serialize()?) {
            self.warning.call_once(|| {
                let folder = self.folder.display();
                tracing::warn!(
                    "cannot keep compiled code in {folder}, so each start is slow: {error}"
                );
            });
        }
        Ok(component)
    }

    /// Writes through a temporary file, so that an interrupted write cannot hinder a later one.
    fn save(&self, path: &Path, code: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        self.remove_oldest()?;
        let file = NamedTempFile::new_in(&self.folder)?;
        let mut encoder = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        encoder.include_checksum(true)?;
        encoder.write_all(code)?;
        encoder.finish()?.persist(path)?;
        Ok(())
    }

    /// Trims the cache to `MOST_BYTES`. Temporary files that a killed process left behind are
    /// counted and removed like entries.
    fn remove_oldest(&self) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((Reverse(metadata.modified().ok()?), metadata.len(), entry.path()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        files.sort();
        let mut total = 0;
        for (_, bytes, path) in files {
            total += bytes;
            if total > MOST_BYTES {
                // Another process may have removed it first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// An entry's file name, which covers all that the machine code depends on: the release, the
/// engine's settings and the component.
fn entry_name(engine: &Engine, wasm: &[u8]) -> String {
    let mut compiler = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), engine.precompile_compatibility_hash()).hash(&mut compiler);
    format!("{}-{:016x}.zst", hex::encode(Sha256::digest(wasm)), compiler.finish())
}

#[allow(unsafe_code)]
fn load(engine: &Engine, path: &Path) -> wasmtime::Result<Component> {
    let code = zstd::decode_all(fs::File::open(path)?)?;
    // SAFETY: the checksum shows that these are the bytes that `save` had from wasmtime. The folder
    // is the user's own, and no grant to a script, a plugin or a confined agent can include it.
    unsafe { Component::deserialize(engine, code) }
}
