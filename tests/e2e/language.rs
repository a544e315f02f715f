//! The globals of a script.

use serde_json::{Value, json};

use crate::support::{META, World, assert_has};

#[track_caller]
fn check(body: &str, expected: Value) {
    assert_eq!(World::new().run(body).result(), expected);
}

#[test]
fn a_script_needs_no_agent_and_no_result() {
    check("return await Promise.resolve({ n: [1.5, 'é', null] })", json!({"n": [1.5, "é", null]}));
    let outcome = World::new().run("log('only this')").completed();
    assert_eq!(outcome.get("result"), None);
    assert_eq!(outcome["logs"], json!(["only this"]));
}

#[test]
fn args_and_cwd_come_from_the_host() {
    let world = World::new();
    let body = "return [args, cwd, process.cwd(), Object.keys(process), typeof meta]";
    let project = world.project();
    let result = world.run_with(body, &["--args", r#"{"a": [1]}"#]).result();
    assert_eq!(result, json!([{"a": [1]}, project, project, ["cwd"], "undefined"]));
    check("return typeof args", json!("undefined"));
}

#[test]
fn a_script_may_declare_the_name_of_a_global() {
    check(
        "const args = 1; function log() { return 2 } let phase = 3; return [args, log(), phase]",
        json!([1, 2, 3]),
    );
}

#[test]
fn a_script_is_strict() {
    check("try { undeclared = 1 } catch (error) { return error.name }", json!("ReferenceError"));
}

#[test]
fn return_and_throw_keep_their_meaning() {
    check("if (args) return 1\nelse return{ a: 2 }", json!({"a": 2}));
    check("try { throw'a', 'b' } catch (thrown) { return thrown }", json!("b"));
    check("let n = 1\nreturn n++\n(2)", json!(1));
    check("try { return 1 } finally { return (() => { return 2 })() } // the end", json!(2));
}

#[test]
fn log_and_console_write_the_run_log() {
    let body =
        "log(1, { c: 3 }); console.log('a', { b: 2 }); console.info(null); console.warn('w');
        console.error(new Error('e')); log('😀'.slice(1)); return Object.keys(console)";
    let outcome = World::new().run(body).completed();
    assert_eq!(
        outcome["logs"],
        json!(["1 {\"c\":3}", "a {\"b\":2}", "null", "[warn] w", "[error] Error: e", "\u{fffd}"])
    );
    assert_eq!(outcome["result"], json!(["log", "info", "warn", "error"]));
}

#[test]
fn phases_and_labels_reach_the_agent() {
    let world = World::new();
    let script = "export const meta = { name: 'n', description: 'd', phases: [{ title: 'One' }, { title: 'Unused' }] };
        await agent('a'); phase('Two'); await agent('b', { label: ' mine ' }); await agent('c', { phase: 'Own' });
        phase('One');";
    assert_eq!(world.run_file(script).completed()["phases"], json!(["One", "Two"]));
    let expected = [
        "a\n\n---\n\nWorkflow phase: One\n\nTask label: One agent 1",
        "b\n\n---\n\nWorkflow phase: Two\n\nTask label: mine",
        "c\n\n---\n\nWorkflow phase: Own\n\nTask label: Own agent 3",
    ];
    assert_eq!(world.prompts(), expected);
    assert_has(
        world.run("phase('a', { budget: 1 })").failure("SCRIPT_ERROR"),
        &["one argument", "test.js:2:"],
    );
}

#[test]
fn parallel_keeps_input_order_whatever_finishes_first() {
    let body = r"const order = [];
        const results = await parallel([
            async () => { const a = await agent('@wait go\n@echo a'); order.push(a); return a },
            async () => { const b = await agent('@echo b'); order.push(b); await agent('@write go'); return b },
        ]);
        return { results, order }";
    check(body, json!({"results": ["a", "b"], "order": ["b", "a"]}));
}

#[test]
fn pipeline_items_advance_on_their_own() {
    // The first item's first stage ends only after the second item's last stage has run.
    let body = r"return pipeline(['@wait go\n@echo slow', '@echo fast'],
        (prompt) => agent(prompt),
        async (previous, item, index) => [previous, item.length, index, await agent('@write go')])";
    check(body, json!([["slow", 19, 0, "ok"], ["fast", 10, 1, "ok"]]));
    check("return pipeline([1], () => null, (previous) => [previous])", json!([[null]]));
}

#[test]
fn a_throw_costs_one_slot_and_is_reported_with_its_line() {
    let body = "const a = await parallel([() => 1, () => null.x]);
        const b = await pipeline([1, 2], (n) => { if (n === 1) throw 'no'; return n }, (n) => n * 2);
        return [a, b]";
    let outcome = World::new().run(body).with_failures();
    assert_eq!(outcome["result"], json!([[1, null], [null, 4]]));
    assert_eq!(
        outcome["logs"],
        json!(["parallel[1] failed: cannot read property 'x' of null", "pipeline[0] failed: no"])
    );
    assert_has(&outcome["warnings"][0], &["test.js:2:", "parallel[1] failed: TypeError"]);
    assert_has(&outcome["warnings"][1], &["test.js:3:64", "pipeline[0] failed: Uncaught no"]);
}

#[test]
fn a_failure_for_good_rejects_the_whole_fan_out() {
    let body = "try { await parallel([() => agent('@stop refusal', { label: 'x' }), () => 1]) }
        catch (e) { return [e instanceof Error, e.name, e.code, e.recoverable, e.agentLabel] }";
    assert_eq!(
        World::new().run(body).partial_result(),
        json!([true, "WorkflowError", "AGENT_EXECUTION_ERROR", false, "x"])
    );
}

#[test]
fn combinators_refuse_bad_arguments() {
    let body = "const calls = [parallel('a'), parallel([Promise.resolve()]), pipeline(1), pipeline([], 2)];
        return (await Promise.allSettled(calls)).map(({ reason }) => reason.name)";
    check(body, json!(["TypeError", "TypeError", "TypeError", "TypeError"]));
}

#[test]
fn concurrency_bounds_the_calls_in_flight_and_they_start_in_order() {
    let world = World::new();
    let body =
        r"return parallel([0, 1, 2, 3, 4, 5].map((n) => () => agent(`@wait go\n@echo ${n}`)))";
    let run = world.start(body, &["--concurrency", "2"]);
    world.wait_for_prompts(2);
    world.write("go", "");
    assert_eq!(run.finish().result(), json!(["0", "1", "2", "3", "4", "5"]));
    let changes = world.agent_log().into_iter().map(|message| match message["method"].as_str() {
        Some("session/prompt") => 1,
        Some("ended") => -1,
        _ => 0,
    });
    let in_flight =
        changes.scan(0, |count, change| Some(*count + change).inspect(|now| *count = *now));
    assert_eq!(in_flight.max(), Some(2));

    let world = World::new();
    world
        .run_with(
            "await parallel([0, 1, 2].map((n) => () => agent(`${n}`)))",
            &["--concurrency", "1"],
        )
        .completed();
    assert_eq!(
        world.prompts().iter().map(|p| p.chars().next().unwrap()).collect::<String>(),
        "012"
    );
}

#[test]
fn limits_that_are_too_high_are_clamped() {
    let outcome =
        World::new().run_with("", &["--concurrency", "999", "--retries", "99"]).completed();
    assert_eq!(
        outcome["limits"],
        json!({"maxAgents": 1000, "concurrency": 256, "agentRetries": 3})
    );
}

#[test]
fn max_agents_ends_a_run_that_asks_for_more() {
    let world = World::new();
    let ran = world.run_with("for (;;) await agent('again')", &["--max-agents", "3"]);
    assert_has(ran.failure("AGENT_LIMIT_EXCEEDED"), &["at most 3 calls", "test.js:2:"]);
    assert_eq!(world.prompts().len(), 3);
}

#[test]
fn a_recoverable_failure_is_retried_and_then_gives_null() {
    let world = World::new();
    let body = r"return [
        await agent('@once first @fail -32603\n@echo mended'),
        await agent('@fail -32603', { label: 'broken', retries: 2 }),
        await agent('@silent', { label: 'mute', retries: 0 }),
    ]";
    let outcome = world.run_with(body, &["--retries", "1"]).with_failures();
    assert_eq!(outcome["result"], json!(["mended", null, null]));
    assert_eq!(world.prompts().len(), 2 + 3 + 1);
    let failed = outcome["failedCalls"]
        .as_array()
        .unwrap()
        .iter()
        .map(|call| json!([call["label"], call["code"]]));
    assert_eq!(
        Value::from_iter(failed),
        json!([["broken", "AGENT_EXECUTION_ERROR"], ["mute", "AGENT_EMPTY_OUTPUT"]])
    );
    assert_has(&outcome["failedCalls"][0]["reason"], &["scripted failure"]);
    assert_has(&outcome["logs"], &["broken", "mute"]);
}

