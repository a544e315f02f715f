//! What a process holds and has used, from `/proc`.

use std::fmt::Display;
use std::fs;
use std::time::{Duration, Instant};

use super::wait_until;

fn entries(pid: impl Display, folder: &str) -> Vec<fs::DirEntry> {
    fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().flatten().collect()
}

pub fn open_files(pid: impl Display) -> usize {
    entries(pid, "fd").len()
}

pub fn threads(pid: impl Display) -> usize {
    entries(pid, "task").len()
}

/// The ids of a process's children, including those that have exited but are not yet reaped.
pub fn children(pid: impl Display) -> Vec<u32> {
    let lists = entries(pid, "task")
        .into_iter()
        .filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    lists
        .flat_map(|list| {
            list.split_whitespace().map(|pid| pid.parse().unwrap()).collect::<Vec<_>>()
        })
        .collect()
}

/// The number after `name` in one of the process's files, such as `VmRSS:` in `status`.
pub fn field(pid: impl Display, file: &str, name: &str) -> usize {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

pub fn resident_kib(pid: impl Display) -> usize {
    field(pid, "status", "VmRSS:")
}

/// A process's resident memory, once it has stopped falling. An idle daemon frees memory once a
/// second, so an early reading would be too high.
pub fn settled_kib(pid: impl Display) -> usize {
    let (mut least, mut fell_at) = (usize::MAX, Instant::now());
    wait_until("its memory stops falling", || {
        let now = resident_kib(&pid);
        if now < least {
            (least, fell_at) = (now, Instant::now());
        }
        fell_at.elapsed() > Duration::from_secs(3)
    });
    least
}
