//! Gives a run's notices to the user's `[notify]` command. No run ever waits for that.

use std::io::{self, Read, Seek, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::config::{Config, NotifyConfig};
use agentprism_core::{RunId, paths};
use agentprism_store::RunRecord;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::view::{Notice, NoticeCursor, readable};
use crate::{Service, ServiceError};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MOST_RUNNING: usize = 8;
const MOST_WAITING: usize = 256;
/// How long a process that is exiting waits to hear whether its commands succeed.
const LAST_WAIT: Duration = Duration::from_secs(2);
const MOST_QUOTED_BYTES: u64 = 4096;

/// The commands that a service and its siblings have started.
pub(crate) struct Deliveries {
    tasks: TaskTracker,
    slots: Semaphore,
    leaving: CancellationToken,
}

impl Default for Deliveries {
    fn default() -> Self {
        let (tasks, leaving) = Default::default();
        Self { tasks, slots: Semaphore::new(MOST_RUNNING), leaving }
    }
}

impl Deliveries {
    /// Waits briefly for the commands. Any that is still running is reported, and left to finish.
    pub async fn close(&self) {
        self.tasks.close();
        let _ = tokio::time::timeout(LAST_WAIT, self.tasks.wait()).await;
        self.leaving.cancel();
        let _ = tokio::time::timeout(LAST_WAIT, self.tasks.wait()).await;
    }
}

impl Service {
    /// Returns a cursor that skips the notices so far.
    pub async fn notice_cursor(&self, id: &RunId) -> Result<NoticeCursor, ServiceError> {
        self.view(id, None, |reader, run| Ok(NoticeCursor::after(reader.last_event(run)?))).await
    }

    /// Returns the notices after the cursor, and advances it. Dropping the future loses none.
    pub async fn notices(
        &self,
        id: &RunId,
        cursor: &mut NoticeCursor,
    ) -> Result<Vec<Notice>, ServiceError> {
        let mut moved = cursor.clone();
        let read = self.view(id, None, move |reader, run| Ok((moved.read(reader, run)?, moved)));
        let (notices, moved) = read.await?;
        *cursor = moved;
        Ok(notices)
    }

    pub(crate) fn is_notified(&self, run: &RunRecord) -> bool {
        self.config.notify.is_some() && !run.mock
    }

    /// Awaits `work`, and delivers the run's notices meanwhile.
    pub(crate) async fn notifying<T>(
        &self,
        id: &RunId,
        cursor: Option<&mut NoticeCursor>,
        work: impl Future<Output = T>,
    ) -> T {
        let Some(cursor) = cursor else { return work.await };
        cursor.is_over = false;
        let watch = async {
            while !cursor.is_over {
                tokio::time::sleep(POLL_INTERVAL).await;
                self.deliver_new(id, cursor).await;
            }
            std::future::pending().await
        };
        let done = tokio::select! {
            done = work => done,
            never = watch => never,
        };
        if !cursor.is_over {
            self.deliver_new(id, cursor).await;
        }
        done
    }

    /// Warns and notifies that the owner has given up on the run, since no event reports that.
    pub(crate) async fn report_stall(&self, run: &RunRecord, cause: &str) {
        let problem = format!("it cannot go on by itself: {}", readable::line(cause));
        if self.is_notified(run) {
            self.deliver(vec![Notice::of_stall(run, problem.clone())]);
        }
        if let Some(store) = self.store.get() {
            let _ = store.warn(run.id.clone(), problem).await;
        }
    }

    async fn deliver_new(&self, id: &RunId, cursor: &mut NoticeCursor) {
        match self.notices(id, cursor).await {
            Ok(notices) => self.deliver(notices),
            Err(error) => tracing::warn!("the notices of run {id} cannot be read: {error}"),
        }
    }

    fn deliver(&self, notices: Vec<Notice>) {
        let (Some(notify), Some(store)) = (&self.config.notify, self.store.get()) else { return };
        for notice in notices {
            let (deliveries, store) = (self.deliveries.clone(), store.clone());
            let (command, limit) = (command(notify, &self.config), notify.timeout());
            let has_room = deliveries.tasks.len() < MOST_WAITING;
            self.deliveries.tasks.spawn(async move {
                let delivered = match has_room {
                    true => deliver(command, &notice, limit, deliveries).await,
                    false => Err(io::Error::other("too many notices were waiting for it")),
                };
                if let Err(problem) = delivered {
                    let warning = format!("the [notify] command failed: {problem}");
                    tracing::warn!("run {}: {warning}", notice.run_id);
                    let _ = store.warn(notice.run_id, warning).await;
                }
            });
        }
    }
}

/// Builds the notify command. It starts in the user's home, so that a project's file cannot be run
/// in place of its program.
fn command(notify: &NotifyConfig, config: &Config) -> Command {
    let words = &notify.command;
    let mut command = match words.program.contains('/') {
        true => Command::new(paths::expand(&words.program, &config.folder(), &config.home)),
        false => Command::new(&words.program),
    };
    command.args(&words.args).env_clear().envs(&config.environment.variables);
    command.current_dir(&config.home).process_group(0).stdout(Stdio::null());
    command
}

/// Runs the command for one notice. Its stdin and stderr are files instead of pipes, so that it
/// never blocks on this process and can outlive it.
async fn deliver(
    mut command: Command,
    notice: &Notice,
    limit: Duration,
    deliveries: Arc<Deliveries>,
) -> io::Result<()> {
    let Deliveries { slots, leaving, .. } = &*deliveries;
    let slot = leaving.run_until_cancelled(slots.acquire()).await;
    let (mut input, mut errors) = (tempfile::tempfile()?, tempfile::tempfile()?);
    writeln!(input, "{}", serde_json::json!(notice))?;
    input.rewind()?;
    let program = command.as_std().get_program().display().to_string();
    let spawned = command.stdin(input).stderr(errors.try_clone()?).spawn();
    let mut child =
        spawned.map_err(|error| io::Error::other(format!("cannot start {program}: {error}")))?;
    let ended = leaving.run_until_cancelled(tokio::time::timeout(limit, child.wait())).await;
    drop(slot);
    let problem = match ended {
        Some(Ok(Ok(status))) if status.success() => return Ok(()),
        Some(Ok(status)) => {
            let (status, mut said) = (status?, Vec::new());
            errors.rewind()?;
            errors.take(MOST_QUOTED_BYTES).read_to_end(&mut said)?;
            format!("{status}. {}", readable::line(String::from_utf8_lossy(&said).trim()))
        }
        Some(Err(_)) => {
            let group = child.id().and_then(|id| Pid::from_raw(id as i32));
            group.map_or(Ok(()), |group| kill_process_group(group, Signal::KILL))?;
            child.wait().await?;
            format!("it had not ended after {limit:?} (notify.timeout_ms), and was killed")
        }
        None => "it had not ended when agentprism exited, and was left running".to_owned(),
    };
    Err(io::Error::other(problem.trim_end_matches([' ', '.'])))
}
