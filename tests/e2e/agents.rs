//! One call on an agent: its settings, its answer, and the ways that it fails.

use serde_json::{Value, json};

use crate::support::{World, assert_has};

fn session_state(world: &World, options: &str) -> Value {
    world.run(&format!("return JSON.parse(await agent('@state', {options}))")).result()
}

#[test]
fn the_model_is_set_before_the_mode_and_the_options() {
    let world = World::new();
    let options =
        "{ configOptions: { fast: true }, effort: 'max', mode: 'plan', model: 'TEST/vendor/huge' }";
    let set = session_state(&world, options)["options"].to_string();
    assert_eq!(set, r#"{"model":"vendor/huge","mode":"plan","thinking":"high","fast":true}"#);
    assert_eq!(session_state(&world, "{ model: 'test' }")["options"], json!({}));
    assert_eq!(session_state(&world, "{ model: 'large' }")["options"], json!({"model": "large"}));
}

#[test]
fn cwd_is_taken_from_the_run_folder() {
    let world = World::new();
    world.write("sub/file", "");
    assert_eq!(session_state(&world, "{}")["cwd"], json!(world.project()));
    assert_eq!(session_state(&world, "{ cwd: 'sub' }")["cwd"], json!(world.project().join("sub")));
}

#[test]
fn an_unknown_model_or_mode_lists_those_on_offer() {
    let world = World::new();
    let outcome = world.run("return agent('a', { model: 'test/tiny' })").with_failures();
    assert_has(&outcome["failedCalls"][0]["reason"], &["tiny", "small, large, vendor/huge"]);
    assert_has(
        world.run("await agent('a', { mode: 'yolo' })").failure("SCRIPT_VALIDATION_ERROR"),
        &["ask, auto, plan"],
    );
    assert_eq!(world.prompts().len(), 0);
}

#[test]
fn the_answer_is_the_last_message_whole() {
    let body = r"return agent('@echo Let me look.\n@tool Read\n@echo one\n@echo two\n@tool Tidy')";
    assert_eq!(World::new().run(body).result(), "onetwo");
}

#[test]
fn concurrent_calls_each_get_their_own_complete_answer() {
    let body = r"const answers = await parallel(Array.from({ length: 200 }, (_, n) => () => agent(`@echo ${n}\n@bytes 5000\n@echo ${n}`)));
        return answers.filter((answer, n) => answer === `${n}${'x'.repeat(5000)}${n}`).length";
    let world = World::new();
    let outcome = world.run_with(body, &["--concurrency", "16"]).completed();
    assert_eq!(outcome["result"], 200);
    let usage = json!({"input": 2000, "output": 1000, "total": 3000, "cost": 2.0, "cacheRead": 0, "cacheWrite": 0});
    assert_eq!(outcome["tokenUsage"], usage);
    assert_eq!(
        (world.received("initialize").len(), world.received("session/close").len()),
        (1, 200)
    );
}

#[test]
fn noise_from_the_agent_is_not_part_of_the_answer() {
    let body = r#"return agent(String.raw`@raw Welcome to the agent!
        @notify session/update {"update": {"sessionUpdate": "from_the_future"}}
        @notify session/update {"update": {"sessionUpdate": "notice", "severity": "warning", "title": "Low disk"}}
        @raw {"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"$SESSION","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"cut\ud83d"}}}}
        @request fs/read_text_file`)"#;
    let outcome = World::new().run(body).completed();
    assert_eq!(outcome["result"], "cut\u{fffd}-32601");
    assert_eq!(outcome["warnings"], json!(["backend \"test\": Low disk"]));
}

#[test]
fn stop_reasons_and_errors_have_their_codes() {
    let world = World::new();
    let cases = [
        ("@stop refusal", "AGENT_EXECUTION_ERROR"),
        ("@stop max_tokens", "AGENT_EXECUTION_ERROR"),
        ("@stop max_turn_requests", "AGENT_EXECUTION_ERROR"),
        ("@stop cancelled", "WORKFLOW_ABORTED"),
    ];
    for (directive, code) in cases {
        let ran = world.run(&format!("await agent('{directive}', {{ retries: 3 }})"));
        assert_has(ran.failure(code), &[&directive["@stop ".len()..], "test.js:2:"]);
    }
    assert_eq!(world.prompts().len(), cases.len());
}

#[test]
fn an_answer_or_a_message_past_its_limit_fails_cleanly() {
    let world = World::new().with_config("[limits]\nresult_bytes = 2048\nmessage_bytes = 8192");
    let body = "return [(await agent('@bytes 2048')).length, await agent('@bytes 2049'), await agent('@bytes 9000'), await agent('a')]";
    let outcome = world.run(body).with_failures();
    assert_eq!(outcome["result"], json!([2048, null, null, "ok"]));
    assert_has(&outcome["failedCalls"][0]["reason"], &["2 KiB", "limits.result_bytes"]);
    assert_has(&outcome["failedCalls"][1]["reason"], &["8 KiB", "limits.message_bytes"]);
}
