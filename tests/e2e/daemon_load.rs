//! One daemon under many clients and runs. `--nocapture` shows the figures.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::gauges::{open_files, resident_kib, settled_kib, threads};
use crate::support::{DaemonWorld, McpClient, wait_until};

const CLIENTS: usize = 50;
const RUNS_EACH: usize = 4;

fn wait_for_quiet(world: &DaemonWorld) {
    wait_until("the clients and their agents are gone", || {
        let daemon = world.daemon();
        daemon["sessions"] == 0 && daemon["activeRuns"] == 0 && world.living_agents() == 0
    });
    world.forget_prompts();
}

/// Has many clients start runs, and holds every run open until all have started.
fn round(world: &DaemonWorld, number: usize) {
    let (start, pid) = (Instant::now(), world.daemon()["pid"].take());
    let mut watcher = world.shim();
    let watched = watcher.run("return 0")["runId"].take();
    let mut slowest = Duration::ZERO;
    let mut ask_status = || {
        let asked = Instant::now();
        assert_eq!(
            watcher.view(json!({"action": "status", "runId": watched}))["status"],
            "completed"
        );
        slowest = slowest.max(asked.elapsed());
    };

    let mut clients: Vec<McpClient> =
        (0..CLIENTS).map(|n| world.shim_with("WHO", &n.to_string())).collect();
    let begin = |client: &mut McpClient| -> [u64; RUNS_EACH] {
        std::array::from_fn(|run| {
            client.begin_run(&format!(
                r"return [await agent('@wait go-{number}\n@env WHO'), await agent('@echo run {run}')]"
            ))
        })
    };
    let requests: Vec<_> = clients.iter_mut().map(begin).collect();
    let mut wait_for_runs = |count: usize| {
        wait_until(&format!("{count} runs are going"), || {
            ask_status();
            world.daemon()["activeRuns"] == count
        });
    };
    wait_for_runs(CLIENTS * RUNS_EACH);
    let (files, kib) = (open_files(&pid), resident_kib(&pid));
    world.write(&format!("go-{number}"), "");
    wait_for_runs(0);

    for (who, (client, requests)) in clients.iter_mut().zip(requests).enumerate() {
        for (run, request) in requests.into_iter().enumerate() {
            let outcome = client.outcome(request);
            assert_eq!(
                outcome["result"],
                json!([who.to_string(), format!("run {run}")]),
                "{outcome}"
            );
        }
    }
    println!(
        "round {number}: {:.1?}, slowest status {slowest:.0?}; with all running: {files} files, {kib} KiB",
        start.elapsed()
    );
}

#[test]
#[ignore = "a load test"]
fn fifty_clients_with_two_hundred_runs_finish_and_leave_nothing_behind() {
    let world = DaemonWorld::new();
    assert_eq!(world.shim().run("return agent('a')")["result"], "ok");
    wait_for_quiet(&world);
    let pid = world.daemon()["pid"].take();
    // The store opens up to three more readers, each with two files, and keeps them.
    let files = open_files(&pid) + 6;
    println!("before: {files} files, {} KiB", resident_kib(&pid));

    let most_threads = threads(&pid) + 4;
    let settle_after = |number| {
        round(&world, number);
        wait_for_quiet(&world);
        wait_until("its files are closed", || open_files(&pid) <= files);
        wait_until("its extra threads exit", || threads(&pid) <= most_threads);
        let kib = settled_kib(&pid);
        println!("after round {number}: {} files, {kib} KiB", open_files(&pid));
        kib
    };
    let [first, second, third] = [1, 2, 3].map(settle_after);
    // The allocator may keep more memory after one busy round, but a leak grows in every round.
    let has_levelled_off = third <= first + first / 10 || third <= second;
    assert!(has_levelled_off, "{first} KiB grew to {second} and then {third} KiB");
}
