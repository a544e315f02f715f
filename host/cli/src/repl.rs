//! `agentprism repl`.

use std::io::IsTerminal;
use std::path::PathBuf;

use agentprism_core::file;
use agentprism_daemon::{Client, Connection, DaemonError};
use agentprism_service::repl::{Reply, Report, Request, STAYS_LOCAL, Wait};
use agentprism_service::{Service, ServiceError};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use tokio::signal::ctrl_c;

use crate::Exit;
use crate::daemon::{Port, client, explain};
use crate::terminal::{self, print};

/// Open a project's JavaScript workspace, the same one that the MCP tool `repl` uses. Its agents run on this machine
#[derive(clap::Args)]
pub struct Args {
    /// Run this code and exit. Code that is piped in does the same
    #[arg(short, long, value_name = "CODE", allow_hyphen_values = true)]
    eval: Option<String>,
    /// The project
    #[arg(long, value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
    #[arg(long, hide = true)]
    remote: bool,
    #[command(flatten)]
    port: Port,
}

struct Console {
    daemon: Client,
    project: PathBuf,
    /// The connection of the last reply. Keeping it open tells the daemon that this client is still
    /// here.
    _presence: Option<Connection>,
}

pub async fn open(
    service: &Service,
    Args { eval, cwd, remote, port }: Args,
) -> anyhow::Result<Exit> {
    if remote {
        return Err(ServiceError::Input(STAYS_LOCAL.to_owned()).into());
    }
    let project = service.config().environment.cwd.join(cwd);
    let mut console = Console { daemon: client(service, port)?, project, _presence: None };
    let code = match eval {
        Some(code) => code,
        None if std::io::stdin().is_terminal() => return console.converse().await,
        None => {
            let most_bytes = service.config().limits.script_bytes.get();
            file::read_from("<stdin>", std::io::stdin(), most_bytes).map_err(ServiceError::from)?
        }
    };
    let report = console.evaluate(code, false).await?;
    Ok(match (report.result, report.running) {
        (Some(_), _) => Exit::Success,
        (None, Some(_)) => Exit::Paused,
        (None, None) => Exit::Failure,
    })
}

impl Console {
    async fn converse(&mut self) -> anyhow::Result<Exit> {
        self.evaluate(String::new(), true).await?;
        terminal::line(
            "Enter alone shows what has happened since. Ctrl-C ends the running code, and Ctrl-D leaves.",
        );
        let (mut editor, mut code) = (DefaultEditor::new()?, String::new());
        loop {
            let prompt = if code.is_empty() { "> " } else { "… " };
            match tokio::task::block_in_place(|| editor.readline(prompt)) {
                Ok(line) => code.push_str(&line),
                Err(ReadlineError::Interrupted) => {
                    code.clear();
                    continue;
                }
                Err(ReadlineError::Eof) => return Ok(Exit::Success),
                Err(error) => return Err(error.into()),
            }
            match self.evaluate(code.clone(), true).await {
                Ok(report) if report.is_incomplete => {
                    code.push('\n');
                    continue;
                }
                Ok(_) => {}
                Err(error) => terminal::error(&format!("{error:#}")),
            }
            editor.add_history_entry(std::mem::take(&mut code))?;
        }
    }

    /// Prints the output as it comes, until the code ends or needs an answer.
    async fn evaluate(&mut self, code: String, is_typed: bool) -> anyhow::Result<Report> {
        let is_poll = code.trim().is_empty();
        let wait = if is_poll { Wait::AtMost(Default::default()) } else { Wait::ForOutput };
        let mut request = Request::Eval { code, wait };
        loop {
            let report = self.send(request).await?;
            let output =
                match report.output.rfind("Uncaught ").filter(|_| report.is_incomplete && is_typed)
                {
                    Some(complaint) => report.output[..complaint].trim_end(),
                    None => &report.output,
                };
            let result = report.result.as_deref().filter(|result| *result != "undefined");
            [Some(output).filter(|text| !text.is_empty()), result]
                .into_iter()
                .flatten()
                .try_for_each(print)?;
            match (report.cell, &report.running) {
                (Some(cell), Some(_)) if !report.needs_attention => request = Request::Follow(cell),
                (_, Some(calls)) if !calls.is_empty() => {
                    terminal::line(&format!("running: {}", calls.join(", ")));
                    return Ok(report);
                }
                _ => return Ok(report),
            }
        }
    }

    async fn send(&mut self, request: Request) -> anyhow::Result<Report> {
        let interrupting = async {
            loop {
                ctrl_c().await?;
                self.daemon.repl(&self.project, Request::Interrupt(None)).await?;
            }
        };
        let replied: Result<_, DaemonError> = tokio::select! {
            replied = self.daemon.repl(&self.project, request) => replied,
            failed = interrupting => failed,
        };
        let (reply, connection) = replied.map_err(explain)?;
        self._presence = Some(connection);
        match reply {
            Reply::Report(report) => Ok(report),
            Reply::Interrupted(_) => anyhow::bail!("the daemon did not run the code"),
        }
    }
}
