//! What the store keeps of a run's files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use agentprism_core::time::Timestamp;
use agentprism_store::{Reader, RunRecord, StoreError};
use serde::{Deserialize, Serialize};

use super::State;

const COMPRESSION_LEVEL: i32 = 1;

/// Paths inside the project are relative to it, so the project itself has the empty path.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub(super) folders: BTreeMap<PathBuf, State>,
    /// Whether the states were taken after the last live call. If not, the run is still going or
    /// was killed.
    pub(super) is_final: bool,
    /// The files whose changes are ignored: the script, its children, its args and the run's
    /// output.
    pub(super) own_files: BTreeSet<PathBuf>,
    /// The files that the script and its children import, which the user may edit between runs.
    #[serde(default)]
    pub(super) imports: BTreeSet<PathBuf>,
    /// The imports that a call has changed. Those count like any other file from then on.
    #[serde(default)]
    pub(super) edited_imports: BTreeSet<PathBuf>,
    /// The folders in which this attempt's live calls have changed files.
    pub(super) changed_folders: BTreeSet<PathBuf>,
    /// A live call of this attempt has made a commit or checked out another one.
    pub(super) has_moved_head: bool,
    /// Files were changed by the earlier attempt or run whose results this one may reuse.
    pub(super) earlier_changed_files: bool,
    /// The files have drifted since the earlier attempt's tools ran.
    pub(super) earlier_tools_are_stale: bool,
    /// The files drifted while this attempt was paused, so the next attempt must run its tools
    /// again.
    pub(super) own_tools_are_stale: bool,
}

impl Record {
    pub(super) fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("every path in a record is UTF-8");
        zstd::bulk::compress(&json, COMPRESSION_LEVEL).expect("compressing in memory cannot fail")
    }
}

/// What an earlier execution, of this run or of the one that it reuses, knew of the files.
#[derive(Default)]
pub struct Earlier {
    /// `None` for a run of store format 1.
    pub(super) record: Option<Record>,
    /// When the execution ended, if it ran in the same project folder.
    pub(super) ended_here_at: Option<Timestamp>,
    /// The names of its child workflows, which are paths for those that came from files.
    pub(super) children: Vec<PathBuf>,
}

impl Earlier {
    pub fn read(reader: &Reader, run: &RunRecord, project: &Path) -> Result<Self, StoreError> {
        let decode = |bytes: Vec<u8>| {
            let json = zstd::decode_all(&bytes[..]).ok();
            json.and_then(|json| serde_json::from_slice(&json).ok())
                .ok_or_else(|| reader.damaged(run, "its record of the files is unreadable".into()))
        };
        let ended_at = run.ended_at.map_or_else(|| reader.updated_at(run), Ok)?;
        Ok(Self {
            record: reader.files(run)?.map(decode).transpose()?,
            ended_here_at: (project == Path::new(&run.project_dir)).then_some(ended_at),
            children: reader.sources(run)?.iter().map(|child| project.join(&child.name)).collect(),
        })
    }

    /// Whether the run's own calls, or those whose results it took, changed files.
    pub fn changed_files(&self) -> bool {
        let did = |r: &Record| r.earlier_changed_files || !r.changed_folders.is_empty();
        self.record.as_ref().is_some_and(did)
    }
}
