//! On Linux the guard is a subreaper, so even a descendant that left its session comes back to it.

use std::io;
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait, waitpid};

/// This still works after an upgrade has replaced the file.
pub fn own_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

/// Kills one generation after another. An unreaped child's id cannot pass to a stranger.
pub fn kill_descendants(_group: Pid) {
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
    let own = getpid().as_raw_pid().to_string();
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // After the name in parentheses come the state and the parent's id.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        (str::from_utf8(after_name).ok()?.split_whitespace().nth(1)? == own).then_some(pid)
    })
}
