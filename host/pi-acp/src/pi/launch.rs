//! Starts pi on a session, and waits until it is ready for a prompt.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use agent_client_protocol as acp;
use serde::de::IgnoredAny;
use tempfile::TempDir;
use tokio_util::task::TaskTracker;

use super::process::Process;
use super::wire::{AWAIT_TOOLS, Command, Event, Prompt, SlashCommands};
use super::{Fault, Pi};
use crate::failure::{blocking, other};
use crate::program::Program;
use crate::setup::Setup;

const EXTENSION: &str = include_str!("../../js/extension.mjs");
const EXTENSION_FILE: &str = "agentprism.mjs";
const BUILT_IN_MCP: &str = "builtin:mcp";

pub enum History {
    None,
    /// The file must exist: given a missing one, pi starts an empty session.
    Continue(PathBuf),
    Copy(PathBuf),
}

pub struct Launch<'a> {
    pub program: &'a Program,
    pub pi_args: &'a [OsString],
    pub session_id: &'a str,
    pub history: &'a History,
    pub setup: &'a Setup,
}

impl Launch<'_> {
    pub async fn start(self, tasks: &TaskTracker) -> acp::Result<Pi> {
        let setup = serde_json::to_vec(&self.setup.extension)?;
        let folder = blocking("write pi's extension", move || write_extension(&setup)).await?;
        let has_servers = !self.setup.extension.mcp_servers.is_empty();

        let mut command = self.program.command();
        command.current_dir(&self.setup.cwd).args(["--mode", "rpc", "-e"]);
        command.arg(folder.path().join(EXTENSION_FILE));
        match self.history {
            History::None => command.args(["--session-id", self.session_id]),
            History::Continue(file) => command.arg("--session").arg(file),
            History::Copy(file) => {
                command.args(["--session-id", self.session_id, "--fork"]).arg(file)
            }
        };
        if has_servers && self.pi_args.iter().any(|arg| arg == "-ne" || arg == "--no-extensions") {
            command.args(["-e", BUILT_IN_MCP]);
        }
        // Colour would hide the prefix that marks a warning on stderr.
        command
            .args(self.pi_args)
            .args(self.setup.tools.args(self.pi_args))
            .env_remove("FORCE_COLOR");

        let process = Process::spawn(command, tasks);
        let mut pi = Pi::new(process.map_err(|error| other(format!("cannot start pi: {error}")))?);
        let mut ready = pi.call::<IgnoredAny>(Command::GetState).await.map(drop);
        // Delete the folder now: the extension has read the secrets in it, and the model has not
        // yet run any command that could.
        tasks.spawn_blocking(move || drop(folder));
        if ready.is_ok() && has_servers {
            ready = await_servers(&mut pi).await;
        }
        if let Err(fault) = ready {
            pi.end("pi did not start").await;
            return Err(fault.into());
        }
        Ok(pi)
    }
}

fn write_extension(setup: &[u8]) -> io::Result<TempDir> {
    let private = Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("pi-acp-").permissions(private).tempdir()?;
    fs::write(folder.path().join(EXTENSION_FILE), EXTENSION)?;
    fs::write(folder.path().join("setup.json"), setup)?;
    Ok(folder)
}

/// Waits for the client's MCP servers. Left alone, pi would wait ten seconds and then send the
/// first prompt without their tools.
async fn await_servers(pi: &mut Pi) -> Result<(), Fault> {
    let SlashCommands { commands } = pi.call(Command::GetCommands).await?;
    let mcp = commands.into_iter().find(|command| command.name == "mcp");
    // Without the built-in command, pi would send `/mcp` to the model as a prompt.
    if mcp.and_then(|mcp| mcp.source_info).is_none_or(|source| source.path != BUILT_IN_MCP) {
        let warning = "pi's built-in MCP support is turned off or replaced, so the tools of this \
                       session's MCP servers may be missing. See `pi config`.";
        pi.held.push_back(Event::Warning(warning.to_owned()));
        return Ok(());
    }
    // Wait for whichever returns first. `/mcp` returns when every server has connected or failed,
    // including the user's own. Our command cannot see a failure, but it does not wait for the
    // user's servers, and it has a deadline.
    let mut run = |command: &str| {
        pi.send(Command::Prompt(&Prompt { message: command.to_owned(), images: Vec::new() }))
    };
    let ids = [run("/mcp")?, run(AWAIT_TOOLS)?];
    pi.first_response(&ids).await.map(drop)
}
