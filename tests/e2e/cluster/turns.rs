//! A turn on a worker can do all that a local turn can.

use agentprism_sdk::Script;
use serde_json::{Value, json};

use super::{cost, release, until_placed, wait_for};
use crate::support::{Cluster, META, McpClient, Terminal, Ui, Worker, assert_has, wait_until};

#[test]
#[ignore = "needs Temporal"]
fn answers_schemas_and_usage_arrive_and_each_view_names_the_worker() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    let body = r#"const schema = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };
        return [await agent("@tool Read a.txt\n@tool-done\n@try cat a.txt", { label: "reader" }), await agent('@echo {"n": 3}', { schema })]"#;
    let ran = cluster.remote(body);
    assert_eq!(ran.result(), json!(["one\ntwo\nthree\nfour\nfive\nok", {"n": 3}]));
    let usage = &ran.json()["tokenUsage"];
    assert_eq!(
        (&usage["total"], &usage["cost"], &usage["partial"]),
        (&json!(30), &json!(0.02), &Value::Null)
    );

    assert_has(&ran.stderr, &["reader [test] on alpha"]);
    assert_has(cluster.on_latest("status", &[]).stdout, &["reader (on alpha)"]);
    assert_has(cluster.on_latest("show", &["0"]).stdout, &["worker: alpha", "Read a.txt", "three"]);
    let placed = cluster.events().into_iter().filter(|it| it["event"]["type"] == "agentPlaced");
    assert_eq!(Vec::from_iter(placed.map(|it| it["event"]["worker"].clone())), ["alpha"; 2]);
    Terminal::command(&cluster, &["attach", "last", "0"]).expect(&["on the worker alpha"]);
    assert_has(
        cluster.cli(&["doctor"]).stdout,
        &["cluster: ready", &cluster.address, "test: alpha (0 of 2 slots taken)"],
    );
    assert_eq!(
        (cluster.refs(), cluster.sh("git for-each-ref refs/agentprism")),
        Default::default()
    );
}

#[test]
#[ignore = "needs Temporal"]
fn the_mcp_tool_and_the_library_start_remote_runs() {
    let cluster = Cluster::new();
    let worker = cluster.worker("alpha");
    let (script, home) =
        (format!("{META}return agent('@env HOME', {{ model: 'test' }})"), worker.world.home());

    let mut client = McpClient::connect(&cluster);
    let reply = client.workflow(json!({"action": "run", "script": script, "remote": true}));
    assert_eq!(reply["structuredContent"]["result"], json!(home), "{reply}");

    let run = async {
        cluster.client().build().unwrap().workflow(Script::text(script)).remote(true).run().await
    };
    let outcome = tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap();
    assert_eq!(outcome.result, json!(home));
}

#[test]
#[ignore = "needs Temporal"]
fn follow_ups_and_forks_go_to_the_worker_that_holds_the_session() {
    let cluster = Cluster::new();
    // This worker's agent cannot reopen a session, so the worker must keep the session open.
    let forgetful = cluster.machine().without("TEST_AGENT_STATE");
    let _workers = [
        cluster.worker("alpha"),
        cluster.worker("beta"),
        Worker::start("gamma", forgetful, &["--backend", "pi"]),
    ];
    let body = r#"const talk = async (bird) => {
          const first = agent(`${bird}\n@env HOME`);
          const fork = first.fork("otter\n@env HOME");
          const homes = await Promise.all([first, fork, first.queue("@env HOME")]);
          return [new Set(homes).size, await fork.queue(`@recall ${bird}`), await first.queue("@recall otter")];
        };
        const kept = agent("walrus", { model: "pi" });
        return [await Promise.all(["heron", "crane", "stork"].map(talk)), await kept.queue("@recall walrus")]"#;
    let outcome = cluster.remote(body).completed();
    assert_eq!(outcome["result"], json!([vec![json!([1, "seen", "unseen"]); 3], "seen"]));
    assert_eq!((cluster.prompts().len(), &outcome["warnings"]), (17, &json!([])));
}

