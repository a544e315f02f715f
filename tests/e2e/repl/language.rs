//! What cells can say, and how values and errors are shown.

use serde_json::json;

use crate::support::{McpClient, World, assert_has};

/// The cells run in turn in one workspace, each with its result.
#[track_caller]
fn check(cells: &[(&str, &str)]) {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    for (code, expected) in cells {
        assert_eq!(server.value(code), *expected, "{code}");
    }
}

#[test]
fn declarations_last_and_can_be_made_again() {
    check(&[
        ("const a = 1, { b, c: [d] } = { b: 2, c: [3] }", "undefined"),
        ("let e; var f = 5; function g() { return a + b + d } class H { v = 7 }", "undefined"),
        ("[g(), e, f, new H().v]", "[6, undefined, 5, 7]"),
        ("_.length", "4"),
        ("const a = 10; let b = await 20\nclass H {}\ng()", "33"),
        ("b += 1", "21"),
        ("{ const a = 0 } for (const a of [1]) {} a", "10"),
        ("const agent = 3; agent", "3"),
        ("delete globalThis.agent; typeof agent", "function"),
        ("\u{feff}const crlf = `a\r\nb`;\r\ncrlf.length // é", "3"),
        ("{ a: 1 }", "{a: 1}"),
        ("Date.now() > 1.7e12 && Math.random() !== Math.random()", "true"),
        (
            "[typeof phase, typeof args, typeof workflow, typeof setTimeout, typeof fetch].join()",
            "undefined,undefined,undefined,undefined,undefined",
        ),
    ]);
}

#[test]
fn a_failed_declaration_leaves_its_name_usable_and_a_constant_stays_constant() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    assert_has(server.thrown("const x = missing"), &["ReferenceError"]);
    assert_eq!(server.value("const x = 1; x"), "1");
    server.thrown("const x = await Promise.reject(new Error('no'))");
    assert_eq!(server.value("x"), "1");
    server.value("const x = 2");
    assert_has(server.thrown("x = 3"), &["TypeError", "'x' is a constant"]);
}

#[test]
fn values_are_shown_briefly() {
    let long = format!("['{}…']", "x".repeat(200));
    let many = format!("[{}… +5 more]", "0, ".repeat(20));
    check(&[
        ("'whole\\ntext'", "whole\ntext"),
        ("({ a: 1, b: [1, 'two'] })", "{a: 1, b: [1, 'two']}"),
        ("({ a: { b: { c: 1 }, d: [[1]] } })", "{a: {b: {…}, d: […]}}"),
        ("const loop = {}; loop.self = loop", "{self: {…}}"),
        ("['x'.repeat(300)]", &long),
        ("Array(25).fill(0)", &many),
        ("[null, undefined, true, -0, 5n, Symbol('s')]", "[null, undefined, true, -0, 5n, Symbol]"),
        ("(function named() {})", "ƒ named()"),
        ("new RangeError('far')", "RangeError: far"),
        (
            "[sleep(0), new Date(), /x/, new Map(), new Set(), new ArrayBuffer(1), new Uint8Array(1)]",
            "[Promise, Date, RegExp, Map, Set, ArrayBuffer, TypedArray]",
        ),
    ]);
}

#[test]
fn output_comes_before_the_error_that_names_its_line() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let reply = server.eval("console.log('a', { b: 1 }); console.warn('c'); function fail() {\n  throw new Error('boom') }");
    assert_eq!(reply, json!({"output": "a {b: 1}\nwarn: c", "result": "undefined"}));
    let output = server.thrown("console.log('first')\nawait 1\nfail()");
    assert!(output.starts_with("first\nUncaught Error: boom\n    at <repl>:2:"), "{output}");
    assert_has(output, &["(eval 1)", "at <repl>:3:"]);
    for (code, part) in [
        ("return 1", "SyntaxError"),
        ("import x from 'y'", "cannot import"),
        ("(", "SyntaxError"),
        ("await sleep(-1)", "TypeError"),
    ] {
        assert_has(server.thrown(code), &[part]);
    }
    assert_has(
        &server.eval("Promise.reject(new Error('stray')); 1")["output"],
        &["Uncaught Error: stray"],
    );
}

