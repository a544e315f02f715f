//! Each case, and its floor: the same sessions and prompts, sent straight to the agent.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

use crate::meter::Sample;
use crate::support::{META, McpClient, TEST_AGENT, World};
use crate::worktrees::{in_plain_git, through_a_run, without_a_worktree};

const WIDE: usize = 16;
/// 1,000 strings of 20 KB that share nothing.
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

pub const ALL: [Case; 14] = [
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
    case("2,000 files, with a worktree", || through_a_run(2000), || in_plain_git(2000)),
    case("2,000 files, with no worktree", || without_a_worktree(2000), ONE_CALL),
    case("20,000 files, with a worktree", || through_a_run(20_000), || in_plain_git(20_000)),
    case("20,000 files, with no worktree", || without_a_worktree(20_000), ONE_CALL),
];

fn world() -> World {
    World::new().without("TEST_AGENT_LOG")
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

/// Its result is the number of answers, once `then` has run.
fn fan_out(count: usize, bytes: usize, width: usize, then: &str) -> Value {
    let jobs = format!(
        r"Array.from({{ length: {count} }}, (_, n) => () => agent(`${{n}}\n@bytes {bytes}`))"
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
    enum Awaited {
        Session(usize),
        Answer(Value),
        Close,
    }
    let (world, mut command) = (world(), Command::new(TEST_AGENT));
    command.env_clear().stdout(Stdio::piped());
    let (setup, start) = (json!({"cwd": world.project(), "mcpServers": []}), Instant::now());
    let mut agent = McpClient::spawn(&world, command);
    agent.request("initialize", json!({"protocolVersion": 1}));
    let (mut waiting, mut tasks) = (HashMap::new(), 0..count);
    loop {
        for task in tasks.by_ref().take(width - waiting.len()) {
            waiting.insert(agent.send("session/new", setup.clone()), Awaited::Session(task));
        }
        if waiting.is_empty() {
            return Sample::timed(start.elapsed());
        }
        let mut message = agent.next_message();
        assert!(message["error"].is_null(), "{message}");
        match message["id"].as_u64().and_then(|id| waiting.remove(&id)) {
            Some(Awaited::Session(task)) => {
                let session = message["result"]["sessionId"].take();
                let prompt = json!([{"type": "text", "text": format!("{task}\n@bytes {bytes}")}]);
                let id =
                    agent.send("session/prompt", json!({"sessionId": session, "prompt": prompt}));
                waiting.insert(id, Awaited::Answer(session));
            }
            Some(Awaited::Answer(session)) => {
                waiting.insert(
                    agent.send("session/close", json!({"sessionId": session})),
                    Awaited::Close,
                );
            }
            Some(Awaited::Close) | None => {}
        }
    }
}
