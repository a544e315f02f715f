//! Short, redacted forms of users' text and values.

use crate::redact::{REDACTED, is_secret_field, redact};
use crate::text::truncate;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MOST_BYTES: usize = 512;
const MOST_PARSED_BYTES: usize = 256 << 10;
const MOST_DEPTH: usize = 4;
const MOST_ITEMS: usize = 10;
const MOST_KEYS: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Preview {
    #[serde(rename = "preview")]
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
        let start = &text[..text.floor_char_boundary(4 * most_bytes)];
        let hidden = redact(start);
        Self {
            redacted: hidden != start,
            truncated: start.len() < text.len() || hidden.len() > most_bytes,
            text: truncate(&hidden, most_bytes).into_owned(),
        }
    }

    /// Large JSON is previewed as text, since parsing it would take many times its size.
    pub fn of_json(json: &str) -> Self {
        match (json.len() <= MOST_PARSED_BYTES).then(|| json.parse()) {
            Some(Ok(value)) => Self::of_value(&value),
            _ => Self::of_text(json),
        }
    }

    pub fn of_value(value: &Value) -> Self {
        let mut preview = Self::default();
        let json = preview.shrink(value, MOST_DEPTH).to_string();
        preview.truncated |= json.len() > MOST_BYTES;
        Self { text: truncate(&json, MOST_BYTES).into_owned(), ..preview }
    }

    /// A smaller value of the same shape, and what was done to it.
    pub fn of_shape(value: &Value) -> (Value, Self) {
        let mut preview = Self::default();
        (preview.shrink(value, MOST_DEPTH), preview)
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
