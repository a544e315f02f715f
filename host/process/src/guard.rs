//! The guard's own `main`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use crate::confine::{Orders, Warden};
use crate::{catch_signals, close_inherited_files, os, termination_signals};

/// The first argument of the binary when it runs as a guard. The command follows.
pub const GUARD_MODE: &str = "__guard";

/// The environment variable that holds the guard's [`Briefing`], as JSON.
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
/// How long the guard leaves the process to read its input, before it looks at the pipe again.
const UNREAD_INPUT_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub fn serve_guard(command: Vec<OsString>) -> ExitCode {
    close_inherited_files();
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
    // Leave the terminal's session, so that only the owner gets Ctrl-C. This fails only if the
    // owner has put the guard in a process group of its own, which has the same effect.
    let _ = rustix::process::setsid();
    os::adopt_orphans()?;
    os::continue_when_owner_dies()?;
    let mut exits = signal(SignalKind::child())?;
    let terminated = catch_signals(termination_signals())?;
    let (hung_up, owner_gone) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(|| {
        wait_for_hangup(io::stdin());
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
        // A command's stdin is a file, so it cannot tell that its owner has gone. If it went on, it
        // would race with the copy that a resumed run starts.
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
    os::kill_descendants(child, code.is_none());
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

/// Returns once the pipe has no writer. It reads nothing, since the data is the process's.
///
/// macOS reports a hang-up only to a `poll` that asks for input, and such a call also returns for
/// as long as data is waiting. So the second call is a pause, which a hang-up cuts short on Linux.
fn wait_for_hangup(pipe: impl AsFd) {
    while !poll_for_hangup(&pipe) {
        let _ = poll(&mut [PollFd::new(&pipe, PollFlags::empty())], Some(&UNREAD_INPUT_WAIT));
    }
}

/// Waits for data or a hang-up, and tells whether there was a hang-up. An error counts as one.
fn poll_for_hangup(pipe: impl AsFd) -> bool {
    let mut polled = [PollFd::new(&pipe, PollFlags::IN)];
    match poll(&mut polled, None) {
        Ok(_) => polled[0].revents().intersects(PollFlags::HUP | PollFlags::ERR | PollFlags::NVAL),
        Err(errno) => errno != Errno::INTR,
    }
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn unread_input_is_no_hangup_hides_none_and_stays_in_the_pipe() {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"request").unwrap();
        assert!(!poll_for_hangup(&reader));
        std::thread::scope(|scope| {
            scope.spawn(|| wait_for_hangup(&reader));
            drop(writer);
        });
        assert_eq!(io::read_to_string(&reader).unwrap(), "request");
        assert!(poll_for_hangup(&reader));
    }
}
