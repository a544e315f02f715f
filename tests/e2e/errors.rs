//! A mistake in a script is reported with its file, line, column and source line.

use serde_json::json;

use crate::support::{META, World, assert_has};

/// `place` is "line:column".
#[track_caller]
fn check(script: &str, code: &str, place: &str, message: &str) {
    let ran = World::new().run_file(script);
    let line: usize = place.split(':').next().unwrap().parse().unwrap();
    let source_line = script.lines().nth(line - 1).unwrap_or_default();
    let expected = [message, &format!("--> test.js:{place}"), &format!("{line} | {source_line}")];
    assert_has(ran.failure(code), &expected);
    assert_has(&ran.stderr, &expected);
    assert_eq!(ran.json()["errorLocation"]["sourceLine"], source_line);
}

#[track_caller]
fn check_rejected(script: &str, place: &str, message: &str) {
    check(script, "SCRIPT_VALIDATION_ERROR", place, message);
}

#[track_caller]
fn check_thrown(body: &str, place: &str, message: &str) {
    check(&format!("{META}{body}"), "SCRIPT_ERROR", place, message);
}

#[test]
fn a_syntax_error_is_rejected() {
    check_rejected(&format!("{META}const é = '😀' +* 2;"), "2:16", "SyntaxError");
    check_rejected(&format!("{META}let a;\nlet a;"), "3:", "SyntaxError");
    check_rejected(&format!("{META}\n/(/.test('')"), "3:", "SyntaxError");
    check_rejected(&format!("{META}}}); (function () {{"), "2:1", "SyntaxError");
}

#[test]
fn the_frame_points_at_the_column() {
    let ran = World::new().run("\tconst x = ;");
    let frame = " --> test.js:2:12\n2 | \tconst x = ;\n  | \t          ^";
    assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &[frame]);
}

#[test]
fn packages_and_exports_are_rejected() {
    check_rejected(&format!("{META}import fs from 'fs';"), "2:16", "no packages");
    check_rejected(&format!("{META}await import('fs');"), "2:7", "import() is not allowed");
    check_rejected(&format!("{META}export default 1;"), "2:1", "exports only `meta`");
}

#[test]
fn a_missing_meta_is_rejected() {
    for script in
        ["", "return 1", "const meta = {}", "export let meta = {}", "export const meta = {}, b = 1"]
    {
        check_rejected(script, "1:1", "must start with `export const meta");
    }
}

#[test]
fn a_bad_meta_is_rejected_at_the_bad_part() {
    let cases = [
        ("description: ' '", "3:16", "meta.description must be a string"),
        ("name: NAME", "3:9", "the variable `NAME`"),
        ("x: f()", "3:6", "a call"),
        ("x: `${1}`", "3:6", "a template"),
        ("x: [1, , 2]", "3:", "an array hole"),
        ("...other", "3:3", "a spread"),
        ("['x']: 1", "3:3", "a computed key"),
        ("x() {}", "3:3", "a method"),
        ("__proto__: {}", "3:3", "the key `__proto__`"),
        ("model: 5", "3:10", "meta.model must be a string"),
        ("phases: ['Plan']", "3:12", "meta.phases must be an array of objects"),
        ("phases: [{ detail: 'd' }]", "3:12", "meta.phases[0].title"),
    ];
    for (field, place, message) in cases {
        check_rejected(
            &format!("export const meta = {{\n  name: 'n', description: 'd',\n  {field}\n}}"),
            place,
            message,
        );
    }
    check_rejected("export const meta = { description: 'd' }", "1:21", "meta.name");
    check_rejected("export const meta = {}\n(async () => {})()", "1:21", "Is a `;` missing?");
}

#[test]
fn a_meta_may_hold_any_plain_literal() {
    let script = "/* é */ export const meta = { name: `n`, 'description': 'd', x: [-1.5, null, { y: true }], };return 1";
    assert_eq!(World::new().run_file(script).result(), 1);
}

#[test]
fn a_throw_names_its_place() {
    check_thrown("log('é'); throw new Error('boom')", "2:11", "Error: boom");
    check_thrown("await agent('a');\n  throw 'text'", "3:3", "Uncaught text");
    check_thrown("throw { code: 7 }", "2:1", "Uncaught {\"code\":7}");
    check_thrown("function f(a) {\n  return a.b.c\n}\nf({})", "3:", "TypeError");
    check_thrown("const é = '😀'; if (args) throw 1; missing", "2:35", "missing is not defined");
    check_thrown(
        "log(1);\nconst { dirs } = args",
        "3:18",
        "cannot destructure or loop over undefined",
    );
    check_thrown("log(1);\nfor (const [a] of await agent('@silent')) {}", "3:19", "loop over null");
    check_thrown("\nJSON.parse('{')", "3:", "SyntaxError");
}

#[test]
fn a_throw_on_the_first_line_names_its_place() {
    check(
        "export const meta = { name: 'é', description: 'd' }; missing",
        "SCRIPT_ERROR",
        "1:54",
        "ReferenceError",
    );
}

