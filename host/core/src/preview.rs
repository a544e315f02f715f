//! Short, redacted forms of users' text and values.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::redact::redact;
use crate::text::truncate;

const MOST_BYTES: usize = 512;
const MOST_PARSED_BYTES: usize = 256 << 10;

/// How much of a value is kept.
#[derive(Clone, Copy)]
struct Room {
    depth: usize,
    items: usize,
    keys: usize,
    text_bytes: usize,
}

impl Room {
    fn of(bytes: usize) -> Self {
        Self { depth: bytes, items: bytes, keys: bytes, text_bytes: bytes }
    }
}

const GLIMPSE: Room = Room { depth: 4, items: 10, keys: 20, text_bytes: MOST_BYTES };

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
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
        // The end of the part that is redacted must lie well past what is shown, even where
        // hiding secrets has made that part much shorter.
        let mut length = 4 * most_bytes;
        let (start, hidden) = loop {
            let start = &text[..text.floor_char_boundary(length)];
            let hidden = redact(start);
            if start.len() == text.len() || hidden.len() >= 3 * most_bytes {
                break (start, hidden);
            }
            length *= 2;
        };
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
        Self::print(value, GLIMPSE, Value::to_string)
    }

    /// As much of a value as fits, however it is nested.
    pub fn of_whole(value: &Value, most_bytes: usize, print: fn(&Value) -> String) -> Self {
        Self::print(value, Room::of(most_bytes), print)
    }

    fn print(value: &Value, room: Room, print: fn(&Value) -> String) -> Self {
        let mut preview = Self::default();
        let json = print(&preview.shrink(value, room));
        preview.truncated |= json.len() > room.text_bytes;
        Self { text: truncate(&json, room.text_bytes).into_owned(), ..preview }
    }

    /// Redacts and shrinks a value while keeping it JSON, and reports what was done in the
    /// `Preview`'s flags. A value of up to `whole_bytes` is only redacted.
    pub fn of_shape(value: &Value, whole_bytes: usize) -> (Value, Self) {
        let is_whole = whole_bytes > 0 && value.to_string().len() <= whole_bytes;
        let room = match is_whole {
            true => Room::of(whole_bytes),
            false => Room { text_bytes: MOST_BYTES.max(whole_bytes / 64), ..GLIMPSE },
        };
        let mut preview = Self::default();
        (preview.shrink(value, room), preview)
    }

    fn shrink(&mut self, value: &Value, room: Room) -> Value {
        let inner = Room { depth: room.depth.saturating_sub(1), ..room };
        match value {
            Value::String(text) => self.shrink_text(text, room).into(),
            Value::Array(_) | Value::Object(_) if room.depth == 0 => {
                self.truncated = true;
                "…".into()
            }
            Value::Array(items) => {
                self.truncated |= items.len() > room.items;
                items.iter().take(room.items).map(|item| self.shrink(item, inner)).collect()
            }
            Value::Object(fields) => {
                self.truncated |= fields.len() > room.keys;
                let kept = fields.iter().take(room.keys);
                let kept = kept
                    .map(|(key, value)| (self.shrink_text(key, room), self.shrink(value, inner)));
                Value::Object(kept.collect())
            }
            scalar => scalar.clone(),
        }
    }

    fn shrink_text(&mut self, text: &str, room: Room) -> String {
        let preview = Self::within(text, room.text_bytes);
        self.redacted |= preview.redacted;
        self.truncated |= preview.truncated;
        preview.text
    }
}
