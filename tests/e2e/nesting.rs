//! A run's agents start no runs, and answer none of its questions.

use serde_json::json;

use crate::support::{BINARY, DaemonWorld, META, McpClient, World, assert_has};

const REFUSAL: &str = "an agent of a run may not";
const INNER: &str = "return agent('@write nested')";

/// Has a run's agent run each command, and returns what each printed. The agent first unsets
/// `AGENTPRISM_IN_AGENT`, since some real agents do not pass that variable on.
fn as_agent(world: &World, commands: &[String]) -> Vec<String> {
    world.write("inner.js", format!("{META}{INNER}"));
    let call = |command| {
        let line = format!(
            "@try unset AGENTPRISM_IN_AGENT; prism() {{ '{BINARY}' \"$@\" 2>&1; }}; {command}"
        );
        format!("await agent({})", json!(line))
    };
    let calls: Vec<_> = commands.iter().map(call).collect();
    serde_json::from_value(world.run(&format!("return [{}]", calls.join(", "))).result()).unwrap()
}

fn over_mcp(tool: &str, arguments: serde_json::Value) -> String {
    let messages = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": McpClient::introduction()}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}),
    ];
    let lines = messages.map(|message| format!("'{message}'")).join(" ");
    format!(
        "rm -f reply; {{ printf '%s\\n' {lines}; until grep -qs '\"id\":2' reply; do sleep 0.05; done; }} | prism mcp > reply; cat reply"
    )
}

#[test]
fn no_door_lets_an_agent_start_or_steer_a_run() {
    let world = DaemonWorld::of(World::new().env("PATH", "/usr/bin:/bin"));
    world.run("await agent('@echo a')").completed();
    let done = world.latest_run();
    world.run(&format!("await checkpoint('Go?'); {INNER}")).paused("checkpoint_required");
    let paused = world.latest_run();
    let commands = [
        "prism run inner.js".to_owned(),
        "prism run inner.js --detach".to_owned(),
        format!("prism resume {paused} --answer 0=true"),
        format!("prism isolate {done} --call 0 --allow-changed-files"),
        "prism repl -e 1".to_owned(),
        over_mcp(
            "workflow",
            json!({"action": "run", "scriptPath": world.project().join("inner.js")}),
        ),
        over_mcp("repl", json!({"action": "eval", "code": "1"})),
    ];
    let without_daemon =
        as_agent(&world, &[&commands[..], &["prism daemon start".to_owned()]].concat());
    assert_eq!(world.daemons().len(), 0);
    assert_eq!(world.cli(&["daemon", "start"]).code, Some(0));
    for said in without_daemon.into_iter().chain(as_agent(&world, &commands)) {
        assert_has(said, &[REFUSAL]);
    }
    assert!(!world.project().join("nested").exists());

    let allowed = ["prism run inner.js --mock", "prism validate inner.js --no-probe", "prism runs"];
    for said in as_agent(&world, &allowed.map(str::to_owned)) {
        assert!(said.ends_with("ok") && !said.contains(REFUSAL), "{said}");
    }
}

#[test]
fn an_agent_cannot_allow_a_request_for_permission() {
    let world = DaemonWorld::of(World::new().env("PATH", "/usr/bin:/bin"));
    world.run_with("return agent('@permission')", &["--detach"]);
    let asking = world.latest_run();
    crate::support::wait_until("it asks", || world.status()["pendingPermissions"] != json!([]));
    assert_has(&as_agent(&world, &[format!("prism answer {asking} allow")])[0], &[REFUSAL]);
    assert_has(world.cli(&["answer", &asking]).stdout, &["asks for permission"]);
}

#[test]
fn the_daemon_knows_an_agent_that_comes_over_http() {
    let world = DaemonWorld::new();
    assert_eq!(world.cli(&["daemon", "start"]).code, Some(0));
    let url = world.cli(&["daemon", "url"]).stdout;
    let run =
        json!({"action": "run", "script": format!("{META}{INNER}"), "projectDir": world.project()});
    let prompt = json!(format!("@call-at {} workflow {run}", url.trim()));
    assert_has(world.run(&format!("return agent({prompt})")).result(), &[REFUSAL]);
    assert!(!world.project().join("nested").exists());
}

#[test]
fn a_command_that_an_agent_runs_through_the_host_is_the_agents_and_the_scripts_own_is_not() {
    let world = World::new().with_policy(&format!("commands = ['{BINARY} *']"));
    let world = world.offering(json!({"agentCapabilities": {"mcpCapabilities": {"http": true}}}));
    world.write("inner.js", format!("{META}return 'ran'"));
    let input = json!({"command": [BINARY, "run", "inner.js"]});
    let prompt = json!(format!("@call workspace_run {input}"));
    let body = format!(
        "return [await agent({prompt}, {{ hostTools: ['workspace.run'] }}), (await tool('workspace.run', {input})).stdout]"
    );
    let result = world.run(&body).result();
    assert_has(&result[0], &[REFUSAL]);
    assert_eq!(result[1], "ran\n");
}
