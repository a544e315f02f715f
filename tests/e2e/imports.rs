//! Scripts that import other files.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{META, McpClient, World, assert_has};

#[test]
fn every_form_of_import_and_export_works() {
    let world = World::new();
    world.write(
        "lib/a.js",
        "\u{feff}log('loaded')\r\nexport let count = 0\r\nexport function bump() { count++ }\r\n\
         export const { x, y: [y] } = { x: 1, y: [2] }\r\nconst z = await agent('@echo 3')\r\n\
         export { z as 'the z' }\r\nexport default class {}\r\n(() => {})()",
    );
    world.write("lib/b.ts", "export interface Shape {}\ntype Size = 1; export { Size }\nexport const b: number = 4;\nexport default function named() { return named.name }");
    world.write("lib/all.mjs", "export * from './a.js'; export * as b from './b.js'; export { default as f } from '../lib/b.ts'; export const x = 'own'");
    let script = format!(
        "import A, {{ count, bump, 'the z' as z }} from './lib/a.js'\n{META}\
         import * as all from './lib/all.mjs'; import './lib/a.js'; import {{ Shape, Size }} from './lib/b.ts'
         bump(); all.bump();
         let assigned = 'yes'; try {{ count = 9 }} catch (error) {{ assigned = error.name }}
         return [count, all.count, z, typeof A, Object.keys(all), all.x, all.y, {{ ...all.b }}.b, all.f(), assigned]"
    );
    let outcome = world.run_file(script).completed();
    let keys = ["b", "bump", "count", "f", "the z", "x", "y"];
    assert_eq!(
        outcome["result"],
        json!([2, 2, "3", "function", keys, "own", 2, 4, "named", "TypeError"])
    );
    assert_eq!(outcome["logs"], json!(["loaded"]));
}

