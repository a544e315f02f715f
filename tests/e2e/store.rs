//! What a run leaves on disk.

use std::os::unix::fs::PermissionsExt;

use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{World, assert_has};

fn journal(world: &World) -> Vec<(Option<u32>, Option<String>, bool)> {
    let db = Connection::open(world.database()).unwrap();
    let mut query =
        db.prepare("SELECT call, value, error IS NOT NULL FROM journal ORDER BY seq").unwrap();
    query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
}

#[test]
fn the_journal_has_the_order_in_which_the_script_saw_its_results() {
    let world = World::new();
    let body = r"const seen = [];
        await parallel(Array.from({ length: 60 }, (_, n) => async () => seen.push(+await agent(`@sleep ${n * 37 % 23}\n@echo ${n}`))));
        return seen";
    let seen = world.run_with(body, &["--concurrency", "16"]).result();
    assert_eq!(json!(journal(&world).iter().map(|entry| entry.0).collect::<Vec<_>>()), seen);
}

#[test]
fn results_failures_and_refusals_are_durable_before_the_script_acts_on_them() {
    let world = World::new();
    let body = "await agent('@echo a'); await agent('@silent'); await agent('').catch(() => {}); await agent('@hang')";
    let run = world.start(body, &[]);
    world.wait_for_prompts(3);
    run.signal(Signal::KILL);
    run.finish();
    let expected = [
        (Some(0), Some("\"a\"".to_owned()), false),
        (Some(1), Some("null".to_owned()), true),
        (None, None, true),
    ];
    assert_eq!(journal(&world), expected);
}

#[test]
fn only_its_owner_can_read_the_store() {
    let world = World::new();
    let root = world.path("elsewhere");
    let world = world.env("AGENTPRISM_PERSISTENCE_ROOT", root.display());
    world.run("").completed();
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&root), mode(&root.join("store.db"))), (0o700, 0o600));
}

#[test]
fn processes_that_start_together_share_one_new_store() {
    let world = World::new();
    world.write("a.js", format!("{}return agent('a')", crate::support::META));
    let runs = [(); 6].map(|()| world.spawn(&["run", "a.js", "--json"]));
    for run in runs {
        assert_eq!(run.finish().result(), "ok");
    }
    assert_eq!(journal(&world).len(), 6);
}

#[test]
fn a_newer_store_is_used_only_while_it_allows_this_release() {
    let world = World::new();
    world.run("").completed();
    let change = |sql| Connection::open(world.database()).unwrap().execute_batch(sql).unwrap();
    change("CREATE TABLE later (x); PRAGMA user_version = 99");
    world.run("").completed();

    change("UPDATE compatibility SET oldest_writer = 99");
    let before = std::fs::read(world.database()).unwrap();
    let ran = world.run("await agent('a')");
    assert_eq!((ran.code, world.prompts().len()), (Some(1), 0));
    assert_has(&ran.stderr, &["a newer agentprism wrote it", "format 99"]);
    assert!(std::fs::read(world.database()).unwrap() == before);
}

#[test]
fn a_damaged_store_is_reported_and_left_alone() {
    let world = World::new();
    let garbage = "this is not a database ".repeat(100);
    world.write("../home/.agentprism/workflows/store.db", &garbage);
    let ran = world.run("");
    assert_eq!(ran.code, Some(1));
    assert_has(&ran.stderr, &[".agentprism/workflows", "not a database"]);
    assert_eq!(std::fs::read_to_string(world.database()).unwrap(), garbage);
}
