//! Keeps a process from changing files, and leaves it all its other rights.

use std::path::{Path, PathBuf};

use agentprism_core::config::{Network, Protection};
use agentprism_core::paths;
use tokio::sync::OnceCell;

use super::repository::Layout;
use super::{Confinement, Place, survey};
use crate::Launch;

/// Every file is read-only for a sealed process, apart from these exceptions and a temporary folder
/// of its own. All paths are resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Seal {
    writable: Vec<PathBuf>,
    /// These stay read-only inside the writable folders.
    protected: Vec<PathBuf>,
}

impl Seal {
    /// `work` is what must not change: the folders that are worked in, and any settings. The
    /// repositories of `place` are added to them.
    pub fn new(writable: Vec<PathBuf>, mut work: Vec<PathBuf>, place: &Place) -> Self {
        work.extend(place.project.clone());
        work.extend(place.worktree.iter().flat_map(|tree| [&tree.path, &tree.git_dir]).cloned());
        let repository = place.project.as_deref().and_then(Layout::of).unwrap_or_default();
        let resolve = |paths: Vec<PathBuf>| paths.into_iter().map(|path| paths::resolve(&path));
        let mut work: Vec<_> = resolve(work).chain(repository.needed).collect();
        let writable: Vec<_> = resolve(writable).filter(|root| !work.contains(root)).collect();
        work.sort();
        let mut seal = Self { writable, protected: Vec::new() };
        for path in work {
            if seal.is_open(&path) && path.exists() {
                seal.protected.push(path);
            }
        }
        seal
    }

    /// Whether `path` is writable. The innermost writable or protected folder that holds it
    /// decides.
    fn is_open(&self, path: &Path) -> bool {
        let depth = |roots: &[PathBuf]| {
            roots.iter().filter(|root| path.starts_with(root)).map(|root| root.iter().count()).max()
        };
        depth(&self.writable) > depth(&self.protected)
    }

    /// Whether this system can seal a process. It is found out once.
    pub async fn is_possible() -> bool {
        static IS_POSSIBLE: OnceCell<bool> = OnceCell::const_new();
        let find =
            async || survey().await.is_ok_and(|lacks| !lacks.contains_key(&Protection::Mounts));
        *IS_POSSIBLE.get_or_init(find).await
    }
}

impl Launch {
    /// Applies the seal. A process that is also confined may write only where both allow.
    pub fn seal(&mut self, seal: &Seal) {
        let Seal { writable, protected } = seal;
        let confinement = self.confinement.get_or_insert_with(|| Confinement {
            write: writable.clone(),
            network: Network::Any,
            is_only_sealed: true,
            temporary: self.env.get(std::ffi::OsStr::new("TMPDIR")).map(PathBuf::from),
            ..Confinement::default()
        });
        let (kept, lost): (Vec<_>, _) =
            std::mem::take(&mut confinement.write).into_iter().partition(|path| seal.is_open(path));
        confinement.write = kept;
        confinement.read.extend(lost);
        let is_inside =
            |path: &&PathBuf| confinement.write.iter().any(|root| path.starts_with(root));
        confinement.protected = protected.iter().filter(is_inside).cloned().collect();
        confinement.may_lack.remove(&Protection::Mounts);
    }
}
