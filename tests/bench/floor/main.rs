//! `bench-floor AGENT CALLS BYTES WIDTH` sends a fan-out's sessions and prompts straight to the agent, and
//! prints the seconds that this took.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

enum Awaited {
    Handshake,
    Session(usize),
    Answer(Value),
    Close,
}

fn main() {
    let args: Vec<_> = std::env::args().collect();
    let [count, bytes, width] = [2, 3, 4].map(|place| args[place].parse::<usize>().unwrap());
    let (start, mut command) = (Instant::now(), Command::new(&args[1]));
    let mut agent =
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(agent.stdout.take().unwrap()).lines();
    let (mut input, mut id) = (agent.stdin.take().unwrap(), 0u64);
    let mut send = move |method: &str, params: Value| {
        id += 1;
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        input.write_all(format!("{request}\n").as_bytes()).map(|()| id).unwrap()
    };

    let handshake = send("initialize", json!({"protocolVersion": 1}));
    let (mut waiting, mut tasks) = (HashMap::from([(handshake, Awaited::Handshake)]), 0..count);
    while !waiting.is_empty() {
        let mut message: Value = lines.next().unwrap().unwrap().parse().unwrap();
        assert!(message["error"].is_null(), "{message}");
        match message["id"].as_u64().and_then(|id| waiting.remove(&id)) {
            Some(Awaited::Session(task)) => {
                let session = message["result"]["sessionId"].take();
                let prompt =
                    json!([{"type": "text", "text": format!("@echo {task}\n@bytes {bytes}")}]);
                let id = send("session/prompt", json!({"sessionId": session, "prompt": prompt}));
                waiting.insert(id, Awaited::Answer(session));
            }
            Some(Awaited::Answer(session)) => {
                waiting
                    .insert(send("session/close", json!({"sessionId": session})), Awaited::Close);
            }
            Some(Awaited::Handshake | Awaited::Close) => {
                for task in tasks.by_ref().take(width - waiting.len()) {
                    let id = send("session/new", json!({"cwd": "/", "mcpServers": []}));
                    waiting.insert(id, Awaited::Session(task));
                }
            }
            None => {}
        }
    }
    println!("{}", start.elapsed().as_secs_f64());
    drop(send);
    agent.wait().unwrap();
}
