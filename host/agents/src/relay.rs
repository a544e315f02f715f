//! A backend's agent for a caller that speaks ACP to it directly.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agentprism_core::agent::{CallError, Setup};
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::agents::Agents;
use crate::backend::{Prompter, Spawned};
use crate::probe::Nobody;
use crate::scope::Scope;
use crate::transport::{Endpoint, wire};

const MOST_WAITING_MESSAGES: usize = 16;
const UNREAD_WAIT: Duration = Duration::from_secs(10);

/// Channels to a new agent process, which has had no handshake. The process ends when either
/// channel is closed.
pub struct Relay {
    /// Each item is one message, on one line.
    pub input: mpsc::Sender<String>,
    pub output: mpsc::Receiver<String>,
    /// How the process ended, with its last output outside the protocol.
    pub ending: oneshot::Receiver<String>,
    /// How long its handshake may take.
    pub handshake: Duration,
}

impl Agents {
    /// Starts a backend's agent. The policy of `project` decides whether it may start, and how it
    /// is confined.
    pub async fn relay(&self, backend: &str, project: &Path) -> Result<Relay, CallError> {
        Self::relay_in(&self.scope_of(project)?, backend, true).await
    }

    /// Starts an agent only to inspect it, away from the project. Also returns the empty folder in
    /// which to open its session. Nothing is downloaded.
    pub async fn relay_apart(
        &self,
        backend: &str,
        project: &Path,
    ) -> Result<(Relay, PathBuf), CallError> {
        let scope = self.scope_of(project)?.apart();
        Ok((Self::relay_in(&scope, backend, false).await?, scope.project.clone()))
    }

    async fn relay_in(scope: &Scope, name: &str, may_download: bool) -> Result<Relay, CallError> {
        let setup =
            Setup { backend: name.to_owned(), cwd: scope.project.clone(), ..Setup::default() };
        let backend = scope.backend(&setup, None, &Nobody)?;
        let descriptor = backend.plugin().await?.descriptor();
        if !may_download && backend.find_program(descriptor).is_ok_and(|found| found.downloads) {
            return Err(backend
                .unusable("it is not installed, so its first use will download it")
                .into());
        }
        let spawned = backend.spawn(descriptor, Prompter::Client).await;
        let Spawned { endpoint, slowness, .. } =
            spawned.map_err(|problem| backend.unusable(&problem))?;
        let (limits, supervision) = (&backend.shared.config.limits, &backend.shared.supervision);
        let (input, to_agent) = mpsc::channel(MOST_WAITING_MESSAGES);
        let (from_agent, output) = mpsc::channel(MOST_WAITING_MESSAGES);
        let (ended, ending) = oneshot::channel();
        let carried = carry(
            endpoint,
            to_agent,
            from_agent,
            limits.message_bytes.get(),
            supervision.stopping(),
        );
        supervision.spawn(async move { drop(ended.send(carried.await)) });
        Ok(Relay { input, output, ending, handshake: limits.handshake().saturating_mul(slowness) })
    }
}

/// Completes when a write that the agent is not reading should be abandoned: the caller has closed
/// the queue, or the queue is full. A caller that is blocked on a full queue cannot even see its
/// own client leave.
async fn given_up(to_agent: &mpsc::Receiver<String>) {
    loop {
        tokio::time::sleep(UNREAD_WAIT).await;
        if to_agent.is_closed() || to_agent.capacity() == 0 {
            return;
        }
    }
}

/// Carries messages both ways, and returns how the process ended. When `to_agent` closes, the agent
/// can still answer during the guard's grace period.
async fn carry(
    Endpoint { mut input, output, process, diagnostics }: Endpoint,
    mut to_agent: mpsc::Receiver<String>,
    from_agent: mpsc::Sender<String>,
    most_bytes: usize,
    stop: CancellationToken,
) -> String {
    let noted = diagnostics.clone();
    let connection = async move {
        let write = async move {
            while let Some(line) = to_agent.recv().await.map(|line| line + "\n") {
                tokio::select! {
                    written = input.write_all(line.as_bytes()) => if written.is_err() { break },
                    () = given_up(&to_agent) => break,
                }
            }
            drop(input);
            std::future::pending::<()>().await
        };
        let read = async {
            let mut output = wire::Reader::new(output, most_bytes, noted);
            while let Ok(Some(message)) = output.next_text().await
                && from_agent.send(message).await.is_ok()
            {}
        };
        tokio::select! {
            () = write => {}
            () = read => {}
            () = from_agent.closed() => {}
            () = stop.cancelled() => {}
        }
    };
    let exit = match process {
        Some(process) => process.alongside(connection, CancellationToken::new()).await.1,
        None => String::new(),
    };
    diagnostics.fault().unwrap_or(exit) + &diagnostics.report()
}
