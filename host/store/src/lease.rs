//! A process owns a run by holding a lock on a file, which the system releases if it dies.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use agentprism_core::RunId;

pub const FOLDER: &str = "locks";

pub struct Lease {
    path: PathBuf,
    _file: File,
}

fn path(root: &Path, run: &RunId) -> PathBuf {
    root.join(FOLDER).join(run.as_str())
}

impl Lease {
    pub fn acquire(root: &Path, run: &RunId) -> io::Result<Self> {
        let path = path(root, run);
        let file = File::create_new(&path)?;
        file.lock()?;
        Ok(Self { path, _file: file })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A file that stays behind is not locked, and so means nothing.
        let _ = std::fs::remove_file(&self.path);
    }
}

pub fn is_held(root: &Path, run: &RunId) -> io::Result<bool> {
    match File::open(path(root, run)).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error),
    }
}
