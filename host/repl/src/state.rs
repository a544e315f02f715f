//! What the host keeps about a workspace beside its image, which is mostly output not yet shown.

use std::collections::{BTreeMap, BTreeSet};

use agentprism_core::usage::TokenUsage;
use agentprism_store::WorkspaceChange;
use serde::{Deserialize, Serialize};

use crate::image::Checksum;
use crate::long_text::{self, Gap};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub seal: Checksum,
    /// The number of the last cell.
    pub cells: u32,
    pub suspended: BTreeSet<u32>,
    /// The values of finished cells that no client has been given yet.
    pub finished: BTreeMap<u32, String>,
    /// Each line ends with a newline.
    pub output: String,
    output_gap: Option<Gap>,
    pub needs_attention: bool,
    /// How many texts have been too long to show.
    long_texts: u32,
    /// How many of those, from the first, clients have been told of.
    #[serde(default)]
    shown_texts: u32,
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

    /// Puts the text before all other output.
    pub fn lead(&mut self, text: &str) {
        self.output.insert_str(0, &format!("{text}\n"));
        self.output_gap.iter_mut().for_each(|gap| gap.at += text.len() + 1);
    }

    /// Cuts the middle out of each text that is too long to show.
    pub fn fit(&mut self, changes: &mut Vec<WorkspaceChange>) {
        for value in self.finished.values_mut() {
            let mut gap = None;
            Gap::fit(&mut gap, value, &mut self.long_texts, changes);
            gap.into_iter().for_each(|gap| gap.close(value, changes));
        }
        Gap::fit(&mut self.output_gap, &mut self.output, &mut self.long_texts, changes);
    }

    /// Notes that a client has been given the output.
    pub fn note_shown(&mut self) {
        if self.finished.is_empty() {
            self.shown_texts = self.long_texts;
        }
    }

    /// The names of the long texts that a later reply may tell a client to read.
    pub fn unshown_texts(&self) -> Vec<String> {
        long_text::names_after(self.shown_texts, self.long_texts)
    }

    /// The state after a reset, which keeps only what has not been shown.
    pub fn into_unshown(self) -> Self {
        let Self { finished, output, output_gap, long_texts, shown_texts, .. } = self;
        let (long_texts, shown_texts) =
            if shown_texts < long_texts { (long_texts, shown_texts) } else { (0, 0) };
        Self { finished, output, output_gap, long_texts, shown_texts, ..Self::default() }
    }

    /// Takes the output so far, with a note in place of any part that was cut.
    pub fn take_output(&mut self, changes: &mut Vec<WorkspaceChange>) -> String {
        self.fit(changes);
        let mut output = std::mem::take(&mut self.output);
        self.output_gap.take().into_iter().for_each(|gap| gap.close(&mut output, changes));
        output
    }
}
