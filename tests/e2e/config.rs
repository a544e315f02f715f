//! Choosing and configuring backends.

use serde_json::json;

use crate::support::{TEST_AGENT, World, assert_has};

fn backend(name: &str, mark: &str) -> String {
    format!("[backends.{name}]\ncommand = '{TEST_AGENT}'\nenv = {{ MARK = '{mark}' }}\n")
}

#[test]
fn the_first_segment_picks_the_backend() {
    let world = World::new().with_config(&(backend("One", "one") + &backend("two", "two")));
    let body = "return parallel(['one', 'TWO/large', 'large', undefined].map((model) => () => agent('@env MARK', { model })))";
    assert_eq!(world.run(body).result(), json!(["one", "two", "unset", "unset"]));
    let script = "export const meta = { name: 'n', description: 'd', model: 'one', phases: [{ title: 'P', model: 'two' }] };
        return [await agent('@env MARK'), await agent('@env MARK', { phase: 'other' })]";
    assert_eq!(world.run_file(script).result(), json!(["two", "one"]));
}

#[test]
fn the_flag_outranks_the_variable_which_outranks_the_file() {
    let config = format!(
        "default_backend = 'a'\n{}{}{}",
        backend("a", "a"),
        backend("b", "b"),
        backend("c", "c")
    );
    let body = "return agent('@env MARK')";
    let world = World::new().with_config(&config).env("AGENTPRISM_DEFAULT_BACKEND", "");
    assert_eq!(world.run(body).result(), "a");
    let world = world.env("AGENTPRISM_DEFAULT_BACKEND", "B");
    assert_eq!(world.run(body).result(), "b");
    assert_eq!(world.run_with(body, &["--backend", "c"]).result(), "c");
    let world = world.env(
        "AGENTPRISM_BACKENDS",
        json!({"b": {"command": TEST_AGENT, "env": {"MARK": "variable"}}}),
    );
    assert_eq!(world.run(body).result(), "variable");
}

#[test]
fn a_command_override_takes_its_arguments() {
    let world = World::new()
        .env("AGENTPRISM_CODEX_ACP_CMD", "/bin/sh")
        .env("AGENTPRISM_CODEX_ACP_ARGS", " agent.sh  given ");
    world.write("agent.sh", format!("MARK=$1 exec '{TEST_AGENT}'"));
    assert_eq!(world.run("return agent('@env MARK', { model: 'codex' })").result(), "given");
}

#[test]
fn a_backend_can_use_another_plugin_and_session_meta() {
    let extra = "plugin = 'claude'\nsession_meta = { team = 'x', claudeCode = { options = { maxTurns = 3 } } }";
    let world = World::new().with_config(&(backend("work", "") + extra));
    let meta = &world
        .run("return JSON.parse(await agent('@state', { model: 'work', label: 'l' }))")
        .result()["_meta"];
    assert_eq!(meta["team"], "x");
    let options = &meta["claudeCode"]["options"];
    assert_eq!((&options["maxTurns"], &options["title"]), (&json!(3), &json!("l")));
}

#[test]
fn a_config_saved_on_windows_works() {
    let world =
        World::new().with_config(&format!("\u{feff}{}", backend("a", "é").replace('\n', "\r\n")));
    assert_eq!(world.run("return agent('@env MARK', { model: 'a' })").result(), "é");
}

#[test]
fn a_bad_config_names_the_file_and_the_cause() {
    let cases = [
        ("\n[backends.a]\ncomand = 'x'", ["line 3", "comand"]),
        ("[limits]\nsessions = 0", ["line 2", "nonzero"]),
        ("default_backend = ", ["line 1", "default_backend"]),
        ("[backends.'a/b']\ncommand = 'x'", ["a/b", "cannot name a backend"]),
    ];
    for (config, expected) in cases {
        let ran = World::new().with_config(config).run("");
        assert_has(ran.usage_error(), &expected);
        assert_has(&ran.stderr, &["config.toml"]);
    }
}

#[test]
fn a_bad_variable_is_named() {
    let cases = [
        ("AGENTPRISM_BACKENDS", "{\"a\": "),
        ("AGENTPRISM_SCRIPT_CPU_MS", "soon"),
        ("AGENTPRISM_PERSISTENCE_ROOT", "relative"),
    ];
    for (name, value) in cases {
        assert_has(World::new().env(name, value).run("").usage_error(), &[name]);
    }
}

#[test]
fn a_backend_that_cannot_be_used_says_what_to_do() {
    let world = World::new().with_config("backends.gone.command = 'no-such-agent'");
    assert_has(
        world.run_with("", &["--backend", "cluade"]).failure("SCRIPT_VALIDATION_ERROR"),
        &["Did you mean \"claude\"?"],
    );
    assert_has(
        world.run("await agent('a', { model: 'gone' })").failure("AGENT_EXECUTION_ERROR"),
        &["`no-such-agent` was not found"],
    );
}
