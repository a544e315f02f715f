//! Maps places in the code that QuickJS runs back to the text that the author wrote.

use std::ops::Range;

use agentprism_plugin_api::script_runtime::{Fault, Position};

/// How the file name of a source starts in stack traces.
const FILE_PREFIX: &str = "<workflow ";

/// A problem at a byte offset of the author's text.
pub struct Problem {
    pub offset: u32,
    pub message: String,
}

impl Problem {
    pub fn new(offset: u32, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }

    pub fn into_fault(self, number: u32, source: &str) -> Fault {
        let at = position(number, source, &line_starts(source), self.offset as usize);
        Fault { code: None, message: self.message, at: Some(at) }
    }
}

/// The author's text and the code made from it. Each line keeps its number.
pub struct Program {
    pub number: u32,
    source: String,
    source_lines: Vec<usize>,
    code: String,
    code_lines: Vec<usize>,
    /// Each inserted range of `code`, with its offset in `source`.
    insertions: Vec<(Range<usize>, usize)>,
}

impl Program {
    /// `body` is `source` with some parts blanked. `insertions` are in order and hold no newline.
    pub fn new(number: u32, source: &str, body: &str, insertions: Vec<(u32, String)>) -> Self {
        let mut code = String::new();
        let mut copied = 0;
        let mut ranges = Vec::new();
        for (offset, text) in insertions {
            code.push_str(&body[copied..offset as usize]);
            copied = offset as usize;
            ranges.push((code.len()..code.len() + text.len(), copied));
            code.push_str(&text);
        }
        code.push_str(&body[copied..]);
        Self {
            number,
            source: source.to_owned(),
            source_lines: line_starts(source),
            code_lines: line_starts(&code),
            code,
            insertions: ranges,
        }
    }

    pub fn code(&self) -> &str {
        &self.code
    }

    /// The position of a byte offset of the author's text.
    pub fn position(&self, offset: usize) -> Position {
        position(self.number, &self.source, &self.source_lines, offset)
    }

    pub fn file_name(&self) -> String {
        format!("{FILE_PREFIX}{}>", self.number)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The offset in the author's text of a line and a column of the code.
    pub fn offset_of(&self, line: usize, column: usize) -> Option<usize> {
        let offset = self.code_lines.get(line.checked_sub(1)?)? + column.saturating_sub(1);
        let earlier = self.insertions.partition_point(|(range, _)| range.start <= offset);
        let (range, origin) = self.insertions.get(earlier.checked_sub(1)?)?;
        // A frame that has made no call yet is placed in the header, which is not the author's.
        if earlier == 1 && offset < range.end {
            return None;
        }
        Some(origin + offset.saturating_sub(range.end))
    }
}

/// The source, line and column of the innermost frame that is not the library's.
pub fn innermost_frame(stack: &str) -> Option<(u32, usize, usize)> {
    let (source, place) = stack.split_once(FILE_PREFIX)?.1.split_once(">:")?;
    let mut numbers = place.split(|c: char| !c.is_ascii_digit());
    Some((source.parse().ok()?, numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Overwrites a range with spaces, keeping every offset and line.
pub fn blank(text: &mut String, range: Range<usize>) {
    let blanks: String =
        text[range.clone()].bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }).collect();
    text.replace_range(range, &blanks);
}

fn line_starts(text: &str) -> Vec<usize> {
    std::iter::once(0).chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect()
}

fn position(source: u32, text: &str, line_starts: &[usize], offset: usize) -> Position {
    let offset = text.floor_char_boundary(offset);
    let line = line_starts.partition_point(|&start| start <= offset);
    let column = text[line_starts[line - 1]..offset].chars().count() + 1;
    Position { source, line: line as u32, column: column as u32 }
}
