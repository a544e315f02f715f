//! Undoes the writes that no mount could stop.
//!
//! A mount needs something to cover, so a process can make a protected file that was missing. A mount
//! is also lost when its file is replaced from outside. Nothing tells the process's writes from the
//! user's then, so no file is deleted: each is moved to where the user can get it back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use agentprism_core::approval::quoted;
use agentprism_core::paths;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};
use walkdir::WalkDir;

use super::overseer::Report;
use super::repository::Committed;
use super::{Confinement, covers};

/// The most memory for the copies of protected files, from which replaced ones are restored.
const MOST_COPIED_BYTES: u64 = 4 << 20;

/// A file's inode and time of creation, which tell it from one that took its place.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity(u64, Option<SystemTime>);

impl Identity {
    pub fn of(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().map(|found| Self(found.ino(), found.created().ok()))
    }
}

pub struct Sweeper {
    confinement: Confinement,
    started: SystemTime,
    known: BTreeMap<PathBuf, Known>,
}

struct Known {
    identity: Option<Identity>,
    contents: Option<Contents>,
}

struct Contents(Vec<u8>, fs::Permissions);

impl Contents {
    fn are_in(&self, file: &Path) -> bool {
        let is_as_long =
            |found: fs::Metadata| found.is_file() && found.len() == self.0.len() as u64;
        file.symlink_metadata().is_ok_and(is_as_long)
            && fs::read(file).is_ok_and(|now| now == self.0)
    }
}

impl Sweeper {
    pub fn new(confinement: Confinement, covered: impl Iterator<Item = PathBuf>) -> Self {
        // The times of files come from a coarser clock.
        let started = SystemTime::now() - Duration::from_secs(1);
        let mut sweeper = Self { confinement, started, known: BTreeMap::new() };
        sweeper.remember(covered.collect());
        sweeper
    }

    /// The file was replaced from outside, and covered again before the process could touch it.
    pub fn accept(&mut self, path: PathBuf, identity: Identity) {
        self.known.entry(path).and_modify(|known| known.identity = Some(identity));
    }

    pub fn has_replaced_files(&self) -> bool {
        self.known
            .iter()
            .any(|(path, known)| Identity::of(path).is_some_and(|now| Some(now) != known.identity))
    }

    pub fn sweep(&mut self) -> Vec<Report> {
        let (confinement, judge) = (&self.confinement, self.confinement.denials.judge());
        let checkouts = &confinement.denials.checkouts;
        let is_anothers = |path: &Path| {
            let (all, own) = (&confinement.worktrees, confinement.project.as_deref());
            path.starts_with(all)
                && !own.is_some_and(|own| own.starts_with(all) && path.starts_with(own))
        };
        // Outside the project, such names come with the packages that a tool downloads to its cache.
        let is_watched = |path: &PathBuf| {
            (checkouts.iter().any(|top| path.starts_with(top)) || judge.of(path).is_some())
                && confinement.is_writable(path)
                && !is_anothers(path)
        };
        // A new link is set aside by itself. What it leads to may be all of the project.
        let found = covers::find_without_targets(confinement).into_keys().filter(is_watched);
        let paths = BTreeSet::from_iter(found.chain(self.known.keys().cloned()));
        let (mut reports, mut kept, mut aside) = (Vec::new(), Vec::new(), None);
        for path in paths {
            let (known, now) = (self.known.get(&path), Identity::of(&path));
            if now.is_none() {
                continue;
            }
            let is_in_covered_folder = kept.iter().any(|folder| path.starts_with(folder));
            if is_in_covered_folder || known.is_some_and(|known| known.identity == now) {
                kept.push(path);
                continue;
            }
            let earlier = known.and_then(|known| known.contents.as_ref());
            let earlier = earlier.filter(|contents| !self.was_set_aside(&path, contents));
            let entries = WalkDir::new(&path).follow_root_links(false).into_iter();
            // A new repository is ordinary work, as of `cargo new`.
            let entries = entries.filter_entry(|entry| entry.file_name() != ".git").flatten();
            for file in entries.map(|entry| entry.into_path()) {
                if self.is_planted(&file, earlier) {
                    let earlier = earlier.filter(|_| file == path);
                    let moved = self.set_aside(&file, earlier, &mut aside);
                    reports.extend(
                        describe(moved, earlier.is_some())
                            .map(|outcome| Report::Written { path: file, outcome }),
                    );
                }
            }
            // Only a restored file is remembered. Any other has no mount, so the next sweep checks
            // it again.
            kept.extend(earlier.is_some().then_some(path));
        }
        self.remember(kept);
        reports
    }

