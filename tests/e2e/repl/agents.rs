//! Handles: their sessions, queues, steering and cancelling.

use serde_json::{Value, json};

use crate::support::{McpClient, World, assert_has, wait_until};
use crate::worktrees;

fn states(server: &mut McpClient) -> Value {
    server.json("agents().map((row) => `${row.callId} ${row.state}`)")
}

#[test]
fn both_forms_of_agent_reach_their_backend_with_their_options() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let state = server.json("JSON.parse(await agent('test/large', '@state', { mode: 'plan' }))");
    assert_eq!(
        (&state["options"], &state["cwd"]),
        (&json!({"model": "large", "mode": "plan"}), &json!(world.project()))
    );
    server.value("const h = agent('@echo {\"n\": 1}', { model: 'test/small', schema: { type: 'object', required: ['n'] } })");
    assert_eq!(server.value("[await h, await h.queue('@echo {\"n\": 2}')]"), "[{n: 1}, {n: 2}]");

    for (call, parts) in [
        ("agent('nobody', 'x')", &["no backend \"nobody\"", "codex"][..]),
        ("agent('test', 'x', { retries: 1 })", &["no option `retries`", "configOptions"]),
        ("agent('test', 'x', { configOptions: { model: 'small' } })", &["cannot set the model"]),
        ("agent('test', ' ')", &["blank"]),
        ("agent(5)", &["takes (spec, task, options)"]),
        ("h.queue(5)", &["queue() takes a string"]),
        ("h.steer('x', { schema: {} })", &["`schema`", "promptMeta"]),
    ] {
        let error = server.rejection(call);
        assert_eq!(
            (&error["code"], &error["recoverable"]),
            (&json!("SCRIPT_VALIDATION_ERROR"), &json!(false)),
            "{call}"
        );
        assert_has(error["message"].as_str().unwrap(), parts);
    }
    assert_eq!(world.prompts().len(), 3);
}

#[test]
fn queued_turns_share_the_session_in_order_and_a_failure_does_not_stop_them() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.value("const h = agent('@wait go'), a = h.queue('@silent'), b = h.queue('@echo b'), c = h.queue('@echo c', { promptMeta: { k: 1 } })");
    world.wait_for_prompts(1);
    assert_eq!(states(&mut server), json!(["c1 running", "c2 queued", "c3 queued", "c4 queued"]));
    assert_eq!(
        server.value("[agents()[0].queuedTurns, await b.cancel(), await b.cancel()]"),
        "[3, 'cancelled', 'idle']"
    );
    world.write("go", "");
    assert_eq!(server.value("await c"), "c");
    assert_has(server.thrown("await a"), &["(call c2 on backend test)", "AGENT_EMPTY_OUTPUT"]);
    assert_eq!(server.rejection("b")["code"], "AGENT_CANCELLED");
    assert_eq!(world.prompts(), ["@wait go", "@silent", "@echo c"]);
    assert_eq!(world.received("session/prompt")[2]["params"]["_meta"]["k"], 1);
    assert_eq!((world.received("session/new").len(), states(&mut server)), (1, json!(["c1 idle"])));
}

#[test]
fn steering_joins_only_a_turn_that_is_running() {
    for (supported, outcome, answer) in
        [(true, "injected", "turn left"), (false, "unsupported", "turn ")]
    {
        let world = World::new().offering(json!({"_meta": {"steering": {"supported": supported}}}));
        let mut server = McpClient::connect(&world);
        server.value("const h = agent('@wait go\\n@echo  ')");
        world.wait_for_prompts(1);
        assert_eq!(
            server.json("[await h.steer('left'), agents()[0].supportsSteering]"),
            json!([outcome, supported])
        );
        world.write("go", "");
        assert_eq!(server.value("`turn ${await h.catch(() => '')}`"), answer);
        assert_eq!(server.value("await h.steer('late')"), "idle");
        assert_eq!(world.received("_session/steering").len(), usize::from(supported));
    }
}

