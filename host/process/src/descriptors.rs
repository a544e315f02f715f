//! This process's open files: how many it may have, which it inherited, and where they lead.

use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::stdio;

/// The limits to try, in order. The second is `OPEN_MAX` of macOS, which may refuse a higher one
/// although it reports no hard limit.
const WANTED_LIMITS: [u64; 2] = [65_536, 10_240];

/// Raises the soft limit on open files, which starts at 1,024 on Linux and 256 on macOS. Each agent
/// process, run and client holds a few.
pub fn allow_many_files() {
    raise(getrlimit(Resource::Nofile), |limit| setrlimit(Resource::Nofile, limit).is_ok());
}

fn raise(now: Rlimit, mut try_set: impl FnMut(Rlimit) -> bool) {
    for wanted in WANTED_LIMITS {
        let wanted = now.maximum.map_or(wanted, |hard| hard.min(wanted));
        let is_enough = now.current.is_none_or(|soft| soft >= wanted);
        if is_enough || try_set(Rlimit { current: Some(wanted), ..now }) {
            return;
        }
    }
}

/// Closes every inherited file but stdin, stdout and stderr. Call it first thing in a helper mode.
///
/// A stray pipe or lock would otherwise stay open for as long as the helper and its children live.
/// On macOS even our own pipes stray: it marks a new pipe close-on-exec in a second step, so a
/// process that another thread starts in between inherits it. If that is the stdin of another
/// guard, the other guard never sees it close.
#[allow(unsafe_code)]
pub fn close_inherited_files() {
    let listed = std::fs::read_dir("/dev/fd").or_else(|_| std::fs::read_dir("/proc/self/fd"));
    let names = listed.into_iter().flatten().flatten().map(|file| file.file_name());
    let numbers: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|number| *number > 2) {
        // SAFETY: Rust opens every file with FD_CLOEXEC, so one without that flag was inherited,
        // and no value owns it. For a number that is no longer open, `fcntl` returns -1.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::close(number);
            }
        }
    }
}

/// Where stdin, stdout and stderr lead. One that is no file gives no path, or one that is no file's.
pub fn standard_stream_paths() -> impl Iterator<Item = PathBuf> {
    [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter().filter_map(path_of)
}

#[cfg(not(target_os = "macos"))]
fn path_of(file: BorrowedFd) -> Option<PathBuf> {
    use std::os::fd::AsRawFd;

    std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()
}

/// On macOS the entries of `/dev/fd` are not links, so only `F_GETPATH` can tell.
#[cfg(target_os = "macos")]
fn path_of(file: BorrowedFd) -> Option<PathBuf> {
    rustix::fs::getpath(file).ok()?.into_string().ok().map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsFd;
    use std::path::Path;

    use super::*;
    use crate::testing::shell;

    #[test]
    fn the_limit_rises_as_far_as_the_system_accepts_and_never_falls() {
        for (soft, hard, accepted, expected) in [
            (256, None, u64::MAX, 65_536),
            (256, None, 24_576, 10_240),
            (1_024, Some(4_096), 4_096, 4_096),
            (20_000, None, 24_576, 20_000),
            (100_000, None, u64::MAX, 100_000),
        ] {
            let mut limit = Rlimit { current: Some(soft), maximum: hard };
            raise(limit, |asked| {
                (asked.current <= Some(accepted)).then(|| limit = asked).is_some()
            });
            assert_eq!(limit, Rlimit { current: Some(expected), maximum: hard });
        }
    }

    #[test]
    fn an_open_file_has_its_path() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(path_of(file.as_fd()), file.path().canonicalize().ok());
    }

    /// The test starts itself again, with a stray file as number 9.
    #[test]
    fn an_inherited_file_is_closed_and_an_own_one_stays_open() {
        const IN_CHILD: &str = "HAS_STRAY_FILE";
        if std::env::var_os(IN_CHILD).is_some() {
            let (own, stray) = (File::open("/dev/null").unwrap(), Path::new("/dev/fd/9"));
            assert!(stray.exists());
            close_inherited_files();
            assert!(!stray.exists() && own.metadata().is_ok());
            return;
        }
        let mut again = shell(r#"exec "$0" an_inherited_file_is_closed 9</dev/null"#);
        let output = again.arg(std::env::current_exe().unwrap()).env(IN_CHILD, "1").output();
        let said = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(said.contains("ok. 1 passed"), "{said}");
    }
}
