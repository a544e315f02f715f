//! The guard's work for a confined process: what it prepares, serves while that runs, and clears away.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::config::{HostPattern, Network};
use agentprism_core::paths;
use parking_lot::Mutex;
use rustix::io::FdFlags;
use rustix::process::Pid;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::TcpListener;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::UnboundedReceiver;

use super::git_index::IndexCopy;
use super::launcher::{LAUNCHER_MODE, Note, Plan, Private};
use super::overseer::{Moment, Report, Reporter};
use super::placeholders::Placeholders;
use super::proxy::{self, Proxy};
use super::sweep::Sweeper;
use super::{Confinement, Orders, Resources, covers, os};
use crate::helper_program;

const BETWEEN_MEASURES: Duration = Duration::from_millis(100);
/// The user may have saved a file just now, and the note that says so may be on its way.
const VOUCHING_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct Warden {
    confinement: Confinement,
    /// From the launcher, and later from the first process of its namespace.
    notes: tokio::net::UnixDatagram,
    launchers_end: Option<UnixDatagram>,
    sweeper: Option<Arc<Mutex<Sweeper>>>,
    git: IndexCopy,
    reporter: Reporter,
    reports: UnboundedReceiver<Report>,
    questions: Option<OwnedReadHalf>,
    overseer: Option<OwnedWriteHalf>,
    _placeholders: Placeholders,
    _folder: OwnFolder,
}

/// The guard's temporary folder. Only its user can enter it, because the plan file there holds the
/// process's variables for a moment.
struct OwnFolder(TempDir);

impl OwnFolder {
    fn make(parent: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder
            .prefix("agentprism-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .map(Self)
    }
}

impl Drop for OwnFolder {
    /// Makes each folder writable first. A read-only one, as in Go's cache, could not be emptied.
    fn drop(&mut self) {
        let mut pending = vec![self.0.path().to_owned()];
        while let Some(folder) = pending.pop() {
            let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(folders.map(|entry| entry.path()));
        }
    }
}

impl Warden {
    /// Also returns the launcher's command, which lacks only the program and its arguments.
    pub async fn prepare(mut orders: Orders) -> io::Result<(Self, Command)> {
        let confinement = &mut orders.confinement;
        let (questions, overseer) = connect(confinement.overseer.take()).await.unzip();
        let parent = confinement.temporary.take().unwrap_or_else(std::env::temp_dir);
        let folder = OwnFolder::make(&paths::resolve(&parent))?;
        let private = Private(folder.0.path().to_owned());
        private.folders().iter().try_for_each(fs::create_dir)?;
        let is_to_make =
            |root: &&PathBuf| paths::is_missing(root) && paths::resolve(root) == **root;
        for root in confinement.write.iter().filter(is_to_make) {
            fs::create_dir_all(root)
                .map_err(|error| io::Error::other(format!("{}: {error}", root.display())))?;
        }
        // A nested process inherits the mounts of the one that starts it, whose guard also sweeps.
        let is_outermost = !(confinement.is_nested || confinement.is_only_sealed);
        // macOS mounts nothing on them, and drops the sticky bit by which they would be removed.
        let needs_placeholders = is_outermost && cfg!(target_os = "linux");
        let placeholders =
            needs_placeholders.then(|| Placeholders::hold(confinement)).transpose()?;
        let found =
            if confinement.is_only_sealed { BTreeMap::new() } else { covers::find(confinement) };
        let sweeper =
            is_outermost.then(|| Sweeper::new(confinement.clone(), found.keys().cloned()));
        let git = IndexCopy::new(confinement, &found, is_outermost, &private);
        git.refresh()?;
        let mut covers = covers::make(confinement, found, &private.stand_ins())?;
        covers.extend(git.cover());
        let git_folders = git.worktree_folders();

        let temporary = private.temporary().to_string_lossy().into_owned();
        orders.env.insert("TMPDIR".to_owned(), temporary.clone());
        orders.env.entry("HOME".to_owned()).or_insert(temporary);

        let (notes, launchers_end) = UnixDatagram::pair()?;
        rustix::io::fcntl_setfd(&launchers_end, FdFlags::empty())?;
        notes.set_nonblocking(true)?;
        let (confinement, file) = (orders.confinement.clone(), folder.0.path().join("plan"));
        let plan = Plan { orders, covers, git_folders, private, notes: launchers_end.as_raw_fd() };
        // The plan goes in a file, because it may be too large for an environment variable.
        fs::write(&file, serde_json::to_vec(&plan)?)?;
        let mut launcher = Command::new(helper_program()?);
        // By this name, a process that cannot see its guard still knows that it is an agent's.
        launcher.arg0(std::env::args_os().next().unwrap_or_default());
        launcher.arg(LAUNCHER_MODE).arg(file).env_clear();
        let (reporter, reports) = Reporter::new();
        let warden = Self {
            confinement,
            notes: tokio::net::UnixDatagram::from_std(notes)?,
            launchers_end: Some(launchers_end),
            sweeper: sweeper.map(|sweeper| Mutex::new(sweeper).into()),
            git,
            reporter,
            reports,
            questions,
            overseer,
            _placeholders: placeholders.unwrap_or_default(),
            _folder: folder,
        };
        Ok((warden, launcher))
    }

