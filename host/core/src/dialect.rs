//! What differs between scripts written for AgentPrism and for Claude Code's Workflow tool, and
//! where the second keeps its files.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const OWN_FOLDER: &str = ".agentprism";
/// Its `agents` and `workflows` are looked in too, in either dialect.
pub const OTHER_FOLDER: &str = ".claude";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Agentprism,
    Claude,
}

impl Dialect {
    pub fn detect(path: Option<&Path>, meta: &Value) -> Self {
        // Whole projects are checked out under its `worktrees`.
        let is_there = path.is_some_and(|path| {
            let mut pairs = path.iter().zip(path.iter().skip(1));
            pairs.any(|(part, next)| part == OTHER_FOLDER && next != "worktrees")
        });
        if is_there || meta.get("whenToUse").is_some() { Self::Claude } else { Self::Agentprism }
    }

    /// Otherwise the models in `meta` only describe.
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

/// The `name` that a script's `meta` starts with, found without running a parser on it.
pub fn declared_name(script: &str) -> Option<&str> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"export\s+const\s+meta\s*=\s*\{\s*["']?name["']?\s*:\s*["'`]([^"'`]+)"#)
            .expect("the pattern is valid")
    });
    Some(START.captures(script)?.get(1)?.as_str())
}

/// The ACP `kind` of a tool that definitions name, for agents that give their tools no names.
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
