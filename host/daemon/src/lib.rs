//! The daemon that one user's clients share, so that a run outlives the host that started it.
//!
//! Each daemon of a store listens on a socket in the store's `daemon` folder, and that is all that
//! marks it. A client uses the newest build there, unless its own is newer: then it starts one,
//! which retires the others. A retired daemon takes no new client, and exits when its runs end.
//!
//! This is not a public API.

mod client;
mod endpoint;
mod folder;
mod lines;
mod memory;
mod protocol;
mod serve;
mod sockets;
mod spawn;

use std::io;

use agentprism_core::WorkflowError;

pub use self::client::Client;
pub use self::endpoint::McpEndpoint;
pub use self::folder::Folder;
pub use self::lines::write_line;
pub use self::protocol::{Detached, Started, Status};
pub use self::serve::run;
pub use self::sockets::{Connection, Daemons, Silent};
pub use self::spawn::{SPAWN_MODE, serve_spawn};

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("the daemon cannot be used: {0}")]
    Io(#[from] io::Error),
    #[error("the daemon did not start: {0}")]
    NotStarted(String),
    #[error("{0}")]
    Silent(Silent),
    #[error("{message}")]
    Refused { message: String, is_bad_input: bool },
    /// The script of a detached run was refused, and no run exists.
    #[error("{}", .0.report())]
    Rejected(Box<WorkflowError>),
    /// The run has completed, or the daemon is already running it.
    #[error("{0}")]
    NeedlessResume(String),
}
