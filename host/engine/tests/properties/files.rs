//! Reuse of scripts whose calls read and write files.

use fastrand::Rng;

use crate::bench::{Bench, Seen};
use crate::program::Node;

const SEEDS: u64 = 80;

fn order(label: &str) -> usize {
    label[1..].parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_runs_again_if_it_follows_a_live_change_and_only_then() {
    let (bench, mut rerun, mut reused_after_live) = (Bench::new().await, 0, 0);
    for seed in 0..SEEDS {
        bench.reset_project(seed % 2 == 0);
        let mut rng = Rng::with_seed(seed);
        let mut program = Node::on_files(&mut rng);
        let first = bench.run(program.script(), None).await;
        let old_script = program.script();
        (0..rng.u32(1..3)).for_each(|_| program.edit_work(&mut rng));
        let second = bench.run(program.script(), Some(&first.record)).await;

        let is_live = |call: &Seen| second.sent.contains(&call.label);
        // Each write has unique content, so no write undoes another.
        let changes: Vec<_> = second
            .trace
            .iter()
            .filter(|call| is_live(call) && call.prompt.starts_with("write"))
            .collect();
        for call in &second.trace {
            let context = format!("{call:?}, seed {seed}:\n{old_script}\n{}", program.script());
            let is_unchanged = first.trace.iter().any(|old| old.prompt == call.prompt);
            if changes.iter().any(|change| call.seen.contains(&change.value)) {
                assert!(is_live(call), "reused after a change: {context}");
                rerun += usize::from(is_unchanged);
            } else if changes.iter().all(|change| order(&change.label) >= order(&call.label)) {
                // A call that fits neither branch was made during a write, and may be reused or
                // not.
                assert_eq!(is_live(call), !is_unchanged, "{context}");
                let follows = |other: &Seen| is_live(other) && call.seen.contains(&other.value);
                reused_after_live += usize::from(is_unchanged && second.trace.iter().any(follows));
            }
        }
    }
    println!("{rerun} ran again after a change, {reused_after_live} were reused after a live call");
    assert!(rerun > 50 && reused_after_live > 50);
}
