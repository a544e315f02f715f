//! The limits on users' JSON.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

/// The deepest nesting allowed in a user's value. It leaves room for the envelopes of ACP and MCP
/// within the JSON parser's own limit.
pub const MOST_DEPTH: usize = 100;

/// Whether arrays and objects nest more than [`MOST_DEPTH`] deep.
pub fn is_too_deep(value: &Value) -> bool {
    exceeds(value, MOST_DEPTH)
}

pub fn exceeds(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth == 0 || items.iter().any(|item| exceeds(item, depth - 1)),
        Value::Object(map) => depth == 0 || map.values().any(|item| exceeds(item, depth - 1)),
        _ => false,
    }
}

/// Repairs what the JSON parser would refuse in a peer's message. A message that cannot be parsed
/// would get no reply at all.
pub fn mend(json: &str) -> Cow<'_, str> {
    match without_lone_surrogates(json) {
        Cow::Borrowed(json) => without_depths(json),
        Cow::Owned(json) => without_depths(&json).into_owned().into(),
    }
}

/// Replaces unpaired UTF-16 surrogates, which JavaScript programs send when they cut a string in
/// the middle of an emoji.
fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        let escapes = r"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)";
        Regex::new(escapes).expect("a valid pattern")
    });
    if !json.contains("\\ud") && !json.contains("\\uD") {
        return json.into();
    }
    ESCAPES.replace_all(json, |found: &Captures| match found.get(1) {
        Some(_) => "\u{fffd}".to_owned(),
        None => found[0].to_owned(),
    })
}

/// Replaces the parts that nest too deep to parse with `null`. The result is still deep enough for
/// [`is_too_deep`] to report it.
fn without_depths(json: &str) -> Cow<'_, str> {
    const MOST_PARSED_DEPTH: usize = 120;
    // A message with few opening brackets cannot be too deep, and needs no walk.
    let openings =
        |part: &[u8]| part.iter().map(|byte| u8::from(matches!(byte, b'[' | b'{'))).sum::<u8>();
    let openings = json.as_bytes().chunks(128).map(|part| usize::from(openings(part)));
    if openings.sum::<usize>() <= MOST_PARSED_DEPTH {
        return json.into();
    }
    let (mut depth, mut in_string, mut is_escaped) = (0usize, false, false);
    let (mut mended, mut copied) = (String::new(), 0);
    for (at, byte) in json.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => {
                depth += 1;
                if depth == MOST_PARSED_DEPTH + 1 {
                    mended.extend([&json[copied..at], "null"]);
                    copied = json.len();
                }
            }
            b']' | b'}' if !in_string => {
                if depth == MOST_PARSED_DEPTH + 1 {
                    copied = at + 1;
                }
                depth = depth.saturating_sub(1);
            }
            _ => {}
        }
    }
    if copied == 0 { json.into() } else { (mended + &json[copied..]).into() }
}

/// Reads a request's arguments. An error names the field.
pub fn read<T: serde::de::DeserializeOwned>(
    arguments: impl Into<serde_json::Value>,
) -> Result<T, String> {
    serde_path_to_error::deserialize(arguments.into()).map_err(|error| {
        match error.path().iter().next() {
            Some(_) => format!("`{}`: {}", error.path(), error.inner()),
            None => error.inner().to_string(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unpaired_surrogate_is_replaced() {
        let json = r#""\ud83d\ude00 \ud83d \\ud83d \uDE00""#;
        let text: String = serde_json::from_str(&mend(json)).unwrap();
        assert_eq!(text, "😀 \u{fffd} \\ud83d \u{fffd}");
    }

    #[test]
    fn a_message_with_a_deep_part_keeps_its_other_parts() {
        let (open, close) = ("[".repeat(500), "]".repeat(500));
        let json = format!(r#"{{"a": "\"{open}", "deep": {open}"]"{close}, "id": 7}}"#);
        let value: Value = mend(&json).parse().unwrap();
        assert_eq!((value["a"].as_str().unwrap().len(), &value["id"]), (501, &7.into()));
        assert!(is_too_deep(&value["deep"]));
    }
}
