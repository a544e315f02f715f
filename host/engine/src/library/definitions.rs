//! Agent definitions: Markdown files with YAML front matter.

use std::path::{Path, PathBuf};

use agentprism_core::agent::ToolLimits;
use agentprism_core::dialect::{OTHER_FOLDER, OWN_FOLDER, PLUGIN_ROOT};
use agentprism_core::file::{self, Unreadable};
use agentprism_core::text;
use agentprism_store::{DefinedTools, Definition};
use walkdir::WalkDir;

use super::plugins::Plugin;
use super::{Library, front_matter, is_absent};

const MOST_BYTES: usize = 128 << 10;
/// The limit for a role together with its skills.
const MOST_ROLE_BYTES: usize = 256 << 10;
const MOST_FILES: usize = 1000;

/// The name of the broken definition that stands for a plugin which could not be read.
const ANY_PLUGIN: &str = ":";

/// Why a plugin could not be read when these definitions were collected, if one could not.
pub fn plugin_problem(all: &[Definition]) -> Option<String> {
    all.iter().find(|it| it.name == ANY_PLUGIN)?.problem.clone()
}

impl Library {
    /// Reads all agent definitions. A broken file of Claude Code's is an error only for a call that
    /// may need that file. If `script` is in a plugin, that plugin's agents are included.
    pub(crate) fn definitions(&self, script: Option<&Path>) -> Result<Vec<Definition>, Unreadable> {
        let mut all = Vec::new();
        for (tool, depth) in [(OWN_FOLDER, 1), (OTHER_FOLDER, 8)] {
            for root in self.levels() {
                let found = match files_in(&root.join(tool).join("agents"), depth) {
                    Ok(paths) => paths.iter().map(|path| self.definition(path, None)).collect(),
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
        for plugin in self.plugins(script) {
            match plugin {
                Ok(plugin) => all.extend(self.definitions_of(&plugin)),
                Err(Unreadable(problem)) => all.push(broken(ANY_PLUGIN.to_owned(), problem)),
            }
        }
        Ok(all)
    }

    /// An agent in a subfolder is named `PLUGIN:SUBFOLDER:NAME`.
    fn definitions_of(&self, plugin: &Plugin) -> Vec<Definition> {
        let mut all = Vec::new();
        for place in &plugin.agents {
            let paths = if place.is_file() { Ok(vec![place.clone()]) } else { files_in(place, 8) };
            let paths = paths.unwrap_or_else(|Unreadable(problem)| {
                all.push(broken(format!("{}:", plugin.name), problem));
                Vec::new()
            });
            for path in paths {
                let mut definition = self.definition(&path, Some(&plugin.root));
                let subfolders = path.parent().and_then(|it| it.strip_prefix(place).ok());
                let subfolders =
                    subfolders.into_iter().flatten().map(|it| it.to_string_lossy() + ":");
                let subfolders: String = subfolders.collect();
                definition.name = format!("{}:{subfolders}{}", plugin.name, definition.name);
                definition.role =
                    definition.role.replace(PLUGIN_ROOT, &plugin.root.to_string_lossy());
                all.push(definition);
            }
        }
        all
    }

    fn definition(&self, path: &Path, plugin: Option<&Path>) -> Definition {
        let (mut definition, skills) = match read(path) {
            Ok(read) => read,
            Err((name, problem)) => return broken(name, problem),
        };
        for skill in skills {
            let name = &definition.name;
            let problem = match self.skill(&skill, plugin) {
                Ok(Some(text)) if definition.role.len() + text.len() <= MOST_ROLE_BYTES => {
                    definition.role.extend(["\n\n", &text]);
                    continue;
                }
                Ok(Some(_)) => format!("its role would pass {}", text::bytes(MOST_ROLE_BYTES)),
                Ok(None) => format!("there is no {OTHER_FOLDER}/skills/{skill}/SKILL.md"),
                Err(Unreadable(problem)) => problem,
            };
            let warning =
                format!("the definition \"{name}\" lacks its skill \"{skill}\": {problem}");
            definition.warnings.push(warning);
        }
        definition
    }
}

pub const BUILT_IN: [&str; 3] = ["general-purpose", "Explore", "Plan"];

/// The definitions that need no file.
pub fn built_in(name: &str) -> Option<Definition> {
    let role = match name.to_lowercase().as_str() {
        "general-purpose" => return Some(Definition::default()),
        "explore" => include_str!("../../prompts/explore.md"),
        "plan" => include_str!("../../prompts/plan.md"),
        _ => return None,
    };
    let limits = ToolLimits { read_only: true, ..ToolLimits::default() };
    let tools = DefinedTools { limits, may_allow: false };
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
    // An entry that the walk could not follow is kept, so that reading it reports the problem.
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

/// An error carries the name that the definition would have had, and the problem.
fn read(path: &Path) -> Result<(Definition, Vec<String>), (String, String)> {
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err((stem(path), format!("{} is not a file", path.display())));
    }
    let text = file::read(path, MOST_BYTES).map_err(|Unreadable(problem)| (stem(path), problem))?;
    front_matter::parse(&stem(path), &text).map_err(|(line, problem)| {
        let name = front_matter::likely_name(&text).unwrap_or_else(|| stem(path));
        (name, format!("{}:{line}: {problem}", path.display()))
    })
}
