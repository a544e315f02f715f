//! A run says what it waits for, and the command that it gives really answers that.

use serde_json::{Value, json};

use crate::pauses::{claude, quota_wall};
use crate::support::{BINARY, DaemonWorld, Terminal, Ui, World, assert_has, wait_until};

/// The first need of the only run that has one.
fn need(world: &World) -> Value {
    let waiting = || world.cli(&["runs", "--waiting", "--json"]).json();
    wait_until("a run waits", || waiting()[0].is_object());
    assert_eq!(waiting().as_array().unwrap().len(), 1);
    waiting()[0]["waiting"][0].take()
}

fn obey(world: &World, need: &Value) -> String {
    world.sh(&need["command"].as_str().unwrap().replacen("agentprism", BINARY, 1))
}

#[test]
fn a_run_that_waits_for_a_permission_is_not_listed_as_running() {
    let world = World::new();
    world.run("return 1").completed();
    let run = world.start(
        "return agent('@permission', { label: 'clean\\x1b[2J\\nup' })",
        &["--permissions", "ask"],
    );
    let need = need(&world);
    assert_has(world.cli(&["runs"]).stdout, &["waiting (permission)"]);
    assert_has(
        world.cli(&["status", "last"]).stdout,
        &["waiting (permission)", need["command"].as_str().unwrap()],
    );
    assert_has(
        world.cli(&["runs", "--waiting"]).stdout,
        &[
            "\n  clean [2J up asks for permission: Delete the build folder {\"path\":\"build\"}\n    agentprism answer",
        ],
    );
    obey(&world, &need);
    assert_eq!(run.finish().result(), "yes");
    assert_has(world.cli(&["runs", "--waiting"]).stderr, &["no run needs anyone"]);
}

#[test]
fn a_command_allows_only_a_request_that_is_shown_whole() {
    let ask = |command: &str| {
        let world = World::new();
        let asked = json!({
            "toolCall": {"toolCallId": "t", "title": "Run the tests", "rawInput": {"command": command},
                         "content": [{"type": "diff", "path": "a", "oldText": "one", "newText": "two"}]},
            "options": [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}],
        });
        let prompt = json!(format!("@ask session/request_permission {asked}"));
        let body = format!("return agent({prompt})");
        let _run = world.start(&body, &["--permissions", "ask"]);
        let need = need(&world);
        (need["summary"].clone(), obey(&world, &need))
    };
    let (summary, said) = ask("npm test && git push --force");
    assert_has(summary, &["Run the tests", "git push --force"]);
    assert_has(said, &["answered allow"]);
    let (_, said) = ask(&format!("npm test {} && git push --force", "-v ".repeat(300)));
    assert_has(said, &["git push --force", "\n  -one\n  +two\n", "to allow it"]);
}

#[test]
fn a_detached_run_still_asks_for_permission_after_the_command_that_resumes_it() {
    let world = DaemonWorld::of(World::new());
    world.run_with("await checkpoint('Go?'); return agent('@permission')", &["--detach"]);
    need(&world);
    assert_has(world.cli(&["answer", "last"]).stderr, &["--answer 0=true"]);
    let resumed = world.spawn(&["resume", "last", "--answer", "0=true", "--json"]);
    wait_until("it asks", || world.cli(&["answer", "last", "--json"]).json()[0].is_object());
    assert_has(world.cli(&["show", "last", "1"]).stderr, &["asks for permission"]);
    obey(&world, &need(&world));
    assert_eq!(resumed.finish().result(), "yes");
}

#[test]
fn a_default_that_cannot_be_shown_is_not_offered_as_an_answer() {
    let world = World::new().env("ACME_API_KEY", "acme-0123456789abcdef");
    let body = "return checkpoint('Key?', { kind: 'input', headless: 'pause', default: 'acme-0123456789abcdef' })";
    world.run(body).paused("checkpoint_required");
    assert_has(&need(&world)["command"], &["YOUR ANSWER"]);
}

#[test]
fn the_command_for_a_paused_run_works_as_it_is() {
    let hostile = r#"it's "$(touch pwned)" `x` \ ;"#;
    for (body, flags, result) in [
        ("return checkpoint('Deploy?')".to_owned(), &[][..], "true"),
        (
            format!(
                "return checkpoint('Which?', {{ kind: 'select', choices: [{}] }})",
                json!(hostile)
            ),
            &[],
            hostile,
        ),
        ("await agent('a'); return agent('b')".to_owned(), &["--max-cost", "0.01"], "ok"),
    ] {
        let world = World::new();
        assert_eq!(world.run_with(&body, flags).code, Some(4));
        assert_eq!(obey(&world, &need(&world)), result);
        assert!(!world.project().join("pwned").exists());
    }
}

#[test]
fn a_checkpoint_on_a_terminal_can_be_answered_from_another_and_only_once() {
    let world = World::new();
    let terminal = Terminal::start(&world, "return checkpoint('Deploy?')");
    let need = need(&world);
    assert_has(world.cli(&["runs"]).stdout, &["waiting (checkpoint)"]);
    obey(&world, &need);
    assert_eq!(terminal.finish().result(), true);
    assert_has(
        world.cli(&["answer", "last", "--checkpoint", "0", "false"]).usage_error(),
        &["Already answered: Yes"],
    );
}

#[test]
fn a_run_that_wakes_by_itself_says_when_and_needs_nobody() {
    let world = claude();
    let _run = world
        .start(&format!("await agent(`{}`)", quota_wall("", 4_102_444_800)), &["--auto-resume"]);
    world.wait_for_prompts(1);
    wait_until("it waits", || world.status()["resumesAt"] == "2100-01-01T00:00:01Z");
    assert_has(world.cli(&["runs"]).stdout, &["paused (usage_limit, resumes in "]);
    assert_eq!(world.cli(&["runs", "--waiting", "--json"]).json(), json!([]));
    let list = Ui::start(&world).ask("runs", json!({})).unwrap();
    assert_eq!(
        (&list["runs"][0]["resumesAt"], &list["waiting"]),
        (&json!("2100-01-01T00:00:01Z"), &json!(0))
    );
}
