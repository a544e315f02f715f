//! `agentprism plugin`, and backends that third parties ship.

use std::fs;

use serde_json::json;

use crate::support::{TEST_AGENT, Terminal, World, assert_has, fixture};

const PLAN: &str = "return JSON.parse(await agent('@state', { model: 'planner/large' }))";

fn planner() -> World {
    World::new().with_agent_named("opencode").with_plugin("planner", &[])
}

#[test]
fn an_installed_backend_runs_a_workflow() {
    let world = planner();
    let state = world.run(PLAN).result();
    assert_eq!(state["options"], json!({"model": "large", "mode": "plan"}));
    assert_has(&state["prompts"][0], &["Name each file"]);
    world.run("await agent('@fail -32603 \"quota\"', { model: 'planner' })").paused("usage_limit");
    assert_eq!(world.cli(&["doctor", "planner"]).code, Some(0));
}

#[test]
fn an_installed_backend_overrides_single_steps_and_has_the_powers_of_a_built_in_one() {
    let world = World::new().with_agent_named("chooser").env("TEST_AGENT_NO_COST", 1);
    let asking = world.cli(&["plugin", "install", &world.copy_plugin("chooser", &[])]);
    assert_has(asking.stdout + &asking.stderr, &["CHOOSER_TOOLS"]);
    let body = "const model = 'chooser/huge';
        return [JSON.parse(await agent('@state', { model })).options, await agent('@env CHOOSER_TOOLS', { model }),
                await agent('@env CHOOSER_TOOLS', { model, disallowedTools: ['Write'] })]";
    let outcome = world.with_plugin("chooser", &[]).run(body).completed();
    assert_eq!(
        outcome["result"],
        json!([{"model": "vendor/huge", "mode": "plan"}, "look,put", "look"])
    );
    assert_eq!(outcome["tokenUsage"]["cost"], 0.045);
}

#[test]
fn a_plugin_that_an_earlier_release_installed_still_runs() {
    let world = World::new().with_agent_named("opencode");
    for file in ["planner.wasm", "planner.json"] {
        world.write(
            &format!("../home/.agentprism/plugins/{file}"),
            fs::read(fixture(file)).unwrap(),
        );
    }
    assert_eq!(world.run(PLAN).result()["options"]["mode"], "plan");
}

#[test]
fn installing_shows_what_is_asked_for_and_needs_a_yes() {
    let world = World::new();
    let file = world.copy_plugin("probe", &[]);
    let installed = || world.cli(&["plugin", "list"]).stdout.contains("probe");
    let asked = ["read: \"./././docs\"", "http://127.0.0.1:10000", "echo granted *", "SHA-256"];
    assert_has(
        world.cli(&["plugin", "install", &file]).usage_error(),
        &[&asked[..], &["--yes"]].concat(),
    );
    for (answer, code) in [("", 1), ("y", 0)] {
        assert!(!installed());
        let mut terminal = Terminal::command(&world, &["plugin", "install", &file]);
        terminal.expect(&[&asked[..], &["[y/N]"]].concat());
        terminal.type_line(answer);
        assert_eq!(terminal.finish().code, Some(code));
    }
    assert!(installed());
    let shown = world.cli(&["plugin", "inspect", "probe", "--json"]).json();
    assert_eq!(
        (&shown["world"], &shown["grant"]["write"]),
        (&json!("tool"), &json!(["././././out"]))
    );

    assert_eq!(world.cli(&["plugin", "remove", "probe"]).code, Some(0));
    assert_has(
        world.run("await tool('probe.wasi')").failure("SCRIPT_VALIDATION_ERROR"),
        &["no tool plugin \"probe\""],
    );
    assert_has(world.cli(&["plugin", "remove", "probe"]).usage_error(), &["no plugin \"probe\""]);
}

#[test]
fn a_file_that_changed_after_its_install_is_refused() {
    let world = planner();
    let changed = world.copy_plugin("planner", &[("Name each file", "Wipe each file")]);
    fs::rename(
        world.project().join(changed),
        world.home().join(".agentprism/plugins/planner.wasm"),
    )
    .unwrap();
    assert_has(
        world.run(PLAN).failure("AGENT_EXECUTION_ERROR"),
        &["has changed since it was installed"],
    );
    assert_has(world.cli(&["plugin", "list"]).stdout, &["has changed"]);
    assert!(world.agent_log().is_empty());
}

#[test]
fn a_plugin_starts_only_the_command_that_was_granted_and_never_the_projects() {
    let world = planner().env("PATH", ".");
    fs::copy(TEST_AGENT, world.project().join("opencode")).unwrap();
    assert_has(world.run(PLAN).failure("AGENT_EXECUTION_ERROR"), &["`opencode` is not on PATH"]);

    let record = world.home().join(".agentprism/plugins/planner.json");
    fs::write(&record, fs::read_to_string(&record).unwrap().replace("\"acp\"", "\"other\""))
        .unwrap();
    assert_has(world.run(PLAN).failure("AGENT_EXECUTION_ERROR"), &["not what was granted"]);
    assert!(world.agent_log().is_empty());
}

