//! The commands that a policy or a grant allows.

use serde::{Deserialize, Serialize};

/// A command's exact words. Shell quoting is understood, but no other shell syntax is. A final `*`
/// stands for any further arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CommandPattern {
    text: String,
    words: Vec<String>,
    is_open: bool,
}

impl TryFrom<String> for CommandPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut words = shlex::split(&text).ok_or(format!("{text:?} has an unclosed quote"))?;
        let is_open = words.pop_if(|last| last == "*").is_some();
        if words.is_empty() {
            return Err(format!("{text:?} names no program"));
        }
        Ok(Self { text, words, is_open })
    }
}

impl From<CommandPattern> for String {
    fn from(pattern: CommandPattern) -> Self {
        pattern.text
    }
}

impl CommandPattern {
    /// Why a command that no pattern matches is denied, with the line that would allow it.
    pub fn how_to_allow(command: &[String]) -> String {
        let words = shlex::try_join(command.iter().map(String::as_str)).unwrap_or_default();
        format!(
            "it is not under `commands` in the [policy] of ~/.agentprism/config.toml. To allow it, add it there. If that file has no [policy] yet, start it with: policy.commands = [{}]",
            serde_json::Value::from(words)
        )
    }

    /// Whether this pattern matches every command that `other` matches.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.matches(&other.words) && (self.is_open || !other.is_open)
    }

    pub fn matches(&self, command: &[String]) -> bool {
        command.starts_with(&self.words) && (self.is_open || command.len() == self.words.len())
    }
}
