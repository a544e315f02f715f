//! A run that completes though some of its work did not happen, and one whose calls all fail.

use serde_json::{Value, json};

use crate::support::{DaemonWorld, META, McpClient, SCRIPT, Ui, World, assert_has};

const ALL_FAIL: &str =
    "return parallel([1, 2, 3].map((n) => () => agent(`@once ${n}.txt @fail -32603`)))";
const TYPO: &str = "return pipeline(['a'], (text) => text.toUppercase())";

#[test]
fn every_door_says_first_that_calls_failed_and_how_to_retry_them() {
    let world = DaemonWorld::new();
    let ran = world.run(ALL_FAIL);
    let (outcome, id) = (ran.with_failures(), world.latest_run());
    let retry = format!("agentprism resume {id} --retry-failed");
    assert_eq!(outcome["result"], json!([null, null, null]));
    assert_eq!(outcome["failures"]["retry"], retry);
    assert_has(&ran.stderr, &["completed with failures: 3 calls failed", &retry]);

    for (command, code) in [("resume", 5), ("watch", 5), ("status", 0), ("result", 0)] {
        let ran = world.on_latest(command, &[]);
        assert_eq!(ran.code, Some(code), "{command}");
        assert_has(ran.stdout + &ran.stderr, &["completed with failures"]);
    }
    assert_has(world.cli(&["runs"]).stdout, &["completed with failures"]);
    assert_eq!(world.on_latest("resume", &["--detach"]).code, Some(5));
    for command in ["resume", "watch"] {
        assert_eq!(world.on_latest(command, &["--allow-failures"]).code, Some(0));
    }
    let board = Ui::start(&world).board(&id, &Value::Null);
    assert_eq!(board["failures"]["summary"], "3 calls failed");
    let reply = world.shim().workflow(json!({"action": "status", "runId": id}));
    let text = reply["content"][0]["text"].as_str().unwrap();
    assert_has(text.lines().next().unwrap(), &["completed with failures: 3 calls failed"]);
    assert_has(text, &[r#""retryFailed":true"#]);

    let outcome = world.resume(&["--retry-failed"]).completed();
    assert_eq!(
        (&outcome["result"], &outcome["failures"]),
        (&json!(["ok", "ok", "ok"]), &Value::Null)
    );
    let ran = world.run_with("return agent('@fail -32603')", &["--allow-failures"]);
    assert_eq!(ran.completed()["failures"]["failedCalls"], 1);
}

#[test]
fn a_permission_that_nobody_could_be_asked_for_is_a_failure_and_one_that_was_refused_is_not() {
    let world = World::new();
    let body = "return [await agent('@echo read'), await agent('@permission', { label: 'edit' })]";
    assert_eq!(world.run_with(body, &["--permissions", "deny"]).result(), json!(["read", "no"]));

    let ran = world.run(body);
    assert_eq!(ran.with_failures()["failures"]["deniedCalls"], 1);
    assert_has(
        &ran.stderr,
        &["edit: Delete the build folder", "--retry-failed --permissions allow"],
    );

    world.forget_prompts();
    let retried = world.resume(&["--retry-failed", "--permissions", "allow"]);
    assert_eq!(
        (retried.result(), world.tasks()),
        (json!(["read", "yes"]), vec!["@permission".into()])
    );
    assert_eq!(
        world.on_latest("isolate", &["--call", "edit", "--allow-changed-files"]).code,
        Some(5)
    );
}

#[test]
fn a_denial_in_a_read_only_call_says_that_allowing_it_lets_nothing_write() {
    let world = World::new().with_read_only_default();
    let ran = world.run("return agent('@permission', { readOnly: true })");
    assert_has(&ran.with_failures()["failures"]["lapses"], &["the call is read-only"]);
    assert!(!world.run("return agent('@permission')").stderr.contains("read-only"));
}

#[test]
fn work_that_the_script_lost_is_a_failure() {
    let world = World::new();
    for (body, kind) in [
        (TYPO, "script-mistake"),
        ("return parallel([() => missing])", "script-mistake"),
        ("return parallel([() => { throw new Error('no') }])", "thrown"),
        ("return agent('').catch(() => 'went on')", "refused"),
        ("agent('@hang'); return 'done'", "not-awaited"),
    ] {
        let failures = world.run(body).with_failures()["failures"].take();
        assert_eq!(failures["lapses"][0]["kind"], kind, "{body}");
        assert_has(&failures["retry"], &["--reuse"]);
    }
    assert_eq!(
        world.run("return Promise.race([agent('@hang'), agent('@echo won')])").result(),
        "won"
    );
}

#[test]
fn a_failure_is_still_one_after_a_pause() {
    let world = World::new();
    let body = "await parallel([() => { throw new Error('no') }, () => agent('@permission')]); return checkpoint('Go?')";
    world.run(body).paused("checkpoint_required");
    let failures = world.resume(&["--answer", "1=true"]).with_failures()["failures"].take();
    assert_eq!(
        (&failures["deniedCalls"], failures["lapses"].as_array().unwrap().len()),
        (&json!(1), 2)
    );
}

#[test]
fn validate_finds_a_swallowed_mistake_and_a_command_that_would_be_denied() {
    let world = World::new();
    let validate = |world: &World, body: &str| {
        world.write(SCRIPT, format!("{META}{body}"));
        let ran = world.cli(&["validate", SCRIPT, "--no-probe"]);
        (ran.code, ran.stdout)
    };
    let tests = "return tool('workspace.run', { command: ['npm', 'run', 'unit tests'] })";
    let line = r#"commands = ["npm run 'unit tests'"]"#;
    let missing = "await agent('a'); return parallel([() => missing])";
    for (body, part) in [(TYPO, "TypeError"), (missing, "ReferenceError"), (tests, line)] {
        let (code, said) = validate(&world, body);
        assert_eq!(code, Some(2), "{said}");
        assert_has(said, &["not valid", part]);
    }
    assert_eq!(McpClient::connect(&world).run(missing)["status"], "rejected");
    assert_eq!(validate(&world, "return parallel([() => { throw new Error('no') }])").0, Some(0));
    let answered = "return tool('workspace.run', { command: ['cat', await agent('Which file?')] })";
    assert_eq!(validate(&world, answered).0, Some(0));
    assert_eq!(validate(&world.with_policy(line), tests).0, Some(0));
}

#[test]
fn ten_failures_in_a_row_pause_the_run() {
    let world = World::new();
    let body = "return parallel(Array.from({ length: 112 }, (_, n) => () =>
        agent(`@try cat answer || echo prose ${n}`, { schema: { type: 'object' } })))";
    let world = world.env("PATH", "/usr/bin:/bin");
    let ran = world.run_with(body, &["--dialect", "claude", "--concurrency", "2"]);
    assert_has(&ran.paused("failing")["detail"], &["SCHEMA_NONCOMPLIANCE", "test"]);
    assert_has(&ran.stderr, &["--retry-failed"]);
    assert!(world.prompts().len() <= 3 * 12, "{}", world.prompts().len());

    let mixed = "for (let n = 1; n < 30; n++) await agent(n % 10 ? `@silent ${n}` : '@echo fine')";
    assert_eq!(world.run(mixed).with_failures()["failures"]["failedCalls"], 27);
}
