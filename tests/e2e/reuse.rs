//! A new run takes the results of an earlier one's unchanged calls.

use serde_json::{Value, json};

use crate::support::{World, assert_has};

/// Runs `body` with the newest run's results.
pub fn rerun(world: &World, body: &str, flags: &[&str]) -> Value {
    world.forget_prompts();
    world.run_with(body, &[&["--reuse", &world.latest_run()], flags].concat()).completed()
}

pub fn reasons(outcome: &Value) -> Value {
    let ran = outcome["reuse"]["ran"].as_array().unwrap().iter();
    Value::Object(
        ran.map(|call| (call["label"].as_str().unwrap().to_owned(), call["reason"].clone()))
            .collect(),
    )
}

#[test]
fn the_report_says_why_each_call_ran() {
    let world = World::new();
    let calls = |list: &str| {
        format!(
            "return parallel([{list}].map(([label, prompt, more]) => () => agent(prompt, {{ label, ...more }})))"
        )
    };
    world.run(&calls("['same', 'a'], ['edited', 'b'], ['model', 'c'], ['failed', '@once f @silent'], ['forced', 'e'], ['out', 'f']")).with_failures();
    let edited = calls(
        "['new', 'z'], ['out', 'f', { reuse: false }], ['forced', 'e'], ['failed', '@once f @silent'],
         ['model', 'c', { model: 'large' }], ['edited', 'B'], ['renamed', 'a', { phase: 'Other' }], ['twin', 'a']",
    );
    let outcome = rerun(&world, &edited, &["--rerun", "forc*", "--rerun", "typo"]);
    let expected = json!({
        "new": "new", "out": "opted-out", "forced": "rerun", "failed": "failed-before",
        "model": "options-changed", "edited": "prompt-changed", "twin": "already-used",
    });
    assert_eq!(
        (reasons(&outcome), &outcome["reuse"]["reused"], world.prompts().len()),
        (expected, &json!(1), 7)
    );
    assert_has(&outcome["warnings"], &["\\\"typo\\\" matched no label"]);
    assert_eq!(outcome["tokenUsage"]["cost"], 0.07);
}

#[test]
fn new_args_cost_only_their_new_calls() {
    let world = World::new();
    let body = "return parallel(args.map((name) => () => agent(`@echo ${name}`)))";
    world.run_with(body, &["--args", r#"["a", "b"]"#]).completed();
    assert_eq!(
        rerun(&world, body, &["--args", r#"["c", "b", "a"]"#])["result"],
        json!(["c", "b", "a"])
    );
    assert_eq!(world.tasks(), ["@echo c"]);
}

#[test]
fn among_equal_calls_the_same_label_wins_and_then_the_oldest() {
    let world = World::new();
    let prompt = r"@once one @echo 1\n@once two @echo 2\n@once three @echo 3";
    world.run(&format!("for (const label of ['a', 'b', 'c']) {{ await agent('{prompt}', {{ label }}); await agent('@sh /bin/rm -f ' + (label === 'a' ? 'two three' : 'three')) }}")).completed();
    let body = format!(
        "return parallel(['x', 'a', 'y'].map((label) => () => agent('{prompt}', {{ label }})))"
    );
    assert_eq!(rerun(&world, &body, &[])["result"], json!(["23", "123", "3"]));
}

#[test]
fn a_result_after_a_live_one_is_reused_and_an_approval_is_not() {
    let world = World::new();
    let body = |task: &str| {
        format!(
            "await agent('plan'); const before = await checkpoint('Good plan?', {{ headless: 'pause' }});
            await agent('{task}'); await agent('run the tests', {{ label: 'tests' }});
            return [before, await checkpoint('Ship?', {{ headless: 'pause' }})]"
        )
    };
    world.run(&body("implement")).paused("checkpoint_required");
    world.resume(&["--answer", "1=true"]).paused("checkpoint_required");
    world.resume(&["--answer", "4=true"]).completed();
    assert_eq!(rerun(&world, &body("implement"), &[])["result"], json!([true, true]));

    let edited = world
        .run_with(&body("implement it better"), &["--reuse", &world.latest_run()])
        .paused("checkpoint_required");
    assert_eq!(world.tasks(), ["implement it better"]);
    assert_eq!(
        (&edited["checkpointContext"]["prompt"], &reasons(&edited)["Ship?"]),
        (&json!("Ship?"), &json!("earlier-change"))
    );
    assert_eq!(edited["reuse"]["afterLive"], json!([3]));
}

#[test]
fn a_run_that_reuses_survives_a_pause_and_the_pruning_of_its_source() {
    let world = World::new();
    let tail = "return [await agent('@echo a'), await agent('@echo b')]";
    let source = world.run(tail).completed()["runId"].as_str().unwrap().to_owned();
    let body = format!("await agent('@once ../login @fail -32000'); {tail}");
    world.run_with(&body, &["--reuse", &source]).paused("auth_required");
    let paused = world.latest_run();
    assert_eq!(world.cli(&["prune", &source]).code, Some(0));

    // A third run can reuse the results that the paused run had copied but not yet reached.
    assert_eq!(
        (&rerun(&world, tail, &[])["result"], world.prompts().len()),
        (&json!(["a", "b"]), 0)
    );
    assert_eq!(world.cli(&["resume", &paused, "--json"]).result(), json!(["a", "b"]));
    assert_eq!(world.prompts().len(), 1);
}

#[test]
fn mock_answers_and_running_runs_are_not_reused() {
    let world = World::new();
    world.run_with("await agent('a')", &["--mock"]).completed();
    assert_has(world.run_with("", &["--reuse", &world.latest_run()]).usage_error(), &["are mock"]);
    assert_has(world.run_with("", &["--rerun", "*"]).usage_error(), &["needs a run to reuse"]);
    let _run = world.start("await agent('@wait never')", &[]);
    world.wait_for_prompts(1);
    assert_has(
        world.run_with("", &["--reuse", &world.latest_run()]).usage_error(),
        &["still running"],
    );
}

#[test]
fn a_retry_runs_the_call_that_failed_and_not_its_later_twin() {
    let world = World::new();
    let body = "const test = (label) => agent('@once first @fail -32603', { label });
        await test('before'); await agent('fix'); await test('after')";
    world.run(body).with_failures();
    let ran = world.resume(&["--retry-failed"]).completed()["reuse"]["ran"].take();
    assert_eq!((ran.as_array().unwrap().len(), &ran[0]["label"]), (1, &json!("before")));
}

#[test]
fn rerun_holds_through_a_failure_that_comes_before_its_call() {
    let world = World::new();
    let test = "await agent('run the tests', { label: 'test' })";
    world.run(test).completed();
    let edited = format!("await agent('@once first @stop refusal'); {test}");
    world
        .run_with(&edited, &["--reuse", &world.latest_run(), "--rerun", "t*"])
        .failure("AGENT_EXECUTION_ERROR");
    world.forget_prompts();
    world.resume(&[]).completed();
    assert_eq!(world.tasks().last().unwrap(), "run the tests");
}
