//! The short-lived process that stands between a client and the daemon that it starts.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use agentprism_process::close_inherited_files;

/// The first argument of the binary when it only starts a daemon.
pub const SPAWN_MODE: &str = "__spawn-daemon";

/// Starts the daemon and exits, so that it is in no host's tree of processes. It has the null
/// device as stdin, and its log as stderr. Its stdout is a pipe to the client, on which it says why
/// it could not start, since a full disk would keep that out of the log.
pub fn serve_spawn() -> io::Result<ExitCode> {
    rustix::process::setsid()?;
    close_inherited_files();
    let mut daemon = std::process::Command::new(std::env::current_exe()?);
    daemon
        .arg0("agentprism")
        .args(["daemon", "run", "--spawned"])
        .args(std::env::args_os().skip(2))
        .spawn()?;
    Ok(ExitCode::SUCCESS)
}
