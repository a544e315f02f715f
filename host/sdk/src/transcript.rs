//! What a call's agent said and did.

use std::time::SystemTime;

use agentprism_core::transcript::{self, Body};
use agentprism_service::view;
use serde_json::{Value, json};

use crate::error::system_time;

/// A part of a call's transcript, from [`Run::transcript`](crate::Run::transcript).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TranscriptPage {
    /// The entries, in order. While the call runs, the latest may still grow.
    pub entries: Vec<TranscriptEntry>,
    /// Where the next page starts, if there is one.
    pub next: Option<u32>,
}

/// One thing that happened in a call. Its text is bounded, and credentials in it are hidden.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TranscriptEntry {
    /// Counts the call's entries from 0.
    pub index: u32,
    /// When it began.
    pub at: SystemTime,
    /// What happened.
    pub kind: TranscriptEntryKind,
    /// The entry as `agentprism show` prints it.
    pub text: String,
    /// The whole entry, as `agentprism show --json` prints it.
    pub json: Value,
}

/// What a [`TranscriptEntry`] reports. An entry that is `Other` today may later get a variant of
/// its own.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum TranscriptEntryKind {
    /// The agent has spoken.
    #[non_exhaustive]
    Message {
        /// Usually Markdown.
        text: String,
    },
    /// The agent has used a tool.
    #[non_exhaustive]
    Tool {
        /// The agent's description of this use of the tool.
        title: String,
        /// What it ran, if the tool is a shell.
        command: Option<String>,
        /// The tool's output. A long output has its middle cut out.
        output: String,
        /// The tool has failed, or its command has exited with a code other than 0.
        has_failed: bool,
        /// The paths of the files that it edits.
        files: Vec<String>,
    },
    /// See [`TranscriptEntry::json`].
    Other,
}

impl TranscriptPage {
    pub(crate) fn of(page: view::TranscriptPage) -> Self {
        Self {
            entries: page.entries.into_iter().map(TranscriptEntry::of).collect(),
            next: page.next,
        }
    }
}

impl TranscriptEntry {
    fn of(entry: transcript::Entry) -> Self {
        let (text, json) = (entry.to_string(), json!(entry));
        let kind = match entry.body {
            Body::Message { text } => TranscriptEntryKind::Message { text },
            Body::Tool(tool) => TranscriptEntryKind::Tool {
                has_failed: tool.status == transcript::ToolStatus::Failed,
                files: tool.files.into_iter().map(|file| file.path).collect(),
                title: tool.title,
                command: tool.command,
                output: tool.output,
            },
            _ => TranscriptEntryKind::Other,
        };
        Self { index: entry.index, at: system_time(entry.at), kind, text, json }
    }
}
