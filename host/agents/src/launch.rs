//! Decides which program is a backend's agent.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use agentprism_core::config::{BackendConfig, Environment};
use agentprism_core::paths;
use agentprism_process::confine::find_program;
use agentprism_process::{Launch, helper_program};
use agentprism_sandbox::backend::Descriptor;

/// Where a plugin's own command is found and started, so that a project's files cannot replace it.
const NEUTRAL_FOLDER: &str = "/";
const OWN_COMMAND: &str = "agentprism";

pub type Variables = BTreeMap<OsString, OsString>;

pub struct Found {
    pub launch: Launch,
    /// What messages call the program.
    pub name: String,
    /// The agent is not installed, so this command downloads it.
    pub downloads: bool,
    /// Another program that this command starts.
    pub requires: Option<PathBuf>,
}

impl Found {
    pub fn command_line(&self) -> String {
        let args = self.launch.args.iter().map(|arg| format!(" {}", arg.display()));
        [self.name.clone()].into_iter().chain(args).collect()
    }
}

pub struct Surroundings<'a> {
    pub inherited: &'a Environment,
    /// What a plugin's `${AGENTPRISM_…}` may read.
    pub for_templates: &'a Environment,
    pub may_download: bool,
}

pub fn find(
    backend: &str,
    config: &BackendConfig,
    descriptor: &Descriptor,
    surroundings: &Surroundings,
) -> Result<Found, String> {
    let env = variables(config, descriptor, surroundings);
    let on_path =
        |command: &Path, cwd: &Path| find_program(command, env.get(OsStr::new("PATH")), cwd);
    let found = |program: PathBuf, args: Vec<OsString>, cwd: &Path| Found {
        name: program.display().to_string(),
        launch: Launch::new(program, args, env.clone(), cwd.to_owned()),
        downloads: false,
        requires: None,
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
    for way in descriptor.launch.iter().filter(|way| surroundings.may_download || !way.downloads) {
        let args = way.args.iter().map(|arg| expand(arg, surroundings.for_templates));
        let Some(args) = args.collect::<Option<Vec<_>>>() else { continue };
        if way.command == OWN_COMMAND {
            helper_program().map_err(|error| error.to_string())?;
        }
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
                let requires = way.requires.as_ref().and_then(locate);
                return Ok(Found { name, downloads: way.downloads, requires, ..found });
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

pub fn variables(
    config: &BackendConfig,
    descriptor: &Descriptor,
    surroundings: &Surroundings,
) -> Variables {
    let mut env = surroundings.inherited.variables.clone();
    for (name, template) in &descriptor.env {
        match expand(template, surroundings.for_templates) {
            Some(value) if value == **template => drop(env.entry(name.into()).or_insert(value)),
            Some(value) => drop(env.insert(name.into(), value)),
            None => {}
        }
    }
    env.extend(config.env.iter().map(|(name, value)| (name.into(), value.into())));
    env
}

/// Resolves a path that a plugin declares, which starts with `/`, `~` or `$NAME`.
pub fn locate(path: &str, variables: &Variables, home: &Path) -> Option<PathBuf> {
    let located = match path.strip_prefix('$') {
        Some(rest) => {
            let (name, rest) = rest.split_once('/').unwrap_or((rest, ""));
            let start = variables.get(OsStr::new(name)).filter(|start| !start.is_empty())?;
            Path::new(start).join(rest)
        }
        None => paths::expand(path, Path::new(""), home),
    };
    Some(located).filter(|path| path.is_absolute())
}

/// Fills in a template from a plugin's command or variables. Only environment variables whose names
/// start with `AGENTPRISM_` are substituted.
fn expand(template: &str, environment: &Environment) -> Option<OsString> {
    fill(template, "AGENTPRISM_", |name| environment.get(name))
}

/// Replaces each `${NAME}` whose name starts with `prefix`. Returns nothing if one of those is not set.
pub fn fill<'a>(
    template: &str,
    prefix: &str,
    variable: impl Fn(&str) -> Option<&'a OsStr>,
) -> Option<OsString> {
    let opening = format!("${{{prefix}");
    let mut parts = template.split(&opening);
    let mut filled = OsString::from(parts.next()?);
    for part in parts {
        let (name, rest) = part.split_once('}')?;
        filled.push(variable(&format!("{prefix}{name}"))?);
        filled.push(rest);
    }
    Some(filled)
}
