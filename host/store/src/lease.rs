//! A process owns a run, or has attached to a session, by holding a lock on a file, which the system releases if it dies.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agentprism_core::RunId;
use sha2::{Digest, Sha256};

pub const FOLDER: &str = "locks";

/// A reader holds the lock for a moment to test it, and so may an owner that is letting go.
const TRIES: u32 = 50;
const BETWEEN_TRIES: Duration = Duration::from_millis(2);

pub struct Lease {
    path: PathBuf,
    _file: File,
}

/// Another holder has the run.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub pid: Option<u32>,
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.pid {
            Some(pid) => write!(f, "process {pid}"),
            None => f.write_str("another process"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Running,
    /// Waiting to resume the run when it has paused. Anyone else may still do that first.
    Waking,
}

pub fn of_run(root: &Path, run: &RunId, purpose: Purpose) -> PathBuf {
    root.join(FOLDER).join(match purpose {
        Purpose::Running => run.to_string(),
        Purpose::Waking => format!("{run}.waking"),
    })
}

/// An agent chooses the id, so it cannot name a file.
pub fn of_session(root: &Path, id: &str) -> PathBuf {
    root.join(FOLDER).join(format!("{}.attached", hex::encode(Sha256::digest(id))))
}

impl Lease {
    pub(crate) fn acquire(path: PathBuf) -> io::Result<Result<Self, Owner>> {
        for _ in 0..TRIES {
            let mut file =
                OpenOptions::new().write(true).create(true).truncate(false).open(&path)?;
            match file.try_lock() {
                // The last owner removes the file as it lets go, and a lock on that one is worthless.
                Ok(())
                    if fs::metadata(&path).map(|now| now.ino()).ok()
                        == Some(file.metadata()?.ino()) =>
                {
                    // The id only improves a message, so a full disk need not stop the claim.
                    let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
                    return Ok(Ok(Self { path, _file: file }));
                }
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => std::thread::sleep(BETWEEN_TRIES),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(Err(Owner { pid: fs::read_to_string(&path).ok().and_then(|pid| pid.parse().ok()) }))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A file that stays behind is not locked, and so means nothing.
        let _ = fs::remove_file(&self.path);
    }
}

pub fn is_held(path: &Path) -> io::Result<bool> {
    match File::open(path).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error),
    }
}
