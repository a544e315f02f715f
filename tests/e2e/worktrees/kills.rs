//! SIGKILL at random moments of a fleet that changes code. `cargo xtask crash-test` runs this with
//! many more kills.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{repository, script};
use crate::support::{World, wait_until};

/// A turn that ended this long before a kill must not be sent again.
const GRACE_MS: u64 = 100;

/// The agents' edits are safe to repeat, as a continued turn repeats them. The test command appends
/// a line, so repeating it without a rollback would change the branch.
const FLEET: &str = r"const step = (label, line) => `@sleep ${20 + label.length * 7}\n@sh ${line}`;
    const trees = await parallel(Array.from({ length: 10 }, (_, n) => async () => {
      const tree = await worktree({ label: `m${n}`, setup: ['sh', '-c', 'mkdir -p deps; touch deps/d'] });
      const ask = (how, label, line, options) => how(step(label, line), { label: `${label} ${n}`, ...options });
      const author = ask(agent, 'implement', `echo draft > m${n}/1; rm -f m${n}/2; echo ${n} > ${n < 2 ? 'b.txt' : `m${n}/new`}`, { worktree: tree });
      await author;
      const tests = await sh(`echo tested >> m${n}/3; test -e .env -a -e deps/d && grep -q final m${n}/1`, tree);
      await ask(agent, 'review', `true # ${(await tree.diff()).length}`, n % 3 ? { worktree: tree } : { isolation: 'worktree' });
      if (tests.exitCode) await ask(author.queue, 'fix', `echo final > m${n}/1`);
      return tree;
    }));
    const all = await merge(trees, { resolve: (c) => agent(step('resolve', 'echo both > b.txt'), { worktree: c.worktree, label: 'resolve' }) });
    return [all.conflicts, (await sh('test -e .env -a -e deps/d && grep -q final m9/1', all.worktree)).exitCode]";

#[derive(Debug, Default)]
struct Tally {
    kills: usize,
    /// The kills that left a worktree's step pending, or an answer stored but not yet journaled.
    kills_mid_step: usize,
    runs: usize,
    turns: usize,
    /// Turns that were sent again because they had no answer at a kill.
    continued: usize,
    /// Turns that were sent again though they had ended, at most `GRACE_MS` before a kill.
    answered_and_sent_again: usize,
}

fn world() -> World {
    repository(
        "for n in $(seq 0 9); do mkdir m$n; for file in $(seq 200); do echo $n $file > m$n/$file; done; done
        echo .env > .worktreeinclude; echo key > .env",
    )
}

/// The id of each branch's Git tree, by the worktree's label.
fn branches(world: &World) -> BTreeMap<String, String> {
    let listed = world.sh("git for-each-ref --format='%(refname) %(tree)' refs/heads");
    let entry = |line: &str| {
        let (name, tree) = line.split_once(' ').unwrap();
        (name.splitn(4, '-').last().unwrap().to_owned(), tree.to_owned())
    };
    let branches: BTreeMap<_, _> = listed.lines().map(entry).collect();
    assert_eq!(branches.len(), listed.lines().count(), "{listed}");
    branches
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

fn is_mid_step(world: &World) -> bool {
    let sql = "SELECT EXISTS (SELECT 1 FROM answers) OR EXISTS (SELECT 1 FROM worktrees WHERE record ->> 'pending' IS NOT NULL)";
    rusqlite::Connection::open(world.database())
        .unwrap()
        .query_one(sql, [], |row| row.get(0))
        .unwrap()
}

/// Counts the prompts that were sent again, by the agent's own log.
fn check_prompts(log: &[Value], kills: &[u64], tally: &mut Tally) {
    // For each label: when its prompt was last sent, and when that turn ended.
    let (mut turns, mut labels) = (HashMap::<String, (u64, Option<u64>)>::new(), HashMap::new());
    for message in log {
        let (params, at) = (&message["params"], message["at"].as_u64().unwrap());
        let session = params["sessionId"].to_string();
        if message["method"] == "ended" && params["reason"] == "end_turn" {
            turns.get_mut(&labels[&session]).unwrap().1 = Some(at);
        }
        if message["method"] != "session/prompt" {
            continue;
        }
        let mut lines = params["prompt"][0]["text"].as_str().unwrap().lines();
        let label =
            lines.find_map(|line| line.trim_start_matches("> ").strip_prefix("Task label: "));
        labels.extend(label.map(|label| (session.clone(), label.to_owned())));
        let label = &labels[&session];
        match turns.insert(label.clone(), (at, None)) {
            None => tally.turns += 1,
            Some((_, None)) => tally.continued += 1,
            Some((sent, Some(ended))) => {
                // An agent may read a prompt just after its sender was killed.
                let kill =
                    kills.iter().find(|kill| **kill + GRACE_MS >= sent).expect("a kill in between");
                assert!(
                    ended + GRACE_MS >= *kill,
                    "{label} had ended {} ms before a kill, and was sent again",
                    kill - ended
                );
                tally.answered_and_sent_again += 1;
            }
        }
    }
}

/// Kills and resumes one run until it completes, or until there have been enough kills.
fn torment(
    rng: &mut fastrand::Rng,
    (most_kills, longest): (usize, Duration),
    tally: &mut Tally,
) -> World {
    let (world, mut kills) = (world(), Vec::new());
    let mut run = world.start(&script(FLEET), &[]);
    wait_until("the run is on record", || world.cli(&["runs", "--json"]).json() != json!([]));
    let id = world.latest_run();
    while tally.kills < most_kills {
        std::thread::sleep(longest.mul_f64(rng.f64()));
        if run.has_ended() {
            break;
        }
        run.signal(Signal::KILL);
        kills.push(now_ms());
        run.finish();
        tally.kills += 1;
        tally.kills_mid_step += usize::from(is_mid_step(&world));
        // A run that was killed just after its end has nothing to resume, and says so.
        run = world.spawn(&["resume", &id, "--json"]);
    }
    let ran = run.finish();
    assert_eq!(world.on_latest("result", &["--json"]).json(), json!([[], 0]), "{}", ran.stderr);
    assert_eq!(world.status()["callCounts"]["failed"], 0, "{}", ran.stderr);
    check_prompts(&world.agent_log(), &kills, tally);
    tally.runs += 1;
    world
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn every_branch_ends_as_in_an_undisturbed_run_and_no_answered_turn_is_sent_again() {
    let most_kills =
        std::env::var("AGENTPRISM_TEST_KILLS").map_or(20, |kills| kills.parse().unwrap());
    let (calm, start) = (world(), Instant::now());
    assert_eq!(calm.run(&script(FLEET)).result(), json!([[], 0]));
    // Scale the time between kills to this machine, so that a run takes about ten kills.
    let (longest, expected) = (start.elapsed() / 4, branches(&calm));
    assert_eq!(expected.len(), 12, "{expected:?}");

    let (mut rng, mut tally) = (fastrand::Rng::with_seed(1), Tally::default());
    while tally.kills < most_kills {
        let world = torment(&mut rng, (most_kills, longest), &mut tally);
        assert_eq!(branches(&world), expected);
        for tree in super::listed(&world).as_array().unwrap() {
            assert_eq!(
                (&tree["state"], &tree["uncommitted"]),
                (&json!("kept"), &json!([])),
                "{tree}"
            );
            assert!(Path::new(tree["path"].as_str().unwrap()).join(".env").exists());
        }
        assert_eq!(world.sh("git status --short; git worktree list | wc -l").trim(), "12");
    }
    println!("{tally:?}");
    assert!(4 * tally.kills_mid_step >= tally.kills, "{tally:?}");
}
