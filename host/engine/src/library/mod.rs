//! The files that scripts draw on by name: tiers, agent definitions and saved workflows.

pub mod built_in;
pub mod definitions;
mod front_matter;
pub(crate) mod plugins;
pub mod saved;
mod skills;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use agentprism_core::dialect::OWN_FOLDER;
use agentprism_core::file::{self, Unreadable};
use agentprism_core::text::without_bom;
use agentprism_git::PathTest;
use serde::Deserialize;
use serde::de::DeserializeOwned;

const MOST_JSON_BYTES: usize = 1 << 20;

/// The folders in which those files are looked for.
#[derive(Clone)]
pub struct Library {
    /// An absolute path with no symbolic links.
    pub project: PathBuf,
    pub home: PathBuf,
    /// These come before the usual folders of saved workflows.
    pub workflow_folders: Vec<PathBuf>,
    /// Whether the policy denies reading a file, which a script then cannot import or run.
    pub is_hidden: PathTest,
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
        Ok(read_json(&path)?.map(|File { tiers }| tiers).unwrap_or_default())
    }
}

/// Returns nothing if there is no such file.
fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Unreadable> {
    if is_absent(path) {
        return Ok(None);
    }
    let parsed = serde_json::from_str(without_bom(&file::read(path, MOST_JSON_BYTES)?));
    parsed.map(Some).map_err(|e| Unreadable(format!("{}:{}: {e}", path.display(), e.line())))
}

/// A broken link does not count as absent, so that reading it reports the fault.
fn is_absent(path: &Path) -> bool {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    path.symlink_metadata().is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
}
