//! Interprets a line on an agent's stdout that is not exactly one message.
//!
//! Anything that shares the agent's stdout can write before a message, after it or into it.
//! Skipping such a line would drop part of the answer, or the response that ends the turn. But a
//! log line that quotes a message looks much the same, and accepting that would repeat part of the
//! answer. So a message is accepted only where that is safe, and otherwise the line counts as
//! damaged.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Deserializer, Map, Value};

/// The limit on failed attempts to parse an object in one line. It is small because each attempt
/// may read to the end of the line.
const MOST_FALSE_STARTS: usize = 16;
const MESSAGE_KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

/// Matches a remnant of a message that other output has cut in two.
static FRAGMENT: LazyLock<Regex> = LazyLock::new(|| {
    let fragment = r#"(?x) "jsonrpc" \s* : | "2\.0" \s* , \s* "(id|method|result|error)" \s* :"#;
    Regex::new(fragment).expect("a valid pattern")
});

/// Matches what a progress display writes. A logger would put other text before a message that it
/// quotes.
static FILLER: LazyLock<Regex> = LazyLock::new(|| {
    let filler = r"(?x) ^(
          [.\s\p{Cc}\u{feff}\u{fffd}]     # dots, controls, a byte order mark, bytes that are no UTF-8
        | [\u{2800}-\u{28ff}]             # a spinner
        | \x1b\[ ([0-9;?]*[A-Za-ln-z] | 0?m)  # a move of the cursor, or the end of a colour
        | \x1b\] [^\x07\x1b]* (\x07|\x1b\\)   # a window's title
    )*$";
    Regex::new(filler).expect("a valid pattern")
});

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    /// A banner or a log line.
    Noise,
    /// The line holds these messages, in order, and the rest is noise.
    Messages(Vec<&'a str>),
    /// The line holds a message, or part of one, that cannot safely be accepted.
    Damaged,
}

pub fn examine(line: &str) -> Line<'_> {
    if !line.contains('"') {
        return Line::Noise;
    }
    let (mut messages, mut message_end) = (Vec::new(), 0);
    let mut object_end = 0;
    for (start, text, object) in objects(line) {
        if FRAGMENT.is_match(&line[object_end..start]) {
            return Line::Damaged;
        }
        object_end = start + text.len();
        if is_message(&object) {
            // A repeated response is ignored, so accepting a quoted one does no harm.
            if object.contains_key("method") && !FILLER.is_match(&line[message_end..start]) {
                return Line::Damaged;
            }
            messages.push(text);
            message_end = object_end;
        }
    }
    match FRAGMENT.is_match(&line[object_end..]) {
        true => Line::Damaged,
        false if messages.is_empty() => Line::Noise,
        false => Line::Messages(messages),
    }
}

/// The outermost JSON objects that are whole, each with its offset and its text.
fn objects(line: &str) -> impl Iterator<Item = (usize, &str, Map<String, Value>)> {
    let (mut next, mut false_starts) = (0, 0);
    std::iter::from_fn(move || {
        while false_starts < MOST_FALSE_STARTS {
            let start = next + line[next..].find('{')?;
            let mut stream = Deserializer::from_str(&line[start..]).into_iter();
            if let Some(Ok(object)) = stream.next() {
                next = start + stream.byte_offset();
                return Some((start, &line[start..next], object));
            }
            (next, false_starts) = (start + 1, false_starts + 1);
        }
        None
    })
}

/// Whether it is meant as a message, though it may not be a valid one.
fn is_message(object: &Map<String, Value>) -> bool {
    let has = |key| object.contains_key(key);
    if has("jsonrpc") {
        return has("method") || has("id");
    }
    object.keys().all(|key| MESSAGE_KEYS.contains(&key.as_str()))
        && (has("method") && has("params") || has("id") && (has("result") || has("error")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UPDATE: &str = r#"{"jsonrpc":"2.0","method":"session/update","params":{"a":"}{"}}"#;
    const RESPONSE: &str = r#"{"id":1,"result":{},"jsonrpc":"2.0"}"#;

    #[test]
    fn banners_and_logs_are_noise() {
        for line in [
            "",
            "Welcome! This agent speaks \"jsonrpc\" 2.0",
            "{ level: info }",
            "{ jsonrpc: '2.0', method: 'session/update' }",
            r#"{"level":"info","method":"GET","id":7}"#,
            r#"{"jsonrpc":"2.0","status":"ready"}"#,
            r#"unexpected case: {"sessionUpdate":"plan"} {"unclosed": "#,
            &format!(r#"{{"level":"debug","sent":{UPDATE}}}"#),
            &format!("sent {}", Value::from(UPDATE)),
        ] {
            assert_eq!(examine(line), Line::Noise, "{line}");
        }
    }

    #[test]
    fn a_message_is_taken_from_between_a_progress_display_and_anything() {
        for before in ["", ".", "\u{feff}", "\0\0", "\r⠋ ", "\x1b[2K\x1b[0m", "\x1b]0;title\x07"]
        {
            for after in ["", ".", " done", "}", "{", "\"", r#"{"level":"info"}"#] {
                let line = format!("{before}{UPDATE}{after}");
                assert_eq!(examine(&line), Line::Messages(vec![UPDATE]), "{line:?}");
            }
        }
    }

    #[test]
    fn a_response_is_taken_from_behind_anything() {
        for before in ["Starting up: ", "{", "{ level: info }", r#"{"level":"info"}"#] {
            let line = format!("{before}{RESPONSE}");
            assert_eq!(examine(&line), Line::Messages(vec![RESPONSE]), "{line}");
        }
    }

    #[test]
    fn messages_on_one_line_keep_their_order() {
        let line = format!("{UPDATE}.{UPDATE}{RESPONSE}");
        assert_eq!(examine(&line), Line::Messages(vec![UPDATE, UPDATE, RESPONSE]));
    }

    #[test]
    fn an_update_that_may_be_only_quoted_is_not_guessed_at() {
        for before in ["[debug] sending ", "> ", "[", "\x1b[2m", &"{".repeat(100)] {
            assert_eq!(examine(&format!("{before}{UPDATE}")), Line::Damaged, "{before:?}");
        }
    }

    #[test]
    fn a_message_that_is_cut_anywhere_leaves_a_damaged_line() {
        for message in [UPDATE, r#"{"jsonrpc":"2.0","id":1,"result":{}}"#] {
            for cut in 1..message.len() {
                let (head, tail) = message.split_at(cut);
                let head = format!("{head}a log line");
                assert!([examine(&head), examine(tail)].contains(&Line::Damaged), "{head}");
            }
        }
    }
}
