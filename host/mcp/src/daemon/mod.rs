//! The daemon that one user's clients share, so that a run outlives the host that started it.
//!
//! Each daemon of a store listens on a socket in the store's `daemon` folder, and that is all that
//! marks it. A client uses the newest build there, unless its own is newer: then it starts one,
//! which retires the others. A retired daemon takes no new client, and exits when its runs end.

mod client;
mod folder;
mod http;
mod protocol;
mod serve;
mod shim;

use std::io;

pub use self::client::{Client, SPAWN_MODE, serve_spawn};
pub use self::folder::Folder;
pub use self::protocol::{Detached, Permissions, Started, Status};
pub use self::serve::run;
pub use self::shim::relay;

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("the daemon cannot be used: {0}")]
    Io(#[from] io::Error),
    #[error("the daemon did not start. The end of its log:\n{0}")]
    NotStarted(String),
    #[error("{message}")]
    Refused { message: String, is_bad_input: bool },
}
