//! What a call's agent may not do. Granting a permission request does not lift these limits.

use serde::{Deserialize, Serialize};

/// Which tools an agent has. Tools are named as in agent definitions, ignoring case. Each backend
/// decides which names exist, and how to take a tool away from its agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolLimits {
    /// The agent may not change any file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    /// The only tools that the agent has. `None` leaves it all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disallowed_tools: Vec<String>,
    /// The original allow lists, if `tools` is the intersection of several. They are kept because
    /// only a backend knows which names are aliases of one tool, and which name no tool.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub combined_lists: Vec<Vec<String>>,
}

impl ToolLimits {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The allow lists. The agent keeps a tool only if every list names it.
    pub fn tool_lists(&self) -> &[Vec<String>] {
        if self.combined_lists.is_empty() { self.tools.as_slice() } else { &self.combined_lists }
    }

    /// Whether the list has this tool, or one that it is a part of. `Bash(ls)` is a part of `Bash`, and
    /// `mcp__docs__find` of `mcp__docs`.
    pub fn covers(list: &[String], name: &str) -> bool {
        let name = name.to_lowercase();
        list.iter().any(|whole| {
            let whole = whole.to_lowercase();
            let rest = name.strip_prefix(whole.trim_end_matches("__*"));
            rest.is_some_and(|rest| {
                rest.is_empty() || rest.starts_with('(') || rest.starts_with("__")
            })
        })
    }

    /// Combines two sets of limits, so that only what both allow is allowed.
    pub fn and(self, other: Self) -> Self {
        let covers = Self::covers;
        let lists = [self.tool_lists(), other.tool_lists()].concat();
        let combined_lists = if lists.len() > 1 { lists } else { Vec::new() };
        let tools = match (self.tools, other.tools) {
            (Some(one), Some(other)) => {
                let mut common: Vec<_> =
                    one.iter().filter(|name| covers(&other, name)).cloned().collect();
                let more = other.into_iter().filter(|name| covers(&one, name));
                let more: Vec<_> = more.filter(|name| !covers(&common, name)).collect();
                common.extend(more);
                Some(common)
            }
            (one, other) => one.or(other),
        };
        let disallowed_tools = [self.disallowed_tools, other.disallowed_tools].concat();
        let read_only = self.read_only || other.read_only;
        Self { read_only, tools, disallowed_tools, combined_lists }
    }
}

/// A list of tools as people write it.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a list of tools, or their names with commas")]
pub enum ToolNames {
    Listed(Vec<String>),
    Joined(String),
}

impl ToolNames {
    /// Splits the names at commas and spaces, except inside the brackets of a rule such as
    /// `Bash(git log)`.
    pub fn into_names(self) -> Vec<String> {
        let entries = match self {
            Self::Listed(names) => names,
            Self::Joined(text) => vec![text],
        };
        let mut names = Vec::new();
        for entry in &entries {
            let mut depth = 0;
            let parts = entry.split(|c: char| {
                depth += i32::from(c == '(') - i32::from(c == ')');
                depth <= 0 && (c == ',' || c.is_whitespace())
            });
            names.extend(parts.filter(|name| !name.is_empty()).map(str::to_owned));
        }
        names
    }

    pub fn is_blank_text(&self) -> bool {
        matches!(self, Self::Joined(text) if text.trim().is_empty())
    }

    /// Reads the names as an allow list. Returns `None`, for no restriction, if one of them is `*`.
    pub fn into_allowed(self) -> Option<Vec<String>> {
        Some(self.into_names()).filter(|names| !names.iter().any(|name| name == "*"))
    }
}

/// The user's own answers to an agent's requests for permission, by the tool's name, title or kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StandingAnswers {
    /// If this list is not empty, a request that is clearly for some other tool is denied.
    pub allowed: Vec<String>,
    pub denied: Vec<String>,
    /// The tools that the user's own agent definition lists. They are allowed, but unlike
    /// `allowed`, this list denies nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub granted: Vec<String>,
}

impl StandingAnswers {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_allow_lists_leave_what_both_allow() {
        let only = |names: &str| ToolLimits {
            tools: ToolNames::Joined(names.to_owned()).into_allowed(),
            ..ToolLimits::default()
        };
        let both = only("Read Bash, mcp__docs__find,Grep")
            .and(only("read, Bash(git log, ls) mcp__docs Edit"));
        assert_eq!(both.tools.unwrap(), ["Read", "mcp__docs__find", "Bash(git log, ls)"]);
        assert_eq!(only("Read").and(only("Write")).tools, Some(Vec::new()));
        assert_eq!(only("*").and(only("Write")), only("Write"));
    }
}
