//! Makes the namespaces.

use std::fs;
use std::io::{self, Read, Write};

use agentprism_core::config::Network;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Pid, WaitOptions, getegid, geteuid, waitpid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::Confinement;

/// Some systems let a process make a user namespace, and then refuse it every right there. It could not
/// get out again, so a child tries first.
pub fn try_out() -> io::Result<()> {
    let (mut reader, mut writer) = io::pipe()?;
    let Some(child) = fork()? else {
        let mounted = unshare(UnshareFlags::NEWPID)
            .and_then(|()| Ok(mount("tmpfs", "/dev", "tmpfs", MountFlags::empty(), None)?));
        let _ = mounted.or_else(|error| write!(writer, "{error}"));
        std::process::exit(0);
    };
    drop(writer);
    let mut problem = String::new();
    reader.read_to_string(&mut problem)?;
    let ended = waitpid(Some(child), WaitOptions::empty())?;
    match ended.and_then(|(_, status)| status.terminating_signal()) {
        Some(signal) => Err(io::Error::other(format!("the attempt was ended by signal {signal}"))),
        None if problem.is_empty() => Ok(()),
        None => Err(io::Error::other(problem)),
    }
}

pub fn enter(confinement: &Confinement) -> io::Result<()> {
    let mut more = UnshareFlags::empty();
    more.set(UnshareFlags::NEWPID, !confinement.is_only_sealed);
    more.set(UnshareFlags::NEWNET, confinement.network != Network::Any);
    unshare(more)
}

#[allow(unsafe_code)]
fn unshare(more: UnshareFlags) -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let always = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWIPC;
    // SAFETY: Only unsharing the table of file descriptors is unsound, and this does not.
    unsafe { unshare_unsafe(always | more) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

/// Returns the child's id in the parent, and nothing in the child.
#[allow(unsafe_code)]
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: The launcher has one thread, so the child finds no lock that another thread held.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        child => Ok(Pid::from_raw(child)),
    }
}
