//! `agentprism validate`.

use serde_json::{Value, json};

use crate::support::{META, Ran, SCRIPT, World, assert_has};

fn validate(world: &World, body: &str, flags: &[&str]) -> Ran {
    world.write(
        SCRIPT,
        if body.contains("export const meta") { body.to_owned() } else { format!("{META}{body}") },
    );
    world.cli(&[&["validate", SCRIPT], flags].concat())
}

#[track_caller]
fn report(world: &World, body: &str, flags: &[&str], code: i32) -> Value {
    let ran = validate(world, body, &[flags, &["--json"]].concat());
    assert_eq!(
        (ran.code, &ran.json()["exitCode"], &ran.json()["ok"]),
        (Some(code), &json!(code), &json!(code == 0)),
        "{ran:?}"
    );
    ran.json()
}

#[test]
fn it_reports_the_calls_and_sends_no_prompt_and_stores_no_run() {
    let world = World::new();
    let script = "export const meta = { name: 'n', description: 'd', phases: [{ title: 'Find' }, { title: 'Fix' }] }
        await parallel([1, 2].map(() => () => agent('a', { model: 'test/large', mode: 'plan', schema: { type: 'integer' } })));
        log(await checkpoint('Go?', { headless: 'pause' })); await sleep(3_600_000);
        return agent('b', { label: 'fix', phase: 'Fix', model: 'claude' })";
    let found = report(&world, script, &[], 0);
    let run = &found["dryRun"];
    let call = json!({"label": "Find agent 1", "phase": "Find", "model": "test/large", "mode": "plan", "backend": "test", "schema": true});
    assert_eq!((&run["agentCalls"][0], &found["warnings"]), (&call, &json!([])));
    assert_eq!(
        run["callCounts"],
        json!([{"phase": "Find", "backend": "test", "calls": 2}, {"phase": "Fix", "backend": "claude", "calls": 1}])
    );
    assert_eq!(run["checkpoints"], json!([{"prompt": "Go?", "kind": "confirm", "reply": true}]));
    assert_eq!(
        (&run["result"], &run["logs"]),
        (&json!("[dry-run] mock output for fix"), &json!(["true"]))
    );
    assert_eq!((world.received("session/new").len(), world.prompts().len()), (2, 0));
    assert!(!world.database().exists());
    assert_has(
        validate(&world, script, &[]).stdout,
        &["Find   test     2", "valid: the agentprism dialect, 3 calls"],
    );
}

#[test]
fn the_exit_code_says_which_pass_failed() {
    let world = World::new();
    assert_has(
        &report(&world, "return (", &[], 1)["parse"]["error"],
        &["SyntaxError", "test.js:2"],
    );
    assert_has(&report(&world, "null.x", &[], 2)["dryRun"]["reason"], &["TypeError", "test.js:2"]);
    assert_eq!(report(&world, "null.x", &["--parse-only"], 0)["dryRun"], Value::Null);
    report(&world, "for (;;) await agent('a')", &["--max-agents", "3"], 2);
    for endless in ["for (;;) await sleep(1000)", "for (;;);"] {
        assert_eq!(
            report(&world, endless, &["--timeout-ms", "300"], 2)["dryRun"]["timedOut"],
            true
        );
    }
    validate(&world, "", &["--args", "{"]).usage_error();
    world.cli(&["validate", "missing.js"]).usage_error();
}

