//! Finds the cluster's workers, so that no turn waits silently for a worker that is not coming.
//!
//! Temporal lists a poller for minutes after it has gone, so only a reply proves that a worker is
//! alive.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::agent::WorkerName;
use agentprism_core::text::some_of;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::names::{Queue, version};
use crate::temporal::Temporal;
use crate::wire::{Greeting, Member, Message};

const BETWEEN_CHECKS: Duration = Duration::from_secs(2);
/// How long to wait for a worker of a backend that this process has not yet seen served. It is
/// enough for workers to reconnect after the server restarts.
const FIRST_WAIT: Duration = Duration::from_secs(10);
pub const GREETINGS_AT_ONCE: usize = 8;
const MOST_NAMED: usize = 5;

pub struct Roster {
    temporal: Arc<Temporal>,
    /// What is known about each queue that a turn has waited in, by the queue's name.
    queues: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Standing>>>>,
}

#[derive(Default)]
struct Standing {
    checked_at: Option<Instant>,
    was_served: bool,
    /// Set while no worker serves the queue: since when, and why.
    lapse: Option<(Instant, String)>,
}

impl Member {
    pub fn other_version(&self) -> Option<String> {
        (self.version != version())
            .then(|| format!("it is version {}, and this is {}", self.version, version()))
    }
}

/// The message that no worker takes turns, or none for `backend`, with what is wrong with each
/// member that could.
pub fn nobody_serves(members: &[Member], backend: Option<&str>) -> String {
    let serves =
        |member: &&Member| backend.is_none_or(|name| member.backends.iter().any(|it| it == name));
    let (cause, what) = match backend {
        Some(name) => (format!("no worker serves backend \"{name}\""), name),
        None => ("the cluster has no worker".to_owned(), "NAME"),
    };
    let problem = |member: &Member| {
        let problem = member
            .other_version()
            .unwrap_or_else(|| "it does not answer, or is shutting down".to_owned());
        format!("{}: {problem}", member.worker.name)
    };
    let problems: Vec<_> = members.iter().filter(serves).map(problem).collect();
    let known = match problems.is_empty() {
        true => String::new(),
        false => format!(" ({})", some_of(&problems, MOST_NAMED)),
    };
    format!("{cause}{known}. Start one with: agentprism worker --backend {what}")
}

impl Roster {
    pub fn new(temporal: Arc<Temporal>) -> Self {
        Self { temporal, queues: Mutex::default() }
    }

    /// The workers that have polled in the last few minutes, most recent first.
    pub async fn members(&self) -> Result<Vec<Member>, String> {
        let identities = self.temporal.pollers(&Queue::Roster).await?;
        let mut members: Vec<Member> =
            identities.iter().filter_map(|it| serde_json::from_str(it).ok()).collect();
        let mut seen = BTreeSet::new();
        members.retain(|member| seen.insert(member.worker.id.clone()));
        Ok(members)
    }

    pub async fn greet(&self, worker: &WorkerName) -> Result<Option<Greeting>, String> {
        self.temporal.ask(worker, &Message::Hello).await
    }

    async fn is_at_work(&self, worker: &WorkerName) -> Result<bool, String> {
        Ok(self.greet(worker).await?.is_some_and(|greeting| !greeting.is_draining))
    }

    /// A worker that serves the backend now, or else why there is none.
    pub async fn find(&self, backend: &str) -> Result<Result<WorkerName, String>, String> {
        let members = self.members().await?;
        let fitting = members.iter().filter(|it| {
            it.other_version().is_none() && it.backends.iter().any(|name| name == backend)
        });
        let workers: Vec<_> = fitting.map(|member| member.worker.clone()).collect();
        let greet = async |worker: WorkerName| {
            Ok::<_, String>(self.is_at_work(&worker).await?.then_some(worker))
        };
        let mut answers = stream::iter(workers).map(greet).buffer_unordered(GREETINGS_AT_ONCE);
        while let Some(answer) = answers.next().await {
            if let Some(worker) = answer? {
                return Ok(Ok(worker));
            }
        }
        Ok(Err(nobody_serves(&members, Some(backend))))
    }

    /// Waits until no worker has served the queue for the cluster's timeout, and returns the
    /// reason. All turns that wait for one queue share its checks.
    pub async fn until_unserved(&self, queue: &Queue) -> String {
        let standing = self.queues.lock().entry(queue.name("")).or_default().clone();
        loop {
            tokio::time::sleep(BETWEEN_CHECKS).await;
            let mut standing = standing.lock().await;
            if standing.checked_at.is_none_or(|at| at.elapsed() >= BETWEEN_CHECKS) {
                let began = Instant::now();
                // An error means that the server is unreachable, which says nothing about the
                // workers.
                let problem = self.problem(queue).await;
                standing.was_served |= matches!(problem, Ok(None));
                let since = standing.lapse.take().map_or(began, |(since, _)| since);
                standing.lapse = problem.ok().flatten().map(|problem| (since, problem));
                standing.checked_at = Some(Instant::now());
            }
            let timeout = self.temporal.settings.timeout;
            let is_new = matches!(queue, Queue::Backend(_)) && !standing.was_served;
            let patience = if is_new { FIRST_WAIT.min(timeout) } else { timeout };
            if let Some((_, problem)) =
                standing.lapse.as_ref().filter(|(since, _)| since.elapsed() >= patience)
            {
                return problem.clone();
            }
        }
    }

    async fn problem(&self, queue: &Queue) -> Result<Option<String>, String> {
        Ok(match queue {
            Queue::Roster => None,
            Queue::Backend(name) => self.find(name).await?.err(),
            Queue::Worker(worker) => {
                (!self.is_at_work(worker).await?).then(|| format!("worker {} is gone", worker.name))
            }
        })
    }
}
