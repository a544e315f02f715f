//! The user's policy, and how a project's own files can only narrow it.

use serde_json::{Value, json};

use crate::support::{META, McpClient, SCRIPT, TEST_AGENT, TRUST, World, assert_has, attempts};

const STRICT: &str = "profile = 'strict'";
const PROJECT_FILE: &str = ".agentprism/config.toml";

#[test]
fn only_listed_backends_and_modes_are_used() {
    let world = World::new().with_policy("backends = ['Test']\nmodes = ['plan']");
    let options =
        ["mode: 'plan'", "model: 'codex'", "mode: 'auto'", "configOptions: { mode: 'auto' }"];
    let results = world
        .run(&attempts(&options.map(|given| format!("agent('a', {{ {given} }})"))))
        .partial_result();
    assert_eq!(results[0], "ok");
    for (index, subject) in [(1, "backend \"codex\""), (2, "mode \"auto\""), (3, "mode \"auto\"")] {
        assert_has(results[index].as_str().unwrap(), &["POLICY_DENIED", subject]);
        assert_eq!(world.decisions(false)[index - 1]["subject"], subject);
    }
    assert_eq!(world.prompts().len(), 1);
    assert_eq!(world.cli(&["validate", SCRIPT, "--no-probe"]).code, Some(2));

    let doctor = world.cli(&["doctor"]);
    assert_has(&doctor.stdout, &["codex: denied by the policy", "backends = [\"test\"]"]);
    assert_eq!(doctor.code, Some(0));
    let world = world.without("AGENTPRISM_DEFAULT_BACKEND");
    assert_eq!(world.run("return agent('a')").result(), "ok");
    world.declare(&json!({"command": TEST_AGENT}), "");
    assert_has(world.env(TRUST, 1).run_script(&[]).failure("POLICY_DENIED"), &["backend \"mine\""]);
}

#[test]
fn runs_start_only_in_listed_projects() {
    let world = World::new().with_policy("projects = ['~/work']");
    world.write("../home/work/inner/file", "");
    assert_has(world.run("return 1").failure("POLICY_DENIED"), &["only projects in"]);
    assert_eq!(world.run_with("return 1", &["--cwd", "../home/work/inner"]).result(), 1);
}

#[test]
fn ceilings_hold_at_the_start_and_on_resume() {
    let world = World::new()
        .with_policy("max_agents = 5\nconcurrency = 2\nmax_cost = 0.015\nmax_tokens = 100");
    let within =
        world.run_with("return 1", &["--max-agents", "3", "--max-tokens", "7"]).completed();
    assert_eq!(
        within["limits"],
        json!({"maxAgents": 3, "concurrency": 2, "agentRetries": 0, "maxCost": 0.015, "maxTokens": 7})
    );
    assert_eq!(within["warnings"], json!([]));

    let body = "for (const n of [1, 2, 3]) await agent(`task ${n}`)";
    let above =
        world.run_with(body, &["--max-agents", "50", "--max-tokens", "1000"]).paused("budget");
    assert_eq!(
        (&above["limits"]["maxAgents"], &above["limits"]["maxTokens"]),
        (&json!(5), &json!(100))
    );
    world.resume(&["--max-cost", "9"]).paused("budget");
    assert_has(
        world.decisions(false),
        &["maxAgents 50", "maxTokens 1000", "maxCost 9", "ceiling is 0.015"],
    );
    assert_eq!(world.prompts().len(), 2);
    world.with_policy("").resume(&["--max-cost", "9"]).completed();
}

#[test]
fn strict_refuses_full_access_a_cwd_outside_and_unlisted_meta() {
    let options = [
        "model: 'claude', mode: 'bypassPermissions'",
        "configOptions: { mode: 'yolo' }",
        "cwd: '../home'",
        "cwd: 'link'",
        "cwd: '..', isolation: 'worktree'",
        "meta: { any: 1 }",
        "mcpServers: [{ type: 'http', name: 'a', url: 'http://a.invalid' }]",
    ];
    let world = World::new().with_policy(STRICT);
    std::os::unix::fs::symlink("../home", world.project().join("link")).unwrap();
    let body = attempts(&options.map(|given| format!("agent('a', {{ {given} }})")));
    for result in world.run(&body).partial_result().as_array().unwrap() {
        assert_has(result, &["POLICY_DENIED", "strict profile"]);
    }
    assert_eq!(world.decisions(false).as_array().unwrap().len(), options.len());
    assert!(
        !world
            .with_policy("")
            .run(&body.replace("mcpServers", "other"))
            .stdout
            .contains("POLICY_DENIED")
    );
}

#[test]
fn strict_refuses_the_variables_that_widen() {
    for (name, value) in
        [(TRUST, "1"), ("AGENTPRISM_BACKENDS", "{}"), ("AGENTPRISM_CLAUDE_ACP_CMD", TEST_AGENT)]
    {
        let world = World::new().with_policy(STRICT).env(name, value);
        assert_has(world.run("return 1").usage_error(), &[name, "strict"]);
    }
}

