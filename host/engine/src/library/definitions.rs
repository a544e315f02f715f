//! Agent definitions: Markdown files with YAML front matter.

use std::path::{Path, PathBuf};

use agentprism_core::agent::ToolLists;
use agentprism_core::dialect::{OTHER_FOLDER, OWN_FOLDER};
use agentprism_core::file::{self, Unreadable};
use agentprism_store::Definition;
use walkdir::WalkDir;

use super::{Library, front_matter, is_absent};

const MOST_BYTES: usize = 128 << 10;
const MOST_FILES: usize = 1000;

impl Library {
    /// A fault in another tool's folder is an error only for a call that may need that file.
    pub(crate) fn definitions(&self) -> Result<Vec<Definition>, Unreadable> {
        let mut all = Vec::new();
        for (tool, depth) in [(OWN_FOLDER, 1), (OTHER_FOLDER, 8)] {
            for root in self.levels() {
                let found = match files_in(&root.join(tool).join("agents"), depth) {
                    Ok(paths) => paths.iter().map(|path| read(path)).collect(),
                    Err(Unreadable(problem)) => vec![broken(String::new(), problem)],
                };
                for mut definition in found {
                    if let Some(problem) = definition.problem.take_if(|_| tool == OWN_FOLDER) {
                        return Err(Unreadable(problem));
                    }
                    definition.tools.may_allow = *root == self.home;
                    all.push(definition);
                }
            }
        }
        Ok(all)
    }
}

pub const BUILT_IN: [&str; 3] = ["general-purpose", "Explore", "Plan"];

/// Those that need no file.
pub fn built_in(name: &str) -> Option<Definition> {
    let role = match name.to_lowercase().as_str() {
        "general-purpose" => return Some(Definition::default()),
        "explore" => include_str!("../../prompts/explore.md"),
        "plan" => include_str!("../../prompts/plan.md"),
        _ => return None,
    };
    let denied =
        ["Edit", "MultiEdit", "NotebookEdit", "Write", "delete", "move"].map(str::to_owned);
    let tools = ToolLists { denied: denied.to_vec(), ..ToolLists::default() };
    Some(Definition { role: role.trim_end().to_owned(), tools, ..Definition::default() })
}

fn files_in(folder: &Path, depth: usize) -> Result<Vec<PathBuf>, Unreadable> {
    if is_absent(folder) {
        return Ok(Vec::new());
    }
    let cannot_read =
        |error: String| Unreadable(format!("cannot read {}: {error}", folder.display()));
    folder.read_dir().map_err(|error| cannot_read(error.to_string()))?;
    let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).follow_links(true);
    // Editors and archivers leave hidden files beside the real ones.
    let entries = walk
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let is_markdown = |path: &Path| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
            && !stem(path).starts_with('.')
    };
    // Reading an entry that the walk could not follow says what is wrong with it.
    let paths = entries.filter_map(|entry| {
        entry.map_or_else(|error| error.path().map(Path::to_owned), |entry| Some(entry.into_path()))
    });
    let paths: Vec<_> = paths.filter(|path| is_markdown(path)).take(MOST_FILES + 1).collect();
    if paths.len() > MOST_FILES {
        return Err(cannot_read(format!("it has more than {MOST_FILES} definitions")));
    }
    Ok(paths)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn broken(name: String, problem: String) -> Definition {
    Definition { name, problem: Some(problem), ..Definition::default() }
}

fn read(path: &Path) -> Definition {
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return broken(stem(path), format!("{} is not a file", path.display()));
    }
    match file::read(path, MOST_BYTES) {
        Err(Unreadable(problem)) => broken(stem(path), problem),
        Ok(text) => front_matter::parse(&stem(path), &text).unwrap_or_else(|(line, problem)| {
            let name = front_matter::likely_name(&text).unwrap_or_else(|| stem(path));
            broken(name, format!("{}:{line}: {problem}", path.display()))
        }),
    }
}
