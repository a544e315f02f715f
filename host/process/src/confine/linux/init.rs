//! The first process of the namespace. It reaps orphans, ends with the program, and covers again a file
//! that is replaced from outside, which loses its mount.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use rustix::process::{
    DumpableBehavior, Pid, Signal, WaitOptions, set_dumpable_behavior,
    set_parent_process_death_signal, wait,
};

use super::super::covers::Cover;
use super::super::launcher::{Note, Plan};
use super::super::sweep::Identity;
use super::namespaces::fork;
use super::view;

/// Forks, and returns only in the child, which is process 1 of the new namespace. The launcher stays
/// outside, and exits with that child's code.
#[allow(unsafe_code)]
pub fn become_first_process() -> io::Result<()> {
    let Some(child) = fork()? else {
        return Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
    };
    // The guard sends this to the whole group, and gives the program time to end.
    // SAFETY: It installs no handler.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
    end_with(child)
}

/// Forks, and returns only in the child, which goes on to become the program. The parent keeps the
/// protected files covered until the program ends.
pub fn start_program(plan: &Plan, notes: OwnedFd) -> io::Result<()> {
    // With no watch, the guard is never told that a replacement was the user's, and so undoes it.
    let watch = Watch::start(&plan.covers).ok();
    // This process keeps the right to mount, so the program must not look into it.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let Some(program) = fork()? else { return Ok(()) };
    if let Some(watch) = watch {
        std::thread::Builder::new().spawn(move || watch.keep_covered(&notes))?;
    }
    end_with(program)
}

fn end_with(child: Pid) -> ! {
    // The owner must see the end of the program's output when the program closes it.
    if let Ok(null) = File::open("/dev/null") {
        let _ = (rustix::stdio::dup2_stdin(&null), rustix::stdio::dup2_stdout(&null));
    }
    loop {
        match wait(WaitOptions::empty()) {
            Ok(Some((ended, status))) if ended == child => {
                let signalled = status.terminating_signal().map(|signal| 128 + signal);
                std::process::exit(status.exit_status().or(signalled).unwrap_or(1));
            }
            Err(error) if error != Errno::INTR => std::process::exit(1),
            _ => {}
        }
    }
}

struct Watch {
    events: OwnedFd,
    /// By the descriptor of each one's watch.
    folders: HashMap<i32, PathBuf>,
    covers: HashMap<PathBuf, Cover>,
    /// What has happened to each file since it lost its mount.
    exposed: HashMap<PathBuf, Vec<ReadFlags>>,
}

impl Watch {
    fn start(covers: &[Cover]) -> io::Result<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let wanted = WatchFlags::MOVE
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE;
        let watch = |folder: &Path| {
            Some((inotify::add_watch(&events, folder, wanted).ok()?, folder.into()))
        };
        let folders = covers.iter().filter_map(|cover| watch(cover.path.parent()?)).collect();
        let covers = covers.iter().map(|cover| (cover.path.clone(), cover.clone())).collect();
        Ok(Self { events, folders, covers, exposed: HashMap::new() })
    }

    /// The process cannot rename a file over a mount. So a file whose only event is such a rename is the
    /// user's, unless someone still has it open to write.
    fn keep_covered(mut self, notes: &OwnedFd) {
        loop {
            let cover = |path: &PathBuf| {
                let (identity, file) =
                    (Identity::of(path)?, path.is_file().then(|| File::open(path)));
                view::cover_again(&self.covers[path]).ok()?;
                Some((
                    path.clone(),
                    file.and_then(Result::ok).filter(has_no_writer).map(|_| identity),
                ))
            };
            let covered: Vec<_> = self.exposed.keys().filter_map(cover).collect();
            if covered.is_empty() {
                let _ = poll(&mut [PollFd::new(&self.events, PollFlags::IN)], None);
            }
            // All that happened before the mounts is in the queue by now.
            self.read_events();
            for (path, identity) in covered {
                let is_users =
                    self.exposed.remove(&path).is_some_and(|all| all == [ReadFlags::MOVED_TO]);
                if let Some(identity) = identity.filter(|_| is_users) {
                    let _ = Note::Covered { path, identity }.send(notes, None);
                } else if view::is_uncovered(&path) {
                    self.exposed.insert(path, vec![ReadFlags::MODIFY]);
                }
            }
        }
    }

    fn read_events(&mut self) {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        while let Ok(event) = reader.next() {
            let (flags, folder) = (event.events(), self.folders.get(&event.wd()));
            let Some((folder, name)) = folder.zip(event.file_name()) else {
                // Events were lost.
                for path in self.covers.keys().filter(|path| view::is_uncovered(path)) {
                    self.exposed.entry(path.clone()).or_default().push(flags);
                }
                continue;
            };
            let path = folder.join(std::ffi::OsStr::from_bytes(name.to_bytes()));
            let is_in_place = flags.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE);
            if self.covers.contains_key(&path) && (!is_in_place || self.exposed.contains_key(&path))
            {
                self.exposed.entry(path).or_default().push(flags);
            }
        }
    }
}

/// The kernel grants a read lease only if nobody has the file open to write. Closing the file ends it.
#[allow(unsafe_code)]
fn has_no_writer(file: &File) -> bool {
    // SAFETY: The call takes no pointer, and the descriptor is open.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0 }
}
