//! The change to one file.

use std::fmt;
use std::time::Instant;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use similar::TextDiff;

use crate::redact::redact;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileDiff {
    pub path: String,
    /// The earlier path of a file that was renamed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_path: Option<String>,
    pub change: FileChange,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_binary: bool,
    /// The number of lines added.
    pub added: usize,
    pub removed: usize,
    /// The hunks of a unified diff, from the first `@@`.
    pub patch: String,
    /// `patch` was truncated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileChange {
    Added,
    Modified,
    Deleted,
    Renamed,
}

impl fmt::Display for FileChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FileDiff {
    /// Keeps as many whole lines of the hunks as fit in `room`, and subtracts their size from
    /// `room`.
    pub fn new(path: &str, change: FileChange, hunks: &str, room: &mut usize) -> Self {
        let count = |mark| hunks.lines().filter(|line| line.starts_with(mark)).count();
        let hidden = redact(hunks);
        let fitting = &hidden[..hidden.floor_char_boundary(*room)];
        let is_cut = fitting.len() < hidden.len();
        let end = if is_cut { fitting.rfind('\n').map_or(0, |at| at + 1) } else { fitting.len() };
        *room -= end;
        Self {
            path: redact(path).into_owned(),
            old_path: None,
            change,
            is_binary: false,
            added: count('+'),
            removed: count('-'),
            patch: fitting[..end].to_owned(),
            is_cut,
        }
    }

    /// Compares two texts. They may be excerpts of the file, so a missing final newline is ignored.
    /// After the deadline, the diff becomes coarser.
    pub fn between(
        path: &str,
        [old, new]: [Option<&str>; 2],
        room: &mut usize,
        deadline: Instant,
    ) -> Self {
        let change = match (old, new) {
            (None, _) => FileChange::Added,
            (_, None) => FileChange::Deleted,
            _ => FileChange::Modified,
        };
        let [old, new] = [old, new].map(|text| match text.unwrap_or_default() {
            text if text.is_empty() || text.ends_with('\n') => text.to_owned(),
            text => format!("{text}\n"),
        });
        let diff = TextDiff::configure().deadline(deadline).diff_lines(&old, &new);
        Self::new(path, change, &diff.unified_diff().to_string(), room)
    }
}

/// Such as "modified src/main.rs (+3 -1)".
impl fmt::Display for FileDiff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, change, added, removed, .. } = self;
        let from = self.old_path.as_ref().map(|old| format!("{old} to ")).unwrap_or_default();
        write!(f, "{change} {}", format!("{from}{path}").replace('\n', "\\n"))?;
        match self.is_binary {
            true => write!(f, " (binary)"),
            false if added + removed == 0 => Ok(()),
            false => write!(f, " (+{added} -{removed})"),
        }
    }
}
