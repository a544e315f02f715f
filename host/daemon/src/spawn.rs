//! The short-lived process that stands between a client and the daemon that it starts.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use rustix::io::{FdFlags, fcntl_setfd};

/// The first argument of the binary when it only starts a daemon.
pub const SPAWN_MODE: &str = "__spawn-daemon";

/// Starts the daemon and exits, so that it is in no host's tree of processes. It has the null
/// device as stdin, and its log as stderr. Its stdout is a pipe to the client, on which it says why
/// it could not start, since a full disk would keep that out of the log.
pub fn serve_spawn() -> io::Result<ExitCode> {
    rustix::process::setsid()?;
    withhold_inherited_files();
    let mut daemon = std::process::Command::new(std::env::current_exe()?);
    daemon
        .arg0("agentprism")
        .args(["daemon", "run", "--spawned"])
        .args(std::env::args_os().skip(2))
        .spawn()?;
    Ok(ExitCode::SUCCESS)
}

/// A host's stray pipe or lock would otherwise stay open for as long as the daemon lives.
#[allow(unsafe_code)]
fn withhold_inherited_files() {
    let Ok(open) = std::fs::read_dir("/proc/self/fd").or_else(|_| std::fs::read_dir("/dev/fd"))
    else {
        return;
    };
    let numbers =
        open.flatten().filter_map(|file| file.file_name().to_str()?.parse::<RawFd>().ok());
    for number in numbers.filter(|number| *number > 2) {
        // SAFETY: it was just listed as open, and this process has no other thread to close it.
        let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC);
    }
}
