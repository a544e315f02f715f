//! `agentprism daemon`.

use std::sync::Arc;

use agentprism_core::access;
use agentprism_core::config::store_root_in;
use agentprism_core::time::Timestamp;
use agentprism_daemon::{Client, DaemonError, Daemons, Folder, Status};
use agentprism_mcp::DaemonEndpoint;
use agentprism_service::{Service, ServiceError};
use serde_json::json;

use crate::signals::termination;
use crate::terminal::{self, print, print_json, table};
use crate::{Exit, current_environment, with_service};

/// Manage the daemon that MCP hosts and detached runs share
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Start it in the background, unless it is running
    Start(Port),
    /// Run it in the foreground, unless it is running
    Run {
        #[command(flatten)]
        port: Port,
        /// A client started it, and reads stdout to learn why it failed
        #[arg(long, hide = true)]
        spawned: bool,
    },
    /// Stop it. Its runs are paused, and can be resumed
    Stop {
        /// Also older daemons that are finishing their runs
        #[arg(long)]
        all: bool,
    },
    /// List the daemons. It exits 1 if none answers
    Status {
        #[arg(long)]
        json: bool,
    },
    /// Print its HTTP address, with the token, and how to register that
    Url,
    /// Print the end of its log
    Logs {
        #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
        lines: usize,
    },
}

#[derive(Default, clap::Args)]
pub struct Port {
    /// The HTTP port of a daemon that this starts, or 0 for any [default: 29888]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

pub fn client(service: &Service, Port { port }: Port) -> Result<Client, DaemonError> {
    let mut config = service.config().clone();
    config.daemon.port = port.unwrap_or(config.daemon.port);
    Ok(Client::new(config)?)
}

/// Converts a daemon's error, so that bad input still exits with the usage code.
pub fn explain(error: DaemonError) -> anyhow::Error {
    match error {
        DaemonError::Refused { message, is_bad_input: true } => ServiceError::Input(message).into(),
        other => other.into(),
    }
}

pub async fn manage(Args { command }: Args) -> anyhow::Result<Exit> {
    match command {
        Command::Start(port) => {
            with_service(async move |service| start(&service, port).await).await
        }
        Command::Run { port, spawned } => {
            let ran = with_service(async move |service| run(service, port, spawned).await).await;
            if spawned && let Err(error) = &ran {
                let _ = print(&format!("{error:#}"));
            }
            ran
        }
        Command::Url => with_service(async |service| url(&service).await).await,
        Command::Stop { all } => stop(&open_folder()?, all).await,
        Command::Status { json } => status(open_folder()?.daemons().await?, json),
        Command::Logs { lines } => print(&open_folder()?.log_tail(lines)?).map(|()| Exit::Success),
    }
}

/// Opens the daemon's folder without loading the configuration, so that a broken configuration
/// cannot keep anyone from stopping a daemon.
fn open_folder() -> anyhow::Result<Folder> {
    let store_root = store_root_in(&current_environment()?)
        .map_err(|error| ServiceError::Input(error.to_string()))?;
    Ok(Folder::open(&store_root).map_err(DaemonError::Io)?)
}

async fn start(service: &Service, port: Port) -> anyhow::Result<Exit> {
    print_running(&client(service, port)?.start().await.map_err(explain)?)?;
    Ok(Exit::Success)
}

async fn run(service: Arc<Service>, Port { port }: Port, is_spawned: bool) -> anyhow::Result<Exit> {
    let served =
        agentprism_daemon::run::<DaemonEndpoint>(service, port, termination()?, terminal::line);
    if let Some(other) = served.await.map_err(explain)?
        && !is_spawned
    {
        print_running(&other)?;
    }
    Ok(Exit::Success)
}

fn print_running(status: &Status) -> anyhow::Result<()> {
    print(&format!("the daemon is running: process {}, port {}", status.pid, status.port))
}

async fn stop(folder: &Folder, all: bool) -> anyhow::Result<Exit> {
    let Daemons { answering, silent } = folder.daemons().await?;
    let answering = answering.iter().filter(|status| all || !status.lame_duck);
    let daemons: Vec<_> = answering
        .map(|status| {
            (
                status.pid,
                if status.active_runs > 0 {
                    ". Its runs are paused, and can be resumed"
                } else {
                    ""
                },
            )
        })
        .chain(silent.iter().map(|silent| (silent.pid, ". Any runs that it had can be resumed")))
        .collect();
    if daemons.is_empty() {
        print("no daemon is running")?;
    }
    for (pid, runs) in daemons {
        anyhow::ensure!(
            folder.stop(pid).await,
            "the daemon is still running: process {pid}. If it is stuck, `kill -KILL {pid}` ends it, and its runs can be resumed"
        );
        print(&format!("stopped the daemon, process {pid}{runs}"))?;
    }
    Ok(Exit::Success)
}

fn status(Daemons { answering: daemons, silent }: Daemons, json: bool) -> anyhow::Result<Exit> {
    let row = |status: &Status| {
        [
            status.pid.to_string(),
            status.version.clone(),
            if status.lame_duck {
                "finishing".to_owned()
            } else {
                format!("serving port {}", status.port)
            },
            terminal::duration(Timestamp::now().since(status.started_at)),
            status.sessions.to_string(),
            status.active_runs.to_string(),
        ]
    };
    silent.iter().for_each(|silent| terminal::error(&silent.to_string()));
    match (json, &daemons[..]) {
        (true, _) if silent.is_empty() => print_json(&json!({"daemons": daemons}))?,
        (true, _) => print_json(&json!({"daemons": daemons, "silent": silent}))?,
        (false, []) if silent.is_empty() => print("no daemon is running")?,
        (false, []) => {}
        (false, _) => print(&table(
            ["PID", "VERSION", "ROLE", "UP", "CLIENTS", "RUNS"],
            daemons.iter().map(row),
        ))?,
    }
    Ok(if daemons.is_empty() { Exit::Failure } else { Exit::Success })
}

async fn url(service: &Service) -> anyhow::Result<Exit> {
    let (folder, usual_port) = (open_folder()?, service.config().daemon.port);
    let Daemons { answering, silent } = folder.daemons().await?;
    let current = answering.into_iter().rfind(|status| !status.lame_duck);
    if let (None, Some(&silent)) = (&current, silent.first()) {
        return Err(DaemonError::Silent(silent).into());
    }
    let (port, token) =
        (current.as_ref().map_or(usual_port, |status| status.port), folder.token().await?);
    anyhow::ensure!(
        port != 0,
        "no daemon is running, and its port is not fixed: use `agentprism daemon start`"
    );
    let url = format!("http://127.0.0.1:{port}/mcp");
    print(&format!("{url}?{}", access::query(&token)))?;
    let bearer = format!("Bearer {token}");
    let header = shlex::try_quote(&format!("Authorization: {bearer}"))?.into_owned();
    terminal::line(&format!(
        "\nThat URL is for a client that cannot send a header. For Claude Code:\n\
         claude mcp add --transport http agentprism {url} --header {header}\n\n\
         For Codex, add to ~/.codex/config.toml:\n\
         [mcp_servers.agentprism]\n\
         url = \"{url}\"\n\
         http_headers = {{ Authorization = {} }}",
        json!(bearer)
    ));
    terminal::line(
        "\nAgents started over HTTP get the environment and the configuration that the daemon started with, API keys included.",
    );
    if current.is_none() {
        terminal::line(
            "\nNo daemon is running. An HTTP client cannot start one: use `agentprism daemon start`.",
        );
    }
    Ok(Exit::Success)
}
