//! Only Linux can confine a process.

use std::io;
use std::path::PathBuf;

use agentprism_core::config::Protection;

use super::Confinement;
use super::launcher::Lacking;

pub fn restrict(_confinement: &Confinement, _read_only: &[PathBuf]) -> io::Result<Lacking> {
    Ok(Protection::ALL.map(|protection| (protection, "it needs Linux".to_owned())).into())
}
