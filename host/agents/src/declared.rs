//! The backends that a script declares in `meta.backends`. Reading them starts and loads nothing.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use agentprism_core::approval::{Terms, quoted};
use agentprism_core::config::{BackendConfig, Permissions, normalise};
use agentprism_core::{WorkflowError, paths};
use agentprism_process::confine::{self, Place};
use agentprism_sandbox::builtin;
use agentprism_sandbox::plugins::Origin;
use serde_json::{Value, json};

use crate::approval::{Command, describe_command};
use crate::backend::{Backend, Program};
use crate::registry::Registry;

pub struct Declared {
    pub backend: Arc<Backend>,
    /// What the user must approve. An error means that the declaration cannot be approved as it is.
    pub terms: Result<Terms, WorkflowError>,
}

/// Reads the declared backends, skipping any whose name the host already has.
pub fn read(
    meta: &Value,
    project: &Path,
    registry: &Registry,
) -> Result<BTreeMap<String, Declared>, WorkflowError> {
    let Some(given) = meta.get("backends").filter(|given| !given.is_null()) else {
        return Ok(BTreeMap::new());
    };
    let invalid = |problem: String| WorkflowError::invalid(format!("meta.backends: {problem}"));
    let given =
        serde_path_to_error::deserialize(given).map_err(|error| invalid(error.to_string()))?;
    let mut all = normalise(given, project, &registry.shared.config.home).map_err(invalid)?;
    let hosts = registry.names();
    all.retain(|name, _| !hosts.contains(name));

    let declare = |(name, mut config): (String, BackendConfig)| {
        if config.command.is_none() {
            return Err(invalid(format!("backend \"{name}\" has no `command`")));
        }
        let origin = origin(&config, project, registry);
        let terms = terms(&name, &mut config, &origin, project, registry);
        let backend = Backend::new(&name, config, origin, Program::Declared, &registry.shared);
        Ok((name, Declared { backend, terms }))
    };
    all.into_iter().map(declare).collect()
}

fn origin(config: &BackendConfig, project: &Path, registry: &Registry) -> Result<Origin, String> {
    match config.plugin.as_deref() {
        None => Ok(Origin::Builtin(&builtin::GENERIC)),
        Some(file) if file.ends_with(".wasm") => match paths::resolve(&project.join(file)) {
            path if path.starts_with(project) => Origin::file(path),
            _ => Err(format!("its plugin {} is outside the project", quoted(file))),
        },
        Some(name) => registry.plugin(name),
    }
}

/// The terms to approve for a declared backend. This also pins the command in `config` to the
/// program and the files that the terms show.
fn terms(
    name: &str,
    config: &mut BackendConfig,
    origin: &Result<Origin, String>,
    project: &Path,
    registry: &Registry,
) -> Result<Terms, WorkflowError> {
    let host = &registry.shared.config;
    let subject = format!("backend {}", quoted(name));
    let invalid =
        |problem: &String| WorkflowError::invalid(format!("meta.backends: {subject}: {problem}"));
    let env: Vec<_> = config.env.clone().into_iter().collect();
    let command = config.command.clone().unwrap_or_default();
    let Command { program, pinned, lines: mut details } =
        describe_command(&command, &config.args, &env, project, project, host)
            .map_err(|p| invalid(&p))?;
    (config.command, config.pinned) = (Some(program), pinned);
    details.extend(match origin.as_ref().map_err(invalid)? {
        Origin::Builtin(_) => {
            config.plugin.as_ref().map(|name| format!("plugin: {}", quoted(name)))
        }
        other => {
            let name = quoted(config.plugin.as_deref().unwrap_or_default());
            Some(format!("plugin: {name} (SHA-256 {})", other.sha256()))
        }
    });
    if !config.session_meta.is_empty() {
        details.push(format!("sessionMeta: {}", json!(config.session_meta)));
    }
    let permissions = config.permissions.clone().unwrap_or_else(Permissions::usual);
    let reach = confine::describe(&permissions, &Place::of(project), host);
    details.extend(reach.map_err(|denial| denial.error())?);
    Terms::new(subject, details)
}
