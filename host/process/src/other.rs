//! The stand-ins for `linux.rs` on macOS, which has neither `/proc` nor subreapers. Linux compiles
//! them too, for their tests.
//!
//! An orphan passes to `launchd`, so the guard finds descendants in the process table instead. It
//! misses one that has both left the guard's session and lost its parent, as a daemon does.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};
use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

/// macOS may give the relative path that the program was started by, and a guard starts in
/// another folder.
pub fn own_program() -> io::Result<PathBuf> {
    std::path::absolute(std::env::current_exe()?)
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// macOS sends no signal when a parent dies, so a stopped guard stays stopped if its owner is killed.
pub fn continue_when_owner_dies() -> io::Result<()> {
    Ok(())
}

/// Whether a signal such as SIGSTOP has stopped the process.
pub fn is_suspended(pid: i32) -> bool {
    inspect(pid, |process| process.status() == ProcessStatus::Stop).unwrap_or(false)
}

pub fn kill_descendants(child: Pid, _is_running: bool) {
    kill_below(rustix::process::getpid(), child);
}

fn kill_below(guard: Pid, group: Pid) {
    // The list comes first, because killing a parent hides whose its children were.
    let found = descendants(guard, |process| Pid::from_raw(process.pid().as_u32() as i32));
    let mut killed = Vec::from_iter(found.into_iter().flatten());
    killed.retain(|&pid| kill_process(pid, Signal::KILL).is_ok());
    // This reaches what was forked since. It fails if the group is empty, or holds only zombies.
    let _ = kill_process_group(group, Signal::KILL);
    for pid in killed {
        // It fails at once for any but the guard's own child.
        let _ = waitpid(Some(pid), WaitOptions::empty());
    }
}

/// Reads each of the guard's children, each other member of the session that it leads, and all
/// that descend from those.
pub fn descendants<T>(guard: Pid, read: impl Fn(&Process) -> T) -> Vec<T> {
    let Some(table) = load(ProcessesToUpdate::All, ProcessRefreshKind::nothing().with_memory())
    else {
        return Vec::new();
    };
    let guard = table_id(guard.as_raw_pid());
    let (mut found, mut rest): (Vec<_>, Vec<_>) = (table.processes().values())
        .filter(|process| process.pid() != guard)
        .partition(|process| [process.parent(), process.session_id()].contains(&Some(guard)));
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|process| process.pid()) {
        found.extend(rest.extract_if(.., |process| process.parent() == Some(parent)));
        next += 1;
    }
    found.into_iter().map(read).collect()
}

/// Whether the process or one of its ancestors has `name` as its `argv[0]`.
pub fn has_ancestor(pid: i32, name: &str) -> bool {
    let step = |pid| {
        inspect(pid, |process| {
            (process.cmd().first().is_some_and(|word| word == name), process.parent())
        })
    };
    std::iter::successors(step(pid), |&(_, parent)| step(parent?.as_u32() as i32))
        .any(|(has_name, _)| has_name)
}

/// The processes that hold either end of the TCP connection from this address, according to `lsof`,
/// which comes with macOS. The caller holds one end, so an empty list means that the search failed.
pub fn holders_of(address: SocketAddr) -> Option<Vec<i32>> {
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
    let mut lsof = Command::new("lsof");
    // Look up no names, avoid calls that may block, and print only process ids.
    lsof.args(["-n", "-P", "-b", "-t"]).arg(format!("-iTCP@{address}"));
    let listed = lsof.env_clear().env("PATH", "/usr/sbin:/usr/bin").output().ok()?.stdout;
    let pids = Vec::from_iter(String::from_utf8_lossy(&listed).lines().flat_map(str::parse::<i32>));
    (!pids.is_empty()).then_some(pids)
}

fn inspect<T>(pid: i32, read: impl FnOnce(&Process) -> T) -> Option<T> {
    let (pid, details) =
        (table_id(pid), ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always));
    load(ProcessesToUpdate::Some(&[pid]), details)?.process(pid).map(read)
}

fn load(processes: ProcessesToUpdate, details: ProcessRefreshKind) -> Option<System> {
    let mut table = System::new().ok()?;
    table.refresh_processes_specifics(processes, true, details.without_tasks());
    Some(table)
}

fn table_id(pid: i32) -> sysinfo::Pid {
    sysinfo::Pid::from_u32(pid as u32)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::{Ipv4Addr, TcpListener, TcpStream};
    use std::os::fd::OwnedFd;
    use std::os::unix::process::CommandExt;
    use std::process::Stdio;

    use super::*;
    use crate::testing::{Sleeper, shell};

    #[test]
    fn the_own_program_is_an_absolute_path_to_a_file() {
        let program = own_program().unwrap();
        assert!(program.is_absolute() && program.is_file());
    }

    #[test]
    fn a_stopped_process_is_suspended_and_a_running_one_is_not() {
        let sleeper = Sleeper::start(Stdio::null());
        assert!(!is_suspended(sleeper.pid()));
        sleeper.suspend();
        assert!(is_suspended(sleeper.pid()));
    }

    #[test]
    fn an_ancestor_is_found_by_its_name() {
        let mut parent = shell("sh -c 'echo $$; read -r _'; :").arg0("named").spawn().unwrap();
        let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines();
        let child = lines.next().unwrap().unwrap().parse().unwrap();
        assert!(has_ancestor(child, "named"));
        assert!(!has_ancestor(child, "other"));
        assert!(!has_ancestor(std::process::id() as i32, "named"));
        parent.wait().unwrap();
    }

    /// macOS has no `setsid` program.
    #[cfg(target_os = "linux")]
    #[test]
    fn an_orphan_in_the_session_and_a_grandchild_outside_it_are_killed_and_no_other() {
        use std::io::Read;

        // Each reports on stdout once it is in place, and holds stdout until it is killed.
        let guard = r#"
            ( sh -c 'echo $$; exec sleep 600' & )
            setsid sh -c 'sleep 600 & echo $$; wait' &
            exec >&-
            read -r _
        "#;
        let mut guard = shell(r#"exec setsid sh -c "$0""#).arg(guard).spawn().unwrap();
        let bystander = Sleeper::start(Stdio::null());
        let mut output = BufReader::new(guard.stdout.take().unwrap());
        let pids = output.by_ref().lines().take(2).map(|line| line.unwrap().parse().unwrap());
        let pids = Vec::from_iter(pids.flat_map(Pid::from_raw));
        let group = pids.into_iter().find(|&pid| rustix::process::getpgid(Some(pid)) == Ok(pid));

        let (guard_id, group) = (Pid::from_child(&guard), group.unwrap());
        let found = descendants(guard_id, |process| process.pid().as_u32() as i32);
        assert!(found.len() >= 3 && !found.contains(&bystander.pid()), "{found:?}");
        kill_below(guard_id, group);
        output.read_to_end(&mut Vec::new()).unwrap();
        assert!(guard.try_wait().unwrap().is_none());
        guard.wait().unwrap();
    }

    #[test]
    #[ignore = "needs lsof"]
    fn the_holder_of_a_connection_is_found_and_an_unknown_one_is_no_answer() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (accepted, address) = listener.accept().unwrap();
        let (holder, bystander) =
            (Sleeper::start(OwnedFd::from(client).into()), Sleeper::start(Stdio::null()));
        let holders = holders_of(address).unwrap();
        assert!(holders.contains(&holder.pid()) && !holders.contains(&bystander.pid()));
        drop((holder, accepted));
        assert_eq!(holders_of(address), None);
    }
}
