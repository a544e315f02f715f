//! Lines of JSON as JavaScript writes them, with a bound on their length.

use std::borrow::Cow;
use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// Room for a prompt with several large images.
pub const MOST_BYTES: usize = 64 << 20;

#[derive(Debug, PartialEq)]
pub enum Line {
    Whole(String),
    /// Only the start is kept.
    TooLong(String),
}

/// Only LF ends a line: U+2028 arrives unescaped inside strings.
pub async fn read(
    input: &mut (impl AsyncBufRead + Unpin),
    most_bytes: usize,
) -> io::Result<Option<Line>> {
    let limit = most_bytes as u64 + 1;
    let mut bytes = Vec::new();
    if (&mut *input).take(limit).read_until(b'\n', &mut bytes).await? == 0 {
        return Ok(None);
    }
    if bytes.len() <= most_bytes || bytes.ends_with(b"\n") {
        return Ok(Some(Line::Whole(String::from_utf8_lossy(bytes.trim_ascii_end()).into())));
    }
    let start = String::from_utf8_lossy(&bytes[..most_bytes.min(200)]).into();
    while !bytes.is_empty() && !bytes.ends_with(b"\n") {
        bytes.clear();
        (&mut *input).take(limit).read_until(b'\n', &mut bytes).await?;
    }
    Ok(Some(Line::TooLong(start)))
}

pub fn parse<T: serde::de::DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(&mend(json))
}

/// Replaces each escaped half of a surrogate pair that stands alone, which serde_json refuses.
pub fn mend(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut mended = Cow::Borrowed(json);
    let mut next = 0;
    for (at, _) in json.match_indices('\\') {
        if at < next {
            continue;
        }
        next = at + 2;
        match unit(at) {
            Some(0xd800..=0xdbff) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => {
                next = at + 12
            }
            Some(0xd800..=0xdfff) => mended.to_mut().replace_range(at..at + 6, "\\ufffd"),
            _ => {}
        }
    }
    mended
}

/// The first line of `text`, cut to the length of a title.
pub fn headline(text: &str) -> String {
    const MOST_CHARS: usize = 120;
    let text = text.trim();
    let line: String = text.lines().next().unwrap_or_default().chars().take(MOST_CHARS).collect();
    if line.len() < text.len() { line + "…" } else { line }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_an_emoji_does_not_lose_the_message() {
        let check = |json, expected: &str| assert_eq!(parse::<String>(json).unwrap(), expected);
        check(r#""a\ud83d""#, "a\u{fffd}");
        check(r#""\uDE00é""#, "\u{fffd}é");
        check(r#""\ud83d\ud83d\ude00""#, "\u{fffd}😀");
        check(r#""\\ud83d \\\ud83d\n""#, "\\ud83d \\\u{fffd}\n");
        assert!(parse::<String>(r#""\uééé \"#).is_err());
    }

    #[tokio::test]
    async fn reading_goes_on_after_a_long_line() {
        let mut input = "12345\n1234567890123\na\u{2028}\nend".as_bytes();
        let mut lines = Vec::new();
        while let Some(line) = read(&mut input, 5).await.unwrap() {
            lines.push(line);
        }
        let whole = |text: &str| Line::Whole(text.into());
        assert_eq!(
            lines,
            [whole("12345"), Line::TooLong("12345".into()), whole("a\u{2028}"), whole("end")]
        );
    }
}
