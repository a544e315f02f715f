//! The backends that a user names: in the file, in `AGENTPRISM_BACKENDS`, or by overriding a command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{ConfigError, Environment, Permissions};

pub(super) const REGISTRY: &str = "AGENTPRISM_BACKENDS";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BackendConfig {
    /// The plugin that drives the backend. The default is the plugin of the same name, or else
    /// `generic`.
    pub plugin: Option<String>,
    /// By default, the program that the plugin names.
    pub command: Option<PathBuf>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    #[serde(alias = "sessionMeta")]
    pub session_meta: Map<String, Value>,
    /// `false` declines the injected tool for structured answers.
    #[serde(alias = "structuredOutputTool")]
    pub structured_output_tool: Option<bool>,
    pub confine: bool,
    /// What the agent's process may do. Setting this turns confinement on.
    pub permissions: Option<Permissions>,
    /// The folder that `command` starts in, and that its relative paths are resolved from.
    #[serde(skip)]
    pub folder: PathBuf,
    /// Files that must still have these SHA-256 hashes when the command starts.
    #[serde(skip)]
    pub pinned: Vec<(PathBuf, String)>,
}

pub type Backends = BTreeMap<String, BackendConfig>;

fn is_backend_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub fn normalise(given: Backends, folder: &Path, home: &Path) -> Result<Backends, String> {
    let mut backends = Backends::new();
    for (name, mut backend) in given {
        if !is_backend_name(&name) {
            let rule = "starts with a letter, and holds only letters, digits, `.`, `_` and `-`";
            return Err(format!("\"{name}\" cannot name a backend. A name {rule}"));
        }
        if backend.command.as_ref().is_some_and(|command| command.as_os_str().is_empty()) {
            return Err(format!("backend \"{name}\" has a blank `command`"));
        }
        if backend.command.is_none() && !backend.args.is_empty() {
            return Err(format!("backend \"{name}\" has `args` but no `command`"));
        }
        backend.command = backend.command.map(|command| expand_home(command, home));
        backend.folder = folder.to_owned();
        if backends.insert(name.to_lowercase(), backend).is_some() {
            return Err(format!("backend \"{name}\" is named twice. Names ignore case"));
        }
    }
    Ok(backends)
}

fn expand_home(command: PathBuf, home: &Path) -> PathBuf {
    command.strip_prefix("~").map(|rest| home.join(rest)).unwrap_or(command)
}

pub(super) fn apply_environment(
    backends: &mut Backends,
    env: &Environment,
    home: &Path,
) -> Result<(), ConfigError> {
    if let Some(json) = env.text(REGISTRY)? {
        let given = serde_json::from_str(json).map_err(|e| ConfigError::variable(REGISTRY, e))?;
        let given = normalise(given, &env.cwd, home);
        backends.extend(given.map_err(|problem| ConfigError::variable(REGISTRY, problem))?);
    }
    for variable in env.variables.keys().filter_map(|variable| variable.to_str()) {
        let name = variable.strip_prefix("AGENTPRISM_").and_then(|v| v.strip_suffix("_ACP_CMD"));
        let Some(name) = name.filter(|name| is_backend_name(name)) else { continue };
        let Some(command) = env.text(variable)? else { continue };
        let args = env.text(&format!("AGENTPRISM_{name}_ACP_ARGS"))?.unwrap_or_default();
        // A variable's name cannot hold the `-` or `.` that a backend's can.
        let name = name.to_lowercase();
        let known = backends.keys().find(|known| known.replace(['-', '.'], "_") == name).cloned();
        let backend = backends.entry(known.unwrap_or(name)).or_default();
        backend.command = Some(expand_home(command.into(), home));
        backend.args = args.split_whitespace().map(str::to_owned).collect();
        backend.folder.clone_from(&env.cwd);
    }
    Ok(())
}
