//! The host's line to the guards of confined processes. It asks them to look over the files around a
//! turn, and passes what they report to the call that is being served.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::CallObserver;
use agentprism_core::approval::{Decision, quoted};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::os;
use crate::Launch;

/// The most reports of network failures between two requests from the host. A process could
/// otherwise fill the store with events.
const MOST_REPORTS: usize = 100;
/// How long the host waits for a guard's answer. A stopped guard never gives one.
const ANSWER_WAIT: Duration = Duration::from_secs(120);

/// The host's request to a guard, before or after a turn. It is sent as one byte.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    BeforeWork = b'b' as isize,
    AfterWork = b'a' as isize,
}

/// What a guard tells the host. It is sent as a line of JSON.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Report {
    Refused {
        host: String,
        reason: String,
    },
    Unreachable {
        host: String,
        problem: String,
    },
    /// `outcome` says what became of the file.
    Written {
        path: PathBuf,
        outcome: String,
    },
    OverLimit {
        reason: String,
    },
    /// The answer to a [`Moment`].
    Done,
}

/// Queues a guard's reports. It drops a network failure that it has already reported since the last
/// [`Moment`].
#[derive(Clone)]
pub(super) struct Reporter {
    lines: mpsc::UnboundedSender<Report>,
    sent: Arc<Mutex<HashSet<Report>>>,
}

impl Reporter {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Report>) {
        let (lines, reports) = mpsc::unbounded_channel();
        (Self { lines, sent: Arc::default() }, reports)
    }

    pub fn send(&self, report: Report) {
        let mut sent = self.sent.lock();
        let is_due = match report {
            Report::Done => {
                sent.clear();
                true
            }
            Report::Written { .. } | Report::OverLimit { .. } => true,
            _ => sent.len() < MOST_REPORTS && sent.insert(report.clone()),
        };
        if is_due {
            let _ = self.lines.send(report);
        }
    }
}

/// Listens for guards, for as long as any clone of it lives.
#[derive(Clone)]
pub struct Overseer {
    socket: String,
    shared: Arc<Shared>,
    _task: Arc<JoinSet<()>>,
    /// Removes the socket's file, on a system where it has one.
    _socket_file: Option<Arc<TempPath>>,
}

type Question = (Moment, oneshot::Sender<()>);

#[derive(Default)]
struct Shared {
    /// What messages call the processes.
    subject: String,
    guards: Mutex<Vec<mpsc::Sender<Question>>>,
    audience: Mutex<Audience>,
}

#[derive(Default)]
struct Audience {
    /// Reports go to the last observer in the list.
    observers: Vec<Arc<dyn CallObserver>>,
    untold: Vec<Report>,
}

/// One call's use of the confined processes. While it lives, its observer may get the guards'
/// reports.
pub struct Attendance {
    overseer: Overseer,
    observer: Arc<dyn CallObserver>,
}

impl Launch {
    /// Makes the process's guard report to `overseer`, if the process is confined.
    pub fn report_to(&mut self, overseer: &Overseer) {
        if let Some(confinement) = &mut self.confinement {
            confinement.overseer = Some(overseer.socket.clone());
        }
    }
}

impl Overseer {
    /// Starts an overseer for this process alone, if it is confined.
    pub fn of(launch: &mut Launch, subject: String) -> std::io::Result<Option<Self>> {
        let is_confined = launch.confinement.as_ref().is_some_and(|it| !it.is_only_sealed);
        let overseer = is_confined.then(|| Self::start(subject)).transpose()?;
        Ok(overseer.inspect(|overseer| launch.report_to(overseer)))
    }

