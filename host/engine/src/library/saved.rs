//! Finds a workflow by its name, or by a path that a script gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use agentprism_core::dialect::{OTHER_FOLDER, OWN_FOLDER, declared_name, declares_meta};
use agentprism_core::text::{near_miss, truncate};
use agentprism_core::{ErrorKind, WorkflowError, file, paths};

use agentprism_git::PathTest;

use super::{Library, built_in};
use crate::{Script, endings};

const MOST_NAME_BYTES: usize = 128;
const MOST_LISTED: usize = 20;
/// Scripts written for Claude Code look for this exact text in the error.
const NO_SUCH_PATH: &str = "Workflow script file not found";
const MOST_SEARCHED_BYTES: usize = 1 << 20;

/// The folders that a script's children and imports may come from.
#[derive(Clone)]
pub struct ScriptFolders {
    pub project: PathBuf,
    /// The folders of saved workflows, in the order that they are searched.
    pub saved: Vec<PathBuf>,
    /// The folders of each Claude Code plugin's workflows, by the plugin's name.
    pub plugins: BTreeMap<String, Vec<PathBuf>>,
    /// An error from reading plugins, which may explain why one is missing from `plugins`.
    pub plugin_problem: Option<String>,
    /// Whether the policy denies reading a file.
    pub is_hidden: PathTest,
}

pub enum Found {
    File(PathBuf),
    /// A script that has no file: a built-in one, or one that was given as text.
    Text(Script),
}

impl Found {
    /// Reads the script. A file's path is its name, and starts from `base` if it is relative.
    pub fn read(self, base: &Path, most_bytes: usize) -> Result<Script, file::Unreadable> {
        match self {
            Self::Text(script) => Ok(script),
            Self::File(path) => {
                let (name, path) = (path.display().to_string(), base.join(path));
                Ok(Script { name, text: file::read(&path, most_bytes)?, path: Some(path) })
            }
        }
    }
}

impl Library {
    /// `script` may be in a plugin, whose workflows can then be named too.
    pub fn script_folders(&self, script: Option<&Path>) -> ScriptFolders {
        let usual = self.levels().flat_map(|level| {
            [OWN_FOLDER, OTHER_FOLDER].map(|tool| level.join(tool).join("workflows"))
        });
        let plugins = self.plugins(script);
        let plugin_problem = plugins.iter().find_map(|it| Some(it.as_ref().err()?.0.clone()));
        let plugins = plugins.into_iter().flatten().rev();
        ScriptFolders {
            project: self.project.clone(),
            plugin_problem,
            is_hidden: self.is_hidden.clone(),
            saved: self.workflow_folders.iter().cloned().chain(usual).collect(),
            plugins: plugins.map(|plugin| (plugin.name, plugin.workflow_folders)).collect(),
        }
    }
}

/// A name, or a plugin's name and a name with `:` between them.
pub fn is_name(name: &str) -> bool {
    // Not `is_alphanumeric`, which refuses combining marks.
    let is_letter = |c: char| c.is_ascii_alphanumeric() || !(c.is_ascii() || c.is_control());
    let is_part = |part: &str| {
        part.starts_with(is_letter) && part.chars().all(|c| is_letter(c) || "._ -".contains(c))
    };
    name.splitn(2, ':').all(is_part) && name.len() <= MOST_NAME_BYTES && !name.contains("..")
}

impl ScriptFolders {
    /// A saved workflow comes before a built-in one.
    pub fn by_name(&self, name: &str) -> Result<Found, WorkflowError> {
        let shown = truncate(name, MOST_NAME_BYTES);
        if !is_name(name) {
            return Err(WorkflowError::invalid(format!(
                "\"{shown}\" is no saved workflow's name, which has up to {MOST_NAME_BYTES} bytes of letters, digits, \
                 spaces, `.`, `_` and `-`. A script starts with `export const meta`"
            )));
        }
        let saved = match name.split_once(':') {
            Some((plugin, name)) => self.plugins.get(plugin).and_then(|it| search(it, name)),
            None => search(&self.saved, name),
        };
        let found = match (saved, built_in::workflow(name)) {
            (Some(path), Some(script)) if is_helper(&path) => Some(Found::Text(script)),
            (Some(path), _) => Some(Found::File(path)),
            (None, script) => script.map(Found::Text),
        };
        found.ok_or_else(|| {
            let known = self.names();
            let meant = stem(name).filter(|stem| known.contains(*stem));
            let hint = match meant.or(near_miss(name, known.iter().map(String::as_str))) {
                _ if let Some(problem) =
                    self.plugin_problem.as_ref().filter(|_| name.contains(':')) =>
                {
                    format!("Its plugin may be missing for this reason: {problem}")
                }
                Some(meant) => format!("Did you mean \"{meant}\"?"),
                None => format!(
                    "There are: {}. `agentprism new NAME` starts another",
                    known.iter().take(MOST_LISTED).cloned().collect::<Vec<_>>().join(", ")
                ),
            };
            not_found(format!("there is no saved workflow \"{shown}\". {hint}"))
        })
    }

