//! The end of a run's log, bounded and redacted.

use agentprism_core::preview::Preview;
use agentprism_store::{NoteKind, Reader, RunRecord, StoreError};
use schemars::JsonSchema;
use serde::Serialize;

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