#[test]
fn a_bad_import_names_its_file_its_line_and_its_cause_before_any_call() {
    let world = World::new();
    world.write("../secret.js", "export const key = 'hunter2' +");
    symlink("../secret.js", world.project().join("link.js")).unwrap();
    symlink("..", world.project().join("up")).unwrap();
    for (name, text) in [
        ("lib.js", "export const a = 1, b = 2"),
        ("other.js", "export const a = 2"),
        ("both.js", "export * from './lib.js'; export * from './other.js'"),
        ("data.json", "{}"),
        ("ring.js", "\nimport './round.js'"),
        ("round.js", "\n\nimport './ring.js'"),
        ("back.js", "import './test.js'"),
        ("deep.js", "\nimport 'lodash'"),
        ("broken.js", "\nconst = 1"),
        ("twice.js", "let a;\nlet a"),
        ("regex.ts", "let a: 1;\n/(/"),
        ("clock.js", "\nexport const now = () => Date.now()"),
        ("ghost.js", "\nexport { nobody }"),
        ("returns.js", "\nreturn 1"),
    ] {
        world.write(name, text);
    }
    world.write("latin.js", b"\n// caf\xe9");
    for (statement, place, cause) in [
        ("import './none.js'", "test.js:3:8", "there is no file none.js"),
        ("import './lib'", "test.js:3:8", "Did you mean \"./lib.js\"?"),
        ("import './lbi.js'", "test.js:3:8", "Did you mean \"./lib.js\"?"),
        ("import 'zod'", "test.js:3:8", "no packages"),
        ("import fs from 'node:fs'", "test.js:3:16", "none of Node's modules"),
        ("import '/etc/lib.js'", "test.js:3:8", "starts with ./ or ../"),
        ("import '../secret.js'", "test.js:3:8", "outside the project"),
        ("import '../absent.js'", "test.js:3:8", "outside the project"),
        ("import './link.js'", "test.js:3:8", "outside the project"),
        ("import './up/secret.js'", "test.js:3:8", "outside the project"),
        ("import './data.json'", "test.js:3:8", "workspace.read"),
        ("import './ring.js'", "round.js:3:8", "circular: ring.js → round.js → ring.js"),
        ("import './back.js'", "back.js:1:8", "circular: test.js → back.js → test.js"),
        ("import './deep.js'", "deep.js:2:8", "no packages"),
        ("import './broken.js'", "broken.js:2:", "SyntaxError"),
        ("import './twice.js'", "twice.js:2:", "SyntaxError"),
        ("import './regex.ts'", "regex.ts:2:", "SyntaxError"),
        ("import './clock.js'", "clock.js:2:26", "Date.now()"),
        ("import './ghost.js'", "ghost.js:2:10", "does not declare it"),
        ("import './returns.js'", "returns.js:2:1", "cannot `return`"),
        ("import './latin.js'", "latin.js:2", "UTF-8"),
        ("import { c } from './lib.js'", "test.js:3:10", "does not export `c`. It exports a, b"),
        ("import c from './lib.js'", "test.js:3:8", "does not export `default`"),
        ("import { a } from './both.js'", "test.js:3:10", "more than one `export *`"),
        ("import { a } from './lib.js'; let a", "test.js:3:10", "declared again"),
        ("await import('./lib.js')", "test.js:3:7", "import() is not allowed"),
        ("import.meta.url", "test.js:3:1", "import.meta"),
        ("export const a = 1", "test.js:3:1", "exports only `meta`"),
    ] {
        let ran = world.run(&format!("await agent('@echo paid');\n{statement}"));
        ran.failure("SCRIPT_VALIDATION_ERROR");
        assert_has(&ran.stderr, &[place, cause]);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
    assert!(world.prompts().is_empty());
}

#[test]
fn imports_count_against_the_limits_of_a_script() {
    let world = World::new().with_config("[limits]\nscript_bytes = 20000");
    for index in 0..300 {
        world.write(&format!("chain/{index}.js"), format!("import './{}.js'", index + 1));
    }
    world.write("chain/300.js", "");
    let refusal = |body| world.run(body).failure("SCRIPT_VALIDATION_ERROR");
    assert_has(refusal("import './chain/0.js'"), &["at most 255 files"]);
    assert_eq!(world.run("import './chain/46.js'; return 1").result(), 1);
    for name in ["a.js", "b.js"] {
        world.write(name, " ".repeat(12_000));
    }
    assert_has(refusal("import './a.js'; import './b.js'"), &["limits.script_bytes"]);
}

#[test]
fn a_throw_in_an_imported_file_is_shown_there() {
    let world = World::new();
    world.write(
        "lib.ts",
        "type A = 1;\nexport function fail(a: A) {\n  throw new Error('inside')\n}",
    );
    let ran = world.run("import { fail } from './lib.ts'; fail()");
    ran.failure("SCRIPT_ERROR");
    assert_has(&ran.stderr, &["lib.ts:3:3", "throw new Error('inside')"]);
}

#[test]
fn a_resume_uses_the_imports_as_they_were_and_a_reuse_takes_their_edits() {
    let world = World::new().env("PATH", "/usr/bin:/bin");
    let write = |word: &str| {
        for name in ["lib.js", ".agentprism/workflows/word.js"] {
            world.write(name, format!("export const word = '{word}'"));
        }
    };
    write("old");
    world.write(
        ".agentprism/workflows/child.js",
        format!("import {{ word }} from './word.js'\n{META}return word"),
    );
    world.sh("git init -q; git add -A; git commit -qm first");
    let body = "import { word } from './lib.js'
        const before = [await agent('@echo paid'), await workflow('child')];
        await checkpoint('Go?', { label: 'go' });
        return [...before, word, await workflow('child')]";
    world.run(body).paused("checkpoint_required");
    write("new");
    assert_eq!(
        world.resume(&["--answer", "go=true"]).result(),
        json!(["paid", "old", "old", "old"])
    );
    write("newer");
    let again = world.run_with(body, &["--reuse", "last", "--answer", "go=true"]);
    assert_eq!(again.result(), json!(["paid", "newer", "newer", "newer"]));
    assert_eq!(world.prompts().len(), 1);
}

#[test]
fn a_helper_has_the_globals_and_the_state_of_the_workflow_that_imports_it() {
    let world = World::new().with_agent_state();
    world.write(
        "lib.js",
        "let calls = 0;
        export async function ask() { const first = agent('@echo a'); await first; return [args, ++calls, await first.queue('@echo b')] }",
    );
    world.write(
        "child.js",
        format!("{META}import {{ ask }} from './lib.js'; phase('Inner'); return ask()"),
    );
    let body = "import { ask } from './lib.js'; return [await ask(), await workflow('./child.js', 'its own'), await ask()]";
    let result = world.run_with(body, &["--args", "7"]).result();
    assert_eq!(result, json!([[7, 1, "b"], ["its own", 1, "b"], [7, 2, "b"]]));
    let in_phase = world.prompts().iter().map(|it| it.contains("Inner")).collect::<Vec<_>>();
    assert_eq!((in_phase[0], in_phase[2], in_phase[4]), (false, true, false));
}

#[test]
fn imports_reach_the_folders_of_saved_workflows_and_a_text_imports_from_the_project() {
    let world = World::new();
    world.write("lib.js", "export default 'project'");
    let script = format!("import word from './lib.js'\n{META}return word");
    for folder in ["../home/.agentprism/workflows", "../elsewhere"] {
        world.write(&format!("{folder}/lib.js"), format!("export default '{folder}'"));
        world.write(&format!("{folder}/mine.js"), &script);
    }
    assert_eq!(world.cli(&["run", "mine", "--json"]).result(), "../home/.agentprism/workflows");
    let outside = ["run", "../elsewhere/mine.js", "--json"];
    assert_has(world.cli(&outside).failure("SCRIPT_VALIDATION_ERROR"), &["--workflows-dir"]);
    let added = world.cli(&[&outside[..], &["--workflows-dir", "../elsewhere"]].concat());
    assert_eq!(added.result(), "../elsewhere");
    assert_eq!(
        McpClient::connect(&world).run("import word from './lib.js'; return word")["result"],
        "project"
    );
}

#[test]
fn a_worktree_of_the_working_files_has_the_edits_to_an_imported_file() {
    let world = World::new().env("PATH", "/usr/bin:/bin");
    world.write("src/limit.js", "export const limit = 1");
    world.sh("git init -q; git add -A; git commit -qm first");
    world.write("src/limit.js", "export const limit = 2");
    let body = "import { limit } from './src/limit.js'
        return tool('workspace.read', { path: 'src/limit.js' }, { worktree: await worktree({ base: 'working' }) })";
    assert_eq!(world.run(body).result(), "export const limit = 2");
}

#[test]
fn a_file_that_the_policy_hides_is_neither_imported_nor_run() {
    let world =
        World::new().with_config("[policy]\ndeny_read = ['secrets/']\ndeny_write = ['lib.js']");
    world.write("secrets/key.js", "export const key = 'hunter2'");
    world.write("secrets/child.js", format!("{META}return 'hunter2'"));
    world.write("child.js", format!("import {{ key }} from './secrets/key.js'\n{META}return key"));
    for body in [
        "import { key } from './secrets/key.js'; return key",
        "return workflow('./child.js')",
        "return workflow('./secrets/child.js')",
    ] {
        let ran = world.run(body);
        ran.failure("SCRIPT_VALIDATION_ERROR");
        assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));
    }
    world.write("lib.js", "export default 1");
    assert_eq!(world.run("import one from './lib.js'; return one").result(), 1);
}

#[test]
fn an_imported_file_that_a_call_has_edited_counts_like_any_other() {
    let world = World::new().env("PATH", "/usr/bin:/bin");
    world.write("lib.js", "export const a = 1\n");
    world.sh("git init -q; git add -A; git commit -qm first");
    let body = "import './lib.js'; return agent('@sh echo // edit >> lib.js')";
    world.run(body).completed();
    world.sh("git checkout lib.js");
    assert_has(world.run_with(body, &["--reuse", "last"]).usage_error(), &["lib.js"]);
}
