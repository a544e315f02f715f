//! Finds the JSON values in an agent's message.

use serde_json::{Deserializer, Value};

/// The candidate answers, best first. If the whole message is JSON, that is the only one. Otherwise
/// the fenced blocks come first, and then the outermost objects and arrays. Each group is ordered
/// from last to first, since a model's later answer is its final one.
pub fn values_in(text: &str) -> Vec<Value> {
    if let Ok(whole) = serde_json::from_str(text) {
        return vec![whole];
    }
    let blocks = text.split("```").skip(1).step_by(2);
    let bodies = blocks.map(|block| block.split_once('\n').map_or(block, |(_language, body)| body));
    let mut values = outermost_values(text);
    values.extend(bodies.filter_map(|body| serde_json::from_str(body).ok()));
    values.reverse();
    values
}

fn outermost_values(mut text: &str) -> Vec<Value> {
    let mut values = Vec::new();
    let whole = text;
    while let Some(start) = text.find(['{', '[']) {
        text = &text[start..];
        let before = whole[..whole.len() - text.len()].trim_end_matches([' ', '\t', '`', '*']);
        let mut stream = Deserializer::from_str(text).into_iter();
        let length = match stream.next() {
            Some(Ok(value)) => {
                // In `args[0]` or `main() {}`, the brackets are no answer.
                let (json, after) = text.split_at(stream.byte_offset());
                let is_set_apart = before.is_empty() || before.ends_with(['\n', ':']);
                let ends_line = after
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .trim_matches([' ', '`', '*', '.'])
                    .is_empty();
                if json.contains("\":")
                    || (is_set_apart && (ends_line || json.contains('"')))
                    || (ends_line && json.contains(','))
                {
                    values.push(value);
                }
                json.len()
            }
            // Broken JSON is skipped whole, so that none of its parts is taken for the answer.
            _ if text[1..].trim_start().starts_with(['"', '{', '[']) => bracketed_length(text),
            _ => 1,
        };
        text = &text[length..];
    }
    values
}

/// The length up to the bracket that closes the first one, or of the whole text if none does.
pub fn bracketed_length(text: &str) -> usize {
    let (mut depth, mut in_string) = (0, false);
    let mut bytes = text.bytes().enumerate();
    while let Some((offset, byte)) = bytes.next() {
        match byte {
            b'\\' if in_string => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string && depth == 1 => return offset + 1,
            b'}' | b']' if !in_string => depth -= 1,
            _ => {}
        }
    }
    text.len()
}
