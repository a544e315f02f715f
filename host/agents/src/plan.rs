//! A plugin's plan for its agent's process: the arguments, variables and files that it adds.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use agentprism_core::{RunId, paths};
use agentprism_process::Launch;
use agentprism_process::confine::Seal;
use agentprism_sandbox::backend::{Facts, Process};

use crate::records::PRIVATE;

/// What sets a backend's processes apart. Sessions share a process only if theirs are equal.
#[derive(Clone, PartialEq)]
pub struct Restraint {
    pub process: Process,
    pub seal: Option<Seal>,
    /// The run within which the agents may start nested runs.
    pub run: Option<RunId>,
}

/// Fails if a plan changes more of the agent's process than its plugin's grant allows.
pub fn check(Process { args, env, files, .. }: &Process, facts: &Facts) -> Result<(), String> {
    if !args.is_empty() && !facts.adds_arguments {
        return Err("its plugin added arguments, which it was not granted".to_owned());
    }
    if let Some((name, _)) = env.iter().find(|(name, _)| !facts.variables.contains(name)) {
        return Err(format!("its plugin set {name:?}, which it was not granted"));
    }
    match files.iter().find(|(name, _)| Path::new(name).file_name() != Some(name.as_ref())) {
        Some((name, _)) => Err(format!("its plugin named a file {name:?}")),
        None => Ok(()),
    }
}

/// Adds a plan to a process that is about to start, and makes its private folder if it needs one.
pub fn apply(
    Process { args, env, files, .. }: &Process,
    launch: &mut Launch,
    temporary: &Path,
) -> io::Result<()> {
    let mut texts = args.iter().chain(env.iter().map(|(_, value)| value));
    if !files.is_empty() || texts.any(|text| text.contains(PRIVATE)) {
        let folder =
            paths::resolve(temporary).join(format!("agentprism-{}", uuid::Uuid::new_v4().simple()));
        DirBuilder::new().mode(0o700).create(&folder)?;
        files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
        launch.scratch = Some(folder);
    }
    let private = launch.scratch.clone().unwrap_or_default();
    let expand = |text: &String| OsString::from(text.replace(PRIVATE, &private.to_string_lossy()));
    launch.args.extend(args.iter().map(expand));
    launch.env.extend(env.iter().map(|(name, value)| (name.into(), expand(value))));
    Ok(())
}
