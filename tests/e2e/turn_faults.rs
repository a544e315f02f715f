//! Faults of the host or the store during a turn. None may cost an answer that was paid for.

use rusqlite::Connection;
use rustix::process::{Pid, Signal, kill_process};
#[cfg(target_os = "linux")]
use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::json;

use crate::support::gauges::children;
use crate::support::{META, McpClient, SCRIPT, Started, World, assert_has, wait_until};
use crate::worktrees;

const FOUR_THEN_TWO: &str = r"const ask = (n) => agent(`@wait go\n@bytes 600000\n@echo ${n}`).then((text) => text.slice(-1));
    return parallel([0, 1, 2, 3, 4, 5].map((n) => () => ask(n)))";

/// Starts a run with its stderr in a file, which the test can read while the run goes on.
fn start_logged(world: &World, setup: &str) -> Started {
    world.write(SCRIPT, format!("{META}{FOUR_THEN_TWO}"));
    let setup = format!("{setup}; exec 2>../stderr");
    let run = world.spawn_after(&setup, &["run", SCRIPT, "--json", "--concurrency", "4"]);
    world.wait_for_prompts(4);
    run
}

fn wait_until_told(world: &World, cause: &str) {
    let told = || std::fs::read_to_string(world.path("stderr")).unwrap();
    wait_until("it says why it waits", || told().contains("keeps its agents' answers"));
    assert_has(told(), &[cause]);
    wait_until("each agent has answered", || world.received("ended").len() >= 4);
    assert_eq!((world.received("ended").len(), world.prompts().len()), (4, 4));
}

fn pid(number: u32) -> Pid {
    Pid::from_raw(number as i32).unwrap()
}

#[test]
fn the_limit_on_sessions_holds_in_a_repl() {
    let world = World::new().with_config("limits.sessions = 1");
    let alone = "@sh mkdir busy\\n@sleep 200\\n@sh rmdir busy";
    let code = format!("await Promise.all([1, 2, 3].map(() => agent('{alone}')))");
    assert_eq!(McpClient::connect(&world).json(&code), json!(["ok", "ok", "ok"]));
}

#[test]
fn a_repl_salvages_an_answer_from_a_turn_that_never_ends() {
    let world =
        World::new().offering(json!({"agentCapabilities": {"mcpCapabilities": {"http": true}}}));
    let code = r#"await agent('@submit {"n": 1}\n@wait never', { model: 'pi', stallMs: 500, schema: { type: 'object' } })"#;
    assert_eq!(McpClient::connect(&world).json(code), json!({"n": 1}));
}

