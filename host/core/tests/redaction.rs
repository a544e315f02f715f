//! Redaction changes nothing but secrets, and misses none. The texts are this repository's own
//! files, and diffs of them. A failure names its file, from which its random choices are seeded.

use std::path::Path;

use agentprism_core::preview::Preview;
use agentprism_core::redact::redact;
use agentprism_core::secrets::{self, REDACTED};
use fastrand::Rng;
use serde_json::{Value, json};
use similar::TextDiff;

const UPPER: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
const MIXED: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

/// Each text file, a diff in which some of its lines change, and its start as a JSON string.
fn texts() -> Vec<(String, Rng, String)> {
    let root = Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("../..");
    let mut texts = Vec::new();
    for entry in ignore::WalkBuilder::new(&root).require_git(false).build().map(Result::unwrap) {
        let Ok(text) = std::fs::read_to_string(entry.path()) else { continue };
        let name = entry.path().strip_prefix(&root).unwrap().display().to_string();
        let mut rng = Rng::with_seed(crc32fast::hash(name.as_bytes()).into());
        let start: Vec<_> = text.split_inclusive('\n').take(100).collect();
        let edited: String = start.iter().copied().filter(|_| rng.u8(..5) > 0).collect();
        let start = start.concat();
        let diff = TextDiff::from_lines(&start, &edited).unified_diff().to_string();
        texts.push((format!("the diff of {name}"), rng.fork(), diff));
        texts.push((format!("{name} as JSON"), rng.fork(), Value::from(start).to_string()));
        texts.push((name, rng, text));
    }
    assert!(texts.len() > 1000, "{}", texts.len());
    texts
}

fn random(rng: &mut Rng, alphabet: &str, length: usize) -> String {
    (0..length).map(|_| rng.choice(alphabet.as_bytes()).map(|&b| char::from(b)).unwrap()).collect()
}

/// A secret, and what must be shown in its place.
fn secret(rng: &mut Rng, known: &[String]) -> (String, String) {
    let prefixes = [
        ("sk-ant-api03-", 95),
        ("sk-proj-", 120),
        ("sk-", 48),
        ("sk_live_", 24),
        ("ghp_", 36),
        ("ghs_", 36),
        ("github_pat_", 82),
        ("glpat-", 20),
        ("AIza", 35),
        ("xoxb-1234567890-", 24),
        ("npm_", 36),
        ("hf_", 34),
    ];
    let token = match rng.u8(..8) {
        0 => format!("AKIA{}", random(rng, UPPER, 16)),
        1 => {
            let [header, claims, signature] = [17, 40, 43].map(|size| random(rng, MIXED, size));
            format!("eyJ{header}.eyJ{claims}.{signature}")
        }
        2 => {
            let between = rng.choice(["\n", "\r\n", "\\n", "\n+", "\n    "]).unwrap();
            let lines = [64, 64, rng.usize(4..64)].map(|size| random(rng, MIXED, size));
            let key = |lines: [&str; 3]| {
                let (header, footer) = ("-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----");
                [&[header], &lines[..], &[footer]].concat().join(between)
            };
            return (key(lines.each_ref().map(String::as_str)), key([REDACTED; 3]));
        }
        3 | 4 => rng.choice(known).unwrap().clone(),
        _ => {
            let (prefix, size) = rng.choice(prefixes).unwrap();
            format!("{prefix}{}", random(rng, MIXED, size))
        }
    };
    (token, REDACTED.to_owned())
}

#[test]
fn a_text_loses_each_planted_secret_and_nothing_else() {
    let mut rng = Rng::with_seed(0);
    let known = [12, 20, 40].map(|size| format!("{}7é\"", random(&mut rng, MIXED, size)));
    secrets::learn_variables([
        ("ACME_API_KEY", &known[0]),
        ("DB_PASSWORD", &known[1]),
        ("POSTGRES_PASSWORD", &"postgres".to_owned()),
    ]);
    secrets::learn_credential("Authorization", &format!("Bearer {}", known[2]));

    for (name, mut rng, text) in texts() {
        assert!(redact(&text) == text, "{name} holds no secret, and was changed");
        let (mut planted, mut expected) = (String::new(), String::new());
        let share = 1 + text.len() / 200;
        for (count, word) in text.split_inclusive(' ').enumerate() {
            if count == 0 || rng.usize(..share) == 0 {
                let (secret, shown) = secret(&mut rng, &known);
                let [open, close] = rng.choice([["", " "], ["\"", "\" "], ["KEY=", "\n"]]).unwrap();
                planted += &format!("{open}{secret}{close}");
                expected += &format!("{open}{shown}{close}");
            }
            planted += word;
            expected += word;
        }
        assert!(redact(&planted) == expected, "{name}, with secrets planted");
    }
}

#[test]
fn a_name_in_the_text_is_no_sign_of_a_secret() {
    for text in [
        r#"grep "password: " src && rm -rf build && git push origin "main""#,
        "+password = input(\"Password: \")\n+login(user, password)",
        "+if \"-----BEGIN PRIVATE KEY-----\" in text:\n+    reject(text)\n+return text",
        "-----BEGIN PRIVATE KEY-----\nreboot\n-----END PRIVATE KEY-----",
        "secrets: scan",
        "curl -H \"Authorization: Bearer $TOKEN\" https://me:$(cat pin)@example.com",
        "task-management-overview-for-the-whole-team-and-its-friends",
    ] {
        assert_eq!(redact(text), text);
    }
    let value = json!({"secretsFound": 3, "credentials": [{"name": "PASSWORD", "value": "unset"}]});
    assert_eq!(Preview::of_value(&value).text, value.to_string());
}

#[test]
fn a_preview_shows_no_part_of_a_secret_that_lies_across_its_cut() {
    let token = format!("sk-proj-{}", random(&mut Rng::with_seed(1), MIXED, 120));
    for padding in 0..=token.len() {
        let text = " ".repeat(padding % 20) + &format!("{token} ").repeat(40);
        let shown = Preview::within(&text, 100 + padding).text;
        assert!(!shown.contains("sk-"), "{shown}");
    }
}

#[test]
fn a_password_in_a_url_is_hidden_in_its_decoded_form_too() {
    // This file is among the texts above, so the password must not stand in it whole.
    let url = format!("postgres://me:{}h0rse+9@db/shop", "c0rrect%40");
    secrets::learn_variables([("DATABASE_URL", url)]);
    let shown =
        ["c0rrect%40", "c0rrect@"].map(|start| redact(&format!("{start}h0rse+9")).to_string());
    assert_eq!(shown, [REDACTED, REDACTED]);
}
