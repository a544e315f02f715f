//! `steer`, `restart` and `attach`.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Terminal, World, assert_has, wait_until};

#[test]
fn steering_reaches_the_running_turn_from_another_process_and_is_on_record() {
    let world = World::new().with_steering();
    let run = world.start(
        "return [await agent('@wait go', { label: 'fix' }), await agent('@wait stop')]",
        &[],
    );
    world.wait_for_calls("running", 1);
    assert_has(world.cli(&["steer", "last", "fix", " "]).usage_error(), &["must not be blank"]);
    assert_has(
        world.cli(&["steer", "last", "fix", &"x".repeat(70_000)]).usage_error(),
        &["64 KiB"],
    );
    assert_eq!(world.cli(&["steer", "last", "fix", "use", "$(tabs)"]).code, Some(0));
    assert_eq!(
        world.received("_session/steering")[0]["params"]["prompt"][0]["text"],
        "use $(tabs)"
    );
    world.write("go", "");
    world.wait_for_calls("done", 1);
    assert_has(
        world.cli(&["steer", "last", "fix", "late"]).usage_error(),
        &["cannot steer call 0", "it has ended"],
    );
    let by_agent = world
        .command(&["steer", "last", "1", "no"])
        .env("AGENTPRISM_IN_AGENT", "1")
        .output()
        .unwrap();
    assert_has(String::from_utf8_lossy(&by_agent.stderr), &["an agent of a run may not steer"]);
    world.write("stop", "");
    run.finish().completed();
    assert_eq!(world.received("_session/steering").len(), 1);
    let sql = "SELECT count(*) FROM controls WHERE control LIKE '%tabs%'";
    assert_eq!(
        rusqlite::Connection::open(world.database()).unwrap().query_row(sql, [], |row| row.get(0)),
        Ok(0),
        "it may hold a secret"
    );
    assert_has(world.cli(&["show", "last", "fix"]).stdout, &["steered:\n  use $(tabs)"]);
    assert!(world.events().iter().any(|line| line["event"]["type"] == "steered" && line["event"]["channel"] == "command"));
}

#[test]
fn an_agent_that_cannot_be_steered_is_not_said_to_have_been() {
    let world = World::new();
    let _run = world.start("return agent('@wait go')", &[]);
    world.wait_for_calls("running", 1);
    assert_has(
        world.cli(&["steer", "last", "0", "hello"]).usage_error(),
        &["takes no text during a turn"],
    );
}

#[test]
fn a_stuck_call_starts_again_in_a_new_session_while_the_other_runs_on() {
    for stuck in ["@wait never", "@hang"] {
        let world = World::new().with_agent_state();
        let body = format!(
            "return parallel([() => agent('@once stuck {stuck}\\n@echo second try', {{ label: 'stuck' }}), () => agent('@wait go', {{ model: 'pi' }})])"
        );
        let run = world.start(&body, &[]);
        world.wait_for_prompts(2);
        wait_until("it is stuck", || world.project().join("stuck").exists());
        assert_has(
            world.cli(&["restart", "last", "stuck"]).stdout,
            &["call 0", "is starting again"],
        );
        world.wait_for_calls("done", 1);
        assert_has(world.cli(&["restart", "last", "stuck"]).usage_error(), &["it has ended"]);
        world.write("go", "");
        let outcome = run.finish().completed();
        assert_eq!(
            (&outcome["result"], &outcome["attempt"]),
            (&json!(["second try", "ok"]), &json!(1))
        );
        assert_eq!((world.prompts().len(), world.received("session/new").len(),), (3, 3));
    }
}

#[test]
fn a_stuck_follow_up_starts_again_in_its_own_session() {
    let world = World::new().with_agent_state();
    let run = world
        .start("return agent('apples').queue('@once stuck @wait never\\n@recall apples')", &[]);
    wait_until("it is stuck", || world.project().join("stuck").exists());
    assert_eq!(world.cli(&["restart", "last", "1"]).code, Some(0));
    assert_eq!((run.finish().result(), world.received("session/new").len()), (json!("seen"), 1));
}

