//! Agents that hang: `stallMs`, `timeoutMs`, and the way from a cancel to a kill.

use serde_json::json;

use crate::support::{McpClient, World, assert_has, wait_until};

#[test]
fn status_shows_how_long_an_agent_has_been_silent() {
    let world = World::new();
    let _run = world.start(r"await agent('@echo the answer\n@hang')", &[]);
    world.wait_for_calls("running", 1);
    wait_until("it is idle", || world.status()["calls"][0]["idleMs"].as_u64() >= Some(2000));
    assert_has(world.on_latest("status", &[]).stdout, &["running, idle", "the answer"]);
}

#[test]
fn the_queue_of_a_fan_out_does_not_hide_its_running_calls() {
    let world = World::new();
    let body = r"log('begun'); await parallel(Array.from({ length: 100 }, () => () => agent('@echo stuck\n@hang')))";
    let _run = world.start(body, &["--concurrency", "2"]);
    wait_until("both are shown", || {
        world.prompts().len() == 2 && world.status()["calls"][1]["activity"] == "stuck"
    });
    assert_eq!(world.status()["calls"][2]["index"], 82);
    let status = json!({"action": "status", "runId": world.latest_run()});
    let reply = McpClient::connect(&world).workflow(status);
    assert_has(&reply["content"][0]["text"], &["- call 1 (", "idle for", "stuck", "Log: begun"]);
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_stalled_agent_is_cancelled_then_killed_and_its_text_is_kept() {
    let world = World::new();
    let body = r"return [await agent('@echo the answer\n@hang', { stallMs: 1000 }), await agent('@wait go')]";
    let run = world.start(body, &["--concurrency", "1"]);
    world.wait_for_prompts(2);
    wait_until("the first process is gone", || world.living_agents() == 1);
    world.write("go", "");
    let outcome = run.finish().with_failures();
    assert_eq!((&outcome["result"], world.agent_pids().len()), (&json!([null, "ok"]), 2));
    let failed = &outcome["failedCalls"][0];
    assert_eq!(
        (&failed["code"], &failed["output"]),
        (&json!("AGENT_TIMEOUT"), &json!("the answer"))
    );
    let mut methods: Vec<_> = world.agent_log().iter().map(|m| m["method"].to_string()).collect();
    methods.dedup();
    assert_has(methods.concat(), &[r#""session/prompt""session/cancel""session/close""#]);
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn the_others_on_a_quarantined_process_finish_there() {
    let world = World::new();
    let body = r"const other = agent('@write began\n@wait go\n@echo finished');
        await agent('@wait began'); await agent('@hang', { stallMs: 100 }); await agent('@write go'); return other";
    assert_eq!(world.run(body).partial_result(), "finished");
    assert_eq!((world.prompts().len(), world.agent_pids().len()), (4, 2));
}

#[test]
fn an_agent_that_obeys_the_cancel_keeps_its_process_and_may_be_retried() {
    let world = World::new();
    let body = "await agent('start'); return agent('@once first @wait never', { timeoutMs: 2000, retries: 1 })";
    let outcome = world.run(body).completed();
    assert_eq!((&outcome["result"], world.agent_pids().len()), (&json!("ok"), 1));
    assert_has(&outcome["warnings"], &["took more than 2s (timeoutMs)"]);
    assert_eq!(outcome["tokenUsage"]["total"], 45);
}

#[test]
fn the_stall_clock_stops_for_tool_calls_and_permission_waits() {
    let world = World::new();
    let body = r"return parallel(['@tool Build\n@sleep 3000\n@tool-done', '@permission', '@tool Build\n@tool-done\n@wait never']
        .map((task) => () => agent(task, { stallMs: 1500 })))";
    let run = world.start(body, &["--permissions", "ask"]);
    world.wait_for_calls("done", 1);
    assert_eq!(world.on_latest("answer", &["allow"]).code, Some(0));
    assert_eq!(run.finish().partial_result(), json!(["ok", "yes", null]));
}
