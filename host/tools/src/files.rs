//! Reads, writes and lists files by paths that are already resolved. No symlink is followed, since
//! an agent may have made one after the path was checked.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use agentprism_core::text;
use agentprism_core::worktree::Worktree;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, mkdirat, openat, renameat, statat, unlinkat,
};
use rustix::io::Errno;

const MOST_LISTED: usize = 200_000;
const EXACT: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
#[cfg(all(target_os = "linux", not(test)))]
const SEARCH: OFlags = OFlags::PATH;
/// macOS has no `O_PATH`, so each folder on the way must be readable. Unit tests use this everywhere.
#[cfg(any(not(target_os = "linux"), test))]
const SEARCH: OFlags = OFlags::RDONLY;

fn open_parent(path: &Path, makes: bool) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
    let flags = SEARCH | EXACT | OFlags::DIRECTORY;
    let mut folder = openat(CWD, "/", flags, Mode::empty())?;
    for part in parent.iter().skip(1) {
        folder = match openat(&folder, part, flags, Mode::empty()) {
            Err(Errno::NOENT) if makes => {
                mkdirat(&folder, part, 0o777.into())
                    .or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
                openat(&folder, part, flags, Mode::empty())?
            }
            opened => opened?,
        };
    }
    Ok((folder, name))
}

pub fn read(path: &Path, most_bytes: usize) -> io::Result<Vec<u8>> {
    let (folder, name) = open_parent(path, false)?;
    // Without `NONBLOCK`, opening a named pipe would wait for its writer.
    let file =
        File::from(openat(folder, name, EXACT | OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut bytes = Vec::new();
    if file.take(most_bytes as u64 + 1).read_to_end(&mut bytes)? > most_bytes {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {}",
            text::bytes(most_bytes)
        )));
    }
    Ok(bytes)
}

/// Writes a file atomically, making its folders if needed. A file that is replaced keeps its mode.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let (folder, name) = open_parent(path, true)?;
    let draft = format!(".agentprism-{:016x}", fastrand::u64(..));
    let flags = EXACT | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let mut file = File::from(openat(&folder, &draft, flags, 0o666.into())?);
    let mut replace = || {
        let old = statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
        if let Some(old) = old.filter(|old| FileType::from_raw_mode(old.st_mode).is_file()) {
            rustix::fs::fchmod(&file, Mode::from_raw_mode(old.st_mode & 0o777))?;
        }
        file.write_all(contents)?;
        file.sync_all()?;
        Ok(renameat(&folder, &draft, &folder, name)?)
    };
    replace().inspect_err(|_| {
        let _ = unlinkat(&folder, &draft, AtFlags::empty());
    })
}

pub fn list(folder: &Path, left_out: Vec<PathBuf>) -> io::Result<Vec<String>> {
    if !folder.metadata()?.is_dir() {
        return Err(ErrorKind::NotADirectory.into());
    }
    let is_wanted = move |entry: &ignore::DirEntry| {
        entry.file_name() != ".git"
            && !entry.path().ends_with(Worktree::FOLDER_IN_PROJECT)
            && left_out.iter().all(|path| path != entry.path())
    };
    // The ignore rules of parent folders are not read, because worktrees lie in a folder whose
    // `.gitignore` ignores everything.
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false)
        .git_ignore(true)
        .git_exclude(true)
        .require_git(false)
        .filter_entry(is_wanted);
    let mut paths = Vec::new();
    for entry in walk.build() {
        let entry = entry.map_err(io::Error::other)?;
        if entry.file_type().is_some_and(|kind| kind.is_file()) {
            paths.extend(
                entry.path().strip_prefix(folder).map(|path| path.to_string_lossy().into_owned()),
            );
        }
        if paths.len() > MOST_LISTED {
            return Err(io::Error::other(format!(
                "it holds more than the limit of {MOST_LISTED} files"
            )));
        }
    }
    paths.sort();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_that_are_opened_for_reading_lead_to_the_file_and_through_no_link() {
        let name = format!("agentprism-{:016x}", fastrand::u64(..));
        let top = std::env::temp_dir().canonicalize().unwrap().join(name);
        write(&top.join("real/file"), b"text").unwrap();
        std::os::unix::fs::symlink("real", top.join("link")).unwrap();
        let [real, linked] = ["real/file", "link/file"].map(|path| read(&top.join(path), 9).ok());
        std::fs::remove_dir_all(top).unwrap();
        assert_eq!((real, linked), (Some(b"text".to_vec()), None));
    }
}