const TWO_FAIL: &str = "const all = await parallel(['a', 'b'].map((label) => () => agent(`@once ${label} @silent`, { label })).concat(() => agent('@wait go')));
    return [all, await agent(`@echo ${all[0]}`)]";

#[test]
fn a_failed_call_starts_again_once_the_running_ones_have_finished_and_no_other_does() {
    let world = World::new().with_agent_state();
    let run = world.start(TWO_FAIL, &[]);
    world.wait_for_calls("failed", 2);
    assert_has(
        world.cli(&["restart", "last", "a"]).stdout,
        &["when the calls that are running have finished"],
    );
    let watched = world.spawn(&["watch", "last"]);
    world.write("go", "");
    let outcome = run.finish().with_failures();
    assert_eq!(
        (&outcome["result"], &outcome["attempt"]),
        (&json!([["ok", null, "ok"], "ok"]), &json!(2))
    );
    assert_eq!(
        (&outcome["failedCalls"][0]["label"], &outcome["failedCalls"][0]["code"]),
        (&json!("b"), &json!("AGENT_EMPTY_OUTPUT"))
    );
    assert_eq!(
        (world.prompts().len(), world.received("session/cancel").len(), watched.finish().code),
        (5, 0, Some(5))
    );

    assert_eq!(world.cli(&["restart", "last", "b"]).code, Some(0));
    assert_eq!(world.status()["outcome"]["result"], json!([["ok", "ok", "ok"], "ok"]));
}

#[test]
fn a_pause_after_a_restart_holds_and_the_resume_then_restarts() {
    let world = World::new().with_agent_state();
    let run = world.start(TWO_FAIL, &[]);
    world.wait_for_calls("failed", 2);
    world.cli(&["restart", "last", "b"]);
    world.cli(&["pause", "last"]);
    world.write("go", "");
    run.finish().paused("requested");
    assert_eq!(world.resume(&[]).partial_result()[0], json!([null, "ok", "ok"]));
}

#[test]
fn a_restart_with_no_call_running_makes_one_attempt() {
    let world = World::new().with_agent_state();
    let run = world.start(
        "const a = await agent('@once a @silent'); if (!a) await sleep(600000); return a",
        &[],
    );
    world.wait_for_calls("failed", 1);
    assert_eq!(world.cli(&["restart", "last", "0"]).code, Some(0));
    assert_eq!((&run.finish().completed()["attempt"], world.prompts().len()), (&json!(2), 2));

    let world = World::new();
    let _run = world.start("await agent('@silent'); await sleep(600000)", &[]);
    for attempt in 2..6 {
        world.wait_for_calls("failed", 1);
        assert_eq!(world.cli(&["restart", "last", "0"]).code, Some(0));
        world.wait_for_prompts(attempt);
        assert_eq!(
            (world.status()["attempt"].take(), world.prompts().len()),
            (json!(attempt), attempt)
        );
    }
}

#[test]
fn of_calls_that_ask_the_same_the_one_that_is_named_starts_again() {
    for body in [
        "return [await ask('a'), await ask('b'), await ask('c')]",
        "return parallel([0, 1, 2].map(() => () => ask('vote')))",
    ] {
        let world = World::new().with_agent_state();
        let ask = "const ask = (label) => agent('@sh test -e fixed || rm -f broken\\n@once broken @silent', { label });";
        world.run_with(&format!("{ask} {body}"), &["--concurrency", "1"]).with_failures();
        world.write("fixed", "");
        for (call, result) in [("1", json!([null, "ok", null])), ("0", json!(["ok", "ok", null]))] {
            world.cli(&["restart", "last", call]);
            assert_eq!(world.status()["outcome"]["result"], result, "{body}");
        }
        assert_eq!(world.prompts().len(), 5);
    }
}

