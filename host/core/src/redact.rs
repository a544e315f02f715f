//! Hides credentials in text that is shown as a preview. Stored prompts and results stay whole.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

pub const REDACTED: &str = "[REDACTED]";

const LONGEST_WORD: usize = 15;
/// In JSON text, the letter of an escape hides the boundary.
const WORD_START: &str = r"(?-u:\b)|\\[nrt]";
const SECRET_NAME: &str = r"(?i-u:password|passwd|secret|token|api[_-]?key|credential|authorization|cookie|private[_-]?key)";

/// Each pattern hides what it matches, except a group named `keep` at its start.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)",
        &format!(r#"(?<keep>(?:{WORD_START})(?i-u:authorization|cookie):[ \t]+)[A-Za-z_][^\r\n"']*"#),
        &format!(r"(?<keep>(?:{WORD_START})(?:Bearer|Basic) +)(?<opaque>[A-Za-z0-9._~+/-]{{8,}}=*)"),
        r"(?<keep>[a-z]://)[^/@ \t\r\n]+(?<tail>@)",
        &format!(r"(?<keep>{WORD_START})eyJ[A-Za-z0-9_-]{{4,}}\.[A-Za-z0-9_-]{{4,}}\.[A-Za-z0-9_-]*"),
        &format!(r"(?<keep>{WORD_START})(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|AIza|xox[bp]-)[A-Za-z0-9_-]{{8,}}"),
        &format!(r"(?<keep>{WORD_START})A[KS]IA[A-Z0-9]{{12,}}"),
        &format!(
            r#"(?<keep>(?<name>[A-Za-z0-9_-]*{SECRET_NAME}[A-Za-z0-9_-]*)\\?["']?[ \t]*[:=][ \t]*)(?<value>\\?"[^"]*"|'[^']*'|[^ \t\r\n,;&"'}}]+)"#
        ),
        r"(?<blob>[A-Za-z0-9+/]{32,}=*)",
    ]
    .map(pattern)
    .into()
});

/// Borrows the text if nothing in it looks like a credential.
pub fn redact(text: &str) -> Cow<'_, str> {
    let mut current = Cow::Borrowed(text);
    for pattern in PATTERNS.iter() {
        // Far cheaper than a search for groups, and nearly always false.
        if !pattern.is_match(&current) {
            continue;
        }
        let replaced = pattern.replace_all(&current, |found: &Captures| {
            if is_harmless(found) {
                return found[0].to_owned();
            }
            let group = |name| found.name(name).map_or("", |group| group.as_str());
            format!("{}{REDACTED}{}", group("keep"), group("tail"))
        });
        if replaced != current {
            current = Cow::Owned(replaced.into_owned());
        }
    }
    current
}

/// Whether a field holds a credential. A list or an object does only if its name ends in a word for
/// one, as `credentials` does and `tokenUsage` does not.
pub(crate) fn is_secret_field(name: &str, value: &Value) -> bool {
    static ENDING: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("{SECRET_NAME}[sS]?$")));
    match value {
        Value::Null | Value::Bool(_) => false,
        Value::Number(number) => is_secret_text(name, &number.to_string()),
        Value::String(text) => is_secret_text(name, text),
        Value::Array(_) | Value::Object(_) => ENDING.is_match(name),
    }
}

/// Words, paths, counts and commit hashes match some of the patterns too.
fn is_harmless(found: &Captures) -> bool {
    if let Some(blob) = found.name("blob").map(|blob| blob.as_str()) {
        let mixed = |part: &str| {
            let tests = [char::is_ascii_digit, char::is_ascii_lowercase, char::is_ascii_uppercase];
            part.len() >= 16 && tests.iter().all(|test| part.chars().any(|c| test(&c)))
        };
        return !blob.split('/').any(mixed);
    }
    if let Some(opaque) = found.name("opaque") {
        let word = opaque.as_str().trim_end_matches('.');
        return word.len() <= LONGEST_WORD && word.bytes().all(|byte| byte.is_ascii_lowercase());
    }
    let Some(name) = found.name("name").map(|name| name.as_str()) else { return false };
    !is_secret_text(name, &found["value"])
}

/// Whether `value` is a credential, given its name. A count of tokens or a version is none.
fn is_secret_text(name: &str, value: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(SECRET_NAME));
    static VERSION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"^[\\"']*[\^~v=]*[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?[\\"'.]*$"#)
    });
    // A key can be 40 hex digits too, so only a name that merely mentions secrets keeps them.
    static BRANCH: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!("^(?:[a-z0-9]+-)*{SECRET_NAME}s?(?:-[a-z0-9]+)+$")));
    let is_count = || name.to_lowercase().contains("tokens") && value.parse::<f64>().is_ok();
    let is_hash = value.len() == 40 && value.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_branch = || BRANCH.is_match(name) && !name.ends_with("key");
    NAME.is_match(name) && !(is_count() || VERSION.is_match(value) || (is_hash && is_branch()))
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn credentials_are_hidden() {
        let cases = [
            ("sent Bearer abc123.def456 today", "sent Bearer [REDACTED] today"),
            ("https://me:hunter2@example.com/a", "https://[REDACTED]@example.com/a"),
            ("key sk-ant-0123456789abcdef.", "key [REDACTED]."),
            ("Authorization: token 0123456789abcdef\nnext", "Authorization: [REDACTED]\nnext"),
            ("Cookie: a=1; session=abc", "Cookie: [REDACTED]"),
            (r#""x\nCookie: a=1; id=abc""#, r#""x\nCookie: [REDACTED]""#),
            (r#""x\nBearer abc123def456""#, r#""x\nBearer [REDACTED]""#),
            ("password:\thunter2", "password:\t[REDACTED]"),
            ("Bearer qwertyuiopasdfghjkl", "Bearer [REDACTED]"),
            ("sk_live_0123456789 glpat-0123456789", "[REDACTED] [REDACTED]"),
            ("token: 3f786850e387550fdab836ed7e6dc881de23001b", "token: [REDACTED]"),
            ("AKIAIOSFODNN7EXAMPLE", "[REDACTED]"),
            (r#""key\nAKIAIOSFODNN7EXAMPLE""#, r#""key\n[REDACTED]""#),
            ("eyJhbGciOi.eyJzdWIiOi.c2lnbmF0dXJl", "[REDACTED]"),
            ("DB_PASSWORD=hunter2 next", "DB_PASSWORD=[REDACTED] next"),
            (r#"{"apiKey": "a b", "n": 1}"#, r#"{"apiKey": [REDACTED], "n": 1}"#),
            ("a -----BEGIN RSA PRIVATE KEY-----\nMIIE", "a [REDACTED]"),
            ("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY9", "[REDACTED]"),
        ];
        for (text, expected) in cases {
            assert_eq!(redact(text), expected);
        }
    }

    #[test]
    fn hashes_versions_paths_and_prose_stay() {
        let cases = [
            "commit 3f786850e387550fdab836ed7e6dc881de23001b",
            "upgrade to 1.95.0 from node.js.org",
            "src/main/java/com/example/Service2/Handlers/Main",
            "Basic authentication failed",
            "inputTokens: 1200",
            r#"jsonwebtoken: 9.0.2, "js-tokens": "^4.0.0", cookie-parser=1.4.6, cookie: 0.7.1"#,
            "secret-fix: 3f786850e387550fdab836ed7e6dc881de23001b",
            "task-management-overview",
        ];
        for text in cases {
            assert_eq!(redact(text), text);
        }
    }
}
