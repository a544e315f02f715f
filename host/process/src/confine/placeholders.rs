//! Keeps a confined process from making a folder of settings that is missing.
//!
//! Only what exists can be mounted over. So a missing one gets an empty placeholder,
//! marked by its sticky bit. Removing a folder also removes the mounts on it in other namespaces,
//! so each guard holds a shared lock on the placeholders that it relies on, and the last removes them.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use agentprism_core::paths::{self, PLACEHOLDER_MARK};

use super::{Confinement, PROJECT_SETTINGS};

#[derive(Default)]
pub struct Placeholders(Vec<(PathBuf, File)>);

impl Placeholders {
    pub fn hold(confinement: &Confinement) -> io::Result<Self> {
        let mut held = Self::default();
        for given in confinement.all_settings() {
            let (Some(parent), Some(name)) = (given.parent(), given.file_name()) else { continue };
            let path = paths::resolve(parent).join(name);
            if confinement.is_writable(&path) {
                let is_in_project =
                    confinement.project.as_ref().is_some_and(|project| path.starts_with(project));
                let made = match given.as_os_str().as_encoded_bytes().ends_with(b"/") {
                    true => held.hold_folder(&path),
                    // A file at the top of the project gets no placeholder: agents fail on an empty
                    // one, and Git would list it.
                    false if path.parent() == confinement.project.as_deref() => Ok(()),
                    false if is_in_project => held.hold_place(&path, false),
                    false => make_file(&path),
                };
                // What the user cannot make, the process cannot either.
                let is_barred = |kind| {
                    matches!(kind, ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
                };
                made.or_else(|error| if is_barred(error.kind()) { Ok(()) } else { Err(error) })?;
            }
        }
        Ok(held)
    }

    /// Holds a placeholder for a folder. For a path such as `.github/hooks`, the parent may need
    /// one too.
    fn hold_folder(&mut self, path: &Path) -> io::Result<()> {
        let name = PROJECT_SETTINGS.into_iter().find(|name| path.ends_with(name));
        let depth = name.map_or(1, |name| Path::new(name).iter().count());
        let folders: Vec<_> = path.ancestors().take(depth).collect();
        folders.into_iter().rev().try_for_each(|folder| self.hold_place(folder, true))
    }

    fn hold_place(&mut self, path: &Path, is_folder: bool) -> io::Result<()> {
        loop {
            path.parent().map(fs::create_dir_all).transpose()?;
            let made = match is_folder {
                true => DirBuilder::new().mode(PLACEHOLDER_MARK | 0o755).create(path),
                false => File::options()
                    .write(true)
                    .create_new(true)
                    .mode(PLACEHOLDER_MARK | 0o644)
                    .open(path)
                    .map(drop),
            };
            match made {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            let opened = match path.symlink_metadata() {
                Ok(found)
                    if found.is_dir() != is_folder || found.mode() & PLACEHOLDER_MARK == 0 =>
                {
                    return Ok(());
                }
                found => found.and_then(|_| File::open(path)),
            };
            match opened.and_then(|folder| folder.lock_shared().map(|()| folder)) {
                Ok(folder) if folder.metadata()?.nlink() > 0 => {
                    self.0.push((path.to_owned(), folder));
                    return Ok(());
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                // Another guard has just removed it.
                _ => {}
            }
        }
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        for (path, held) in self.0.iter().rev() {
            let is_last = held.unlock().is_ok() && held.try_lock().is_ok();
            let Some(found) = held.metadata().ok().filter(|found| is_last && found.nlink() > 0)
            else {
                continue;
            };
            // A placeholder that has gained contents stays, and loses its mark.
            if fs::remove_dir(path).is_err()
                && (found.is_dir() || found.len() > 0 || fs::remove_file(path).is_err())
            {
                let _ = held
                    .set_permissions(fs::Permissions::from_mode(found.mode() & !PLACEHOLDER_MARK));
            }
        }
    }
}

fn make_file(path: &Path) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let is_json = path.extension().is_some_and(|extension| extension == "json");
    match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made?.write_all(if is_json { b"{}\n" } else { b"" }),
    }
}