#[test]
fn a_call_that_was_denied_a_permission_starts_again_only_when_it_is_named() {
    let world = World::new().with_agent_state();
    let body = "return [await agent('@once a @silent'), await agent('@permission')]";
    world.run(body).with_failures();
    assert_eq!(world.cli(&["restart", "last", "0"]).code, Some(5));
    let outcome = world.status()["outcome"].take();
    assert_eq!((&outcome["result"], world.prompts().len()), (&json!(["ok", "no"]), 3));
    assert_eq!(world.cli(&["restart", "last", "1", "--permissions", "allow"]).code, Some(0));
    assert_eq!(world.status()["outcome"]["result"], json!(["ok", "yes"]));
}

#[test]
fn a_restart_that_waits_is_shown_and_outlasts_its_owner() {
    for signal in [Signal::INT, Signal::KILL] {
        let world = World::new().with_agent_state();
        let run = world.start(TWO_FAIL, &[]);
        world.wait_for_calls("failed", 2);
        world.cli(&["restart", "last", "a"]);
        wait_until("it says so", || world.status().to_string().contains("call 0 is to start"));
        run.signal(signal);
        run.finish();
        world.write("go", "");
        assert_eq!(world.resume(&[]).partial_result()[0], json!(["ok", null, "ok"]));
    }
}

#[test]
fn a_denial_stays_with_a_call_that_goes_on_in_a_new_attempt() {
    for again in [&["restart", "last", "0"], &["resume", "last", "--retry-failed"]] {
        let world = World::new().with_agent_state();
        let body = "return parallel(['@once a @silent', '@turn 1 @permission\\n@sh touch denied\\n@wait go'].map((prompt) => () => agent(prompt)))";
        let run = world.start(body, &[]);
        world.wait_for_calls("failed", 1);
        wait_until("it is denied", || world.project().join("denied").exists());
        run.signal(Signal::TERM);
        run.finish();
        world.write("go", "");
        assert_eq!(world.cli(again).code, Some(5));
        assert_eq!(world.status()["outcome"]["failures"]["deniedCalls"], 1);
    }
}

#[test]
fn equal_calls_keep_their_own_outcomes_though_a_restart_changes_their_order() {
    let world = World::new().with_agent_state();
    let body = "return pipeline(['@wait tested', '@once b @silent'], (prompt) => agent(prompt),
        () => agent('@once tested @silent', { label: 'test' }))";
    assert_eq!(world.run(body).partial_result(), json!(["ok", null]));
    world.cli(&["restart", "last", "1"]);
    assert_eq!(world.status()["outcome"]["result"], json!(["ok", null]));
}

#[test]
fn failures_that_an_attempt_did_not_reach_are_kept_by_a_restart_and_by_nothing_else() {
    for (again, prompts) in
        [(["restart", "last", "0"], 5), (["resume", "last", "--retry-failed"], 7)]
    {
        let world = World::new().with_agent_state();
        let body = "for (const prompt of ['@wait ../go\\n@silent', '@once ../b @silent', '@permission']) await agent(prompt)";
        world.write("../go", "");
        world.run(body).with_failures();
        std::fs::remove_file(world.path("go")).unwrap();
        let restarted = world.spawn(&["restart", "last", "0"]);
        world.wait_for_prompts(4);
        world.cli(&["pause", "last"]);
        world.write("../go", "");
        assert_eq!(restarted.finish().code, Some(4));
        assert_eq!((world.cli(&again).code, world.prompts().len()), (Some(5), prompts));
        assert_eq!(world.status()["outcome"]["failures"]["deniedCalls"], 1);
    }
}

/// A world with a fake `claude` program, which prints its arguments and its folder, and exits after
/// one line of input.
fn with_terminal_program() -> World {
    let world = World::new().with_agent_state().env("AGENTPRISM_DEFAULT_BACKEND", "claude");
    let program =
        world.write("../bin/claude", "#!/bin/sh\necho \"opened $* in $PWD\" >&2\nread -r line\n");
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let folder = world.path("bin");
    world.env("PATH", folder.display())
}

