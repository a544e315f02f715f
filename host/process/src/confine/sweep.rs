//! Undoes the writes that no mount could stop.
//!
//! A mount needs something to cover, so a process can make a protected file that was missing. A mount
//! is also lost when its file is replaced from outside. Nothing tells the process's writes from the
//! user's then, so no file is deleted: each is moved to where the user can get it back.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use agentprism_core::approval::quoted;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::overseer::Report;
use super::repository::Tracked;
use super::{Confinement, covers};

/// For all the copies together, from which files are restored.
const MOST_COPIED_BYTES: u64 = 4 << 20;

/// Tells a file from one that took its place.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Identity(u64, Option<SystemTime>);

impl Identity {
    pub fn of(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().map(|found| Self(found.ino(), found.created().ok()))
    }
}

pub struct Sweeper {
    confinement: Confinement,
    known: BTreeMap<PathBuf, Known>,
}

struct Known {
    identity: Option<Identity>,
    contents: Option<(Vec<u8>, fs::Permissions)>,
}

impl Sweeper {
    pub fn new(confinement: Confinement, covered: impl Iterator<Item = PathBuf>) -> Self {
        let mut sweeper = Self { confinement, known: BTreeMap::new() };
        sweeper.remember(covered.collect());
        sweeper
    }

    /// The file was replaced from outside, and covered again before the process could touch it.
    pub fn accept(&mut self, path: PathBuf, identity: Identity) {
        self.known.entry(path).and_modify(|known| known.identity = Some(identity));
    }

    pub fn sweep(&mut self) -> Vec<Report> {
        let (mut reports, mut kept) = (Vec::new(), Vec::new());
        let checkouts = self.confinement.denials.checkouts.iter();
        let checkouts: Vec<_> = checkouts.map(|top| Tracked::of(top)).collect();
        let (confinement, judge) = (&self.confinement, self.confinement.denials.judge());
        // Elsewhere, such names come with the packages that a tool downloads to its cache.
        let is_ours_to_judge = |path: &PathBuf| {
            confinement.denials.checkouts.iter().any(|top| path.starts_with(top))
                || self.known.contains_key(path)
                || judge.of(path).is_some()
        };
        // A new repository is ordinary work, as of `cargo new`.
        let is_watched = |path: &PathBuf| {
            confinement.is_writable(path) && !path.ends_with(".git") && is_ours_to_judge(path)
        };
        let mut folder: Option<PathBuf> = None;
        for path in covers::find(&self.confinement).into_keys().filter(is_watched) {
            if folder.as_ref().is_some_and(|folder| path.starts_with(folder)) {
                continue;
            }
            folder = Some(path.clone());
            let known = self.known.get(&path);
            if known.is_some_and(|known| known.identity == Identity::of(&path)) {
                kept.push(path);
                continue;
            }
            let earlier = known.and_then(|known| known.contents.as_ref());
            let entries = WalkDir::new(&path).follow_root_links(false).into_iter().flatten();
            for file in entries.filter(|entry| !entry.file_type().is_dir()).map(|it| it.into_path())
            {
                let Ok(found) = file.symlink_metadata() else { continue };
                let is_readable = found.is_file() || found.is_symlink();
                let is_as_before = |(bytes, _): &(Vec<u8>, _)| {
                    found.is_file()
                        && found.len() == bytes.len() as u64
                        && fs::read(&file).is_ok_and(|now| now == *bytes)
                };
                // An empty one is a placeholder, and a committed one came with a change of branch.
                if !is_readable
                    || found.len() == 0 && earlier.is_none()
                    || earlier.is_some_and(is_as_before)
                    || checkouts.iter().any(|tracked| tracked.is_unchanged(&file))
                {
                    continue;
                }
                let outcome = match self.set_aside(&file, earlier.filter(|_| file == path)) {
                    Ok(copy) if earlier.is_some() => format!(
                        "it is protected, and was replaced while a confined process could write it. The change is undone, and the new text is in {}",
                        quoted(copy)
                    ),
                    Ok(copy) => format!(
                        "it is protected, and appeared while a confined process ran. It was moved to {}",
                        quoted(copy)
                    ),
                    // Another guard was first.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    Err(error) => {
                        format!("it is protected, and could not be undone ({error}). Check it")
                    }
                };
                reports.push(Report::Written { path: file, outcome });
            }
            // Anything else has no mount, so it is looked at again.
            kept.extend(earlier.is_some().then_some(path));
        }
        self.remember(kept);
        reports
    }

    fn remember(&mut self, paths: Vec<PathBuf>) {
        let mut room = MOST_COPIED_BYTES;
        let mut copy = |path: &Path| {
            let found = path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
            room = room.checked_sub(found.len())?;
            Some((fs::read(path).ok()?, found.permissions()))
        };
        let paths = paths.into_iter().filter(|path| self.confinement.is_writable(path));
        let known = |path: PathBuf| {
            let known = Known { identity: Identity::of(&path), contents: copy(&path) };
            (path, known)
        };
        self.known = paths.map(known).collect();
    }

    /// Returns where the file went.
    fn set_aside(
        &self,
        file: &Path,
        earlier: Option<&(Vec<u8>, fs::Permissions)>,
    ) -> io::Result<PathBuf> {
        let (all, name) = (&self.confinement.set_aside, file.file_name().unwrap_or_default());
        DirBuilder::new().recursive(true).mode(0o700).create(all)?;
        let folder = tempfile::Builder::new().prefix("").tempdir_in(all)?;
        let copy = folder.path().join(name);
        // The process could have put a link on the way, or have made the folder read-only.
        let (_held, parent) = super::os::hold_folder(file.parent().unwrap_or(file))?;
        let (file, mode) = (parent.join(name), parent.metadata()?.mode());
        if mode & 0o200 == 0 {
            fs::set_permissions(
                &parent,
                std::os::unix::fs::PermissionsExt::from_mode(mode | 0o200),
            )?;
        }
        match fs::read_link(&file) {
            Ok(target) => symlink(target, &copy)?,
            Err(_) if fs::rename(&file, &copy).is_ok() => {}
            Err(_) => drop(fs::copy(&file, &copy)?),
        }
        let _ = folder.keep();
        if let Some((bytes, permissions)) = earlier {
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
