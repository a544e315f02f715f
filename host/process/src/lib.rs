//! Starts processes that cannot outlive their owner, and confines them. This is not a public API.
//!
//! Each process runs under a guard: this same binary in a helper mode. The guard shares the
//! process's stdin pipe, and reads from it only to collect a command's input. When the pipe hangs
//! up, because the owner closed it or died, the guard gives the process a moment to exit and then
//! kills it and all of its descendants.

pub mod confine;
mod descriptors;
mod guard;
mod lineage;
#[cfg(target_os = "linux")]
mod linux;
mod memory;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", allow(dead_code))]
mod other;
mod signals;
#[cfg(test)]
mod testing;
pub mod unix_socket;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

pub use self::descriptors::{allow_many_files, close_inherited_files, standard_stream_paths};
use self::guard::{Briefing, VARIABLE};
pub use self::guard::{GUARD_MODE, serve_guard};
pub use self::lineage::{AGENT_VARIABLE, is_agents_socket, is_under_agent};
#[cfg(target_os = "linux")]
use self::linux as os;
pub use self::memory::MemoryGauge;
pub use self::memory::heaps::{limit_heaps, trim_heaps};
pub use self::os::is_suspended;
#[cfg(not(target_os = "linux"))]
use self::other as os;
pub use self::signals::{catch_signals, termination_signals};
use crate::confine::{Confinement, Orders};

/// The longest that a guard stays stopped while its owner waits for it.
const CONTINUE_INTERVAL: Duration = Duration::from_secs(1);

static HELPER: OnceLock<PathBuf> = OnceLock::new();
static IS_OWN_HELPER: AtomicBool = AtomicBool::new(false);

/// Names an installed `agentprism` to serve the helper modes, for a program that does not serve
/// them itself. The first call stands.
pub fn use_helper(program: PathBuf) {
    HELPER.get_or_init(|| program);
}

/// Declares that this program serves the helper modes itself.
pub fn use_self_as_helper() {
    IS_OWN_HELPER.store(true, Ordering::Relaxed);
}

/// The program to start for a helper mode. It may be `/proc/self/exe`, which names the right binary
/// only in this process and its helpers.
pub fn helper_program() -> io::Result<PathBuf> {
    match HELPER.get() {
        Some(program) => Ok(program.clone()),
        None if IS_OWN_HELPER.load(Ordering::Relaxed) => os::own_program(),
        // Starting it again would run its own `main` a second time.
        None => Err(io::Error::other(
            "this program has no helper to start processes with. Call `serve_helper()` at the top of \
             `main`, or name an installed agentprism with `ClientBuilder::helper`",
        )),
    }
}

/// The binary of [`helper_program`], by a path that any other program can use too.
pub fn helper_path() -> io::Result<PathBuf> {
    helper_program()?;
    HELPER.get().map_or_else(std::env::current_exe, std::fs::canonicalize)
}

/// Exactly what to start. Nothing else is inherited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// An absolute path.
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    /// For a command, how many bytes of input its owner will send. The command reads those and then
    /// the end of its input. With `None`, the process shares the pipe for as long as it lives.
    pub input_bytes: Option<u64>,
    pub confinement: Option<Confinement>,
    /// A folder that was made for the process, and that its guard removes.
    pub scratch: Option<PathBuf>,
}

impl Launch {
    pub fn new(
        program: PathBuf,
        args: Vec<OsString>,
        env: BTreeMap<OsString, OsString>,
        cwd: PathBuf,
    ) -> Self {
        Self { program, args, env, cwd, input_bytes: None, confinement: None, scratch: None }
    }

    /// This binary, in one of its helper modes.
    pub fn helper(mode: &str) -> io::Result<Self> {
        Ok(Self::new(helper_program()?, vec![mode.into()], BTreeMap::new(), "/".into()))
    }

    /// The arguments and variables that start this binary as the process's guard.
    pub fn through_guard(&self) -> io::Result<(Vec<OsString>, BTreeMap<OsString, OsString>)> {
        let (orders, scratch) = (Orders::of(self), self.scratch.clone());
        let briefing = Briefing { input_bytes: self.input_bytes, orders, scratch };
        let mut env = if briefing.orders.is_some() { BTreeMap::new() } else { self.env.clone() };
        env.insert(VARIABLE.into(), serde_json::to_string(&briefing)?.into());
        Ok(([&[GUARD_MODE.into(), self.program.clone().into()], &self.args[..]].concat(), env))
    }
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// Dropping it kills the process and its descendants.
pub struct Guarded {
    guard: Child,
}

impl Guarded {
    pub fn spawn(launch: &Launch) -> io::Result<(Self, Pipes)> {
        let (args, env) = launch.through_guard()?;
        let mut guard = Command::new(helper_program()?)
            .arg0(launch.guard_name())
            .args(args)
            .env_clear()
            .envs(env)
            .current_dir(&launch.cwd)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        match (guard.stdin.take(), guard.stdout.take(), guard.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => {
                Ok((Self { guard }, Pipes { stdin, stdout, stderr }))
            }
            _ => Err(io::Error::other("the process has no pipes")),
        }
    }

    /// Asks the guard to kill everything now. SIGKILL to the guard would leave the rest behind.
    pub fn kill(&self) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.guard.id().and_then(|id| Pid::from_raw(id as i32)) {
            // It fails only if the guard has already exited.
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Waits until the process and all of its descendants are gone. As in a shell, a process that
    /// a signal ended has the code 128 plus the signal's number.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            match tokio::time::timeout(CONTINUE_INTERVAL, self.guard.wait()).await {
                Ok(status) => return status,
                // A guard that was stopped, as by SIGSTOP, would never exit. Any other ignores this.
                Err(_) => self.signal(Signal::CONT),
            }
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        self.kill();
    }
}
