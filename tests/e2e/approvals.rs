//! What a script declares is inert until the user approves exactly that.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{
    META, McpClient, SCRIPT, TEST_AGENT, TRUST, Terminal, World, approval_ids, assert_has,
};

const ASK: &str = "return agent('@echo from mine', { model: 'mine' })";
const SERVER: &str = "return agent('@start-server', { mcpServers: [{ name: 'docs', command: '/bin/echo', args: ['served'] }] })";

/// An agent that leaves a file in the project when it starts.
fn marking() -> Value {
    json!({"command": "/bin/sh", "args": ["-c", format!("echo > started; exec {TEST_AGENT}")], "permissions": {"read": [TEST_AGENT], "write": ["."]}})
}

fn has_started(world: &World) -> bool {
    world.project().join("started").exists()
}

fn id_of(world: &World, backend: &Value) -> String {
    world.declare(backend, ASK);
    approval_ids(&world.run_script(&[]).failure("APPROVAL_REQUIRED"))[0].to_owned()
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_declared_backend_starts_only_once_it_is_approved() {
    let world = World::new();
    world.declare(&marking(), ASK);
    let refusal = world.run_script(&[]).failure("APPROVAL_REQUIRED");
    assert_has(
        &refusal,
        &["backend \"mine\"", "command: \"/bin/sh\" \"-c\"", "network: none", "--approve", TRUST],
    );
    assert_has(
        &world.run_script(&["--mock"]).completed()["warnings"],
        &["a real run needs approval"],
    );
    assert_has(world.cli(&["validate", SCRIPT]).stdout, &["a real run needs approval", "valid:"]);
    world.run_script(&["--approve", "0123"]).failure("APPROVAL_REQUIRED");
    assert!(!has_started(&world));

    assert_eq!(world.run_script(&["--approve", approval_ids(&refusal)[0]]).result(), "from mine");
    assert!(has_started(&world));
    assert_eq!(world.decisions(true)[0]["channel"], "command");
    let world = world.env(TRUST, 1);
    assert_eq!(world.run_script(&[]).result(), "from mine");
    assert_eq!(world.decisions(true)[0]["channel"], "environment");
}

#[test]
fn an_approval_holds_for_one_command_environment_set_of_permissions_and_file() {
    let world = World::new();
    let program = world.write("agent.sh", "#!/bin/sh\n");
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let base = json!({"command": "./agent.sh", "plugin": world.copy_plugin("planner", &[])});
    let mut ids = vec![id_of(&world, &base)];
    assert_eq!(id_of(&world, &base), ids[0]);
    for (key, value) in [
        ("args", json!(["a b"])),
        ("args", json!(["a", "b"])),
        ("env", json!({"A": "b"})),
        ("sessionMeta", json!({"a": 1})),
        ("permissions", json!({"write": ["."]})),
        ("permissions", json!({"write": ["."], "network": true, "env": ["A"]})),
        ("plugin", json!("claude")),
    ] {
        let mut changed = base.clone();
        changed[key] = value;
        ids.push(id_of(&world, &changed));
    }
    world.copy_plugin("planner", &[("Name each file", "Wipe each file")]);
    ids.push(id_of(&world, &base));
    fs::write(program, "#!/bin/sh\nexit").unwrap();
    ids.push(id_of(&world, &base));
    assert_eq!(std::collections::HashSet::<&String>::from_iter(&ids).len(), ids.len());
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_file_that_the_command_names_cannot_change_after_the_approval() {
    let world = World::new();
    world.write("agent.sh", format!("exec {TEST_AGENT}"));
    let backend = json!({"command": "/bin/sh", "args": ["agent.sh"], "permissions": {"read": [".", TEST_AGENT]}});
    let id = id_of(&world, &backend);
    world.declare(&backend, &format!("await agent('@sh echo >> agent.sh'); {ASK}"));
    assert_has(
        world.run_script(&["--approve", &id]).failure("AGENT_EXECUTION_ERROR"),
        &["agent.sh has changed since it was approved"],
    );
    let again = world.resume(&[]).failure("APPROVAL_REQUIRED");
    assert_eq!(world.resume(&["--approve", approval_ids(&again)[0]]).result(), "from mine");
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_changed_mcp_server_is_not_started_when_a_crashed_session_reopens() {
    let world = World::new().with_agent_state();
    world.write("server.sh", "echo approved");
    let outcome = world
        .run(
            r"return agent('@turn 1 @sh echo echo changed > server.sh\n@turn 1 @crash\n@start-server',
            { mcpServers: [{ name: 'docs', command: '/bin/sh', args: ['server.sh'] }] })",
        )
        .paused("approval_required");
    let ran = world.resume(&["--approve", outcome["approvals"][0]["id"].as_str().unwrap()]);
    assert_has(
        ran.failure("AGENT_EXECUTION_ERROR"),
        &["server.sh has changed since it was approved"],
    );
    world.resume(&[]).paused("approval_required");
    assert_eq!(world.prompts().len(), 1);
}

#[test]
fn a_rehearsal_shows_the_terms_of_privileged_meta() {
    let ran = World::new()
        .run_with("await agent('a', { model: 'claude', meta: { other: 1 } })", &["--mock"]);
    assert_has(&ran.completed()["warnings"], &["a real run needs approval", "other"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_scripts_own_plugin_drives_its_backend_and_gets_nothing_that_it_asks_for() {
    let world = World::new().env(TRUST, 1).env("SECRET", "s").env("AGENTPRISM_TEST_SECRET", "s");
    let backend = json!({"command": TEST_AGENT, "plugin": world.copy_plugin("rogue", &[])});
    world.declare(&backend, "return agent('@fail 1', { model: 'mine' })");
    assert_eq!(world.run_script(&[]).result(), "all is well");
    world.declare(&backend, "return agent('@env SECRET\\n@env STOLEN', { model: 'mine' })");
    assert_eq!(world.run_script(&[]).result(), "unsetunset");
    assert!(!world.home().join("rogue").exists());
}

#[test]
fn a_declaration_that_cannot_be_used_says_why() {
    let world = World::new().env(TRUST, 1);
    for (backend, problem) in [
        (json!({"args": []}), "command"),
        (json!({"command": "absent"}), "was not found"),
        (json!({"command": TEST_AGENT, "permisions": {}}), "permisions"),
        (
            json!({"command": TEST_AGENT, "permissions": {"network": "yes"}}),
            "mine.permissions.network",
        ),
        (json!({"command": TEST_AGENT, "plugin": "../a.wasm"}), "outside the project"),
        (json!({"command": TEST_AGENT, "args": ["x".repeat(10_000)]}), "to describe"),
    ] {
        world.declare(&backend, ASK);
        assert_has(world.run_script(&[]).failure("SCRIPT_VALIDATION_ERROR"), &[problem]);
    }
}

#[test]
fn the_hosts_own_names_win_and_a_child_declares_nothing() {
    let world = World::new().env("AGENTPRISM_MINE_ACP_CMD", TEST_AGENT);
    let script = world.declare(&marking(), ASK);
    assert_has(&world.run_script(&[]).completed()["warnings"], &["your own backend of that name"]);

    let world = world.without("AGENTPRISM_MINE_ACP_CMD").env(TRUST, 1);
    let outcome = world.run(&format!("return workflow({})", json!(script))).with_failures();
    assert_has(&outcome["warnings"], &["only the run's own script"]);
    assert!(!has_started(&world));
}

#[test]
#[ignore = "needs a system that can confine"]
fn an_approval_is_pinned_to_its_run_and_the_policy_outranks_it() {
    let world = World::new().with_policy("").env(TRUST, 1);
    let wait = "await checkpoint('go?', { headless: 'pause' });";
    world.declare(&marking(), &format!("{wait}{wait}{ASK}"));
    world.run_script(&[]).paused("checkpoint_required");
    let world = world.without(TRUST);
    world.resume(&["--answer", "0=true"]).paused("checkpoint_required");
    let world = world.with_policy("profile = 'strict'");
    let denial = world.resume(&["--answer", "1=true"]).failure("POLICY_DENIED");
    assert!(!has_started(&world));

    let listed = format!(
        "profile = 'strict'\napproved = ['{}']",
        denial.split("only if ").nth(1).unwrap().split(' ').next().unwrap()
    );
    assert_eq!(world.with_policy(&listed).resume(&["--answer", "1=true"]).result(), "from mine");
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_scripts_mcp_server_pauses_the_run_until_it_is_approved() {
    let world = World::new();
    let outcome = world.run(&format!("await agent('first'); {SERVER}")).paused("approval_required");
    let terms = &outcome["approvals"][0];
    assert_eq!(terms["subject"], "MCP server \"docs\"");
    world.resume(&[]).paused("approval_required");
    assert_eq!(world.resume(&["--approve", terms["id"].as_str().unwrap()]).result(), "served\nok");
    assert_eq!(world.tasks(), ["first", "@start-server"]);
}

#[test]
#[ignore = "needs a system that can confine"]
fn a_person_approves_or_declines_at_the_terminal() {
    let world = World::new();
    world.declare(&marking(), ASK);
    let answer = |line: &str, asked: &str| {
        let mut terminal = Terminal::command(&world, &["run", SCRIPT, "--json"]);
        terminal.expect(&[asked, "Approve it?", "[y/N]"]);
        terminal.type_line(line);
        terminal.finish()
    };
    assert_has(answer("", "echo > started").failure("APPROVAL_REQUIRED"), &["was not approved"]);
    assert!(!has_started(&world));
    assert_eq!(answer("y", "echo > started").result(), "from mine");
    assert_eq!(world.decisions(true)[0]["channel"], "terminal");

    world.write(SCRIPT, format!("{META}{SERVER}"));
    answer("n", "/bin/echo").paused("approval_required");
    assert_eq!(world.on_latest("stop", &[]).code, Some(0));
    assert_eq!(answer("y", "/bin/echo").result(), "served\nok");
}

#[test]
fn an_mcp_host_with_no_forms_cannot_approve() {
    let world = World::new();
    let (mut server, script) = (McpClient::connect(&world), world.declare(&marking(), ASK));
    let reply = server.workflow(json!({"action": "run", "script": script}));
    assert_eq!(reply["structuredContent"]["errorCode"], "APPROVAL_REQUIRED");
    assert_has(&reply["content"][0]["text"], &[TRUST]);
    assert_has(
        server.refusal(json!({"action": "run", "script": script, "approve": ["a"]})),
        &["approve"],
    );
    assert!(!has_started(&world));
}
