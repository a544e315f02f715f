//! What each release stored opens whole in this one.

use std::fs::File;

use serde_json::json;

use crate::support::{META, World, assert_has, repository_file};

/// One store in each format. Each holds one run of [`BODY`], paused at its checkpoint in its second
/// attempt.
pub const FIXTURES: [&str; 2] =
    ["tests/fixtures/store-format-1.db.zst", "tests/fixtures/store-format-2.db.zst"];
const BODY: &str = "phase('Gather'); log('gathering');
        const notes = await parallel(['@echo one', '@silent'].map((prompt) => () => agent(prompt)));
        const count = await agent('@echo 2', { schema: { type: 'integer' } });
        const target = await checkpoint('Where to?', { kind: 'input', headless: 'pause' });
        return { args, notes, count, last: await agent(`@echo ${target}`) }";

/// Rewrites the newest fixture. Do this only for a format that has not been released, with
/// `AGENTPRISM_WRITE_FIXTURE=1 cargo test format_2`.
fn write_fixture() {
    let (world, project) = (World::new(), tempfile::tempdir().unwrap());
    std::fs::write(project.path().join("notes.txt"), "kept").unwrap();
    std::fs::write(project.path().join("lib.ts"), "export const word: string = 'lost'").unwrap();
    let child = "import { word } from './lib.ts';
        export const meta = { name: 'a', description: 'b', args: { type: 'string', default: ' and found' } };
        return word + args";
    std::fs::write(project.path().join("child.js"), child).unwrap();
    let body = format!(
        "import {{ word }} from './lib.ts'; const said = await workflow('./child.js');
        parallel([() => {{ throw new Error(`${{word}}, ${{said}}`) }}]); {BODY}"
    );
    let flags =
        ["--args", "[7]", "--permissions", "allow", "--cwd", project.path().to_str().unwrap()];
    let script = project.path().join("test.js");
    std::fs::write(&script, format!("{META}{body}")).unwrap();
    let ran = world.cli(&[&["run", script.to_str().unwrap(), "--json"], &flags[..]].concat());
    ran.paused("checkpoint_required");
    world.resume(&["--retry-failed"]).paused("checkpoint_required");
    world.sql(
        "UPDATE admissions SET pins = json_set(pins, '$.workflowFolders', json('[]')); VACUUM",
    );
    let bytes = zstd::encode_all(File::open(world.database()).unwrap(), 19).unwrap();
    std::fs::write(repository_file(FIXTURES[1]), bytes).unwrap();
}

fn open(fixture: &str) -> World {
    let world = World::new();
    let bytes = zstd::decode_all(File::open(repository_file(fixture)).unwrap()).unwrap();
    world.write("../home/.agentprism/workflows/store.db", bytes);
    assert_eq!(
        (&world.status()["attempt"], &world.status()["pauseReason"]),
        (&json!(2), &json!("checkpoint_required"))
    );
    let first = world.on_latest("status", &["--attempt", "1", "--json"]).json();
    assert_eq!(first["callCounts"]["done"], 2);
    assert_has(json!(world.events()), &["gathering"]);
    world
}

#[test]
fn a_run_of_format_1_resumes() {
    let world = open(FIXTURES[0]);
    let outcome = world.resume(&["--answer", "3=\"home\""]).with_failures();
    assert_eq!(
        outcome["result"],
        json!({"args": [7], "notes": ["one", null], "count": 2, "last": "home"})
    );
    assert_eq!(
        (world.tasks(), &outcome["tokenUsage"]["cost"]),
        (vec!["@echo home".to_owned()], &json!(0.05))
    );
}

#[test]
fn a_run_of_format_1_is_reused_though_it_has_no_record_of_its_files() {
    let world = open(FIXTURES[0]);
    let ran = world.run_with(BODY, &["--args", "[7]", "--reuse", &world.latest_run()]);
    assert_eq!(ran.paused("checkpoint_required")["reuse"]["reused"], 2);
    assert_eq!(world.tasks(), ["@silent"]);
}

#[test]
fn a_run_of_format_2_keeps_its_files_its_imports_its_settings_and_its_lapses() {
    if std::env::var_os("AGENTPRISM_WRITE_FIXTURE").is_some() {
        write_fixture();
    }
    let world = open(FIXTURES[1]);
    let id = world.latest_run();
    assert_has(world.run_with(BODY, &["--reuse", &id]).usage_error(), &["notes.txt"]);

    let outcome =
        world.resume(&["--cwd", ".", "--answer", r#"3="x\n@permission""#]).with_failures();
    assert_eq!(
        outcome["result"],
        json!({"args": [7], "notes": ["one", null], "count": 2, "last": "xyes"})
    );
    assert_has(&outcome["failures"]["lapses"][0]["message"], &["lost, lost and found"]);
    assert_eq!(world.prompts().len(), 1);
}
