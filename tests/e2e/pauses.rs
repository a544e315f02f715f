//! A spent budget, a quota wall and a missing login pause the run, whatever the script does.

use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Ran, World, assert_has, wait_until};

const RATE_LIMITED: &str = r#"@fail -32603 {"errorKind": "rate_limit"}"#;

/// What Claude sends when a subscription is spent.
pub fn quota_wall(prefix: &str, resets_at: u64) -> String {
    let event = json!({"message": {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": resets_at}}});
    format!("{prefix} @notify _claude/sdkMessage {event}\n{prefix} {RATE_LIMITED}")
}

pub fn claude() -> World {
    World::new().with_agent_state().env("AGENTPRISM_DEFAULT_BACKEND", "claude")
}

#[test]
fn a_cost_cap_pauses_and_raising_it_repeats_nothing() {
    let world = World::new();
    let body = "let done = 0; for (let n = 0; n < 10; n++) try { await agent(`@echo ${n}`); done++ } catch {} return done";
    let paused = world.run_with(body, &["--max-cost", "0.03"]).paused("budget");
    assert_eq!(
        (&paused["errorCode"], &paused["tokenUsage"]["cost"], world.prompts().len()),
        (&json!("BUDGET_EXCEEDED"), &json!(0.03), 3)
    );
    world.resume(&[]).paused("budget");
    assert_eq!(world.resume(&["--max-cost", "$0.07"]).paused("budget")["tokenUsage"]["cost"], 0.07);

    let finished = world.resume(&["--max-cost", "0.10"]).completed();
    assert_eq!((&finished["result"], &finished["tokenUsage"]["cost"]), (&json!(10), &json!(0.1)));
    assert_eq!(world.tasks(), (0..10).map(|n| format!("@echo {n}")).collect::<Vec<_>>());
}

#[test]
fn overshoot_is_limited_to_the_calls_in_flight_and_is_reported() {
    let world = World::new();
    let run = world.start(
        "return parallel(Array(64).fill(() => agent('@wait go')))",
        &["--concurrency", "16", "--max-tokens", "10"],
    );
    world.wait_for_prompts(16);
    world.write("go", "");
    assert_has(
        &run.finish().paused("budget")["detail"],
        &["used 80 output tokens", "70 over its cap of 10"],
    );
    assert_eq!((world.prompts().len(), &world.status()["callCounts"]["done"]), (16, &json!(16)));
}

#[test]
fn the_first_quota_error_stops_dispatch_despite_try_and_catch() {
    let world = claude();
    let wall = quota_wall("@turn 1", 4_102_444_800);
    let body = format!(
        r"const prompts = ['@write began\n@wait go\n@echo slow', `@wait began\n{wall}\n@echo walled`, ...Array(50).fill('@echo later')];
        return (await parallel(prompts.map((prompt) => () => agent(prompt, {{ retries: 3 }}).catch(() => 'caught')))).slice(0, 3)"
    );
    let run = world.start(&body, &["--concurrency", "2"]);
    wait_until("the walled call has ended", || world.received("session/close").len() == 1);
    world.write("go", "");
    let paused = run.finish().paused("usage_limit");
    assert_eq!(
        (&paused["resetHint"], &paused["failedCalls"]),
        (&json!("2100-01-01T00:00:00Z"), &json!([]))
    );
    assert_eq!((world.prompts().len(), &world.status()["callCounts"]["done"]), (2, &json!(1)));

    assert_eq!(world.resume(&[]).result(), json!(["slow", "walled", "later"]));
    assert_eq!(world.prompts().len(), 2 + 1 + 50);
}

#[test]
fn auto_resume_waits_for_the_reset_time_if_there_is_one() {
    let world = claude();
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let resets_at = now() + 3;
    let ran = world.run_with(
        &format!("return agent(`{}`)", quota_wall("@turn 1", resets_at)),
        &["--auto-resume"],
    );
    assert_eq!((ran.result(), now() >= resets_at), (json!("ok"), true));
    assert_has(&ran.stderr, &["will resume at"]);
}

#[test]
fn auto_resume_with_no_reset_time_tries_at_growing_intervals_and_says_when() {
    let world = claude();
    let no_credit = r#"await agent('@fail -32603 {"errorKind": "billing_error"}')"#;
    let run = world.start(no_credit, &["--auto-resume"]);
    world.wait_for_prompts(3);
    let times: Vec<_> =
        world.received("session/prompt").iter().map(|it| it["at"].as_u64().unwrap()).collect();
    assert!(times[1] - times[0] >= 2000 && times[2] - times[1] >= 4000, "{times:?}");

    wait_until("it waits again", || world.status()["outcome"]["resumesAt"].is_string());
    assert_has(&world.on_latest("status", &[]).stdout, &["it will resume by itself at"]);
    assert_eq!(world.on_latest("pause", &[]).code, Some(0));
    run.finish().paused("usage_limit");
    assert_eq!(world.status()["outcome"].get("resumesAt"), None);
}

#[test]
fn stopping_a_run_ends_its_wait_for_a_reset() {
    let world = claude();
    let run = world.start(
        &format!("await agent(`{}`)", quota_wall("@turn 1", 4_102_444_800)),
        &["--auto-resume"],
    );
    world.wait_for_calls("unfinished", 1);
    assert_eq!(world.on_latest("stop", &[]).code, Some(0));
    assert_eq!(run.finish().json()["status"], "aborted");
}

#[test]
fn a_rate_limit_backs_off_in_its_session_and_uses_no_retry_or_repair() {
    let world = claude().with_config("limits.backoff_ms = 30000");
    let turns: String = (1..=4).map(|turn| format!("@turn {turn} {RATE_LIMITED}\n")).collect();
    let outcome = world
        .run(&format!("return agent(`{turns}@echo 7`, {{ schema: {{ type: 'integer' }} }})"))
        .completed();
    assert_eq!(
        (&outcome["result"], world.prompts().len(), world.received("session/new").len()),
        (&json!(7), 5, 1)
    );
    assert_has(&outcome["warnings"], &["waiting to try again"]);
}

#[test]
fn a_rate_limit_that_does_not_pass_pauses_the_run() {
    let world = claude().with_config("limits.backoff_ms = 300");
    assert_has(
        &world.run(&format!("await agent(`{RATE_LIMITED}`)")).paused("usage_limit")["detail"],
        &["rate_limit"],
    );
    assert!(world.prompts().len() > 1);
}

#[test]
fn a_pause_does_not_wait_for_a_call_that_is_backing_off() {
    let world = claude().with_config("limits.backoff_ms = 600000000");
    let run = world.start(&format!("await agent(`{RATE_LIMITED}`)"), &[]);
    world.wait_for_prompts(1);
    world.on_latest("pause", &[]);
    run.finish().paused("requested");
    assert_eq!(world.status()["callCounts"]["unfinished"], 1);
}

#[test]
fn a_resume_that_cannot_find_the_agent_keeps_its_sessions() {
    let world = World::new().with_agent_state();
    world.run("return agent('@turn 1 @fail -32000')").paused("auth_required");
    let missing = json!({"test": {"command": "no-such-agent"}}).to_string();
    let mut resume = world.command(&["resume", &world.latest_run(), "--json"]);
    let ran = Ran::from(resume.env("AGENTPRISM_BACKENDS", missing).output().unwrap());
    assert_has(&ran.paused("backend_missing")["detail"], &["no-such-agent"]);
    assert_eq!(world.resume(&[]).result(), "ok");
    assert_eq!(world.received("session/new").len(), 1);
}

#[test]
fn whoever_resumes_a_waiting_run_takes_over_the_wait() {
    let world = claude();
    let body = format!("await agent(`{}`)", quota_wall("", 4_102_444_800));
    let first = world.start(&body, &["--auto-resume"]);
    let is_waiting = || world.status()["outcome"]["resumesAt"].is_string();
    world.wait_for_prompts(1);
    wait_until("the first process waits", is_waiting);
    // Suspend the first process, so that it still holds its claim on the wait when the second
    // process resumes the run.
    first.signal(Signal::STOP);
    let second = world.spawn(&["resume", &world.latest_run(), "--json"]);
    world.wait_for_prompts(2);
    first.signal(Signal::CONT);
    first.finish();
    wait_until("the second process waits", is_waiting);
    assert_has(world.on_latest("pause", &[]).stdout, &["will not resume by itself"]);
    second.finish().paused("usage_limit");
}

#[test]
fn pausing_a_run_ends_its_wait_for_a_reset() {
    let world = claude();
    let run = world.start(
        &format!("await agent(`{}`)", quota_wall("@turn 1", 4_102_444_800)),
        &["--auto-resume"],
    );
    world.wait_for_calls("unfinished", 1);
    assert_has(world.on_latest("pause", &[]).stdout, &["will not resume by itself"]);
    run.finish().paused("usage_limit");
}

#[test]
fn time_spent_working_does_not_use_up_the_patience_for_rate_limits() {
    let world = claude().with_config("limits.backoff_ms = 300");
    let task = format!("@turn 1 {RATE_LIMITED}\n@turn 2 @sleep 400\n@turn 2 {RATE_LIMITED}");
    assert_eq!(world.run(&format!("return agent(`{task}`)")).result(), "ok");
}