    /// Serves the launcher and the overseer. It returns only if the process has passed a limit, and
    /// must be ended.
    pub async fn serve(&mut self, launcher: Pid) {
        self.launchers_end = None;
        let mut over_limit = std::pin::pin!(over_limit(self.confinement.limits, launcher));
        loop {
            let question = async { self.questions.as_mut()?.read_u8().await.ok() };
            let note = self.notes.async_io(Interest::READABLE, || Note::receive(&self.notes));
            tokio::select! {
                biased;
                reason = &mut over_limit => {
                    eprintln!("agentprism ended this process: {reason}");
                    return self.reporter.send(Report::OverLimit { reason });
                }
                Ok((note, listener)) = note => self.take_note(note, listener),
                Some(report) = self.reports.recv() => self.tell(report).await,
                Some(moment) = question => {
                    if moment == Moment::AfterWork as u8 {
                        self.sweep().await;
                    } else if let Err(error) = self.git.refresh() {
                        eprintln!("cannot copy Git's index: {error}");
                    }
                    self.reporter.send(Report::Done);
                }
            }
        }
    }

    /// Call this once all of its processes are gone.
    pub async fn finish(mut self) {
        self.sweep().await;
        while let Ok(report) = self.reports.try_recv() {
            self.tell(report).await;
        }
    }

    fn take_note(&self, note: Note, listener: Option<std::net::TcpListener>) {
        let listener = listener.and_then(|listener| {
            listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)).ok()
        });
        let Confinement { network, configured_hosts, proxies, port, .. } = &self.confinement;
        match (note, listener) {
            (Note::Covered { path, identity }, _) => {
                self.sweeper
                    .iter()
                    .for_each(|sweeper| sweeper.lock().accept(path.clone(), identity));
            }
            (Note::Proxy, Some(listener)) => {
                let own = port.map(|port| HostPattern::of_address([127, 0, 0, 1].into(), port));
                let proxy = Proxy {
                    allowed: Network::Hosts(
                        network.patterns().iter().cloned().chain(own).collect(),
                    ),
                    configured: configured_hosts.clone(),
                    upstream: proxies.clone(),
                    reporter: self.reporter.clone(),
                };
                tokio::spawn(proxy.serve(listener));
            }
            (Note::Relay(address), Some(listener)) => {
                // A server on `localhost` may listen on either address.
                let other = SocketAddr::from((Ipv6Addr::LOCALHOST, address.port()));
                tokio::spawn(proxy::relay(listener, vec![address, other]));
            }
            (Note::Proxy | Note::Relay(_), None) => {}
        }
    }

    async fn sweep(&self) {
        let (Some(sweeper), reporter) = (self.sweeper.clone(), self.reporter.clone()) else {
            return;
        };
        if sweeper.lock().has_replaced_files() {
            tokio::time::sleep(VOUCHING_WAIT).await;
        }
        while let Ok((note, listener)) = Note::receive(&self.notes) {
            self.take_note(note, listener);
        }
        let sweep = move || sweeper.lock().sweep().into_iter().for_each(|it| reporter.send(it));
        let _ = tokio::task::spawn_blocking(sweep).await;
    }

    async fn tell(&mut self, report: Report) {
        if let Report::Written { path, outcome } = &report {
            eprintln!("{}: {outcome}", path.display());
        }
        if let Some((overseer, line)) =
            self.overseer.as_mut().zip(serde_json::to_string(&report).ok())
        {
            let _ = overseer.write_all((line + "\n").as_bytes()).await;
        }
    }
}

async fn connect(socket: Option<String>) -> Option<(OwnedReadHalf, OwnedWriteHalf)> {
    let stream = os::connect(&socket?).ok()?;
    stream.set_nonblocking(true).ok()?;
    let mut stream = tokio::net::UnixStream::from_std(stream).ok()?;
    stream.read_u8().await.ok()?;
    Some(stream.into_split())
}

/// Returns the reason once the process and its descendants together are past a limit.
async fn over_limit(limits: Resources, launcher: Pid) -> String {
    while limits.memory_bytes.or(limits.processes).is_some() {
        tokio::time::sleep(BETWEEN_MEASURES).await;
        let (processes, memory_bytes) =
            os::measure(launcher, limits.memory_bytes.map_or(u64::MAX, Into::into));
        if let Some(most) = limits.processes.filter(|most| processes > most.get()) {
            return format!(
                "it had {processes} processes, and the policy's max_processes is {most}"
            );
        }
        if let Some(most) = limits.memory_bytes.filter(|most| memory_bytes > most.get()) {
            return format!(
                "it used {memory_bytes} bytes of memory, and the policy's max_memory_bytes is {most}"
            );
        }
    }
    std::future::pending().await
}