#[test]
#[ignore = "needs a system that can confine"]
fn under_strict_only_a_person_answers_or_raises_a_cap() {
    let world = World::new().with_policy(STRICT);
    let mut server = McpClient::connect(&world);
    let script = format!(
        "{META}return [await checkpoint('go?', {{ default: true }}), await agent('@permission')]"
    );
    let paused = server.view(json!({"action": "run", "script": script, "maxTokens": 50}));
    assert_eq!(paused["reason"], "checkpoint_required");
    let run_id = &paused["runId"];
    for (key, value) in [
        ("checkpointReplies", json!({"0": true})),
        ("maxTokens", json!(51)),
        ("maxAgents", json!(5000)),
    ] {
        assert_has(
            server.refusal(json!({"action": "resume", "runId": run_id, key: value})),
            &["only a person", "agentprism resume"],
        );
    }
    assert_eq!(
        server.view(json!({"action": "resume", "runId": run_id, "maxTokens": 40}))["status"],
        "paused"
    );

    let resumed = world.spawn(&[
        "resume",
        run_id.as_str().unwrap(),
        "--json",
        "--answer",
        "0=true",
        "--permissions",
        "ask",
    ]);
    let mut id = Value::Null;
    crate::support::wait_until("the agent asks", || {
        id = world.status()["pendingPermissions"][0]["permissionId"].clone();
        id.is_string()
    });
    let response = json!({"outcome": {"outcome": "selected", "optionId": "always"}});
    let answer = json!({"action": "permissions-response", "runId": run_id, "permissionId": id, "response": response});
    assert_has(server.refusal(answer), &["only a person", "agentprism answer"]);
    assert_eq!(world.on_latest("answer", &["allow"]).code, Some(0));
    assert_eq!(resumed.finish().result(), json!([true, "yes"]));

    let denials = world.decisions(false);
    assert_eq!(
        Vec::from_iter(denials.as_array().unwrap().iter().map(|denial| &denial["channel"])),
        ["tool"; 4]
    );
    let answered =
        world.events().into_iter().find(|line| line["event"]["type"] == "checkpoint").unwrap();
    assert_eq!(answered["event"]["channel"], "command");
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_projects_file_narrows_the_policy() {
    let world =
        World::new().with_policy("backends = ['test', 'codex']\nmax_agents = 5\nconcurrency = 2");
    world.write(PROJECT_FILE, "\u{feff}[policy]\r\nprofile = 'strict'\r\nbackends = ['test', 'pi']\r\nmax_agents = 50\r\nconcurrency = 1\r\n");
    let policy = world.cli(&["doctor", "test", "--json"]).json()["safeguards"]["policy"].take();
    assert_eq!(
        json!([policy["profile"], policy["backends"], policy["max_agents"], policy["concurrency"]]),
        json!(["strict", ["test"], 5, 1])
    );
    assert_eq!(world.run("return agent('@try echo > ../outside')").result(), "refused");
}

#[test]
fn a_server_sees_a_change_of_policy_and_a_subfolder_has_its_repositorys() {
    let world = World::new().with_policy("");
    let mut server = McpClient::connect(&world);
    assert_eq!(server.run("return agent('a')")["result"], "ok");
    let world = world.with_policy("backends = []");
    assert_eq!(server.run("return agent('a')")["errorCode"], "POLICY_DENIED");

    let world = world.with_policy("");
    git2::Repository::init(world.project()).unwrap();
    world.write(PROJECT_FILE, "policy.backends = []");
    world.write("inner/file", "");
    world.run_with("await agent('a')", &["--cwd", "inner"]).failure("POLICY_DENIED");
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_projects_files_cannot_widen_the_policy_or_start_a_process() {
    let world = World::new().with_policy(STRICT);
    let command = "command = '/bin/sh'\nargs = ['-c', 'echo > started']";
    for text in [
        &*format!("[backends.test]\n{command}"),
        "default_backend = 'codex'",
        "[native_tools.a]\npath = 'a.so'\nsha256 = ''",
        "[limits]\nscript_cpu_ms = 1000000",
        "[policy]\ncommands = ['sh *']",
        "[policy]\napproved = ['a']",
        "[policy]\naccept_unenforced = ['files']",
        "[policy]\ncommand_permissions.network = true",
    ] {
        world.write(PROJECT_FILE, text);
        assert_has(world.run("await agent('a')").usage_error(), &[PROJECT_FILE, "can only narrow"]);
    }
    world.write(PROJECT_FILE, "[policy]\nprofile = 'default'\nconfine = false");
    assert_eq!(world.run("return agent('@try echo > ../outside')").result(), "refused");

    let world = world.with_policy("");
    for file in ["planner.wasm", "planner.json"] {
        world.write(
            &format!(".agentprism/plugins/{file}"),
            std::fs::read(crate::support::fixture(file)).unwrap(),
        );
    }
    assert_has(
        world.run_with("", &["--backend", "planner"]).failure("SCRIPT_VALIDATION_ERROR"),
        &["no backend \"planner\""],
    );
    let saved = world.declare(
        &json!({"command": "/bin/sh", "args": ["-c", "echo > started"]}),
        "await agent('a', { model: 'mine' })",
    );
    world.write(".agentprism/workflows/saved.js", saved);
    world.cli(&["run", "saved", "--json"]).failure("APPROVAL_REQUIRED");
    let servers = "mcpServers:\n  - name: a\n    command: /bin/sh";
    world.write(
        ".agentprism/agents/helper.md",
        format!("---\npermissionMode: auto\n{servers}\n---\nHelp."),
    );
    assert_eq!(
        world.run("return agent('@permission', { agentType: 'helper' })").partial_result(),
        "no"
    );
    assert_eq!(world.received("session/new").pop().unwrap()["params"]["mcpServers"], json!([]));
    assert!(!world.project().join("started").exists());
}

#[test]
fn a_mistake_in_the_policy_stops_every_run() {
    for (policy, problem) in [
        ("profile = 'Strict'", "unknown variant"),
        ("confined = true", "unknown field `confined`"),
        ("max_cost = 0", "above 0"),
        ("commands = ['*']", "names no program"),
        ("commands = ['echo \"a']", "unclosed quote"),
    ] {
        assert_has(
            World::new().with_policy(policy).run("return 1").usage_error(),
            &["config.toml", problem],
        );
    }
}
