//! Reads the files that a caller names.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use agentprism_engine::Script;

use crate::ServiceError;

pub enum ScriptInput {
    Text { name: String, text: String },
    File(PathBuf),
}

impl ScriptInput {
    pub(crate) fn read(self, most_bytes: usize) -> Result<Script, ServiceError> {
        match self {
            Self::Text { name, text } => Ok(Script { name, text }),
            Self::File(path) => {
                let name = path.display().to_string();
                let file = File::open(&path).map_err(|error| unreadable(&name, &error))?;
                Ok(Script { text: read_text(&name, file, most_bytes)?, name })
            }
        }
    }
}

/// Reads UTF-8 text, and stops as soon as it is past the limit.
pub fn read_text(name: &str, source: impl Read, most_bytes: usize) -> Result<String, ServiceError> {
    let mut bytes = Vec::new();
    let read = source.take((most_bytes as u64).saturating_add(1)).read_to_end(&mut bytes);
    if read.map_err(|error| unreadable(name, &error))? > most_bytes {
        let limit = agentprism_core::text::bytes(most_bytes);
        return Err(ServiceError::Input(format!("{name} is larger than the limit of {limit}")));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        ServiceError::Input(format!("{name}:{line}: this is not UTF-8. Save the file as UTF-8"))
    })
}

pub(crate) fn project_dir(path: &Path) -> Result<PathBuf, ServiceError> {
    let name = format!("the project folder {}", path.display());
    match path.canonicalize() {
        Ok(folder) if folder.is_dir() => Ok(folder),
        Ok(_) => Err(ServiceError::Input(format!("{name} is not a folder"))),
        Err(error) => Err(unreadable(&name, &error)),
    }
}

fn unreadable(name: &str, error: &std::io::Error) -> ServiceError {
    ServiceError::Input(format!("cannot read {name}: {error}"))
}
