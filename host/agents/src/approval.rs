//! Describes, for the user, the things that a script may ask of an agent only with their approval.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use agentprism_core::agent::{Prompt, Setup};
use agentprism_core::approval::{Terms, quoted, quoted_all};
use agentprism_core::config::{Config, Policy};
use agentprism_core::{WorkflowError, paths};
use agentprism_process::confine::find_program;
use agentprism_sandbox::backend::{Descriptor, HarmlessMeta};
use agentprism_sandbox::plugins::file_sha256;
use serde_json::{Map, Value};

use crate::backend::Backend;

pub struct Command {
    pub program: PathBuf,
    /// The hash of each project file that the command names, since an agent may rewrite such a
    /// file.
    pub pinned: Vec<(PathBuf, String)>,
    pub lines: Vec<String>,
}

/// Finds a command's program, and describes the command for approval. It will start in `folder`,
/// which is the project or one of its worktrees.
pub fn describe_command(
    command: &Path,
    args: &[String],
    env: &[(String, String)],
    project: &Path,
    folder: &Path,
    config: &Config,
) -> Result<Command, String> {
    let own_path = env.iter().rev().find(|(name, _)| name == "PATH").map(|(_, path)| path.into());
    let path: Option<OsString> = own_path.or(config.environment.get("PATH").map(Into::into));
    let program = find_program(command, path.as_ref(), project).ok_or_else(|| {
        format!("its command {} was not found, or is not executable", quoted(command))
    })?;
    let words = [program.as_os_str()].into_iter().chain(args.iter().map(AsRef::as_ref));
    let mut lines = vec![format!("command: {}", quoted_all(words.clone()))];
    let mut pinned = Vec::new();
    for (word, file) in words.map(|word| (word, folder.join(word))) {
        if file.is_file()
            && [project, folder].iter().any(|root| paths::resolve(&file).starts_with(root))
        {
            let hash = file_sha256(&file)?;
            lines.push(format!("SHA-256 of {}: {hash}", quoted(word)));
            pinned.push((file, hash));
        }
    }
    lines
        .extend(env.iter().map(|(name, value)| format!("set: {}={}", quoted(name), quoted(value))));
    Ok(Command { program, pinned, lines })
}

/// The terms to approve for `_meta` keys that the plugin does not list as harmless, if there are
/// any.
pub fn meta_terms(
    backend: &Backend,
    descriptor: &Descriptor,
    policy: &Policy,
    setup: &Setup,
    prompt: Option<&Prompt>,
) -> Result<Option<Terms>, WorkflowError> {
    let harmless = match &descriptor.harmless_meta {
        HarmlessMeta::Only(keys) => &keys[..],
        HarmlessMeta::All if policy.is_strict() => &[],
        HarmlessMeta::All => return Ok(None),
    };
    let session = privileged(&setup.meta, Some(&backend.config.session_meta), "", harmless);
    let turn = prompt.map(|prompt| privileged(&prompt.meta, None, "", harmless));
    let lines = (session.into_iter().map(|line| format!("meta: {line}")))
        .chain(turn.into_iter().flatten().map(|line| format!("promptMeta: {line}")));
    let lines: Vec<_> = lines.collect();
    let subject = format!("_meta for backend {}", quoted(&backend.name));
    (!lines.is_empty()).then(|| Terms::new(subject, lines)).transpose()
}

/// The terms to approve for config options that the plugin does not list as harmless, if there are
/// any. Only the strict profile asks for these.
pub fn option_terms(
    backend: &Backend,
    policy: &Policy,
    setup: &Setup,
) -> Result<Option<Terms>, WorkflowError> {
    let listed = backend.loaded_plugin().into_iter().flat_map(|it| &it.facts().harmless_options);
    let harmless: Vec<_> = listed.map(String::as_str).chain(["mode", "model"]).collect();
    let options = setup.config_options.iter().filter(|(id, _)| !harmless.contains(&id.as_str()));
    let lines =
        options.map(|(id, value)| format!("set: {} = {}", quoted(id), serde_json::json!(value)));
    let lines: Vec<_> = lines.filter(|_| policy.is_strict()).collect();
    let subject = format!("configOptions for backend {}", quoted(&backend.name));
    (!lines.is_empty()).then(|| Terms::new(subject, lines)).transpose()
}

/// Lists the entries of `meta` that need approval. A harmless key needs it too if it would replace
/// a value in `users`, the user's own configuration.
fn privileged(
    meta: &Map<String, Value>,
    users: Option<&Map<String, Value>>,
    prefix: &str,
    harmless: &[String],
) -> Vec<String> {
    let judge = |(key, value): (&String, &Value)| {
        let (path, users) = (format!("{prefix}{key}"), users.and_then(|users| users.get(key)));
        let inside = format!("{path}.");
        match value {
            _ if harmless.contains(&path) && users.is_none() => Vec::new(),
            Value::Object(inner) if harmless.iter().any(|known| known.starts_with(&inside)) => {
                privileged(inner, users.and_then(Value::as_object), &inside, harmless)
            }
            _ => vec![format!("{} = {value}", quoted(path))],
        }
    };
    meta.iter().flat_map(judge).collect()
}
