//! The one task of a process that works on a project's workspace.
//!
//! The task holds the workspace's lock only while there is work, so another process can use the
//! workspace in between. The task then finds that its own copy is out of date, and reads the store
//! again.

use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use agentprism_core::RunId;
use agentprism_store::RunWriter;
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::waiters::Waiters;
use crate::workspace::{Interrupter, Workspace};
use crate::{ReplError, Reply, Request, Resources, Wait, Workspaces};

const MOST_WAITING_ORDERS: usize = 64;
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub type Replier = oneshot::Sender<Result<Reply, ReplError>>;

pub struct Order {
    pub resources: Arc<Resources>,
    pub request: Request,
    pub reply: Replier,
}

/// The channels to a workspace's task. The list of workspaces holds one reference and each client
/// holds another, so the reference count tells whether there are clients.
pub struct Mailbox {
    pub orders: mpsc::Sender<Order>,
    /// A separate channel, so that interrupts are received during a step too.
    pub interrupts: mpsc::Sender<Order>,
    pub is_computing: Arc<AtomicBool>,
}

struct WorkspaceTask {
    all: Workspaces,
    project: PathBuf,
    /// The name of the workspace's lock, which stands for a run in the records of its worktrees.
    name: RunId,
    interrupter: Interrupter,
    lock: Option<RunWriter>,
    /// Keeps the daemon alive while the workspace has work, or a timer that is pending.
    busy: Option<TaskTrackerToken>,
    workspace: Option<Workspace>,
    waiters: Waiters,
    client_seen_at: Instant,
}

/// The task ends on shutdown, or when it has neither clients nor work.
pub fn start(all: Workspaces, project: PathBuf) -> Arc<Mailbox> {
    let (orders, received) = mpsc::channel(MOST_WAITING_ORDERS);
    let (interrupts, heard) = mpsc::channel(MOST_WAITING_ORDERS);
    let (is_computing, shutdown) = (Arc::<AtomicBool>::default(), all.shutdown.clone());
    let digest = Sha256::digest(project.as_os_str().as_encoded_bytes());
    let owner = WorkspaceTask {
        all,
        project,
        name: format!("repl-{}", hex::encode(&digest[..8])).parse().expect("letters and digits"),
        interrupter: Interrupter { heard, is_computing: is_computing.clone() },
        lock: None,
        busy: None,
        workspace: None,
        waiters: Waiters::default(),
        client_seen_at: Instant::now(),
    };
    tokio::spawn(shutdown.run_until_cancelled_owned(owner.serve(received)));
    Arc::new(Mailbox { orders, interrupts, is_computing })
}

