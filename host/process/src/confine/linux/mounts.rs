//! Makes every mount read-only, apart from the writable folders, and then their settings again.
//!
//! Landlock alone can neither leave a subfolder out nor stop a change of mode or owner.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use agentprism_core::paths;
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change,
    move_mount, open_tree,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{Confinement, at, open};

#[allow(unsafe_code)]
pub fn enter_namespace() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: Only unsharing the table of file descriptors is unsound, and this does not.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWIPC) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

pub fn seal(confinement: &Confinement, read_only: &[PathBuf]) -> io::Result<()> {
    // A mount cannot be renamed, so the project cannot be moved aside for one with other settings.
    let settings = confinement.all_settings();
    let holders = settings.iter().filter_map(|path| path.parent()).filter(|path| path.is_dir());
    let holders = holders.chain(confinement.protected.iter().filter_map(|path| path.parent()));
    let above = confinement.project.as_deref().into_iter().chain(holders).flat_map(Path::ancestors);
    let above = above.filter(|path| {
        paths::resolve(path) == **path && !read_only.iter().any(|fixed| path.starts_with(fixed))
    });
    let is_writable = |path: &&Path| confinement.write.iter().any(|root| path.starts_with(root));
    let writable = confinement.write.iter().map(PathBuf::as_path).chain(above.filter(is_writable));
    // An agent's own sandbox writes its map of users there.
    let writable = writable.chain(confinement.is_only_sealed.then_some(Path::new("/proc")));

    // In the order of their paths, so that an inner one goes on top.
    let mut mounts = BTreeMap::new();
    let root = Path::new("/");
    for path in writable.filter(|path| *path != root) {
        mounts.insert(path, copy(path)?);
    }
    if !is_writable(&root) {
        make_read_only(&open(root)?)?;
    }
    for path in read_only {
        let mount = copy(path)?;
        make_read_only(&mount)?;
        mounts.insert(path, mount);
    }
    for (path, mount) in mounts {
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(mount, "", open(path)?, "", flags).map_err(|errno| at(path, errno.into()))?;
    }
    Ok(())
}

/// Gives it shared memory and terminals of its own, and returns the paths of those.
pub fn own_devices(confinement: &Confinement) -> Vec<&'static Path> {
    let is_in_use = |folder: &str| {
        confinement.read.iter().chain(&confinement.write).any(|path| path.starts_with(folder))
    };
    let kinds = [
        ("tmpfs", c"mode=700", &["/dev/shm"][..]),
        ("devpts", c"newinstance,ptmxmode=666", &["/dev/pts", "/dev/ptmx"]),
    ];
    let mounted = kinds.into_iter().filter(|(kind, options, paths)| {
        !is_in_use(paths[0]) && mount(*kind, paths[0], *kind, MountFlags::NOSUID, *options).is_ok()
    });
    mounted.flat_map(|(.., paths)| paths.iter().map(Path::new)).collect()
}

/// The copy is as writable as the path is now.
fn copy(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    open_tree(open(path)?, "", flags).map_err(|errno| at(path, errno.into()))
}

#[allow(unsafe_code)]
fn make_read_only(mount: &OwnedFd) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: The kernel only reads the path and `change`, which outlive the call, and is given the size.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
