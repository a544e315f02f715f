//! The differences between scripts written for AgentPrism and for Claude Code's Workflow tool, and
//! the paths that Claude Code uses.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const OWN_FOLDER: &str = ".agentprism";
/// Claude Code's folder. Its `agents` and `workflows` are searched too, in either dialect.
pub const OTHER_FOLDER: &str = ".claude";
/// The file that marks a folder as a Claude Code plugin.
pub const PLUGIN_MANIFEST: &str = ".claude-plugin/plugin.json";
/// In a plugin's agent definitions, this stands for the plugin's folder.
pub const PLUGIN_ROOT: &str = "${CLAUDE_PLUGIN_ROOT}";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Agentprism,
    Claude,
}

impl Dialect {
    /// The dialect of a Claude Code plugin's workflows.
    pub const OF_PLUGINS: Self = Self::Claude;

    /// `is_in_plugin` says that the script is a workflow of a Claude Code plugin.
    pub fn detect(path: Option<&Path>, is_in_plugin: bool, meta: &Value) -> Self {
        // Claude Code checks out whole projects under `.claude/worktrees`, so a path there does not
        // indicate the dialect.
        let is_there = path.is_some_and(|path| {
            let mut pairs = path.iter().zip(path.iter().skip(1));
            pairs.any(|(part, next)| part == OTHER_FOLDER && next != "worktrees")
        });
        if is_there || is_in_plugin || meta.get("whenToUse").is_some() {
            Self::Claude
        } else {
            Self::Agentprism
        }
    }

    /// Whether calls use the models that `meta` names. In Claude Code those are only for display.
    pub fn routes_by_meta(self) -> bool {
        self == Self::Agentprism
    }

    /// The tier that stands in for this model, on a backend that lacks it.
    pub fn tier_for(self, model: &str) -> Option<&'static str> {
        let tiers = [
            ("opus", "big"),
            ("opusplan", "big"),
            ("fable", "big"),
            ("sonnet", "medium"),
            ("haiku", "small"),
        ];
        let found = tiers.into_iter().find(|(alias, _)| {
            model.split(|c: char| !c.is_alphabetic()).any(|word| word == *alias)
        });
        found.filter(|_| self == Self::Claude).map(|(_, tier)| tier)
    }
}

impl FromStr for Dialect {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(name.into()).map_err(|_| "the dialects are agentprism and claude")
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Matches `export const meta` at the start of a line, or after a `;`, a `}` or a block comment on
/// that line, but not after a `//`. It lets a folder be listed without parsing each file, so it also
/// matches a line inside a block comment or a template.
const META_START: &str = r"(?mR)^(?:(?:/\*.*?\*/|[^/\n]|/[^/\n])*?(?:[;}]|\*/|/\*.*?\*/))?[\s\x{feff}]*export\s+const\s+meta\s*";

/// Extracts `meta.name` without parsing the script, if `name` is the first field of `meta`.
pub fn declared_name(script: &str) -> Option<&str> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let name = r#"(?::[^=]+)?=\s*\{\s*["']?name["']?\s*:\s*["'`]([^"'`]+)"#;
        Regex::new(&format!("{META_START}{name}")).expect("the pattern is valid")
    });
    Some(START.captures(script)?.get(1)?.as_str())
}

/// Whether a file is meant as a workflow, and not as a helper that workflows import.
pub fn declares_meta(script: &str) -> bool {
    static START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("{META_START}[:=]")).expect("the pattern is valid"));
    START.is_match(script)
}

/// Maps a tool name used in definitions to its ACP `kind`, for agents that do not name their tools.
pub fn kind_of_tool(name: &str) -> Option<&'static str> {
    match name.to_lowercase().as_str() {
        "bash" => Some("execute"),
        "edit" | "multiedit" | "notebookedit" | "write" => Some("edit"),
        "read" => Some("read"),
        "glob" | "grep" => Some("search"),
        "webfetch" | "websearch" => Some("fetch"),
        _ => None,
    }
}

/// These tools' names, and their kinds, for agents whose requests name no tool.
pub fn with_kinds(names: &[String]) -> Vec<String> {
    let kinds = names.iter().filter_map(|name| kind_of_tool(name)).map(str::to_owned);
    names.iter().cloned().chain(kinds).collect()
}
