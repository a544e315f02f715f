//! Prices, and the caps that hold calls and the runs that their agents start.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{BINARY, META, Ui, World, assert_has, wait_until};

/// A world whose agent reports 10 tokens of input and 5 of output for a turn, and no cost.
fn costless() -> World {
    World::new().env("TEST_AGENT_NO_COST", "1")
}

#[test]
fn an_unknown_cost_is_null_and_a_priced_one_is_an_estimate() {
    let body = "return agent('@echo a', { model: 'test' })";
    let unknown = costless().run(body).completed();
    assert_eq!(unknown["tokenUsage"]["cost"], Value::Null);

    let world = costless().with_config("prices.test = { input = 1000, output = 2000 }");
    let priced = world.run(body).completed();
    for usage in [&priced["tokenUsage"], &priced["usageByModel"][0], &world.status()["tokenUsage"]]
    {
        assert_eq!((&usage["cost"], &usage["costEstimated"]), (&json!(0.02), &json!(true)));
    }
}

#[test]
fn a_price_that_is_no_amount_is_refused_before_any_prompt() {
    for price in [
        "input = '1', output = 2",
        "input = nan, output = 2",
        "input = -1, output = 2",
        "input = 1",
    ] {
        let world = costless().with_config(&format!("prices.test = {{ {price} }}"));
        assert_has(world.run("return agent('a')").usage_error(), &["config.toml"]);
        assert_eq!(world.prompts().len(), 0);
    }
}

#[test]
fn a_cap_on_cost_pauses_a_run_once_its_agent_proves_to_report_none() {
    let world = costless();
    let body = "return [await agent('@echo a'), await agent('@echo b')]";
    assert_has(
        &world.run_with(body, &["--max-cost", "1"]).paused("budget")["detail"],
        &["[prices]"],
    );
    assert_eq!(world.prompts().len(), 1);

    let world = world.with_config("prices.test = { input = 1, output = 2 }");
    assert_eq!(world.resume(&[]).result(), json!(["a", "b"]));
    assert_eq!(world.prompts().len(), 2);
}

/// Runs a call under a cap of $1, and returns the paused run's outcome. The call's first turn
/// reports a cost of $2 and then obeys `lines`. Its second turn says "done".
fn past_the_cap(world: &World, lines: &[&str]) -> Value {
    let update = json!({"update": {"sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": {"amount": 2, "currency": "USD"}}});
    let report = format!("@notify session/update {update}");
    let lines = [&*report].into_iter().chain(lines.iter().copied());
    let first_turn: String = lines.map(|line| format!("@turn 1 {line}\n")).collect();
    let body = format!("return agent({})", json!(first_turn + "@turn 2 @echo done"));
    world.run_with(&body, &["--max-cost", "1"]).paused("budget")
}

#[test]
fn a_turn_that_passes_the_cap_finishes_its_tool_and_is_suspended_and_then_continued() {
    let world = World::new().with_agent_state();
    let tool = ["@sleep 50", "@tool Build", "@sleep 50", "@write built", "@tool-done"];
    past_the_cap(&world, &[&tool[..], &["@wait never"]].concat());
    assert!(world.project().join("built").exists());
    assert_eq!(world.resume(&["--max-cost", "9"]).result(), "done");
    assert_eq!(world.received("session/new").len(), 1);
}

