//! Reads the text files that users write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::text;

/// Why a file could not be read. The message names the file, the line if there is one, and the
/// cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

pub fn read(path: &Path, most_bytes: usize) -> Result<String, Unreadable> {
    let name = path.display().to_string();
    let file =
        File::open(path).map_err(|error| Unreadable(format!("cannot read {name}: {error}")))?;
    read_from(&name, file, most_bytes)
}

/// Reads UTF-8 text, and stops as soon as it is past the limit.
pub fn read_from(name: &str, source: impl Read, most_bytes: usize) -> Result<String, Unreadable> {
    let mut bytes = Vec::new();
    let read = source.take((most_bytes as u64).saturating_add(1)).read_to_end(&mut bytes);
    if read.map_err(|error| Unreadable(format!("cannot read {name}: {error}")))? > most_bytes {
        return Err(Unreadable(format!(
            "{name} is larger than the limit of {}",
            text::bytes(most_bytes)
        )));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        Unreadable(format!("{name}:{line}: this is not UTF-8. Save the file as UTF-8"))
    })
}
