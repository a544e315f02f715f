//! The `[worktrees]` table.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Environment;
use crate::paths;

#[derive(Clone, Debug)]
pub struct WorktreesConfig {
    /// The folder in which new worktrees are made.
    pub folder: PathBuf,
    /// The setup command for worktrees whose script gives none.
    pub setup: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WorktreesTable {
    folder: Option<String>,
    setup: Vec<String>,
}

impl WorktreesTable {
    pub(super) fn resolve(
        self,
        environment: &Environment,
        home: &Path,
    ) -> Result<WorktreesConfig, String> {
        let folder = match self.folder {
            Some(given) => paths::expand(&given, Path::new(""), home),
            None => {
                // The XDG specification says to ignore a relative path.
                let data = environment.absolute_path("XDG_DATA_HOME").ok().flatten();
                data.unwrap_or_else(|| home.join(".local/share")).join("agentprism/worktrees")
            }
        };
        if folder.is_relative() {
            return Err(format!("worktrees.folder: {folder:?} must start with / or ~/"));
        }
        Ok(WorktreesConfig { folder, setup: self.setup })
    }
}
