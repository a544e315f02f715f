//! `checkpoint()`, with a person and without one.

use serde_json::json;

use crate::support::{Terminal, World, assert_has};

#[test]
fn with_nobody_to_ask_the_default_is_taken_and_shown_as_such() {
    let world = World::new();
    let body = "return [await checkpoint('A?', { headless: 'default' }), await checkpoint('B?', { default: false }), await checkpoint('C?', { kind: 'input', default: 'x' })]";
    let outcome = world.run(body).completed();
    assert_eq!(outcome["result"], json!([true, false, "x"]));
    assert_eq!(
        outcome["checkpointsTaken"][2],
        json!({"callIndex": 2, "kind": "input", "decision": "x", "source": "headless-default"})
    );
    assert_has(&outcome["warnings"][0], &["nobody answered checkpoint 0", "default: true"]);
    assert_has(world.on_latest("status", &[]).stdout, &["unanswered"]);
}

#[test]
fn headless_abort_fails_the_run() {
    assert_has(
        World::new()
            .run("await checkpoint('Go?', { headless: 'abort' })")
            .failure("WORKFLOW_ABORTED"),
        &["Go?", "test.js:2:"],
    );
}

#[test]
fn headless_pause_cannot_be_caught_and_its_first_answer_is_final() {
    let world = World::new();
    let body = "let answer; try { answer = await checkpoint('Go?', { headless: 'pause' }) } catch { return 'caught' }
        await agent('@once login @fail -32000');
        return answer";
    let ran = world.run(body);
    let context = &ran.paused("checkpoint_required")["checkpointContext"];
    assert_eq!(
        (&context["callIndex"], &context["prompt"], &context["kind"]),
        (&json!(0), &json!("Go?"), &json!("confirm"))
    );
    assert_has(&ran.stderr, &[&format!("agentprism resume {} --answer 0=", world.latest_run())]);
    world.resume(&[]).paused("checkpoint_required");
    assert_eq!(world.prompts().len(), 0);

    world.resume(&["--answer", "0=false"]).paused("auth_required");
    let outcome = world.resume(&["--answer", "0=true"]).completed();
    assert_eq!(
        (&outcome["result"], &outcome["checkpointsTaken"][0]["source"]),
        (&json!(false), &json!("injected"))
    );
    assert_has(&outcome["warnings"], &["keeps its first answer, false"]);
    assert_eq!(world.resume(&["--retry-failed"]).result(), false);
}

#[test]
fn several_can_wait_and_be_answered_apart() {
    let world = World::new();
    let body = "return parallel(['A?', 'B?'].map((text) => () => checkpoint(text, { headless: 'pause' })))";
    assert_eq!(
        world.run(body).paused("checkpoint_required")["pendingCheckpoints"][1]["prompt"],
        "B?"
    );
    assert_eq!(
        world.resume(&["--answer", "1={\"ok\": 1}"]).paused("checkpoint_required")["checkpointContext"]
            ["prompt"],
        "A?"
    );
    assert_eq!(world.resume(&["--answer", "0=false"]).result(), json!([false, {"ok": 1}]));
}

#[test]
fn an_answer_that_is_surely_a_mistake_changes_nothing() {
    let world = World::new();
    let body = "await agent('a'); return Promise.all([checkpoint('Go?', { headless: 'pause' }),
        checkpoint('Where?', { kind: 'select', choices: ['dev', 'prod'], headless: 'pause' })])";
    world.run(body).paused("checkpoint_required");
    let cases = [
        ("0=true", "call 0 is not a checkpoint. Those that wait: 1, 2"),
        ("1=\"no\"", "To decline, answer false"),
        ("1=\"No, do not\"", "To decline, answer false"),
        ("2=\"staging\"", "one of [\"dev\",\"prod\"]"),
        ("2=prod", "'2=\"prod\"'"),
        ("true", "CHECKPOINT=JSON"),
    ];
    for (answer, problem) in cases {
        assert_has(world.resume(&["--answer", answer]).usage_error(), &[problem]);
    }
    world.resume(&["--answer", "1=false", "--answer", "2=\"staging\""]).usage_error();
    assert_eq!(
        world.resume(&["--answer", "1=true", "--answer", "2=\"dev\""]).result(),
        json!([true, "dev"])
    );
}

