//! Writes for a person to read. Scripts and agents wrote much of it, so it must not be able to
//! move the cursor or retitle the window.

use std::borrow::Cow;
use std::io::{ErrorKind, IsTerminal};

use anyhow::Context;
use console::{Alignment, StyledObject, measure_text_width, pad_str, style};

use crate::streams::{STDERR, STDOUT};

/// Shows control characters as escapes, apart from newlines and tabs.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_active) {
        return text.into();
    }
    let shown = |c: char| if is_active(c) { c.escape_default().to_string() } else { c.to_string() };
    text.replace("\r\n", "\n").chars().map(shown).collect()
}

pub fn one_line(text: &str) -> String {
    inert(text).replace(['\n', '\t'], " ")
}

/// Styled only if stderr is a terminal.
pub fn styled<D>(value: D) -> StyledObject<D> {
    style(value).for_stderr()
}

/// Writes a line to stderr. Errors are ignored, since nobody may be reading it.
pub fn line(text: &str) {
    let _ = STDERR.write(format!("{text}\n").as_bytes());
}

pub fn error(message: &str) {
    line(&format!("{} {}", styled("error:").red().bold(), inert(message)));
}

/// Writes a line to stdout.
pub fn print(text: &str) -> anyhow::Result<()> {
    write(format!("{text}\n").as_bytes()).map(drop)
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

/// Writes to stdout, and escapes control characters only if it is a terminal. Returns false if the
/// reader has gone.
pub fn write(bytes: &[u8]) -> anyhow::Result<bool> {
    let written = if std::io::stdout().is_terminal() {
        STDOUT.write(inert(&String::from_utf8_lossy(bytes)).as_bytes())
    } else {
        STDOUT.write(bytes)
    };
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to stdout"),
    }
}

/// Columns, each as wide as its widest cell.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)]
        .into_iter()
        .chain(rows.map(|row| row.map(|cell| one_line(&cell))))
        .collect();
    let width =
        |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// "0.4s", "12s", "3m 05s".
pub fn duration(duration: std::time::Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds @ 86_400.. => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}
