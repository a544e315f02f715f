//! Finds and talks to the daemons that are running. It needs no configuration.

use std::time::Duration;
use std::{fmt, io};

use agentprism_process::{is_suspended, unix_socket};
use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use crate::folder::{Folder, check_user};
use crate::lines::{read_line, write_line};
use crate::protocol::{Hello, Status, Welcome};

const STATUS_WAIT: Duration = Duration::from_secs(10);
const SUSPENSION_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const STOP_WAIT: Duration = Duration::from_secs(20);

pub type Connection = BufReader<UnixStream>;

#[derive(Default)]
pub struct Daemons {
    /// Oldest first.
    pub answering: Vec<Status>,
    pub silent: Vec<Silent>,
}

/// A daemon that is running, and still owns its runs and its port, but does not answer.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Silent {
    pub pid: u32,
    #[serde(rename = "suspended")]
    is_suspended: bool,
}

impl fmt::Display for Silent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { pid, is_suspended } = *self;
        if is_suspended {
            write!(
                f,
                "the daemon, process {pid}, is suspended, as by SIGSTOP or Ctrl-Z. Continue it with \
                 `kill -CONT {pid}`, or end it with `agentprism daemon stop`"
            )
        } else {
            write!(
                f,
                "the daemon, process {pid}, has not answered in {} seconds. Try again, or end it \
                 with `agentprism daemon stop`",
                STATUS_WAIT.as_secs()
            )
        }
    }
}

impl Folder {
    /// Asks every daemon for its status.
    pub async fn daemons(&self) -> io::Result<Daemons> {
        let mut found = Daemons::default();
        for answer in join_all(self.pids()?.into_iter().map(|pid| self.status(pid))).await {
            match answer {
                Ok(status) => found.answering.extend(status),
                Err(silent) => found.silent.push(silent),
            }
        }
        found.answering.sort_by_key(|status| status.started_at);
        Ok(found)
    }

    /// Asks one daemon for its status. Returns `None` if it has gone and left its socket behind.
    async fn status(&self, pid: u32) -> Result<Option<Status>, Silent> {
        let suspended = async {
            loop {
                sleep(SUSPENSION_CHECK_INTERVAL).await;
                if is_suspended(pid as i32) {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            greeted = self.greet(pid, &Hello::Status) => match greeted {
                Ok((Welcome::Status(status), _)) => Ok(Some(status)),
                // The socket's queue is full of connections that the daemon has not accepted.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    Err(Silent { pid, is_suspended: is_suspended(pid as i32) })
                }
                _ => Ok(None),
            },
            () = suspended => Err(Silent { pid, is_suspended: true }),
            () = sleep(STATUS_WAIT) => Err(Silent { pid, is_suspended: false }),
        }
    }

    /// Asks the daemon to stop, and returns whether it has exited. Its runs are paused, and can be
    /// resumed.
    pub async fn stop(&self, pid: u32) -> bool {
        let gone = async {
            let mut connection = self.connect(pid).await?;
            // A suspended daemon must run in order to stop. The socket says which process it is.
            if let Some(pid) = connection.get_ref().peer_cred()?.pid().and_then(Pid::from_raw) {
                let _ = kill_process(pid, Signal::CONT);
            }
            write_line(&mut connection, &Hello::Stop).await?;
            // The daemon holds this connection until it exits.
            tokio::io::copy(&mut connection, &mut tokio::io::sink()).await
        };
        match timeout(STOP_WAIT, gone).await {
            Ok(Err(error)) => error.kind() != io::ErrorKind::WouldBlock,
            ended => ended.is_ok(),
        }
    }

    async fn connect(&self, pid: u32) -> io::Result<Connection> {
        let stream = unix_socket::connect(&self.socket(pid), pid).await?;
        check_user(stream.peer_cred()?.uid())?;
        Ok(BufReader::new(stream))
    }

    pub(crate) async fn greet(&self, pid: u32, hello: &Hello) -> io::Result<(Welcome, Connection)> {
        let mut connection = self.connect(pid).await?;
        write_line(&mut connection, hello).await?;
        Ok((read_line(&mut connection).await?, connection))
    }
}
