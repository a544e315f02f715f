//! A text of any length, of which only the two ends are held.

use std::sync::LazyLock;

use regex::Regex;

use crate::redact::{redact, unfinished_ending};

/// How much text on each side of the cut is held but never shown. Half of a secret matches no
/// pattern, so a secret that crosses the cut would otherwise be shown in part.
const MARGIN_BYTES: usize = 4096;

/// A terminal's sequences for colour and for moving the cursor.
static TERMINAL_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)\x1b\[[0-9;?]*[A-Za-z]").expect("a valid pattern"));

#[derive(Clone, Debug)]
pub struct Clip {
    /// The most bytes to keep of each end.
    half: usize,
    head: String,
    /// May grow to twice `half` before it is trimmed, so that not every small push copies it.
    tail: String,
    total: usize,
}

impl Clip {
    pub fn new(most_bytes: usize) -> Self {
        Self { half: most_bytes / 2, head: String::new(), tail: String::new(), total: 0 }
    }

    pub fn of(text: &str, most_bytes: usize) -> Self {
        let mut clip = Self::new(most_bytes);
        clip.push(text);
        clip
    }

    pub fn push(&mut self, text: &str) {
        self.total += text.len();
        let room = if self.tail.is_empty() { self.half - self.head.len() } else { 0 };
        let (start, rest) = text.split_at(text.floor_char_boundary(room));
        self.head.push_str(start);
        if self.tail.len() + rest.len() > 2 * self.half {
            let kept = last(&self.tail, self.half.saturating_sub(rest.len()));
            self.tail = [kept, last(rest, self.half)].concat();
        } else {
            self.tail.push_str(rest);
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    pub fn is_cut(&self) -> bool {
        self.total > 2 * self.half
    }

    /// The redacted text, with a line in the middle that counts the bytes left out, if any were.
    pub fn text(&self) -> String {
        if !self.is_cut() {
            return cleaned(&[&*self.head, &*self.tail].concat());
        }
        let (head, tail) = (cleaned(&self.head), cleaned(last(&self.tail, self.half)));
        let head = &head[..head.floor_char_boundary(head.len().saturating_sub(MARGIN_BYTES))];
        let tail = last(&tail, tail.len().saturating_sub(MARGIN_BYTES));
        let left_out = self.total.saturating_sub(head.len() + tail.len());
        format!("{head}\n[… {left_out} bytes are left out …]\n{tail}")
    }

    /// Returns the text, and whether nothing was held back. If `may_go_on`, an ending that could be
    /// the start of a secret is held back until more text settles it.
    pub fn text_so_far(&self, may_go_on: bool) -> (String, bool) {
        let mut text = self.text();
        let held_back = may_go_on.then(|| unfinished_ending(&text)).flatten();
        text.truncate(held_back.unwrap_or(text.len()));
        (text, held_back.is_none())
    }
}

fn last(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

fn cleaned(text: &str) -> String {
    match text.contains('\x1b') {
        true => redact(&TERMINAL_CODE.replace_all(text, "")).into_owned(),
        false => redact(text).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST: usize = 32 << 10;

    #[test]
    fn pieces_of_any_size_give_both_ends_within_the_bound() {
        let text: String = (0..40_000).map(|line| format!("é{line}\n")).collect();
        for lines in [1, 7, 3000, 40_000] {
            let mut clip = Clip::new(MOST);
            let all: Vec<_> = text.split_inclusive('\n').collect();
            all.chunks(lines).for_each(|piece| clip.push(&piece.concat()));
            let shown = clip.text();
            let (head, rest) = shown.split_once("\n[… ").unwrap();
            let (count, tail) = rest.split_once(" bytes are left out …]\n").unwrap();
            assert!(text.starts_with(head) && text.ends_with(tail), "{lines}");
            assert_eq!(head.len() + count.parse::<usize>().unwrap() + tail.len(), text.len());
            assert!(tail.len() > MOST / 4 && shown.len() <= MOST && clip.held_bytes() <= 2 * MOST);
        }
        assert_eq!(Clip::of(&"é".repeat(MOST / 2), MOST).text(), "é".repeat(MOST / 2));
    }

    #[test]
    fn no_part_of_a_secret_shows_at_a_cut() {
        let token = format!(" ghp_{} ", "Z".repeat(36));
        for shift in 0..token.len() {
            let text = "-".repeat(shift) + &token.repeat(2000) + &"-".repeat(shift);
            assert!(!Clip::of(&text, MOST).text().contains('Z'), "{shift}");
        }
    }
}
