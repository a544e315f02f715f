//! The endings of script files, and the language that each stands for.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use agentprism_sandbox::script::Language;

const JAVASCRIPT: [&str; 2] = ["js", "mjs"];
/// In the same order as their counterparts in JavaScript.
const TYPESCRIPT: [&str; 2] = ["ts", "mts"];

/// What may follow a saved workflow's name in its file's name, in the order of the search.
pub static OF_SAVED: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut all = Vec::new();
    for endings in [JAVASCRIPT, TYPESCRIPT] {
        all.extend(endings.map(|ending| format!(".workflow.{ending}")));
        all.extend(endings.map(|ending| format!(".{ending}")));
    }
    all
});

/// All the endings, as words for a message.
pub fn listed() -> String {
    let ([js, mjs], [ts, mts]) = (JAVASCRIPT, TYPESCRIPT);
    format!(".{js}, .{mjs}, .{ts} and .{mts}")
}

pub fn language(name: &str) -> Language {
    match name.rsplit('.').next() {
        Some(ending) if JAVASCRIPT.contains(&ending) => Language::Javascript,
        Some(ending) if TYPESCRIPT.contains(&ending) => Language::Typescript,
        _ => Language::Unnamed,
    }
}

pub fn is_typescript(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, ending)| TYPESCRIPT.contains(&ending))
}

pub fn is_script(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default();
    JAVASCRIPT.into_iter().chain(TYPESCRIPT).any(|known| ending == known)
}

/// The path of a JavaScript file with the matching ending of TypeScript.
pub fn as_typescript(path: &Path) -> Option<PathBuf> {
    let ending = path.extension()?;
    let index = JAVASCRIPT.into_iter().position(|known| ending == known)?;
    Some(path.with_extension(TYPESCRIPT[index]))
}
