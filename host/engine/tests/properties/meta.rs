//! Whatever the text, admission reads its `meta` or refuses it with a place.

use agentprism_core::ErrorCode;
use agentprism_engine::AdmitError;

use crate::bench::Bench;

const SEED: &str = "#!/bin/sh\n/* é */ export const meta = { name: 'n', description: `d\\u{1F600}`, \
    phases: [{ title: \"A\", detail: null }], n: [-1.5e3, true, { 'a': 0x10 }] };\nreturn /a[/]/.test(`${args}`)";
const PIECES: [&str; 24] = [
    "{",
    "}",
    "[",
    "]",
    "(",
    ")",
    "'",
    "\"",
    "`",
    "${",
    "\\",
    "\\ud83d",
    "/*",
    "//",
    "\n",
    "\r",
    "```",
    "...",
    "=>",
    "\0",
    "\u{feff}",
    "\u{2028}",
    "😀",
    "export const meta =",
];

fn mutate(random: &mut fastrand::Rng) -> String {
    let mut text = SEED.to_owned();
    for _ in 0..random.usize(1..4) {
        let start = text.floor_char_boundary(random.usize(..=text.len()));
        let end = text.floor_char_boundary(start + random.usize(..12));
        let times = if random.u8(..10) == 0 { random.usize(..20_000) } else { random.usize(..3) };
        let piece =
            if random.bool() { PIECES[random.usize(..PIECES.len())] } else { &text[start..end] };
        text.replace_range(start..end, &piece.repeat(times));
    }
    text
}

#[tokio::test(flavor = "multi_thread")]
async fn no_text_makes_reading_meta_crash_or_hang() {
    let (bench, mut admitted) = (Bench::new().await, 0);
    for seed in 0..1000 {
        match bench.admit(mutate(&mut fastrand::Rng::with_seed(seed)), None).await {
            Ok(_) => admitted += 1,
            Err(AdmitError::FilesChanged(problem)) => panic!("seed {seed}: {problem}"),
            Err(AdmitError::Rejected(error)) => {
                let is_too_deep = error.message.contains("too deeply");
                assert_eq!(error.code, ErrorCode::ScriptValidationError, "seed {seed}: {error}");
                assert!(error.location.is_some() || is_too_deep, "seed {seed}: {error}");
            }
        }
    }
    assert!((50..950).contains(&admitted), "{admitted} were admitted");
}
