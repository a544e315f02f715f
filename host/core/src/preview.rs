//! Short, redacted forms of users' text and values.

use crate::redact::{REDACTED, is_secret_field, redact};
use crate::text::truncate;
use serde::{Deserialize, Serialize};
use serde_json::Value;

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

    /// A value of the same shape, and what was done to it. One of up to `whole_bytes` is only redacted.
    pub fn of_shape(value: &Value, whole_bytes: usize) -> (Value, Self) {
        let is_whole = whole_bytes > 0 && value.to_string().len() <= whole_bytes;
        let mut preview = Self::default();
        (preview.shrink(value, if is_whole { Room::of(whole_bytes) } else { GLIMPSE }), preview)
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
                let kept = fields.iter().take(room.keys).map(|(key, value)| {
                    // ACP and Kubernetes list variables as pairs of a `name` and a `value`.
                    let paired =
                        fields.get("name").and_then(Value::as_str).filter(|_| key == "value");
                    let is_secret = is_secret_field(paired.unwrap_or(key), value);
                    self.redacted |= is_secret;
                    let value = if is_secret { REDACTED.into() } else { self.shrink(value, inner) };
                    (self.shrink_text(key, room), value)
                });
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Preview;

    #[test]
    fn a_whole_value_loses_only_its_credentials() {
        let value = json!([[[[[{"credentials": {"user": "u", "pin": 1}, "file": "a\nAKIAIOSFODNN7EXAMPLE"}]]]]]);
        let preview = Preview::of_whole(&value, 100, Value::to_string);
        assert_eq!(
            preview.text,
            r#"[[[[[{"credentials":"[REDACTED]","file":"a\n[REDACTED]"}]]]]]"#
        );
        assert!(preview.redacted && !preview.truncated);
    }

    #[test]
    fn a_field_is_judged_by_its_name_and_its_value() {
        let shown = |value| Preview::of_shape(&value, 1000).0;
        let harmless = json!({"jsonwebtoken": "9.0.2", "tokenUsage": {"inputTokens": 5}, "authorizationIssues": ["x"], "hasPassword": true});
        assert_eq!(shown(harmless.clone()), harmless);
        let variable = shown(json!({"name": "DB_PASSWORD", "value": "hunter2"}));
        assert_eq!(variable, json!({"name": "DB_PASSWORD", "value": "[REDACTED]"}));
    }
}
