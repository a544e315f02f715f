//! A text that is too long to show. Its start and its end are shown, and the whole is stored.
//!
//! Output grows, so it is stored a piece at a time: `out3`, then `out3.1` and so on.

use agentprism_store::{WorkspaceCall, WorkspaceChange};
use serde::{Deserialize, Serialize};

use crate::outcome;

const MOST_SHOWN_BYTES: usize = 24 << 10;
const HEAD_BYTES: usize = 12 << 10;
const TAIL_BYTES: usize = 4 << 10;
const MOST_KEPT_BYTES: usize = 16 << 20;
const MOST_KEPT_TEXTS: u32 = 20;

/// What has been taken out of the middle of a text.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    /// Where it is, in bytes.
    pub at: usize,
    name: String,
    pieces: u32,
    kept_bytes: usize,
    /// Where the gap starts and how long it is, in UTF-16 code units as JavaScript counts them.
    from: usize,
    length: usize,
}

fn text_name(number: u32) -> String {
    format!("out{number}")
}

/// The names of the texts after the first `shown` of `count` that are still kept.
pub fn names_after(shown: u32, count: u32) -> Vec<String> {
    (shown.max(count.saturating_sub(MOST_KEPT_TEXTS)) + 1..=count).map(text_name).collect()
}

pub fn piece_name(name: &str, piece: u32) -> String {
    if piece == 0 { name.to_owned() } else { format!("{name}.{piece}") }
}

fn units(text: &str) -> usize {
    text.encode_utf16().count()
}

impl Gap {
    /// If the text is too long, makes or widens its gap. `count` is the number of gaps made so far,
    /// which gives a new gap its name.
    pub fn fit(
        gap: &mut Option<Self>,
        text: &mut String,
        count: &mut u32,
        changes: &mut Vec<WorkspaceChange>,
    ) {
        if text.len() <= MOST_SHOWN_BYTES {
            return;
        }
        let gap = gap.get_or_insert_with(|| {
            *count += 1;
            changes.extend(
                count
                    .checked_sub(MOST_KEPT_TEXTS)
                    .map(|old| WorkspaceChange::Forget(text_name(old))),
            );
            let at = text.floor_char_boundary(HEAD_BYTES);
            let mut gap =
                Self { at, name: text_name(*count), from: units(&text[..at]), ..Self::default() };
            gap.keep(&text[..at], changes);
            gap
        });
        let middle = gap.at..text.floor_char_boundary(text.len() - TAIL_BYTES).max(gap.at);
        gap.length += units(&text[middle.clone()]);
        gap.keep(text.drain(middle).as_str(), changes);
    }

    /// Stores the end of a text that is complete, and puts a note in its gap on how to read the
    /// rest.
    pub fn close(mut self, text: &mut String, changes: &mut Vec<WorkspaceChange>) {
        self.keep(&text[self.at..], changes);
        let Self { at, name, from, length, .. } = self;
        let read = format!("(await recall(\"{name}\")).slice({from}, {})", from + HEAD_BYTES);
        text.insert_str(at, &format!("\n[{length} characters are cut. Read on with {read}]\n"));
    }

    fn keep(&mut self, piece: &str, changes: &mut Vec<WorkspaceChange>) {
        let kept =
            &piece[..piece.floor_char_boundary(MOST_KEPT_BYTES.saturating_sub(self.kept_bytes))];
        self.kept_bytes = self.kept_bytes.saturating_add(piece.len());
        if !kept.is_empty() {
            let row = WorkspaceCall::new(piece_name(&self.name, self.pieces), "output");
            let outcome = Some(outcome::encode(&Ok(kept.into())));
            changes.push(WorkspaceChange::Call(WorkspaceCall { outcome, ..row }.into()));
            self.pieces += 1;
        }
    }
}
