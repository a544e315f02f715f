//! Finds the text in an agent's message that was meant as JSON and does not parse.

use std::ops::Range;

use serde_json::{Deserializer, Value};

use super::extract::bracketed_length;

const BYTES_SHOWN_BEFORE: usize = 40;
const BYTES_SHOWN_AFTER: usize = 20;

pub struct Broken<'a> {
    message: &'a str,
    span: Range<usize>,
    error: serde_json::Error,
    /// Whether no valid JSON follows it. Values with no string in them, such as `[1]`, do not
    /// count.
    pub is_last: bool,
}

/// The pieces of broken JSON in a message, in the order that they appear.
pub fn broken_in(message: &str) -> Vec<Broken<'_>> {
    let broken = |span, error| Broken { message, span, error, is_last: true };
    if let Some(span) = bare_string(message) {
        let error = serde_json::from_str::<Value>(&message[span.clone()]).err();
        return error.map(|error| broken(span, error)).into_iter().collect();
    }
    let (mut found, mut next) = (Vec::<Broken>::new(), 0);
    while let Some(start) = message[next..].find(['{', '[']).map(|at| next + at) {
        let mut stream = Deserializer::from_str(&message[start..]).into_iter::<Value>();
        next = match stream.next() {
            Some(Err(error)) if starts_like_json(&message[start..]) => {
                let end = start + bracketed_length(&message[start..]);
                found.push(broken(start..end, error));
                end
            }
            Some(Ok(_)) => {
                let end = start + stream.byte_offset();
                if message[start..end].contains('"') {
                    found.iter_mut().for_each(|earlier| earlier.is_last = false);
                }
                end
            }
            _ => start + 1,
        };
    }
    found
}

/// The span of the quoted string, if the message or its only fenced block is just that.
fn bare_string(message: &str) -> Option<Range<usize>> {
    let whole = message.trim();
    let block = whole.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let body =
        block.and_then(|block| block.split_once('\n')).map_or(whole, |(_, body)| body.trim());
    let start = message.find('"').filter(|_| body.starts_with('"') && body.ends_with('"'))?;
    Some(start..start + body.len())
}

/// Whether bracketed text is meant as JSON. This accepts the usual slips, such as `{'a': 1}` and
/// `{a: 1}`, but not `{name}` or `[a link]`.
fn starts_like_json(text: &str) -> bool {
    let inside = text[1..].trim_start();
    let after_word = inside.trim_start_matches(|c: char| c.is_alphanumeric() || "_.-".contains(c));
    let separator = match text.starts_with('{') {
        true => ':',
        false if inside.starts_with(|c: char| c.is_ascii_digit() || c == '-') => ',',
        false => '"',
    };
    inside.starts_with(['"', '\'', '“', '{', '['])
        || inside.starts_with("//")
        || after_word.starts_with(separator)
}

impl Broken<'_> {
    pub fn text(&self) -> &str {
        &self.message[self.span.clone()]
    }

    /// Whether the text gives `field` a real value, and not a placeholder as in
    /// `{"count": <number>}`.
    pub fn sets(&self, field: &str) -> bool {
        let key = Value::from(field).to_string();
        let mut after_keys = self.text().split(&key).skip(1);
        after_keys.any(|after| {
            let value = after.trim_start().strip_prefix(':').unwrap_or_default().trim_start();
            value.starts_with(|c: char| c.is_ascii_digit() || "\"[{-".contains(c))
                || ["true", "false", "null"].iter().any(|word| value.starts_with(word))
        })
    }

    /// The fault, its place in the whole message, and the text around it.
    pub fn describe(&self) -> String {
        let Self { message, span, error, .. } = self;
        // The parser counts from the start of the span, and its columns are bytes.
        let lines =
            message[span.start..].split_inclusive('\n').take(error.line().saturating_sub(1));
        let past_fault = span.start + lines.map(str::len).sum::<usize>() + error.column();
        let at = message.floor_char_boundary(past_fault.saturating_sub(1));
        let line = message[..at].matches('\n').count() + 1;
        let line_start = message[..at].rfind('\n').map_or(0, |end| end + 1);
        let column = message[line_start..at].chars().count() + 1;

        let from = message.ceil_char_boundary(at.saturating_sub(BYTES_SHOWN_BEFORE));
        let near =
            &message[from.max(span.start)..message.floor_char_boundary(at + BYTES_SHOWN_AFTER)];
        let near = near.split_whitespace().collect::<Vec<_>>().join(" ");
        let fault = error.to_string();
        let place = format!(" at line {} column {}", error.line(), error.column());
        let fault = fault.strip_suffix(&place).unwrap_or(&fault);
        format!("it is not valid JSON: {fault} at line {line}, column {column}, near: {near}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_named_with_its_place_in_the_message() {
        for (message, expected) in [
            (
                r#"{"plan": "grep 'a\|b'"}"#,
                r#"invalid escape at line 1, column 19, near: {"plan": "grep 'a\|b'"}"#,
            ),
            ("Voilà: {\"é\": 1,}", "trailing comma at line 1, column 16"),
            ("Done.\n```json\n{\n  \"a\": 1\n  \"b\": 2\n}\n```", "`}` at line 5, column 3"),
            ("{\"a\": \"two\nlines\"}", "while parsing a string at line 1, column 11"),
            (r#"{"a": [1, 2"#, "EOF while parsing a list at line 1, column 11"),
            ("{'a': 1}", "key must be a string at line 1, column 2"),
            ("{a: 1}", "key must be a string at line 1, column 2"),
            ("[1, 2,]", "trailing comma at line 1, column 7"),
            (r#"{"a": True}"#, "expected value at line 1, column 7"),
            (r#" "C:\dir" "#, "invalid escape at line 1, column 6"),
            ("```json\n\"\\d+\"\n```", "invalid escape at line 2, column 3"),
        ] {
            let described: Vec<_> = broken_in(message).iter().map(Broken::describe).collect();
            assert!(matches!(&described[..], [only] if only.contains(expected)), "{described:?}");
        }
    }

    #[test]
    fn prose_and_valid_json_hold_none() {
        for message in
            ["No idea.", "See [the docs](x), {name} and args[i].", "\"a\"", "{} [1]", "{"]
        {
            assert!(broken_in(message).is_empty(), "{message}");
        }
    }
}
