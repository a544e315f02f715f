//! One daemon under mixed work that never lets up. `cargo xtask soak` runs it for 20 minutes.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::gauges::{children, open_files, resident_kib, threads};
use crate::support::{DaemonWorld, META, McpClient, PATIENCE, World, wait_until};

/// Each round adds an idle REPL session, up to `limits.sessions`. That growth must end in the first
/// half of the rounds, or it would look like a leak.
const LEAST_ROUNDS: usize = 20;
const NAMES: [&str; 5] = ["memory (KiB)", "open files", "child processes", "threads", "WAL (KiB)"];
/// How much each gauge in `NAMES` may grow beyond 10%. A short soak is still warming up, and SQLite
/// lets the WAL reach 4 MiB before it reuses the file.
const SLACK: [usize; 5] = [8 << 10, 8, 2, 8, 5 << 10];

const MIXED: &str = r"
    const schema = { type: 'object', properties: { n: { type: 'integer' } }, required: ['n'] };
    const found = await pipeline(Array.from({ length: 12 }, (_, n) => n),
        (n) => agent(`@tool Read\n@tool-done\n@bytes ${n * 2000 + 1}`),
        (text, n) => agent(`@echo ${JSON.stringify({ n })}`, { schema }));
    await sleep(10);
    return [found.length, await agent('@crash'), await checkpoint('Go?', { headless: 'pause' })];";

fn round(world: &DaemonWorld, resident: &mut McpClient, number: usize) {
    let mut host = world.shim();
    let paused = host.run(MIXED);
    let resume =
        json!({"action": "resume", "runId": paused["runId"], "checkpointReplies": {"25": true}});
    assert_eq!(resident.view(resume)["result"], json!([12, null, true]), "{paused}");
    assert_eq!(host.run("throw new Error('meant')")["status"], "failed");
    assert_eq!(host.run("await agent('a'); misspelt()")["status"], "rejected");

    let cell = format!(
        "var kept = await agent('test', '@bytes 50000'); var round = {number}; kept.length"
    );
    assert_eq!(resident.value(&cell), "50000");
    assert_eq!(host.value("await agent('test', '@crash').catch(() => round)"), number.to_string());

    // This host dies with a request open, and leaves a run that nobody follows.
    let left = host.run_in_background("await agent('@wait never')");
    host.begin(json!({"action": "status", "runId": left, "waitMs": 60_000}));
    kill_process(Pid::from_raw(host.pid() as i32).unwrap(), Signal::KILL).unwrap();
    assert_eq!(resident.view(json!({"action": "stop", "runId": left}))["status"], "aborted");
}

#[test]
#[ignore = "a load test"]
fn what_a_busy_daemon_holds_levels_off() {
    let minutes: u64 =
        std::env::var("AGENTPRISM_TEST_SOAK_MINUTES").map_or(0, |count| count.parse().unwrap());
    let world = World::new().env("AGENTPRISM_DAEMON_IDLE_TTL_MS", PATIENCE.as_millis());
    let world = world.with_config("limits.sessions = 8");
    let (world, start) =
        (DaemonWorld::of(world.lasting(Duration::from_secs(60 * minutes))), Instant::now());
    let mut resident = world.shim();
    // This run never ends, so the daemon is never idle and cannot hide a leak by freeing memory.
    let script = format!("{META}await agent('@wait never')");
    resident.view(json!({"action": "run", "script": script, "background": true}));
    let (pid, wal) = (world.daemon()["pid"].take(), world.database().with_extension("db-wal"));

    let mut samples = Vec::new();
    while samples.len() < LEAST_ROUNDS || start.elapsed() < Duration::from_secs(60 * minutes) {
        round(&world, &mut resident, samples.len());
        wait_until("the host is gone", || world.daemon()["sessions"] == 1);
        world.forget_prompts();
        let wal_kib = wal.metadata().unwrap().len() as usize >> 10;
        samples.push([
            resident_kib(&pid),
            open_files(&pid),
            children(&pid).len(),
            threads(&pid),
            wal_kib,
        ]);
    }

    println!(
        "{} rounds in {:.0?}. The most in each quarter of them:",
        samples.len(),
        start.elapsed()
    );
    let growth: Vec<_> = (0..NAMES.len())
        .filter_map(|gauge| {
            let most = |quarter: usize| {
                let part = &samples[quarter * samples.len() / 4..(quarter + 1) * samples.len() / 4];
                part.iter().map(|sample| sample[gauge]).max().unwrap()
            };
            println!("{:>16}: {:?}", NAMES[gauge], [0, 1, 2, 3].map(most));
            (most(3) > most(1) + most(1) / 10 + SLACK[gauge]).then_some(NAMES[gauge])
        })
        .collect();
    assert!(growth.is_empty(), "these still grew: {growth:?}");
}
