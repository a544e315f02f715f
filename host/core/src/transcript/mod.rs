//! What an agent said and did in a call, for a person to read. Replay never reads it.

mod clip;
mod diff;
mod text;
mod tool;

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::clip::Clip;
pub use self::diff::{FileChange, FileDiff};
pub use self::text::indented;
pub use self::tool::{ToolDraft, ToolStatus, ToolUse};
use crate::permission::AnswerChannel;
use crate::time::Timestamp;

/// The size limit for one message or thought, and for all the diffs of one tool call together.
pub const MOST_TEXT_BYTES: usize = 256 << 10;
/// Added to each entry's size, so that empty entries count against the transcript's limit too.
pub const ENTRY_OVERHEAD_BYTES: usize = 256;

/// One thing that happened in a call. Its secrets are hidden.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// Counts from 0. An entry that changes keeps its index.
    pub index: u32,
    /// When the entry began.
    pub at: Timestamp,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum Body {
    /// The agent's own words, usually in Markdown.
    Message {
        text: String,
    },
    Thought {
        text: String,
    },
    /// The agent's list of tasks, one to a line.
    Plan {
        text: String,
    },
    Tool(Box<ToolUse>),
    /// What someone added to the running turn.
    Steer {
        text: String,
        channel: AnswerChannel,
    },
    /// Something that the host did.
    Note {
        text: String,
    },
    /// This many entries, starting at this entry's index, were dropped to keep the transcript
    /// within its size limit.
    Omitted {
        count: u32,
    },
}

impl Body {
    /// The size that the entry counts for against its transcript's limit.
    pub fn bytes(&self) -> usize {
        ENTRY_OVERHEAD_BYTES
            + match self {
                Self::Message { text }
                | Self::Thought { text }
                | Self::Plan { text }
                | Self::Steer { text, .. }
                | Self::Note { text } => text.len(),
                Self::Tool(tool) => tool.bytes(),
                Self::Omitted { .. } => 0,
            }
    }
}

/// Given the entries' sizes, returns the range to drop so that the rest fit in `most_bytes`. The
/// first entries keep up to half of the room, and the last entries get what is left.
pub fn middle(sizes: &[usize], most_bytes: usize) -> Range<usize> {
    fn fitting<'a>(sizes: impl Iterator<Item = &'a usize>, room: &mut usize) -> usize {
        sizes.map_while(|size| room.checked_sub(*size).map(|left| *room = left)).count()
    }
    let mut room = most_bytes / 2;
    let start = fitting(sizes.iter(), &mut room);
    room += most_bytes / 2;
    start..sizes.len() - fitting(sizes[start..].iter().rev(), &mut room)
}

#[cfg(test)]
mod tests {
    use super::middle;

    #[test]
    fn only_the_middle_is_dropped_and_only_when_it_must_be() {
        assert!(middle(&[3, 3, 3], 10).is_empty());
        assert!(middle(&[], 10).is_empty());
        assert_eq!(middle(&[2; 10], 10), 2..7);
        assert_eq!(middle(&[1, 9, 1, 1], 10), 1..2);
    }
}
