//! Hands work to the daemon that this build should use, and starts one if there is none.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use agentprism_core::config::Config;
use agentprism_core::settings::GivenSettings;
use agentprism_service::{nesting, repl};
use tokio::time::sleep;

use crate::protocol::{Build, Detached, Hello, Started, Status, Welcome};
use crate::{Connection, DaemonError, Daemons, Folder, SPAWN_MODE};

const START_WAIT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MOST_TRIES: usize = 3;

pub struct Client {
    pub(crate) folder: Folder,
    config: Config,
    /// This program's path, taken at the start because an upgrade may replace the file.
    program: PathBuf,
    pub(crate) build: Build,
}

impl Client {
    pub fn new(config: Config) -> io::Result<Self> {
        let program = std::env::current_exe()?;
        Ok(Self {
            folder: Folder::open(&config.store_root)?,
            build: Build::of_program(&program)?,
            program,
            config,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The daemon that this build should use, if it is running.
    pub(crate) async fn current(&self) -> Result<Option<Status>, DaemonError> {
        // After a rollback, the program that we could start is older than we are.
        let installed = Build::of_program(&self.program).ok().filter(|now| now.1 < self.build.1);
        let Daemons { answering, silent } = self.folder.daemons().await?;
        let current = answering.into_iter().rfind(|status| {
            status.serves(&self.build)
                || installed
                    .as_ref()
                    .is_some_and(|now| !status.lame_duck && status.built_at == now.1)
        });
        match (current, silent.first()) {
            // A second daemon could take over neither its runs nor its port.
            (None, Some(&silent)) => Err(DaemonError::Silent(silent)),
            (current, _) => Ok(current),
        }
    }

    /// Returns the daemon to use, and starts one if there is none.
    pub async fn start(&self) -> Result<Status, DaemonError> {
        if let Some(status) = self.current().await? {
            return Ok(status);
        }
        self.refuse_agent()?;
        let mut spawner = tokio::process::Command::new(&self.program);
        spawner
            .args([SPAWN_MODE, "--port", &self.config.daemon.port.to_string()])
            .current_dir(&self.config.home);
        let log = self.folder.append_to_log()?;
        let spawner = spawner.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn()?;
        let serving = async {
            loop {
                if let Some(status) = self.current().await? {
                    return Ok(status);
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        // The daemon inherits the pipe, so the output ends only when the daemon has exited.
        let cause = tokio::select! {
            status = serving => return status,
            output = spawner.wait_with_output() => String::from_utf8_lossy(&output?.stdout).into_owned(),
            () = sleep(START_WAIT) => format!("it was not ready within {} seconds", START_WAIT.as_secs()),
        };
        // The new daemon also exits if another client's daemon started first.
        match (self.current().await?, cause.trim()) {
            (Some(status), _) => Ok(status),
            (None, "") => {
                let log = self.folder.log_tail(10)?;
                Err(DaemonError::NotStarted(format!("it exited. The end of its log:\n{log}")))
            }
            (None, cause) => Err(DaemonError::NotStarted(cause.to_owned())),
        }
    }

    /// Fails if this process belongs to an agent. A daemon that an agent started would end with
    /// that agent, and refuse every other client until then.
    pub(crate) fn refuse_agent(&self) -> Result<(), DaemonError> {
        nesting::refuse_agent(&self.config.environment, "start a daemon").map_err(|error| {
            DaemonError::Refused { message: error.to_string(), is_bad_input: true }
        })
    }

    /// Returns once the daemon owns the run.
    pub async fn detach(
        &self,
        what: Detached,
        GivenSettings { permissions, auto_resume }: GivenSettings,
    ) -> Result<Started, DaemonError> {
        let whose = (&self.config.environment).into();
        match self
            .connect(&Hello::Detach { whose, what: Box::new(what), permissions, auto_resume })
            .await?
            .0
        {
            Welcome::Started(started) => Ok(started),
            _ => Err(io::Error::other("it did not start the run").into()),
        }
    }

    /// Sends one REPL request. The workspace keeps its idle agents while the returned connection is
    /// open.
    pub async fn repl(
        &self,
        project: &Path,
        request: repl::Request,
    ) -> Result<(repl::Reply, Connection), DaemonError> {
        let (whose, project) = ((&self.config.environment).into(), project.into());
        match self.connect(&Hello::Repl { whose, project, request }).await? {
            (Welcome::Repl(reply), connection) => Ok((reply, connection)),
            _ => Err(io::Error::other("it did not open the workspace").into()),
        }
    }

    /// A connection on which the daemon serves MCP.
    pub async fn mcp(&self) -> Result<Connection, DaemonError> {
        Ok(self.connect(&Hello::Mcp((&self.config.environment).into())).await?.1)
    }

    /// Sends `hello` to the current daemon. It tries again if that one exits or retires between
    /// being found and being asked.
    async fn connect(&self, hello: &Hello) -> Result<(Welcome, Connection), DaemonError> {
        let mut problem = io::Error::other("each daemon that was found had retired");
        for _ in 0..MOST_TRIES {
            match self.folder.greet(self.start().await?.pid, hello).await {
                Ok((Welcome::Refused { message, is_bad_input }, _)) => {
                    return Err(DaemonError::Refused { message, is_bad_input });
                }
                Ok((Welcome::Rejected(error), _)) => return Err(DaemonError::Rejected(error)),
                Ok((Welcome::NeedlessResume(message), _)) => {
                    return Err(DaemonError::NeedlessResume(message));
                }
                Ok((Welcome::Retired, _)) => {}
                Ok(connected) => return Ok(connected),
                // The daemon may have started the work, which must not be started twice.
                Err(error) if matches!(hello, Hello::Detach { .. } | Hello::Repl { .. }) => {
                    return Err(error.into());
                }
                Err(error) => problem = error,
            }
        }
        Err(problem.into())
    }
}
