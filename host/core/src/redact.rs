//! Hides secrets in what is shown of a run: the [known values](crate::secrets), and whole tokens
//! of well-known formats.
//!
//! It never goes by a name in the text, such as `password`. What it hides may be a command that a
//! person is about to allow, or a line of a diff under review, so a guess does harm.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::secrets::{self, REDACTED};

/// A prefix that the token's issuer documents, and then at least the length that it gives.
const TOKEN_FORMATS: [&str; 12] = [
    r"sk-(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{32,}",
    r"sk-[A-Za-z0-9]{32,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{24,}",
    r"gh[pousr]_[A-Za-z0-9]{36,}",
    r"github_pat_[A-Za-z0-9_]{60,}",
    r"glpat-[A-Za-z0-9_-]{20,}",
    r"AIza[A-Za-z0-9_-]{35,}",
    r"xox[abprs]-[0-9]{8,}-[A-Za-z0-9-]{16,}",
    r"A[KS]IA[A-Z0-9]{16}\b",
    r"npm_[A-Za-z0-9]{36,}",
    r"hf_[A-Za-z0-9]{34,}",
    r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{16,}",
];

/// In JSON text, the letter of an escape hides the start of a word.
static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"(?<before>\b|\\[nrt])(?:{})", TOKEN_FORMATS.join("|"))));

/// Between two lines of a key: a line end, real or escaped, and any indent or mark of a diff.
const LINE_BREAK: &str = r"(?:\r?\n|(?:\\r)?\\n)[ \t]*[+-]?[ \t]*";

/// The header of a private key, and the lines of base64 that follow it. A short line counts only
/// right before the footer, so that no ordinary line is taken for a part of the key.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?<header>-----BEGIN [A-Z ]*PRIVATE KEY-----)(?<lines>(?:{LINE_BREAK}[A-Za-z0-9+/]{{60,}}={{0,2}})+)(?:(?<last>{LINE_BREAK}[A-Za-z0-9+/]+={{0,2}})(?<footer>{LINE_BREAK}-----END ))?"
    ))
});
static KEY_LINE: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"(?<before>{LINE_BREAK})[A-Za-z0-9+/]+=*")));

/// Borrows the text if it holds no secret.
pub fn redact(text: &str) -> Cow<'_, str> {
    let hide_after = |found: &Captures| format!("{}{REDACTED}", &found["before"]);
    let mut text = secrets::hide(text);
    // Far cheaper than a search for groups, and nearly always false.
    if TOKEN.is_match(&text) {
        text = TOKEN.replace_all(&text, hide_after).into_owned().into();
    }
    if text.contains("PRIVATE KEY-----") && PRIVATE_KEY.is_match(&text) {
        let hide_key = |found: &Captures| {
            let group = |name| found.name(name).map_or("", |group| group.as_str());
            let lines = [group("lines"), group("last")].concat();
            [group("header"), &KEY_LINE.replace_all(&lines, hide_after), group("footer")].concat()
        };
        text = PRIVATE_KEY.replace_all(&text, hide_key).into_owned().into();
    }
    text
}

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?-u){source}")).expect("a valid pattern")
}
