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
    world.sql("CREATE TABLE later (x); PRAGMA user_version = 99");
    world.run("").completed();

    world.sql("UPDATE compatibility SET oldest_writer = 99");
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

#[test]
fn a_failed_write_pauses_the_run_and_starts_no_further_call() {
    let world = World::new();
    world.run("").completed();
    world.sql("CREATE TRIGGER full BEFORE INSERT ON journal WHEN NEW.seq = 2 BEGIN SELECT raise(FAIL, 'the disk is full'); END");
    let body = "const all = []; for (let n = 0; n < 5; n++) try { all.push(await agent(`@echo ${n}`)) } catch {} return all";
    assert_has(&world.run(body).paused("persistence_error")["detail"], &["the disk is full"]);
    assert_eq!(world.tasks(), ["@echo 0", "@echo 1", "@echo 2"]);

    world.sql("DROP TRIGGER full");
    world.forget_prompts();
    assert_eq!(world.resume(&[]).result(), json!(["0", "1", "2", "3", "4"]));
    assert_eq!(world.tasks(), ["@echo 2", "@echo 3", "@echo 4"]);
    let events = world.events();
    assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
}

#[test]
fn a_store_that_takes_no_write_at_all_still_gives_a_pause() {
    let world = World::new();
    let run = world.start("await agent('@wait go'); await agent('next')", &[]);
    world.wait_for_calls("running", 1);
    world.sql("CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT raise(FAIL, 'the disk is full'); END");
    world.write("go", "");
    assert_has(&run.finish().paused("persistence_error")["detail"], &["the disk is full"]);
    assert_eq!((world.prompts().len(), &world.status()["status"]), (1, &json!("paused")));
}

#[test]
fn prune_deletes_old_runs_but_keeps_paused_ones_unless_they_are_named() {
    let world = World::new();
    let ids = || {
        world
            .cli(&["runs", "--json"])
            .json()
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["runId"].clone())
            .collect::<Vec<_>>()
    };
    let paused = world.run("await agent('@fail -32000')").paused("auth_required")["runId"].take();
    let finished = world.run("return agent('a')").completed()["runId"].take();
    world.cli(&["prune"]);
    assert_has(
        world.cli(&["prune", "--older-than", "0s", "--dry-run"]).stdout,
        &[finished.as_str().unwrap()],
    );
    assert_eq!(ids(), [finished, paused.clone()]);
    assert_has(
        world.cli(&["prune", "--older-than", "0s"]).stderr,
        &["deleted 1 run", "kept 1 paused run"],
    );
    assert_eq!((ids(), journal(&world)), (vec![paused], Vec::new()));
    assert_eq!(world.on_latest("prune", &[]).code, Some(0));
    assert_eq!(ids().len(), 0);

    let _run = world.start("await agent('@wait never')", &[]);
    world.wait_for_prompts(3);
    assert_has(world.on_latest("prune", &[]).usage_error(), &["is running"]);
}

#[test]
fn prune_passes_over_an_unreadable_run_and_deletes_it_when_it_is_named() {
    let world = World::new();
    world.run("return agent('a')").completed();
    world.run("return agent('b')").completed();
    let damaged = world.latest_run();
    world.sql("UPDATE attempts SET limits = '{' WHERE key = (SELECT max(key) FROM attempts)");
    assert_has(
        world.cli(&["prune", "--older-than", "0s"]).stderr,
        &["deleted 1 run", &format!("agentprism prune {damaged}")],
    );
    assert_eq!(world.cli(&["prune", &damaged, "--dry-run"]).code, Some(0));
    assert_eq!(journal(&world).len(), 1);
    assert_eq!(world.cli(&["prune", &damaged]).code, Some(0));
    assert_eq!(journal(&world).len(), 0);
    assert_has(world.cli(&["prune", &damaged]).usage_error(), &["No workflow run found"]);
}

#[test]
fn an_emptied_database_does_not_cost_its_log() {
    let world = World::new();
    world.run("return 1").completed();
    let log = world.database().with_file_name("store.db-wal");
    std::fs::write(world.database(), "").unwrap();
    std::fs::write(&log, "all that is left").unwrap();
    assert_has(world.cli(&["runs"]).stderr, &["store.db is empty"]);
    assert_eq!(std::fs::read_to_string(log).unwrap(), "all that is left");
}
