//! Resuming a run pays for nothing that has finished.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{World, assert_has};

#[test]
fn two_failures_in_a_hundred_cost_two_calls_to_mend() {
    let world = World::new();
    let body = r"const failure = (n) => (n === 3 || n === 60 ? `@once failed${n} @fail -32603` : '');
        const all = await parallel(Array.from({ length: 100 }, (_, n) => () => agent(`${failure(n)}\n@echo ${n}`)));
        return all.filter(Boolean).length";
    let first = world.run(body).with_failures();
    assert_eq!(first["result"], 98);
    world.forget_prompts();
    assert_eq!(world.resume(&[]).partial_result(), 98);

    let second = world.resume(&["--retry-failed"]).completed();
    assert_eq!(
        (&second["runId"], &second["attempt"], &second["result"]),
        (&first["runId"], &json!(2), &json!(100))
    );
    let mut tasks = world.tasks();
    tasks.sort();
    assert_eq!(tasks, ["@echo 3", "@echo 60"]);
    assert_eq!(
        (&second["reuse"]["reused"], &second["reuse"]["ran"][0]["reason"]),
        (&json!(98), &json!("failed-before"))
    );
    assert_eq!((&second["failedCalls"], &second["tokenUsage"]["cost"]), (&json!([]), &json!(1.0)));
    assert_eq!(world.on_latest("result", &["--attempt", "1"]).stdout, "98\n");
    assert_has(world.on_latest("result", &["--attempt", "3"]).usage_error(), &["1 to 2"]);
}

#[test]
fn a_failed_run_retries_its_failure_and_continues_its_unfinished_call() {
    let world = World::new().with_agent_state();
    let body = r"const first = await agent('@echo first');
        return [first, await parallel([
            () => agent('@write began\n@turn 1 @wait never\n@echo slow'),
            () => agent('@wait began\n@once refused @stop refusal\n@echo mended'),
        ])]";
    world.run(body).failure("AGENT_EXECUTION_ERROR");
    world.forget_prompts();
    assert_eq!(world.resume(&[]).result(), json!(["first", ["slow", "mended"]]));
    assert_eq!(
        (world.tasks(), world.received("session/resume").len()),
        (vec!["@echo mended".to_owned()], 1)
    );
}

#[test]
fn a_pipeline_with_shuffled_delays_repeats_no_call() {
    let world = World::new();
    let body = r"const order = [];
        await pipeline(Array.from({ length: 12 }, (_, n) => n),
            (n) => agent(`@sleep ${n * 7 % 12 * 5}\n@echo ${n}`),
            async (n) => order.push(await agent(`@sleep ${n * 5 % 12 * 5}\n@echo ${n} at ${order.length}`)));
        const winner = await Promise.race([agent('@wait go\n@echo tortoise'), agent('@echo hare')]);
        log(`${order} ${winner}`);
        await agent('@write go\n@once login @fail -32000\n@echo last');
        return `${order} ${winner}`";
    let paused = world.run(body).paused("auth_required");
    world.forget_prompts();
    let resumed = world.resume(&[]).completed();
    assert_eq!((&resumed["result"], &resumed["logs"]), (&paused["logs"][0], &paused["logs"]));
    assert_eq!(world.tasks(), ["@echo last"]);
}

#[test]
fn a_call_that_crashed_once_and_then_finished_is_replayed() {
    let world = World::new();
    let body = r"const value = await agent('@once crashed @crash\n@once failed @fail -32603\n@echo won', { retries: 1 });
        await checkpoint('Go on?', { headless: 'pause' });
        return value";
    world.run(body).paused("checkpoint_required");
    assert_eq!(world.prompts().len(), 3);
    assert_eq!(world.resume(&["--answer", "1=true"]).result(), "won");
    assert_eq!(world.prompts().len(), 3);
}

#[test]
fn no_way_of_ending_a_fan_out_repays_its_finished_calls() {
    let body = r"return (await parallel(Array.from({ length: 56 }, (_, n) => () => agent(`${n < 52 ? '' : '@wait go'}\n@echo ${n}`)))).join()";
    for (signal, status) in
        [(None, "aborted"), (Some(Signal::TERM), "paused"), (Some(Signal::KILL), "paused")]
    {
        let world = World::new();
        let run = world.start(body, &[]);
        world.wait_for_calls("done", 52);
        world.wait_for_prompts(56);
        assert_eq!(world.status()["status"], "running");
        match signal {
            Some(signal) => run.signal(signal),
            None => assert_eq!(world.on_latest("stop", &[]).code, Some(0)),
        }
        run.finish();
        let seen = world.status();
        assert_eq!(
            (&seen["status"], &seen["callCounts"]["unfinished"]),
            (&json!(status), &json!(4))
        );
        assert_eq!(
            (seen["reason"] == "interrupted", &seen["outcome"]["failedCalls"]),
            (signal.is_some(), &json!([]))
        );

        world.forget_prompts();
        world.write("go", "");
        let all: Vec<_> = (0..56).map(|n| n.to_string()).collect();
        assert_eq!(world.resume(&[]).result(), all.join(","));
        let mut tasks = world.tasks();
        tasks.sort();
        assert_eq!(tasks, ["@echo 52", "@echo 53", "@echo 54", "@echo 55"]);
    }
}

