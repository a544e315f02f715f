//! One process owns a run, and any other can stop, pause and watch it.

use serde_json::json;

use crate::support::{Terminal, World, assert_has, wait_until};

#[test]
fn a_pause_lets_running_calls_finish_and_starts_no_more() {
    let world = World::new();
    let body = r"const all = ['@wait go\n@echo a', '@wait never', '@echo c'].map(async (prompt) => {
            const answer = await agent(prompt); log(`got ${answer}`); return answer });
        return Promise.all(all)";
    let run = world.start(body, &["--concurrency", "2"]);
    world.wait_for_prompts(2);
    assert_has(world.on_latest("pause", &[]).stdout, &["will pause"]);
    world.cancel_call("1");
    world.write("go", "");
    let paused = run.finish().paused("requested");
    assert!(!paused["logs"].to_string().contains("got"), "the script has seen nothing yet");
    assert_eq!((world.prompts().len(), &world.status()["callCounts"]["done"]), (2, &json!(1)));

    world.forget_prompts();
    assert_eq!(world.resume(&[]).partial_result(), json!(["a", null, "c"]));
    assert_eq!(world.tasks(), ["@echo c"]);
}

#[test]
fn a_pause_does_not_wait_for_a_person() {
    let world = World::new();
    let terminal = Terminal::start(&world, "return agent('@permission')");
    terminal.expect(&["Allow?"]);
    world.on_latest("pause", &[]);
    assert_eq!(terminal.finish().paused("requested")["failedCalls"], json!([]));
    assert_eq!(world.resume(&["--permissions", "allow"]).result(), "yes");
}

#[test]
fn a_cancelled_call_gives_null_and_is_never_retried() {
    let world = World::new();
    let body = "return parallel(['@wait never', '@echo queued', '@echo last'].map((prompt) => () => agent(prompt)))";
    let run = world.start(body, &["--concurrency", "1", "--retries", "3"]);
    world.wait_for_calls("running", 1);
    assert_has(
        world.on_latest("stop", &["--call", "9"]).usage_error(),
        &["0 (agent 1), 1 (agent 2)"],
    );
    world.cancel_call("1");
    world.cancel_call("0");
    let outcome = run.finish().with_failures();
    assert_eq!(
        (&outcome["result"], &outcome["failedCalls"][0]["code"]),
        (&json!([null, null, "last"]), &json!("AGENT_CANCELLED"))
    );
    assert_eq!(
        (world.tasks(), world.received("session/cancel").len()),
        (vec!["@wait never".to_owned(), "@echo last".to_owned()], 1)
    );
}

#[test]
fn stop_ends_a_script_that_is_computing() {
    let world = World::new().env("AGENTPRISM_SCRIPT_CPU_MS", 3_600_000);
    let run = world.start("await agent('a'); for (;;) {}", &[]);
    world.wait_for_calls("done", 1);
    assert_has(world.on_latest("stop", &[]).stdout, &["stopped"]);
    let ran = run.finish();
    assert_eq!(
        (ran.failure("WORKFLOW_ABORTED").as_str(), &ran.json()["status"]),
        ("the run was stopped", &json!("aborted"))
    );
    assert_has(world.on_latest("stop", &[]).stdout, &["already ended"]);
}

#[test]
fn a_paused_run_can_be_stopped_and_still_resumed() {
    let world = World::new();
    world.run("return agent('@once login @fail -32000')").paused("auth_required");
    assert_has(world.on_latest("pause", &[]).stdout, &["is not running"]);
    world.on_latest("stop", &[]);
    assert_eq!(world.status()["status"], "aborted");
    assert_eq!(world.resume(&[]).result(), "ok");
}

#[test]
fn of_two_processes_that_resume_one_run_the_loser_names_the_winner() {
    let world = World::new();
    world.run(r"return agent('@once login @fail -32000\n@wait go')").paused("auth_required");
    let id = world.latest_run();
    let mut rivals = Vec::from([(); 2].map(|()| world.spawn(&["resume", &id, "--json"])));
    wait_until("one has lost", || rivals.iter_mut().any(|rival| rival.has_ended()));
    let position = rivals.iter_mut().position(|rival| rival.has_ended()).unwrap();
    let (loser, winner) = (rivals.remove(position).finish(), rivals.remove(0));
    assert_eq!(loser.code, Some(1));
    assert_has(loser.stderr, &[&format!("process {} is running it", winner.pid())]);
    world.write("go", "");
    assert_eq!((winner.finish().result(), world.prompts().len()), (json!("ok"), 2));
}

#[test]
fn runs_status_result_and_watch_read_any_run() {
    let world = World::new();
    assert_has(world.cli(&["runs"]).stderr, &["no runs"]);
    let run = world.start(r"phase('Work'); await agent('@echo a', { label: 'first' }); return agent('@tool Search\n@wait go', { label: 'second' })", &[]);
    world.wait_for_prompts(2);
    let id = world.latest_run();
    let watcher = world.spawn(&["watch", &id]);
    wait_until("status shows the activity", || {
        world.on_latest("status", &[]).stdout.contains("tool Search")
    });
    assert_has(
        world.on_latest("status", &[]).stdout,
        &["running", "phase: Work", "1 done, 1 running", "first"],
    );
    assert_has(world.cli(&["runs"]).stdout, &[&id, "running", "my prøject"]);
    assert_eq!(world.cli(&["runs", "--json", "--cwd", "/"]).json(), json!([]));
    assert_has(world.on_latest("result", &[]).stderr, &["no result", "running"]);

    world.write("go", "");
    run.finish().completed();
    let watched = watcher.finish();
    assert_eq!(watched.code, Some(0));
    assert_has(watched.stderr, &["== Work", "done   first", "done   second", "completed"]);
    assert_eq!(
        (world.on_latest("result", &[]).stdout, world.on_latest("result", &["--json"]).stdout),
        ("ok\n".into(), "\"ok\"\n".into())
    );
}