    /// This must be called within a Tokio runtime.
    pub fn start(subject: String) -> std::io::Result<Self> {
        let socket = format!("agentprism-{}", uuid::Uuid::new_v4().simple());
        let (shared, mut task) =
            (Arc::new(Shared { subject, ..Shared::default() }), JoinSet::new());
        let listener = os::listen(&socket)?;
        let file = listener.local_addr()?.as_pathname().map(TempPath::try_from_path).transpose()?;
        listener.set_nonblocking(true)?;
        task.spawn(shared.clone().accept(UnixListener::from_std(listener)?));
        Ok(Self { socket, shared, _task: task.into(), _socket_file: file.map(Arc::new) })
    }

    /// Call this before the processes are given work.
    pub async fn attend(&self, observer: Arc<dyn CallObserver>) -> Attendance {
        let attendance = Attendance { overseer: self.clone(), observer };
        attendance.ask(Moment::BeforeWork).await;
        attendance
    }
}

impl Attendance {
    /// When it returns, what the processes should not have written is gone, and has been reported.
    pub async fn finish(self) {
        self.ask(Moment::AfterWork).await;
    }

    async fn ask(&self, moment: Moment) {
        let shared = &self.overseer.shared;
        let untold = {
            let mut audience = shared.audience.lock();
            self.leave(&mut audience);
            audience.observers.push(self.observer.clone());
            std::mem::take(&mut audience.untold)
        };
        untold.into_iter().for_each(|report| shared.tell(report));
        let guards = shared.guards.lock().clone();
        for guard in guards {
            let (answer, answered) = oneshot::channel();
            if guard.send((moment, answer)).await.is_ok() {
                let _ = tokio::time::timeout(ANSWER_WAIT, answered).await;
            }
        }
    }

    fn leave(&self, audience: &mut Audience) {
        let own = audience.observers.iter().position(|other| Arc::ptr_eq(other, &self.observer));
        own.map(|at| audience.observers.remove(at));
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.leave(&mut self.overseer.shared.audience.lock());
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: UnixListener) {
        let (mut lines, user) = (JoinSet::new(), rustix::process::geteuid().as_raw());
        while let Ok((stream, _)) = listener.accept().await {
            if stream.peer_cred().is_ok_and(|peer| peer.uid() == user) {
                let (guard, questions) = mpsc::channel(1);
                self.guards.lock().push(guard);
                lines.spawn(self.clone().converse(stream, questions));
            }
        }
    }

    async fn converse(
        self: Arc<Self>,
        stream: UnixStream,
        mut questions: mpsc::Receiver<Question>,
    ) {
        let (reader, mut writer) = stream.into_split();
        let (mut lines, mut waiting) = (BufReader::new(reader).lines(), None);
        // The guard waits for this, so that it cannot end before the host knows of it.
        let _ = writer.write_u8(b'\n').await;
        loop {
            tokio::select! {
                Some((moment, answer)) = questions.recv(), if waiting.is_none() => {
                    // If the guard has gone, its last reports are still read.
                    let _ = writer.write_u8(moment as u8).await;
                    waiting = Some(answer);
                }
                line = lines.next_line() => {
                    match line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
                        Some(Report::Done) => waiting = None,
                        Some(report) => self.tell(report),
                        None => return,
                    }
                }
            }
        }
    }

    fn tell(&self, report: Report) {
        let mut audience = self.audience.lock();
        let Some(observer) = audience.observers.last().cloned() else {
            let has_room = audience.untold.len() < MOST_REPORTS;
            return audience.untold.extend(has_room.then_some(report));
        };
        drop(audience);
        let subject = &self.subject;
        let denial = match report {
            Report::Refused { host, reason } => {
                Decision::denial(format!("{subject}: reaching {host}"), reason)
            }
            Report::Written { path, outcome } => {
                Decision::denial(format!("{subject}: writing {}", quoted(path)), outcome)
            }
            Report::OverLimit { reason } => {
                Decision::denial(format!("{subject}: using more"), reason)
            }
            Report::Unreachable { host, problem } => {
                return observer.warn(&format!("{subject} cannot reach {host}: {problem}"));
            }
            Report::Done => return,
        };
        observer.denied_aside(denial);
    }
}