#[test]
fn bad_options_are_refused_and_a_checkpoint_counts_as_a_call() {
    let world = World::new();
    assert_has(world.run("await checkpoint(5)").failure("SCRIPT_ERROR"), &["TypeError"]);
    for (options, problem) in [
        ("{ headles: 'pause' }", "`headless`"),
        ("{ headless: 'wait' }", "wait"),
        ("{ kind: 'select' }", "`choices`"),
        ("{ kind: 'select', choices: ['prod'], default: 'prd' }", "`default`"),
    ] {
        assert_has(
            world
                .run(&format!("await checkpoint('Go?', {options})"))
                .failure("SCRIPT_VALIDATION_ERROR"),
            &[problem],
        );
    }
    world
        .run_with(
            "await checkpoint('Go?', { default: true }); await agent('a')",
            &["--max-agents", "1"],
        )
        .failure("AGENT_LIMIT_EXCEEDED");
}

#[test]
fn a_terminal_is_asked_each_kind_whatever_the_headless_mode() {
    let world = World::new();
    let body = "return [await checkpoint('Go?', { headless: 'abort' }), await checkpoint('Name?', { kind: 'input', headless: 'pause' }),
        await checkpoint('Where?', { kind: 'select', choices: ['dev', 'prod'] })]";
    let mut terminal = Terminal::start(&world, body);
    for (shown, typed) in [
        ("[y/n]", "maybe"),
        ("maybe\r\n[y/n]", "N"),
        ("Name?\r\n>", " café "),
        ("2. prod\r\n[1-2]", "2"),
    ] {
        terminal.expect(&[shown]);
        terminal.type_line(typed);
    }
    let outcome = terminal.finish().completed();
    assert_eq!(
        (&outcome["result"], &outcome["checkpointsTaken"][0]["source"]),
        (&json!([false, "café", "prod"]), &json!("live"))
    );
}

#[test]
fn a_question_that_times_out_falls_back_on_its_headless_mode() {
    let world = World::new();
    let body = "await checkpoint('A?', { timeoutMs: 50, default: true }); await checkpoint('B?', { timeoutMs: 50, headless: 'pause' })";
    let outcome = Terminal::start(&world, body).finish().paused("checkpoint_required");
    assert_eq!(
        (&outcome["checkpointsTaken"][0]["source"], &outcome["checkpointContext"]["prompt"]),
        (&json!("headless-default"), &json!("B?"))
    );
}

#[test]
fn a_refusal_never_turns_into_the_default_on_a_retry() {
    let world = World::new();
    let body = "await agent('@once first @fail -32603'); if (await checkpoint('Deploy?')) await agent('deploy')";
    let mut terminal = Terminal::start(&world, body);
    terminal.expect(&["[y/n]"]);
    terminal.type_line("n");
    terminal.finish().with_failures();
    for _ in 0..2 {
        world.resume(&["--retry-failed"]).paused("checkpoint_required");
    }
    assert!(!world.tasks().contains(&"deploy".to_owned()));
}

#[test]
fn a_default_is_reused_only_where_it_would_be_taken_again() {
    let world = World::new();
    let body = |options: &str| {
        format!("const go = await checkpoint('Deploy?', {options}); return go && agent('deploy')")
    };
    world.run(&body("{ default: true }")).completed();
    let reuse = ["--reuse", &world.latest_run()];
    assert_eq!(
        world.run_with(&body("{ default: true }"), &reuse).completed()["warnings"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(world.run_with(&body("{ default: false }"), &reuse).result(), false);
    world.run_with(&body("{ headless: 'pause' }"), &reuse).paused("checkpoint_required");
    assert_eq!(world.tasks(), ["deploy"]);
}

#[test]
fn choices_that_are_numbers_are_typed_as_they_are_and_the_end_of_input_pauses() {
    let world = World::new();
    let body = "log(await checkpoint('How many?', { kind: 'select', choices: ['2', '4'] })); await checkpoint('Go?')";
    let mut terminal = Terminal::start(&world, body);
    terminal.expect(&["- 4\r\n>"]);
    terminal.type_line("2");
    terminal.expect(&["[y/n]"]);
    terminal.type_line("\u{4}");
    assert_eq!(terminal.finish().paused("checkpoint_required")["logs"], json!(["2"]));
}
