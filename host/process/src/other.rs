//! Other systems have no subreaper, so a descendant that leaves the process group survives.

use std::io;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process_group};

pub fn own_program() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

pub fn continue_when_owner_dies() -> io::Result<()> {
    Ok(())
}

/// There is no `/proc` to ask.
pub fn is_suspended(_pid: i32) -> bool {
    false
}

pub fn kill_descendants(group: Pid) {
    // It fails only if the group is already empty.
    let _ = kill_process_group(group, Signal::KILL);
}

/// There is no `/proc`, so an agent's descendants are known only by their variable.
pub fn has_ancestor(_pid: i32, _name: &str) -> bool {
    false
}

pub fn holders_of(_address: std::net::SocketAddr) -> Vec<i32> {
    Vec::new()
}
