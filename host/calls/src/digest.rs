//! Keeps the start of each message and the title of each tool call, for a call's events and its
//! progress line.

use agentprism_core::event::{EntryKind, TranscriptEntry};

const MOST_TEXT_BYTES: usize = 1024;
const MOST_ENTRIES: usize = 200;

#[derive(Default)]
pub struct Digest {
    entries: Vec<Revised>,
    /// The newest entry. It equals the last of `entries` until that list reaches its limit.
    pub latest: Option<TranscriptEntry>,
}

struct Revised {
    entry: TranscriptEntry,
    revision: u32,
    is_reported: bool,
}

impl Digest {
    pub fn write(&mut self, kind: EntryKind, text: &str, is_new: bool) {
        let continued = self.latest.take_if(|latest| !is_new && latest.kind == kind);
        let is_new = continued.is_none();
        let mut entry = continued
            .filter(|_| kind == EntryKind::Text)
            .unwrap_or(TranscriptEntry { kind, text: String::new() });
        let added =
            &text[..text.floor_char_boundary(MOST_TEXT_BYTES.saturating_sub(entry.text.len()))];
        entry.text.push_str(added);
        let has_room = self.entries.len() < MOST_ENTRIES;
        match self.entries.last_mut() {
            _ if !has_room || (added.is_empty() && !is_new) => {}
            Some(last) if !is_new => (last.entry, last.is_reported) = (entry.clone(), false),
            _ => {
                self.entries.push(Revised { entry: entry.clone(), revision: 0, is_reported: false })
            }
        }
        self.latest = Some(entry);
    }

    /// The index, the revision and the content of each entry that has changed since the last time.
    pub fn take(&mut self) -> impl Iterator<Item = (u32, u32, TranscriptEntry)> {
        let changed = (0..).zip(&mut self.entries).filter(|(_, entry)| !entry.is_reported);
        changed.map(|(index, entry)| {
            (entry.is_reported, entry.revision) = (true, entry.revision + 1);
            (index, entry.revision, entry.entry.clone())
        })
    }
}
