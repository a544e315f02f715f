//! The state of a project's repository when a run is admitted.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use agentprism_store::GitState;
use git2::StatusOptions;
use sha2::{Digest, Sha256};

use super::create::{discover, head};

/// Past this much reading, a file counts by its size and time, so that admission stays quick.
const MOST_READ_BYTES: u64 = 32 << 20;

/// Nothing, outside a repository that can be read.
pub fn git_state(project: &Path) -> Option<GitState> {
    let repository = discover(project).ok()?;
    let mut options = StatusOptions::new();
    options.include_untracked(true).recurse_untracked_dirs(true).exclude_submodules(true);
    let (mut dirty, mut room) = (Sha256::new(), MOST_READ_BYTES);
    for entry in repository.statuses(Some(&mut options)).ok()?.iter() {
        let path = repository.workdir()?.join(OsStr::from_bytes(entry.path_bytes()));
        let content = match path.symlink_metadata() {
            Ok(file) if file.is_file() && file.len() <= room => {
                room -= file.len();
                std::fs::read(&path).unwrap_or_default()
            }
            Ok(other) => {
                format!("{} {}.{}", other.len(), other.mtime(), other.mtime_nsec()).into_bytes()
            }
            Err(_) => b"deleted".to_vec(),
        };
        dirty.update(entry.path_bytes());
        dirty.update(Sha256::digest(content));
    }
    Some(GitState { head: head(&repository).ok()?, dirty: hex::encode(dirty.finalize()) })
}
