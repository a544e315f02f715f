//! The daemon's own life: its election, its connections, and its exit.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use agentprism_core::config::Config;
use agentprism_core::settings::GivenSettings;
use agentprism_core::time::Timestamp;
use agentprism_process::unix_socket;
use agentprism_service::{Attendant, Service, ServiceError, nesting, repl};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::folder::{check_user, with_path};
use crate::lines::{read_line, write_line};
use crate::protocol::{Build, ClientEnvironment, Detached, Hello, Started, Status, Welcome};
use crate::{Client, DaemonError, McpEndpoint, memory};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const RETIRE_WAIT: Duration = Duration::from_secs(10);

struct Daemon<M> {
    service: Arc<Service>,
    mcp: M,
    write_log: fn(&str),
    built_at: Timestamp,
    started_at: Timestamp,
    /// The connections of MCP and REPL clients. A request for the status does not count.
    connections: TaskTracker,
    /// The tool calls and other requests that are being served.
    calls: TaskTracker,
    retired: CancellationToken,
    stop: CancellationToken,
}

/// Serves until `terminated`, a request to stop, or its idle time. If a daemon that is no older
/// already runs, it returns that one's status at once. The caller shuts the service down.
/// `write_log` takes each line of the log.
pub async fn run<M: McpEndpoint>(
    service: Arc<Service>,
    port: Option<u16>,
    terminated: impl Future<Output = ()>,
    write_log: fn(&str),
) -> Result<Option<Status>, DaemonError> {
    let client = Client::new(service.config().clone())?;
    let mut terminated = std::pin::pin!(terminated);
    let (token, turn) = tokio::select! {
        () = &mut terminated => return Ok(None),
        elected = elect(&client) => match elected? {
            Election::Won { token, turn } => (token, turn),
            Election::Lost(other) => return Ok(Some(other)),
        },
    };
    let (calls, socket) = (TaskTracker::new(), client.folder.socket(std::process::id()));
    let port = port.unwrap_or(service.config().daemon.port);
    let mcp = M::listen(service.clone(), calls.clone(), port, &token).await?;
    let listener = unix_socket::bind(&socket).map_err(|error| with_path(error, &socket))?;
    drop(turn);
    let (connections, retired, stop) = Default::default();
    let daemon = Arc::new(Daemon {
        service,
        mcp,
        write_log,
        built_at: client.build.1,
        started_at: Timestamp::now(),
        connections,
        calls,
        retired,
        stop,
    });
    daemon.log(&format!(
        "version {} is serving on port {}",
        Build::VERSION,
        daemon.mcp.http_port()
    ));

    let reason = tokio::select! {
        () = terminated => "a signal",
        () = daemon.stop.cancelled() => "a request to stop",
        reason = daemon.until_unneeded() => reason,
        never = memory::release_when_quiet(|| daemon.has_work()) => never,
        never = daemon.accept(&listener) => never,
    };
    daemon.retired.cancel();
    let _ = std::fs::remove_file(socket);
    daemon.mcp.close_http();
    daemon.log(&format!("exiting, on {reason}"));
    Ok(None)
}

enum Election {
    /// No other daemon starts until `turn` is dropped.
    Won {
        token: String,
        turn: File,
    },
    Lost(Status),
}

/// Waits for its turn among the daemons that are starting, and retires the older ones.
async fn elect(client: &Client) -> Result<Election, DaemonError> {
    let (token, turn) = (client.folder.token().await?, client.folder.take_turn().await?);
    if let Some(other) = client.current().await? {
        return Ok(Election::Lost(other));
    }
    client.refuse_agent()?;
    for pid in client.folder.pids()? {
        let retired =
            tokio::time::timeout(RETIRE_WAIT, client.folder.greet(pid, &Hello::Retire)).await;
        if matches!(retired, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused) {
            std::fs::remove_file(client.folder.socket(pid))?;
        }
    }
    Ok(Election::Won { token, turn })
}

impl<M: McpEndpoint> Daemon<M> {
    fn log(&self, message: &str) {
        (self.write_log)(&format!("{} daemon {}: {message}", Timestamp::now(), std::process::id()));
    }

