//! The `daemon` folder of a store, which only its user can enter: sockets, the token and the log.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

const MOST_LOG_BYTES: u64 = 8 << 20;

pub struct Folder {
    path: PathBuf,
}

/// Fails unless `uid` is this process's user. Both ends check, because a client gives the daemon
/// its whole environment, and the daemon runs what a client names.
pub(crate) fn check_user(uid: u32) -> io::Result<()> {
    if uid == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    let message = format!("it belongs to another user, with id {uid}");
    Err(io::Error::new(io::ErrorKind::PermissionDenied, message))
}

pub(crate) fn with_path(error: io::Error, path: &Path) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl Folder {
    pub fn open(store_root: &Path) -> io::Result<Self> {
        let path = store_root.join("daemon");
        let named = |error| with_path(error, &path);
        DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(named)?;
        let open = File::open(&path).map_err(named)?;
        let found = open.metadata().map_err(named)?;
        check_user(found.uid()).map_err(named)?;
        if found.mode() & 0o077 != 0 {
            open.set_permissions(fs::Permissions::from_mode(0o700)).map_err(named)?;
        }
        Ok(Self { path })
    }

    /// Locks the folder until the returned file is dropped, so that daemons which start at once
    /// take turns.
    pub(crate) async fn take_turn(&self) -> io::Result<File> {
        let lock = File::open(&self.path)?;
        tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await?
    }

    pub(crate) fn socket(&self, pid: u32) -> PathBuf {
        self.path.join(format!("{pid}.sock"))
    }

    /// The process ids of the daemons that have a socket here, whether or not they still run.
    pub(crate) fn pids(&self) -> io::Result<Vec<u32>> {
        let names = fs::read_dir(&self.path)?.flatten().map(|entry| entry.file_name());
        Ok(names.filter_map(|name| name.to_str()?.strip_suffix(".sock")?.parse().ok()).collect())
    }

    /// The token for HTTP clients. It is kept across daemons, so that an MCP host's registration
    /// keeps working.
    pub async fn token(&self) -> io::Result<String> {
        let (path, _turn) = (self.path.join("token"), self.take_turn().await?);
        agentprism_core::access::token_in(&path).map_err(|error| with_path(error, &path))
    }

    /// Opens the log. A log that has grown too large is first renamed to `daemon.old.log`.
    pub(crate) fn append_to_log(&self) -> io::Result<File> {
        let path = self.path.join("daemon.log");
        if path.metadata().is_ok_and(|log| log.len() > MOST_LOG_BYTES) {
            fs::rename(&path, path.with_extension("old.log"))?;
        }
        let log = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
        log.map_err(|error| with_path(error, &path))
    }

    pub fn log_tail(&self, count: usize) -> io::Result<String> {
        let bytes = match fs::read(self.path.join("daemon.log")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().collect();
        Ok(lines[lines.len().saturating_sub(count)..].join("\n"))
    }
}
