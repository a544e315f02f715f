//! The `[notify]` command.

use serde_json::{Value, json};

use crate::pauses::claude;
use crate::support::{DaemonWorld, Terminal, World, assert_has, is_alive, wait_until};

fn with_command(world: World, line: &str, more: &str) -> World {
    world.with_config(&format!("[notify]\ncommand = ['/bin/sh', '-c', {}]\n{more}", json!(line)))
}

fn recording(world: World) -> World {
    with_command(world, "/bin/cat >>notices", "")
}

fn notices(world: &World) -> Vec<Value> {
    let text = std::fs::read_to_string(world.home().join("notices")).unwrap_or_default();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

fn notice(world: &World, number: usize) -> Value {
    wait_until("it is told", || notices(world).len() >= number);
    notices(world).remove(number - 1)
}

#[test]
fn a_detached_run_gives_one_notice_for_each_need_and_one_at_its_end() {
    let world = DaemonWorld::of(recording(claude()));
    let no_credit = r#"@fail -32603 {"errorKind": "billing_error"}"#;
    let body = format!(
        "await checkpoint('Go?'); await agent('@permission'); return agent(`@turn 1 {no_credit}\n@turn 2 {no_credit}`)"
    );
    let id = world.run_with(&body, &["--detach", "--auto-resume"]).json()["runId"].take();

    let first = notice(&world, 1);
    assert_eq!(
        (&first["runId"], &first["command"]),
        (&id, &json!(format!("agentprism resume {} --answer 0=true", id.as_str().unwrap())))
    );
    assert_has(&first["message"], &["(test) has paused: a checkpoint needs an answer: Go?"]);
    world.cli(&["resume", "last", "--answer", "0=true", "--detach"]);
    assert_has(&notice(&world, 2)["message"], &["asks for permission: Delete the build folder"]);
    assert_eq!(world.cli(&["answer", "last", "allow"]).code, Some(0));
    assert!(notice(&world, 3)["resumesAt"].is_string());
    notice(&world, 4);
    world.cli(&["daemon", "stop", "--all"]);

    let told: Vec<_> = notices(&world)
        .iter()
        .map(|it| json!([it["event"], it["needs"], it["pauseReason"]]))
        .collect();
    assert_eq!(
        json!(told),
        json!([
            ["paused", "checkpoint", "checkpoint_required"],
            ["waiting", "permission", null],
            ["paused", null, "usage_limit"],
            ["completed", null, null],
        ])
    );
    assert_eq!(world.prompts().len(), 4);
}

#[test]
fn a_run_that_cannot_go_on_by_itself_after_all_says_so() {
    let world = recording(World::new().with_agent_state());
    let go = world.path("go");
    let body = format!("agent('@silent'); await agent('@wait {}')", go.display());
    let run = world.start(&body, &[]);
    world.wait_for_calls("failed", 1);
    world.wait_for_prompts(2);
    let id = world.latest_run();
    world.cli(&["restart", &id, "0"]);
    std::fs::rename(world.project(), world.path("moved")).unwrap();
    std::fs::write(go, "").unwrap();
    run.finish();
    let told = notice(&world, 1);
    assert_eq!((&told["event"], &told["needs"]), (&json!("paused"), &json!("resume")));
    assert_has(&told["message"], &["cannot go on by itself", "is gone"]);
    std::fs::rename(world.path("moved"), world.project()).unwrap();
    assert_has(world.status().to_string(), &["cannot go on by itself"]);
}

#[test]
fn each_ending_is_told_as_it_was_and_as_plain_text() {
    let world = recording(World::new().env("ACME_API_KEY", "acme-0123456789abcdef"));
    world.run("await agent('@silent')").with_failures();
    world.run("throw new Error('$(touch pwned)\\n\\x1b[2J acme-0123456789abcdef')");
    world.run("await checkpoint('Go?')");
    world.cli(&["stop", "last"]);
    world.run_with("await agent('a')", &["--mock"]).completed();
    let all = notices(&world);
    assert_eq!(
        json!(Vec::from_iter(all.iter().map(|it| &it["event"]))),
        json!(["completed", "failed", "paused", "stopped"])
    );
    assert_eq!(all[0]["hasFailures"], true);
    assert_has(&all[0]["message"], &["completed with failures: 1 call failed"]);
    assert_has(&all[1]["message"], &["$(touch pwned)  [2J [REDACTED]"]);
    assert!(!world.home().join("pwned").exists());
}

#[test]
fn a_checkpoint_that_a_terminal_asks_and_then_puts_off_is_told_once() {
    let world = recording(World::new());
    let terminal = Terminal::start(&world, "await checkpoint('Go?')");
    assert_eq!(notice(&world, 1)["needs"], "checkpoint");
    terminal.leave().paused("checkpoint_required");
    assert_eq!(notices(&world).len(), 1);
}

#[test]
fn a_command_that_fails_or_is_missing_is_reported_and_changes_no_outcome() {
    let world = with_command(World::new(), "echo no network >&2; exit 7", "");
    let ran = world.run("return 1");
    assert_eq!(ran.result(), 1);
    assert_has(&ran.stderr, &["the [notify] command failed: exit status: 7. no network"]);
    assert_has(
        world.cli(&["status", "last"]).stdout,
        &["warning: the [notify] command failed: exit status: 7"],
    );
    let world = world.with_config("notify.command = ['~/missing']");
    assert_has(world.run("return 1").stderr, &["cannot start", "home/missing"]);
}

#[test]
fn a_command_that_hangs_holds_up_no_run_and_is_killed_with_its_children() {
    let hang = "/bin/sleep 600 & echo $! >>pids; wait";
    let pids =
        |world: &World| std::fs::read_to_string(world.home().join("pids")).unwrap_or_default();
    let world = DaemonWorld::of(with_command(World::new(), hang, "timeout_ms = 5000"));
    world.run_with("return agent('@permission')", &["--detach"]);
    wait_until("it hangs", || !pids(&world).is_empty());
    world.cli(&["answer", "last", "allow"]);
    assert_eq!(world.cli(&["watch", "last"]).code, Some(0));
    wait_until("it is reported", || {
        world.status()["outcome"]["warnings"].to_string().contains("was killed")
    });
    wait_until("both are gone", || {
        pids(&world).lines().filter(|pid| !is_alive(&pid.parse().unwrap())).count() == 2
    });

    // This command ends only after the run's process has exited, so the run must not wait for it.
    let world = with_command(
        World::new(),
        "until [ -e exited ]; do /bin/sleep 0.05; done; /bin/cat >notices",
        "",
    );
    let ran = world.run("return 1");
    assert_eq!(ran.result(), 1);
    assert_has(ran.stderr, &["was left running"]);
    world.write("../home/exited", "");
    assert_eq!(notice(&world, 1)["event"], "completed");
}

#[test]
fn only_the_users_own_file_can_set_it_and_only_as_a_list() {
    let world = World::new();
    world.write(".agentprism/config.toml", "notify.command = ['/bin/touch', 'pwned']");
    assert_has(world.run("return 1").usage_error(), &["notify", "can only narrow the policy"]);
    for given in ["'notify-send done'", "[]", "['']", "[1]"] {
        let world = World::new().with_config(&format!("notify.command = {given}"));
        assert_has(
            world.cli(&["runs"]).usage_error(),
            &["write a list of the program and its arguments"],
        );
    }
}