#[test]
fn the_clock_and_randomness_are_refused_where_they_are_written() {
    for call in ["Date.now()", "Math.random()", "Date()", "new Date()"] {
        let ran = World::new().run(&format!("function later() {{ return {call} }}"));
        assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &[call, "test.js:2:27"]);
        assert_eq!(ran.json()["status"], "rejected");
    }
    check("// Date.now()\nreturn 'Math.random()'", json!("Math.random()"));
}

#[test]
fn the_clock_and_randomness_throw_through_an_alias() {
    let body = "const D = Date, { random } = Math, { now } = Date, C = new Date(0).constructor;
        const tries = [now, random, () => new D(), () => D(5), () => new C(), () => new (class extends D {})()];
        return tries.map((f) => { try { return f() } catch (error) { return /not allowed/.test(error) } })";
    check(body, json!([true, true, true, true, true, true]));
    let body = "return [new Date(0), Date.parse('1970-01-02'), Date.UTC(1970, 0, 1), new Date(5) instanceof Date]";
    check(body, json!(["1970-01-01T00:00:00.000Z", 86_400_000, 0, true]));
}

#[test]
fn a_slip_in_an_option_is_refused_and_a_foreign_option_warns() {
    let world = World::new();
    let cases = [
        ("agent('a', { shema: {} })", "Did you mean `schema`?"),
        ("agent('a', { retries: 'two' })", "option `retries`"),
        ("agent('a', { configOptions: { model: 'x' } })", "cannot set the model"),
        ("agent('a', 'label')", "must be an object"),
        ("agent('a', { label: 1n })", "options.label is a BigInt"),
        ("agent({ prompt: 'a' })", "the prompt must be a string"),
        ("agent(' ')", "the prompt is blank"),
        ("agent('a', { cwd: 'missing' })", "is not a folder"),
    ];
    for (call, problem) in cases {
        assert_has(
            world.run(&format!("await {call}")).failure("SCRIPT_VALIDATION_ERROR"),
            &[problem, "test.js:2:"],
        );
    }
    assert_eq!(world.prompts().len(), 0);

    let body = "await agent('a', { shema: {} }).catch(() => {}); await agent('b', { temperature: 0, model: null })";
    assert_has(
        &world.run(body).with_failures()["warnings"],
        &["test.js:2:", "ignores `temperature`"],
    );
    assert_eq!(world.prompts(), ["b\n\n---\n\nTask label: agent 1"]);
}

