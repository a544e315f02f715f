//! Builds a process's view of the files, in layers. An inner layer lies on top of an outer one.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use agentprism_core::paths;
use rustix::fs::{Access, StatVfsMountFlags, access, fstatvfs, symlinkat};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use rustix::process::{chdir, geteuid, pivot_root};

use super::super::covers::Cover;
use super::super::launcher::Plan;
use super::mounts::{self, at, bind, make, open};

const DEVICES: [&str; 6] =
    ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
];
/// Root can change the whole machine through these, with no capability.
const ROOTS_CONTROLS: [&str; 4] = ["/proc/bus", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

enum Source {
    /// What is there stays.
    Unchanged,
    Path(PathBuf),
    /// The same, but only over a path that is there.
    Cover(PathBuf),
    /// A new file system, with its options.
    New(&'static str, &'static CStr),
}

#[derive(Clone, Copy, PartialEq)]
enum Rights {
    Read,
    Write,
}

#[derive(Default)]
struct View {
    layers: BTreeMap<PathBuf, (Source, Rights)>,
    /// Folders that must not be renamed, because protected paths lie below them.
    pinned: BTreeSet<PathBuf>,
}

/// Makes every file read-only, apart from the writable folders.
pub fn seal(Plan { orders, private, .. }: &Plan) -> io::Result<()> {
    let (confinement, mut view) = (&orders.confinement, View::default());
    view.layers.insert("/".into(), (Source::Unchanged, Rights::Read));
    // An agent's own sandbox writes its map of users there.
    view.layers.insert("/proc".into(), (Source::Unchanged, Rights::Write));
    view.add_devices(|folder| confinement.write.iter().any(|root| root.starts_with(folder)));
    for root in confinement.write.iter().chain([&private.temporary()]) {
        let source =
            if root.parent().is_some() { Source::Path(root.clone()) } else { Source::Unchanged };
        view.layers.insert(root.clone(), (source, Rights::Write));
    }
    confinement.protected.iter().for_each(|path| view.protect(path, None));
    view.build(Path::new("/"), |_| Ok(()))
}

/// Leaves the process only what it was granted. Returns the folders that hold nothing of anyone else's.
pub fn enter(Plan { orders, covers, git_folders, private, .. }: &Plan) -> io::Result<Vec<PathBuf>> {
    let (confinement, mut view) = (&orders.confinement, View::default());
    let empty = || (Source::New("tmpfs", c"mode=755"), Rights::Read);
    view.layers.insert("/".into(), empty());
    let mut own = vec![private.temporary(), "/dev/shm".into()];
    view.show(&private.temporary(), Rights::Write);
    let scratch = confinement.home.iter().map(|home| (&**home, private.home()));
    let scratch = scratch.chain([(Path::new("/tmp"), private.tmp())]);
    for (path, source) in scratch.filter(|(path, _)| !confinement.is_readable(path)) {
        own.push(path.to_owned());
        view.layers.insert(path.to_owned(), (Source::Path(source), Rights::Write));
    }
    // A write beside the project must fail, and not be lost with the private folder that it landed in.
    for folder in &confinement.empty {
        let is_child =
            |above: &&Path| above.parent().is_some_and(|it| own.iter().any(|own| own == it));
        for above in folder.ancestors().filter(is_child).filter(|it| !confinement.is_readable(it)) {
            view.layers.entry(above.to_owned()).or_insert_with(empty);
        }
    }
    view.add_devices(|folder| confinement.is_readable(folder));
    DEVICES.iter().for_each(|device| view.show(device.as_ref(), Rights::Read));
    view.show(&private.stand_ins(), Rights::Read);
    let is_outermost =
        |path: &&PathBuf| !path.parent().is_some_and(|it| confinement.is_readable(it));
    confinement.read.iter().filter(is_outermost).for_each(|root| view.show(root, Rights::Read));
    let is_outermost =
        |path: &&PathBuf| !path.parent().is_some_and(|it| confinement.is_writable(it));
    confinement.write.iter().filter(is_outermost).for_each(|root| view.show(root, Rights::Write));
    if let Some((git, folders)) = confinement.worktree_git.as_ref().zip(git_folders.as_ref()) {
        view.layers.insert(git.clone(), (Source::Path(private.worktree_git()), Rights::Write));
        folders.iter().for_each(|folder| view.show(folder, Rights::Read));
    }
    confinement.protected.iter().for_each(|path| view.protect(path, None));
    // A read-only call may still write its agent's state, wherever that lies.
    let is_in_protected =
        |root: &&PathBuf| confinement.protected.iter().any(|it| root.starts_with(it));
    confinement
        .write
        .iter()
        .filter(is_in_protected)
        .for_each(|root| view.show(root, Rights::Write));
    view.pinned
        .extend(confinement.project.iter().flat_map(|top| top.ancestors()).map(PathBuf::from));
    let mut hidden: Vec<&Path> = Vec::new();
    for Cover { path, stand_in } in covers {
        view.protect(path, stand_in.clone());
        hidden.extend(stand_in.as_ref().map(|_| &**path));
    }
    let is_hidden = |path: &Path| path.ancestors().skip(1).any(|above| hidden.contains(&above));
    view.layers.retain(|path, _| !is_hidden(path));
    view.layers.insert("/proc".into(), (Source::New("proc", c""), Rights::Write));

    let root = private.root();
    view.build(&root, |inside| {
        // What cannot be made is there already, or lies in a hidden folder.
        confinement
            .empty
            .iter()
            .filter(|it| !confinement.is_readable(it))
            .for_each(|it| drop(make(&inside(it), true)));
        let links = confinement.links.iter().map(|(link, target)| (&**link, &**target));
        let of_devices = DEVICE_LINKS.map(|(link, target)| (Path::new(link), Path::new(target)));
        for (link, target) in
            links.chain(of_devices).filter(|(link, _)| !confinement.is_readable(link))
        {
            if let Some((folder, name)) = link.parent().zip(link.file_name()) {
                let _ = make(&inside(folder), true).map(|folder| symlinkat(target, folder, name));
            }
        }
        Ok(())
    })?;
    // An agent's own sandbox binds the root.
    mount_change(&root, MountPropagationFlags::PRIVATE)?;
    chdir(&root)?;
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    chdir("/")?;
    let controls = ROOTS_CONTROLS.iter().map(Path::new).filter(|_| geteuid().is_root());
    for path in controls.filter(|path| path.exists()) {
        cover_again(&Cover { path: path.to_owned(), stand_in: None })?;
    }
    // A rule for a folder also holds for the granted ones that are mounted below it.
    own.retain(|folder| {
        !confinement.read.iter().chain(&confinement.write).any(|it| it.starts_with(folder))
    });
    Ok(own)
}

pub fn cover_again(Cover { path, stand_in }: &Cover) -> io::Result<()> {
    open(path)?;
    bind(&open(stand_in.as_ref().unwrap_or(path))?, path)?;
    let mounted = mounts::mounted()?;
    mounted.iter().filter(|it| it.path.starts_with(path)).try_for_each(|it| it.make_read_only())
}

pub fn is_uncovered(path: &Path) -> bool {
    path.exists() && mounts::mounted().is_ok_and(|all| all.iter().all(|it| it.path != path))
}

/// Whether this process already lacks what the cover would take from it.
pub fn is_in_force(Cover { path, stand_in }: &Cover) -> bool {
    let denied = if stand_in.is_some() { Access::READ_OK } else { Access::WRITE_OK };
    path.is_symlink() || access(path, denied).is_err()
}

impl View {
    /// What cannot be opened is not granted.
    fn show(&mut self, path: &Path, rights: Rights) {
        if open(path).is_ok() {
            self.layers.insert(path.to_owned(), (Source::Path(path.to_owned()), rights));
        }
    }

    fn protect(&mut self, path: &Path, stand_in: Option<PathBuf>) {
        let source = Source::Cover(stand_in.unwrap_or(path.to_owned()));
        self.layers.insert(path.to_owned(), (source, Rights::Read));
        self.pinned.extend(path.ancestors().skip(1).map(PathBuf::from));
    }

    /// Gives it shared memory and terminals of its own.
    fn add_devices(&mut self, is_in_use: impl Fn(&Path) -> bool) {
        for (path, source) in [
            ("/dev/shm", Source::New("tmpfs", c"mode=700")),
            ("/dev/pts", Source::New("devpts", c"newinstance,ptmxmode=666")),
        ] {
            if Path::new(path).is_dir() && !is_in_use(path.as_ref()) {
                self.layers.insert(path.into(), (source, Rights::Write));
            }
        }
    }

    fn layer_of<'a>(&self, path: &'a Path) -> Option<(&'a Path, Rights)> {
        path.ancestors().find_map(|above| Some((above, self.layers.get(above)?.1)))
    }

    /// Mounts the layers below `root`. `furnish` may add to them before they become read-only.
    fn build(
        &self,
        root: &Path,
        furnish: impl FnOnce(&dyn Fn(&Path) -> PathBuf) -> io::Result<()>,
    ) -> io::Result<()> {
        let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
        for (path, (source, rights)) in &self.layers {
            let target = inside(path);
            match source {
                Source::Unchanged => {}
                Source::New(kind, options) => mount_new(kind, options, &target)?,
                Source::Cover(_) if paths::is_missing(&target) => {}
                Source::Path(source) | Source::Cover(source) => {
                    let source = match open(source) {
                        // Another guard has removed it, or the user has.
                        Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                        opened => opened?,
                    };
                    bind(&source, &target)?;
                    if *rights == Rights::Write && self.pin(path, &inside)? {
                        bind(&source, &target)?;
                    }
                }
            }
            if matches!((source, rights), (Source::Unchanged, Rights::Write)) {
                self.pin(path, &inside)?;
            } else if target == root && root.parent().is_some() {
                // Otherwise a layer that holds the root would bring a copy of it along.
                mount_change(root, MountPropagationFlags::UNBINDABLE)?;
            }
        }
        furnish(&inside)?;
        let rights_at = |path: &Path| {
            let path = Path::new("/").join(path.strip_prefix(root).ok()?);
            self.layer_of(&path).map(|(_, rights)| rights)
        };
        // Of several mounts at one path, only the last can be reached.
        let mounted = mounts::mounted()?.into_iter().map(|mounted| (mounted.path.clone(), mounted));
        let mounted = BTreeMap::from_iter(mounted).into_values();
        mounted
            .filter(|it| rights_at(&it.path) == Some(Rights::Read))
            .try_for_each(|it| it.make_read_only())?;

        let read_only = self.layers.iter().filter(|(_, (_, rights))| *rights == Rights::Read);
        let is_open = |opened: OwnedFd| {
            fstatvfs(opened).is_ok_and(|it| !it.f_flag.contains(StatVfsMountFlags::RDONLY))
        };
        let mut targets = read_only.map(|(path, _)| inside(path)).filter(|it| !it.is_symlink());
        match targets.find(|target| open(target).is_ok_and(is_open)) {
            Some(target) => Err(at(&target, Errno::AGAIN)),
            None => Ok(()),
        }
    }

    /// Keeps the pinned folders of a layer from being renamed, and returns whether there were any.
    /// A folder with a mount on it cannot be renamed, even once another mount hides that one. The
    /// mount is hidden so that a move into the folder does not cross file systems.
    fn pin(&self, layer: &Path, inside: &impl Fn(&Path) -> PathBuf) -> io::Result<bool> {
        let is_its = |folder: &&PathBuf| {
            *folder != layer
                && self.layer_of(folder).is_some_and(|(its, _)| its == layer)
                && folder.is_dir()
                && inside(folder).is_dir()
        };
        let folders: Vec<_> = self.pinned.iter().filter(is_its).map(|it| inside(it)).collect();
        folders.iter().try_for_each(|folder| bind(&open(folder)?, folder))?;
        Ok(!folders.is_empty())
    }
}

fn mount_new(kind: &str, options: &CStr, path: &Path) -> io::Result<()> {
    let target = make(path, true)?;
    match mount(kind, mounts::path_of(&target), kind, MountFlags::NOSUID, options) {
        // A container that hides parts of its /proc may mount no other. In the old one, the process can
        // list the others, but it can neither signal nor inspect them.
        Err(Errno::PERM) if kind == "proc" => bind(&open("/proc".as_ref())?, path),
        mounted => mounted.map_err(|errno| at(path, errno)),
    }
}
