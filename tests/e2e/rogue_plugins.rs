//! A plugin that misbehaves fails its one call, and the next call works.

use serde_json::json;

use crate::support::{World, assert_has, attempts};

const LIMITS: &str = "limits.plugin_cpu_ms = 1500\nlimits.plugin_memory_bytes = 16777216";

#[test]
fn a_backend_is_held_to_its_limits_and_to_its_own_session() {
    let world =
        World::new().with_config(LIMITS).with_agent_named("rogue-agent").with_plugin("rogue", &[]);
    let cases = [
        ("loop", "computed for more than 1.5s"),
        ("memory", "limit of 16 MiB of memory"),
        ("trap", "crashed"),
        ("cwd", "a cwd of its own"),
        ("servers", "MCP servers of its own"),
        ("session", "another call's session"),
        ("method", "may not send logout"),
        ("mode", "a mode that the call did not ask for"),
        ("spend", "4 prompts"),
    ];
    let calls =
        cases.map(|(label, _)| format!("agent('a', {{ model: 'rogue', label: '{label}' }})"));
    let outcome = world
        .run(&attempts(&[&calls[..], &["agent('a', { model: 'rogue' })".to_owned()]].concat()))
        .with_failures();
    for (index, (label, problem)) in cases.into_iter().enumerate() {
        let failed = &outcome["failedCalls"][index];
        assert_eq!((&failed["label"], &outcome["result"][index]), (&json!(label), &json!(null)));
        assert_has(failed["reason"].as_str().unwrap(), &["backend \"rogue\": its plugin", problem]);
    }
    assert_eq!(outcome["result"][cases.len()], "ok");
    assert_eq!(world.decisions(false).as_array().unwrap().len(), 6);

    let sent = json!(world.agent_log()).to_string();
    assert!(
        ["\"another\"", "logout", "set_mode", "\"cwd\":\"/\"", "\"sh\""]
            .iter()
            .all(|part| !sent.contains(part)),
        "{sent}"
    );
}

#[test]
fn a_tool_is_held_to_its_limits_and_to_its_schema() {
    let world = World::new().with_config(LIMITS).with_plugin("probe", &[]);
    let cases = [
        ("loop", "TOOL_ERROR: probe.loop: its plugin computed for more than 1.5s"),
        ("sleep", "TOOL_ERROR: probe.sleep: its plugin computed for more than 1.5s"),
        ("memory", "limit of 16 MiB of memory"),
        ("trap", "its last words"),
        ("lie", "its result does not match its schema"),
    ];
    let calls = cases
        .iter()
        .map(|(name, _)| *name)
        .chain(["wasi"])
        .map(|name| format!("tool('probe.{name}')"));
    let results = world.run(&attempts(&Vec::from_iter(calls))).partial_result();
    for (index, (_, problem)) in cases.into_iter().enumerate() {
        assert_has(&results[index], &[problem]);
    }
    assert_eq!(results[cases.len()]["clock"], true);
}

#[test]
#[ignore = "a load test"]
fn a_tool_cannot_keep_the_host_busy_for_ever() {
    let world = World::new().with_config("limits.plugin_cpu_ms = 600000").with_plugin("probe", &[]);
    assert_has(
        world.run("await tool('probe.flood')").failure("POLICY_DENIED"),
        &["at most 10000 times"],
    );
}

#[test]
fn a_guest_that_imports_wasi_loads_and_is_granted_nothing() {
    let world = World::new().with_plugin("probe", &[]);
    let given = json!({"variables": 0, "arguments": 0, "folders": 0, "socket": false, "clock": true, "random": 16});
    assert_eq!(world.run("return tool('probe.wasi')").result(), given);
}