#[test]
fn a_suspended_cell_goes_on_and_a_poll_gives_its_value() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    assert_eq!(server.eval(""), json!({"output": "", "result": "undefined"}));
    assert_eq!(
        server.suspend(
            "const said = await agent('@wait go\\n@echo late'); console.log('woke'); said"
        ),
        json!(["c1"])
    );
    assert_eq!(
        server.repl(json!({"action": "eval", "code": ""})),
        json!({"output": "", "running": ["c1"]})
    );
    assert_eq!(server.value("1 + 1"), "2");
    world.write("go", "");
    assert_eq!(server.eval(""), json!({"output": "woke", "result": "late"}));
    assert_eq!(server.eval(""), json!({"output": "", "result": "undefined"}));
}

#[test]
fn a_checkpoint_returns_at_once_and_takes_one_answer() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    assert_eq!(
        server.eval("const go = await checkpoint('Ship it?'); `got ${go.ok}`"),
        json!({"output": "checkpoint c1: Ship it?", "running": ["c1"]})
    );
    assert_eq!(
        server.json("workspace().checkpoints"),
        json!([{"id": "c1", "question": "Ship it?"}])
    );
    assert_eq!(
        server.eval("[checkpoint.answer('c1', { ok: 1 }), checkpoint.answer('c1', 2), checkpoint.answer('c9')]"),
        json!({"output": "eval 1 finished: got 1", "result": "[true, false, false]"})
    );
}

#[test]
fn long_output_is_cut_and_its_note_reads_the_rest() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let whole: String = (0..20_000).map(|n| format!("{n}é😀\n")).collect();
    let reply = server.eval("let all = ''; for (let n = 0; n < 20000; n++) { console.log(`${n}é😀`); all += `${n}é😀\\n` } all");
    for text in [&reply["output"], &reply["result"]].map(|text| text.as_str().unwrap()) {
        let (head, rest) = text.split_once("\n[").unwrap();
        let code = rest.split_once("Read on with ").unwrap().1.split_once("]\n").unwrap().0;
        assert!(text.len() < 20_000 && text.trim_end().ends_with("19999é😀"));
        let next =
            server.value(&format!("{code}.slice(0, 500).toWellFormed().replace('\\ufffd', '')"));
        assert!(next.len() > 400 && whole.starts_with(&format!("{head}{next}")));
    }
}

#[test]
fn the_workspace_describes_its_names_and_reset_empties_it() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.value("const h = agent('test', '@echo hi'); const said = await h; const slow = agent('@wait never')");
    world.wait_for_prompts(2);
    let view = server.json("workspace()");
    let binding = |name: &str| {
        view["bindings"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()
    };
    assert_eq!(
        [&binding("h")["provenance"], &binding("h")["callId"], &binding("h")["status"]],
        ["eval 1", "c1", "settled"]
    );
    assert_eq!([&binding("said")["provenance"], &binding("said")["type"]], ["worker c1", "string"]);
    assert_eq!(view["inFlight"], json!(["c2"]));

    assert_eq!(
        server.eval("reset(); console.log('bye'); said"),
        json!({"output": "bye", "result": "hi"})
    );
    assert_eq!(world.living_agents(), 0);
    assert_eq!(server.value("[typeof said, agent('x').id]"), "['undefined', 'c1']");
}

#[test]
fn the_helpers_and_tools_of_workflows_work() {
    let world = World::new();
    world.write("note.txt", "hello");
    let mut server = McpClient::connect(&world);
    let reply = server.eval("await parallel([() => agent('@echo a'), () => agent('@silent')])");
    assert_eq!(reply["result"], "['a', null]");
    assert_has(&reply["output"], &["warn: ", "no text"]);
    assert_eq!(
        server.value("await pipeline([1, 2], (n) => agent(`@echo ${n}`), (said) => said * 2)"),
        "[2, 4]"
    );
    assert_has(server.thrown("await parallel([() => agent('nobody', 'x')])"), &["no backend"]);
    assert_has(server.value("await tool('workspace.read', { path: 'note.txt' })"), &["hello"]);
    assert_eq!(
        server.rejection("tool('workspace.read', { path: '../home' })")["code"],
        "POLICY_DENIED"
    );
}

