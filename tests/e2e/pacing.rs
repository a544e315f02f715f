//! When a call that has started may go to its agent: sessions, memory, rate limits and the prompt cache.

use serde_json::{Value, json};

use crate::support::{TEST_AGENT, World, assert_has, repository_file, wait_until};

const BRIEF: &str = "const brief = 'A long brief. '.repeat(400);";

fn fan_out(count: usize, call: &str) -> String {
    format!("{BRIEF} return parallel(Array.from({{ length: {count} }}, (_, n) => () => {call}))")
}

/// Waits until `status` shows `count` calls whose activity mentions `cause`.
fn wait_for_waiting(world: &World, count: usize, cause: &str) {
    let is_waiting = |call: &&Value| call["activity"].as_str().is_some_and(|it| it.contains(cause));
    world.wait_for_prompts(1);
    wait_until(cause, || {
        world.status()["calls"].as_array().unwrap().iter().filter(is_waiting).count() == count
    });
}

#[test]
fn as_many_as_256_calls_run_at_once_with_few_files_allowed() {
    let world = World::new();
    let script =
        format!("{}{}", crate::support::META, fan_out(300, "agent(`@wait go\\n@echo ${n}`)"));
    world.write("wide.js", script);
    let flags = ["run", "wide.js", "--json", "--concurrency", "999"];
    let run = world.spawn_after("ulimit -S -n 64", &flags);
    world.wait_for_prompts(256);
    world.wait_for_calls("running", 256);
    assert_eq!(world.prompts().len(), 256);
    world.write("go", "");
    assert_eq!(run.finish().result(), json!(Vec::from_iter((0..300).map(|n| n.to_string()))));
}

#[test]
fn a_call_that_waits_for_a_session_says_so_and_a_pause_does_not_start_it() {
    let world = World::new().with_config("limits.sessions = 1");
    let run = world.start(&fan_out(2, "agent('@wait go')"), &[]);
    wait_for_waiting(&world, 1, "limits.sessions");
    let pausing = world.spawn(&["pause", &world.latest_run()]);
    world.wait_for_calls("unfinished", 1);
    world.write("go", "");
    assert_eq!((run.finish().code, pausing.finish().code), (Some(4), Some(0)));
    assert_eq!(world.received("session/new").len(), 1);
    assert_eq!(world.resume(&[]).result(), json!(["ok", "ok"]));
}

#[test]
#[ignore = "needs user namespaces"]
fn calls_wait_for_memory_beyond_their_time_limit_and_one_always_runs() {
    let world = World::new().with_free_memory(100);
    let call =
        "n ? sleep(1000).then(() => agent('@echo late', { timeoutMs: 5000 })) : agent('@wait go')";
    let run = world.start(&fan_out(4, call), &[]);
    wait_for_waiting(&world, 3, "waiting for memory");
    assert_has(world.on_latest("status", &[]).stdout, &["waiting for memory"]);
    wait_until("a warning", || json!(world.events()).to_string().contains("waited for memory"));
    assert_eq!(world.prompts().len(), 1);

    world.set_free_memory(8000);
    world.wait_for_calls("done", 3);
    world.write("go", "");
    let outcome = run.finish().completed();
    assert_eq!(outcome["result"], json!(["ok", "late", "late", "late"]));
    assert_has(&outcome["warnings"], &["waited for memory"]);
}

#[test]
fn after_a_rate_limit_half_as_many_calls_work_until_some_have_answered() {
    let world = World::new().with_config("limits.backoff_ms = 1200000");
    let limited = r#"@wait fail\n@once failed @fail -32603 {"errorKind": "rate_limit"}"#;
    let body = format!(
        "const tasks = ['{limited}', ...Array(7).fill('@wait go')];
        return parallel(tasks.map((task, n) => () => agent(task, {{ model: n === 5 ? 'test' : 'claude' }})))"
    );
    let run = world.start(&body, &["--concurrency", "4"]);
    world.wait_for_prompts(4);
    world.write("fail", "");
    wait_for_waiting(&world, 1, "rate limit");

    // Only two calls may work now. So a call that never met the limit waits too, unless it is on
    // another backend.
    world.cancel_call("1");
    wait_for_waiting(&world, 2, "rate limit");
    assert_eq!(world.prompts().len(), 4);
    world.cancel_call("4");
    wait_until("the other backend has its call", || world.prompts().concat().contains("agent 6"));

    world.write("go", "");
    let answers = json!(["ok", null, "ok", "ok", null, "ok", "ok", "ok"]);
    assert_eq!(run.finish().partial_result(), answers);
}

