//! The `workflow` tool of `agentprism mcp --in-process`.

use serde_json::{Value, json};

use crate::support::{META, McpClient, World, assert_has, wait_until};

/// The id of the newest run. The error for an unknown run lists the recent runs, which is how an
/// MCP host finds a run that it lost.
fn newest_run(server: &mut McpClient) -> String {
    let text = server.refusal(json!({"action": "status", "runId": "no-such"}));
    assert!(text.starts_with("No workflow run found for runId"), "{text}");
    text.split("Recent runs: ").nth(1).unwrap().split(' ').next().unwrap().to_owned()
}

#[test]
fn the_tool_has_a_flat_schema_and_a_short_description() {
    let world = World::new();
    let listed = McpClient::connect(&world).request("tools/list", json!({}));
    let tool = &listed["result"]["tools"][0];
    assert_eq!(
        (&tool["name"], &tool["inputSchema"]["type"]),
        (&json!("workflow"), &json!("object"))
    );
    assert_eq!(tool["inputSchema"]["required"], json!(["action"]));
    assert_has(&tool["inputSchema"]["properties"]["action"]["enum"], &["run", "status", "result"]);
    for keyword in ["oneOf", "anyOf", "allOf", "$ref"] {
        assert!(!tool["inputSchema"].to_string().contains(keyword), "{keyword}");
    }
    assert!(tool["description"].as_str().unwrap().len() <= 2048);
}

#[test]
fn the_script_in_the_description_runs() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let listed = server.request("tools/list", json!({}));
    let description = listed["result"]["tools"][0]["description"].as_str().unwrap();
    let script =
        description.split("\n\n").find(|part| part.starts_with("export const meta")).unwrap();
    let outcome =
        server.view(json!({"action": "run", "script": script, "args": {"dirs": ["a", "b"]}}));
    assert_eq!(outcome["result"], json!(["ok", "ok"]));
}

#[test]
fn run_returns_the_outcome_and_a_summary() {
    let world = World::new();
    let path =
        world.write("sub/a.js", format!("{META}log('hi'); return [args.n, cwd, await agent('a')]"));
    let folder = path.parent().unwrap();
    let arguments = json!({"action": "run", "scriptPath": path, "projectDir": folder, "args": "{\"n\": 4}", "concurrency": 500});
    let reply = McpClient::connect(&world).workflow(arguments);
    let outcome = &reply["structuredContent"];
    assert_eq!((&reply["isError"], &outcome["result"]), (&json!(false), &json!([4, folder, "ok"])));
    assert_eq!((&outcome["scriptSource"], &outcome["logs"]), (&json!("path"), &json!(["hi"])));
    assert_eq!(outcome["limits"]["concurrency"], 256);
    assert_has(&outcome["warnings"], &["arrived as JSON text"]);
    let run_id = format!("runId: {}", outcome["runId"].as_str().unwrap());
    assert_has(
        reply["content"][0]["text"].as_str().unwrap(),
        &["completed", &run_id, "Result: [4,"],
    );
}

#[test]
fn a_failed_or_rejected_script_is_an_error_with_its_line() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    for (body, status) in [("return 5n", "failed"), ("return (", "rejected")] {
        let reply = server.workflow(json!({"action": "run", "script": format!("{META}{body}")}));
        assert_eq!(
            (&reply["isError"], &reply["structuredContent"]["status"]),
            (&json!(true), &json!(status))
        );
        assert_has(reply["content"][0]["text"].as_str().unwrap(), &["<script>:2:", body]);
    }
}

#[test]
fn status_shows_a_background_run() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let script = format!(
        "{META}phase('Work'); const key = 'sk-' + 'a1B2'.repeat(12); log('password=' + key); await agent('@echo key ' + key, {{ label: 'first' }});
        return parallel([1, 2].map((n) => () => agent('@wait go', {{ label: `later ${{n}}` }})))"
    );
    let started = server
        .view(json!({"action": "run", "script": script, "concurrency": 1, "background": true}));
    assert_eq!(started["status"], "running");
    world.wait_for_prompts(2);
    let status = json!({"action": "status", "runId": started["runId"]});
    wait_until("the call is recorded", || {
        server.view(status.clone())["callCounts"]["running"] == 1
    });

    let live = server.view(status.clone());
    assert_eq!(
        (&live["status"], &live["currentPhase"], &live["outcome"]),
        (&json!("running"), &json!("Work"), &Value::Null)
    );
    let calls =
        live["calls"].as_array().unwrap().iter().map(|call| json!([call["label"], call["status"]]));
    assert_eq!(
        Value::from_iter(calls),
        json!([["first", null], ["later 1", "running"], ["later 2", "queued"]])
    );
    assert_eq!(live["calls"][0]["resultPreview"], "\"key [REDACTED]\"");
    assert_eq!(live["logTail"]["lines"], json!(["password=[REDACTED]"]));

    world.write("go", "");
    wait_until("the run completes", || server.view(status.clone())["status"] == "completed");
    let filtered = server.view(
        json!({"action": "status", "runId": status["runId"], "labelGlob": "later ?", "lastN": 1}),
    );
    assert_eq!(filtered["outcome"]["result"], json!(["ok", "ok"]));
    assert_eq!(
        (&filtered["calls"][0]["label"], &filtered["truncation"]["calls"]["matched"]),
        (&json!("later 2"), &json!(2))
    );
}

