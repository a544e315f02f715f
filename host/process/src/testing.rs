//! Child processes for this crate's tests.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// A shell script with pipes as its stdin and stdout, and no variable but `PATH`.
pub fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).env_clear().env("PATH", "/usr/bin:/bin");
    shell.stdin(Stdio::piped()).stdout(Stdio::piped());
    shell
}

/// A process that does nothing until it is dropped.
pub struct Sleeper(Child);

impl Sleeper {
    pub fn start(stdin: Stdio) -> Self {
        let mut sleeper = Self(shell("echo; exec sleep 600").stdin(stdin).spawn().unwrap());
        BufReader::new(sleeper.0.stdout.take().unwrap()).lines().next();
        sleeper
    }

    pub fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    /// Returns once the process has stopped.
    pub fn suspend(&self) {
        let pid = Pid::from_child(&self.0);
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
