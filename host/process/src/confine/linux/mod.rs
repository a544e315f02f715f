//! Restricts this process, for good: by mounts, then Landlock, then seccomp.

mod access;
mod mounts;
mod syscalls;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use agentprism_core::config::Protection;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::Confinement;
use super::launcher::Lacking;

/// The process must have one thread.
pub fn restrict(confinement: &Confinement, read_only: &[PathBuf]) -> io::Result<Lacking> {
    let (mut lacking, mut devices) = (Lacking::new(), Vec::new());
    if !confinement.is_nested {
        match mounts::enter_namespace() {
            Ok(()) => {
                mounts::seal(confinement, read_only)?;
                devices = mounts::own_devices(confinement);
            }
            Err(error) => drop(
                lacking.insert(Protection::Mounts, format!("it needs user namespaces ({error})")),
            ),
        }
    }
    // With these two, not even root gets a capability back.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    set_no_new_privs(true)?;
    if confinement.is_only_sealed {
        return Ok(lacking);
    }

    let version = access::restrict(confinement, &devices).map_err(io::Error::other)?;
    for (protection, least, linux) in [
        (Protection::Files, 3, "6.2"),
        (Protection::Network, 4, "6.7"),
        (Protection::Signals, 6, "6.12"),
    ] {
        if version < least {
            lacking.insert(protection, format!("it needs Landlock, as in Linux {linux} or later"));
        }
    }
    if let Err(error) = syscalls::restrict(confinement.network, version >= access::WITH_SOCKETS) {
        let needs = [Protection::Network, Protection::Sockets];
        lacking.extend(needs.map(|protection| (protection, format!("it needs seccomp ({error})"))));
    }
    lacking.retain(|protection, _| *protection != Protection::Network || !confinement.network);
    Ok(lacking)
}

/// Follows no link, since another confined process may have made one after the host looked. A link
/// at the end is opened itself.
fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        .map_err(|errno| at(path, errno.into()))
}

fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