#[test]
fn a_new_helper_checks_the_answer_when_the_idle_one_has_died() {
    let world = World::new();
    let run =
        world.start(r"return agent('@wait go\n@echo [1]', { schema: { type: 'array' } })", &[]);
    world.wait_for_prompts(1);
    let is_checker = |process: &u32| {
        std::fs::read_to_string(format!("/proc/{process}/cmdline"))
            .is_ok_and(|line| line.contains("__check-schema"))
    };
    let guards: Vec<_> = children(run.pid()).into_iter().filter(is_checker).collect();
    let checkers: Vec<_> = guards.iter().flat_map(children).collect();
    assert!(!checkers.is_empty());
    checkers.into_iter().for_each(|checker| kill_process(pid(checker), Signal::KILL).unwrap());
    world.write("go", "");
    assert_eq!((run.finish().result(), world.prompts().len()), (json!([1]), 1));
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn answers_are_held_while_the_store_is_locked() {
    let world = World::new();
    let run = start_logged(&world, ":");
    let other = Connection::open(world.database()).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    world.write("go", "");
    wait_until_told(&world, "Another process is in the middle of a write");
    drop(other);
    let outcome = run.finish().completed();
    assert_eq!(
        (&outcome["result"], world.prompts().len()),
        (&json!(["0", "1", "2", "3", "4", "5"]), 6)
    );
    assert_has(&outcome["warnings"], &["had to wait for its store"]);
}

/// Imitates a full disk: the run's files cannot grow much past the present size of SQLite's WAL.
/// Returns the previous limit.
#[cfg(target_os = "linux")]
fn fill_disk(world: &World, run: &Started) -> Rlimit {
    let size = world.database().with_extension("db-wal").metadata().unwrap().len();
    let limit = Rlimit { current: Some(size + 100_000), maximum: None };
    prlimit(Some(pid(run.pid())), Resource::Fsize, limit).unwrap()
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "kills, or waits for a kill"]
fn answers_are_held_while_the_disk_is_full() {
    let world = World::new();
    let run = start_logged(&world, "trap '' XFSZ");
    let usual = fill_disk(&world, &run);
    world.write("go", "");
    wait_until_told(&world, "Its disk may be full");
    prlimit(Some(pid(run.pid())), Resource::Fsize, usual).unwrap();
    assert_eq!(
        (run.finish().result(), world.prompts().len()),
        (json!(["0", "1", "2", "3", "4", "5"]), 6)
    );
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "kills, or waits for a kill"]
fn a_signal_ends_the_wait_for_a_full_disk_and_a_resume_there_starts_nothing() {
    let world = World::new();
    let run = start_logged(&world, "trap '' XFSZ");
    fill_disk(&world, &run);
    world.write("go", "");
    wait_until_told(&world, "Its disk may be full");
    run.signal(Signal::TERM);
    assert_has(&run.finish().json()["detail"], &["Its disk may be full"]);

    let resumed = world
        .spawn_after("trap '' XFSZ; ulimit -f 1000", &["resume", &world.latest_run()])
        .finish();
    assert_has(&resumed.stderr, &["Its disk may be full"]);
    assert_eq!(world.prompts().len(), 4);
    assert_eq!(world.resume(&[]).result(), json!(["0", "1", "2", "3", "4", "5"]));
}

#[test]
fn an_answer_is_stored_before_its_edits_are_committed() {
    let (world, repository) = worktrees::project();
    let run = world.start(
        r"return agent(`@write new\n@wait ${cwd}/go\n@echo done`, { isolation: 'worktree' })",
        &[],
    );
    world.wait_for_prompts(1);
    // Make the write of the worktree's record fail. The call's outcome is in the same transaction.
    world.sql(
        "CREATE TRIGGER broken BEFORE UPDATE ON worktrees BEGIN SELECT raise(FAIL, 'broken'); END",
    );
    world.write("go", "");
    run.finish().paused("persistence_error");
    world.sql("DROP TRIGGER broken");
    assert_eq!((world.resume(&[]).result(), world.prompts().len()), (json!("done"), 1));
    assert!(worktrees::file_on(&repository, &worktrees::listed(&world)[0], "new").is_some());
}

#[test]
fn what_an_agent_does_while_it_is_being_stopped_is_on_its_branch() {
    let (world, repository) = worktrees::project();
    let run = world
        .start("return agent('@linger sleep 0.3; touch late', { isolation: 'worktree' })", &[]);
    world.wait_for_prompts(1);
    world.cancel_call("0");
    run.finish().with_failures();
    assert!(worktrees::file_on(&repository, &worktrees::listed(&world)[0], "late").is_some());
}

#[test]
fn a_failed_call_keeps_all_that_its_agent_said() {
    let world = World::new();
    let body = r"const said = (call) => call.catch((error) => error.output);
        return [
          await said(agent('@turn 1 @echo Findings\n@turn 1 @bytes 100000\n@turn 2 @echo Sorry\n@turn 3 @echo Again', { schema: { type: 'object' } })),
          await said(agent('@echo Half\n@tool Read\n@echo of it\n@stop max_tokens')),
        ]";
    let outcome = world.run(body).with_failures();
    let expected =
        [format!("Findings{}\n\nSorry\n\nAgain", "x".repeat(100_000)), "Half\n\nof it".to_owned()];
    assert!(outcome["result"] == json!(expected), "{:.300}", outcome["result"].to_string());
    assert!([0, 1].map(|n| outcome["failedCalls"][n]["output"].as_str().unwrap()) == expected);

    let code = r"await agent('@echo Half\n@stop max_tokens').catch((error) => [error.output, error.details])";
    assert_eq!(
        McpClient::connect(&world).json(code),
        json!(["Half", {"callId": "c1", "backend": "test"}])
    );
}

#[test]
fn a_stop_that_comes_while_a_run_is_being_taken_over_stops_it() {
    let world = World::new();
    let run = world.start("return agent('@wait never')", &[]);
    world.wait_for_prompts(1);
    run.signal(Signal::KILL);
    run.finish();
    // The trigger adds a stop request just before the new owner's first write.
    world.sql(
        r#"CREATE TRIGGER late BEFORE INSERT ON events WHEN NEW.event ->> 'type' = 'paused'
           BEGIN INSERT INTO controls (run, control) VALUES (NEW.run, '"stop"'); END"#,
    );
    assert_eq!(world.resume(&[]).json()["status"], "aborted");
}

#[test]
fn too_little_address_space_pauses_the_run_and_says_so() {
    let world = World::new();
    world.write(SCRIPT, format!(r"{META}return parallel([...'abcdefgh'].map((text) => () => agent(`@sleep 300\n@echo ${{text}}`)))"));
    let ran = world
        .spawn_after("ulimit -v 16000000", &["run", SCRIPT, "--json", "--concurrency", "8"])
        .finish();
    assert_has(&ran.paused("host_fault")["detail"], &["ulimit -v", "address space"]);
    assert_eq!(world.resume(&[]).result(), json!(["a", "b", "c", "d", "e", "f", "g", "h"]));
}

#[test]
fn a_prompt_that_is_too_large_to_send_says_so() {
    let world = World::new();
    let reason = world.run("return agent('x'.repeat(15 << 20))").failure("SCRIPT_VALIDATION_ERROR");
    assert_has(reason, &["the prompt is too large", "limits.plugin_memory_bytes"]);
}
