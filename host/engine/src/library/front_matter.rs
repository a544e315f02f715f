//! Reads a definition's text.

use std::num::NonZeroU32;

use agentprism_core::agent::{Effort, Models, ToolLimits, ToolNames};
use agentprism_core::text::{near_miss, without_bom};
use agentprism_store::{DefinedTools, Definition};
use serde::Deserialize;
use serde_json::Value;

/// A typo in one of these keys would silently remove a limit, so near misses are refused.
const LIMIT_KEYS: [&str; 3] = ["disallowedTools", "readOnly", "tools"];
const OTHER_KEYS: [&str; 6] = ["name", "model", "isolation", "effort", "maxTurns", "skills"];
/// Keys that other tools apply and we do not. They get a warning, since a user would expect an
/// effect.
const UNAPPLIED_KEYS: [&str; 4] = ["hooks", "mcpServers", "memory", "permissionMode"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "lines of `key: value`")]
struct FrontMatter {
    name: Option<String>,
    model: Option<Models>,
    tools: Option<ToolNames>,
    disallowed_tools: Option<ToolNames>,
    read_only: Option<bool>,
    isolation: Option<String>,
    effort: Option<Value>,
    max_turns: Option<NonZeroU32>,
    skills: Option<ToolNames>,
}

/// The lines up to the end of the front matter, and the text after it.
fn split(text: &str) -> Result<(Vec<String>, String), (usize, String)> {
    let text = without_bom(text).replace("\r\n", "\n").replace('\r', "\n");
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    let is_fence = |line: &String| line.trim_end() == "---";
    let start =
        lines.iter().position(|line| !line.trim().is_empty()).filter(|&at| is_fence(&lines[at]));
    let Some(start) = start else { return Ok((Vec::new(), text.trim().to_owned())) };
    let length = lines[start + 1..].iter().position(is_fence);
    let unclosed = (start + 1, "the front matter has no closing `---`".to_owned());
    let body = lines.split_off(start + 1 + length.ok_or(unclosed)?);
    Ok((lines, body[1..].join("\n").trim().to_owned()))
}

/// Returns a file's text without its front matter.
pub fn body(text: &str) -> String {
    split(text).map_or_else(|_| text.to_owned(), |(_, body)| body)
}

/// Returns the definition and the names of its skills. An error carries its line number.
pub fn parse(stem: &str, text: &str) -> Result<(Definition, Vec<String>), (usize, String)> {
    let (front, role) = split(text)?;
    let yaml = used_lines(&front)?;
    let parsed =
        serde_saphyr::from_str::<Option<FrontMatter>>(&yaml.join("\n")).map_err(|error| {
            (
                error.location().map_or(1, |at| at.line() as usize),
                error.without_snippet().to_string(),
            )
        })?;
    let parsed = parsed.unwrap_or_default();
    let given = |text: Option<String>| {
        text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    };
    let isolation = given(parsed.isolation).filter(|kind| !kind.eq_ignore_ascii_case("none"));
    if let Some(other) = isolation.as_ref().filter(|kind| !kind.eq_ignore_ascii_case("worktree")) {
        let line = front.iter().position(|line| line.starts_with("isolation")).unwrap_or(0) + 1;
        return Err((line, format!("isolation is `worktree` or `none`, and not `{other}`")));
    }
    let name = given(parsed.name).unwrap_or_else(|| stem.to_owned());
    let keys = front.iter().filter_map(|line| Some(key_of(line)?.0));
    let mut warnings: Vec<_> = (keys.filter(|key| UNAPPLIED_KEYS.contains(key)))
        .map(|key| format!("`{key}` in the definition \"{name}\" has no effect"))
        .collect();
    let effort = parsed.effort.and_then(|given| {
        let level = given.as_str().unwrap_or_default().trim().to_lowercase();
        let effort = Effort::deserialize(Value::from(level)).ok();
        warnings.extend(effort.is_none().then(|| {
            format!(
                "the effort {given} of the definition \"{name}\" has no effect. The levels are low, \
                 medium, high, xhigh and max"
            )
        }));
        effort
    });
    let limits = ToolLimits {
        read_only: parsed.read_only.unwrap_or_default(),
        // Definitions leave the key blank to mean all tools.
        tools: parsed.tools.filter(|it| !it.is_blank_text()).and_then(ToolNames::into_allowed),
        disallowed_tools: parsed.disallowed_tools.map(ToolNames::into_names).unwrap_or_default(),
        combined_lists: Vec::new(),
    };
    let definition = Definition {
        name,
        role,
        model: parsed.model.filter(|model| !model.is_inherited()),
        tools: DefinedTools { limits, may_allow: false },
        in_worktree: isolation.is_some(),
        effort,
        max_turns: parsed.max_turns,
        warnings,
        problem: None,
    };
    Ok((definition, parsed.skills.map(ToolNames::into_names).unwrap_or_default()))
}

/// Guesses the name of a definition that cannot be parsed, so that no other definition is silently
/// used in its place.
pub fn likely_name(text: &str) -> Option<String> {
    let name = text.lines().find_map(|line| line.strip_prefix("name:"))?;
    Some(name.trim().trim_matches(['"', '\'']).to_owned())
}

/// Blanks the lines of unused keys, because people write descriptions as prose that is not valid
/// YAML. Also normalizes the spelling of the remaining keys.
fn used_lines(front: &[String]) -> Result<Vec<String>, (usize, String)> {
    let first = front.iter().find(|line| key_of(line.trim_start()).is_some());
    let margin = first.map_or("", |line| &line[..line.len() - line.trim_start().len()]);
    let mut is_used = true;
    let lines = front.iter().enumerate().map(|(index, line)| {
        let Some((key, rest)) = line.strip_prefix(margin).and_then(key_of) else {
            return Ok(if is_used { line.clone() } else { String::new() });
        };
        let folded = key.replace(['-', '_'], "").to_lowercase();
        let folded = match &*folded {
            "allowedtools" | "tool" => "tools",
            "deniedtools" => "disallowedtools",
            other => other,
        };
        let mut keys = LIMIT_KEYS.into_iter().chain(OTHER_KEYS);
        let known = keys.find(|known| known.eq_ignore_ascii_case(folded));
        if let (None, Some(meant)) = (known, near_miss(key, LIMIT_KEYS)) {
            return Err((index + 1, format!("there is no key `{key}`. Did you mean `{meant}`?")));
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
