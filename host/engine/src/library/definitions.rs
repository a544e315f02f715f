//! Agent definitions: Markdown files with YAML front matter.

use std::path::Path;

use agentprism_core::agent::ToolLists;
use agentprism_core::dialect::{OTHER_FOLDER, OWN_FOLDER, kind_of_tool};
use agentprism_core::file::{self, Unreadable};
use agentprism_core::text::without_bom;
use agentprism_store::Definition;
use serde::Deserialize;

use super::{Library, is_absent};

const MOST_BYTES: usize = 128 << 10;
const MOST_FILES: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "lines of `key: value`")]
struct FrontMatter {
    name: Option<String>,
    model: Option<String>,
    tools: Option<Names>,
    disallowed_tools: Option<Names>,
    isolation: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of tools, or their names with commas")]
enum Names {
    Listed(Vec<String>),
    Joined(String),
}

impl Library {
    /// A fault in another tool's folder is an error only for a call that may need that file.
    pub(crate) fn definitions(&self) -> Result<Vec<Definition>, Unreadable> {
        let mut all = Vec::new();
        for tool in [OWN_FOLDER, OTHER_FOLDER] {
            for root in [&self.project, &self.home] {
                let folder = root.join(tool).join("agents");
                let broken = |path: &Path, problem: Unreadable| match tool {
                    OWN_FOLDER => Err(problem),
                    _ => Ok(Definition {
                        name: stem(path),
                        problem: Some(problem.0),
                        ..Definition::default()
                    }),
                };
                let paths = match files_in(&folder) {
                    Ok(paths) => paths,
                    Err(problem) => {
                        all.push(broken(&folder, problem)?);
                        continue;
                    }
                };
                for path in paths {
                    let mut definition = read(&path).or_else(|problem| broken(&path, problem))?;
                    definition.tools.may_allow = *root == self.home;
                    all.push(definition);
                }
            }
        }
        Ok(all)
    }
}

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

fn files_in(folder: &Path) -> Result<Vec<std::path::PathBuf>, Unreadable> {
    if is_absent(folder) {
        return Ok(Vec::new());
    }
    let entries =
        std::fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> =
        entries.map_err(|e| Unreadable(format!("cannot read {}: {e}", folder.display())))?;
    // Editors and archivers leave hidden files beside the real ones.
    paths.retain(|path: &std::path::PathBuf| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
            && !stem(path).starts_with('.')
    });
    if paths.len() > MOST_FILES {
        return Err(Unreadable(format!(
            "{} has more than {MOST_FILES} definitions",
            folder.display()
        )));
    }
    paths.sort();
    Ok(paths)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn read(path: &Path) -> Result<Definition, Unreadable> {
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err(Unreadable(format!("{} is not a file", path.display())));
    }
    let parsed = parse(&stem(path), &file::read(path, MOST_BYTES)?);
    parsed.map_err(|(line, problem)| Unreadable(format!("{}:{line}: {problem}", path.display())))
}

/// An error has its line.
fn parse(stem: &str, text: &str) -> Result<Definition, (usize, String)> {
    let text = without_bom(text).replace("\r\n", "\n").replace('\r', "\n");
    let lines: Vec<_> = text.lines().collect();
    let is_fence = |line: &&str| line.trim_end() == "---";
    let start =
        lines.iter().position(|line| !line.trim().is_empty()).filter(|&at| is_fence(&lines[at]));
    let (front, body) = match start {
        None => (&lines[..0], &lines[..]),
        Some(start) => {
            let length = lines[start + 1..].iter().position(is_fence);
            let end = start
                + 1
                + length.ok_or((start + 1, "the front matter has no closing `---`".to_owned()))?;
            (&lines[..end], &lines[end + 1..])
        }
    };
    let yaml: Vec<_> = front.iter().map(|line| without_prose(line)).collect();
    let parsed =
        serde_saphyr::from_str::<Option<FrontMatter>>(&yaml.join("\n")).map_err(|error| {
            (
                error.location().map_or(1, |at| at.line() as usize),
                error.without_snippet().to_string(),
            )
        })?;
    let FrontMatter { name, model, tools, disallowed_tools, isolation } =
        parsed.unwrap_or_default();
    let given = |text: Option<String>| {
        text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    };
    let isolation = given(isolation);
    if let Some(other) = isolation.as_ref().filter(|kind| !kind.eq_ignore_ascii_case("worktree")) {
        let line = front.iter().position(|line| line.starts_with("isolation")).unwrap_or(0) + 1;
        return Err((line, format!("the only isolation is `worktree`, and not `{other}`")));
    }
    Ok(Definition {
        name: given(name).unwrap_or_else(|| stem.to_owned()),
        role: body.join("\n").trim().to_owned(),
        model: given(model).filter(|model| !model.eq_ignore_ascii_case("inherit")),
        tools: ToolLists {
            allowed: names(tools),
            denied: names(disallowed_tools),
            may_allow: false,
        },
        in_worktree: isolation.is_some(),
        problem: None,
    })
}

/// People write a description as prose, colons and all, which YAML refuses. Nothing here reads it.
fn without_prose(line: &str) -> &str {
    let value = line.strip_prefix("description:").map(str::trim_start);
    if value.is_some_and(|prose| prose.starts_with(char::is_alphanumeric)) {
        "description: >"
    } else {
        line
    }
}

fn names(given: Option<Names>) -> Vec<String> {
    let names = match given {
        Some(Names::Listed(names)) => names,
        Some(Names::Joined(text)) => text.split(',').map(str::to_owned).collect(),
        None => Vec::new(),
    };
    let names =
        names.iter().map(|name| name.trim()).filter(|name| !name.is_empty() && *name != "*");
    names.flat_map(|name| [Some(name), kind_of_tool(name)]).flatten().map(str::to_owned).collect()
}