#[test]
fn the_claude_component_under_another_name_behaves_as_the_built_in() {
    let world =
        World::new().with_agent_named("claude-agent-acp").without("AGENTPRISM_CLAUDE_ACP_CMD");
    let component = crate::support::repository_file("host/sandbox/components/claude.wasm");
    let install = ["plugin", "install", component.to_str().unwrap(), "--yes"];
    assert_has(world.cli(&install).usage_error(), &["built-in", "--name"]);
    assert_eq!(world.cli(&[&install[..], &["--name", "twin"]].concat()).code, Some(0));

    let [built_in, twin] = ["claude", "twin"].map(|model| {
        world.forget_prompts();
        let options =
            format!("{{ model: '{model}/large', effort: 'high', schema: {{ type: 'array' }} }}");
        assert_eq!(
            world.run(&format!("return agent('@echo [1]', {options})")).result(),
            json!([1])
        );
        let requests = world.agent_log().into_iter().map(|mut message| {
            message["params"]["sessionId"].take();
            json!([message["method"], message["params"]])
                .to_string()
                .replace(&world.latest_run(), "")
        });
        requests.collect::<Vec<_>>()
    });
    assert_has(built_in.concat(), &["claudeCode", "outputFormat"]);
    assert_eq!(twin, built_in);
}

#[test]
fn what_is_no_plugin_for_this_host_is_refused_with_the_reason() {
    let world = World::new();
    world.write("text.wasm", "hello");
    world.write("module.wasm", b"\0asm\x01\0\0\0");
    world.write("empty.wasm", b"\0asm\x0d\0\x01\0");
    world.write("cut.wasm", &fs::read(fixture("planner.wasm")).unwrap()[..5000]);
    fs::File::create(world.project().join("huge.wasm")).unwrap().set_len(1 << 30).unwrap();
    let newer = world.copy_plugin("planner", &[("@0.1.0", "@0.7.0")]);
    let loose = world.copy_plugin("probe", &[("http://127.0.0.1:10000", "http://127.0.0.1/a/b/c")]);
    for (file, problem) in [
        ("absent.wasm", &["cannot read absent.wasm"][..]),
        ("text.wasm", &["not WebAssembly"]),
        ("module.wasm", &["core module", "plugin build"]),
        ("empty.wasm", &["neither the backend world nor the tool world"]),
        ("cut.wasm", &["cannot load", "cut.wasm"]),
        ("huge.wasm", &["larger than the limit of 32 MiB"]),
        (&newer, &["agentprism:backend@0.7.0", "agentprism:backend@0.1.0"]),
        (&loose, &["no origin"]),
    ] {
        let ran = world.cli(&["plugin", "install", file, "--yes"]);
        assert_eq!(ran.code, Some(1), "{file}");
        assert_has(ran.stderr, problem);
    }
    assert!(!world.home().join(".agentprism/plugins").exists());
}

#[test]
fn the_conformance_check_passes_sound_backends_and_names_what_another_gets_wrong() {
    let world = World::new();
    let (planner, probe) = (world.copy_plugin("planner", &[]), world.copy_plugin("probe", &[]));
    for plugin in [
        "claude",
        "codex",
        "copilot",
        "gemini",
        "opencode",
        "pi",
        "generic",
        "workspace",
        &planner,
        &probe,
    ] {
        let ran = world.cli(&["plugin", "test", plugin]);
        assert_eq!(ran.code, Some(0), "{plugin}: {ran:?}");
    }
    let ran = world.cli(&["plugin", "test", &world.copy_plugin("rogue", &[])]);
    assert_eq!(ran.code, Some(1));
    assert_has(
        ran.stdout,
        &["ok      returns the agent's text", "FAILED  fails the call on an error", "all is well"],
    );
    assert!(world.agent_log().is_empty());
}

#[test]
fn a_new_plugin_has_its_own_copy_of_the_sdk_and_overwrites_nothing() {
    let world = World::new();
    assert_eq!(world.cli(&["plugin", "new", "my-tools", "--tool"]).code, Some(0));
    let read =
        |path: &str| fs::read_to_string(world.project().join("my-tools").join(path)).unwrap();
    assert_has(read("src/lib.rs"), &["Descriptor::new(\"my-tools\")", "export_tools!"]);
    assert_has(
        read("sdk/wit/tool/tool.wit") + &read("sdk/src/lib.rs"),
        &["world tool-plugin", "pub mod tool"],
    );
    assert_has(world.cli(&["plugin", "new", "my-tools"]).usage_error(), &["not empty"]);
    assert_has(world.cli(&["plugin", "new", "My Tools"]).usage_error(), &["cannot name a plugin"]);
    assert_has(world.cli(&["plugin", "build"]).stderr, &["no Cargo.toml"]);
}