#[test]
#[ignore = "needs Temporal"]
fn a_prompt_of_3_mb_and_an_answer_of_10_mb_arrive_whole() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    let body = r#"const answer = await agent("y".repeat(3e6) + "\n@bytes 10000000");
        return [answer.length, answer === "x".repeat(1e7)]"#;
    assert_eq!(cluster.remote(body).result(), json!([10_000_000, true]));
    assert_eq!(cluster.prompts()[0].matches('y').count(), 3_000_000 + 1);
}

#[test]
#[ignore = "needs Temporal"]
fn a_stop_reaches_the_agent_and_a_resume_goes_on_in_its_session_with_its_edits() {
    let cluster = Cluster::new();
    let _workers = [cluster.worker("alpha"), cluster.worker("beta")];
    let prompt = format!(
        "@tool Edit\n@sh echo step >> steps\n@sh touch {}\n{}",
        cluster.path("edited").display(),
        wait_for(&cluster, "go")
    );
    let run = cluster.start_remote(&format!("return agent({prompt:?})"), &[]);
    wait_until("it has edited", || cluster.path("edited").exists());
    cluster.on_latest("stop", &[]);
    assert_eq!(run.finish().json()["status"], "aborted");
    assert_eq!(
        (cluster.received("session/cancel").len(), cluster.read("steps")),
        (1, "step\n".to_owned())
    );

    release(&cluster, "go");
    assert_eq!(cluster.resume(&[]).result(), "ok");
    assert_eq!(
        (cluster.received("session/new").len(), cluster.read("steps")),
        (1, "step\nstep\n".to_owned())
    );
}

#[test]
#[ignore = "needs Temporal"]
fn a_time_limit_a_cancel_and_a_restart_each_end_the_turn_on_its_worker() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    let once = cluster.path("once");
    let body = format!(
        r#"return [await agent("@wait never"), await agent("@once {} @wait never\n@echo freed"), await agent("@wait never", {{ timeoutMs: 300 }})]"#,
        once.display()
    );
    let run = cluster.start_remote(&body, &[]);
    until_placed(&cluster, 0);
    cluster.cancel_call("0");
    wait_until("the second call is stuck", || once.exists());
    assert_eq!(cluster.on_latest("restart", &["1"]).code, Some(0));
    let outcome = run.finish().with_failures();
    assert_eq!(outcome["result"], json!([null, "freed", null]));
    assert_has(&outcome["failedCalls"], &["AGENT_CANCELLED", "AGENT_TIMEOUT"]);
}

#[test]
#[ignore = "needs Temporal"]
fn a_request_is_answered_from_the_owners_page_and_the_call_is_followed_and_steered() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    // These updates are too large for one heartbeat to carry.
    let burst = r#"@pour 40 9000 {"sessionUpdate":"tool_call","toolCallId":"t$N","title":"step $N","status":"completed","rawOutput":"$TEXT"}"#;
    let prompt = format!("{burst}\n@permission\n{}", wait_for(&cluster, "go"));
    let run = cluster.start_remote(&format!("return agent({prompt:?})"), &["--permissions", "ask"]);
    until_placed(&cluster, 0);
    let (ui, id) = (Ui::start(&cluster), cluster.latest_run());
    let board = || ui.board(&id, &Value::Null);
    wait_until("the page shows the request", || {
        board()["permissions"][0]["title"] == "Delete the build folder"
    });
    assert_eq!(board()["calls"][0]["worker"], "alpha");
    let request = &board()["permissions"][0]["permissionId"];
    ui.ask(
        "control",
        json!({"action": "permit", "runId": id, "permissionId": request, "optionId": "always"}),
    )
    .unwrap();

    let shown = || cluster.on_latest("show", &["0"]).stdout;
    wait_until("the running call's transcript has the choice", || {
        shown().contains("\n  always") || shown().contains("\nalways")
    });
    assert_has(shown(), &["step 0", "step 20", "step 39"]);
    assert_eq!(cluster.on_latest("steer", &["0", " and this"]).code, Some(0));
    release(&cluster, "go");
    assert_eq!(run.finish().result(), "always and this");
    assert_eq!(
        cluster
            .start_remote("return agent('@permission')", &["--permissions", "deny"])
            .finish()
            .result(),
        "no"
    );
}

