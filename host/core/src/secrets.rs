//! The values that this process knows to be secret: the keys, tokens and passwords of its
//! environment, and the credentials that it was handed.
//!
//! There is one set for the whole process, so that one backend's key is also hidden when another
//! backend's agent repeats it. The set only grows, since an agent may repeat a key after a logout.
//! Scripts cannot add to it, because they could then hide part of a permission request.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use parking_lot::RwLock;
use regex::Regex;
use serde_json::Value;

pub const REDACTED: &str = "[REDACTED]";

/// Anything shorter would match ordinary text.
const LEAST_BYTES: usize = 8;
/// A value of at least this length that mixes letters and digits is taken to be randomly generated.
const GENERATED_BYTES: usize = 16;

static KNOWN: RwLock<Known> = RwLock::new(Known { values: BTreeSet::new(), finder: None });

struct Known {
    values: BTreeSet<String>,
    finder: Option<AhoCorasick>,
}

/// Takes note of the secrets among these variables.
pub fn learn_variables<N: AsRef<str>, V: AsRef<str>>(variables: impl IntoIterator<Item = (N, V)>) {
    for (name, value) in variables {
        let value = value.as_ref().trim();
        if is_secret_variable(name.as_ref(), value) {
            learn(value);
        }
        let url = value.contains('@').then(|| url::Url::parse(value).ok()).flatten();
        if let Some(password) = url.as_ref().and_then(url::Url::password).filter(|it| !is_word(it))
        {
            learn(password);
            learn(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
        }
    }
}

/// Takes note of one field of a login or one header, unless it is a setting such as a region.
pub fn learn_credential(name: &str, value: &str) {
    let name = name.to_lowercase();
    let words = ["auth", "cookie", "credential", "key", "pass", "secret", "token"];
    if words.iter().any(|word| name.contains(word)) || is_generated(value) {
        learn(value);
        // In a header such as "Bearer abc", the last word is the secret.
        learn(value.rsplit(' ').next().unwrap_or_default());
    }
}

fn learn(secret: &str) {
    if secret.len() >= LEAST_BYTES {
        learn_declared(secret);
    }
}

/// Takes note of a value that a plugin's grant names as a secret, whatever it looks like.
pub fn learn_declared(secret: &str) {
    if secret.is_empty() || KNOWN.read().values.contains(secret) {
        return;
    }
    let in_json = Value::from(secret).to_string();
    let mut known = KNOWN.write();
    known.values.extend([secret, &in_json[1..in_json.len() - 1]].map(str::to_owned));
    let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&known.values);
    known.finder = Some(finder.expect("the secrets fit in an automaton"));
}

/// Replaces each known secret. It borrows the text if there is none.
pub fn hide(text: &str) -> Cow<'_, str> {
    let known = KNOWN.read();
    let Some(finder) = known.finder.as_ref().filter(|finder| finder.is_match(text)) else {
        return text.into();
    };
    finder.replace_all(text, &vec![REDACTED; finder.patterns_len()]).into()
}

/// If the text ends in the start of a known secret, returns the offset of that start.
pub fn partial_ending(text: &str) -> Option<usize> {
    let known = KNOWN.read();
    let longest = known.finder.as_ref()?.max_pattern_len();
    let starts_secret = |ending: &str| known.values.iter().any(|value| value.starts_with(ending));
    (text.len().saturating_sub(longest)..text.len())
        .find(|&at| text.get(at..).is_some_and(starts_secret))
}

/// Whether a variable's value is a secret. A secret is hidden wherever it appears, even in an
/// agent's answer, so a placeholder such as `postgres` or the path of a key file must not count.
fn is_secret_variable(name: &str, value: &str) -> bool {
    static ENDS_AS_SECRET: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|_PASS|_PWD|_PAT)(_?[0-9]+)?$",
        )
    });
    static MENTIONS_SECRET: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(^|_)(API_?KEY|TOKEN|SECRET|PASSWORD)_"));
    static NAMES_A_SETTING: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^GIT_CONFIG_KEY_|PUBLIC_KEY|_(ARN|DIR|FILE|ID|NAME|PATH|URI|URL)$")
    });
    let name = name.to_ascii_uppercase();
    // Most variables return here, so most processes never have to compile the patterns.
    let words = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL", "_PWD", "_PAT"];
    if value.len() < LEAST_BYTES || !words.iter().any(|word| name.contains(word)) {
        return false;
    }
    !(is_word(value) || is_path(value) || NAMES_A_SETTING.is_match(&name))
        && (ENDS_AS_SECRET.is_match(&name)
            || MENTIONS_SECRET.is_match(&name) && is_generated(value))
}

/// A short run of letters in one case, or of digits, which ordinary text may well hold.
fn is_word(value: &str) -> bool {
    let is_all = |test: fn(char) -> bool| value.chars().skip(1).all(test);
    value.len() < GENERATED_BYTES
        && (is_all(|c| c.is_lowercase() || c == '-' || c == '_')
            || is_all(char::is_uppercase)
            || is_all(|c| c.is_ascii_digit()))
}

/// Whether the value is a file's path. A key in base64 may begin with a slash too, but it has no
/// dot and names no existing file.
fn is_path(value: &str) -> bool {
    ["~/", "./", "../"].iter().any(|start| value.starts_with(start))
        || value.starts_with('/') && (value.contains('.') || std::path::Path::new(value).exists())
}

fn is_generated(value: &str) -> bool {
    value.len() >= GENERATED_BYTES
        && !value.contains("://")
        && value.contains(|c: char| c.is_ascii_digit())
        && value.contains(char::is_alphabetic)
}

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?-u){source}")).expect("a valid pattern")
}

#[cfg(test)]
mod tests {
    use super::is_secret_variable;

    #[test]
    fn a_variable_is_secret_by_its_name_unless_its_value_is_ordinary_text() {
        for (name, value, expected) in [
            ("ACME_API_KEY", "acme-0123456789", true),
            ("acme_api_key_2", "qwertyuiopasdfghjkl", true),
            ("PGPASSWORD", "hunter2!x", true),
            ("MYSQL_PWD", "correct horse", true),
            ("AWS_SECRET_ACCESS_KEY", "/Jalr/K7MDENG/bPxRfiCY", true),
            ("AWS_BEARER_TOKEN_BEDROCK", "bedrock0123456789", true),
            ("POSTGRES_PASSWORD", "postgres", false),
            ("LOCAL_API_KEY", "not-needed", false),
            ("API_KEY", "short-1", false),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/home/me/key.json", false),
            ("GIT_CONFIG_KEY_0", "safe.directory", false),
            ("TOKEN_URL", "example.com/oauth2/token", false),
            ("MAX_OUTPUT_TOKENS", "1000000000", false),
            ("PWD", "/work/project-2", false),
            ("LD_LIBRARY_PATH", "build/lib64:vendor", false),
        ] {
            assert_eq!(is_secret_variable(name, value), expected, "{name}={value}");
        }
    }
}
