//! The files that scripts draw on by name: tiers, agent definitions and saved workflows.

pub mod definitions;
mod front_matter;
pub mod saved;
mod skills;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agentprism_core::dialect::OWN_FOLDER;
use agentprism_core::file::{self, Unreadable};
use agentprism_core::text::without_bom;
use serde::Deserialize;

const MOST_TIERS_BYTES: usize = 1 << 20;

/// Where to look.
#[derive(Clone, Debug)]
pub struct Library {
    /// An absolute path with no symbolic links.
    pub project: PathBuf,
    pub home: PathBuf,
    /// These come before the usual folders of saved workflows.
    pub workflow_folders: Vec<PathBuf>,
}

impl Library {
    /// The project, each folder above it up to its repository's root, and the home folder.
    fn levels(&self) -> impl Iterator<Item = &Path> {
        agentprism_core::paths::up_to_repository(&self.project).chain([&*self.home])
    }

    pub(crate) fn tiers(&self) -> Result<BTreeMap<String, String>, Unreadable> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object such as {\"tiers\": {\"small\": \"backend/model\"}}")]
        struct File {
            tiers: BTreeMap<String, String>,
        }
        let path = self.home.join(OWN_FOLDER).join("workflows/model-tiers.json");
        if is_absent(&path) {
            return Ok(BTreeMap::new());
        }
        let parsed = serde_json::from_str(without_bom(&file::read(&path, MOST_TIERS_BYTES)?));
        let File { tiers } =
            parsed.map_err(|e| Unreadable(format!("{}:{}: {e}", path.display(), e.line())))?;
        Ok(tiers)
    }
}

/// A link that leads nowhere is there, and reading it says what is wrong.
fn is_absent(path: &Path) -> bool {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    path.symlink_metadata().is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
}
