//! A run's events: typed, redacted, and with no gaps.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{World, assert_has};

fn types(events: &[Value]) -> Vec<&str> {
    let types = events.iter().map(|line| line["event"]["type"].as_str().unwrap());
    types
        .filter(|kind| {
            !["agentProgress", "agentTranscript", "tokenUsage", "warning"].contains(kind)
        })
        .collect()
}

#[test]
fn one_stream_runs_through_a_kill_and_a_resume_and_repeats_nothing() {
    let world = World::new();
    let run =
        world.start(r"phase('One'); log('hello'); await agent('a'); return agent('@wait go')", &[]);
    world.wait_for_prompts(2);
    run.signal(Signal::KILL);
    run.finish();
    world.write("go", "");
    world.resume(&[]).completed();

    let events = world.events();
    let expected = [
        "audit",
        "phase",
        "log",
        "callQueued",
        "agentStart",
        "agentEnd",
        "callRecord",
        "callQueued",
        "agentStart",
        "paused",
        "resumed",
        "audit",
        "agentStart",
        "agentEnd",
        "callRecord",
        "complete",
    ];
    assert_eq!(types(&events), expected);
    let (id, stream) = (world.latest_run(), events[0]["streamId"].as_str().unwrap());
    assert_eq!(stream.len(), 32);
    for (line, seq) in events.iter().zip(1..) {
        assert_eq!(
            json!([
                line["version"],
                line["seq"],
                line["streamId"],
                line["runId"],
                line["event"]["scope"]
            ]),
            json!([1, seq, stream, id, id])
        );
    }
    let entry = events.iter().find(|line| line["event"]["type"] == "agentTranscript").unwrap();
    let start = entry["event"]["executionStartSeq"].as_u64().unwrap() as usize;
    assert_eq!(
        (&entry["event"]["entry"]["text"], &events[start - 1]["event"]["type"]),
        (&json!("ok"), &json!("agentStart"))
    );
}

#[test]
fn a_cursor_reads_on_and_a_wrong_one_fails() {
    let world = World::new();
    world.run("for (let n = 1; n <= 2499; n++) log(n)").completed();
    let all = world.events();
    assert_eq!(all.len(), 2501);
    let rest = world.on_latest(
        "events",
        &["--after", "2499", "--stream-id", all[0]["streamId"].as_str().unwrap()],
    );
    assert_eq!(rest.stdout, format!("{}\n{}\n", all[2499], all[2500]));
    assert_has(world.on_latest("events", &["--after", "2502"]).usage_error(), &["CURSOR_AHEAD"]);
    assert_has(
        world.on_latest("events", &["--stream-id", "other"]).usage_error(),
        &["STREAM_MISMATCH"],
    );
    world.sql("DELETE FROM events WHERE seq = 7");
    assert_has(world.on_latest("events", &[]).stderr, &["event 7 is missing"]);
}

#[test]
fn follow_ends_with_the_run() {
    let world = World::new();
    let run = world.start("await agent('@wait go'); throw new Error('late')", &[]);
    world.wait_for_prompts(1);
    let follower = world.spawn(&["events", &world.latest_run(), "--follow"]);
    world.write("go", "");
    run.finish().failure("SCRIPT_ERROR");
    let followed: Vec<Value> =
        follower.finish().stdout.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!((&followed, types(&followed).last()), (&world.events(), Some(&"error")));
}

#[test]
fn events_hide_credentials_and_keep_hashes_and_versions() {
    let world = World::new();
    let harmless = "commit 3f786850e387550fdab836ed7e6dc881de23001b of version 1.95.0";
    let body = format!(
        r"const secret = 'ghp_' + 'a1B2'.repeat(9);
        log(`{harmless} ${{secret}}`); log('x '.repeat(9000)); phase(secret);
        await agent(`@fail -32603 ${{JSON.stringify(secret)}}`);
        await checkpoint(secret, {{ kind: 'input', default: secret }});
        return agent(`@tool curl ${{secret}}\n@echo ${{secret}}`, {{ label: secret }})"
    );
    assert_has(world.run(&body).partial_result(), &["ghp_a1B2"]);
    let events = world.events();
    let text = json!(events).to_string();
    assert!(!text.contains("a1B2"), "{text}");
    assert_eq!(events[1]["event"]["message"], format!("{harmless} [REDACTED]"));
    assert_eq!(events[1]["projection"], json!({"redacted": true, "truncated": false}));
    assert_eq!(events[2]["projection"], json!({"redacted": false, "truncated": true}));
}
