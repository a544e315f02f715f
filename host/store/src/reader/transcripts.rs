//! The queries about transcripts.

use agentprism_core::time::Timestamp;
use agentprism_core::transcript::{Body, Entry};
use agentprism_core::{CallIndex, RunId};
use rusqlite::params;

use super::{Reader, name};
use crate::transcripts::Packed;
use crate::{CallRecord, RunRecord, StoreError};

/// Which part of a transcript to read.
#[derive(Clone, Copy, Debug)]
pub struct TranscriptRange {
    /// The index of the first entry.
    pub from: u32,
    /// Only the entries that have changed after this revision.
    pub since: u64,
    /// The size limit of the part. A part still has at least one entry, however large.
    pub most_bytes: usize,
}

impl TranscriptRange {
    /// The whole transcript. This needs no size limit, because a stored transcript has its own.
    pub const WHOLE: Self = Self { from: 0, since: 0, most_bytes: usize::MAX };
}

pub struct TranscriptPart {
    pub entries: Vec<Entry>,
    /// The `from` of the next part, if there is one.
    pub next: Option<u32>,
    /// The latest revision of the whole transcript, or 0 if the call has no transcript.
    pub revision: u64,
}

impl Reader<'_> {
    pub fn transcript(
        &self,
        run: &RunRecord,
        call: CallIndex,
        TranscriptRange { from, since, most_bytes }: TranscriptRange,
    ) -> Result<TranscriptPart, StoreError> {
        let sql = "SELECT seq, revision, size, rowid FROM transcripts WHERE attempt = ? AND call = ? ORDER BY seq";
        let rows: Vec<(u32, u64, usize, i64)> =
            self.rows(sql, params![run.attempt_key, call.0], |row| row.try_into())?;
        let revision = rows.iter().map(|(_, revision, ..)| *revision).max().unwrap_or(0);
        let (mut entries, mut bytes, mut expected) = (Vec::new(), 0, 0);
        for (index, changed, size, key) in rows {
            let gap = std::mem::replace(&mut expected, index + 1).max(from)..index;
            if index < from || changed <= since {
                continue;
            }
            bytes += size;
            if bytes > most_bytes && !entries.is_empty() {
                return Ok(TranscriptPart { entries, next: Some(gap.start), revision });
            }
            let sql = "SELECT at, body FROM transcripts WHERE rowid = ?";
            for (at, Packed(body)) in self.rows(sql, [key], |row| row.try_into())? {
                let (at, omitted) = (Timestamp(at), Body::Omitted { count: gap.len() as u32 });
                entries.extend((!gap.is_empty()).then_some(Entry {
                    index: gap.start,
                    at,
                    body: omitted,
                }));
                entries.push(Entry { index, at, body });
            }
        }
        Ok(TranscriptPart { entries, next: None, revision })
    }

    /// For a call that reuses an agent's result: the attempt and the call that did the work, unless
    /// their run has been pruned.
    pub fn original(
        &self,
        call: &CallRecord,
    ) -> Result<Option<(RunRecord, CallIndex)>, StoreError> {
        let Some((attempt, index)) = call.plan.turn.as_ref().and_then(|id| id.split_once('/'))
        else {
            return Ok(None);
        };
        let sql = "SELECT id, number FROM attempts a JOIN runs r ON r.key = a.run WHERE a.key = ?";
        let found = self.row(sql, [attempt], |row| Ok((name::<RunId>(row, 0)?, row.get(1)?)))?;
        let run = found.map(|(id, number)| self.run(&id, Some(number))).transpose()?.flatten();
        Ok(run.zip(index.parse().ok().map(CallIndex)))
    }
}
