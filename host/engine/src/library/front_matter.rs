//! Reads a definition's text.

use agentprism_core::agent::ToolLists;
use agentprism_core::dialect::kind_of_tool;
use agentprism_core::text::{near_miss, without_bom};
use agentprism_store::Definition;
use serde::Deserialize;

const DENY_KEY: &str = "disallowedTools";
const KEYS: [&str; 5] = ["name", "model", "tools", DENY_KEY, "isolation"];
/// An allow list that is empty allows anything, so this stands for `tools: []`.
const NO_TOOL: &str = "(none)";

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

/// An error has its line.
pub fn parse(stem: &str, text: &str) -> Result<Definition, (usize, String)> {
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
    let yaml = used_lines(front)?;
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
            allowed: allowed(tools),
            denied: denied(disallowed_tools),
            may_allow: false,
        },
        in_worktree: isolation.is_some(),
        problem: None,
    })
}

/// For a text that cannot be parsed, so that no other definition is quietly used in its place.
pub fn likely_name(text: &str) -> Option<String> {
    let name = text.lines().find_map(|line| line.strip_prefix("name:"))?;
    Some(name.trim().trim_matches(['"', '\'']).to_owned())
}

/// People write descriptions as prose that YAML refuses. So the lines of keys that nothing here
/// reads are made blank, and the other keys are spelled one way.
fn used_lines(front: &[&str]) -> Result<Vec<String>, (usize, String)> {
    let first = front.iter().find(|line| key_of(line.trim_start()).is_some());
    let margin = first.map_or("", |line| &line[..line.len() - line.trim_start().len()]);
    let mut is_used = true;
    let lines = front.iter().enumerate().map(|(index, line)| {
        let Some((key, rest)) = line.strip_prefix(margin).and_then(key_of) else {
            return Ok(if is_used { (*line).to_owned() } else { String::new() });
        };
        let folded = key.replace(['-', '_'], "").to_lowercase();
        let folded = if folded == "allowedtools" { "tools" } else { &folded };
        let known = KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(folded));
        if known.is_none() && near_miss(key, [DENY_KEY]).is_some() {
            return Err((
                index + 1,
                format!("there is no key `{key}`. Did you mean `{DENY_KEY}`?"),
            ));
        }
        is_used = known.is_some();
        let rest = if rest.trim_end() == ": *" { ": '*'" } else { rest };
        Ok(known.map(|key| format!("{margin}{key}{rest}")).unwrap_or_default())
    });
    lines.collect()
}

/// The key that a line starts with, and the rest of it.
fn key_of(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = line.split_at(line.find([':', '='])?);
    let key = key.trim_end().trim_matches(['"', '\'']);
    let is_word = key.starts_with(char::is_alphabetic)
        && key.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    is_word.then_some((key, rest))
}

fn allowed(given: Option<Names>) -> Vec<String> {
    match given {
        Some(Names::Listed(names)) if names.is_empty() => vec![NO_TOOL.to_owned()],
        given => with_kinds(&names(given)),
    }
}

/// "git push" is words of a title, but "Write Edit" is a list that lacks its comma.
fn denied(given: Option<Names>) -> Vec<String> {
    let mut names = names(given);
    let is_list = |name: &&String| {
        name.split_once(' ').is_some_and(|(first, _)| kind_of_tool(first).is_some())
    };
    let words = names.iter().filter(is_list).flat_map(|name| name.split_whitespace());
    let words: Vec<_> = words.map(str::to_owned).collect();
    names.extend(words);
    with_kinds(&names)
}

fn names(given: Option<Names>) -> Vec<String> {
    match given {
        Some(Names::Listed(names)) => names,
        Some(Names::Joined(text)) => text.split(',').map(|name| name.trim().to_owned()).collect(),
        None => Vec::new(),
    }
}

fn with_kinds(names: &[String]) -> Vec<String> {
    let names =
        names.iter().map(|name| name.trim()).filter(|name| !name.is_empty() && *name != "*");
    names.flat_map(|name| [Some(name), kind_of_tool(name)]).flatten().map(str::to_owned).collect()
}
