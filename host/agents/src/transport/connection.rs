//! The task that serves one connection, and sees its process to the end.

use std::sync::Arc;

use agent_client_protocol::{self as acp, Channel, Client, UntypedMessage};
use futures::FutureExt;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::endpoint::{Diagnostics, Endpoint};
use super::pump::{FLUSH_WAIT, Pump};
use super::sessions::Sessions;
use super::{Peer, requests};
use crate::handlers::Handlers;

/// Owns the tasks of all connections.
#[derive(Clone, Default)]
pub struct Supervision {
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Supervision {
    /// Spawns a task that ends when its connection does. If there is no runtime, the connection has
    /// already ended, and the task is dropped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.tasks.spawn_on(task, &runtime);
        }
    }

    pub fn spawn_until_stopped(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(self.stop.clone().run_until_cancelled_owned(task).map(drop));
    }

    pub fn stopping(&self) -> CancellationToken {
        self.stop.child_token()
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub async fn stop_all(&self) {
        self.stop();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// A connection to an agent. Dropping it closes the agent's stdin, which asks the agent to exit.
pub struct Link {
    pub peer: Peer,
    pub sessions: Arc<Sessions>,
    pub supervision: Supervision,
    stop: CancellationToken,
    kill: CancellationToken,
    pub diagnostics: Arc<Diagnostics>,
    /// How the connection ended, once its process is gone.
    pub ending: watch::Receiver<Option<String>>,
}

impl Link {
    pub async fn start(
        endpoint: Endpoint,
        handlers: Arc<Handlers>,
        most_bytes: usize,
        owner: &Supervision,
    ) -> Result<Self, String> {
        let Endpoint { input, output, process, diagnostics } = endpoint;
        let (stop, kill) = (owner.stopping(), CancellationToken::new());
        let sessions = Arc::<Sessions>::default();
        let (connected, peer) = oneshot::channel();
        let (ended, ending) = watch::channel(None);

        let (pump, (near, far)) = (Pump::new(most_bytes, diagnostics.clone()), Channel::duplex());
        let served = serve(near, sessions.clone(), handlers, connected, stop.clone());
        let (stopping, killing) = (stop.clone(), kill.clone());
        owner.spawn(async move {
            let overdue = async {
                stopping.cancelled().await;
                tokio::time::sleep(FLUSH_WAIT).await;
            };
            let connection = async {
                let served = async {
                    served.await.unwrap_or_else(|error| {
                        tracing::debug!("an ACP connection ended with {error:?}");
                    });
                    // Never finish here, so that the pump can write what is still queued.
                    std::future::pending().await
                };
                // The pump is polled last, since a flood of output uses up the task's budget.
                tokio::select! {
                    biased;
                    () = served => None,
                    () = overdue => None,
                    result = pump.run(far, input, output) => result.err(),
                }
            };
            let (error, exit) = match process {
                Some(process) => process.alongside(connection, killing).await,
                None => (connection.await, "the agent closed the connection".to_owned()),
            };
            if let Some(error) = error {
                tracing::debug!("an agent's pipes failed: {error}");
            }
            ended.send_replace(Some(exit));
        });
        let peer =
            peer.await.map_err(|_| format!("the connection closed{}", diagnostics.report()))?;
        Ok(Self { peer, sessions, supervision: owner.clone(), stop, kill, diagnostics, ending })
    }

    /// Waits for the end of a connection that has broken, and describes it.
    pub async fn ended(&self) -> String {
        let ending = self.ending.clone().wait_for(Option::is_some).await.map(|seen| seen.clone());
        let ending = self.diagnostics.fault().or(ending.unwrap_or_default());
        ending.unwrap_or_else(|| "the connection closed".to_owned()) + &self.diagnostics.report()
    }

    /// Kills the process. Returns its last output, formatted to be appended to an error message.
    pub async fn kill(&self) -> String {
        self.kill.cancel();
        self.stop.cancel();
        self.ended().await;
        self.diagnostics.report()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn serve(
    transport: Channel,
    sessions: Arc<Sessions>,
    handlers: Arc<Handlers>,
    connected: oneshot::Sender<Peer>,
    stop: CancellationToken,
) -> acp::Result<()> {
    let asked = sessions.clone();
    Client
        .v1()
        .on_receive_notification(
            async move |notification: UntypedMessage, _peer| {
                sessions.deliver(notification);
                Ok(())
            },
            acp::on_receive_notification!(),
        )
        .on_receive_request(
            async move |request: UntypedMessage, responder, peer: Peer| {
                let inbox = request.params["sessionId"].as_str().and_then(|id| asked.inbox(id));
                let answer = requests::answer(request, inbox, handlers.clone());
                peer.spawn(async move { responder.respond_with_result(answer.await) })
            },
            acp::on_receive_request!(),
        )
        .connect_with(transport, async move |peer: Peer| {
            if connected.send(peer.clone()).is_ok() {
                stop.run_until_cancelled(peer.incoming_closed()).await;
            }
            Ok(())
        })
        .await
}