#[test]
fn status_stays_small_however_large_the_run() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let body = "const long = 'é '.repeat(2000);
        for (let n = 0; n < 70; n++) { phase(n + long); log(long); await agent('@bytes 3000', { label: long }) }";
    let run_id = server.run(body)["runId"].take();
    let status =
        server.view(json!({"action": "status", "runId": run_id, "lastN": 50, "logLines": 50}));
    assert!(status.to_string().len() <= 24_576);
    assert_eq!(
        (&status["truncation"]["byteCapApplied"], &status["callCounts"]["done"]),
        (&json!(true), &json!(70))
    );
}

#[test]
fn result_pages_join_into_the_exact_value() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let run_id = server.run("return { text: 'é😀'.repeat(5000) }")["runId"].take();
    let (mut json, mut page) = (String::new(), json!({"endOffset": 0, "hasMore": true}));
    while page["hasMore"] == true {
        page = server.view(json!({"action": "result", "runId": run_id, "offset": page["endOffset"], "maxBytes": 4001}));
        json += page["chunk"].as_str().unwrap();
    }
    assert_eq!(json.parse::<Value>().unwrap(), json!({"text": "é😀".repeat(5000)}));
    for offset in [10, 1_000_000] {
        assert_has(
            server.refusal(json!({"action": "result", "runId": run_id, "offset": offset})),
            &["offset"],
        );
    }
    let failed = server.run("throw 1")["runId"].take();
    assert_has(
        server.refusal(json!({"action": "result", "runId": failed})),
        &["no result", "failed"],
    );
}

#[test]
fn wrong_arguments_name_the_field_and_the_connection_lives_on() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let cases = [
        (json!({}), "`action` is required"),
        (json!({"action": "dance"}), "dance"),
        (json!({"action": "run"}), "exactly one of `script`, `scriptPath` and `name`"),
        (json!({"action": "run", "scriptPath": "a.js"}), "`scriptPath` must be an absolute path"),
        (json!({"action": "run", "scriptPath": "/no/such.js"}), "cannot read /no/such.js"),
        (json!({"action": "run", "script": META, "concurrency": 0}), "concurrency"),
        (json!({"action": "run", "script": META, "maxAgents": "many"}), "maxAgents"),
        (
            json!({"action": "run", "script": META, "project_dir": "/"}),
            "Did you mean `projectDir`?",
        ),
        (
            json!({"action": "resume", "runId": "a-b", "checkpointReplies": [true]}),
            "checkpointReplies",
        ),
        (json!({"action": "resume", "runId": "a-b", "args": 1}), "takes no `args`"),
        (json!({"action": "run", "script": META, "maxCost": 0}), "maxCost"),
        (json!({"action": "status"}), "`runId` is required"),
        (json!({"action": "status", "runId": "../x"}), "runId"),
        (json!({"action": "status", "runId": "a-b", "script": META}), "takes no `script`"),
        (json!({"action": "status", "runId": "a-b", "lastN": 51}), "lastN"),
    ];
    for (arguments, problem) in cases {
        assert_has(server.refusal(arguments), &[problem]);
    }
    assert_eq!(server.run("return 1")["result"], 1);
}

#[test]
fn progress_rises_and_names_what_is_happening() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let script = format!(
        r"{META}await agent('a'); await agent('@tool Search\n@sleep 1500', {{ label: 'slow' }})"
    );
    let arguments = json!({"action": "run", "script": script});
    server.request(
        "tools/call",
        json!({"name": "workflow", "arguments": arguments, "_meta": {"progressToken": "t"}}),
    );
    let notes: Vec<_> = server.notifications.iter().map(|note| &note["params"]).collect();
    assert!(
        notes.is_sorted_by(|a, b| a["progress"].as_f64() < b["progress"].as_f64()),
        "{notes:?}"
    );
    assert_eq!(
        notes.last().map(|note| (note["progress"].as_f64(), note["total"].as_f64())),
        Some((Some(2.0), Some(2.0)))
    );
    assert_has(json!(notes), &["runId: ", "slow: tool Search"]);
}

