//! Decides which program is a backend's agent.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use agentprism_core::config::{BackendConfig, Environment};
use agentprism_sandbox::backend::Descriptor;
use agentprism_sandbox::process::Launch;

/// Where a plugin's own command is found and started, so that a project's files cannot replace it.
const NEUTRAL_FOLDER: &str = "/";

pub fn resolve(
    name: &str,
    config: &BackendConfig,
    descriptor: &Descriptor,
    environment: &Environment,
) -> Result<Launch, String> {
    let pair = |key: &String, value: &String| (OsString::from(key), OsString::from(value));
    let mut env: BTreeMap<_, _> = descriptor.env.iter().map(|(k, v)| pair(k, v)).collect();
    env.extend(environment.variables.clone());
    env.extend(config.env.iter().map(|(k, v)| pair(k, v)));

    let find = |command: &Path, args: &[String], cwd: &Path| {
        let program = find_program(command, env.get(OsStr::new("PATH")), cwd)?;
        let args = args.iter().map(OsString::from).collect();
        Some(Launch { program, args, env: env.clone(), cwd: cwd.to_owned() })
    };
    let install =
        descriptor.install.as_ref().map(|command| format!(" Install it with `{command}`."));
    let install = install.unwrap_or_default();
    if let Some(command) = &config.command {
        return find(command, &config.args, &config.folder).ok_or_else(|| {
            let has_spaces = command.to_string_lossy().contains(' ');
            let hint = if has_spaces { " Its arguments must be given apart from it." } else { "" };
            let command = command.display();
            format!("its command `{command}` was not found, or is not executable.{hint}{install}")
        });
    }

    let neutral = Path::new(NEUTRAL_FOLDER);
    let mut found =
        descriptor.launch.iter().filter_map(|l| find(l.command.as_ref(), &l.args, neutral));
    found.next().ok_or_else(|| {
        let missing = match descriptor.launch.first() {
            Some(launch) => format!("`{}` is not on PATH.{install}", launch.command),
            None => "it has no command.".to_owned(),
        };
        format!(
            "{missing} To name its ACP program, set AGENTPRISM_{}_ACP_CMD, or `command` under \
             [backends.{name}] in ~/.agentprism/config.toml",
            name.to_uppercase().replace(['-', '.'], "_")
        )
    })
}

/// A relative entry of `PATH` is taken from `cwd`, never from the host's own folder.
fn find_program(command: &Path, path: Option<&OsString>, cwd: &Path) -> Option<PathBuf> {
    let folders = path.into_iter().flat_map(std::env::split_paths).map(|folder| cwd.join(folder));
    which::which_in(command, std::env::join_paths(folders).ok(), cwd).ok()
}
