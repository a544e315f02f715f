//! The files that a call or a branch changed.

use std::path::Path;

use agentprism_core::transcript::{Body, Entry, FileChange, FileDiff, ToolStatus};
use agentprism_core::worktree::Worktree;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Changes {
    pub files: Vec<FileDiff>,
    /// What `files` leaves out, in sentences.
    pub notes: Vec<String>,
}

/// A worktree's branch, as Git has it now.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Branch {
    pub worktree: Worktree,
    pub standing: Standing,
    /// The last agent call in the worktree failed.
    pub has_failed: bool,
    /// The worktree belongs to an earlier attempt, and no call of the latest attempt used or reused
    /// it.
    pub is_superseded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// The branch has no commit of its own.
    Empty,
    Unmerged,
    Merged,
    Deleted,
    /// Git cannot read its repository.
    Unknown,
}

impl Changes {
    /// Collects the edits that an agent's completed tool calls reported, with one entry for each
    /// file.
    pub(crate) fn shown_in(transcript: &[Entry], cwd: Option<&Path>) -> Self {
        let tools = transcript.iter().filter_map(|entry| match &entry.body {
            Body::Tool(tool) => Some(tool),
            _ => None,
        });
        let mut changes = Self::default();
        for edit in tools
            .clone()
            .filter(|tool| tool.status == ToolStatus::Completed)
            .flat_map(|tool| &tool.files)
        {
            let inside = cwd.and_then(|cwd| Path::new(&edit.path).strip_prefix(cwd).ok()?.to_str());
            let path = inside.unwrap_or(&edit.path).to_owned();
            let Some(file) = changes.files.iter_mut().find(|file| file.path == path) else {
                changes.files.push(FileDiff { path, ..edit.clone() });
                continue;
            };
            (file.added, file.removed) = (file.added + edit.added, file.removed + edit.removed);
            file.is_cut |= edit.is_cut;
            file.patch += &edit.patch;
            if edit.change == FileChange::Deleted || file.change == FileChange::Deleted {
                file.change = edit.change;
            }
        }
        if tools.clone().any(|tool| tool.kind == "execute") {
            changes.notes.push("files that its commands changed are not listed".to_owned());
        }
        if transcript.iter().any(|entry| matches!(entry.body, Body::Omitted { .. })) {
            changes.notes.push("edits in the steps that were left out are not listed".to_owned());
        }
        changes
    }
}
