//! Each case, and its floor: the same sessions and prompts, sent straight to the agent.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::meter::Sample;
use crate::support::{META, McpClient, World};
use crate::worktrees::{in_plain_git, through_a_run, without_a_worktree};

const WIDE: usize = 16;
/// A REPL cell that makes 1,000 random strings of 20 KB each.
const LARGE_STATE: &str = "var large = Array.from({ length: 1000 }, () => Array.from({ length: 2000 }, () => Math.random().toFixed(8)).join('')); 0";

pub struct Case {
    pub name: &'static str,
    pub measure: fn() -> Sample,
    pub floor: fn() -> Sample,
}

const fn case(name: &'static str, measure: fn() -> Sample, floor: fn() -> Sample) -> Case {
    Case { name, measure, floor }
}

const ONE_CALL: fn() -> Sample = || floor(1, 8, 1);

pub const ALL: [Case; 16] = [
    case("Start, and list the tools", startup, ONE_CALL),
    case("The first run ever, which compiles the components", first_ever, ONE_CALL),
    case("1,000 calls in parallel", || calls(1000, 8, WIDE), || floor(1000, 8, WIDE)),
    case(
        "1,000 calls with answers of 20 KB",
        || calls(1000, 20_000, WIDE),
        || floor(1000, 20_000, WIDE),
    ),
    case("10,000 calls in parallel", || calls(10_000, 8, WIDE), || floor(10_000, 8, WIDE)),
    case("200 calls, one after another", || calls(200, 8, 1), || floor(200, 8, 1)),
    case("Resume a run of 1,000 calls, with one left", resume, || floor(1000, 8, WIDE)),
    case("A REPL's first cell", || cells(None, 1), ONE_CALL),
    case("Each later small cell", || cells(Some("0"), 30), ONE_CALL),
    case("Each small cell, with 20 MB in variables", || cells(Some(LARGE_STATE), 10), ONE_CALL),
    case("Each small cell, with 200 names", || cells(Some(&names(200)), 30), ONE_CALL),
    case("Each small cell, with 2,000 names", || cells(Some(&names(2000)), 30), ONE_CALL),
    case("2,000 files, with a worktree", || through_a_run(2000), || in_plain_git(2000)),
    case("2,000 files, with no worktree", || without_a_worktree(2000), ONE_CALL),
    case("20,000 files, with a worktree", || through_a_run(20_000), || in_plain_git(20_000)),
    case("20,000 files, with no worktree", || without_a_worktree(20_000), ONE_CALL),
];

/// The path of a program that `cargo xtask bench` builds for release beside the binary: the test
/// agent or `bench-floor`.
fn beside_the_binary(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("AGENTPRISM_TEST_BINARY").expect("run `cargo xtask bench`"))
        .with_file_name(name)
}

pub fn world() -> World {
    let backends = json!({"test": {"command": beside_the_binary("bench-agent")}});
    World::new().without("TEST_AGENT_LOG").env("AGENTPRISM_BACKENDS", backends)
}

fn startup() -> Sample {
    let (world, start) = (world(), Instant::now());
    let mut client = McpClient::connect(&world);
    assert!(client.request("tools/list", json!({}))["result"]["tools"].is_array());
    Sample::since(start, client.pid())
}

fn first_ever() -> Sample {
    let (world, start) = (world().without("XDG_CACHE_HOME"), Instant::now());
    let mut client = McpClient::connect(&world);
    assert_eq!(client.run("return agent('a')")["result"], "ok");
    Sample::since(start, client.pid())
}

/// The `workflow` tool's arguments for a script that makes `count` calls, `width` at a time. The
/// script then runs the code `then`, and returns the number of answers.
fn fan_out(count: usize, bytes: usize, width: usize, then: &str) -> Value {
    let jobs = format!(
        r"Array.from({{ length: {count} }}, (_, n) => () => agent(`@echo ${{n}}\n@bytes {bytes}`))"
    );
    let answers = match width {
        1 => format!("const answers = []; for (const job of {jobs}) answers.push(await job());"),
        _ => format!("const answers = await parallel({jobs});"),
    };
    let script = format!("{META}{answers} {then}; return answers.filter(Boolean).length");
    json!({"action": "run", "script": script, "concurrency": width, "maxAgents": count + 1})
}

fn calls(count: usize, bytes: usize, width: usize) -> Sample {
    let (world, request) = (world(), fan_out(count, bytes, width, ""));
    let mut client = McpClient::connect(&world);
    Sample::of(client.pid(), 1, || assert_eq!(client.view(request.clone())["result"], count))
}

fn resume() -> Sample {
    let world = world();
    let mut client = McpClient::connect(&world);
    let paused = client.view(fan_out(999, 8, WIDE, "await agent('@once asked @fail -32000')"));
    assert_eq!(paused["status"], "paused");
    let request = json!({"action": "resume", "runId": paused["runId"]});
    Sample::of(client.pid(), 1, || assert_eq!(client.view(request.clone())["result"], 999))
}

fn names(count: usize) -> String {
    (0..count).map(|n| format!("let name{n} = {{ n: {n} }};")).collect::<String>() + "0"
}

fn cells(setup: Option<&str>, count: u32) -> Sample {
    let world = world();
    let (mut client, mut number) = (McpClient::connect(&world), 0);
    setup.map(|code| client.value(code));
    Sample::of(client.pid(), count, || {
        number += 1;
        assert_eq!(client.value(&format!("globalThis.number = {number}")), number.to_string());
    })
}

fn floor(count: usize, bytes: usize, width: usize) -> Sample {
    let mut floor = Command::new(beside_the_binary("bench-floor"));
    floor.arg(beside_the_binary("bench-agent")).args([count, bytes, width].map(|n| n.to_string()));
    let seconds = String::from_utf8(floor.output().unwrap().stdout).unwrap();
    Sample::timed(Duration::from_secs_f64(seconds.trim().parse().unwrap()))
}
