//! A world whose clients go through a daemon.

use std::ops::Deref;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{McpClient, PATIENCE, World};

/// Stops its daemons when the test ends, however it ends.
pub struct DaemonWorld(World);

impl DaemonWorld {
    /// The idle time limit ends the daemon even if the test's process is killed.
    pub fn new() -> Self {
        Self::of(World::new().env("AGENTPRISM_DAEMON_IDLE_TTL_MS", PATIENCE.as_millis()))
    }

    pub fn of(world: World) -> Self {
        Self(world.env("AGENTPRISM_DAEMON_PORT", 0))
    }

    /// Starts `agentprism mcp`, the shim that relays stdio to the daemon, and connects to it.
    pub fn shim(&self) -> McpClient {
        McpClient::spawn(self, self.command(&["mcp"])).initialized()
    }

    pub fn shim_with(&self, name: &str, value: &str) -> McpClient {
        let mut command = self.command(&["mcp"]);
        command.env(name, value);
        McpClient::spawn(self, command).initialized()
    }

    pub fn shim_of(&self, program: &Path) -> McpClient {
        let mut command = Command::new(program);
        command.arg("mcp").env_clear().envs(&self.env).current_dir(self.project());
        command.stdout(Stdio::piped());
        McpClient::spawn(self, command).initialized()
    }

    /// The status of each running daemon, oldest first.
    pub fn daemons(&self) -> Vec<Value> {
        self.cli(&["daemon", "status", "--json"]).json()["daemons"].as_array().unwrap().clone()
    }

    /// The daemon's status. Exactly one daemon must be running.
    #[track_caller]
    pub fn daemon(&self) -> Value {
        let mut all = self.daemons();
        assert_eq!(all.len(), 1, "{all:?}");
        all.remove(0)
    }

    pub fn daemon_log(&self) -> String {
        self.cli(&["daemon", "logs"]).stdout
    }
}

impl Deref for DaemonWorld {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Drop for DaemonWorld {
    fn drop(&mut self) {
        let _ = self.command(&["daemon", "stop", "--all"]).output();
        if std::thread::panicking() {
            let _ = self.command(&["daemon", "logs"]).stdout(Stdio::inherit()).status();
        } else {
            assert!(!self.daemon_log().contains("panicked"), "{}", self.daemon_log());
        }
    }
}

/// A zombie counts as dead: a daemon is not the test's child, and a container's first process may
/// never reap it.
pub fn is_alive(pid: &Value) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
    // A zombie's sockets stay open until its last thread has exited, so wait for that too.
    status.is_ok_and(|status| !(status.contains("(zombie)") && status.contains("Threads:\t1\n")))
}