#[test]
fn a_message_that_the_cap_cuts_short_is_no_answer_though_its_agent_says_it_ended_well() {
    let world = World::new().with_agent_state();
    past_the_cap(&world, &["@echo The three faults are: 1.", "@until-cancel"]);
    assert_eq!(world.resume(&["--max-cost", "9"]).result(), "done");
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_turn_that_ignores_the_cancel_at_a_cap_is_counted_once_and_as_partial() {
    let paused = past_the_cap(&World::new().with_agent_state(), &["@echo Working", "@hang"]);
    assert_has(&paused["detail"], &["has spent $2.00 (partial)"]);
    assert_eq!(paused["tokenUsage"]["partial"], true);
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn an_answer_that_is_found_in_its_session_does_not_show_that_its_agent_has_no_cost() {
    let offers = json!({"agentCapabilities": {"loadSession": true}, "_meta": {"loadedTurn": {"supported": true}}});
    let world =
        World::new().with_agent_state().offering(offers).env("TEST_AGENT_LOADED_TURN", "running");
    let body = "await agent('@echo begun\\n@hang'); return agent('@echo next')";
    let running = world.start(body, &["--max-cost", "5"]);
    world.wait_for_prompts(1);
    wait_until("it has spoken", || world.on_latest("events", &[]).stdout.contains("\"begun\""));
    running.signal(Signal::KILL);
    running.finish();
    assert_eq!(world.resume(&[]).result(), "next");
    assert_eq!(world.prompts().len(), 2);
}

#[test]
fn a_resume_does_not_blame_the_first_of_a_list_of_models_for_the_cost_that_another_lacked() {
    let world = costless();
    let body = "await agent('@once walled @fail -32000', { model: ['pi', 'opencode'] });
        await checkpoint('Go?'); return agent('@echo a', { model: 'pi' })";
    world.run(body).paused("checkpoint_required");
    assert_eq!(world.resume(&["--answer", "1=true", "--max-cost", "1"]).result(), "a");
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn the_usage_of_a_turn_that_a_kill_cut_short_is_partial() {
    let world = World::new().with_agent_state();
    let running = world.start("return agent('@turn 1 @hang')", &[]);
    world.wait_for_prompts(1);
    running.signal(Signal::KILL);
    running.finish();
    assert_eq!(world.status()["tokenUsage"]["partial"], true);
    let board = Ui::start(&world).board(&world.latest_run(), &Value::Null);
    assert_eq!(board["calls"][0]["usage"]["partial"], true);
    let usage = world.resume(&[]).completed()["tokenUsage"].take();
    assert_eq!((&usage["total"], &usage["partial"]), (&json!(15), &json!(true)));
}

/// Returns a world, and a script whose agent starts an inner run of five calls that cost a cent
/// each. The inner run's outcome goes to `inner.json`.
fn nesting(policy: &str) -> (World, String) {
    let world = World::new().with_policy(policy);
    world.write(
        "inner.js",
        format!("{META}for (const n of [1, 2, 3, 4, 5]) await agent(`@echo ${{n}}`)"),
    );
    let start = json!(format!("@try '{BINARY}' run inner.js --json >inner.json 2>inner.txt"));
    (world, format!("await agent('@echo first'); await agent({start}); return agent('@echo last')"))
}

#[test]
fn a_run_that_an_agent_starts_counts_against_the_caps_of_its_own() {
    let (world, body) = nesting("nested_runs = true");
    let outer = world.run_with(&body, &["--max-cost", "0.035"]).paused("budget");
    assert_has(&outer["detail"], &["agents started within it"]);
    let inner: Value = world.sh("cat inner.json").parse().unwrap();
    assert_eq!((&inner["reason"], &inner["tokenUsage"]["cost"]), (&json!("budget"), &json!(0.03)));
    assert_eq!(
        outer["nestedRuns"],
        json!([{"runId": inner["runId"], "status": "paused", "tokenUsage": inner["tokenUsage"]}])
    );
    assert!(!world.prompts().iter().any(|prompt| prompt.contains("@echo last")));

    let resume = |run: &Value, flags: &[&str]| {
        world.cli(&[&["resume", run["runId"].as_str().unwrap(), "--json"], flags].concat())
    };
    let held = resume(&inner, &["--max-cost", "9"]).paused("budget");
    assert_has(&held["detail"], &[outer["runId"].as_str().unwrap()]);
    assert_eq!(resume(&outer, &["--max-cost", "1"]).result(), "last");
    resume(&inner, &[]).completed();
}

#[test]
fn a_nested_run_that_is_left_paused_is_named_and_its_user_can_finish_it() {
    let (world, body) = nesting("nested_runs = true");
    let body = body.replace("return agent('@echo last')", "");
    let outer = world.run_with(&body, &["--max-cost", "0.035"]).completed();
    let inner = outer["nestedRuns"][0]["runId"].as_str().unwrap();
    assert_has(&outer["warnings"], &[inner, "has not completed"]);
    let status = world.cli(&["status", outer["runId"].as_str().unwrap()]).stdout;
    assert_has(status, &[&format!("and in run {inner}, which an agent started")]);
    world.cli(&["resume", inner, "--json"]).completed();
}

#[test]
fn only_the_user_can_let_agents_start_runs_and_only_while_their_own_is_running() {
    let (world, body) = nesting("");
    world.run(&body).completed();
    assert_has(world.sh("cat inner.txt"), &["may not start a run"]);
    world.write(".agentprism/config.toml", "policy.nested_runs = true");
    assert_has(world.run(&body).usage_error(), &["nested_runs"]);

    let (world, _) = nesting("nested_runs = true");
    world.run("await agent('a')").completed();
    let ended = world.latest_run();
    assert_has(
        world.env("AGENTPRISM_IN_AGENT", ended).run("await agent('a')").usage_error(),
        &["may not start a run"],
    );
}
