//! Small helpers for messages.

use std::borrow::Cow;

const CUT: &str = "…[truncated]";

/// At most `bytes` long, with a mark at the end if it was cut.
pub fn truncate(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let kept = &text[..text.floor_char_boundary(bytes.saturating_sub(CUT.len()))];
    format!("{kept}{CUT}").into()
}

/// The known name that `name` is most likely a typo of.
pub fn near_miss<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| truncate(text, 64).to_lowercase().replace(['_', '-'], "");
    let name = fold(name);
    let allowed = if name.len() < 7 { 1 } else { 2 };
    let distances = known.into_iter().map(|k| (strsim::osa_distance(&name, &fold(k)), k));
    distances.filter(|(distance, _)| *distance <= allowed).min().map(|(_, name)| name)
}

/// A size as people write it.
pub fn bytes(count: usize) -> String {
    match count {
        0 => "0 bytes".to_owned(),
        _ if count.is_multiple_of(1 << 20) => format!("{} MiB", count >> 20),
        _ if count.is_multiple_of(1 << 10) => format!("{} KiB", count >> 10),
        _ => format!("{count} bytes"),
    }
}

/// "1 call", "2 calls".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Names the first few, and counts the rest.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let (named, rest) = names.split_at(names.len().min(most));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    named.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ") + &more
}

/// Strips the byte order mark that editors on Windows put at the start of a file.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_keeps_whole_characters_within_the_bound() {
        assert_eq!(truncate("short", 20), "short");
        assert_eq!(truncate(&"é".repeat(20), 19), "éé…[truncated]");
    }

    #[test]
    fn a_slip_finds_its_name_and_a_foreign_word_does_not() {
        let known = ["schema", "isolation", "configOptions", "mode", "model"];
        assert_eq!(near_miss("shema", known), Some("schema"));
        assert_eq!(near_miss("isolaton", known), Some("isolation"));
        assert_eq!(near_miss("config_options", known), Some("configOptions"));
        assert_eq!(near_miss("temperature", known), None);
    }
}
