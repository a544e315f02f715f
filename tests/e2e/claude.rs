//! The Claude plugin, against the test agent sending what `claude-agent-acp` sends.

use serde_json::json;

use crate::support::{World, assert_has};

fn world() -> World {
    World::new().env("AGENTPRISM_DEFAULT_BACKEND", "claude")
}

#[test]
fn a_session_has_the_default_mode_a_title_and_no_suggestions() {
    let state = world().run("return JSON.parse(await agent('@state', { label: 'mine' }))").result();
    assert_eq!(state["options"], json!({"mode": "auto"}));
    let options = &state["_meta"]["claudeCode"]["options"];
    assert_eq!((&options["title"], &options["promptSuggestions"]), (&json!("mine"), &json!(false)));
}

#[test]
fn the_schema_goes_through_claudes_own_channel() {
    let world = world();
    let body = r#"return agent(`@echo {"n": 1}
        @notify _claude/sdkMessage {"message": {"type": "result", "subtype": "success", "structured_output": {"n": 2}}}`,
        { schema: { type: "object" } })"#;
    assert_eq!(world.run(body).result(), json!({"n": 2}));
    let format = &world.received("session/new")[0]["params"]["_meta"]["claudeCode"]["options"]["outputFormat"];
    assert_eq!(
        *format,
        json!({"type": "json_schema", "schema": {"type": "object", "properties": {}}})
    );
}

#[test]
fn claudes_own_failure_to_meet_the_schema_is_repaired() {
    let body = r#"return agent(`
        @turn 1 @notify _claude/sdkMessage {"message": {"type": "result", "subtype": "error_max_structured_output_retries"}}
        @turn 1 @fail -32603
        @echo {"n": 1}`, { schema: { type: "object" } })"#;
    assert_eq!(world().run(body).result(), json!({"n": 1}));
}

#[test]
fn a_missing_login_says_how_to_log_in() {
    let outcome = world().run("await agent('@fail -32000')").paused("auth_required");
    assert_has(&outcome["detail"], &["claude /login"]);
    assert_eq!(outcome["authContext"]["backendId"], "claude");
}

#[test]
fn a_missing_program_says_what_to_install() {
    let world = world().without("AGENTPRISM_CLAUDE_ACP_CMD");
    // A program in the project must not be mistaken for the adapter, even with `.` on `PATH`.
    std::os::unix::fs::symlink(
        crate::support::TEST_AGENT,
        world.project().join("claude-agent-acp"),
    )
    .unwrap();
    let ran = world.env("PATH", ".").run("await parallel([() => agent('a')])");
    let advice = [
        "`claude-agent-acp` is not on PATH",
        "npm install -g @agentclientprotocol/claude-agent-acp",
    ];
    assert_has(ran.failure("AGENT_EXECUTION_ERROR"), &advice);
}
