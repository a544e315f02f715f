//! Reads the files that a caller names.

use std::path::{Path, PathBuf};

use agentprism_core::file;
use agentprism_engine::{Library, Script, saved};

use serde::{Deserialize, Serialize};

use crate::ServiceError;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ScriptInput {
    Text {
        name: String,
        text: String,
    },
    File(PathBuf),
    Saved(String),
    /// A file if there is one, and else a saved name.
    FileOrSaved(PathBuf),
}

impl ScriptInput {
    /// A relative path is taken from `cwd`.
    pub(crate) fn read(
        self,
        cwd: &Path,
        library: &Library,
        most_bytes: usize,
    ) -> Result<Script, ServiceError> {
        let find = |name: &str| {
            saved::by_name(&library.saved_folders(), name).map_err(|error| error.message)
        };
        let path = match self {
            Self::Text { name, text } => return Ok(Script { name, text, path: None }),
            Self::File(path) => path,
            Self::Saved(name) => find(&name).map_err(ServiceError::Input)?,
            Self::FileOrSaved(path) => match path.to_str().filter(|name| saved::is_name(name)) {
                Some(name) if !cwd.join(&path).is_file() => find(name).map_err(|problem| {
                    ServiceError::Input(format!("there is no file {name}, and {problem}"))
                })?,
                _ => path,
            },
        };
        let (name, path) = (path.display().to_string(), cwd.join(path));
        Ok(Script { name, text: file::read(&path, most_bytes)?, path: Some(path) })
    }
}

pub(crate) fn project_dir(path: &Path) -> Result<PathBuf, ServiceError> {
    let name = format!("the project folder {}", path.display());
    match path.canonicalize() {
        Ok(folder) if folder.is_dir() => Ok(folder),
        Ok(_) => Err(ServiceError::Input(format!("{name} is not a folder"))),
        Err(error) => Err(ServiceError::Input(format!("cannot read {name}: {error}"))),
    }
}