#[test]
fn calls_that_nothing_waits_for_are_cancelled_and_reported() {
    let world = World::new();
    let body = r"return Promise.race([agent('@write started\n@wait never'), agent('@wait started\n@echo won')])";
    let outcome = world.run(body).completed();
    assert_eq!(outcome["result"], "won");
    assert_has(&outcome["warnings"], &["without waiting for 1 call"]);
    assert_eq!(world.received("session/cancel").len(), 1);
}

#[test]
fn a_file_runs_the_same_however_it_was_saved() {
    let clean = format!("// A comment\n{META}return agent(`@echo é\n@echo 2`)\n");
    let forms = [
        clean.clone(),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        format!("\u{feff}{clean}"),
        format!("#!/usr/bin/env agentprism\n{clean}"),
        format!("\n```javascript\n{clean}```\n"),
    ];
    for form in forms {
        let world = World::new();
        assert_eq!(world.run_file(&form).result(), "é2", "{form:?}");
        assert_eq!(world.prompts(), ["@echo é\n@echo 2\n\n---\n\nTask label: agent 1"], "{form:?}");
    }
}

#[test]
fn a_refusal_that_is_caught_is_a_warning_and_cannot_be_caught_for_ever() {
    let world = World::new();
    let outcome = world
        .run_with(
            "for (const n of [1, 2, 3]) await agent('a').catch(() => {})",
            &["--max-agents", "1"],
        )
        .with_failures();
    assert_has(&outcome["warnings"], &["test.js:2:", "a call was refused", "at most 1 calls"]);
    let ran = world.run_with("for (;;) try { await agent('a') } catch {}", &["--max-agents", "1"]);
    assert_has(ran.failure("AGENT_LIMIT_EXCEEDED"), &["keeps making a call that is refused"]);
}

#[test]
fn numbers_are_grouped_and_common_spellings_of_options_are_taken() {
    let body = "await agent('a', { label: 3, isolation: false, model: 'inherit' });
        return [1234567.8912, -1000, 999].map((n) => n.toLocaleString())";
    assert_eq!(World::new().run(body).result(), json!(["1,234,567.891", "-1,000", "999"]));
}
