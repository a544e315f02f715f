//! Replay and reuse, on generated scripts. A failure names its seed, which gives the same script.

mod bench;
mod files;
mod meta;
mod program;

use std::collections::HashSet;

use fastrand::Rng;
use serde_json::Value;

use crate::bench::{Bench, Seen};
use crate::program::Node;

const REPLAY_SEEDS: u64 = 30;
const REUSE_SEEDS: u64 = 75;

fn is_a(kind: &str, entry: &Seen) -> bool {
    entry.value.as_str().is_some_and(|text| text.starts_with(kind))
}

fn as_set(values: &[Value]) -> HashSet<&Value> {
    values.iter().collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "kills, or waits for a kill"]
async fn a_journal_cut_anywhere_replays_exactly_and_nothing_in_it_is_sent_again() {
    let bench = Bench::new().await;
    let (mut cuts, mut later_turns) = (0, 0);
    for seed in 0..REPLAY_SEEDS {
        let script = Node::generate(&mut Rng::with_seed(seed)).script();
        let first = bench.run(script.clone(), None).await;
        // Cut from the end, so that each cut leaves only entries of the first execution.
        for length in (0..=first.trace.len()).rev() {
            let context = format!("seed {seed}, cut at {length}:\n{script}");
            let journaled = bench.cut(length);
            assert_eq!(journaled.len(), length, "{context}");
            let resumed = bench.resume(&first.record.id).await;
            assert_eq!(resumed.trace[..length], first.trace[..length], "{context}");
            assert!(!resumed.sent.iter().any(|label| journaled.contains(label)), "{context}");
            assert_eq!(
                (&resumed.logs[..length], resumed.logs.len()),
                (&first.logs[..length], resumed.trace.len()),
                "{context}"
            );
            later_turns += bench.check_conversations(&resumed.trace, &context);
            cuts += 1;
        }
    }
    println!("{cuts} cuts of {REPLAY_SEEDS} scripts, with {later_turns} follow-ups and forks");
    assert!(cuts > 10 * REPLAY_SEEDS && later_turns > 500);
}

#[tokio::test(flavor = "multi_thread")]
async fn reuse_after_an_edit_ends_and_never_mixes_conversations_or_carries_an_approval_past_a_change()
 {
    let bench = Bench::new().await;
    let (mut carried, mut asked_again, mut reused, mut later_turns) = (0, 0, 0, 0);
    for seed in 0..REUSE_SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut program = Node::generate(&mut rng);
        let first = bench.run(program.script(), None).await;
        (0..rng.u32(1..4)).for_each(|_| program.edit(&mut rng));
        let second = bench.run(program.script(), Some(&first.record)).await;

        let context = format!("seed {seed}:\n{}", program.script());
        later_turns += bench.check_conversations(&second.trace, &context);
        let mut values = HashSet::new();
        for entry in
            second.trace.iter().filter(|entry| is_a("answer", entry) || is_a("approval", entry))
        {
            assert!(values.insert(&entry.value), "{} was used twice, {context}", entry.value);
            match first.trace.iter().find(|old| old.value == entry.value) {
                Some(old) if is_a("approval", entry) => {
                    assert_eq!(as_set(&entry.seen), as_set(&old.seen), "{context}");
                    carried += 1;
                }
                Some(_) => reused += 1,
                None => asked_again += usize::from(is_a("approval", entry)),
            }
        }
    }
    println!("{reused} results reused, {carried} approvals carried, {asked_again} asked again");
    assert!(reused > 50 && carried > 10 && asked_again > 10 && later_turns > 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn reuse_of_an_unchanged_script_takes_the_same_path_for_free() {
    let bench = Bench::new().await;
    let mut compared = 0;
    for seed in 0..REUSE_SEEDS {
        let script = Node::generate(&mut Rng::with_seed(seed)).script();
        // A call that failed is run again, and may finish in another place.
        if script.contains("'fail ") {
            continue;
        }
        let first = bench.run(script.clone(), None).await;
        let second = bench.run(script.clone(), Some(&first.record)).await;
        assert_eq!(
            (&second.trace, second.sent),
            (&first.trace, Vec::new()),
            "seed {seed}:\n{script}"
        );
        compared += 1;
    }
    assert!(compared > 10);
}
