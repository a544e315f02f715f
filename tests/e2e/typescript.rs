//! Scripts in TypeScript, whose types are stripped.

use serde_json::{Value, json};

use crate::support::{META, McpClient, Ran, World, assert_has};

fn run(world: &World, body: &str) -> Ran {
    world.write("test.ts", format!("{META}{body}"));
    world.cli(&["run", "test.ts", "--json"])
}

/// Each body, and what it returns once it is compiled as TypeScript defines.
const STRIPPED: &[(&str, &str)] = &[
    ("const a: number = 1, b: Array<string> = ['é']; let c!: 'ü'; c = 'ü'; return [a, b, c]", r#"[1,["é"],"ü"]"#),
    ("interface A { a: 1 } type B<T> = T | 'ß'; declare const c: A; declare function d(): void; return 1", "1"),
    ("namespace N { export type A = 1 } declare namespace M { const a: 1 } declare enum E { A } return 1", "1"),
    ("function f(a: string): 1; function f(a?: unknown, ...r: 1[]) { return r.length } return f(1, 1)", "1"),
    ("function f(this: Date /* , */, a /* ? */ ?: 1, { b }: any = { b: 2 }) { return [a, b] } return f(1)", "[1,2]"),
    ("const f = <T,>(a: T): T => a, m = new Map<string, 1>(); return [f<1>(1), f?.<2>(2), m.size]", "[1,2,0]"),
    ("const f = (a: 1): {\n a: 1\n} => ({ a }); return f(1)", r#"{"a":1}"#),
    ("const f = async <\n T\n>(a: T) => a; return await f(3)", "3"),
    ("function f() { return <\n T\n>(a: T) => a } return f()(4)", "4"),
    ("const a = { b: [1] } as const satisfies object; return a!.b![0]! + (1 as number)", "2"),
    ("let a: any = 1; (a as number) += 1; a!++; return a", "3"),
    ("const f = () => 1\nconst g = f as any\n(function () {})\nreturn typeof g", r#""function""#),
    ("let a: number\n[1].forEach((b) => { a = b })\nreturn a", "1"),
    ("let a = 1\ntype B = 2\n[a] = [5]\nreturn a", "5"),
    ("let a = 1\ninterface B {}\n[a] = [5]\nreturn a", "5"),
    ("try { throw 1 } catch (error: unknown) { return error }", "1"),
    ("for (const a of [1] as number[]) for (let b: number = a; ; ) return b", "1"),
    ("const a = 2; return a + 1 as number === 3", "true"),
    ("const t = <T,>(s: T) => 7; return t<1>`a`", "7"),
    (
        "interface I {} abstract class A<T> implements I, I { abstract f(): T; abstract g: T; declare h: 1; [k: string]: any
            protected static readonly s: number = 1; private p?: T; q!: T; r = 1
            private ['c']() { return 2 } m?(): void; n(a: 1): 1; n(a: any) { return a } get v(): 3 { return 3 } }
        class B extends A<1> { public override f() { return 1 as const } }
        const b = new B(); return [Object.keys(b), B.s, b.c(), b.f(), b.n(4), b.v]",
        r#"[["p","q","r"],1,2,1,4,3]"#,
    ),
];

#[test]
fn types_are_stripped_and_the_code_means_the_same() {
    let expected = |(_, json): &(&str, &str)| json.parse::<Value>().unwrap();
    let calls = STRIPPED.iter().map(|(body, _)| format!("await (async () => {{ {body}\n}})()"));
    let body = format!("return [\n{}]", calls.collect::<Vec<_>>().join(",\n"));
    let results = run(&World::new(), &body).result();
    for (case, result) in STRIPPED.iter().zip(results.as_array().unwrap()) {
        assert_eq!(*result, expected(case), "{}", case.0);
    }
}

#[test]
fn what_needs_more_than_stripping_is_refused_at_its_line_before_any_call() {
    let world = World::new();
    for (code, cause) in [
        ("enum Colour { Red }", "an `enum`"),
        ("const enum Colour { Red }", "an `enum`"),
        ("namespace A { export const a = 1 }", "a `namespace`"),
        ("class A { constructor(private a: 1) {} }", "a parameter property"),
        ("const a = <number>1;", "value as Type"),
        ("import a = require('./a.js');", "`import name =`"),
        ("const a = 2 ** 2 as number ** 3;", "parentheses"),
        ("@sealed class A {}", "a decorator"),
        ("const a: = 1;", "SyntaxError"),
    ] {
        let ran = run(&world, &format!("await agent('@echo paid');\n{code}"));
        assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &[cause]);
        assert_has(&ran.stderr, &["test.ts:3:", code]);
    }
    assert!(world.prompts().is_empty());
}

#[test]
fn an_error_names_the_line_and_column_as_they_were_written() {
    let ran = run(
        &World::new(),
        "interface A {\n  a: 'é';\n}\nconst a: 'üü' = 'üü'; throw new Error(a as string);",
    );
    assert_has(ran.failure("SCRIPT_ERROR"), &["üü"]);
    assert_has(&ran.stderr, &["test.ts:5:23", "const a: 'üü' = 'üü'"]);
}

#[test]
fn meta_may_have_a_type_and_types_may_come_before_it() {
    let world = World::new();
    world.write(
        ".agentprism/workflows/typed.workflow.ts",
        "import type { A } from 'anywhere';\r\ntype B = 1;\r\nexport interface C {}\r\n\
         export const meta: Workflow.Meta = { name: 'a', description: 'b' as string } satisfies object;\r\nreturn agent('@echo ran' as string)",
    );
    assert_eq!(world.cli(&["run", "typed", "--json"]).result(), "ran");
    assert_eq!(world.run("return workflow('typed')").result(), "ran");
}

#[test]
fn a_text_with_no_file_name_is_javascript_unless_it_parses_only_as_typescript() {
    let world = World::new();
    let mut client = McpClient::connect(&world);
    assert_eq!(client.run("const a: number = 1; return a")["result"], 1);
    assert_eq!(client.run("const a = 1, b = 2; return a < b > (0)")["result"], json!(true));
    assert_has(
        world.run("const a: number = 1").failure("SCRIPT_VALIDATION_ERROR"),
        &["SyntaxError"],
    );
}
