//! An ACP server over `pi --mode rpc`.
//!
//! `server` hands each request to the task that owns its session's id. That task takes them in
//! order and runs at most one pi. A lock on the session's file keeps other servers out.

mod client;
mod failure;
mod handshake;
mod lines;
mod pi;
mod program;
mod prompt;
mod server;
mod session;
mod setup;
mod store;
mod tools;
mod transcript;

use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The pi to run. The default is `pi` on `PATH`, or else a pinned version through `npx`.
    pub program: Option<PathBuf>,
    /// Added to the command line of every pi.
    pub pi_args: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
#[error("the connection to the ACP client failed: {0}")]
pub struct Error(String);

/// Serves stdin and stdout until stdin ends, and then ends every pi that it started.
///
/// After an error, a thread may still be reading stdin, so do not wait for the runtime to shut down.
pub async fn serve(options: Options) -> Result<(), Error> {
    server::run(options).await.map_err(|error| Error(error.to_string()))
}