const UNTIL_ATTACHED: &str = "return agent('@turn 1 @echo working\\n@turn 1 @wait never\\n@echo finished', { label: 'fix' })";

#[test]
fn attach_suspends_the_call_for_as_long_as_the_terminal_has_its_session() {
    for is_killed in [false, true] {
        let world = with_terminal_program();
        let run = world.start(UNTIL_ATTACHED, &[]);
        world.wait_for_prompts(1);
        assert_has(world.cli(&["attach", "last", "fix"]).usage_error(), &["needs a terminal"]);
        let session =
            world.received("session/prompt")[0]["params"]["sessionId"].as_str().unwrap().to_owned();
        let mut terminal = Terminal::command(&world, &["attach", "last", "fix"]);
        terminal.expect(&[
            "is suspended",
            &format!("opened --resume {session} in {}", world.project().display()),
        ]);
        assert_eq!(world.received("session/close").len(), 1);
        Terminal::command(&world, &["attach", "last", "fix"])
            .expect(&["is attached to its session"]);
        wait_until("the call says so", || {
            world.cli(&["show", "last", "fix"]).stdout.contains("open in a terminal")
        });
        assert_eq!(world.prompts().len(), 1);

        if is_killed {
            terminal.signal(Signal::KILL);
        }
        terminal.type_line("exit");
        assert_eq!(terminal.finish().code, (!is_killed).then_some(0));
        assert_eq!(
            (run.finish().result(), world.received("session/new").len()),
            (json!("finished"), 1)
        );
    }
}

#[test]
fn attach_to_an_ended_turn_names_the_follow_up_that_it_suspends() {
    let world = with_terminal_program();
    let body = "return agent('plan').queue('@turn 2 @wait never\\n@echo built')";
    let run = world.start(body, &[]);
    world.wait_for_prompts(2);
    let mut terminal = Terminal::command(&world, &["attach", "last", "0"]);
    terminal.expect(&["call 1 is suspended", "opened --resume"]);
    wait_until("it says so", || {
        world.cli(&["status", "last"]).stdout.contains("open in a terminal")
    });
    terminal.type_line("exit");
    assert_eq!(run.finish().result(), "built");
}

#[test]
fn a_resume_waits_for_whoever_is_attached() {
    let world = with_terminal_program();
    let run = world.start(UNTIL_ATTACHED, &[]);
    world.wait_for_prompts(1);
    world.cli(&["stop", "last"]);
    run.finish();
    let mut terminal = Terminal::command(&world, &["attach", "last", "0"]);
    terminal.expect(&["opened --resume"]);
    let resumed = world.spawn(&["resume", "last", "--json"]);
    wait_until("the call waits", || {
        world.cli(&["show", "last", "0"]).stdout.contains("open in a terminal")
    });
    assert_eq!(world.prompts().len(), 1);
    terminal.type_line("exit");
    assert_eq!(resumed.finish().result(), "finished");
}

#[test]
fn attach_is_refused_before_the_call_is_touched_if_it_cannot_work() {
    let world = with_terminal_program();
    let run = world.start("return parallel(['test', 'codex', 'claude'].map((model) => () => agent('@wait go', { model })))", &[]);
    world.wait_for_prompts(3);
    let refused =
        |call, problem| Terminal::command(&world, &["attach", "last", call]).expect(&[problem]);
    refused("0", "names no terminal program");
    refused("1", "needs `codex` for that, which is not on PATH");
    world.write("../home/.agentprism/config.toml", "[backends.claude]\nconfine = true");
    refused("2", "is confined");
    world.write("go", "");
    run.finish().completed();
    assert_eq!(world.received("session/cancel").len(), 0);
}