    async fn accept(self: &Arc<Self>, listener: &UnixListener) -> &'static str {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let daemon = self.clone();
                    tokio::spawn(async move {
                        daemon
                            .attend(stream)
                            .await
                            .inspect_err(|error| tracing::debug!("a client left: {error}"))
                    });
                }
                Err(error) => {
                    self.log(&format!("cannot accept a client: {error}"));
                    tokio::time::sleep(10 * CHECK_INTERVAL).await;
                }
            }
        }
    }

    async fn until_unneeded(&self) -> &'static str {
        let (most_idle, mut busy_at) =
            (Duration::from_millis(self.service.config().daemon.idle_ms), Instant::now());
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let is_working = self.mcp.was_http_used() || self.has_work();
            if is_working || (!self.retired.is_cancelled() && self.status().await.sessions > 0) {
                busy_at = Instant::now();
            } else if self.retired.is_cancelled() && busy_at.elapsed() > 2 * CHECK_INTERVAL {
                // The last reply has had time to be written.
                return "retiring";
            } else if !most_idle.is_zero() && busy_at.elapsed() >= most_idle {
                return "being idle";
            }
        }
    }

    fn has_work(&self) -> bool {
        self.service.active_runs() > 0 || !self.calls.is_empty()
    }

    async fn status(&self) -> Status {
        Status {
            version: Build::VERSION.to_owned(),
            built_at: self.built_at,
            pid: std::process::id(),
            port: self.mcp.http_port(),
            started_at: self.started_at,
            sessions: self.connections.len() + self.mcp.http_sessions().await,
            active_runs: self.service.active_runs(),
            lame_duck: self.retired.is_cancelled(),
        }
    }

    async fn attend(&self, stream: UnixStream) -> io::Result<()> {
        let peer = stream.peer_cred()?;
        check_user(peer.uid())?;
        let service_for = |whose| self.service_for(whose, peer.pid());
        let mut connection = BufReader::new(stream);
        let welcome = match read_line(&mut connection).await? {
            Hello::Status => Welcome::Status(self.status().await),
            Hello::Retire => {
                self.retired.cancel();
                self.mcp.close_http();
                Welcome::Retired
            }
            Hello::Stop => {
                write_line(&mut connection, &Welcome::Retired).await?;
                self.stop.cancel();
                return std::future::pending().await;
            }
            _ if self.retired.is_cancelled() => Welcome::Retired,
            Hello::Mcp(whose) => match service_for(whose) {
                Ok(service) => {
                    let _connected = self.connections.token();
                    write_line(&mut connection, &Welcome::Ready).await?;
                    return self.mcp.serve_socket(service, connection).await;
                }
                Err(error) => refusal(error),
            },
            Hello::Detach { whose, what, permissions, auto_resume } => {
                let settings = GivenSettings { permissions, auto_resume };
                let started = async { detach(service_for(whose)?, *what, settings).await };
                self.calls.track_future(started).await.map_or_else(refusal, Welcome::Started)
            }
            Hello::Repl { whose, project, request } => {
                let (_connected, client) = (self.connections.token(), repl::Client::default());
                let reply =
                    async { service_for(whose)?.repl(&client, project.as_ref(), request).await };
                let welcome = tokio::select! {
                    reply = self.calls.track_future(reply) => reply.map_or_else(refusal, Welcome::Repl),
                    gone = connection.fill_buf() => return gone.map(drop),
                };
                write_line(&mut connection, &welcome).await?;
                return connection.fill_buf().await.map(drop);
            }
        };
        write_line(&mut connection, &welcome).await
    }

    /// The configuration is read afresh, as it would be in the client's own process.
    fn service_for(
        &self,
        whose: ClientEnvironment,
        pid: Option<i32>,
    ) -> Result<Arc<Service>, ServiceError> {
        let config =
            Config::load(whose.into()).map_err(|error| ServiceError::Input(error.to_string()))?;
        let service = self.service.sibling(config);
        Ok(Arc::new(if pid.is_some_and(nesting::is_under_agent) {
            service.for_agent()
        } else {
            service
        }))
    }
}

async fn detach(
    service: Arc<Service>,
    what: Detached,
    settings: GivenSettings,
) -> Result<Started, ServiceError> {
    let attendant = Attendant::remote(settings);
    let (run, _events) = match what {
        Detached::Run(request) => service.start(*request, attendant).await?,
        Detached::Resume(request) => service.resume(*request, attendant).await?,
    };
    Ok(Started { run_id: run.id, workflow_name: run.name, warnings: run.warnings })
}

fn refusal(error: ServiceError) -> Welcome {
    match error {
        _ if let Some(why) = error.rejection() => Welcome::Rejected(why.into()),
        _ if error.is_needless_resume() => Welcome::NeedlessResume(error.to_string()),
        _ => Welcome::Refused { message: error.to_string(), is_bad_input: error.is_bad_input() },
    }
}
