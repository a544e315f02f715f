//! `URL`, `structuredClone` and the other built-ins of the Web, in workflows and in the REPL.

use serde_json::{Value, json};

use crate::support::{McpClient, World};

/// Each expression, with the text of its value or the name of its error in Node 22.
const CASES: &[(&str, &str)] = &[
    (
        "new URL('../c d?q=é#f', 'HTTPS://me:pw@Example.com:443/a/b/')",
        "https://me:pw@example.com/a/c%20d?q=%C3%A9#f",
    ),
    (
        r"JSON.stringify({ url: new URL('http://bücher.example/\ud800') })",
        r#"{"url":"http://xn--bcher-kva.example/%EF%BF%BD"}"#,
    ),
    (
        "(u => [u.origin, u.host, u.port, u.pathname])(new URL('ws://[::1]:81'))",
        "ws://[::1]:81,[::1]:81,81,/",
    ),
    (
        "[URL.canParse('/a'), URL.canParse('/a', 'http://0x7f.1'), URL.parse('nope') === null]",
        "false,true,true",
    ),
    (
        "Object.assign(new URL('http://a.test/'), { protocol: 'https', port: 'x', hash: 'h' })",
        "https://a.test/#h",
    ),
    (
        "(u => (u.searchParams.append('b', '1 +'), u))(new URL('http://a.test/?a=%20#h'))",
        "http://a.test/?a=+&b=1+%2B#h",
    ),
    ("(u => [u.searchParams, u.search = 'b=2'][0].get('b'))(new URL('http://a.test/?a=1'))", "2"),
    ("(u => (u.searchParams.delete('a'), u))(new URL('http://a.test/?a=1'))", "http://a.test/"),
    ("new URL('nope')", "throws TypeError"),
    ("new URL('http://a.test/').href = 'nope'", "throws TypeError"),
    (r"new URLSearchParams({ a: '\ud800', b: 'x&y' })", "a=%EF%BF%BD&b=x%26y"),
    ("[...new URLSearchParams('?a=1&&b&c=%ff+%zz')].join('|')", "a,1|b,|c,\u{fffd} %zz"),
    ("(p => (p.set('a', 9), p.sort(), p))(new URLSearchParams('b=2&a=1&b=1&a=3'))", "a=9&b=2&b=1"),
    (
        "(p => (p.delete('a', 1), [p.size, p.has('a', 2)]))(new URLSearchParams('a=1&a=2'))",
        "1,true",
    ),
    ("new URLSearchParams([['a']])", "throws TypeError"),
    (r"new TextEncoder().encode('é\ud800')", "195,169,239,191,189"),
    (
        "JSON.stringify(new TextEncoder().encodeInto('a😀é', new Uint8Array(6)))",
        r#"{"read":3,"written":5}"#,
    ),
    ("new TextDecoder().decode(Uint8Array.of(0xef, 0xbb, 0xbf, 0x61, 0xff))", "a\u{fffd}"),
    (
        "new TextDecoder('utf8', { ignoreBOM: true }).decode(Uint8Array.of(239, 187, 191)).length",
        "1",
    ),
    (
        "(d => [195, 169].map(b => d.decode(Uint8Array.of(b), { stream: 1 })))(new TextDecoder())",
        ",é",
    ),
    (
        "new TextDecoder('utf-16le').decode(new DataView(Uint8Array.of(0, 0xac, 0x20).buffer, 1))",
        "€",
    ),
    ("new TextDecoder('shift_jis').decode(Uint8Array.of(0x82, 0xa0))", "あ"),
    ("new TextDecoder('utf-8', { fatal: true }).decode(Uint8Array.of(0xc3))", "throws TypeError"),
    ("new TextDecoder('utf-7')", "throws RangeError"),
    ("new TextDecoder().decode('text')", "throws TypeError"),
    ("[btoa('é'), atob(' 6Q ')]", "6Q==,é"),
    ("btoa('€')", "throws InvalidCharacterError"),
    ("atob('*')", "throws InvalidCharacterError"),
    ("(a => (a.push(a), (c => c !== a && c[0] === c)(structuredClone(a))))([])", "true"),
    ("[...structuredClone(new Map([[1n, new Set([new Date(5)])]])).get(1n)][0].getTime()", "5"),
    (
        "(e => [e, e.cause])(structuredClone(new RangeError('far', { cause: /a/g })))",
        "RangeError: far,/a/g",
    ),
    (
        "JSON.stringify(structuredClone({ get a() { return 1 }, b: new (class { c = 2 })() }))",
        r#"{"a":1,"b":{"c":2}}"#,
    ),
    ("Object.keys(structuredClone(Object.assign([1, , 3], { more: 4 })))", "0,2,more"),
    (
        "(a => structuredClone([a, a.buffer]))(Int8Array.of(1)).reduce((a, b) => a.buffer === b)",
        "true",
    ),
    (
        "(b => [structuredClone(b, { transfer: [b] }).byteLength, b.byteLength])(new ArrayBuffer(2))",
        "2,0",
    ),
    ("structuredClone({ f() {} })", "throws DataCloneError"),
    ("structuredClone(Symbol())", "throws DataCloneError"),
    ("structuredClone(Promise.resolve())", "throws DataCloneError"),
];

/// An expression for an array with the outcome of each case.
fn all_cases() -> String {
    let cases = Vec::from_iter(CASES.iter().map(|(code, _)| format!("() => {code}"))).join(",\n");
    let outcome = "(f) => { try { return String(f()) } catch (e) { return 'throws ' + e.name } }";
    format!("[{cases}].map({outcome})")
}

#[track_caller]
fn check(results: &Value) {
    for (index, (code, expected)) in CASES.iter().enumerate() {
        assert_eq!(results[index], *expected, "{code}");
    }
}

#[test]
fn a_workflow_gets_the_values_and_errors_that_node_gives() {
    check(&World::new().run(&format!("return {}", all_cases())).completed()["result"]);
}

#[test]
fn a_workflow_can_return_a_url_and_take_the_names_for_itself() {
    let body = "const TextDecoder = 1;
        URLSearchParams = 2;
        return [new URL('HTTP://a.test'), TextDecoder, URLSearchParams]";
    assert_eq!(World::new().run(body).completed()["result"], json!(["http://a.test/", 1, 2]));
}

#[test]
fn the_repl_keeps_a_url_across_cells_and_lists_only_the_names_of_the_user() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let names = "workspace().bindings.map((binding) => binding.name)";
    server.value("const page = new URL('http://a.test/?a=1')");
    server.value("page.searchParams.set('b', 2)");
    check(&server.json(&all_cases()));
    assert_eq!(server.json(names), json!(["page"]));

    server.value("const URL = 'mine'");
    assert_eq!(server.json("[page, URL]"), json!(["http://a.test/?a=1&b=2", "mine"]));
    assert_eq!(server.json(names), json!(["page", "URL"]));
    server.value("delete globalThis.URL");
    assert_eq!(server.json("page instanceof URL"), true);
}
