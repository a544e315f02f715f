//! What a cluster costs, with everything on this machine. It needs `temporal` on `PATH`.

use std::time::{Duration, Instant};

use crate::meter::cpu_time;
use crate::support::gauges::{field, resident_kib};
use crate::support::{Cluster, Worker, wait_until};

const SLOTS: usize = 4;
const TURN_SECONDS: f64 = 2.0;
const IN_FLIGHT: usize = 1000;

fn workers(cluster: &Cluster, count: usize, slots: usize) -> Vec<Worker> {
    let start = |number| {
        Worker::start(&format!("w{number}"), cluster.machine(), &["--slots", &slots.to_string()])
    };
    (0..count).map(start).collect()
}

fn fan_out(calls: usize, prompt: &str) -> String {
    format!("await parallel(Array.from({{ length: {calls} }}, () => () => agent({prompt:?})))")
}

fn now_ms() -> u64 {
    agentprism_core::time::Timestamp::now().0
}

/// The time that a remote run's whole command takes, from its start to its exit.
fn seconds(cluster: &Cluster, body: &str, concurrency: usize) -> f64 {
    let start = Instant::now();
    cluster.start_remote(body, &["--concurrency", &concurrency.to_string()]).finish().completed();
    start.elapsed().as_secs_f64()
}

fn throughput() {
    println!(
        "| Workers | Calls | Calls a second | Of the most that the slots allow |\n|--:|--:|--:|--:|"
    );
    for count in [1, 2, 4] {
        let cluster = Cluster::new();
        let (_workers, slots) = (workers(&cluster, count, SLOTS), count * SLOTS);
        let calls = 15 * slots;
        let rate = calls as f64 / seconds(&cluster, &fan_out(calls, "@sleep 2000"), 2 * slots);
        println!(
            "| {count} | {calls} | {rate:.2} | {:.0}% |",
            100.0 * rate * TURN_SECONDS / slots as f64
        );
    }
}

fn one_at_a_time() {
    let cluster = Cluster::new();
    let _worker = workers(&cluster, 1, SLOTS);
    for (what, prompt) in
        [("reads", "@sleep 2000"), ("edits", "@sh date +%N >> a.txt\n@sleep 2000")]
    {
        let time = |calls| {
            seconds(
                &cluster,
                &format!("for (let n = 0; n < {calls}; n++) await agent({prompt:?})"),
                1,
            )
        };
        time(1);
        println!(
            "Added to each call that {what}: {:.0} ms",
            ((time(21) - time(1)) / 20.0 - TURN_SECONDS) * 1e3
        );
    }
    let stop = || {
        cluster.forget_prompts();
        let run = cluster.start_remote("await agent('@wait never')", &[]);
        cluster.wait_for_prompts(1);
        std::thread::sleep(Duration::from_millis(1000 + fastrand::u64(..1000)));
        let asked_at = now_ms();
        cluster.cli(&["stop", "last"]);
        run.finish();
        cluster.received("session/cancel")[0]["at"].as_u64().unwrap() - asked_at
    };
    let mut times = Vec::from_iter((0..11).map(|_| stop()));
    times.sort();
    println!(
        "From `agentprism stop` to the agent: {} ms, and {} ms at worst, in {} stops",
        times[5],
        times[10],
        times.len()
    );
}

/// `running` of the calls are on workers, and the others wait in Temporal's queue.
fn in_flight(running: usize) {
    let cluster = Cluster::new();
    let workers = workers(&cluster, 4, running / 4);
    let run = cluster
        .start_remote(&fan_out(IN_FLIGHT, "@hang"), &["--concurrency", &IN_FLIGHT.to_string()]);
    for tenth in 1..=10 {
        cluster.wait_for_prompts(running * tenth / 10);
    }
    wait_until("all are in flight", || cluster.status()["callCounts"]["running"] == IN_FLIGHT);
    std::thread::sleep(Duration::from_secs(10));
    let (parts, span) = (
        [Some(&run), cluster.server.as_ref(), workers[0].process.as_ref()]
            .map(|it| it.unwrap().pid()),
        Duration::from_secs(20),
    );
    let before = parts.map(cpu_time);
    std::thread::sleep(span);
    let load = |part: usize| {
        100.0 * (cpu_time(parts[part]) - before[part]).as_secs_f64() / span.as_secs_f64()
    };
    let megabytes = |kib: usize| kib as f64 * 1024.0 / 1e6;
    println!(
        "| {running} | {:.0} | {:.0} | {:.1}% | {:.1}% | {:.1}% | {} |",
        megabytes(resident_kib(run.pid())),
        megabytes(field(run.pid(), "status", "VmHWM:")),
        load(0),
        load(1),
        load(2),
        cluster.prompts().len() - running
    );
}

pub fn measure() {
    throughput();
    one_at_a_time();
    println!(
        "| Of {IN_FLIGHT} in flight, running | Owner's memory, MB | Its peak | Owner's processor | Server's | One worker's | Begun again |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|");
    // Temporal's development server cannot keep up with many more running calls on two cores.
    for running in [16, 200] {
        in_flight(running);
    }
}
