//! Decides which program is a backend's agent.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use agentprism_core::config::{BackendConfig, Environment};
use agentprism_sandbox::backend::Descriptor;
use agentprism_sandbox::process::{Launch, helper_program};

/// Where a plugin's own command is found and started, so that a project's files cannot replace it.
const NEUTRAL_FOLDER: &str = "/";
const OWN_COMMAND: &str = "agentprism";

type Variables = BTreeMap<OsString, OsString>;

pub struct Found {
    pub launch: Launch,
    /// What messages call the program.
    pub name: String,
    /// It fetches the agent, which is not installed.
    pub downloads: bool,
}

pub fn find(
    backend: &str,
    config: &BackendConfig,
    descriptor: &Descriptor,
    environment: &Environment,
) -> Result<Found, String> {
    let env = variables(config, descriptor, environment);
    let on_path =
        |command: &Path, cwd: &Path| find_program(command, env.get(OsStr::new("PATH")), cwd);
    let found = |program: PathBuf, args: Vec<OsString>, cwd: &Path| Found {
        name: program.display().to_string(),
        launch: Launch { program, args, env: env.clone(), cwd: cwd.to_owned() },
        downloads: false,
    };
    let install =
        descriptor.install.as_ref().map(|command| format!(" Install it with `{command}`."));
    let install = install.unwrap_or_default();
    if let Some(command) = &config.command {
        let program = on_path(command, &config.folder).ok_or_else(|| {
            let has_spaces = command.to_string_lossy().contains(' ');
            let hint = if has_spaces { " Its arguments must be given apart from it." } else { "" };
            let command = command.display();
            format!("its command `{command}` was not found, or is not executable.{hint}{install}")
        })?;
        return Ok(found(
            program,
            config.args.iter().map(OsString::from).collect(),
            &config.folder,
        ));
    }

    let neutral = Path::new(NEUTRAL_FOLDER);
    let mut first_missing = None;
    for way in &descriptor.launch {
        let args = way.args.iter().map(|arg| expand(arg, environment));
        let Some(args) = args.collect::<Option<Vec<_>>>() else { continue };
        let locate = |command: &String| match command.as_str() {
            OWN_COMMAND => helper_program().ok(),
            _ => on_path(command.as_ref(), neutral),
        };
        let missing = way.requires.as_ref().filter(|required| locate(required).is_none());
        match locate(&way.command).filter(|_| missing.is_none()) {
            Some(program) => {
                let found = found(program, args, neutral);
                let name =
                    if way.command == OWN_COMMAND { way.command.clone() } else { found.name };
                return Ok(Found { name, downloads: way.downloads, ..found });
            }
            None => first_missing = first_missing.or(missing).or(Some(&way.command)),
        }
    }
    let missing = match first_missing {
        Some(command) => format!("`{command}` is not on PATH.{install}"),
        None => "it has no command.".to_owned(),
    };
    Err(format!(
        "{missing} To name its ACP program, set AGENTPRISM_{}_ACP_CMD, or `command` under \
         [backends.{backend}] in ~/.agentprism/config.toml",
        backend.to_uppercase().replace(['-', '.'], "_")
    ))
}

fn variables(
    config: &BackendConfig,
    descriptor: &Descriptor,
    environment: &Environment,
) -> Variables {
    let mut env = environment.variables.clone();
    for (name, template) in &descriptor.env {
        match expand(template, environment) {
            Some(value) if value == **template => drop(env.entry(name.into()).or_insert(value)),
            Some(value) => drop(env.insert(name.into(), value)),
            None => {}
        }
    }
    env.extend(config.env.iter().map(|(name, value)| (name.into(), value.into())));
    env
}

/// Returns nothing if the template names a variable that is not set.
fn expand(template: &str, environment: &Environment) -> Option<OsString> {
    let mut parts = template.split("${AGENTPRISM_");
    let mut expanded = OsString::from(parts.next()?);
    for part in parts {
        let (name, rest) = part.split_once('}')?;
        expanded.push(environment.get(&format!("AGENTPRISM_{name}"))?);
        expanded.push(rest);
    }
    Some(expanded)
}

/// A relative entry of `PATH` is taken from `cwd`, never from the host's own folder.
fn find_program(command: &Path, path: Option<&OsString>, cwd: &Path) -> Option<PathBuf> {
    let folders = path.into_iter().flat_map(std::env::split_paths).map(|folder| cwd.join(folder));
    which::which_in(command, std::env::join_paths(folders).ok(), cwd).ok()
}
