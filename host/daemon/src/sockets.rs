//! Finds and talks to the daemons that are running. It needs no configuration.

use std::io;
use std::time::Duration;

use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::folder::{Folder, check_user};
use crate::lines::{read_line, write_line};
use crate::protocol::{Hello, Status, Welcome};

const STATUS_WAIT: Duration = Duration::from_secs(10);
const STOP_WAIT: Duration = Duration::from_secs(20);

pub type Connection = BufReader<UnixStream>;

impl Folder {
    /// Oldest first.
    pub async fn daemons(&self) -> io::Result<Vec<Status>> {
        let mut all = Vec::new();
        for pid in self.pids()? {
            if let Ok(Ok((Welcome::Status(status), _))) =
                timeout(STATUS_WAIT, self.greet(pid, &Hello::Status)).await
            {
                all.push(status);
            }
        }
        all.sort_by_key(|status| status.started_at);
        Ok(all)
    }

    /// Returns whether it has gone. Its runs are paused, and can be resumed.
    pub async fn stop(&self, pid: u32) -> bool {
        let gone = async {
            // The daemon holds this connection until it exits.
            if let Ok((_, mut connection)) = self.greet(pid, &Hello::Stop).await {
                let _ = read_line::<Welcome>(&mut connection).await;
            }
        };
        timeout(STOP_WAIT, gone).await.is_ok()
    }

    pub(crate) async fn greet(&self, pid: u32, hello: &Hello) -> io::Result<(Welcome, Connection)> {
        let mut connection = BufReader::new(UnixStream::connect(self.socket(pid)).await?);
        check_user(connection.get_ref().peer_cred()?.uid())?;
        write_line(&mut connection, hello).await?;
        Ok((read_line(&mut connection).await?, connection))
    }
}
