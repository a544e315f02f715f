//! What the host keeps about a workspace beside its image, which is mostly output not yet shown.

use std::collections::{BTreeMap, BTreeSet};

use agentprism_core::run::TokenUsage;
use agentprism_core::text::truncate;
use agentprism_store::{WorkspaceCall, WorkspaceChange};
use serde::{Deserialize, Serialize};

use crate::image::Seal;
use crate::outcome;

const MOST_SHOWN_BYTES: usize = 24 << 10;
const HEAD_BYTES: usize = 12 << 10;
const TAIL_BYTES: usize = 4 << 10;
const MOST_KEPT_BYTES: usize = 16 << 20;
const MOST_KEPT_TEXTS: u32 = 20;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub seal: Seal,
    /// The number of the last cell.
    pub cells: u32,
    pub suspended: BTreeSet<u32>,
    /// The values of cells that nobody has been told of.
    pub finished: BTreeMap<u32, String>,
    /// Each line ends with a newline.
    pub output: String,
    pub needs_attention: bool,
    /// How many texts have been too long to show.
    pub long_texts: u32,
    pub spent: Spent,
    pub drain_error: Option<String>,
}

/// What the policy's ceilings count.
#[derive(Default, Serialize, Deserialize)]
pub struct Spent {
    pub turns: u32,
    pub usage: TokenUsage,
}

impl State {
    pub fn say(&mut self, line: &str) {
        self.output.extend([line, "\n"]);
    }

    /// Puts it before all other output.
    pub fn lead(&mut self, text: &str) {
        self.output.insert_str(0, &format!("{text}\n"));
    }

    /// Cuts the middle out of each text that is too long to show, and stores the whole.
    pub fn fit(&mut self, changes: &mut Vec<WorkspaceChange>) {
        let texts = self.finished.values_mut().chain([&mut self.output]);
        for text in texts.filter(|text| text.len() > MOST_SHOWN_BYTES) {
            self.long_texts += 1;
            let name = format!("out{}", self.long_texts);
            let (head, tail) = (
                text.floor_char_boundary(HEAD_BYTES),
                text.floor_char_boundary(text.len() - TAIL_BYTES),
            );
            let units = |text: &str| text.encode_utf16().count();
            let (from, cut) = (units(&text[..head]), units(&text[head..tail]));
            let note = format!(
                "\n[{cut} characters are cut. Read on with (await recall(\"{name}\")).slice({from}, {})]\n",
                from + HEAD_BYTES
            );
            let outcome = Some(outcome::encode(&Ok(truncate(text, MOST_KEPT_BYTES).into())));
            changes.push(WorkspaceChange::Call(
                WorkspaceCall { outcome, ..WorkspaceCall::new(name, "output") }.into(),
            ));
            let oldest = self.long_texts.checked_sub(MOST_KEPT_TEXTS);
            changes.extend(oldest.map(|number| WorkspaceChange::Forget(format!("out{number}"))));
            *text = [&text[..head], &note, &text[tail..]].concat();
        }
    }
}
