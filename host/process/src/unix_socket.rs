//! Unix sockets that behave alike on Linux and macOS, at a path of any length.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

use crate::is_suspended;

/// `sun_path` holds 104 bytes on macOS and 108 on Linux, with the final NUL.
const MOST_ADDRESS_BYTES: usize = 103;

pub fn bind(path: &Path) -> io::Result<UnixListener> {
    UnixListener::bind(&Address::of(path)?.path)
}

/// Connects to the socket of the process `server`. The error is `WouldBlock` if that process is
/// suspended and its queue of connections is full, and `ConnectionRefused` if it has gone.
pub async fn connect(path: &Path, server: u32) -> io::Result<UnixStream> {
    let address = Address::of(path)?;
    UnixStream::connect(&address.path).await.map_err(|error| match error.kind() {
        // macOS gives the same error for a full queue as for a socket that nobody listens on.
        io::ErrorKind::ConnectionRefused if is_suspended(server as i32) => {
            io::ErrorKind::WouldBlock.into()
        }
        _ => error,
    })
}

/// A path to a socket that fits in `sun_path`. For a long one, it leads through a link to the
/// socket's folder. The link lies in a private temporary folder, which lasts as long as this value.
struct Address {
    path: PathBuf,
    _link_folder: Option<tempfile::TempDir>,
}

impl Address {
    fn of(socket: &Path) -> io::Result<Self> {
        if socket.as_os_str().len() <= MOST_ADDRESS_BYTES {
            return Ok(Self { path: socket.to_owned(), _link_folder: None });
        }
        let through = |temporary: &Path| Self::through_link(socket, temporary);
        through(&std::env::temp_dir()).or_else(|_| through("/tmp".as_ref())).map_err(|error| {
            io::Error::other(format!(
                "the path is too long for a socket, and no link to it can be made in TMPDIR or \
                 /tmp: {error}"
            ))
        })
    }

    fn through_link(socket: &Path, temporary: &Path) -> io::Result<Self> {
        let socket = std::path::absolute(socket)?;
        let (folder, name) =
            socket.parent().zip(socket.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let link_folder = tempfile::Builder::new()
            .prefix("agentprism-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(temporary)?;
        let link = link_folder.path().join("d");
        let path = link.join(name);
        if path.as_os_str().len() > MOST_ADDRESS_BYTES {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        symlink(folder, link)?;
        Ok(Self { path, _link_folder: Some(link_folder) })
    }
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use super::*;
    use crate::testing::Sleeper;

    #[tokio::test]
    async fn a_socket_at_a_long_path_is_reached_and_outlasts_its_link() {
        let top = tempfile::tempdir().unwrap();
        let socket = top.path().join("long".repeat(40)).join("1.sock");
        std::fs::create_dir(socket.parent().unwrap()).unwrap();
        let listener = bind(&socket).unwrap();
        let link = listener.local_addr().unwrap().as_pathname().unwrap().to_owned();
        assert!(socket.exists() && !link.ancestors().nth(2).unwrap().exists());
        let _client = connect(&socket, std::process::id()).await.unwrap();
        listener.accept().await.unwrap();
    }

    #[tokio::test]
    async fn a_refusal_counts_as_a_full_queue_only_while_the_server_is_suspended() {
        let (top, server) = (tempfile::tempdir().unwrap(), Sleeper::start(Stdio::null()));
        let path = top.path().join("1.sock");
        // It refuses every connection, because it never listens.
        let socket = tokio::net::UnixSocket::new_stream().unwrap();
        socket.bind(&path).unwrap();
        let error = async || connect(&path, server.pid() as u32).await.unwrap_err().kind();
        assert_eq!(error().await, io::ErrorKind::ConnectionRefused);
        server.suspend();
        assert_eq!(error().await, io::ErrorKind::WouldBlock);
    }
}
