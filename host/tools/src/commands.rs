//! Runs a command to its end, under the guard, and confined if the policy says so.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agentprism_core::agent::CallObserver;
use agentprism_core::approval::quoted;
use agentprism_core::config::{Config, Permissions};
use agentprism_process::confine::{self, Extras, Overseer, find_program};
use agentprism_process::{Guarded, Launch};
use agentprism_sandbox::tool::{Command, Fault, Output};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::{Caller, variables};

const TAIL_BYTES: usize = 1 << 20;

/// Checks a command and prepares its launch. The command must have at least one word, its program.
pub fn prepare(
    Command { words: command, stdin, env: added, .. }: &Command,
    cwd: PathBuf,
    caller: &Caller,
    config: &Config,
) -> Result<Launch, Fault> {
    if !cwd.is_dir() {
        return Err(Fault::Failed(format!("the cwd {} is not a folder", cwd.display())));
    }
    variables::check(added)?;
    let policy = &caller.policy;
    let permissions = policy
        .confines()
        .then(|| policy.command_permissions.clone().unwrap_or_else(Permissions::usual));
    let mut env = match &permissions {
        Some(permissions) => confine::visible(&config.environment, permissions).variables,
        None => config.environment.variables.clone(),
    };
    env.extend(added.iter().map(|(name, value)| (name.into(), value.into())));
    // A bare name is not looked for in the project, even if PATH has a relative entry.
    let base = if command[0].contains('/') { &cwd } else { Path::new("/") };
    let program =
        find_program(command[0].as_ref(), env.get(OsStr::new("PATH")), base).ok_or_else(|| {
            Fault::Failed(format!("`{}` was not found, or is not executable", command[0]))
        })?;
    let args = command[1..].iter().map(Into::into).collect();
    let input_bytes = Some(stdin.len() as u64);
    let mut launch = Launch { input_bytes, ..Launch::new(program, args, env, cwd) };
    if let Some(permissions) = &permissions {
        let confined = launch.confine(
            permissions,
            Extras { is_scripts: true, ..Extras::default() },
            (&caller.place, policy),
            config,
        );
        confined.map_err(|denial| Fault::Denied {
            subject: denial.subject,
            reason: denial.details.concat(),
        })?;
    }
    if caller.is_agent {
        launch.mark_as_agent();
    }
    Ok(launch)
}

pub async fn run(
    mut launch: Launch,
    input: &[u8],
    observer: Arc<dyn CallObserver>,
) -> io::Result<Output> {
    let name = quoted(launch.program.file_name().unwrap_or_default());
    let attendance = match Overseer::of(&mut launch, format!("the command {name}"))? {
        Some(overseer) => Some(overseer.attend(observer).await),
        None => None,
    };
    // Keep stdin open until the command ends, because the guard kills the command if it closes.
    let (mut process, mut pipes) = Guarded::spawn(&launch)?;
    // A failed write means that the guard has failed, and its own message will say why.
    let _ = pipes.stdin.write_all(input).await;
    let ((stdout, is_cut), (stderr, is_also_cut), status) =
        tokio::try_join!(tail(&mut pipes.stdout), tail(&mut pipes.stderr), process.wait())?;
    if let Some(attendance) = attendance {
        attendance.finish().await;
    }
    Ok(Output {
        exit_code: status.code().unwrap_or(-1),
        stdout,
        stderr,
        is_truncated: is_cut || is_also_cut,
    })
}

/// Reads a stream to its end. Returns the last `TAIL_BYTES`, and whether anything was cut off.
pub async fn tail(mut stream: impl AsyncRead + Unpin) -> io::Result<(Vec<u8>, bool)> {
    let (mut bytes, mut total) = (Vec::new(), 0);
    while let count @ 1.. = (&mut stream).take(TAIL_BYTES as u64).read_to_end(&mut bytes).await? {
        total += count;
        bytes.drain(..bytes.len().saturating_sub(TAIL_BYTES));
    }
    Ok((bytes, total > TAIL_BYTES))
}
