//! The seccomp filter, for the ways out that neither namespaces nor Landlock close.

use std::collections::BTreeMap;

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, c_int};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

const REFUSED: [i64; 8] = [
    // The user's keyrings.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // It makes system calls that this filter would not see.
    libc::SYS_io_uring_setup,
    // Another view of the files.
    libc::SYS_open_by_handle_at,
    libc::SYS_setns,
    // A look into other processes.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
];
/// Landlock does not see these. In a namespace, they cannot undo the mounts that a process was given.
const MOUNTING: [i64; 4] =
    [libc::SYS_fsopen, libc::SYS_fspick, libc::SYS_mount_setattr, libc::SYS_open_tree];
/// On x86-64, each call has a second number with this bit.
const X32: i64 = 0x4000_0000;
const SOCKET_TYPE: u64 = 0xf;

/// The index of an argument, and what it is compared with.
type Condition = (u8, SeccompCmpOp, c_int);

pub struct Sockets {
    /// It may use all of the network that it is in.
    pub is_open: bool,
    /// Something else keeps it from outsiders' Unix sockets.
    pub has_unix: bool,
}

pub fn restrict(
    Sockets { is_open: has_network, has_unix: may_use_unix }: Sockets,
    has_own_sandbox: bool,
) -> Result<(), seccompiler::Error> {
    // A call is refused if all the conditions of one of its lists hold, or if it has no lists.
    let mut refused: BTreeMap<i64, Vec<Vec<Condition>>> =
        REFUSED.map(|call| (call, Vec::new())).into();
    refused
        .extend(MOUNTING.into_iter().filter(|_| !has_own_sandbox).map(|call| (call, Vec::new())));
    // Lowering another process's limits can kill it.
    refused.insert(libc::SYS_prlimit64, vec![vec![(0, Ne, 0)]]);

    let mut families = vec![AF_INET, AF_INET6];
    families.extend((may_use_unix || has_own_sandbox).then_some(AF_UNIX));
    families.extend(has_network.then_some(AF_NETLINK));
    let mut sockets = vec![families.into_iter().map(|family| (0, Ne, family)).collect()];
    if has_own_sandbox {
        // With musl, bubblewrap needs a socket for datagrams to look up its loopback.
        let others = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET];
        sockets.extend(others.map(|kind| vec![(0, Eq, AF_UNIX), (1, MaskedEq(SOCKET_TYPE), kind)]));
    }
    if !has_network {
        // Landlock's rules are for plain TCP, and only for `connect` and `bind`.
        let others = (2..=SOCKET_TYPE as c_int)
            .map(|kind| vec![(0, Ne, AF_UNIX), (1, MaskedEq(SOCKET_TYPE), kind)]);
        sockets.extend(others.chain([vec![
            (0, Ne, AF_UNIX),
            (2, Ne, 0),
            (2, Ne, libc::IPPROTO_TCP),
        ]]));
        let fast_open =
            |flags| vec![vec![(flags, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN)]];
        refused.extend([
            (libc::SYS_listen, Vec::new()),
            (libc::SYS_sendto, fast_open(3)),
            (libc::SYS_sendmsg, fast_open(2)),
            (libc::SYS_sendmmsg, fast_open(3)),
        ]);
    }
    refused.insert(libc::SYS_socket, sockets);
    if !may_use_unix {
        // One end of such a pair can send to any path.
        let pairs = [libc::SOCK_DGRAM, libc::SOCK_RAW]
            .map(|kind| vec![(0, Eq, AF_UNIX), (1, MaskedEq(SOCKET_TYPE), kind)]);
        refused.insert(libc::SYS_socketpair, pairs.into());
    }

    let mut rules = BTreeMap::new();
    for (call, lists) in refused {
        rules.insert(call, lists.into_iter().map(rule).collect::<Result<_, _>>()?);
        rules.insert(call | X32, Vec::new());
    }
    let refusal = SeccompAction::Errno(libc::EACCES as u32);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

fn rule(conditions: Vec<Condition>) -> Result<SeccompRule, seccompiler::BackendError> {
    let condition = |(index, operator, value): Condition| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value as u64)
    };
    SeccompRule::new(conditions.into_iter().map(condition).collect::<Result<_, _>>()?)
}
