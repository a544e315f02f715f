//! Opens the ports by which a confined process reaches its guard, which is outside its namespace.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};

use agentprism_core::config::{HostPattern, Network};
use url::Host;

use super::super::gateway::{PROXY_PORT, Proxies};
use super::super::launcher::{Note, Plan};

/// Adds the proxy to the plan's variables. Returns the ports that the process needs on loopback.
pub fn listen(plan: &mut Plan, has_own_network: bool, notes: &OwnedFd) -> io::Result<Vec<u16>> {
    let confinement = &plan.orders.confinement;
    let mut ports = Vec::from_iter(confinement.port);
    if has_own_network {
        bring_up_loopback()?;
        let listed = confinement.network.patterns().iter().filter_map(on_loopback);
        let own = confinement.port.map(|port| (Ipv4Addr::LOCALHOST, port).into());
        for address in BTreeSet::from_iter(listed.chain(own)) {
            Note::Relay(address).send(notes, Some(&TcpListener::bind(address)?))?;
            // A client may take `localhost` for this address. Some systems have no IPv6.
            if let Ok(other) = TcpListener::bind((Ipv6Addr::LOCALHOST, address.port())) {
                Note::Relay(address).send(notes, Some(&other))?;
            }
        }
    }
    if let Network::Hosts(_) = confinement.network {
        let at = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = at(if has_own_network { PROXY_PORT } else { 0 }).or_else(|_| at(0))?;
        let port = listener.local_addr()?.port();
        Note::Proxy.send(notes, Some(&listener))?;
        plan.orders.env.extend(Proxies::of_guard(port, has_own_network).variables());
        ports.push(port);
    }
    Ok(ports)
}

fn on_loopback(pattern: &HostPattern) -> Option<SocketAddr> {
    let address = match pattern.host() {
        Host::Ipv4(address) => IpAddr::V4(*address),
        Host::Domain(_) | Host::Ipv6(_) => Ipv4Addr::LOCALHOST.into(),
    };
    pattern.is_loopback().then_some((address, pattern.port?).into())
}

#[allow(unsafe_code)]
fn bring_up_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    let flags =
        libc::__c_anonymous_ifr_ifru { ifru_flags: (libc::IFF_UP | libc::IFF_RUNNING) as _ };
    let request = libc::ifreq { ifr_name: name, ifr_ifru: flags };
    // SAFETY: The kernel only reads `request`, which has the type that this call takes.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
