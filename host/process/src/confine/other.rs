//! The stand-ins for `linux/` on macOS. Linux compiles them too, for their tests.
//!
//! Every protection is reported as lacking, so the launcher refuses to start a program unless the
//! policy accepts that. The guard then still keeps the limits, and sweeps for planted settings.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use agentprism_core::config::Protection;
use agentprism_core::paths;
use rustix::process::{Pid, getpid};

use super::launcher::{Lacking, Plan};

pub fn restrict(_plan: &mut Plan) -> io::Result<Lacking> {
    survey()
}

pub fn survey() -> io::Result<Lacking> {
    Ok(Protection::ALL.map(|protection| (protection, "it needs Linux".to_owned())).into())
}

pub fn fix() -> Option<String> {
    None
}

/// macOS has no abstract sockets, so this makes a file, which the caller must remove.
pub fn listen(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind(socket_file(name))
}

pub fn connect(name: &str) -> io::Result<UnixStream> {
    UnixStream::connect(socket_file(name))
}

/// Not in `TMPDIR`, since a guard does not have its host's environment.
fn socket_file(name: &str) -> PathBuf {
    Path::new("/tmp").join(name)
}

/// Refuses a path that leads through a link. Unlike on Linux, one could still be put there later.
pub fn hold_folder(folder: &Path) -> io::Result<((), PathBuf)> {
    match paths::resolve(folder) == folder {
        true => Ok(((), folder.to_owned())),
        false => Err(io::Error::other(format!("{} leads through a link", folder.display()))),
    }
}

/// Returns the number of the guard's descendants, and their resident bytes. A page that several of
/// them share counts for each.
pub fn measure(_launcher: Pid, _exact_from: u64) -> (u64, u64) {
    usage_below(getpid())
}

fn usage_below(guard: Pid) -> (u64, u64) {
    let resident = crate::other::descendants(guard, sysinfo::Process::memory);
    (resident.len() as u64, resident.iter().sum())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;
    use crate::testing::shell;

    #[test]
    fn no_protection_is_claimed() {
        let lacking = survey().unwrap();
        assert!(Protection::ALL.iter().all(|protection| lacking.contains_key(protection)));
    }

    #[test]
    fn a_guard_reaches_its_overseer_by_name() {
        let name = format!("agentprism-{}", uuid::Uuid::new_v4().simple());
        let listener = listen(&name).unwrap();
        let connected = connect(&name);
        std::fs::remove_file(listener.local_addr().unwrap().as_pathname().unwrap()).unwrap();
        connected.and_then(|_guard| listener.accept()).unwrap();
    }

    #[test]
    fn a_folder_behind_a_link_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let top = paths::resolve(folder.path());
        std::os::unix::fs::symlink(&top, top.join("link")).unwrap();
        assert_eq!(hold_folder(&top).unwrap().1, top);
        assert!(hold_folder(&top.join("link")).is_err());
    }

    #[test]
    fn children_and_grandchildren_are_measured() {
        let mut guard = shell(r#"sh -c 'sh -c "echo; read -r _"; :'; :"#).spawn().unwrap();
        BufReader::new(guard.stdout.take().unwrap()).lines().next();
        let (processes, bytes) = usage_below(Pid::from_child(&guard));
        guard.wait().unwrap();
        assert_eq!(processes, 2);
        assert!(bytes > 0);
    }
}
