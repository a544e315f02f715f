//! `config` and `doctor`, which look at backends and prompt none.

use serde_json::{Value, json};

use crate::support::{World, assert_has};

#[test]
fn config_lists_every_backends_options() {
    let world = World::new();
    let report = world.cli(&["config", "--json"]).json();
    let all = report["harnessOptions"].as_array().unwrap();
    let names: Vec<_> = all.iter().map(|harness| harness["backendId"].as_str().unwrap()).collect();
    assert_eq!(
        (&report["ok"], names),
        (&json!(true), vec!["claude", "codex", "copilot", "gemini", "opencode", "pi", "test"])
    );
    assert_eq!(
        (&all[0]["defaultModeId"], &all[0]["options"][3]["id"]),
        (&json!("auto"), &json!("fast"))
    );
    assert_has(
        world.cli(&["config", "TEST"]).stdout,
        &["model = small  (small, large, vendor/huge)", "fast = false"],
    );
    assert_eq!((world.prompts().len(), world.received("session/close").len()), (0, 8));
}

#[test]
fn config_sums_up_a_long_list_of_models_and_filters_it() {
    let world = World::new().env("TEST_AGENT_MODELS", 300);
    let option =
        world.cli(&["config", "test", "--json"]).json()["harnessOptions"][0]["options"][0].take();
    assert_eq!((&option["truncated"], &option["options"]), (&json!(true), &Value::Null));
    assert_eq!(option["choiceSummary"]["groups"][0], json!({"group": "lab0", "count": 150}));
    assert_has(
        world.cli(&["config", "test", "--models"]).stdout,
        &["303 models", "lab1: 150", "other: 2"],
    );
    assert_eq!(
        world.cli(&["config", "test", "--models=HUGE"]).stdout,
        "test: 1 of 303 models\n  test/vendor/huge\n"
    );
    let row = world.cli(&["config", "test", "--models=/^lab1/", "--json"]).json()["harnessModels"]
        [0]
    .take();
    assert_eq!((&row["matchCount"], &row["omittedMatches"]), (&json!(150), &json!(50)));
}

#[test]
fn config_fails_for_a_probe_that_fails_and_refuses_bad_input() {
    let world = World::new();
    let ran = world.cli(&["config", "claude", "test/tiny", "--json"]);
    assert_eq!((ran.code, &ran.json()["harnessOptions"][0]["probed"]), (Some(1), &json!(true)));
    assert_has(&ran.json()["harnessOptions"][1]["error"], &["small, large"]);
    assert_has(
        world.cli(&["config", "nope"]).usage_error(),
        &["claude, codex, copilot, gemini, opencode, pi, test"],
    );
    assert_has(world.cli(&["config", "--models=/(/"]).usage_error(), &["unclosed group"]);
    assert_has(world.cli(&["doctor", "--cwd", "missing"]).usage_error(), &["missing"]);
}

#[test]
fn doctor_says_when_an_agent_is_not_the_tested_version() {
    for (version, age) in [("0.9.0", "older"), ("0.1000.0", "newer")] {
        let world = World::new().offering(json!({"agentInfo": {"version": version}}));
        let said = world.cli(&["doctor", "gemini"]).stdout;
        assert_has(said, &[&format!("{version}, which is {age} than the tested")]);
    }
}

#[test]
fn doctor_says_what_is_missing_and_downloads_nothing() {
    let world =
        World::new().without("AGENTPRISM_CLAUDE_ACP_CMD").without("AGENTPRISM_OPENCODE_ACP_CMD");
    std::os::unix::fs::symlink(crate::support::TEST_AGENT, world.home().join("npx")).unwrap();
    let path = world.home();
    let world = world.env("PATH", path.display());
    let ran = world.cli(&["doctor"]);
    let expected = [
        "claude: not installed",
        "`npm install -g @agentclientprotocol/claude-agent-acp`",
        "test: ready (1.2.3, ",
    ];
    assert_has(&ran.stdout, &expected);
    // Gemini, whose sessions share no process, starts twice.
    assert_eq!((ran.code, world.agent_pids().len()), (Some(0), 6));
    assert_eq!(world.cli(&["doctor", "opencode"]).code, Some(1));
    assert_eq!(world.cli(&["doctor", "claude"]).code, Some(0));
}

#[test]
fn doctor_is_brief_unless_asked_and_ends_with_what_needs_doing() {
    let world = World::new();
    let said = world.cli(&["doctor"]).stdout;
    assert!(
        said.starts_with("claude: ready") && said.ends_with("Nothing that you use needs fixing.\n"),
        "{said}"
    );
    assert!(!said.contains("session:") && !said.contains(": enforced"), "{said}");
    assert_has(world.cli(&["doctor", "--verbose"]).stdout, &["session: opens", "SHA-256"]);

    let said = world.with_shell_agent("echo 'needs Node 22' >&2").cli(&["doctor"]).stdout;
    assert_has(&said, &["test: not working", "needs Node 22"]);
    assert!(said.ends_with("To do: fix test, as shown above.\n"), "{said}");
}

#[test]
fn doctor_says_how_to_log_in_and_shows_why_a_program_fails() {
    let world =
        World::new().env("TEST_AGENT_LOGIN", 1).with_shell_agent("echo 'needs Node 22' >&2");
    let ran = world.cli(&["doctor", "codex", "test"]);
    assert_has(
        &ran.stdout,
        &[
            "codex: not logged in",
            "fix: To log in, run `codex login`",
            "test: not working",
            "needs Node 22",
        ],
    );
    assert_eq!(ran.code, Some(1));
}

#[test]
fn looking_at_a_backend_opens_no_session_in_the_project() {
    let world = World::new();
    world.write(".mcp.json", "{}");
    world.write("a.js", format!("{}return agent('a', {{ mode: 'own' }})", crate::support::META));
    for command in [&["doctor"][..], &["config"], &["validate", "a.js"]] {
        world.forget_prompts();
        let ran = world.cli(command);
        assert_eq!(ran.code, Some(0), "{ran:?}");
        let sessions = world.received("session/new");
        assert!(!sessions.is_empty());
        for session in sessions {
            let folder = std::path::Path::new(session["params"]["cwd"].as_str().unwrap());
            assert!(
                !folder.starts_with(world.project()) && folder.read_dir().unwrap().count() == 0
            );
        }
    }
    assert_has(
        world.cli(&["validate", "a.js"]).stdout,
        &["warning: unless the project's own settings"],
    );
}