    /// Every name that `by_name` can find, including those of built-in workflows.
    pub fn names(&self) -> BTreeSet<String> {
        let of_plugins = self.plugins.iter().flat_map(|(plugin, folders)| {
            names_in(folders).map(move |name| format!("{plugin}:{name}"))
        });
        let all = names_in(&self.saved).chain(of_plugins).chain(built_in::names().map(Into::into));
        all.filter(|name| is_name(name)).collect()
    }

    /// Finds a workflow by path. A file outside the allowed folders gets the same error as a
    /// missing one, so that a script cannot learn what else is on the machine.
    pub fn by_path(&self, path: &Path) -> Result<PathBuf, WorkflowError> {
        let found = self.project.join(path).canonicalize().ok();
        found.filter(|file| file.is_file() && self.holds(file)).ok_or_else(|| {
            let shown = truncate(&path.to_string_lossy(), 512).into_owned();
            not_found(format!(
                "{NO_SUCH_PATH}: {shown} is not a file inside the project or a \
                 folder of saved workflows"
            ))
        })
    }

    /// `path` must have no symbolic links.
    pub fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.project) || is_in_any(&self.saved, path) || self.is_in_plugin(path)
    }

    /// `path` must have no symbolic links.
    pub fn is_in_plugin(&self, path: &Path) -> bool {
        self.plugins.values().any(|folders| is_in_any(folders, path))
    }

    /// Reads a script's child or import, unless the policy hides it. Its name is its path, relative
    /// to the project if it is inside.
    pub fn read_allowed(
        &self,
        mut found: Found,
        most_bytes: usize,
    ) -> Result<Script, file::Unreadable> {
        if let Found::File(path) = &mut found {
            if (self.is_hidden)(&paths::resolve(path)) {
                let problem = format!("the policy denies reading {}", path.display());
                return Err(file::Unreadable(problem));
            }
            if let Ok(inside) = path.strip_prefix(&self.project) {
                *path = inside.to_owned();
            }
        }
        found.read(&self.project, most_bytes)
    }
}

fn is_in_any(folders: &[PathBuf], path: &Path) -> bool {
    folders.iter().any(|folder| folder.canonicalize().is_ok_and(|root| path.starts_with(root)))
}

fn not_found(message: String) -> WorkflowError {
    WorkflowError::invalid(message).of_kind(ErrorKind::NoSuchWorkflow)
}

pub fn files_named(folders: &[PathBuf], name: &str) -> impl Iterator<Item = PathBuf> {
    let paths = folders.iter().flat_map(move |folder| {
        endings::OF_SAVED.iter().map(move |ending| folder.join(format!("{name}{ending}")))
    });
    paths.filter(|path| path.is_file())
}

/// The workflow whose file has that name, or else the first whose `meta` has it. A file of that name
/// with no `meta` is the last resort, so that running it says what it lacks.
fn search(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    let has_name = |path: &PathBuf| {
        file::read(path, MOST_SEARCHED_BYTES).is_ok_and(|text| declared_name(&text) == Some(name))
    };
    (files_named(folders, name).find(|path| !is_helper(path)))
        .or_else(|| scripts_in(folders).find(has_name))
        .or_else(|| files_named(folders, name).next())
}

/// Whether the file declares no `meta`. An unreadable file counts as a workflow, so that running it
/// reports the problem.
fn is_helper(path: &Path) -> bool {
    file::read(path, MOST_SEARCHED_BYTES).is_ok_and(|text| !declares_meta(&text))
}

fn names_in(folders: &[PathBuf]) -> impl Iterator<Item = String> {
    let workflows = scripts_in(folders).filter(|path| !is_helper(path));
    workflows.filter_map(|path| Some(stem(path.file_name()?.to_str()?)?.to_owned()))
}

fn scripts_in(folders: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let listings = folders.iter().filter_map(|folder| folder.read_dir().ok());
    let paths = listings.flat_map(|all| BTreeSet::from_iter(all.flatten().map(|it| it.path())));
    paths.filter(|path| path.to_str().and_then(stem).is_some() && path.is_file())
}

/// A script's file name without its ending. A file of declarations is no script.
pub fn stem(file: &str) -> Option<&str> {
    let stem = endings::OF_SAVED.iter().find_map(|ending| file.strip_suffix(ending.as_str()));
    stem.filter(|_| !file.ends_with(".d.ts"))
}
