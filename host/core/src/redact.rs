//! Hides secrets in what is shown of a run: the [known values](crate::secrets), and whole tokens of
//! well-known formats.
//!
//! A name in the text, such as `password`, is never taken as a sign of a secret. The text may be a
//! command that a person is about to allow, or a diff under review, so hiding too much does harm.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::secrets::{self, REDACTED};

/// For each kind of token: the prefix that its issuer documents, and a pattern for the rest with
/// the documented minimum length.
const TOKEN_FORMATS: [(&str, &str); 12] = [
    ("sk-", r"(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{32,}"),
    ("sk-", r"[A-Za-z0-9]{32,}"),
    ("[sr]k_(?:live|test)_", r"[A-Za-z0-9]{24,}"),
    ("gh[pousr]_", r"[A-Za-z0-9]{36,}"),
    ("github_pat_", r"[A-Za-z0-9_]{60,}"),
    ("glpat-", r"[A-Za-z0-9_-]{20,}"),
    ("AIza", r"[A-Za-z0-9_-]{35,}"),
    ("xox[abprs]-", r"[0-9]{8,}-[A-Za-z0-9-]{16,}"),
    ("A[KS]IA", r"[A-Z0-9]{16}\b"),
    ("npm_", r"[A-Za-z0-9]{36,}"),
    ("hf_", r"[A-Za-z0-9]{34,}"),
    ("eyJ", r"[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{16,}"),
];

/// A word boundary, or an escape such as `\n` in JSON text, whose letter would hide the boundary.
const WORD_START: &str = r"(?<before>\b|\\[nrt])";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let formats = TOKEN_FORMATS.map(|(prefix, rest)| format!("{prefix}{rest}"));
    pattern(&format!("{WORD_START}(?:{})", formats.join("|")))
});

/// Matches the start of a token, or of a private key's line, at the very end of a text.
static UNFINISHED: LazyLock<Regex> = LazyLock::new(|| {
    let prefixes = TOKEN_FORMATS.map(|(prefix, _)| prefix).join("|");
    let key = format!("PRIVATE KEY-----(?:{LINE_BREAK}{})*{LINE_BREAK}", regex::escape(REDACTED));
    pattern(&format!(r"(?:{WORD_START}(?:{prefixes})|{key})(?<rest>[A-Za-z0-9_.+/=-]+)$"))
});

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

/// Replaces each secret in the text. Borrows the text if it holds none.
pub fn redact(text: &str) -> Cow<'_, str> {
    let hide_after = |found: &Captures| format!("{}{REDACTED}", &found["before"]);
    let mut text = secrets::hide(text);
    // Most text has no token, so test for one before searching with capture groups.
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

/// If a redacted text ends in something that more text could complete into a secret, returns the
/// offset at which that starts.
pub fn unfinished_ending(text: &str) -> Option<usize> {
    let token = UNFINISHED.captures(text).and_then(|found| Some(found.name("rest")?.start()));
    token.into_iter().chain(secrets::partial_ending(text)).min()
}

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?-u){source}")).expect("a valid pattern")
}
