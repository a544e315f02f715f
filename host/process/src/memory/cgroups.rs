//! The room that is left under the memory limits of a process's cgroups, of version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::ProcessCGroup;
use procfs::process::{MountInfo, Process};

/// The kernel slows a cgroup down at `memory.high`, and kills at the other two.
const LIMITS: [&str; 3] = ["memory.max", "memory.high", "memory.limit_in_bytes"];
/// Version 1 writes "no limit" as a number above this.
const UNLIMITED: u64 = 1 << 62;
/// The lines of `memory.stat` that count as used, in each version. The kernel's own total includes
/// cached files, which it drops when memory is needed.
const USED_IN_1: [&str; 3] = ["total_rss", "total_shmem", "total_mapped_file"];
const USED_IN_2: [&str; 3] = ["anon", "shmem", "file_mapped"];

/// The folders of a cgroup and of its ancestors, as far as they are mounted.
pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    pub fn of_this_process() -> Self {
        let read = |me: Process| Ok(Self::find(&me.cgroups()?.0, &me.mountinfo()?.0));
        Process::myself().and_then(read).unwrap_or(Self(Vec::new()))
    }

    fn find(memberships: &[ProcessCGroup], mounts: &[MountInfo]) -> Self {
        let mut folders = Vec::new();
        for mount in mounts {
            let is_mounted = |group: &&ProcessCGroup| match &*mount.fs_type {
                "cgroup2" => group.hierarchy == 0,
                "cgroup" if mount.super_options.contains_key("memory") => {
                    group.controllers.iter().any(|name| name == "memory")
                }
                _ => false,
            };
            let own = memberships.iter().find(is_mounted);
            let own =
                own.and_then(|group| Path::new(&group.pathname).strip_prefix(&mount.root).ok());
            let lineage = own.into_iter().flat_map(Path::ancestors);
            folders.extend(lineage.map(|path| mount.mount_point.join(path)));
        }
        folders.retain(|folder| LIMITS.iter().any(|name| folder.join(name).exists()));
        Self(folders)
    }

    pub fn free_bytes(&self) -> Option<u64> {
        self.0.iter().filter_map(|folder| free_bytes(folder)).min()
    }
}

fn free_bytes(folder: &Path) -> Option<u64> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    let limits = LIMITS.into_iter().filter_map(|name| read(name)?.trim().parse::<u64>().ok());
    let limit = limits.min().filter(|limit| *limit < UNLIMITED)?;
    let stat = read("memory.stat")?;
    let used = stat.lines().filter_map(|line| line.split_once(' '));
    let names = if stat.contains(USED_IN_1[0]) { USED_IN_1 } else { USED_IN_2 };
    let used = used.filter(|(name, _)| names.contains(name));
    Some(limit.saturating_sub(used.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum()))
}

#[cfg(test)]
mod tests {
    use procfs::{FromRead, ProcessCGroups};

    use super::*;

    /// `mount` is the part of a line of `mountinfo` from the root on, with `@` for the mount point.
    fn free(membership: &str, mount: &str, files: &[(&str, &str)]) -> Option<u64> {
        let top = tempfile::tempdir().unwrap();
        for (path, text) in files {
            fs::create_dir_all(top.path().join(path).parent().unwrap()).unwrap();
            fs::write(top.path().join(path), text).unwrap();
        }
        let mount = format!("30 20 0:26 {}", mount.replace('@', top.path().to_str().unwrap()));
        let memberships = ProcessCGroups::from_read(membership.as_bytes()).unwrap();
        Cgroups::find(&memberships.0, &[MountInfo::from_line(&mount).unwrap()]).free_bytes()
    }

    const UNIFIED: &str = "/ @ rw - cgroup2 cgroup2 rw";

    #[test]
    fn the_tightest_ancestor_counts_and_cached_files_do_not() {
        let files = [
            ("jobs/memory.max", "1000\n"),
            ("jobs/memory.stat", "anon 500\nfile 450\nshmem 20\nfile_mapped 80\nanon_thp 300\n"),
            ("jobs/ours/memory.max", "max\n"),
            ("jobs/ours/memory.high", "900\n"),
            ("jobs/ours/memory.stat", "anon 100\n"),
        ];
        assert_eq!(free("0::/jobs/ours\n", UNIFIED, &files), Some(400));
        assert_eq!(free("0::/jobs/ours\n", UNIFIED, &files[2..]), Some(800));
        assert_eq!(free("0::/other\n", UNIFIED, &files), None);
    }

    #[test]
    fn a_container_of_version_1_sees_its_own_cgroup_as_the_top() {
        let (membership, mount) =
            ("4:memory:/pod/1\n0::/\n", "/pod/1 @ rw - cgroup cgroup rw,memory");
        let stat =
            ("memory.stat", "rss 1\nshmem 5\ntotal_cache 600\ntotal_rss 300\ntotal_shmem 10\n");
        assert_eq!(
            free(membership, mount, &[("memory.limit_in_bytes", "1000\n"), stat]),
            Some(690)
        );
        let unlimited = ("memory.limit_in_bytes", "9223372036854771712\n");
        assert_eq!(free(membership, mount, &[unlimited, stat]), None);
    }
}
