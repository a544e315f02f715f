//! The limits on users' JSON.

use serde_json::Value;

/// With the envelopes of ACP and MCP around it, such a value still parses.
pub const MOST_DEPTH: usize = 100;

/// Whether arrays and objects nest more than [`MOST_DEPTH`] deep.
pub fn is_too_deep(value: &Value) -> bool {
    fn exceeds(value: &Value, room: usize) -> bool {
        match value {
            Value::Array(items) => room == 0 || items.iter().any(|item| exceeds(item, room - 1)),
            Value::Object(map) => room == 0 || map.values().any(|item| exceeds(item, room - 1)),
            _ => false,
        }
    }
    exceeds(value, MOST_DEPTH)
}
