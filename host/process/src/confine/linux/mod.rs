//! Restricts this process, for good.
//!
//! It gets namespaces of its own, with a view of the files that holds only what it was granted. Where
//! it cannot, Landlock does what it can. A seccomp filter closes the ways out that either leaves.

mod access;
mod advice;
mod init;
mod mounts;
mod namespaces;
mod network;
mod syscalls;
mod usage;
mod view;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use agentprism_core::config::{Network, Protection};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::geteuid;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

pub use self::advice::fix;
use self::syscalls::Sockets;
pub use self::usage::measure;
use super::Confinement;
use super::launcher::{Lacking, Plan};

/// The process must have one thread. With namespaces it forks twice, and only the grandchild returns.
pub fn restrict(plan: &mut Plan) -> io::Result<Lacking> {
    let (notes, confinement) = (inherited(plan)?, plan.orders.confinement.clone());
    let entered = namespaces::try_out().and_then(|()| namespaces::enter(&confinement));
    if confinement.is_only_sealed {
        entered?;
        view::seal(plan)?;
        return drop_privileges_for_sandbox().map(|()| Lacking::new());
    }
    let has_own_network = entered.is_ok() && confinement.network != Network::Any;
    let ports = network::listen(plan, has_own_network, &notes)?;
    if let Err(error) = entered {
        // A nested process has the mounts of the one that started it, which may be all that it needs.
        let needs_mounts = !confinement.is_nested || !plan.covers.iter().all(view::is_in_force);
        let mut lacking = without_namespaces(&confinement, Some(plan.private.temporary()), &ports)?;
        if needs_mounts {
            lacking.extend([no_namespaces(&error)]);
        }
        return Ok(lacking);
    }
    init::become_first_process()?;
    let private = view::enter(plan)?;
    init::start_program(plan, notes)?;
    if confinement.has_own_sandbox { drop_privileges_for_sandbox() } else { drop_privileges() }?;
    let has_unix = !confinement.has_own_sandbox && access::keep_to_own_sockets(&private)?;
    if !has_unix {
        access::close_abstract_sockets().map_err(io::Error::other)?;
    }
    let sockets = Sockets { is_open: true, has_unix };
    Ok(filter(sockets, confinement.has_own_sandbox).into_iter().collect())
}

pub fn survey() -> io::Result<Lacking> {
    let Err(error) = namespaces::try_out() else {
        drop_privileges()?;
        return Ok(filter(Sockets { is_open: true, has_unix: false }, false).into_iter().collect());
    };
    let mut lacking = without_namespaces(&Confinement::default(), None, &[])?;
    lacking.extend([no_namespaces(&error)]);
    Ok(lacking)
}

fn no_namespaces(error: &io::Error) -> (Protection, String) {
    (Protection::Mounts, format!("it needs user namespaces ({error})"))
}

/// Restricts the process with Landlock and seccomp alone. It may connect only to `ports`, unless
/// its network is open.
fn without_namespaces(
    confinement: &Confinement,
    private: Option<PathBuf>,
    ports: &[u16],
) -> io::Result<Lacking> {
    drop_privileges()?;
    let version = access::restrict(confinement, private, ports).map_err(io::Error::other)?;
    let (mut lacking, is_open) = (Lacking::new(), confinement.network == Network::Any);
    for (protection, least, linux) in [
        (Protection::Files, 3, "6.2"),
        (Protection::Network, 4, "6.7"),
        (Protection::Signals, 6, "6.12"),
    ] {
        if version < least {
            let why = format!("it needs user namespaces, or Landlock as in Linux {linux} or later");
            lacking.insert(protection, why);
        }
    }
    if let Some((protection, why)) =
        filter(Sockets { is_open, has_unix: version >= access::WITH_SOCKETS }, false)
    {
        lacking.extend([(Protection::Network, why.clone()), (protection, why)]);
    }
    lacking.retain(|protection, _| *protection != Protection::Network || !is_open);
    Ok(lacking)
}

fn filter(sockets: Sockets, has_own_sandbox: bool) -> Option<(Protection, String)> {
    let error = syscalls::restrict(sockets, has_own_sandbox).err()?;
    Some((Protection::Sockets, format!("it needs seccomp ({error})")))
}

fn drop_privileges() -> io::Result<()> {
    keep_only(CapabilitySet::empty())
}

/// A sandbox inside maps its user to ours. For root that takes a capability, which lets it do no more to
/// a file than the set-user-id bit does.
fn drop_privileges_for_sandbox() -> io::Result<()> {
    keep_only(if geteuid().is_root() { CapabilitySet::SETFCAP } else { CapabilitySet::empty() })
}

/// With `no_new_privs` set too, not even root gets another capability back by starting a program.
fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    let inheritable = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
    Ok(set_no_new_privs(true)?)
}

#[allow(unsafe_code)]
fn inherited(plan: &Plan) -> io::Result<OwnedFd> {
    // SAFETY: The guard left this descriptor open for the launcher, and nothing else here knows of it.
    let notes = unsafe { OwnedFd::from_raw_fd(plan.notes) };
    fcntl_setfd(&notes, FdFlags::CLOEXEC)?;
    Ok(notes)
}

/// No confined process can reach an abstract socket of the host's.
pub fn listen(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

pub fn connect(name: &str) -> io::Result<UnixStream> {
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
}

/// Opens a folder without following links. The returned path leads to that same folder while the
/// descriptor is open, whatever is renamed or linked meanwhile.
pub fn hold_folder(folder: &Path) -> io::Result<(OwnedFd, PathBuf)> {
    let held = mounts::open(folder)?;
    let path = mounts::path_of(&held);
    Ok((held, path))
}
