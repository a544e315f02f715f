//! On Linux the guard is a subreaper, so even a descendant that left its session comes back to it.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use procfs::process::{FDTarget, Process, all_processes};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait, waitpid,
};

/// A path to this binary that still works after an upgrade has replaced the file.
pub fn own_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

/// Asks for SIGCONT when the owner dies, so that even a stopped guard clears up.
pub fn continue_when_owner_dies() -> io::Result<()> {
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::CONT))?)
}

/// Whether a signal such as SIGSTOP has stopped the process.
pub fn is_suspended(pid: i32) -> bool {
    Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| stat.state == 'T')
}

/// Kills the guard's children, adopts theirs, and repeats until none is left. Only children are
/// signalled by id, because the id of an unreaped child cannot have passed to another process.
pub fn kill_descendants(child: Pid, is_running: bool) {
    if is_running {
        let _ = kill_process_group(child, Signal::KILL);
    }
    while !matches!(wait(WaitOptions::NOHANG), Err(Errno::CHILD)) {
        let (killed, spared): (Vec<_>, Vec<_>) =
            children().partition(|&child| kill_process(child, Signal::KILL).is_ok());
        if killed.is_empty() && !spared.is_empty() {
            // They have changed their user, and are out of our reach.
            return;
        }
        for child in killed {
            let _ = waitpid(Some(child), WaitOptions::empty());
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let own = getpid().as_raw_pid();
    let is_child = move |process: &Process| process.stat().is_ok_and(|stat| stat.ppid == own);
    processes().filter(is_child).filter_map(|child| Pid::from_raw(child.pid))
}

fn processes() -> impl Iterator<Item = Process> {
    all_processes().into_iter().flatten().flatten()
}

/// Whether the process or one of its ancestors has `name` as its `argv[0]`.
pub fn has_ancestor(pid: i32, name: &str) -> bool {
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    std::iter::successors(Process::new(pid).ok(), parent).any(|process| {
        process.cmdline().is_ok_and(|words| words.first().is_some_and(|w| w == name))
    })
}

/// The processes that hold the TCP socket whose local address this is.
pub fn holders_of(address: SocketAddr) -> Option<Vec<i32>> {
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let wanted = (address.ip().to_canonical(), address.port());
    let inodes: Vec<_> = sockets
        .filter(|s| (s.local_address.ip().to_canonical(), s.local_address.port()) == wanted)
        .map(|socket| FDTarget::Socket(socket.inode))
        .collect();
    let holds = |process: &Process| {
        process.fd().into_iter().flatten().flatten().any(|file| inodes.contains(&file.target))
    };
    Some(processes().filter(holds).map(|process| process.pid).collect())
}
