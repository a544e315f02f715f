//! One JavaScript workspace for each project, which outlives its process. This is not a public API.
//!
//! A workspace moves in steps: a cell, or one outcome, run until nothing is left to do. The pages of
//! memory that a step changed and the requests that it made are committed together, and only then
//! is a request acted on. So a step that fails is undone by loading the last image, and after a
//! crash the store knows every call that the image waits for.

mod ask;
mod calls;
mod image;
mod long_text;
mod message;
mod outcome;
mod owner;
mod state;
mod waiters;
mod workspace;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use agentprism_calls::Workers;
use agentprism_core::config::Limits;
use agentprism_core::text;
use agentprism_engine::{DefaultBackend, Engine};
use agentprism_store::Store;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use crate::message::{Interrupted, ReplError, Reply, Report, Request, Wait};
use crate::owner::{Mailbox, Order};

/// How much longer than its `Wait` a request waits for a step to end.
const GRACE: Duration = Duration::from_secs(1);

/// The services and settings for one client request, and for the calls that follow from it.
pub struct Resources {
    pub engine: Engine,
    pub store: Store,
    pub limits: Limits,
    pub workers: Arc<Workers>,
    pub default_backend: Arc<dyn DefaultBackend>,
}

/// The workspaces that this process has open.
#[derive(Clone)]
pub struct Workspaces {
    open: Arc<Mutex<HashMap<PathBuf, Arc<Mailbox>>>>,
    /// Each workspace holds a token of this tracker while it has work, which keeps the daemon
    /// alive.
    busy: TaskTracker,
    shutdown: CancellationToken,
}

/// A workspace that a client has used keeps its idle agents until the client is dropped.
#[derive(Default)]
pub struct Client(Mutex<HashMap<PathBuf, Arc<Mailbox>>>);

impl Workspaces {
    pub fn new(busy: TaskTracker, shutdown: CancellationToken) -> Self {
        Self { open: Arc::default(), busy, shutdown }
    }

    /// `project` is canonical. If the future is dropped, the code still runs and the next reply has
    /// its output.
    pub async fn serve(
        &self,
        client: &Client,
        project: &Path,
        resources: Resources,
        request: Request,
    ) -> Result<Reply, ReplError> {
        let most_bytes = resources.limits.script_bytes.get();
        let patience = match &request {
            Request::Eval { code, .. } if code.len() > most_bytes => {
                return Err(ReplError::TooLarge(text::bytes(most_bytes)));
            }
            Request::Eval { wait: Wait::AtMost(limit), .. } => *limit + GRACE,
            _ => Duration::MAX,
        };
        let mailbox = self.mailbox(project);
        client.0.lock().insert(project.to_owned(), mailbox.clone());

        let line = if matches!(request, Request::Interrupt(None)) {
            &mailbox.interrupts
        } else {
            &mailbox.orders
        };
        let (reply, replied) = oneshot::channel();
        line.send(Order { resources: resources.into(), request, reply })
            .await
            .map_err(|_| ReplError::Stopped)?;
        let overdue = async {
            tokio::time::sleep(patience).await;
            while !mailbox.is_computing.load(Relaxed) {
                tokio::time::sleep(GRACE).await;
            }
        };
        tokio::select! {
            biased;
            reply = replied => reply.unwrap_or(Err(ReplError::Stopped)),
            () = overdue => Ok(Reply::Report(Report {
                output: "The workspace is still computing. Poll it with empty code, or interrupt it.".to_owned(),
                running: Some(Vec::new()),
                ..Report::default()
            })),
        }
    }

    fn mailbox(&self, project: &Path) -> Arc<Mailbox> {
        let mut open = self.open.lock();
        open.retain(|_, mailbox| !mailbox.orders.is_closed());
        open.entry(project.to_owned())
            .or_insert_with(|| owner::start(self.clone(), project.to_owned()))
            .clone()
    }
}
