//! What a process must be able to read in order to run at all.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use agentprism_core::paths;

const SYSTEM: [&str; 14] = [
    "/bin",
    "/etc",
    "/etc/resolv.conf",
    "/gnu/store",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/opt",
    "/proc",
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

/// A home or a project may lie in a system folder, and is then left out of it.
pub(super) fn system_folders(left_out: &[PathBuf]) -> Vec<PathBuf> {
    let mut pending: Vec<_> = SYSTEM.iter().map(|folder| paths::resolve(folder.as_ref())).collect();
    let mut folders = Vec::new();
    while let Some(folder) = pending.pop() {
        match left_out.iter().find(|path| path.starts_with(&folder)) {
            None => folders.push(folder),
            Some(_) if left_out.contains(&folder) => {}
            Some(_) => {
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                pending.extend(entries.map(|entry| entry.path()).filter(|path| !path.is_symlink()));
            }
        }
    }
    folders
}

/// The program and its interpreter, each with what it was installed with.
pub(super) fn files_of(program: &Path, path: Option<&OsString>) -> Vec<PathBuf> {
    let programs = [program.to_owned()].into_iter().chain(interpreter(program, path));
    programs.flat_map(|program| installation(&paths::resolve(&program))).collect()
}

fn installation(program: &Path) -> Vec<PathBuf> {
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