    /// Whether the process may have written this file. An empty file is a placeholder, and a
    /// committed one came with a change of branch.
    fn is_planted(&self, file: &Path, earlier: Option<&Contents>) -> bool {
        let Ok(found) = file.symlink_metadata() else { return false };
        let mut checkouts = self.confinement.denials.checkouts.iter();
        let top = checkouts.rfind(|top| file.starts_with(top));
        (found.is_file() || found.is_symlink())
            && earlier.map_or(found.len() > 0, |contents| !contents.are_in(file))
            && !top.is_some_and(|top| Committed::find(top, file).is_some_and(|it| it.is_in(file)))
    }

    /// Whether another guard has recently set these contents aside. This guard may have started
    /// after that one's process planted the file, and so have taken it for the user's.
    fn was_set_aside(&self, path: &Path, contents: &Contents) -> bool {
        let is_recent = |folder: &fs::DirEntry| {
            folder.metadata().and_then(|it| it.modified()).is_ok_and(|time| time >= self.started)
        };
        let folders = fs::read_dir(&self.confinement.set_aside).into_iter().flatten().flatten();
        folders
            .filter(is_recent)
            .any(|folder| contents.are_in(&paths::rebase(path, "/", folder.path())))
    }

    fn remember(&mut self, paths: Vec<PathBuf>) {
        let mut room = MOST_COPIED_BYTES;
        let mut copy = |path: &Path| {
            let found = path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
            room = room.checked_sub(found.len())?;
            Some(Contents(fs::read(path).ok()?, found.permissions()))
        };
        let paths = paths.into_iter().filter(|path| self.confinement.is_writable(path));
        let known = |path: PathBuf| {
            let known = Known { identity: Identity::of(&path), contents: copy(&path) };
            (path, known)
        };
        self.known = paths.map(known).collect();
    }

    /// Moves the file to its full path below `folder`, restores its `earlier` contents, and returns
    /// where it went. `folder` is made on first use.
    fn set_aside(
        &self,
        file: &Path,
        earlier: Option<&Contents>,
        folder: &mut Option<PathBuf>,
    ) -> io::Result<PathBuf> {
        let (all, name) = (&self.confinement.set_aside, file.file_name().unwrap_or_default());
        let make = |folder: &Path| DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let folder = match folder {
            Some(folder) => folder,
            None => {
                folder.insert(make(all).and_then(|()| TempDir::with_prefix_in("", all))?.keep())
            }
        };
        let copy = paths::rebase(file, "/", folder);
        copy.parent().map(make).transpose()?;
        // The process could have put a link on the way, or have made the folder read-only.
        let (_held, parent) = super::os::hold_folder(file.parent().unwrap_or(file))?;
        let (file, mode) = (parent.join(name), parent.metadata()?.mode());
        if mode & 0o200 == 0 {
            fs::set_permissions(&parent, fs::Permissions::from_mode(mode | 0o200))?;
        }
        match fs::read_link(&file) {
            Ok(target) => symlink(target, &copy)?,
            Err(_) if fs::rename(&file, &copy).is_ok() => {}
            Err(_) => drop(fs::copy(&file, &copy)?),
        }
        if let Some(Contents(bytes, permissions)) = earlier {
            let mut restored = NamedTempFile::new_in(&parent)?;
            restored.write_all(bytes)?;
            restored.as_file().set_permissions(permissions.clone())?;
            restored.persist(&file)?;
        } else if file.symlink_metadata().is_ok() {
            fs::remove_file(&file)?;
        }
        Ok(copy)
    }
}

/// Says what became of a planted file, unless another guard moved it first.
fn describe(moved: io::Result<PathBuf>, is_restored: bool) -> Option<String> {
    Some(match moved.map(quoted) {
        Ok(copy) if is_restored => format!(
            "it is protected, and was replaced at a moment when a confined process could write it. The change is undone. If it was yours, the new text is in {copy}"
        ),
        Ok(copy) => format!(
            "it is protected, and appeared while a confined process ran. If you want it, it is now {copy}"
        ),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
        Err(error) => format!("it is protected, and could not be undone ({error}). Check it"),
    })
}
