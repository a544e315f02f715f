//! The guard's own `main`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use crate::confine::{Orders, Warden};
use crate::{catch_signals, os, termination_signals};

/// The first argument of the binary when it runs as a guard. The command follows.
pub const GUARD_MODE: &str = "__guard";

/// It holds the guard's [`Briefing`].
pub(super) const VARIABLE: &str = "AGENTPRISM_GUARD";

#[derive(Serialize, Deserialize)]
pub(super) struct Briefing {
    pub input_bytes: Option<u64>,
    pub orders: Option<Orders>,
    pub scratch: Option<PathBuf>,
}

struct RemovedAtEnd(PathBuf);

impl Drop for RemovedAtEnd {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

/// The slowest known agent takes 2.1 s to exit after its stdin closes.
const GRACE: Duration = Duration::from_millis(2500);

pub fn serve_guard(command: Vec<OsString>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let supervised = runtime.and_then(|runtime| {
        let code = runtime.block_on(supervise(&command));
        // The proxy may still wait for a name to resolve.
        runtime.shutdown_background();
        code
    });
    match supervised {
        Ok(code) => code.into(),
        Err(error) => {
            eprintln!("cannot start {}: {error}", command.join(" ".as_ref()).display());
            127.into()
        }
    }
}

async fn supervise(command: &[OsString]) -> io::Result<u8> {
    let (program, args) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let briefing = std::env::var(VARIABLE).map_err(io::Error::other)?;
    let Briefing { input_bytes, orders, scratch } = serde_json::from_str(&briefing)?;
    let _scratch = scratch.map(RemovedAtEnd);
    // Out of the terminal's reach, so that Ctrl-C is the owner's alone to handle. It fails only if
    // the owner has put the guard in a group of its own, which does as well.
    let _ = rustix::process::setsid();
    os::adopt_orphans()?;
    os::continue_when_owner_dies()?;
    let mut exits = signal(SignalKind::child())?;
    let terminated = catch_signals(termination_signals())?;
    let (hung_up, owner_gone) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(|| {
        wait_for_hangup();
        hung_up.send(())
    })?;
    let input = input_bytes.map_or(Ok(Stdio::inherit()), read_input)?;
    let null = File::open("/dev/null")?;

    let (mut warden, launcher) = match orders {
        Some(orders) => Some(Warden::prepare(orders).await?).unzip(),
        None => (None, None),
    };
    let mut process = match launcher {
        Some(mut launcher) => {
            launcher.arg(program);
            launcher
        }
        None => Command::new(program),
    };
    process.args(args).env_remove(VARIABLE).stdin(input).process_group(0);
    let child = Pid::from_child(&process.spawn()?);
    // The owner must see the end of the output when the process closes it.
    let _ = rustix::stdio::dup2_stdout(null);
    let exited = async {
        loop {
            if let Some(code) = reap(child) {
                return code;
            }
            exits.recv().await;
        }
    };
    let abandoned = async {
        let _ = owner_gone.await;
        // A command cannot see the pipe close. Left to go on, it would race with its own resume.
        if input_bytes.is_some() {
            let _ = kill_process_group(child, Signal::TERM);
        }
        tokio::time::sleep(GRACE).await;
    };
    let over_limit = async {
        warden.as_mut()?.serve(child).await;
        Some(())
    };
    let code = tokio::select! {
        Some(()) = over_limit => None,
        code = exited => Some(code),
        () = terminated => None,
        () = abandoned => None,
    };
    if code.is_none() {
        let _ = kill_process_group(child, Signal::KILL);
    }
    os::kill_descendants(child);
    if let Some(warden) = warden {
        warden.finish().await;
    }
    Ok(code.unwrap_or(128 + Signal::KILL.as_raw() as u8))
}

fn read_input(bytes: u64) -> io::Result<Stdio> {
    if bytes == 0 {
        return Ok(Stdio::null());
    }
    let mut file = tempfile::tempfile()?;
    if io::copy(&mut io::stdin().take(bytes), &mut file)? < bytes {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    file.rewind().map(|()| file.into())
}

/// With no events asked for, `poll` reports a hang-up and ignores data.
fn wait_for_hangup() {
    let stdin = io::stdin();
    while poll(&mut [PollFd::new(&stdin, PollFlags::empty())], None) == Err(Errno::INTR) {}
}

/// Collects every child that has exited, and returns the exit code of `wanted` if it is one.
fn reap(wanted: Pid) -> Option<u8> {
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        if pid == wanted {
            let signalled = status.terminating_signal().map(|signal| 128 + signal);
            return Some(status.exit_status().or(signalled).unwrap_or(1) as u8);
        }
    }
    None
}
