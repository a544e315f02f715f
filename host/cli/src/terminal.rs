//! Writes for a person to read. Scripts and agents wrote much of it, so it must not be able to
//! move the cursor or retitle the window.

use std::borrow::Cow;
use std::io::Write;

use console::{StyledObject, style};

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

/// Nobody may be reading stderr, which is no reason to stop.
pub fn line(text: &str) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn error(message: &str) {
    line(&format!("{} {}", styled("error:").red().bold(), inert(message)));
}

/// "0.4s", "12s", "3m 05s".
pub fn duration(duration: std::time::Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}
