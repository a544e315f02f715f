//! Users' text and values for a person to read: redacted, and whole unless they are very long.

use agentprism_core::preview::Preview;
use serde_json::Value;

const MOST_BYTES: usize = 256 << 10;

pub fn text(text: &str) -> Preview {
    Preview::within(text, MOST_BYTES)
}

/// A string loses its quotes, and any other value is indented.
pub fn json(json: &str) -> Preview {
    match (json.len() <= 4 * MOST_BYTES).then(|| json.parse()) {
        Some(Ok(parsed)) => value(&parsed),
        _ => text(json),
    }
}

pub fn value(value: &Value) -> Preview {
    let indented = || Preview::of_whole(value, MOST_BYTES, |value| format!("{value:#}"));
    value.as_str().map_or_else(indented, text)
}

/// Redacts and shortens a label, a title or a line.
pub fn short(text: &str) -> String {
    Preview::of_text(text).text
}

/// Short, and safe to put on one line of a terminal or of a notification.
pub fn line(text: &str) -> String {
    short(text).replace(char::is_control, " ")
}