#[test]
fn only_protocol_goes_to_stdout() {
    let world = World::new().env("RUST_LOG", "debug");
    let mut server = McpClient::connect(&world);
    let outcome = server.run(r"console.log('from the script'); return agent('@raw from the agent\n@sh echo noisy agent >&2')");
    assert_eq!(outcome["result"], "ok");
    assert_eq!(server.close(), Some(0));
    assert_has(std::fs::read_to_string(world.path("server.log")).unwrap(), &["noisy agent"]);
}

#[test]
fn a_run_whose_server_is_gone_reads_as_interrupted() {
    for close_politely in [true, false] {
        let world = World::new();
        let mut first = McpClient::connect(&world);
        first.begin_run("await agent('a'); await agent('@hang')");
        world.wait_for_prompts(2);
        let mut second = McpClient::connect(&world);
        let status = json!({"action": "status", "runId": newest_run(&mut second)});
        wait_until("the call is recorded", || {
            second.view(status.clone())["callCounts"]["running"] == 1
        });
        if close_politely {
            assert_eq!(first.close(), Some(0))
        } else {
            drop(first)
        }
        let after = second.view(status);
        assert_eq!((&after["status"], &after["reason"]), (&json!("paused"), &json!("interrupted")));
        assert_eq!(
            (&after["callCounts"]["done"], &after["callCounts"]["unfinished"]),
            (&json!(1), &json!(1))
        );
    }
}

#[test]
fn a_cancelled_request_pauses_its_run_and_resume_continues_it() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let body =
        r"agent('@wait never'); return [await agent('@wait go\n@echo a'), await agent('@echo b')]";
    let request = server.begin_run(body);
    world.wait_for_calls("running", 2);
    server.notify("notifications/cancelled", json!({"requestId": request}));
    let run_id = newest_run(&mut server);
    let requests = "SELECT count(*) FROM controls";
    let db = rusqlite::Connection::open(world.database()).unwrap();
    wait_until("the pause is requested", || db.query_one(requests, [], |row| row.get(0)) == Ok(1));
    world.cancel_call("0");
    world.write("go", "");
    wait_until("the run pauses", || world.status()["pauseReason"] == "requested");
    assert!(!world.tasks().contains(&"@echo b".to_owned()));
    world.forget_prompts();

    let resumed = server.view(json!({"action": "resume", "runId": run_id}));
    assert_eq!(
        (&resumed["result"], &resumed["scriptSource"]),
        (&json!(["a", "b"]), &json!("stored"))
    );
    let again = server.workflow(json!({"action": "resume", "runId": run_id}));
    assert_eq!(
        (&again["isError"], &again["structuredContent"]["status"]),
        (&json!(false), &json!("completed"))
    );
    assert_eq!(world.tasks(), ["@echo b"]);
}

#[test]
fn a_pause_names_the_call_that_resumes_it() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let script = format!("{META}return checkpoint('Ship?', {{ headless: 'pause' }})");
    let reply = server.workflow(json!({"action": "run", "script": script}));
    let run_id = &reply["structuredContent"]["runId"];
    assert_eq!(
        (&reply["isError"], &reply["structuredContent"]["checkpointContext"]["prompt"]),
        (&json!(false), &json!("Ship?"))
    );
    let call =
        json!({"action": "resume", "runId": run_id, "checkpointReplies": {"0": "<true or false>"}});
    assert_has(reply["content"][0]["text"].as_str().unwrap(), &["Ship?", &call.to_string()]);
    assert_has(
        server.refusal(
            json!({"action": "resume", "runId": run_id, "checkpointReplies": {"5": true}}),
        ),
        &["not a checkpoint"],
    );
    assert_eq!(
        server
            .view(json!({"action": "resume", "runId": run_id, "checkpointReplies": {"0": false}}))
            ["result"],
        false
    );
}

#[test]
fn stop_cancels_one_call_or_the_whole_run() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let request = server.begin_run("await agent('@wait never'); await agent('@wait never')");
    world.wait_for_calls("running", 1);
    let run_id = world.latest_run();
    assert_has(
        server.refusal(json!({"action": "stop", "runId": run_id, "callIndex": 7})),
        &["0 (agent 1)"],
    );
    let cancelled = server.view(json!({"action": "stop", "runId": run_id, "callIndex": 0}));
    assert_eq!(
        (&cancelled["status"], &cancelled["calls"][0]["errorCode"]),
        (&json!("running"), &json!("AGENT_CANCELLED"))
    );
    assert_eq!(server.view(json!({"action": "resume", "runId": run_id}))["status"], "running");

    let mut stop = || {
        let reply = server.view(json!({"action": "stop", "runId": run_id}));
        json!([reply["status"], reply["stopped"], reply["alreadyTerminal"]])
    };
    assert_eq!(
        (stop(), stop()),
        (json!(["aborted", true, false]), json!(["aborted", false, true]))
    );
    assert_eq!(server.response(request)["result"]["isError"], true);
}
