//! Short, redacted forms of users' text and values.

use agentprism_core::redact::{REDACTED, is_secret_field, redact};
use agentprism_core::text::truncate;
use agentprism_store::{NoteKind, Reader, RunRecord, StoreError};
use serde::Serialize;
use serde_json::Value;

const MOST_BYTES: usize = 512;
const MOST_DEPTH: usize = 4;
const MOST_ITEMS: usize = 10;
const MOST_KEYS: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct Preview {
    pub text: String,
    pub redacted: bool,
    pub truncated: bool,
}

impl Preview {
    pub fn of_text(text: &str) -> Self {
        Self::within(text, MOST_BYTES)
    }

    /// Redacts before it cuts, since half a credential matches no pattern.
    pub fn within(text: &str, most_bytes: usize) -> Self {
        let start = &text[..text.floor_char_boundary(16 * most_bytes)];
        let hidden = redact(start);
        Self {
            redacted: hidden != start,
            truncated: start.len() < text.len() || hidden.len() > most_bytes,
            text: truncate(&hidden, most_bytes).into_owned(),
        }
    }

    pub fn of_value(value: &Value) -> Self {
        let mut preview = Self::default();
        let json = preview.shrink(value, MOST_DEPTH).to_string();
        preview.truncated |= json.len() > MOST_BYTES;
        Self { text: truncate(&json, MOST_BYTES).into_owned(), ..preview }
    }

    fn shrink(&mut self, value: &Value, depth: usize) -> Value {
        match value {
            Value::String(text) => self.shrink_text(text).into(),
            Value::Array(_) | Value::Object(_) if depth == 0 => {
                self.truncated = true;
                "…".into()
            }
            Value::Array(items) => {
                self.truncated |= items.len() > MOST_ITEMS;
                items.iter().take(MOST_ITEMS).map(|item| self.shrink(item, depth - 1)).collect()
            }
            Value::Object(fields) => {
                self.truncated |= fields.len() > MOST_KEYS;
                let kept = fields.iter().take(MOST_KEYS).map(|(key, value)| {
                    let is_secret = is_secret_field(
                        key,
                        &value.as_f64().map_or(String::new(), |n| n.to_string()),
                    );
                    self.redacted |= is_secret;
                    let value =
                        if is_secret { REDACTED.into() } else { self.shrink(value, depth - 1) };
                    (self.shrink_text(key), value)
                });
                Value::Object(kept.collect())
            }
            scalar => scalar.clone(),
        }
    }

    fn shrink_text(&mut self, text: &str) -> String {
        let preview = Self::of_text(text);
        self.redacted |= preview.redacted;
        self.truncated |= preview.truncated;
        preview.text
    }
}

/// The end of a run's log.
#[derive(Clone, Debug, Serialize)]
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
