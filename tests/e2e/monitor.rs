//! The requests of the run monitor, and who may make them. `tests/real-agents/monitor.test.mjs`
//! drives its page.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    DaemonWorld, McpClient, TEST_AGENT, Terminal, Ui, World, assert_has, wait_until,
};

const PAGE: &str = "ui://agentprism-workflow/run-monitor.html";
const ASKS: &str = "return checkpoint('Go on?', { headless: 'pause' })";

fn app_host(world: &World) -> McpClient {
    let mut client = McpClient::spawn(world, world.command(&["mcp", "--in-process"]));
    let mut introduction = McpClient::introduction();
    introduction["capabilities"] = json!({"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}});
    client.request("initialize", introduction);
    client.notify("notifications/initialized", json!({}));
    client
}

fn call(client: &mut McpClient, name: &str, input: Value) -> Result<Value, String> {
    let reply = client
        .request("tools/call", json!({"name": format!("workflow-{name}"), "arguments": input}));
    match &reply["result"]["structuredContent"] {
        Value::Null => Err(reply["result"]["content"][0]["text"]
            .as_str()
            .map_or(reply.to_string(), str::to_owned)),
        content => Ok(content.clone()),
    }
}

fn each(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn the_ui_needs_its_token_and_a_loopback_host_and_origin() {
    let world = World::new();
    let ui = Ui::start(&world);
    assert!(ui.origin.starts_with("http://127.0.0.1:"));
    for (method, path, body) in [("GET", "/", ""), ("POST", "/api/workflow-runs", "{}")] {
        let status = |query: &str, headers| {
            ui.send(method, &format!("{path}?token={query}"), headers, body.to_owned()).0
        };
        assert_eq!(status(&ui.token, &[]), 200);
        assert_eq!(status(&ui.token[1..], &[]), 401);
        assert_eq!(status(&ui.token, &[("origin", "https://example.com")]), 403);
        assert_eq!(status(&ui.token, &[("host", "example.com")]), 403);
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let world = World::new();
    world.run(ASKS).paused("checkpoint_required");
    let (ui, run) = (Ui::start(&world), world.latest_run());
    for (name, input, cause) in [
        ("runs", json!({"limit": 201}), "from 1 to 200"),
        ("events", json!({"runId": run, "limit": 0}), "from 1 to 1000"),
        ("events", json!({"runId": run, "after": 99}), "[CURSOR_AHEAD] "),
        ("events", json!({"runId": run, "streamId": "other"}), "[STREAM_MISMATCH] "),
        ("events", json!({"runId": "no-such"}), "[RUN_NOT_FOUND] "),
        ("view", json!({"of": "call", "runId": run, "callIndex": 7}), "has no call 7"),
        ("view", json!({"of": "diff", "worktree": "../x"}), "no worktree"),
        ("control", json!({"action": "erase", "runId": run}), "unknown variant `erase`"),
        ("control", json!({"action": "resume", "runId": run, "maxCost": -1}), "above 0"),
        ("other", json!({}), "no such request"),
    ] {
        assert_has(ui.ask(name, input).unwrap_err(), &[cause]);
    }
    assert_has(world.cli(&["ui", "no-such"]).usage_error(), &["No workflow run"]);
    let port = ui.origin.rsplit(':').next().unwrap();
    assert_has(world.cli(&["ui", "--port", port]).stderr, &["cannot listen on port", port]);
}

#[test]
fn only_a_host_that_can_show_the_page_is_offered_it() {
    let world = World::new();
    let mut plain = McpClient::connect(&world);
    let offered =
        [plain.request("tools/list", json!({})), plain.request("resources/list", json!({}))];
    assert!(!json!(offered).to_string().contains("ui://"));
    assert_eq!(each(&offered[0]["result"]["tools"], "name"), json!(["workflow", "repl"]));
    assert_has(call(&mut plain, "runs", json!({})).unwrap_err(), &["there is no tool"]);

    let mut host = app_host(&world);
    let tools = host.request("tools/list", json!({}))["result"]["tools"].take();
    let hidden = json!({"ui": {"visibility": ["app"]}});
    assert_eq!(
        each(&tools, "_meta"),
        json!([{"ui": {"resourceUri": PAGE}}, null, hidden, hidden, hidden, hidden])
    );
    assert_eq!(
        each(&each(&tools, "annotations"), "readOnlyHint"),
        json!([null, null, true, true, true, false])
    );
    assert_eq!(host.request("resources/list", json!({}))["result"]["resources"][0]["uri"], PAGE);
}

#[test]
fn a_list_has_its_anchor_and_only_that_project_with_active_runs_first() {
    let world = World::new();
    world.run("phase('Old')").completed();
    let oldest = world.latest_run();
    let _active = world.start("await agent('@wait never')", &[]);
    world.wait_for_prompts(1);
    let active = world.latest_run();
    world.run("return 1").completed();
    let newest = world.latest_run();
    world.run_with("return 2", &["--cwd", "/"]).completed();

    let mut host = app_host(&world);
    let mut list = |input| call(&mut host, "runs", input).unwrap();
    assert_eq!(each(&list(json!({}))["runs"], "runId"), json!([active, newest, oldest]));
    let short = list(json!({"anchorRunId": oldest, "limit": 2}));
    assert_eq!(short["anchorRunId"], oldest);
    assert_eq!(each(&short["runs"], "runId"), json!([active, oldest]));
    assert_eq!(each(&short["runs"], "currentPhase"), json!([null, "Old"]));

    let page = call(&mut host, "events", json!({"runId": oldest, "limit": 1})).unwrap();
    assert_eq!(
        (&page["events"][0], &page["hasMore"]),
        (
            &world.cli(&["events", &oldest]).stdout.lines().next().unwrap().parse().unwrap(),
            &json!(true)
        )
    );
}

#[test]
fn a_run_whose_owner_was_killed_is_listed_as_waiting_and_not_as_running() {
    let world = World::new();
    let killed = world.start("await agent('@wait never')", &[]);
    world.wait_for_prompts(1);
    killed.signal(Signal::KILL);
    killed.finish();
    world.run("return 1").completed();
    let list = call(&mut app_host(&world), "runs", json!({"limit": 1})).unwrap();
    assert_eq!(each(&list["runs"], "status"), json!(["paused"]));
    assert_has(list["runs"][0]["waiting"].to_string(), &["agentprism resume"]);
}

#[test]
fn a_call_that_needs_a_login_says_so_while_the_others_finish() {
    let world = World::new();
    let body = "await Promise.all([agent('@wait go'), agent('@wait one\\n@fail -32000')])";
    let started = world.start(body, &[]);
    world.wait_for_prompts(2);
    let (ui, run) = (Ui::start(&world), world.latest_run());
    let cursor = ui.board(&run, &Value::Null)["cursor"].clone();
    world.write("one", "");
    world.wait_for_calls("unfinished", 1);

    let board = ui.board(&run, &cursor);
    assert_eq!((&board["status"], &board["isPausing"]), (&json!("running"), &json!(true)));
    assert_eq!(each(&board["calls"], "state"), json!(["running", "unfinished"]));
    assert_has(&board["calls"][1]["activity"], &["Log in"]);
    world.write("go", "");
    started.finish().paused("auth_required");
    assert_eq!(ui.board(&run, &Value::Null)["calls"][1]["endedAt"], board["calls"][1]["endedAt"]);
}

#[test]
fn a_board_with_a_cursor_has_only_the_calls_that_changed() {
    let world = World::new();
    let body =
        "await agent('a'); await agent('@wait one'); await agent('c'); await agent('@wait two')";
    let started = world.start(body, &[]);
    world.wait_for_prompts(2);
    let (ui, run) = (Ui::start(&world), world.latest_run());
    let first = ui.board(&run, &Value::Null);
    assert_eq!(each(&first["calls"], "state"), json!(["done", "running"]));

    world.write("one", "");
    world.wait_for_prompts(4);
    let second = ui.board(&run, &first["cursor"]);
    assert_eq!(
        (&second["isWhole"], each(&second["calls"], "callIndex")),
        (&json!(false), json!([1, 2, 3]))
    );

    ui.ask("control", json!({"action": "stop", "runId": run})).unwrap();
    started.finish();
    let last = ui.board(&run, &second["cursor"]);
    assert_eq!(each(&last["calls"], "state"), json!(["done", "done", "done", "unfinished"]));
    assert_eq!(ui.board(&run, &last["cursor"])["calls"], json!([]));
}

#[test]
fn a_call_is_shown_with_its_whole_prompt_and_why_it_was_reused_or_not() {
    let world = World::new();
    let body = |last| {
        format!(
            "await agent('x'.repeat(9000) + ' sk-' + 'a1B2'.repeat(12)); await agent('@echo {last}')"
        )
    };
    world.run(&body("one")).completed();
    world.run_with(&body("two"), &["--reuse", &world.latest_run()]).completed();
    let (ui, run) = (Ui::start(&world), world.latest_run());
    assert_eq!(each(&ui.board(&run, &Value::Null)["calls"], "replay"), json!(["reused", null]));

    let [first, second] = [0, 1].map(|index| {
        ui.ask("view", json!({"of": "call", "runId": run, "callIndex": index})).unwrap()
    });
    assert_eq!(first["prompt"]["preview"], "x".repeat(9000) + " [REDACTED]");
    assert_eq!((&second["follows"], &second["result"]["preview"]), (&json!(0), &json!("two")));
    assert_eq!(
        (&first["reuse"], &second["reuse"]),
        (&json!("reused"), &json!("the prompt changed"))
    );
}

#[test]
fn a_checkpoint_that_a_terminal_is_asking_can_be_answered_from_the_page() {
    let world = World::new();
    let terminal = Terminal::start(
        &world,
        "return checkpoint('Where?', { kind: 'select', choices: ['here', 'there'] })",
    );
    terminal.expect(&["Where?"]);
    let (ui, run) = (Ui::start(&world), world.latest_run());
    wait_until("it is on record", || {
        ui.board(&run, &Value::Null)["checkpoints"][0]["isLive"] == true
    });
    let decide = |answer| {
        ui.ask(
            "control",
            json!({"action": "decide", "runId": run, "callIndex": 0, "answer": answer}),
        )
    };
    assert_has(decide("nowhere").unwrap_err(), &["must be one of"]);
    decide("there").unwrap();
    assert_eq!(terminal.finish().result(), "there");
    let answered = world.events().into_iter().find(|line| line["event"]["type"] == "checkpoint");
    assert_eq!(answered.unwrap()["event"]["channel"], "ui");
}

#[test]
fn under_strict_the_ui_may_answer_and_a_hosts_panel_may_not() {
    let world = DaemonWorld::of(World::new().with_policy("profile = 'strict'"));
    world.run(ASKS).paused("checkpoint_required");
    let answer =
        json!({"action": "decide", "runId": world.latest_run(), "callIndex": 0, "answer": true});
    assert_has(
        call(&mut app_host(&world), "control", answer.clone()).unwrap_err(),
        &["strict", "agentprism ui"],
    );
    assert_eq!(world.status()["status"], "paused");

    Ui::start(&world).ask("control", answer).unwrap();
    assert_eq!(world.on_latest("watch", &[]).code, Some(0));
}

#[test]
fn the_ui_may_approve_and_a_hosts_panel_may_not() {
    let world = DaemonWorld::new();
    let servers = json!([{"name": "extra", "command": TEST_AGENT, "args": [], "env": []}]);
    world
        .run(&format!("return agent('a', {{ mcpServers: {servers} }})"))
        .paused("approval_required");
    let (ui, run) = (Ui::start(&world), world.latest_run());
    let approve = json!({"action": "resume", "runId": run, "approve": each(&ui.board(&run, &Value::Null)["approvals"], "id")});
    assert_has(
        call(&mut app_host(&world), "control", approve.clone()).unwrap_err(),
        &["cannot approve"],
    );

    ui.ask("control", approve).unwrap();
    assert_eq!(world.on_latest("watch", &[]).code, Some(0));
}