#[test]
#[ignore = "needs Temporal"]
fn a_missing_login_and_a_spent_quota_pause_the_run_and_name_the_worker() {
    let cluster = Cluster::new();
    let _worker = Worker::start("alpha", cluster.machine(), &["--backend", "test,claude"]);
    let quota = r#"@turn 1 @fail -32603 {"errorKind": "billing_error"}"#;
    let body = format!(
        "return [await agent('@tool a\\n@turn 1 @fail -32000'), await agent({:?}, {{ model: 'claude' }})]",
        format!("@tool b\n{quota}")
    );
    assert_has(&cluster.remote(&body).paused("auth_required")["detail"], &["on worker alpha"]);
    assert_has(&cluster.resume(&[]).paused("usage_limit")["detail"], &["on worker alpha"]);
    assert_eq!(cluster.resume(&[]).result(), json!(["ok", "ok"]));
    assert_eq!(cluster.received("session/new").len(), 2);
}

#[test]
#[ignore = "needs Temporal"]
fn a_cap_stops_the_turns_that_are_running_and_holds_back_those_that_wait() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    // Two calls run at once and cost $0.60 each, so only their sum reaches the cap.
    let prompt =
        format!("@tool a\n@tool-done\n@turn 1 {}\n{}", cost(0.6), wait_for(&cluster, "go"));
    let body = format!("return parallel([1, 2, 3].map(() => () => agent({prompt:?})))");
    let paused = cluster.start_remote(&body, &["--max-cost", "1"]).finish().paused("budget");
    assert_eq!((cluster.prompts().len(), cluster.received("session/cancel").len()), (2, 2));
    assert_has(&paused["detail"], &["its cap of $1.00"]);

    release(&cluster, "go");
    assert_eq!(cluster.resume(&["--max-cost", "9"]).result(), json!(["ok", "ok", "ok"]));
    assert_eq!(cluster.received("session/new").len(), 3);
}

#[test]
#[ignore = "needs Temporal"]
fn a_turn_stops_at_its_runs_cap_though_its_owner_is_dead() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    let prompt = format!("{}\n{}\n@wait never", wait_for(&cluster, "go"), cost(2.0));
    let run = cluster.start_remote(&format!("return agent({prompt:?})"), &["--max-cost", "1"]);
    until_placed(&cluster, 0);
    drop(run);
    release(&cluster, "go");
    wait_until("the agent is stopped", || !cluster.received("session/cancel").is_empty());
    assert!(cluster.resume(&[]).paused("budget")["tokenUsage"]["cost"].as_f64() >= Some(2.0));
    assert_eq!(cluster.prompts().len(), 1);
}

#[test]
#[ignore = "needs Temporal"]
fn more_than_sixteen_calls_run_at_once_and_a_pause_takes_back_those_that_no_worker_has() {
    let cluster = Cluster::new();
    let _worker = Worker::start("alpha", cluster.machine(), &["--slots", "18"]);
    let body = format!(
        "return parallel(Array.from({{ length: 22 }}, () => () => agent({:?})))",
        wait_for(&cluster, "go")
    );
    let run = cluster.start_remote(&body, &["--concurrency", "100"]);
    cluster.wait_for_prompts(18);
    let placed =
        || cluster.events().iter().filter(|it| it["event"]["type"] == "agentPlaced").count();
    wait_until("the owner has heard of them", || placed() == 18);
    cluster.on_latest("pause", &[]);
    cluster.wait_for_calls("unfinished", 4);
    release(&cluster, "go");
    run.finish().paused("requested");
    assert_eq!(cluster.prompts().len(), 18);
    assert_eq!(
        (cluster.resume(&[]).result(), cluster.prompts().len()),
        (json!(vec!["ok"; 22]), 22)
    );
}