#[test]
fn slips_of_the_keys_are_named_with_what_was_meant_even_if_they_are_caught() {
    let body =
        "for (const options of [{ shema: {} }, { isolaton: 'worktree' }, { model: 'codx/gpt' }])
        await agent('a', options).catch(() => {})";
    let world = World::new();
    let errors = report(&world, body, &["--no-probe"], 2)["errors"].take();
    assert_has(
        errors,
        &["Did you mean `schema`", "Did you mean `isolation`", r#"Did you mean \"codex/gpt\""#],
    );
    assert_eq!(world.agent_log().len(), 0);
}

#[test]
fn what_an_agent_does_not_offer_is_an_error() {
    let world = World::new();
    for (options, problem) in [
        ("mode: 'plann'", r#"no mode \"plann\". Did you mean \"plan\"?"#),
        ("model: 'tiny'", "small, large"),
        ("configOptions: { speed: true }", r#"no option \"speed\""#),
        ("configOptions: { fast: 'true' }", "true or false for its option `fast`"),
        ("configOptions: { thinking: 'deep' }", "It offers low, high"),
    ] {
        let body = format!("await agent('a', {{ {options} }})");
        assert_has(&report(&world, &body, &[], 2)["errors"], &[problem]);
        report(&world, &body, &["--no-probe"], 0);
    }
}

#[test]
fn what_is_likely_a_mistake_is_a_warning() {
    let world = World::new().without("AGENTPRISM_OPENCODE_ACP_CMD");
    let script = "export const meta = { name: 'n', description: 'd', whenToUse: '', phases: [{ title: 'A' }, { title: 'B' }] }
        phase('C'); await checkpoint('Go?', { headless: 'abort' });
        await agent(`Fix ${args?.file}`, { instructions: `Do as ${{}} says`, effort: 'max', label: 'slips' });
        await agent('Look for undefined behaviour', { model: 'opus', label: 'prose' });
        await agent('a', { model: 'opencode', mode: 'any', schema: { type: 'string', pattern: '(?<!a)b' } })";
    let warnings = report(&world, script, &[], 0)["warnings"].to_string();
    let expected = [
        "contains undefined",
        "contains [object Object]",
        r#"no effort \"max\""#,
        r#"no model \"opus\""#,
        "was not probed",
        "npm install -g opencode-ai",
        r#"\"B\" is declared"#,
        r#"\"C\" is not declared"#,
        "abort",
        "could not meet a schema",
    ];
    assert_has(&warnings, &expected);
    assert!(!warnings.contains("prose"), "{warnings}");
    assert_has(&report(&world, "return 1", &[], 0)["warnings"], &["no agent() call"]);
    let logged_out = world.env("TEST_AGENT_LOGIN", 1);
    assert_has(
        &report(&logged_out, "await agent('a', { model: 'codex' })", &[], 0)["warnings"],
        &["codex login"],
    );
}

const LINT: &str = "const schema = { type: 'object', properties: { ok: { type: 'boolean' }, n: { type: 'integer' } } };
    const lint = () => agent('Lint', { label: 'lint', schema });";

#[test]
fn mock_answers_steer_the_dry_run_and_those_left_over_are_reported() {
    let answers = json!({"l*": {"n": 5}, "lint": {"$sequence": [{"ok": false}, {}, {}]}, "note": "hi", "none": 1});
    let body = format!(
        "{LINT} return [await gate(lint, (value) => value), await agent('a', {{ label: 'note' }})]"
    );
    let run = report(
        &World::new(),
        &body,
        &["--no-probe", "--mock-answers", &answers.to_string()],
        0,
    )["dryRun"]
        .take();
    let value = json!({"ok": true, "n": 1});
    assert_eq!(
        run["result"],
        json!([{"ok": true, "value": value, "verdict": value, "attempts": 2}, "hi"])
    );
    assert_eq!(
        run["agentCalls"][1]["mockAnswer"],
        json!({"glob": "lint", "sequenceIndex": 1, "sequenceLength": 3})
    );
    let unused = json!([
        {"glob": "l*", "reason": "shadowed"},
        {"glob": "lint", "sequenceIndex": 2, "reason": "not-reached"},
        {"glob": "none", "reason": "no-match"},
    ]);
    assert_eq!(run["mockAnswers"]["unused"], unused);
    assert_eq!(
        run["mockAnswers"]["rules"][0],
        json!({"glob": "l*", "kind": "single", "matchingCalls": 2, "consumedCalls": 0})
    );
}

#[test]
fn a_mock_answers_fault_is_not_excused_by_a_like_one_of_the_made_up_value() {
    let body = "await agent('a', { schema: {
        type: 'object', properties: { big: { type: 'boolean' }, n: { type: 'integer' } },
        if: { properties: { big: { const: true } } },
        then: { properties: { n: { minimum: 50 } } }, else: { properties: { n: { minimum: 5 } } } } })";
    let flags = ["--no-probe", "--mock-answers", r#"{"*": {"big": false, "n": 1}}"#];
    assert_has(&report(&World::new(), body, &flags, 2)["errors"], &["at /n"]);
}

#[test]
fn a_bad_mock_answer_is_an_error() {
    let (world, body) =
        (World::new(), format!("{LINT} await lint(); await lint(); await agent('a')"));
    for (answers, problem) in [
        (r#"{"lint": {"n": "3"}}"#, "at /n"),
        (r#"{"lint": {"$sequence": [{}]}}"#, "used up"),
        (r#"{"agent*": " "}"#, "not blank"),
    ] {
        assert_has(
            &report(&world, &body, &["--no-probe", "--mock-answers", answers], 2)["errors"],
            &[problem],
        );
    }
    let deep = format!(r#"{{"a": {}{}}}"#, "[".repeat(33), "]".repeat(33));
    for (answers, problem) in [
        ("[]", "an object"),
        (r#"{"10": 1}"#, r#""\\10""#),
        (r#"{"a": {"$sequence": []}}"#, "1 to 256"),
        (&deep, "32 levels"),
    ] {
        assert_has(validate(&world, &body, &["--mock-answers", answers]).usage_error(), &[problem]);
    }
}

#[test]
fn a_mock_run_takes_answers_too_and_keeps_its_place_in_them_through_a_pause() {
    let world = World::new();
    let body = "return [await agent('a'), await checkpoint('Go?', { headless: 'pause' }), await agent('b')]";
    world
        .run_with(body, &["--mock-answers", r#"{"*": {"$sequence": ["one", "two"]}}"#])
        .paused("checkpoint_required");
    assert_eq!(world.resume(&["--answer", "1=true"]).result(), json!(["one", true, "two"]));
    assert_eq!(world.agent_log().len(), 0);
}

#[test]
fn every_example_is_valid_with_no_warning() {
    let world = World::new().with_read_only_default();
    let examples = std::fs::read_dir(crate::support::repository_file("examples")).unwrap();
    for example in examples.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        let ran = world.cli(&["validate", example.to_str().unwrap(), "--json"]);
        let mut warnings = ran.json()["warnings"].as_array().unwrap().clone();
        warnings.retain(|warning| !warning.to_string().contains("not in a Git repository"));
        assert_eq!((ran.code, warnings), (Some(0), Vec::new()), "{}", ran.stdout);
    }
}

#[test]
fn the_model_that_would_stand_in_is_checked_too() {
    let world = World::new();
    let body = "await agent('a', { model: 'opus', mode: 'bogus' })";
    let report = report(&world, body, &["--dialect", "claude"], 2);
    assert_has(report["errors"].to_string(), &["has no mode", "bogus"]);
}

#[test]
fn a_script_may_look_for_its_child_and_use_a_checkpoint_s_text() {
    let world = World::new();
    let body = "try { await workflow({ scriptPath: 'gone.js' }) } catch { await agent('a') }
        const asked = { kind: 'select', choices: ['x', 'y'], headless: 'pause' };
        return (await checkpoint('Which?', asked)).trim()";
    assert_eq!(report(&world, body, &[], 0)["dryRun"]["result"], "x");
}

#[test]
fn a_phase_that_a_child_declares_is_declared() {
    let world = World::new();
    let child = "export const meta = { name: 'c', description: 'd', phases: [{ title: 'Inner' }] }
        await agent('a')";
    world.write(".agentprism/workflows/child.js", child);
    let script = "export const meta = { name: 'n', description: 'd', phases: [{ title: 'Outer' }] }
        await workflow('child'); phase('Stray'); await agent('b')";
    assert_eq!(
        report(&world, script, &[], 0)["warnings"],
        json!(["the phase \"Stray\" is not declared in meta.phases"])
    );
}
