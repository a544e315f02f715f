//! Reads the files that a caller names.

use std::path::{Path, PathBuf};

use agentprism_core::task::blocking;
use agentprism_engine::saved::{self, Found};
use agentprism_engine::{Library, Script};
use serde::{Deserialize, Serialize};

use crate::{Service, ServiceError};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ScriptInput {
    Text {
        name: String,
        text: String,
    },
    File(PathBuf),
    Saved(String),
    /// The file at this path if it exists, or else the saved workflow of this name.
    FileOrSaved(PathBuf),
}

impl Service {
    /// Relative paths are taken from the current folder.
    pub(crate) async fn library(
        &self,
        project: &Path,
        workflow_folders: &[PathBuf],
    ) -> Result<Library, ServiceError> {
        let cwd = &self.config.environment.cwd;
        let project = self.project(project)?;
        Ok(Library {
            is_hidden: self.hidden_files(&self.policy(&project).await?, &project),
            project,
            home: self.config.home.clone(),
            workflow_folders: workflow_folders.iter().map(|folder| cwd.join(folder)).collect(),
        })
    }

    pub(crate) async fn read_script(
        &self,
        input: ScriptInput,
        library: &Library,
    ) -> Result<Script, ServiceError> {
        let (cwd, library) = (self.config.environment.cwd.clone(), library.clone());
        let most_bytes = self.config.limits.script_bytes.get();
        blocking(move || {
            input.find(&cwd, &library)?.read(&cwd, most_bytes).map_err(ServiceError::from)
        })
        .await
    }
}

impl ScriptInput {
    fn find(self, cwd: &Path, library: &Library) -> Result<Found, ServiceError> {
        let find = |name: &str| library.script_folders(None).by_name(name).map_err(|it| it.message);
        Ok(match self {
            Self::Text { name, text } => Found::Text(Script { name, text, path: None }),
            Self::File(path) => Found::File(path),
            Self::Saved(name) => find(&name).map_err(ServiceError::Input)?,
            Self::FileOrSaved(path) => match path.to_str().filter(|name| saved::is_name(name)) {
                Some(name) if !cwd.join(&path).is_file() => find(name).map_err(|problem| {
                    ServiceError::Input(format!("there is no file {name}, and {problem}"))
                })?,
                _ => Found::File(path),
            },
        })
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
