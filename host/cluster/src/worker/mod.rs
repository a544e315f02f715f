//! The worker's side of the cluster: it takes turns from Temporal, and runs them with its own
//! agents and policy.
//!
//! Anyone who can add to a queue can prompt those agents. So a worker trusts nothing in an order,
//! and fetches only from the remote in its own configuration.

mod clone;
mod folders;
mod log;
mod messages;
mod paths;
mod relay;
mod turn;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use agentprism_calls::{DailySpend, Spending};
use agentprism_core::agent::find_backend;
use agentprism_core::config::Config;
use agentprism_core::task::blocking;
use agentprism_core::text::counted;
use agentprism_service::{Service, nesting};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::clone::WorkersClone;
use self::folders::Folders;
use self::relay::Relay;
use crate::names::{Queue, TurnId, version};
use crate::settings::Settings;
use crate::temporal::{TURN, Task, Temporal};
use crate::wire::Member;

const BETWEEN_TRIES: Duration = Duration::from_millis(500);
/// How many polls stay open on a worker's own queue, so that a message need not wait for a new
/// poll.
const OWN_POLLERS: usize = 2;

pub struct WorkerOptions {
    pub backends: Vec<String>,
    pub slots: usize,
    pub name: Option<String>,
    /// A clone that the user has set up. If it is `None`, the worker makes its own.
    pub clone: Option<PathBuf>,
    /// Prints a line for the person who runs the worker.
    pub log: fn(&str),
}

#[derive(Clone)]
pub struct Worker(Arc<Shared>);

struct Shared {
    member: Member,
    temporal: Temporal,
    service: Service,
    clone: Arc<WorkersClone>,
    folders: Folders,
    slots: Arc<Semaphore>,
    running: Mutex<HashMap<TurnId, Arc<Relay>>>,
    turns: TaskTracker,
    /// Cancelled when the worker is to take no more turns.
    draining: CancellationToken,
    /// Cancelled when the worker is to cut its running turns short.
    leaving: CancellationToken,
    is_cut_off: AtomicBool,
    /// Tracks spending against the policy's daily cap. It is set by the first turn that has such a
    /// cap.
    daily: OnceCell<(Spending, DailySpend)>,
    charged_turns: AtomicU32,
    log: fn(&str),
}

/// Whether a variable gives access to Temporal or the Git remote. Agents get none of these.
fn is_access(name: &OsString) -> bool {
    let starts = |starts: &[&str]| {
        starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    starts(&["TEMPORAL_", "GIT_", "GCM_", "SSH_AUTH_SOCK", "SSH_ASKPASS"])
        && !starts(&["GIT_AUTHOR_", "GIT_COMMITTER_"])
}

/// On macOS a process cannot hide its environment from others of its user, such as its agents.
fn refuse_keys<'a>(mut names: impl Iterator<Item = &'a OsString>) -> Result<(), String> {
    let keys = ["TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA"];
    names.find(|name| keys.iter().any(|key| name == key)).map_or(Ok(()), |name| {
        Err(format!(
            "this system cannot hide {} from the worker's agents. Unset it, or run the worker on Linux",
            name.display()
        ))
    })
}

impl Worker {
    /// Sets the worker up. Fails unless it could take a turn now.
    pub async fn start(config: &Config, options: WorkerOptions) -> Result<Self, String> {
        let WorkerOptions { backends: asked, slots, name, clone, log } = options;
        nesting::refuse_agent(&config.environment, "start a worker")
            .map_err(|error| error.to_string())?;
        let settings = Settings::read(config)?;
        // Otherwise any process of the same user could read those variables in /proc.
        #[cfg(target_os = "linux")]
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
            .map_err(|error| error.to_string())?;
        if cfg!(not(target_os = "linux")) {
            refuse_keys(config.environment.variables.keys())?;
        }
        let mut for_agents = config.clone();
        for_agents.environment.variables.retain(|name, _| !is_access(name));
        if slots == 0 {
            return Err("a worker needs a slot".into());
        }
        for_agents.limits.sessions = for_agents.limits.turns().max(slots).try_into().ok();
        let (service, mut backends) = (Service::new(for_agents), Vec::new());
        for name in asked {
            let name = find_backend(name.trim(), &service.backends())?.clone();
            config.policy.check_backend(&name).map_err(|denial| denial.error().message)?;
            service.agents().check_startable(&name).await.map_err(|error| error.message)?;
            backends.extend((!backends.contains(&name)).then_some(name));
        }
        Temporal::new(settings.clone(), String::new()).check().await?;
        let (mut config, remote) = (config.clone(), settings.clone());
        config
            .environment
            .variables
            .retain(|name, _| !name.as_encoded_bytes().starts_with(b"TEMPORAL_"));
        let clone =
            Arc::new(blocking(move || WorkersClone::open(&config, &remote, name, clone)).await?);
        let member =
            Member { worker: clone.worker.clone(), version: version().to_owned(), backends, slots };
        let identity = serde_json::to_string(&member).map_err(|error| error.to_string())?;
        let (running, turns, draining, leaving, is_cut_off, daily, charged_turns) =
            Default::default();
        Ok(Self(Arc::new(Shared {
            member,
            temporal: Temporal::new(settings, identity),
            service,
            folders: Folders::new(clone.clone(), slots),
            clone,
            slots: Semaphore::new(slots).into(),
            running,
            turns,
            draining,
            leaving,
            is_cut_off,
            daily,
            charged_turns,
            log,
        })))
    }