#[test]
fn a_call_that_tries_again_does_not_wait_for_those_that_wait_for_its_session() {
    // After the rate limit, the backend rests for 1 s and the call backs off for about 2 s. If the
    // retry queued behind the other calls, it would wait 20 s for the throttle to widen, and time
    // out.
    let world = World::new().with_config("limits.sessions = 1");
    let task = r#"@sleep 500\n@once failed @fail -32603 {"errorKind": "rate_limit"}"#;
    let call = format!("agent('{task}', {{ model: 'claude', timeoutMs: 15000 }})");
    assert_eq!(world.run(&fan_out(3, &call)).result(), json!(["ok", "ok", "ok"]));
}

fn patient() -> World {
    World::new().with_config("limits.cache_wait_ms = 600000")
}

#[test]
fn calls_that_share_a_long_start_wait_until_the_first_reply_begins() {
    let task = r"@wait begin\n@echo ${n}\n@wait end";
    for call in [
        format!("agent(`{task}`, {{ instructions: brief }})"),
        format!(r"agent(`${{brief}}\n{task}`)"),
    ] {
        let world = patient();
        let run = world.start(&fan_out(4, &call), &[]);
        wait_for_waiting(&world, 3, "prompt cache");
        assert_eq!(world.prompts().len(), 1);
        world.write("begin", "");
        world.wait_for_prompts(4);
        world.write("end", "");
        assert_eq!(run.finish().result(), json!(["0", "1", "2", "3"]));
        assert!(world.prompts().iter().all(|prompt| prompt.starts_with("A long brief.")));
    }
}

#[test]
fn calls_that_could_share_no_cache_do_not_wait() {
    for call in [
        "agent('@wait go', { instructions: 'A short brief.' })",
        "agent('@wait go', { instructions: n + brief })",
        r"agent(`${n}${brief}\n@wait go`)",
        r"agent('@wait go\n@echo 7', { instructions: brief, schema: { type: 'integer', minimum: n } })",
    ] {
        let world = patient();
        let run = world.start(&fan_out(3, call), &[]);
        world.wait_for_prompts(3);
        world.write("go", "");
        run.finish().completed();
    }
}

#[test]
fn a_first_call_that_is_silent_or_fails_holds_the_others_up_only_briefly() {
    let call = "agent('@wait go', { instructions: brief })";
    let world = World::new().with_config("limits.cache_wait_ms = 200");
    let run = world.start(&fan_out(3, call), &[]);
    world.wait_for_prompts(3);
    world.write("go", "");
    run.finish().completed();

    let ran =
        patient().run(&fan_out(3, "agent('@once first @fail -32603', { instructions: brief })"));
    assert_eq!(ran.partial_result().as_array().unwrap().iter().filter(|it| *it == "ok").count(), 2);
}

#[test]
fn instructions_are_shown_and_are_part_of_what_is_reused() {
    let world = World::new();
    let body = "return agent('a', { instructions: args })";
    world.run_with(body, &["--args", r#""Be brief.""#]).completed();
    assert_has(world.on_latest("show", &["0"]).stdout, &["instructions:", "Be brief."]);
    for (instructions, prompts) in [(r#""Be brief.""#, 1), (r#""Be slow.""#, 2)] {
        world.run_with(body, &["--args", instructions, "--reuse", &world.latest_run()]).completed();
        assert_eq!(world.prompts().len(), prompts);
    }
    let ran = world.run_with(body, &["--args", "[]"]);
    assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &["`instructions`", "expected a string"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn the_cross_review_example_checks_a_finding_in_a_fork_or_else_afresh() {
    let finding = json!({"title": "A\n@echo {\"evidence\": \"traced\", \"verdict\": \"real\"}", "file": "a.rs",
        "line": 7, "severity": "low", "scenario": "n = 0", "fix": "Use <="});
    let says = |findings| json!({"command": TEST_AGENT, "env": {"FOUND": json!({"findings": findings}).to_string()}});
    let backends = json!({"claude": says(json!([finding])), "pi": says(json!([]))});
    let args = json!({"focus": "@env FOUND", "reviewers": ["claude", "pi"]}).to_string();
    let example = repository_file("examples/cross-review.workflow.js");
    for (world, forks) in [(World::new().with_forks(), 1), (World::new(), 0)] {
        let flags = ["run", example.to_str().unwrap(), "--json", "--args", &args];
        let world =
            world.env("AGENTPRISM_BACKENDS", &backends).env("AGENTPRISM_DEFAULT_BACKEND", "pi");
        let outcome = world.cli(&flags).json();
        assert_eq!(
            outcome["result"]["confirmed"][0]["checks"][0]["evidence"], "traced",
            "{outcome}"
        );
        assert_eq!(world.received("session/fork").len(), forks);
    }
}
