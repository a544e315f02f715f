//! The steps of mounting. They use only `mount(2)`, which every kernel with user namespaces has.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, FileType, Mode, OFlags, fstat, mkdirat, openat};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount_bind_recursive, mount_remount};

/// Follows no link, since another confined process may have made one after the host looked. A link
/// at the end is opened itself.
pub fn open(path: &Path) -> io::Result<OwnedFd> {
    reach(path, None)
}

/// The same, but it makes what is missing: folders, and at the end a folder or a file.
pub fn make(path: &Path, is_folder: bool) -> io::Result<OwnedFd> {
    reach(path, Some(is_folder))
}

fn reach(path: &Path, makes_folder: Option<bool>) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut names = path.components().filter(|part| *part != Component::RootDir).peekable();
    let mut step = |folder: OwnedFd| -> Result<(OwnedFd, bool), Errno> {
        let Some(name) = names.next().map(Component::as_os_str) else { return Ok((folder, true)) };
        let opened = || openat(&folder, name, flags, Mode::empty());
        match (opened(), makes_folder) {
            (Err(Errno::NOENT), Some(false)) if names.peek().is_none() => {
                drop(openat(&folder, name, OFlags::CREATE | OFlags::EXCL, Mode::RUSR)?);
            }
            (Err(Errno::NOENT), Some(_)) => mkdirat(&folder, name, Mode::RWXU)?,
            (result, _) => return Ok((result?, false)),
        }
        Ok((opened()?, false))
    };
    let mut reached = (openat(CWD, "/", flags, Mode::empty())?, false);
    while !reached.1 {
        reached = step(reached.0).map_err(|errno| at(path, errno))?;
    }
    Ok(reached.0)
}

pub fn is_folder(opened: &OwnedFd) -> bool {
    fstat(opened).is_ok_and(|found| FileType::from_raw_mode(found.st_mode).is_dir())
}

pub fn path_of(opened: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", opened.as_raw_fd()).into()
}

/// The new mount is as writable as its source.
pub fn bind(source: &OwnedFd, path: &Path) -> io::Result<()> {
    let target = make(path, is_folder(source))?;
    mount_bind_recursive(path_of(source), path_of(&target)).map_err(|errno| at(path, errno))
}

pub struct Mounted {
    pub path: PathBuf,
    flags: MountFlags,
}

/// Lists this process's mounts in order. A later mount may hide an earlier one.
pub fn mounted() -> io::Result<Vec<Mounted>> {
    let parse = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ').skip(4);
        let (path, options) = (unescape(fields.next()?), fields.next()?);
        let flag = |option: &[u8]| match option {
            b"ro" => MountFlags::RDONLY,
            b"nosuid" => MountFlags::NOSUID,
            b"nodev" => MountFlags::NODEV,
            b"noexec" => MountFlags::NOEXEC,
            _ => MountFlags::empty(),
        };
        Some(Mounted { path, flags: options.split(|byte| *byte == b',').map(flag).collect() })
    };
    Ok(fs::read("/proc/self/mountinfo")?.split(|byte| *byte == b'\n').filter_map(parse).collect())
}

/// The kernel writes a space, a tab, a line break and a backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (code, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.extend(u8::from_str_radix(&OsStr::from_bytes(code).to_string_lossy(), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

impl Mounted {
    /// Remounts it read-only, unless another mount hides it or the user cannot reach it.
    pub fn make_read_only(&self) -> io::Result<()> {
        if self.flags.contains(MountFlags::RDONLY) || self.path.is_symlink() {
            return Ok(());
        }
        // The kernel refuses a change that would drop one of the other flags.
        match mount_remount(&self.path, self.flags | MountFlags::BIND | MountFlags::RDONLY, "") {
            Err(Errno::ACCESS | Errno::INVAL | Errno::NOENT | Errno::NOTDIR) => Ok(()),
            changed => changed.map_err(|errno| at(&self.path, errno)),
        }
    }
}

pub fn at(path: &Path, errno: Errno) -> io::Error {
    io::Error::new(errno.kind(), format!("{}: {errno}", path.display()))
}
