//! Agents' processes: starting, sharing, losing and ending them.

use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{World, assert_has, wait_until};

/// Leaves a process that has its own session and no parent, as a daemon does.
const DAEMON: &str = "@sh /usr/bin/setsid /bin/sleep 600 2>&1 & echo $! > daemon.pid";

fn survivors(world: &World) -> Vec<String> {
    let daemon = std::fs::read_to_string(world.project().join("daemon.pid")).unwrap();
    let pids = world.agent_pids().into_iter().chain([daemon.trim().to_owned()]);
    pids.filter(|pid| Path::new("/proc").join(pid).exists()).collect()
}

#[test]
fn the_pool_grows_to_its_size_and_no_further() {
    let world = World::new().env("AGENTPRISM_ACP_POOL_SIZE", 3);
    let run = world
        .start("await agent('alone'); await parallel(Array(8).fill(() => agent('@wait go')))", &[]);
    world.wait_for_prompts(9);
    world.write("go", "");
    run.finish().completed();
    assert_eq!(world.agent_pids().len(), 3);
}

#[test]
fn a_crash_costs_only_the_call_that_causes_it() {
    let world = World::new();
    let body = r"const others = parallel([1, 2].map((n) => () => agent(`@write began${n}\n@wait go\n@echo ${n}`)));
        const culprit = await agent('@wait began1\n@wait began2\n@crash');
        return [culprit, await agent('@write go'), await others]";
    let outcome = world.run(body).with_failures();
    assert_eq!(outcome["result"], json!([null, "ok", ["1", "2"]]));
    assert_has(
        &outcome["failedCalls"][0]["reason"],
        &["exited with code 7", "the test agent crashed"],
    );
}

#[test]
fn a_call_that_loses_its_process_continues_its_session() {
    let world = World::new().with_agent_state();
    let outcome = world.run(r"return agent('@turn 1 @crash\n@echo finished')").completed();
    assert_eq!(outcome["result"], "finished");
    assert_eq!(
        (world.received("session/new").len(), world.received("session/resume").len()),
        (1, 1)
    );
    assert_has(&world.prompts()[1], &["cut off"]);
    assert_has(&outcome["warnings"], &["exited with code 7"]);
}

#[test]
fn a_command_that_is_not_an_agent_fails_and_shows_its_output() {
    let cases = [
        ("echo 'usage: tool' >&2; exit 2", ["exited with code 2", "usage: tool"]),
        (
            "echo 'waiting for input' >&2; exec sleep 600",
            ["no ACP handshake within 1s", "waiting for input"],
        ),
        ("exec yes banner", ["no ACP handshake within 1s", "banner"]),
        ("echo echoing >&2; exec cat", ["refused the ACP handshake", "echoing"]),
    ];
    for (command, expected) in cases {
        let world =
            World::new().with_shell_agent(command).env("AGENTPRISM_ACP_INIT_TIMEOUT_MS", 1000);
        let ran = world.run("await parallel(Array(20).fill(() => agent('a')))");
        assert_has(ran.failure("AGENT_EXECUTION_ERROR"), &expected);
    }
}

#[test]
fn nothing_is_left_after_a_run() {
    let world = World::new();
    world.run(&format!("await agent('{DAEMON}')")).completed();
    assert_eq!(survivors(&world), [""; 0]);
}

#[test]
fn a_signal_interrupts_the_run_and_leaves_nothing() {
    for signal in [Signal::INT, Signal::TERM] {
        let world = World::new();
        let run = world.start(&format!("await agent('{DAEMON}'); return agent('@hang')"), &[]);
        world.wait_for_prompts(2);
        assert_eq!(survivors(&world).len(), 2);
        run.signal(signal);
        let ran = run.finish();
        assert_eq!(
            (ran.code, &ran.json()["status"], &ran.json()["reason"]),
            (Some(4), &json!("paused"), &json!("interrupted"))
        );
        assert_eq!(survivors(&world), [""; 0]);
    }
}

#[test]
fn nothing_is_left_after_sigkill_even_of_an_agent_that_ignores_its_stdin() {
    let world =
        World::new().with_shell_agent(&format!("'{}'; exec sleep 600", crate::support::TEST_AGENT));
    let run = world.start(&format!("await agent('{DAEMON}'); await agent('@hang')"), &[]);
    world.wait_for_prompts(2);
    assert_eq!(survivors(&world).len(), 2);
    run.signal(Signal::KILL);
    wait_until("the agent and its daemon are gone", || survivors(&world).is_empty());
}

#[test]
fn nothing_is_left_after_a_stop() {
    let world = World::new();
    let run = world.start(&format!("await agent('{DAEMON}'); return agent('@hang')"), &[]);
    world.wait_for_prompts(2);
    assert_eq!(world.on_latest("stop", &[]).code, Some(0));
    assert_eq!(run.finish().json()["status"], "aborted");
    assert_eq!(survivors(&world), [""; 0]);
}

#[test]
fn a_program_is_found_on_path_and_else_through_npx() {
    let world =
        World::new().without("AGENTPRISM_CODEX_ACP_CMD").without("AGENTPRISM_OPENCODE_ACP_CMD");
    let bin = world.path("bin");
    let world = world.env("PATH", bin.display()).env("AGENTPRISM_OPENCODE_DATA_ROOT", "/data");
    let install = |name: &str| {
        let body =
            format!("#!/bin/sh\nSTARTED=\"{name} $* $PWD\" exec '{}'", crate::support::TEST_AGENT);
        let path = world.write(&format!("../bin/{name}"), body);
        std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
    };
    let ask = |model: &str, name: &str| {
        world.run(&format!("return agent('@env {name}', {{ model: '{model}' }})"))
    };
    install("npx");
    assert_eq!(
        ask("codex", "STARTED").result(),
        "npx --yes @agentclientprotocol/codex-acp@2.13.0 /"
    );
    assert_has(
        ask("opencode", "STARTED").failure("AGENT_EXECUTION_ERROR"),
        &["npm install -g opencode-ai"],
    );
    install("codex-acp");
    install("opencode");
    assert_eq!(ask("codex", "STARTED").result(), "codex-acp  /");
    assert_eq!(ask("opencode", "STARTED").result(), "opencode acp /");
    assert_eq!(ask("opencode", "XDG_DATA_HOME").result(), "/data/data");
}
