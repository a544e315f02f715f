//! What a process must be able to read in order to run at all.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use agentprism_core::paths;

const SYSTEM: [&str; 13] = [
    "/bin",
    "/etc",
    "/etc/resolv.conf",
    "/gnu/store",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/opt",
    "/sbin",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/usr",
];
/// The most of a `#!` line that Linux reads.
const SHEBANG_BYTES: u64 = 256;

/// A relative entry of `PATH` is taken from `cwd`, never from the host's own folder.
pub fn find_program(command: &Path, path: Option<&OsString>, cwd: &Path) -> Option<PathBuf> {
    let folders = path.into_iter().flat_map(std::env::split_paths).map(|folder| cwd.join(folder));
    which::which_in(command, std::env::join_paths(folders).ok(), cwd).ok()
}

/// Returns the system's folders, without any home or project that lies in one. Also returns the
/// paths by which those folders are known, which may be links.
pub(super) fn system_folders(left_out: &[PathBuf]) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let mut pending: Vec<_> = SYSTEM.iter().map(|folder| paths::resolve(folder.as_ref())).collect();
    let (mut folders, mut ways) = (Vec::new(), Vec::from(SYSTEM.map(PathBuf::from)));
    while let Some(folder) = pending.pop() {
        match left_out.iter().find(|path| path.starts_with(&folder)) {
            None => folders.push(folder),
            Some(_) if left_out.contains(&folder) => {}
            Some(_) => {
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                for path in entries.map(|entry| entry.path()) {
                    if path.is_symlink() { &mut ways } else { &mut pending }.push(path);
                }
            }
        }
    }
    (folders, ways)
}

/// The folders of `PATH`, and the links in those of them that are not the system's.
pub(super) fn on_path(path: Option<&OsString>, system: &[PathBuf]) -> Vec<PathBuf> {
    let folders = path.into_iter().flat_map(std::env::split_paths).filter(|it| it.is_absolute());
    let with_links = |folder: PathBuf| {
        let is_systems = system.iter().any(|root| paths::resolve(&folder).starts_with(root));
        let entries = fs::read_dir(&folder).ok().filter(|_| !is_systems).into_iter().flatten();
        entries.flatten().map(|entry| entry.path()).filter(|it| it.is_symlink()).chain([folder])
    };
    folders.flat_map(with_links).collect()
}

/// Each link that is followed to get to these paths, by where it really is, with its target.
pub(super) fn links_on_the_way<'a>(
    all: impl Iterator<Item = &'a PathBuf>,
) -> BTreeMap<PathBuf, PathBuf> {
    let (mut links, mut pending) = (BTreeMap::new(), Vec::from_iter(all.cloned()));
    while let Some(path) = pending.pop() {
        for above in path.ancestors().filter(|above| !above.starts_with("/proc")) {
            let (Ok(target), Some(parent), Some(name)) =
                (fs::read_link(above), above.parent(), above.file_name())
            else {
                continue;
            };
            let parent = paths::resolve(parent);
            if links.insert(parent.join(name), target.clone()).is_none() {
                pending.push(parent.join(target));
            }
        }
    }
    links
}

pub(super) fn with_interpreters(
    programs: impl Iterator<Item = PathBuf>,
    path: Option<&OsString>,
) -> Vec<PathBuf> {
    programs.flat_map(|program| [interpreter(&program, path), Some(program)]).flatten().collect()
}

/// The program, with what it was installed with.
pub(super) fn installation(program: &Path) -> Vec<PathBuf> {
    let program = &*paths::resolve(program);
    let is_named = |folder: &&Path, name: &str| folder.file_name() == Some(OsStr::new(name));
    let packages = program.ancestors().filter(|folder| is_named(folder, "node_modules")).last();
    let prefix = program.parent().filter(|folder| is_named(folder, "bin")).and_then(Path::parent);
    let beside = prefix
        .into_iter()
        .flat_map(|prefix| ["lib", "ssl", "pyvenv.cfg"].map(|name| prefix.join(name)));
    [packages.unwrap_or(program).to_owned()]
        .into_iter()
        .chain(beside.filter(|path| !path.is_symlink()))
        .collect()
}

fn interpreter(script: &Path, path: Option<&OsString>) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(SHEBANG_BYTES).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let mut words = start.lines().next()?.split_whitespace();
    let name = match words.next()? {
        "/usr/bin/env" => words.find(|word| !word.starts_with('-'))?,
        other => other,
    };
    find_program(name.as_ref(), path, "/".as_ref())
}
