//! The workflows that ship inside the binary, and the files that they import.

use std::path::Path;

use agentprism_core::paths;

use crate::Script;

/// The folder name shown in the path of a built-in file.
pub const FOLDER: &str = "<built-in>";

macro_rules! files {
    ($($path:literal),* $(,)?) => { [$(($path, include_str!(concat!("../../built-in/", $path)))),*] };
}

const FILES: [(&str, &str); 8] = files![
    "code-review.workflow.js",
    "cross-review.workflow.js",
    "fix-loop.workflow.js",
    "migration.workflow.js",
    "lib/checks.js",
    "lib/findings.js",
    "lib/schemas.js",
    "lib/start.js",
];

pub fn names() -> impl Iterator<Item = &'static str> {
    FILES.iter().filter_map(|(path, _)| path.strip_suffix(".workflow.js"))
}

pub fn workflow(name: &str) -> Option<Script> {
    file(&format!("{name}.workflow.js"))
}

/// Resolves `specifier` among the built-in files, if `importer` is the text of one of them.
pub fn imported(importer: &str, specifier: &str) -> Option<Script> {
    let (path, _) = FILES.iter().find(|(_, text)| *text == importer)?;
    let target = paths::resolve(&Path::new("/").join(FOLDER).join(path).with_file_name(specifier));
    file(target.strip_prefix(Path::new("/").join(FOLDER)).ok()?.to_str()?)
}

fn file(wanted: &str) -> Option<Script> {
    let (path, text) = FILES.iter().find(|(path, _)| *path == wanted)?;
    Some(Script { name: format!("{FOLDER}/{path}"), text: (*text).to_owned(), path: None })
}