#[test]
fn a_declaration_takes_effect_whole_and_only_once_its_value_is_known() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.suspend("const v = await agent('@wait go\\n@echo first'); v");
    server.value("const v = 'second'");
    world.write("go", "");
    assert_eq!(server.value(""), "first");
    server.thrown("const v = missing");
    server.thrown("const { v, y: { z } } = { v: 1 }");
    assert_has(server.thrown("v = 5"), &["is a constant"]);
    assert_eq!(server.value("'use strict'; const [s, t = v] /* = */ = [1], f = () => 2; let u; class C {} [s, t, f.name, u, C.name]"), "[1, 'first', 'f', undefined, 'C']");
    for code in ["const Map = 1", "Error = 1", "var Promise = 1", "class Object {}"] {
        assert_has(server.thrown(code), &["is built in"]);
    }
    assert_has(server.thrown("await agent('codex', undefined)"), &["is a model spec"]);
}

#[test]
fn an_interrupt_also_ends_the_loops_of_helpers() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.value("let steps = 0, release; const held = new Promise((resolve) => release = resolve), step = () => (steps++, held)");
    for code in [
        "await loopUntilDry({ round: step })",
        "await retry(step, { until: () => false })",
        "await gate(step, step)",
        "await pipeline([1], step, step)",
        "for await (const item of [step(), 2]) steps++",
    ] {
        server.suspend(code);
    }
    assert_eq!(server.interrupt(None), "targeted");
    assert_eq!(
        server.value("release(); await sleep(0); for await (const n of [100]) steps += n; steps"),
        "105"
    );
}

#[test]
fn output_that_grows_over_many_steps_is_one_text() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.value("const lines = Array.from({ length: 100 }, (_, n) => `${n} ${'é'.repeat(5000)}`), whole = lines.join('\\n') + '\\n'");
    let output =
        server.eval("for (const line of lines) { console.log(line); await sleep(0) }")["output"]
            .take();
    let (head, rest) = output.as_str().unwrap().split_once("\n[").unwrap();
    let ((cut, _), (_, tail)) = (rest.split_once(' ').unwrap(), rest.split_once("]\n").unwrap());
    let length = head.chars().count() + cut.parse::<usize>().unwrap() + tail.chars().count() + 1;
    assert_eq!(
        server.json("[await recall('out1') === whole, whole.length]"),
        json!([true, length])
    );
}

#[test]
fn reset_keeps_the_long_texts_that_have_not_been_shown() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    assert_has(server.value("'x'.repeat(50000)"), &[r#"recall("out1")"#]);
    let reply = server.eval("console.log('a'.repeat(50000)); reset(); 'b'.repeat(50000)");
    for (field, whole) in [("output", r"'a'.repeat(50000) + '\n'"), ("result", "'b'.repeat(50000)")]
    {
        let (_, note) = reply[field].as_str().unwrap().split_once("Read on with ").unwrap();
        let (recall, _) = note.split_once(".slice").unwrap();
        assert_eq!(server.value(&format!("{recall} === {whole}")), "true", "{field}");
    }
    assert_has(server.thrown("await recall('out1')"), &["nothing is stored"]);
}

#[test]
fn a_question_goes_to_the_request_whose_code_asked_it() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let asker = server.begin_eval("await agent('@wait ask'); await checkpoint('Mine?')");
    world.wait_for_prompts(1);
    let other = server.begin_eval("await agent('@wait go')");
    world.wait_for_prompts(2);
    world.write("ask", "");
    assert_eq!(server.outcome(asker)["output"], "checkpoint c3: Mine?");
    world.write("go", "");
    assert_eq!(server.outcome(other), json!({"output": "", "result": "ok"}));
}

#[test]
fn a_name_has_the_step_that_last_changed_it_however_that_was_done() {
    let world = World::new();
    let mut client = McpClient::connect(&world);
    for cell in [
        "let kept = {}, bumped = 0, gone = 1, same = 'ab'; var later; const bump = () => bumped++",
        "bump(); delete globalThis.gone; same = ['a', 'b'].join('')",
        "Object.assign(globalThis, { later: NaN, 7: 0 }); Object.defineProperty(globalThis, 'spy', { get() { throw 1 }, enumerable: true }); 0",
        "later = NaN; gone = 1",
    ] {
        client.value(cell);
    }
    assert_eq!(
        client
            .json("Object.fromEntries(workspace().bindings.map((it) => [it.name, it.provenance]))"),
        json!({"kept": "eval 1", "same": "eval 1", "bump": "eval 1", "bumped": "eval 2",
               "later": "eval 3", "7": "eval 3", "spy": "eval 3", "gone": "eval 4"})
    );
}
