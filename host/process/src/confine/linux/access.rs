//! The Landlock rules. Any rule on files keeps a process from mounting, and so from having a sandbox
//! of its own.

use std::io;
use std::path::{Path, PathBuf};

use agentprism_core::config::Network;
use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, LandlockStatus, NetPort,
    PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
};

use super::Confinement;
use super::mounts::open;

/// What the kernel lacks of this is left out.
const WANTED: ABI = ABI::V9;
/// The first version that covers Unix sockets with a path.
pub const WITH_SOCKETS: u32 = 9;
const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];

/// Abstract sockets belong to a network, so a process in the host's could reach the host's. This does
/// nothing before Linux 6.12.
pub fn close_abstract_sockets() -> Result<(), RulesetError> {
    Ruleset::default().scope(Scope::AbstractUnixSocket)?.create()?.restrict_self().map(drop)
}

/// A mount cannot keep a process from an outsider's socket in a folder that they share. This keeps it to
/// the sockets in its `own` folders, and returns whether the kernel can.
pub fn keep_to_own_sockets(own: &[PathBuf]) -> io::Result<bool> {
    let handled = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::ResolveUnix | AccessFs::Refer)
        .and_then(|rules| rules.scope(Scope::AbstractUnixSocket)?.create());
    let Ok(mut rules) = handled else { return Ok(false) };
    // Moves between folders are denied unless a rule allows them.
    let granted = own.iter().map(|path| (&**path, AccessFs::ResolveUnix));
    for (path, access) in granted.chain([(Path::new("/"), AccessFs::Refer)]) {
        if let Ok(opened) = open(path) {
            rules = rules.add_rule(PathBeneath::new(opened, access)).map_err(io::Error::other)?;
        }
    }
    rules.restrict_self().map(|_| true).map_err(io::Error::other)
}

/// For a process with no namespaces. Returns the version of Landlock that is in force, or 0.
pub fn restrict(
    confinement: &Confinement,
    private: Option<PathBuf>,
    ports: &[u16],
) -> Result<u32, RulesetError> {
    let has_any_network = confinement.network == Network::Any;
    let mut handled = Ruleset::default()
        .handle_access(AccessFs::from_all(WANTED))?
        .scope(Scope::from_all(WANTED))?;
    if !has_any_network {
        handled = handled.handle_access(AccessNet::from_all(WANTED))?;
    }
    let mut rules = handled.create()?;
    for port in ports.iter().filter(|_| !has_any_network) {
        rules = rules.add_rule(NetPort::new(*port, AccessNet::ConnectTcp))?;
    }

    let writing = AccessFs::from_all(WANTED)
        & !(AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev);
    let readable = confinement.read.iter().map(PathBuf::as_path).chain([Path::new("/proc")]);
    // A socket in any folder but its private one may be an outsider's.
    let granted = (readable.map(|path| (path, AccessFs::from_read(WANTED))))
        .chain(confinement.write.iter().map(|path| (&**path, writing & !AccessFs::ResolveUnix)))
        .chain(private.as_deref().map(|path| (path, writing)))
        .chain(DEVICES.map(|device| {
            (Path::new(device), AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate)
        }));
    for (path, access) in granted {
        // What cannot be opened is not granted.
        if let Ok(opened) = open(path) {
            rules = rules.add_rule(PathBeneath::new(opened, access))?;
        }
    }
    Ok(match rules.restrict_self()?.landlock {
        LandlockStatus::Available { effective_abi, .. } => effective_abi as u32,
        _ => 0,
    })
}
