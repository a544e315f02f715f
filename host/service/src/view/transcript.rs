//! A call's transcript, a page at a time.

use std::collections::HashMap;

use agentprism_core::call::CallState;
use agentprism_core::event::{EntryKind, Event};
use agentprism_core::time::Timestamp;
use agentprism_core::transcript::{Body, Entry, ToolStatus, ToolUse};
use agentprism_core::{CallIndex, RunId};
use agentprism_store::{
    CallRecord, Reader, RunRecord, StoreError, TranscriptPart, TranscriptRange,
};
use schemars::JsonSchema;
use serde::Serialize;

const MOST_EVENTS: usize = 2000;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TranscriptPage {
    pub run_id: RunId,
    pub call_index: CallIndex,
    /// More may come while the call is queued or running.
    pub state: CallState,
    /// In the order of their indexes.
    pub entries: Vec<Entry>,
    /// The `from` of the next page, if there is one.
    pub next: Option<u32>,
    /// Pass the first page's revision as `since`, to read only the entries that have changed.
    pub revision: u64,
    /// No transcript was kept, so this has only the start of each message and each tool's title.
    pub is_abridged: bool,
}

impl TranscriptPage {
    /// A call that was reused has the transcript of the one that did the work.
    pub(crate) fn read(
        reader: &Reader,
        run: &RunRecord,
        call: &CallRecord,
        range: TranscriptRange,
    ) -> Result<Self, StoreError> {
        let original = reader.original(call)?;
        let (source, index) =
            original.as_ref().map_or((run, call.info.index), |(run, index)| (run, *index));
        let TranscriptPart { mut entries, next, revision } =
            reader.transcript(source, index, range)?;
        if revision == 0 {
            entries = from_events(reader.call_events(source, index, MOST_EVENTS)?);
            entries.retain(|entry| entry.index >= range.from);
        }
        // If the call is no longer running, neither are its tools. The owner may have died before
        // recording that.
        for entry in entries.iter_mut().filter(|_| call.state != CallState::Running) {
            if let Body::Tool(tool) = &mut entry.body
                && tool.status == ToolStatus::Running
            {
                tool.status = ToolStatus::Unfinished;
            }
        }
        let (run_id, call_index) = (run.id.clone(), call.info.index);
        let is_abridged = revision == 0 && !entries.is_empty();
        Ok(Self { run_id, call_index, state: call.state, entries, next, revision, is_abridged })
    }
}

fn from_events(events: Vec<(Timestamp, Event)>) -> Vec<Entry> {
    let (mut entries, mut places) = (Vec::<Entry>::new(), HashMap::new());
    for (at, event) in events {
        let mut place = entries.len();
        let body = match event {
            Event::AgentTranscript { execution_start_seq, entry_index, entry, .. } => {
                place = *places.entry((execution_start_seq, entry_index)).or_insert(place);
                let (title, status) = (entry.text, ToolStatus::Unfinished);
                match entry.kind {
                    EntryKind::Text => Body::Message { text: title },
                    EntryKind::ToolCall => {
                        Body::Tool(ToolUse { title, status, ..ToolUse::default() }.into())
                    }
                }
            }
            Event::Steered { text, channel, .. } => Body::Steer { text, channel },
            Event::StandIn { model, .. } => Body::Note { text: format!("{model} stands in") },
            Event::PermissionAnswered { title, option, .. } => {
                let answer = option.map_or("Cancelled".to_owned(), |option| option.name);
                Body::Note { text: format!("Permission for {title}: {answer}") }
            }
            Event::Policy { decision, .. } if !decision.granted => {
                Body::Note { text: decision.error().message }
            }
            _ => continue,
        };
        match entries.get_mut(place) {
            Some(revised) => revised.body = body,
            None => entries.push(Entry { index: place as u32, at, body }),
        }
    }
    entries
}
