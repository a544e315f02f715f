//! The paths that stay closed inside the folders that were granted.

use std::path::{Path, PathBuf};

use agentprism_core::config::{Config, PathPattern, PlacedPattern, Policy};
use agentprism_core::paths;
use serde::{Deserialize, Serialize};

use super::Place;
use super::repository::{Committed, Layout};

/// A `.env` file with such an ending holds no values.
const SAMPLES: [&str; 4] = [".dist", ".example", ".sample", ".template"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Denials {
    pub read: Vec<PathPattern>,
    pub write: Vec<PathPattern>,
    pub hides_secrets: bool,
    /// Where relative patterns start: the project, and the same folder in a worktree.
    projects: Vec<PathBuf>,
    /// The whole of the checkouts that hold those.
    pub checkouts: Vec<PathBuf>,
    home: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Denied {
    Writing,
    /// What cannot be read cannot be written either.
    Reading,
}

pub(super) struct Judge {
    patterns: Vec<(PlacedPattern, Denied)>,
    /// The checkouts whose `.env` files are hidden.
    checkouts: Vec<PathBuf>,
}

impl Denials {
    pub fn new(policy: &Policy, place: &Place, repository: &Layout, config: &Config) -> Self {
        let distinct = |all: [Option<PathBuf>; 2]| {
            let mut all = Vec::from_iter(all.iter().flatten().map(|path| paths::resolve(path)));
            all.dedup();
            all
        };
        let checkout = repository.needed.first().cloned();
        // A repository of dotfiles holds the whole home folder.
        let checkout = checkout.filter(|top| !config.home.starts_with(top));
        let worktree = place.own_worktree().map(|tree| tree.path.clone());
        Self {
            read: policy.deny_read.clone(),
            write: policy.deny_write.clone(),
            hides_secrets: policy.hides_secrets(),
            projects: distinct([place.project.clone(), place.folder()]),
            checkouts: distinct([checkout.or(place.project.clone()), worktree]),
            home: config.home.clone(),
        }
    }

    pub fn judge(&self) -> Judge {
        let starts =
            if self.projects.is_empty() { vec![self.home.clone()] } else { self.projects.clone() };
        let all = [(&self.read, Denied::Reading), (&self.write, Denied::Writing)];
        let mut patterns = Vec::new();
        for (given, denied) in all {
            for project in &starts {
                let placed = given.iter().filter_map(|pattern| pattern.place(project, &self.home));
                patterns.extend(placed.map(|pattern| (pattern, denied)));
            }
        }
        let checkouts = self.checkouts.iter().filter(|_| self.hides_secrets);
        Judge { patterns, checkouts: checkouts.cloned().collect() }
    }
}

impl Judge {
    /// Each folder in which something may be denied, and how far down.
    pub fn starts(&self) -> impl Iterator<Item = (&Path, usize)> {
        let of_patterns =
            self.patterns.iter().map(|(pattern, _)| (&*pattern.start, pattern.depth()));
        of_patterns.chain(self.checkouts.iter().map(|top| (&**top, usize::MAX)))
    }

    /// What is denied of the path itself, without regard to the folders above it.
    pub fn of_entry(&self, path: &Path) -> Option<Denied> {
        let matching = self.patterns.iter().filter(|(pattern, _)| pattern.matches(path));
        matching.map(|(_, denied)| *denied).chain(self.of_env_file(path)).max()
    }

    pub fn of(&self, path: &Path) -> Option<Denied> {
        path.ancestors().filter_map(|above| self.of_entry(above)).max()
    }

    /// A committed `.env` file stays readable, since Git could show its contents anyway.
    fn of_env_file(&self, path: &Path) -> Option<Denied> {
        // On macOS, writing `.ENV` makes the file that programs then read as `.env`.
        let name = path.file_name()?.to_str()?.to_ascii_lowercase();
        let is_sample = SAMPLES.iter().any(|ending| name.ends_with(ending));
        if !(name == ".env" || name.starts_with(".env.")) || is_sample || path.is_dir() {
            return None;
        }
        let top = self.checkouts.iter().rfind(|top| path.starts_with(top))?;
        Some(if Committed::find(top, path).is_some() { Denied::Writing } else { Denied::Reading })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_env_file_is_hidden_in_any_case() {
        let judge = Judge { patterns: Vec::new(), checkouts: vec!["/no/project".into()] };
        let of = |name| judge.of(&Path::new("/no/project").join(name));
        assert_eq!([of(".env"), of(".ENV"), of(".Env.local")], [Some(Denied::Reading); 3]);
        assert_eq!(of(".ENV.Example"), None);
    }
}
