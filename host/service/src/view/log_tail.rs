//! Parts of a run's log, bounded and redacted.

use agentprism_core::preview::Preview;
use agentprism_store::{NoteKind, Reader, RunRecord, StoreError};
use schemars::JsonSchema;
use serde::Serialize;

use super::readable;

const LINES_IN_A_PAGE: usize = 300;
const BYTES_IN_A_PAGE: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogTail {
    pub lines: Vec<String>,
    pub total_lines: usize,
    pub omitted_lines: usize,
    pub truncated_lines: usize,
    pub redacted_lines: usize,
}

impl LogTail {
    pub(super) fn read(reader: &Reader, run: &RunRecord, count: usize) -> Result<Self, StoreError> {
        let lines = reader.notes(run, NoteKind::Log, count)?;
        let previews: Vec<_> = lines.iter().map(|line| Preview::of_text(line)).collect();
        let total_lines = reader.note_count(run, NoteKind::Log)?;
        Ok(Self {
            total_lines,
            omitted_lines: total_lines - previews.len(),
            truncated_lines: previews.iter().filter(|preview| preview.truncated).count(),
            redacted_lines: previews.iter().filter(|preview| preview.redacted).count(),
            lines: previews.into_iter().map(|preview| preview.text).collect(),
        })
    }
}

/// Lines of the log, each whole unless it is very long.
#[derive(Debug, Serialize, JsonSchema)]
pub struct LogPage {
    /// The number of the first line, counted from 0. Pass it as `before` to read further back.
    first: usize,
    lines: Vec<String>,
}

impl LogPage {
    pub(crate) fn read(
        reader: &Reader,
        run: &RunRecord,
        before: Option<usize>,
    ) -> Result<Self, StoreError> {
        let total = reader.note_count(run, NoteKind::Log)?;
        let end = before.map_or(total, |before| before.min(total));
        let (mut lines, mut bytes) = (Vec::new(), 0);
        for line in
            reader.notes_before(run, NoteKind::Log, LINES_IN_A_PAGE, total - end)?.iter().rev()
        {
            lines.push(readable::text(line).text);
            bytes += line.len();
            if bytes > BYTES_IN_A_PAGE {
                break;
            }
        }
        lines.reverse();
        Ok(Self { first: end - lines.len(), lines })
    }
}
