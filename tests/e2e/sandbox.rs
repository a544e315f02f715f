//! A script can reach nothing, and can end only its own run.

use serde_json::json;

use crate::support::{McpClient, World, assert_has, repository_file};

/// Runs each script of the fixture whose name starts with `kind`, while another run waits in the
/// same server. Each line of the fixture is `name :: source`.
fn check_runaways(world: World, kind: &str, endings: &[&str]) {
    let mut server = McpClient::connect(&world);
    let bystander = server.begin_run(r"return agent('@wait go\n@echo unharmed')");
    let fixture =
        std::fs::read_to_string(repository_file("tests/fixtures/runaway-scripts.txt")).unwrap();
    let cases: Vec<_> = fixture.lines().map(|line| line.split_once(" :: ").unwrap()).collect();
    assert!(
        cases
            .iter()
            .all(|(name, _)| ["cpu-", "mem-", "stack-"].iter().any(|k| name.starts_with(k)))
    );

    for (name, source) in cases.into_iter().filter(|(name, _)| name.starts_with(kind)) {
        let runaway = server.begin_run(source);
        assert_eq!(server.run("return agent('@echo alive')")["result"], "alive", "beside {name}");
        let outcome = server.outcome(runaway);
        // Two cases succeed. `stack-js` catches its own stack overflow, and QuickJS walks the
        // proxies of `stack-proxy-isarray` without recursion.
        if ["stack-js", "stack-proxy-isarray"].contains(&name) {
            assert_eq!(outcome["status"], "completed", "{name}: {outcome}");
            continue;
        }
        assert_eq!(outcome["errorCode"], "SCRIPT_ERROR", "{name}: {outcome}");
        let reason = outcome["reason"].as_str().unwrap();
        assert!(endings.iter().any(|ending| reason.contains(ending)), "{name}: {reason}");
    }
    world.write("go", "");
    assert_eq!(server.outcome(bystander)["result"], "unharmed");
}

#[test]
#[ignore = "a load test"]
fn endless_computing_ends_its_own_run() {
    let world = World::new().env("AGENTPRISM_SCRIPT_CPU_MS", 300);
    check_runaways(world, "cpu-", &["computed for more than 300ms", "256 MiB of memory"]);
}

#[test]
#[ignore = "a load test"]
fn a_memory_bomb_ends_its_own_run() {
    check_runaways(World::new(), "mem-", &["limit of 256 MiB of memory"]);
}

#[test]
#[ignore = "a load test"]
fn endless_recursion_ends_its_own_run() {
    check_runaways(World::new(), "stack-", &["call stack", "stack overflow", "too deeply"]);
}

#[test]
#[ignore = "a load test"]
fn the_server_answers_while_more_scripts_spin_than_it_has_threads() {
    let world =
        World::new().env("AGENTPRISM_SCRIPT_CPU_MS", 3_600_000).env("TOKIO_WORKER_THREADS", 2);
    let mut server = McpClient::connect(&world);
    let spinning = [(); 4].map(|()| server.begin_run("await agent('begin'); while (true) {}"));
    world.wait_for_prompts(spinning.len());
    assert_eq!(server.run("return agent('@echo alive')")["result"], "alive");
    assert!(!spinning.iter().any(|&id| server.has_response(id)));
    assert_eq!(server.close(), Some(0));
}

#[test]
fn an_endless_loop_is_reported_with_its_line() {
    let ran = World::new()
        .env("AGENTPRISM_SCRIPT_CPU_MS", 100)
        .run("log('a');\nfor (;;) { Math.abs(1) }");
    assert_has(ran.failure("SCRIPT_ERROR"), &["AGENTPRISM_SCRIPT_CPU_MS", "test.js:3:"]);
}

#[test]
fn waiting_for_an_agent_is_not_computing() {
    let world = World::new().env("AGENTPRISM_SCRIPT_CPU_MS", 200);
    assert_eq!(world.run("return agent('@sleep 1000')").result(), "ok");
}

#[test]
fn ordinary_recursion_has_room() {
    assert_eq!(
        World::new().run("const f = (n) => n && 1 + f(n - 1); return f(3000)").result(),
        3000
    );
}

#[test]
fn requests_cannot_pile_up_in_the_host() {
    let world = World::new().with_config("limits.script_memory_bytes = 16777216");
    let body = r"const big = '@wait never\n' + 'x'.repeat(1e6);
        for (;;) { agent(big); await agent('', {}).catch(() => {}) }";
    assert_has(
        world.run(body).failure("SCRIPT_ERROR"),
        &["waiting calls hold more than", "16 MiB"],
    );
}

#[test]
fn the_log_and_the_journal_have_limits() {
    let world = World::new().with_config("[limits]\nlog_bytes = 1024\njournal_entries = 5");
    assert_eq!(world.run("log('x'.repeat(500))").completed()["logs"].as_array().unwrap().len(), 1);
    assert_has(
        world.run("log('x'.repeat(1025))").failure("SCRIPT_ERROR"),
        &["1 KiB", "limits.log_bytes"],
    );
    assert_has(
        world.run("for (;;) await agent('a')").failure("SCRIPT_ERROR"),
        &["limits.journal_entries"],
    );
}

#[test]
fn there_is_no_way_out_through_a_constructor() {
    let body = r#"const inner = agent.constructor("return process")();
        const names = ["require", "fetch", "std", "os", "Deno", "performance", "WeakRef", "FinalizationRegistry", "WebAssembly"];
        const load = await agent.constructor("return import('os')")().then(() => "loaded", (error) => error.name);
        return [inner === process, Object.getOwnPropertyNames(inner), names.filter((name) => name in globalThis), load]"#;
    assert_eq!(World::new().run(body).result(), json!([true, ["cwd"], [], "ReferenceError"]));
}

#[test]
fn compiled_code_is_cached_under_xdg_cache_home() {
    let world = World::new();
    let cache = world.path("cache");
    let world = world.env("XDG_CACHE_HOME", cache.display());
    assert_eq!(world.run("return 1").result(), 1);
    let files = std::fs::read_dir(cache.join("agentprism/components")).unwrap();
    assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).any(|bytes| bytes > 100_000));
}
