//! Code that runs away is undone, and takes nothing else with it.

use serde_json::json;

use crate::support::{McpClient, World, assert_has, repository_file, wait_until};

const CPU: &str = "AGENTPRISM_REPL_EVAL_TIMEOUT_MS";

fn check_runaways(world: World, kind: &str) {
    let fixture =
        std::fs::read_to_string(repository_file("tests/fixtures/runaway-scripts.txt")).unwrap();
    let cases: Vec<_> = fixture.lines().filter(|line| line.starts_with(kind)).collect();
    assert!(cases.len() >= 5);
    let mut server = McpClient::connect(&world);
    server.value("let count = 0; const next = () => ++count");
    for (index, (name, source)) in
        cases.iter().map(|line| line.split_once(" :: ").unwrap()).enumerate()
    {
        server.value(&format!("const pending = agent('@wait {name}\\n@echo {name}')"));
        let reply = server.eval(source);
        // Two cases succeed. `stack-js` catches its own stack overflow, and QuickJS walks the
        // proxies of `stack-proxy-isarray` without recursion.
        assert_eq!(
            reply["result"].is_string(),
            ["stack-js", "stack-proxy-isarray"].contains(&name),
            "{name}: {reply}"
        );
        world.write(name, "");
        assert_eq!(server.json("[next(), await pending]"), json!([index + 1, name]));
    }
    assert_eq!(world.prompts().len(), cases.len());
}

#[test]
#[ignore = "a load test"]
fn endless_computing_is_undone() {
    check_runaways(World::new().env(CPU, 500), "cpu-");
}

#[test]
#[ignore = "a load test"]
fn a_memory_bomb_is_undone() {
    check_runaways(World::new(), "mem-");
}

#[test]
#[ignore = "a load test"]
fn endless_recursion_is_survived() {
    check_runaways(World::new(), "stack-");
}

#[test]
fn a_cell_that_is_undone_makes_no_call() {
    let world = World::new().env(CPU, 500);
    let mut server = McpClient::connect(&world);
    server.value("let n = 1");
    assert_has(
        server.thrown("n = 2; agent('no');\nwhile (true) n++"),
        &["computed for more than 500ms", "<repl>:2", "undone"],
    );
    assert_eq!(server.value("[n, await agent('@echo yes')]"), "[1, 'yes']");
    assert_eq!(world.prompts(), ["@echo yes"]);
}

#[test]
fn too_many_open_calls_are_refused_whole() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    assert_has(
        server.thrown("for (let n = 0; n <= 10000; n++) agent('no')"),
        &["10000 open calls"],
    );
    assert_eq!((server.value("agents()"), world.agent_pids().len()), ("[]".to_owned(), 0));
}

#[test]
fn an_outcome_whose_delivery_ran_away_is_not_delivered_again_and_can_be_read() {
    let world = World::new().env(CPU, 500);
    let mut server = McpClient::connect(&world);
    let output =
        server.thrown("const h = agent('@echo paid for'); await h; agent('no'); while (true) {}");
    assert_has(output, &["the code that c1 woke computed", "recall(\"c1\")"]);
    assert_has(server.thrown("await sleep(1); while (true) {}"), &["will not run again"]);
    // A workspace forgets its output only after sending it. Evaluate one more cell, so that the
    // next server has no old output to send.
    server.eval("");
    drop(server);

    let mut server = McpClient::connect(&world);
    assert_eq!(
        server.eval("[await recall('c1'), await h]"),
        json!({"output": "", "result": "['paid for', 'paid for']"})
    );
    assert_eq!(server.rejection("recall('c77')")["code"], "SCRIPT_VALIDATION_ERROR");
    assert_eq!(world.prompts().len(), 1);
}

#[test]
fn an_interrupt_ends_a_busy_or_a_suspended_cell_and_leaves_its_calls() {
    let world = World::new().env(CPU, 3_600_000);
    let mut server = McpClient::connect(&world);
    assert_eq!(server.interrupt(None), "refused-idle");
    server.suspend("let n = 1; const h = agent('@wait go'); try { await h } finally { n = 2 }");
    assert_eq!(server.interrupt(None), "targeted");

    for code in [
        "n = 3; while (true) {}",
        "while (true) await sleep(0)",
        "while (true) await recall('c1').catch(() => {})",
    ] {
        let busy = server.begin_eval(code);
        wait_until("the interrupt finds it", || server.interrupt(None) == "targeted");
        assert_has(&server.outcome(busy)["output"], &["was interrupted"]);
    }
    let reply = server.repl(json!({"action": "eval", "code": "while (true) {}", "timeoutMs": 0}));
    assert_has(&reply["output"], &["still computing"]);
    assert_eq!(server.interrupt(None), "targeted");
    world.write("go", "");
    assert_eq!(server.value("[await h, n]"), "['ok', 1]");
}

#[test]
fn a_workspace_past_a_lowered_memory_limit_is_kept_until_it_is_reset() {
    let world = World::new();
    McpClient::connect(&world).value("const big = 'x'.repeat(30e6)");
    let world = world.with_config("limits.script_memory_bytes = 20971520");
    assert_has(McpClient::connect(&world).thrown("1"), &["20 MiB", "reset()"]);
    let world = world.with_config("");
    assert_eq!(McpClient::connect(&world).value("big.length"), "30000000");

    let world = world.with_config("limits.script_memory_bytes = 20971520");
    let mut server = McpClient::connect(&world);
    server.value("reset()");
    assert_eq!(server.value("typeof big"), "undefined");
}
