//! A process owns a run, or has attached to a session, by holding a lock on a file, which the system releases if it dies.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agentprism_core::RunId;
use sha2::{Digest, Sha256};

pub const FOLDER: &str = "locks";

/// How often to try for a lock. A reader holds it for a moment to test it, and an owner that is
/// letting go may still hold it, so one failure proves nothing.
const TRIES: u32 = 50;
const BETWEEN_TRIES: Duration = Duration::from_millis(2);

pub struct Lease {
    path: PathBuf,
    _file: File,
}

/// The process that already holds a lock.
#[derive(Clone, Copy, Debug)]
pub struct LockHolder {
    pub pid: Option<u32>,
}

impl std::fmt::Display for LockHolder {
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
    /// Waiting to resume a paused run automatically. Another process may still resume it first.
    Waking,
}

pub fn of_run(root: &Path, run: &RunId, purpose: Purpose) -> PathBuf {
    root.join(FOLDER).join(match purpose {
        Purpose::Running => run.to_string(),
        Purpose::Waking => format!("{run}.waking"),
    })
}

/// The lock file of a session. The id is hashed because the agent chooses it, so it is not safe as
/// a file name.
pub fn of_session(root: &Path, id: &str) -> PathBuf {
    root.join(FOLDER).join(format!("{}.attached", hex::encode(Sha256::digest(id))))
}

impl Lease {
    pub(crate) fn acquire(path: PathBuf) -> io::Result<Result<Self, LockHolder>> {
        for _ in 0..TRIES {
            let mut file =
                OpenOptions::new().write(true).create(true).truncate(false).open(&path)?;
            match file.try_lock() {
                // An owner deletes the file as it lets go. A lock on the deleted file excludes
                // nobody, so check that the path still leads to the file that was locked.
                Ok(())
                    if fs::metadata(&path).map(|now| now.ino()).ok()
                        == Some(file.metadata()?.ino()) =>
                {
                    // The process id only improves a message, so a full disk need not stop the
                    // claim.
                    let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
                    return Ok(Ok(Self { path, _file: file }));
                }
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => std::thread::sleep(BETWEEN_TRIES),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(Err(LockHolder { pid: fs::read_to_string(&path).ok().and_then(|pid| pid.parse().ok()) }))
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