#[test]
fn a_cancel_ends_one_turn_and_keeps_the_session() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.value("const h = agent('@wait never'), second = h.queue('@wait never'), third = h.queue('@echo third')");
    world.wait_for_prompts(1);
    assert_eq!(server.value("await h.cancel()"), "cancelled");
    let error = server.rejection("h");
    assert_eq!((&error["code"], &error["recoverable"]), (&json!("AGENT_CANCELLED"), &json!(true)));
    world.wait_for_prompts(2);
    assert_eq!(server.interrupt(Some("c2")), "cancelled");
    assert_eq!(server.value("await third"), "third");
    assert_eq!([server.interrupt(Some("c1")), server.interrupt(Some("c99"))], ["idle", "none"]);
    assert_eq!(world.received("session/new").len(), 1);
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_lost_session_rejects_its_queue_and_is_never_replaced_by_a_blank_one() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let reason =
        |server: &mut McpClient, code: &str| server.rejection(code)["details"]["reason"].take();
    assert_eq!(reason(&mut server, "agent('@crash').queue('@echo no')"), "session_ended");
    assert_eq!(
        reason(&mut server, "agent('test/none', 'x').queue('@echo no')"),
        "session_open_failed"
    );
    server.value("const deaf = agent('@hang')");
    world.wait_for_prompts(2);
    server.value("await deaf.cancel()");
    assert_eq!(reason(&mut server, "deaf.queue('@echo no')"), "cancellation_not_honored");
    server
        .value("const early = agent('@echo no'), after = early.queue('@echo no'); early.cancel()");
    assert_eq!(reason(&mut server, "after"), "founding_turn_cancelled_before_session");
    assert_eq!(world.prompts(), ["@crash", "@hang"]);
}

#[test]
fn six_turns_run_at_once_and_a_session_that_was_closed_opens_again() {
    let world = World::new().with_agent_state();
    let mut server = McpClient::connect(&world);
    server
        .value("const all = Array.from({ length: 12 }, (_, n) => agent(`@wait go\\n@echo ${n}`))");
    world.wait_for_prompts(6);
    assert_eq!(server.value("agents().map((row) => row.state[0]).join('')"), "rrrrrrqqqqqq");
    world.write("go", "");
    server.value("await Promise.all(all)");
    wait_until("no agent is left", || world.living_agents() == 0);
    let turns = server.json("(await Promise.all(all.map((h) => h.queue('@state')))).map((state) => JSON.parse(state).prompts.length)");
    assert_eq!((turns, world.received("session/new").len()), (json!(vec![2; 12]), 12));
}

#[test]
fn a_request_for_permission_is_shown_and_answered_from_code() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let reply = server.eval("const h = agent('@permission'); await h");
    assert_has(&reply["output"], &["permission c1.1: Delete the build folder", "build"]);
    assert_eq!(
        server.value("[await permit('c1.1', true), await permit('c1.1', true), await h]"),
        "[true, false, 'yes']"
    );
    server.eval("const again = h.queue('once more'); await again");
    assert_eq!(server.rejection("permit('c4.2', 'no')")["code"], "SCRIPT_VALIDATION_ERROR");
    assert_eq!(server.value("await permit('c4.2', false); await again"), "no");
}

#[test]
#[ignore = "needs a system that can confine"]
fn the_policy_holds_in_a_workspace() {
    let world = World::new().with_policy("profile = 'strict'\nbackends = ['test']\nmax_agents = 3");
    let mut server = McpClient::connect(&world);
    assert_eq!(server.value("await agent('@permission')"), "no");
    for (call, code) in [
        ("agent('codex', 'x')", "POLICY_DENIED"),
        ("agent('x', { cwd: '/' })", "POLICY_DENIED"),
        ("agent('x')", "AGENT_LIMIT_EXCEEDED"),
    ] {
        assert_eq!(server.rejection(call)["code"], code, "{call}");
    }

    let world = World::new().with_policy("max_tokens = 5");
    let mut server = McpClient::connect(&world);
    server.value("const h = agent('a'); await h");
    assert_eq!(server.rejection("h.queue('b')")["code"], "BUDGET_EXCEEDED");
}

#[test]
fn each_turn_in_a_worktree_adds_to_its_branch() {
    let (world, repository) = worktrees::project();
    let mut server = McpClient::connect(&world);
    let reply = server.eval("const h = agent('test', '@write one.txt', { isolation: 'worktree' }); await h; await h.queue('@write two.txt')");
    server.value("await agent('@echo no edit', { isolation: 'worktree' }); reset()");
    let trees = worktrees::listed(&world);
    assert_eq!(trees.as_array().unwrap().len(), 1, "{trees}");
    assert_has(&reply["output"], &["c1 changed 2 files", trees[0]["branch"].as_str().unwrap()]);
    for name in ["one.txt", "two.txt"] {
        assert!(
            worktrees::file_on(&repository, &trees[0], name).is_some()
                && !world.project().join(name).exists()
        );
    }
    assert_has(
        world.cli(&["worktrees", "diff", trees[0]["id"].as_str().unwrap()]).stdout,
        &["two.txt"],
    );
}
