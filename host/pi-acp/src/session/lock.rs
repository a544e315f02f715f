//! Keeps two servers from writing to one session's file. pi itself neither takes nor heeds a lock.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use agent_client_protocol as acp;

use crate::failure::{blocking, busy};

/// How long to wait for the lock. A server whose client has just gone takes a moment to end its pi.
const RELEASE_WAIT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Held until it is dropped.
pub struct Lock {
    _file: File,
}

impl Lock {
    pub async fn take(file: &Path) -> acp::Result<Self> {
        let wait = async {
            loop {
                match Self::try_take(file).await.transpose() {
                    Some(result) => return result,
                    None => tokio::time::sleep(RETRY_PAUSE).await,
                }
            }
        };
        let taken = tokio::time::timeout(RELEASE_WAIT, wait).await;
        taken.map_err(|_| busy("the session is open in another process; close it there first"))?
    }

    pub async fn try_take(file: &Path) -> acp::Result<Option<Self>> {
        let (job, file) = (format!("open {}", file.display()), file.to_owned());
        blocking(&job, || {
            let file = File::open(file)?;
            // A file system without locks is no reason to refuse the session.
            let is_held = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            Ok((!is_held).then_some(Lock { _file: file }))
        })
        .await
    }
}
