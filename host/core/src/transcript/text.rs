//! An entry as plain text.
//!
//! All that an agent wrote is indented, so it cannot pass for a heading or for a tool's status. The
//! text of an entry that grows only gains more at its end.

use std::fmt;

use super::{Body, Entry, FileDiff, ToolStatus, ToolUse};
use crate::text::counted;

/// Each line starts with two spaces, and the last has no line end.
pub fn indented(text: &str) -> String {
    format!("  {}", text.trim_end_matches('\n').replace('\n', "\n  "))
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (heading, text) = match &self.body {
            Body::Message { text } => ("agent", text),
            Body::Thought { text } => ("thought", text),
            Body::Plan { text } => ("plan", text),
            Body::Steer { text, .. } => ("steered", text),
            Body::Note { text } => ("note", text),
            Body::Tool(tool) => return tool.fmt(f),
            Body::Omitted { count } => {
                let steps = counted(*count as usize, "step");
                return write!(f, "[… {steps} left out, to keep limits.transcript_bytes …]");
            }
        };
        write!(f, "{heading}:\n{}", indented(text))
    }
}

impl FileDiff {
    /// The file's heading and hunks, indented.
    pub fn indented(&self) -> String {
        let mut lines = vec![format!("  {self}")];
        lines.extend((!self.patch.is_empty()).then(|| indented(&self.patch)));
        lines.extend(self.is_cut.then(|| "  [… the rest is left out …]".to_owned()));
        lines.join("\n")
    }
}

impl ToolUse {
    /// The tool call's command, input and edits, without its output or status.
    fn action(&self) -> String {
        let mut lines = vec![match &self.command {
            Some(command) => format!("$ {}", &indented(command)[2..]),
            None => format!("tool: {}", self.title.replace('\n', " ")),
        }];
        lines.extend(self.input.iter().filter(|_| self.command.is_none()).map(|it| indented(it)));
        lines.extend(self.files.iter().map(FileDiff::indented));
        lines.join("\n")
    }
}

impl fmt::Display for ToolUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.action())?;
        if !self.output.trim().is_empty() {
            write!(f, "\n{}", indented(&self.output))?;
        }
        match (self.status, self.exit_code) {
            (ToolStatus::Running, _) => Ok(()),
            (ToolStatus::Completed, Some(code)) => write!(f, "\ncompleted with exit code {code}"),
            (ToolStatus::Completed, None) => f.write_str("\ncompleted"),
            (ToolStatus::Failed, Some(code)) => write!(f, "\nFAILED with exit code {code}"),
            (ToolStatus::Failed, None) => f.write_str("\nFAILED"),
            (ToolStatus::Unfinished, _) => f.write_str("\nno end is on record"),
        }
    }
}
