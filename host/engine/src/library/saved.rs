//! Finds a workflow by its saved name, or by a path that a script gives.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use agentprism_core::dialect::{OTHER_FOLDER, OWN_FOLDER, declared_name};
use agentprism_core::text::{near_miss, truncate};
use agentprism_core::{ErrorKind, WorkflowError, file};

use super::Library;

const ENDINGS: [&str; 4] = [".workflow.js", ".workflow.mjs", ".js", ".mjs"];
const MOST_NAME_BYTES: usize = 128;
const MOST_LISTED: usize = 20;
/// Scripts of the other dialect look for these words.
const NO_SUCH_PATH: &str = "Workflow script file not found";
const MOST_SEARCHED_BYTES: usize = 1 << 20;

impl Library {
    /// In the order that they are searched.
    pub fn saved_folders(&self) -> Vec<PathBuf> {
        let usual = self.levels().flat_map(|level| {
            [OWN_FOLDER, OTHER_FOLDER].map(|tool| level.join(tool).join("workflows"))
        });
        self.workflow_folders.iter().cloned().chain(usual).collect()
    }
}

pub fn is_name(name: &str) -> bool {
    // Not `is_alphanumeric`, which refuses combining marks.
    let is_letter = |c: char| c.is_ascii_alphanumeric() || !(c.is_ascii() || c.is_control());
    name.starts_with(is_letter)
        && name.chars().all(|c| is_letter(c) || "._ -".contains(c))
        && name.len() <= MOST_NAME_BYTES
        && !name.contains("..")
}

pub fn by_name(folders: &[PathBuf], name: &str) -> Result<PathBuf, WorkflowError> {
    let shown = truncate(name, MOST_NAME_BYTES);
    if !is_name(name) {
        return Err(WorkflowError::invalid(format!(
            "\"{shown}\" is no saved workflow's name, which has up to {MOST_NAME_BYTES} bytes of letters, digits, \
             spaces, `.`, `_` and `-`. A script starts with `export const meta`"
        )));
    }
    let mut paths = folders
        .iter()
        .flat_map(|folder| ENDINGS.map(|ending| folder.join(format!("{name}{ending}"))));
    paths.find(|path| path.is_file()).or_else(|| by_meta(folders, name)).ok_or_else(|| {
        let known = names(folders);
        let meant = stem(name).filter(|stem| known.contains(*stem));
        let hint = match meant.or(near_miss(name, known.iter().map(String::as_str))) {
            Some(meant) => format!("Did you mean \"{meant}\"?"),
            None if known.is_empty() => format!("Save one as {OWN_FOLDER}/workflows/NAME.js"),
            None => format!(
                "There are: {}",
                known.iter().take(MOST_LISTED).cloned().collect::<Vec<_>>().join(", ")
            ),
        };
        not_found(format!("there is no saved workflow \"{shown}\". {hint}"))
    })
}

fn not_found(message: String) -> WorkflowError {
    WorkflowError::invalid(message).of_kind(ErrorKind::NoSuchWorkflow)
}

fn by_meta(folders: &[PathBuf], name: &str) -> Option<PathBuf> {
    let mut paths = folders
        .iter()
        .filter_map(|folder| folder.read_dir().ok())
        .flat_map(|entries| entries.flatten().map(|entry| entry.path()).collect::<BTreeSet<_>>());
    paths.find(|path| {
        let text = || file::read(path, MOST_SEARCHED_BYTES);
        path.to_str().and_then(stem).is_some()
            && path.is_file()
            && text().is_ok_and(|text| declared_name(&text) == Some(name))
    })
}

pub fn names(folders: &[PathBuf]) -> BTreeSet<String> {
    let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let names = entries.filter_map(|entry| Some(stem(entry.file_name().to_str()?)?.to_owned()));
    names.filter(|name| is_name(name)).collect()
}

fn stem(file: &str) -> Option<&str> {
    ENDINGS.iter().find_map(|ending| file.strip_suffix(ending))
}

/// One message serves a file that is outside and one that is missing, so that a script cannot
/// learn what else is on the machine.
pub fn by_path(project: &Path, folders: &[PathBuf], path: &Path) -> Result<PathBuf, WorkflowError> {
    let roots = || {
        folders.iter().filter_map(|folder| folder.canonicalize().ok()).chain([project.to_owned()])
    };
    let found = project.join(path).canonicalize().ok();
    found.filter(|file| file.is_file() && roots().any(|root| file.starts_with(root))).ok_or_else(
        || {
            let shown = truncate(&path.to_string_lossy(), 512).into_owned();
            not_found(format!(
                "{NO_SUCH_PATH}: {shown} is not a file inside the project or a \
                 folder of saved workflows"
            ))
        },
    )
}
