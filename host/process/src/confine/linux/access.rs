//! The Landlock rules: which files, ports, sockets and processes are in reach.

use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, LandlockStatus, NetPort, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope,
};

use super::{Confinement, open};

/// What the kernel lacks of this is left out.
const WANTED: ABI = ABI::V9;
/// The first version that covers Unix sockets with a path.
pub const WITH_SOCKETS: u32 = 9;
const DEVICES: [&str; 5] = ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];

/// Returns the version of Landlock that is in force, or 0.
pub fn restrict(confinement: &Confinement, own_devices: &[&Path]) -> Result<u32, RulesetError> {
    let mut handled = Ruleset::default()
        .handle_access(AccessFs::from_all(WANTED))?
        .scope(Scope::from_all(WANTED))?;
    if !confinement.network {
        handled = handled.handle_access(AccessNet::from_all(WANTED))?;
    }
    let mut rules = handled.create()?;
    if let Some(port) = confinement.port.filter(|_| !confinement.network) {
        rules = rules.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
    }

    let writing = AccessFs::from_all(WANTED)
        & !(AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::IoctlDev);
    // The last is its private folder. A socket in any other may be an outsider's.
    let (private, shared) = confinement.write.split_last().unzip();
    let granted = (confinement.read.iter().map(|path| (&**path, AccessFs::from_read(WANTED))))
        .chain(shared.into_iter().flatten().map(|path| (&**path, writing & !AccessFs::ResolveUnix)))
        .chain(private.map(|path| (&**path, writing)))
        .chain(own_devices.iter().map(|path| (*path, writing | AccessFs::IoctlDev)))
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