impl WorkspaceTask {
    async fn serve(mut self, mut orders: mpsc::Receiver<Order>) {
        let mut checks = tokio::time::interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let stirred = async {
                let Some(workspace) = &mut self.workspace else { return pending().await };
                tokio::select! {
                    () = workspace.calls.stirred() => {}
                    () = self.waiters.due() => {}
                }
                workspace.resources.clone()
            };
            let worked = tokio::select! {
                biased;
                Some(order) = orders.recv() => self.obey(order).await,
                Some(order) = self.interrupter.heard.recv() => self.obey(order).await,
                _ = checks.tick() => {
                    if self.workspace.is_none() && self.leave(&orders) {
                        return;
                    }
                    self.check_clients().await
                }
                resources = stirred => self.take_up(resources).await,
            };
            if let Err(error) = async { worked.and(Ok(&mut self))?.report().await }.await {
                self.waiters.fail(&error);
                self.workspace = None;
            }
            if self.waiters.is_empty()
                && !self.workspace.as_ref().is_some_and(|open| open.calls.is_busy())
            {
                self.lock = None;
                self.busy.take_if(|_| {
                    !self.workspace.as_ref().is_some_and(|open| open.calls.has_timers())
                });
            }
        }
    }

    /// Takes the lock, and brings the workspace up to date.
    async fn take_up(&mut self, resources: Arc<Resources>) -> Result<(), ReplError> {
        if self.lock.is_none() {
            let claimed = resources.store.claim(&self.name).await?;
            let claimed = claimed
                .map_err(|owner| ReplError::Owned { project: self.project.clone(), owner })?;
            (self.lock, self.busy) = (Some(claimed), Some(self.all.busy.token()));
            if let Some(workspace) = &self.workspace
                && !workspace.is_current().await?
            {
                self.workspace = None;
            }
        }
        let workspace = match &mut self.workspace {
            Some(workspace) => workspace,
            None => self
                .workspace
                .insert(Workspace::open(&self.project, &self.name, resources.clone()).await?),
        };
        workspace.resources = resources;
        workspace.catch_up(&mut self.interrupter).await
    }

    async fn obey(&mut self, Order { resources, request, reply }: Order) -> Result<(), ReplError> {
        self.client_seen_at = Instant::now();
        self.waiters.serve(reply);
        self.take_up(resources).await?;
        self.report().await?;
        let Some(workspace) = &mut self.workspace else { return Err(ReplError::Stopped) };
        match request {
            Request::Eval { code, wait } if code.trim().is_empty() => self.waiters.wait(None, wait),
            Request::Eval { code, wait } => {
                self.waiters.announce_unclaimed(&mut workspace.state);
                self.waiters.wait(Some(workspace.state.cells + 1), wait);
                workspace.evaluate(&code, &mut self.interrupter).await?;
            }
            Request::Follow(cell) => self.waiters.wait(Some(cell), Wait::ForOutput),
            Request::Interrupt(call) => {
                let outcome = workspace.interrupt(call.as_deref(), &mut self.interrupter).await?;
                self.waiters.reply(Reply::Interrupted(outcome));
            }
        }
        Ok(())
    }

    async fn report(&mut self) -> Result<(), ReplError> {
        let Some(workspace) = self.workspace.as_mut().filter(|_| self.lock.is_some()) else {
            return Ok(());
        };
        if workspace.calls.wants_reset {
            workspace.reset().await?;
        }
        self.waiters.answer(workspace);
        workspace.save().await
    }

    fn has_clients(&self) -> bool {
        self.all
            .open
            .lock()
            .get(&self.project)
            .is_some_and(|mailbox| Arc::strong_count(mailbox) > 1)
    }

    /// Once the workspace has no client, closes its idle agents after a short while, and cancels
    /// its calls after `limits.repl_drain_ms`.
    async fn check_clients(&mut self) -> Result<(), ReplError> {
        if self.has_clients() {
            self.client_seen_at = Instant::now();
        }
        let Some(Workspace { resources, calls, .. }) = &self.workspace else { return Ok(()) };
        let (alone, bound) = (self.client_seen_at.elapsed(), resources.limits.repl_drain());
        let is_over =
            alone >= bound.max(CHECK_INTERVAL) || (!calls.is_busy() && !calls.has_timers());
        if alone < resources.limits.idle_process().min(bound).max(CHECK_INTERVAL)
            || !(is_over || calls.has_idle_sessions())
        {
            return Ok(());
        }
        if !calls.is_busy() && !calls.has_idle_sessions() {
            self.workspace = None;
            return Ok(());
        }
        self.take_up(resources.clone()).await?;
        match self.workspace.take_if(|_| alone >= bound) {
            Some(workspace) => workspace.give_up(bound).await?,
            None => {
                self.workspace.iter().for_each(|workspace| workspace.calls.close_idle_sessions())
            }
        }
        Ok(())
    }

    /// Removes the workspace from the list if nobody uses it, and returns whether it did. The check
    /// is made under the list's lock, so that no client can get the mailbox meanwhile.
    fn leave(&self, orders: &mpsc::Receiver<Order>) -> bool {
        let mut open = self.all.open.lock();
        let is_unused =
            open.get(&self.project).is_none_or(|mailbox| Arc::strong_count(mailbox) == 1)
                && orders.is_empty();
        if is_unused {
            open.remove(&self.project);
        }
        is_unused
    }
}
