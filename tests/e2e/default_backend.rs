//! The backend that each door picks when the user has named none.

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::support::{META, McpClient, SCRIPT, TEST_AGENT, World, assert_has, wait_until};

const BODY: &str = "return agent('@echo ran')";

/// Only these built-in backends have a program, and there is no other backend.
fn with_installed(names: &[&str]) -> World {
    let all = ["CLAUDE", "CODEX", "COPILOT", "GEMINI", "OPENCODE", "PI"];
    let world = World::new().without("AGENTPRISM_DEFAULT_BACKEND").without("AGENTPRISM_BACKENDS");
    let absent = all.iter().filter(|name| !names.contains(name));
    absent.fold(world, |world, name| world.without(&format!("AGENTPRISM_{name}_ACP_CMD")))
}

fn backend_of_last_run(world: &World) -> String {
    world.status()["calls"][0]["backendId"].as_str().unwrap().to_owned()
}

/// Two backends, of which the first has no login.
fn with_one_login() -> World {
    let backends = json!({
        "a-out": {"command": TEST_AGENT, "env": {"TEST_AGENT_LOGIN": "1"}},
        "b-in": {"command": TEST_AGENT},
    });
    with_installed(&[]).env("AGENTPRISM_BACKENDS", backends)
}

#[test]
fn the_only_backend_that_is_installed_is_taken_with_no_trial() {
    let world = with_installed(&["OPENCODE"]);
    assert_eq!(world.run(BODY).result(), "ran");
    assert_eq!(
        (backend_of_last_run(&world), world.received("session/new").len()),
        ("opencode".to_owned(), 1)
    );
}

#[tokio::test]
async fn every_door_passes_over_a_backend_with_no_login() {
    let world = with_one_login();
    assert_eq!(world.run(BODY).result(), "ran");
    assert_eq!(backend_of_last_run(&world), "b-in");
    let mut client = McpClient::connect(&world);
    assert_eq!(client.run(BODY)["result"], "ran");
    assert_eq!(McpClient::connect(&world).value("await agent('@echo ran')"), "ran");
    let library = world.client().build().unwrap();
    assert_eq!(library.agent("").ask("@echo ran").await.unwrap().value, "ran");
}

#[test]
fn a_mock_run_starts_no_agent_to_choose_and_a_reuse_keeps_the_earlier_choice() {
    let world = with_one_login();
    world.run_with(BODY, &["--mock"]).completed();
    assert!(world.agent_log().is_empty());
    let world = world.env("AGENTPRISM_PI_ACP_CMD", TEST_AGENT);
    world.run_with(BODY, &["--backend", "pi"]).completed();
    assert_eq!(world.run_with(BODY, &["--reuse", "last"]).completed()["reuse"]["reused"], 1);
}

#[test]
fn no_agent_is_started_to_choose_a_backend_that_no_call_needs() {
    let world = with_one_login();
    assert_eq!(world.run("return 1").result(), 1);
    assert_eq!(world.cli(&["validate", SCRIPT]).code, Some(0));
    assert_eq!(McpClient::connect(&world).value("1 + 1"), "2");
    assert_eq!(world.agent_log(), [json!(null); 0]);

    assert_eq!(world.run("return agent('@echo ran', { model: 'b-in' })").result(), "ran");
    assert_eq!(McpClient::connect(&world).value("await agent('b-in', '@echo ran')"), "ran");
    assert_eq!(world.received("session/new").len(), 2);
}

#[test]
fn the_time_that_choosing_takes_counts_against_no_timer_and_no_dry_run() {
    let slow = ["-c", &format!("/bin/sleep 4; exec {TEST_AGENT}")];
    let backends = json!({
        "a-out": {"command": "/bin/sh", "args": slow, "env": {"TEST_AGENT_LOGIN": "1"}},
        "b-in": {"command": TEST_AGENT},
    });
    let world = with_installed(&[]).env("AGENTPRISM_BACKENDS", backends);
    let body = "const late = new Promise((resolve) => setTimeout(resolve, 4000, 'late'));
        return Promise.race([late, agent('@echo ran')])";
    assert_eq!(world.run(body).result(), "ran");
    let report = world.cli(&["validate", SCRIPT, "--timeout-ms", "4000", "--json"]).json();
    assert_eq!(
        (&report["ok"], &report["dryRun"]["agentCalls"][0]["backend"]),
        (&json!(true), &json!("b-in"))
    );
}

#[test]
fn a_call_that_the_rehearsal_missed_gets_a_backend_with_a_login() {
    let world = with_one_login();
    let body = "if (await agent('@echo go', { model: 'b-in' }) === 'go') return agent('@echo ran')";
    assert_eq!(McpClient::connect(&world).run(body)["result"], "ran");
}

#[test]
fn a_choice_made_in_the_middle_of_a_run_holds_for_the_rest_of_it() {
    let world = with_one_login();
    let body = "await checkpoint('First?', { label: 'first' }); await agent('@echo one');
        await checkpoint('Second?', { label: 'second' }); return agent('@echo two')";
    world.run(body).paused("checkpoint_required");
    world.resume(&["--answer", "first=true"]).paused("checkpoint_required");
    let world = world.env("AGENTPRISM_DEFAULT_BACKEND", "a-out");
    assert_eq!(world.resume(&["--answer", "second=true"]).result(), "two");
    assert_eq!(world.prompts().len(), 2);
}

#[test]
fn a_default_backend_that_was_added_below_a_section_is_told_where_it_belongs() {
    let world = World::new().with_config("[policy]\ncommands = []\ndefault_backend = 'codex'");
    assert_has(world.run(BODY).usage_error(), &["default_backend must be at the top of the file"]);
}

#[test]
fn a_backend_that_the_policy_refuses_is_not_picked() {
    let world = with_installed(&["CODEX", "PI"]).with_policy("backends = ['pi', 'gemini']");
    assert_eq!(world.run(BODY).result(), "ran");
    assert_eq!(backend_of_last_run(&world), "pi");
}

#[test]
fn with_none_installed_a_run_says_at_once_what_it_is_downloading() {
    let world = with_installed(&[]);
    let npx = world.write("../bin/npx", "#!/bin/sh\nwhile read -r line; do :; done");
    std::fs::set_permissions(&npx, PermissionsExt::from_mode(0o755)).unwrap();
    let path = world.path("bin");
    let world = world.env("PATH", path.display());
    world.write(SCRIPT, format!("{META}{BODY}"));
    for (index, args) in [&["run", SCRIPT][..], &["doctor", "claude"]].into_iter().enumerate() {
        let said = world.path(&format!("stderr-{index}"));
        let _started = world.spawn_after(&format!("exec 2>{}", said.display()), args);
        let text = || std::fs::read_to_string(&said).unwrap_or_default();
        wait_until("the notice", || text().contains("downloading") && text().ends_with('\n'));
        assert_has(text(), &["npx --yes @agentclientprotocol/claude-agent-acp", "npm install -g"]);
    }
    symlink(TEST_AGENT, path.join("claude-agent-acp")).unwrap();
    assert!(!world.run(BODY).stderr.contains("downloading"));
}