#[test]
fn an_interrupted_call_continues_its_own_session_and_its_cost_counts_once() {
    let world = World::new().with_agent_state();
    let body = r"return agent('@tool Work\n@turn 1 @echo wrong\n@turn 2 @hang\n@turn 3 @echo 7', { schema: { type: 'integer' }, mode: 'plan' })";
    let run = world.start(body, &[]);
    world.wait_for_prompts(2);
    run.signal(Signal::TERM);
    assert_eq!(run.finish().paused("interrupted")["tokenUsage"]["cost"], 0.01);
    world.forget_prompts();

    let resumed = world.resume(&[]).completed();
    assert_eq!((&resumed["result"], &resumed["tokenUsage"]["cost"]), (&json!(7), &json!(0.03)));
    assert_eq!(
        (world.received("session/new").len(), world.received("session/resume").len()),
        (0, 1)
    );
    assert_eq!(world.received("session/set_config_option")[0]["params"]["value"], "plan");
    assert!(!world.prompts()[0].contains("@tool Work"), "the agent has its task already");
}

#[test]
fn a_session_that_may_never_have_got_its_task_is_given_it() {
    let world = World::new().with_agent_state();
    world.run(r"return agent('@turn 1 @fail -32000\nSay hello')").paused("auth_required");
    world.resume(&[]).completed();
    assert_has(&world.prompts()[1], &["was cut off", "> Say hello"]);
}

#[test]
fn a_missing_journal_is_an_error_and_makes_no_call() {
    for damage in [
        "DELETE FROM journal",
        "DELETE FROM journal WHERE seq = 0",
        "DELETE FROM journal WHERE seq = 1",
        "DELETE FROM admissions",
    ] {
        let world = World::new();
        world
            .run("await agent('a'); await agent('b'); await agent('@fail -32000')")
            .paused("auth_required");
        world.forget_prompts();
        world.sql(damage);
        let ran = world.resume(&[]);
        assert_eq!((ran.code, world.agent_log().len()), (Some(1), 0), "{damage}");
        assert_has(ran.stderr, &["is damaged", "missing"]);
    }
    assert_has(World::new().cli(&["resume", "no-such"]).usage_error(), &["No workflow run found"]);
}

#[test]
fn a_script_cannot_tell_a_replayed_value_from_a_live_one() {
    let world = World::new();
    let body = r#"const value = await agent('@echo {"b": [1], "a": 0.1}', { schema: { type: 'object' } });
        value.b.push(2);
        const error = await agent('@stop refusal').catch((error) => error);
        const looks = JSON.stringify([Object.isFrozen(value), value, Object.keys(error), error.message, error.stack]);
        log(looks);
        await checkpoint('Go on?', { headless: 'pause' });
        return looks"#;
    let live = world.run(body).paused("checkpoint_required")["logs"][0].take();
    assert_eq!(world.resume(&["--answer", "2=true"]).partial_result(), live);
    assert_has(live.as_str().unwrap(), &[r#"[false,{"b":[1,2],"a":0.1}"#]);
}

#[test]
fn a_resume_uses_what_was_admitted_whatever_has_changed_since() {
    let world = World::new();
    let body = "await checkpoint('Go on?', { headless: 'pause' }); return [args, await agent('@state', { model: 'large' })]";
    world.run_with(body, &["--args", "5"]).paused("checkpoint_required");
    world.write("test.js", "this is no script");
    let world = world
        .env("AGENTPRISM_DEFAULT_BACKEND", "claude")
        .env("AGENTPRISM_LARGE_ACP_CMD", "/bin/false");
    let outcome = world.resume(&["--answer", "0=true"]).completed();
    assert_eq!(
        (&outcome["result"][0], &world.status()["calls"][1]["backendId"]),
        (&json!(5), &json!("test"))
    );
}

#[test]
fn a_refusal_stands_when_the_limit_behind_it_is_raised() {
    let world = World::new();
    let body = "const slow = agent('@once login @fail -32000');
        const refused = await agent('b').catch((error) => error.code);
        return [refused, await slow, await agent('@echo c')]";
    world.run_with(body, &["--max-agents", "1"]).paused("auth_required");
    assert_eq!(
        world.resume(&["--max-agents", "5"]).partial_result(),
        json!(["AGENT_LIMIT_EXCEEDED", "ok", "c"])
    );
}

#[test]
fn a_mock_run_stays_mock() {
    let world = World::new();
    world
        .run_with("await checkpoint('Go?', { headless: 'pause' }); return agent('a')", &["--mock"])
        .paused("checkpoint_required");
    assert_eq!(world.resume(&["--answer", "0=true"]).completed()["mock"], true);
    assert_eq!(world.agent_log().len(), 0);
}
