//! Measures what a guard's descendants use.

use std::collections::HashMap;

use procfs::process::{Process, all_processes};
use rustix::process::{Pid, getpid};

/// Returns their number, and the bytes of their memory that no file backs. Our own helpers do not count.
pub fn measure(launcher: Pid) -> (u64, u64) {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for stat in all_processes().into_iter().flatten().flatten().flat_map(|process| process.stat()) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    let (mut pending, mut count, mut kibibytes) = (vec![getpid().as_raw_pid()], 0, 0);
    while let Some(parent) = pending.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            pending.push(child);
            let Ok(status) = Process::new(child).and_then(|process| process.status()) else {
                continue;
            };
            // With namespaces, the launcher and its child only wait. Without, it has become the program.
            let is_near = [child, parent].contains(&launcher.as_raw_pid());
            if !(is_near && status.capeff != 0) {
                count += 1;
                kibibytes +=
                    [status.rssanon, status.rssshmem, status.vmswap].iter().flatten().sum::<u64>();
            }
        }
    }
    (count, kibibytes << 10)
}