    /// Takes turns until the worker has drained, and then ends its agents and removes its folders.
    pub async fn serve(&self) {
        let (shared, Member { worker, backends, .. }) = (&self.0, &self.0.member);
        let own_queue = Queue::Worker(worker.clone());
        let listen = async {
            let own = join_all((0..OWN_POLLERS).map(|_| shared.take_own(&own_queue)));
            tokio::join!(
                own,
                shared.take_own(&Queue::Roster),
                shared.folders.expire(),
                shared.announce()
            );
        };
        let work = async {
            let take = join_all(backends.iter().map(|backend| shared.take_turns(backend)));
            shared.draining.run_until_cancelled(take).await;
            shared.turns.close();
            shared.turns.wait().await;
        };
        tokio::select! {
            () = listen => {}
            () = work => {}
        }
        shared.folders.remove_all().await;
        let clone = shared.clone.clone();
        if let Err(error) = blocking(move || clone.clear_up()).await {
            (shared.log)(&format!(
                "it may still have outcomes to push, which it does when it starts again: {error}"
            ));
        }
        if let Some((_, daily)) = shared.daily.get() {
            daily.flush().await;
        }
        shared.service.shutdown().await;
        (shared.log)("stopped");
    }

    /// Lets the worker finish the turns that it has begun, and take no more.
    pub fn drain(&self) {
        self.0.draining.cancel();
        let turns = counted(self.0.running.lock().len(), "turn");
        (self.0.log)(&format!("draining: {turns} to finish. Another signal cuts them short"));
    }

    /// Stops the running turns, which hand over what they have done so far.
    pub fn cut_short(&self) {
        self.0.leaving.cancel();
    }
}

impl Shared {
    /// Logs that the worker is ready, once an owner would find it in the roster.
    async fn announce(&self) {
        let Member { worker, backends, slots, .. } = &self.member;
        while !self.temporal.is_polling(&Queue::Roster).await {
            tokio::time::sleep(BETWEEN_TRIES / 5).await;
        }
        let (backends, slots, place) =
            (backends.join(", "), counted(*slots, "slot"), self.temporal.settings.describe());
        (self.log)(&format!("worker {} serves {backends} with {slots}, at {place}", worker.name));
    }

    /// Waits for a task, through any outage.
    async fn next_task(&self, queue: &Queue) -> Task {
        loop {
            let polled = self.temporal.poll(queue).await;
            match polled {
                Ok(Some(task)) => return task,
                Ok(None) => self.is_cut_off.store(false, Ordering::Relaxed),
                Err(problem) => {
                    if !self.is_cut_off.swap(true, Ordering::Relaxed) {
                        (self.log)(&format!("{problem}. Trying again"));
                    }
                    tokio::time::sleep(BETWEEN_TRIES).await;
                }
            }
        }
    }

    /// Takes the turns of one backend. It polls only while a slot is free, so a turn waits in
    /// Temporal for whichever worker is free first.
    async fn take_turns(self: &Arc<Self>, backend: &str) {
        let queue = Queue::Backend(backend.to_owned());
        loop {
            drop(self.slots.acquire().await);
            let task = self.next_task(&queue).await;
            // A turn from another queue may have taken the slot meanwhile. This one then waits for
            // the next.
            self.begin(task, self.slots.clone().try_acquire_owned().ok());
        }
    }

    async fn take_own(self: &Arc<Self>, queue: &Queue) {
        loop {
            self.begin(self.next_task(queue).await, None);
        }
    }

    fn begin(self: &Arc<Self>, task: Task, slot: Option<OwnedSemaphorePermit>) {
        match task.kind == TURN {
            true => self.turns.spawn(self.clone().take_turn(task, slot)),
            false => self.turns.spawn(self.clone().reply(task)),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::refuse_keys;

    #[test]
    fn a_key_that_cannot_be_hidden_is_refused_by_name() {
        let names = ["TEMPORAL_ADDRESS".into(), "TEMPORAL_API_KEY".into()];
        assert_eq!(refuse_keys(names[..1].iter()), Ok(()));
        assert!(refuse_keys(names.iter()).unwrap_err().contains("TEMPORAL_API_KEY"));
    }
}
