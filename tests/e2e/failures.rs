//! The class of each failure, from recordings of the real agents against a scripted model.

use serde_json::Value;

use crate::support::{World, assert_has, repository_file};

/// Runs a call whose first turn follows the directive `first_turn` and whose second turn would
/// succeed. Returns the class of failure that the outcome shows.
fn class(world: &World, backend: &str, first_turn: &str) -> String {
    let body =
        format!("return agent(`@turn 1 {first_turn}\n@echo recovered`, {{ model: '{backend}' }})");
    let outcome = world.run(&body).json();
    let says = |field: &Value, words: &str| field.to_string().contains(words);
    match outcome["reason"].as_str() {
        Some("auth_required") => "login",
        Some("usage_limit") if outcome["resetHint"].is_string() => "quota with a reset time",
        Some("usage_limit") => "quota",
        _ if says(&outcome["failedCalls"], "does not fit") => "overflow",
        _ if says(&outcome["failedCalls"], "AGENT_EXECUTION_ERROR") => "failure",
        _ if outcome["result"] != "recovered" => return outcome.to_string(),
        _ if says(&outcome["warnings"], "waiting to try again") => "passing",
        _ if says(&outcome["warnings"], "processes of their own") => "crash",
        _ => "success",
    }
    .to_owned()
}

fn world() -> World {
    World::new().with_agent_state().with_config("limits.backoff_ms = 30000")
}

/// Returns a world that has this recording, and the backend to play it to. The backend is the first
/// word of the recording's name.
fn playing(recording: &str) -> (World, &str) {
    let world = world();
    let path = repository_file(&format!("tests/e2e/recordings/{recording}.json"));
    world.write("recording", std::fs::read(path).unwrap());
    (world, recording.split('-').next().unwrap())
}

fn outcome(recording: &str, case: &str) -> Value {
    let (world, backend) = playing(recording);
    world.run(&format!("return agent('@replay recording {case}', {{ model: '{backend}' }})")).json()
}

#[track_caller]
fn check(recording: &str, cases: &[(&str, &str)]) {
    let (world, backend) = playing(recording);
    for (case, expected) in cases {
        assert_eq!(
            class(&world, backend, &format!("@replay recording {case}")),
            *expected,
            "{case}"
        );
    }
}

const COMMON: [(&str, &str); 7] = [
    ("401", "login"),
    ("429", "passing"),
    ("500", "passing"),
    ("529", "passing"),
    ("drop", "passing"),
    ("quota", "quota"),
    ("overflow", "overflow"),
];

#[test]
fn claude() {
    check("claude", &COMMON);
    check("claude-subscription", &[("429", "passing"), ("usage-limit", "quota with a reset time")]);
}

#[test]
fn codex() {
    check("codex", &COMMON);
    check("codex", &[("usage-limit", "quota")]);
}

#[test]
fn codex_with_no_typed_failures_still_does_not_pass_an_error_off_as_the_answer() {
    check(
        "codex-untyped",
        &[("429", "failure"), ("overflow", "failure"), ("usage-limit", "quota")],
    );
}

#[test]
fn opencode() {
    check("opencode", &[("401", "login")]);
    check(
        "opencode-retried",
        &[("429", "passing"), ("529", "passing"), ("quota", "quota"), ("usage-limit", "quota")],
    );
}

#[test]
fn copilot_with_its_plugin_and_without() {
    check("copilot", &[("401", "login"), ("quota", "quota")]);
    check("test-copilot", &[("401", "login"), ("quota", "quota")]);
}

#[test]
fn copilots_rate_limit_with_no_status_passes_without_its_plugin_too() {
    let event =
        r#"{"type": "session.error", "data": {"errorType": "rate_limit", "message": "Slow down"}}"#;
    let turn = format!("@notify github.com/copilot/sessionEvent {event}");
    assert_eq!(class(&world(), "test", &turn), "passing");
}

#[test]
fn gemini_and_qwen() {
    check("gemini", &[("401", "login"), ("quota", "quota"), ("overflow", "overflow")]);
    check("test-qwen", &[("401", "login")]);
}

#[test]
fn claudes_answer_is_whole_after_a_cut_or_a_hook_and_its_subagent_counts() {
    assert_eq!(outcome("claude-turns", "continued")["result"], "The first half,and the second.");
    assert_eq!(outcome("claude-turns", "hook")["result"], "The report.\n\nNo notes to update.");
    assert_eq!(outcome("claude-turns", "subagent")["tokenUsage"]["total"], 480);
}

#[test]
fn what_no_retry_can_mend_is_not_retried() {
    check("codex-turns", &[("no-key", "login")]);
    assert_has(&outcome("codex-turns", "no-model")["failedCalls"], &["model is not supported"]);
    assert_has(&outcome("codex-turns", "cut")["reason"], &["max_output_tokens"]);
    assert_eq!(outcome("codex-turns", "denied")["failedCalls"][0]["code"], "PERMISSION_DENIED");
    assert_has(&outcome("opencode-turns", "cut")["reason"], &["token limit"]);
}

#[test]
fn pi() {
    let world = world();
    for (data, expected) in [
        (r#"{"errorKind": "rate_limit", "status": 429}"#, "passing"),
        (r#"{"errorKind": "usage_limit", "resetsAt": 4102444800}"#, "quota with a reset time"),
        (r#"{"errorKind": "billing_error"}"#, "quota"),
        (r#"{"errorKind": "context_overflow"}"#, "overflow"),
        (r#"{"errorKind": "agent_exited"}"#, "crash"),
        (r#"{"errorKind": "other"}"#, "failure"),
    ] {
        assert_eq!(class(&world, "pi", &format!("@fail -32603 {data}")), expected);
    }
}

#[test]
fn the_tokens_of_a_failed_turn_count() {
    let outcome = World::new()
        .run(r#"await agent('@fail -32603 {"usage": {"totalTokens": 77}}')"#)
        .with_failures();
    assert_eq!(outcome["tokenUsage"]["total"], 77);
}
