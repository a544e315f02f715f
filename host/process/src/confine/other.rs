//! Only Linux can confine a process.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use agentprism_core::config::Protection;
use rustix::process::Pid;

use super::launcher::{Lacking, Plan};

pub fn restrict(_plan: &mut Plan) -> io::Result<Lacking> {
    survey()
}

pub fn survey() -> io::Result<Lacking> {
    Ok(Protection::ALL.map(|protection| (protection, "it needs Linux".to_owned())).into())
}

pub fn fix() -> Option<String> {
    None
}

pub fn listen(_name: &str) -> io::Result<Option<UnixListener>> {
    Ok(None)
}

pub fn connect(_name: &str) -> io::Result<UnixStream> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn hold_folder(folder: &Path) -> io::Result<((), PathBuf)> {
    Ok(((), folder.to_owned()))
}

pub fn measure(_launcher: Pid, _exact_from: u64) -> (u64, u64) {
    (0, 0)
}
