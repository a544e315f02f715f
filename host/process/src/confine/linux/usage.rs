//! Measures what a guard's descendants use.

use std::collections::HashMap;

use procfs::process::{Process, all_processes};
use rustix::process::{Pid, getpid};

/// Returns their number, and the bytes of their memory that no file backs. Our own helpers do not count.
/// Below `exact_from`, a page that several of them share may be counted for each.
pub fn measure(launcher: Pid, exact_from: u64) -> (u64, u64) {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for stat in all_processes().into_iter().flatten().flatten().flat_map(|process| process.stat()) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    let (mut pending, mut resident) = (vec![getpid().as_raw_pid()], Vec::new());
    while let Some(parent) = pending.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            pending.push(child);
            let Ok(status) = Process::new(child).and_then(|process| process.status()) else {
                continue;
            };
            // With namespaces, the launcher and its child only wait. Without, it has become the program.
            let is_near = [child, parent].contains(&launcher.as_raw_pid());
            if !(is_near && status.capeff != 0) {
                let kibibytes: u64 =
                    [status.rssanon, status.rssshmem, status.vmswap].iter().flatten().sum();
                resident.push((child, kibibytes << 10));
            }
        }
    }
    let mut bytes = resident.iter().map(|(_, bytes)| bytes).sum();
    if bytes >= exact_from {
        bytes = resident.iter().map(|(pid, whole)| share_of(*pid).unwrap_or(*whole)).sum();
    }
    (resident.len() as u64, bytes)
}

/// This walks the process's pages, and so is slow.
fn share_of(pid: i32) -> Option<u64> {
    let rollup = Process::new(pid).ok()?.smaps_rollup().ok()?.memory_map_rollup;
    let sizes = &rollup.iter().next()?.extension.map;
    ["Pss_Anon", "Pss_Shmem", "SwapPss"].iter().map(|name| sizes.get(*name)).sum()
}