#[test]
fn an_unhandled_rejection_fails_the_run() {
    check_thrown(
        "(async () => { throw new Error('lost') })();\nawait agent('@wait never')",
        "2:16",
        "unhandled rejection: Error: lost",
    );
    let handled_later = "const p = Promise.reject(1); await 0; return p.catch(() => 'caught')";
    assert_eq!(World::new().run(handled_later).result(), "caught");
}

#[test]
fn a_promise_that_nothing_can_settle_fails_at_once() {
    let ran = World::new().run("await agent('a'); await new Promise(() => {})");
    assert_has(ran.failure("SCRIPT_ERROR"), &["nothing can settle"]);
}

#[test]
fn a_result_that_json_cannot_hold_gives_the_return_and_the_path() {
    let cases = [
        ("{ rows: [1, { id: 5n }] }", "result.rows[1].id is a BigInt"),
        ("{ 'by name': new Map([[1, 2]]) }", "result[\"by name\"] is a Map"),
        ("[new Set()]", "result[0] is a Set"),
        ("{ f() {} }", "result.f is a function"),
        ("{ answer: agent('a') }", "result.answer is a Promise"),
        ("((a) => (a.list = [a], a))({})", "result.list[0] contains itself"),
        ("Array.from({ length: 101 }).reduce((inner) => [inner], 0)", "limit of 100 levels"),
    ];
    for (value, message) in cases {
        check_thrown(&format!("if (args) return 1;\n  return {value}"), "3:3", message);
    }
}

#[test]
fn a_result_loses_nothing_silently() {
    let body = "const shared = [1]; return { a: shared, b: shared, mean: 0 / 0, error: new RangeError('r'), cut: '😀'[0] }";
    let outcome = World::new().run(body).completed();
    let error = json!({"name": "RangeError", "message": "r"});
    assert_eq!(
        outcome["result"],
        json!({"a": [1], "b": [1], "mean": null, "error": error, "cut": "\u{fffd}"})
    );
    assert_has(&outcome["warnings"], &["test.js:2:21", "result.mean is NaN"]);
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let world = World::new();
    world.write("big.js", format!("{META}//{}", "x".repeat(1 << 20)));
    assert_has(
        world.cli(&["run", "big.js"]).usage_error(),
        &["big.js is larger than the limit of 1 MiB"],
    );
    let deep = format!("{}{}", "[".repeat(101), "]".repeat(101));
    assert_has(
        world.run_with("", &["--args", &deep]).failure("SCRIPT_VALIDATION_ERROR"),
        &["100 levels"],
    );
    let nested = format!("return {}1{}", "(".repeat(100_000), ")".repeat(100_000));
    assert_has(world.run(&nested).failure("SCRIPT_VALIDATION_ERROR"), &["too deeply"]);
}

#[test]
fn a_file_that_is_not_utf8_names_the_line() {
    let ran = World::new().run_file([META.as_bytes(), b"return 'caf\xe9'"].concat());
    assert_has(ran.usage_error(), &["test.js:2", "not UTF-8"]);
}

#[test]
fn a_credential_in_an_error_is_hidden_in_the_outcome() {
    let ran = World::new().run("throw new Error('bad key sk-ant-' + 'a1B2'.repeat(10))");
    let outcome = ran.json().to_string();
    assert!(outcome.contains("bad key [REDACTED]") && !outcome.contains("a1B2a1B2"), "{outcome}");
}

#[test]
fn what_is_not_a_function_is_named() {
    let world = World::new();
    let cases = [
        ("x.missing()", "x.missing"),
        ("x.y.missing(1, x.y, (a) => a.b())", "x.y.missing"),
        ("log(JSON.stringify(x.missing(3)))", "x.missing"),
        ("x[key]()", "x[key]"),
        ("key(2)", "key"),
        ("[1]\n  .map(same)\n  .flatten()\n  .join()", "[1].map(same).flatten"),
        ("same(() => x.inner())()", "x.inner"),
        ("x.outer(same(key))", "same or x.outer"),
    ];
    let thunks: Vec<_> = cases.iter().map(|(call, _)| format!("() => {call}")).collect();
    let body = format!(
        "const x = {{ y: {{}} }}, key = 'k', same = (a) => a; await parallel([{}])",
        thunks.join(",\n")
    );
    let lapses = world.run(&body).with_failures()["failures"]["lapses"].take();
    for (index, (_, name)) in cases.iter().enumerate() {
        assert_has(&lapses[index]["message"], &[&format!("TypeError: {name} is not a function")]);
    }
    assert_has(
        world.run("const x = {}; x.missing()").failure("SCRIPT_ERROR"),
        &["x.missing is not a function"],
    );
    assert_has(
        crate::support::McpClient::connect(&world).thrown("const x = {}; x.missing()"),
        &["x.missing is not"],
    );
}
