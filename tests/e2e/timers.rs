//! Timers and `budget` through pauses, resumes and retries.

use serde_json::json;

use crate::support::{World, assert_has, wait_until};

#[test]
fn a_replay_gives_timers_in_their_order_and_does_not_wait_again() {
    let world = World::new();
    let body = "const order = [];
        await Promise.all([agent('@sleep 600').then(() => order.push('agent')), sleep(1).then(() => order.push('timer'))]);
        await sleep(args); await checkpoint('Go?', { headless: 'pause' }); return order";
    world.run_with(body, &["--args", "1"]).paused("checkpoint_required");
    // Change the stored delay to a year, so that a replay that waited again would never end.
    world.sql("UPDATE admissions SET args = '31536000000'");
    assert_eq!(world.resume(&["--answer", "1=true"]).result(), json!(["timer", "agent"]));
}

#[test]
fn a_pause_freezes_a_timer_which_then_has_only_its_rest_to_run() {
    let world = World::new();
    let run = world.start("await agent('a'); await sleep(3_600_000); return 'woke'", &[]);
    world.wait_for_calls("done", 1);
    world.on_latest("pause", &[]);
    run.finish().paused("requested");
    let left: u64 = rusqlite::Connection::open(world.database())
        .unwrap()
        .query_one("SELECT left_ms FROM timers", [], |row| row.get(0))
        .unwrap();
    assert!((3_000_000..3_600_000).contains(&left), "{left}");
    world.sql("UPDATE timers SET left_ms = 1");
    let mut resumed = world.spawn(&["resume", &world.latest_run(), "--json"]);
    wait_until("it has ended", || resumed.has_ended());
    assert_eq!(resumed.finish().result(), "woke");
}

#[test]
fn a_timer_does_not_keep_an_answer_from_being_reused() {
    let world = World::new();
    let body = "await agent('a'); await sleep(1); return checkpoint('Go?', { headless: 'pause' })";
    world.run(body).paused("checkpoint_required");
    world.resume(&["--answer", "1=false"]).completed();
    assert_eq!(world.run_with(body, &["--reuse", &world.latest_run()]).result(), false);
}

#[test]
fn budget_shows_on_a_replay_and_a_retry_what_it_showed_before() {
    let world = World::new();
    let body = "const seen = [];
        while (budget.remaining() > 10) { await agent(`round ${seen.length}`); seen.push([budget.total, budget.spent()]) }
        await agent('@once login @fail -32000'); return [...seen, [budget.total, budget.spent()]]";
    world.run_with(body, &["--max-tokens", "20"]).paused("auth_required");
    assert_eq!(
        world.resume(&["--max-tokens", "1000"]).result(),
        json!([[20, 5], [20, 10], [1000, 15]])
    );
    world.forget_prompts();
    let retried = world.resume(&["--retry-failed", "--max-tokens", "20"]).result();
    assert_eq!((retried, world.prompts().len()), (json!([[20, 5], [20, 10], [20, 15]]), 0));
}

const RACE: &str = "const plan = await Promise.race([agent('@sleep 600\\n@echo risky'), sleep(1).then(() => 'safe')]);
    await agent('@sleep 900');
    if (await checkpoint('Apply?', { headless: 'pause' })) return agent('@once g @fail -32603\\n@echo ' + plan)";

#[test]
fn a_retry_ends_timers_where_they_ended_before() {
    let world = World::new();
    world.run(RACE).paused("checkpoint_required");
    world.resume(&["--answer", "2=true"]);
    world.forget_prompts();
    assert_eq!(world.resume(&["--retry-failed"]).result(), "safe");
    assert_eq!(world.prompts().len(), 1);
}

#[test]
fn an_answer_does_not_carry_over_when_a_race_ends_otherwise() {
    let world = World::new();
    world.run(RACE).paused("checkpoint_required");
    world.resume(&["--answer", "2=true"]);
    let slower = RACE.replace("sleep(1)", "sleep(3_600_000)");
    world.run_with(&slower, &["--reuse", &world.latest_run()]).paused("checkpoint_required");
}

#[test]
#[ignore = "a load test"]
fn cleared_timers_of_ever_new_lengths_meet_the_memory_limit() {
    let world = World::new().with_config("limits.script_memory_bytes = 16777216");
    let body = "for (let n = 0; n < 200_000; n++) {
            clearTimeout(setTimeout(() => {}, 3_600_000 + n));
            if (n % 500 === 0) await sleep(0);
        }";
    assert_has(world.run(body).failure("SCRIPT_ERROR"), &["timers and waiting calls", "16 MiB"]);
}
