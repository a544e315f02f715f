//! The store keeps a large text once, and shrinks when runs are pruned.

use std::fs::{self, File};

use serde_json::json;

use crate::support::{World, repository_file};

const MB: u64 = 1_000_000;
/// A script with eight different answers of 1 MB. One is repeated in a prompt, and another in the
/// result.
const BODY: &str = r"
    const answers = await parallel([...'abcdefgh'].map((letter) => () => agent(`@echo ${letter}\n@bytes 1000000`)));
    await agent(`@echo fine\n${answers[0]}`);
    await checkpoint('Go on?', { label: 'go' });
    return [answers.map((answer) => answer[0] + answer.length).join(), answers[1]]";

fn world() -> World {
    World::new().with_config("limits.transcript_bytes = 0")
}

fn size(world: &World) -> u64 {
    let log = world.database().with_extension("db-wal");
    [world.database(), log].iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

/// Unlike the files' size, this does not depend on when the log was last written back.
fn bytes_in_use(world: &World) -> u64 {
    let sql = "SELECT (page_count - freelist_count) * page_size
               FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let db = rusqlite::Connection::open(world.database()).unwrap();
    db.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap().into()
}

#[test]
fn retries_and_reuses_add_no_copies_and_the_last_prune_frees_the_space() {
    let world = world();
    world.run("return 1").completed();
    let (empty, used) = (size(&world), bytes_in_use(&world));
    world.run(BODY).paused("checkpoint_required");
    world.resume(&["--retry-failed"]).paused("checkpoint_required");
    let result = world.resume(&["--retry-failed", "--answer", "go=true"]).result();
    assert_eq!(result[0].as_str().unwrap().matches("1000001").count(), 8);
    let first = world.latest_run();
    let reuse = |run: &str| world.run_with(BODY, &["--reuse", run, "--answer", "go=true"]).result();
    assert_eq!(reuse(&first), result);
    let added = bytes_in_use(&world) - used;
    assert!(added < 11 * MB, "{added} bytes");

    let second = world.latest_run();
    assert_eq!(world.cli(&["prune", &first]).code, Some(0));
    assert_eq!(reuse(&second), result);
    assert_eq!(world.prompts().len(), 9);

    assert_eq!(world.cli(&["prune", &second, &world.latest_run()]).code, Some(0));
    assert!(size(&world) < empty + MB / 2, "{} bytes", size(&world));
}

#[test]
fn results_that_a_run_has_yet_to_reuse_outlive_the_run_that_made_them() {
    let world = world();
    let result = world.run_with(BODY, &["--answer", "go=true"]).result();
    let first = world.latest_run();
    let later = format!("await checkpoint('Start?', {{ label: 'start' }}); {BODY}");
    world.run_with(&later, &["--reuse", &first]).paused("checkpoint_required");
    assert_eq!(world.cli(&["prune", &first]).code, Some(0));
    assert_eq!(world.resume(&["--answer", "start=true", "--answer", "go=true"]).result(), result);
    assert_eq!(world.prompts().len(), 9);
}

#[test]
fn a_store_of_format_1_shrinks_too_and_keeps_its_runs() {
    let world = world();
    let fixture = File::open(repository_file(crate::stored_formats::FIXTURES[0])).unwrap();
    world.write("../home/.agentprism/workflows/store.db", zstd::decode_all(fixture).unwrap());
    let old = world.status();
    world.run("return 1").completed();
    let before = size(&world);
    for _ in 0..2 {
        world.run(BODY).paused("checkpoint_required");
        assert_eq!(world.cli(&["prune", &world.latest_run()]).code, Some(0));
        assert!(size(&world) < before + MB / 2, "{} bytes", size(&world));
    }
    let kept = world.cli(&["status", old["runId"].as_str().unwrap(), "--json"]).json();
    assert_eq!(json!([kept["status"], kept["calls"]]), json!([old["status"], old["calls"]]));
}
