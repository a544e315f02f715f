//! SIGKILL at random moments. `cargo xtask crash-test` runs this with many more kills.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{World, wait_until};

const ITEMS: usize = 60;
const CONCURRENCY: usize = 6;

#[derive(Debug, Default)]
struct Tally {
    kills: usize,
    /// The kills that came while the run had both finished and running calls.
    kills_mid_run: usize,
    runs: usize,
    calls: usize,
    sent_again: usize,
}

/// The label of each prompt in the agent's log. A continuation has no label, so it gets that of its
/// session's last task.
fn sent(world: &World) -> Vec<String> {
    let mut labels = HashMap::new();
    let prompts = world.received("session/prompt").into_iter().map(|message| {
        let text = message["params"]["prompt"][0]["text"].as_str().unwrap();
        let label = text
            .lines()
            .find_map(|line| line.trim_start_matches("> ").strip_prefix("Task label: "));
        let session = message["params"]["sessionId"].to_string();
        labels.extend(label.map(|label| (session.clone(), label.to_owned())));
        labels[&session].clone()
    });
    prompts.collect()
}

/// A script in which each item goes through two calls. With `has_sessions`, the second call is a
/// follow-up or a fork of the first, and must remember the first call's prompt.
fn script(has_sessions: bool) -> String {
    format!(
        r"const task = (name, n, end) => [`item ${{n}}${{name}}.\n@sleep ${{10 + n * 37 % 50}}\n${{end}}`, {{ label: `${{name}} ${{n}}` }}];
        return parallel(Array.from({{ length: {ITEMS} }}, (_, n) => async () => {{
          const first = agent(...task('a', n, `@echo ${{n}}a`)), said = await first;
          if (!{has_sessions}) return agent(...task('b', n, `@echo ${{said}}b`));
          const memory = await [first.queue, first.fork][n % 2](...task('b', n, `@recall item ${{n}}a.`));
          return memory === 'seen' ? `${{said}}b` : memory;
        }}))"
    )
}

fn labels_in_state(world: &World, state: &str) -> HashSet<String> {
    let db = rusqlite::Connection::open(world.database()).unwrap();
    let mut query = db.prepare("SELECT info ->> 'label' FROM calls WHERE state = ?").unwrap();
    query.query_map([state], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

/// Kills and resumes one run until it completes, or until there have been enough kills.
fn torment(rng: &mut fastrand::Rng, most_kills: usize, tally: &mut Tally) {
    let has_sessions = tally.runs.is_multiple_of(2);
    let world = if has_sessions { World::new().with_forks() } else { World::new() };
    let body = script(has_sessions);
    let mut run = world.start(&body, &["--concurrency", &CONCURRENCY.to_string()]);
    world.wait_for_prompts(1);
    let id = world.latest_run();
    // For each kill: how long the log was, and which calls were running.
    let mut kills: Vec<(usize, HashSet<String>)> = Vec::new();
    while tally.kills < most_kills {
        // Most kills come while agents work. The others may come while the run starts or replays.
        if rng.u32(..5) > 0 {
            let before = kills.last().map_or(0, |(length, _)| *length);
            wait_until("it is at work", || world.prompts().len() > before || run.has_ended());
        }
        std::thread::sleep(Duration::from_micros(rng.u64(..200_000)));
        if run.has_ended() {
            break;
        }
        run.signal(Signal::KILL);
        run.finish();
        // Wait for the agent to exit. It first logs all that it was sent, so the log is then
        // complete.
        let agents = world.received("initialize");
        wait_until("the agent has gone", || {
            agents
                .iter()
                .all(|agent| !std::path::Path::new(&format!("/proc/{}", agent["pid"])).exists())
        });

        let (done, running) = (labels_in_state(&world, "done"), labels_in_state(&world, "running"));
        assert!(running.len() <= CONCURRENCY);
        let length = world.prompts().len();
        let has_worked = length > kills.last().map_or(0, |(length, _)| *length);
        tally.kills += 1;
        tally.kills_mid_run += usize::from(has_worked && !done.is_empty() && !running.is_empty());
        kills.push((length, running));
        run = world.spawn(&["resume", &id, "--json"]);
    }
    assert_eq!(
        run.finish().result(),
        json!((0..ITEMS).map(|n| format!("{n}ab")).collect::<Vec<_>>())
    );

    let mut last_sent = HashMap::new();
    for (position, label) in sent(&world).into_iter().enumerate() {
        if let Some(item) = label.strip_prefix("a ") {
            assert!(
                !last_sent.contains_key(&format!("b {item}")),
                "{label} was sent after its answer had been used"
            );
        }
        if let Some(earlier) = last_sent.insert(label.clone(), position) {
            let (length, running) =
                kills.iter().find(|(length, _)| *length > earlier).expect("a kill in between");
            assert!(
                *length <= position && running.contains(&label),
                "{label} was not in flight at a kill"
            );
            tally.sent_again += 1;
        }
    }
    assert!(world.events().iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    tally.runs += 1;
    tally.calls += last_sent.len();
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn only_calls_in_flight_at_a_kill_are_sent_again() {
    let most_kills =
        std::env::var("AGENTPRISM_TEST_KILLS").map_or(20, |kills| kills.parse().unwrap());
    let (mut rng, mut tally) = (fastrand::Rng::with_seed(1), Tally::default());
    while tally.kills < most_kills {
        torment(&mut rng, most_kills, &mut tally);
    }
    println!("{tally:?}");
    assert!(2 * tally.kills_mid_run >= tally.kills, "{tally:?}");
}
