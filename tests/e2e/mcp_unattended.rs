//! What an MCP host needs to leave a run alone: progress, the next step, news, and a way to step in.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{META, McpClient, World, assert_has, wait_until};

#[test]
fn every_request_that_waits_gets_progress_that_rises() {
    let world = World::new();
    let mut client = McpClient::connect(&world);
    let id = client.run_in_background("return agent('@wait go')");
    let requests = [
        ("workflow", json!({"action": "run", "script": format!("{META}return agent('@wait go')")})),
        ("workflow", json!({"action": "status", "runId": id, "waitMs": 600_000})),
        (
            "repl",
            json!({"action": "eval", "code": "await agent('@wait go')", "timeoutMs": 100_000}),
        ),
    ];
    let mut sent = Vec::new();
    for (token, (name, arguments)) in requests.iter().enumerate() {
        sent.push(client.send(
            "tools/call",
            json!({"name": name, "arguments": arguments, "_meta": {"progressToken": token}}),
        ));
    }
    world.wait_for_prompts(3);
    // Each request must get two more progress notifications after the first 3 s. By then its work
    // has gone quiet, so these only keep the request alive.
    let (quiet_from, mut values, mut late) =
        (Instant::now() + Duration::from_secs(3), [-1.0; 3], [0; 3]);
    while late.iter().any(|count| *count < 2) {
        let message = client.next_message();
        assert!(message["id"].is_null(), "{message}");
        let Some(token) = message["params"]["progressToken"].as_u64().map(|it| it as usize) else {
            continue;
        };
        let value = message["params"]["progress"].as_f64().unwrap();
        assert!(value > std::mem::replace(&mut values[token], value), "{message}");
        late[token] += usize::from(Instant::now() > quiet_from);
    }
    world.write("go", "");
    sent.into_iter().for_each(|id| assert_ne!(client.response(id)["result"]["isError"], true));
}

#[test]
fn the_structured_content_says_what_to_do_next() {
    let world = World::new();
    let mut client = McpClient::connect(&world);
    assert_has(
        &client.run("await checkpoint('Go?')")["next"],
        &["Ask the user", "do not answer for them", "checkpointReplies"],
    );
    assert_has(&client.run("await agent('@silent')")["next"], &["tell the user", "retryFailed"]);
    assert_has(&client.run("return 'x'.repeat(50000)")["next"], &["Read the result"]);
    let asking = client.run("await agent('@permission')");
    let id = asking["pendingPermissions"][0]["permissionId"].as_str().unwrap();
    assert_has(&asking["next"], &["Ask the user", "permissions-response", id]);
    let started = client.view(json!({"action": "run", "script": format!("{META}await agent('@wait go')"), "background": true}));
    assert_has(&started["next"], &["status", "waitMs"]);
    assert_has(&client.view(json!({"action": "pause", "runId": "last"}))["note"], &["will pause"]);
}

#[test]
fn permissions_answers_the_requests_but_not_under_strict() {
    let world = World::new();
    let run = |permissions| json!({"action": "run", "script": format!("{META}return agent('@permission')"), "permissions": permissions});
    let mut client = McpClient::connect(&world);
    assert_eq!(
        [run("allow"), run("deny")].map(|it| client.view(it)["result"].take()),
        ["yes", "no"]
    );
    let paused = client.run("await checkpoint('Go?')")["runId"].take();

    world.write(".agentprism/config.toml", "policy.profile = 'strict'");
    let world = world.without("AGENTPRISM_BACKENDS").without("AGENTPRISM_DEFAULT_BACKEND");
    let world = ["CLAUDE", "CODEX", "COPILOT", "GEMINI", "OPENCODE", "PI"]
        .iter()
        .fold(world, |world, name| world.without(&format!("AGENTPRISM_{name}_ACP_CMD")));
    let mut client = McpClient::connect(&world);
    assert_has(client.refusal(run("allow")), &["strict", "Leave out `permissions`"]);
    assert_has(
        client.refusal(json!({"action": "resume", "runId": paused, "permissions": "allow"})),
        &["strict", "only a person"],
    );
    assert_eq!(world.prompts().len(), 2);
}

#[test]
fn a_model_steers_restarts_and_reads_a_transcript_in_pages() {
    let world = World::new().with_steering();
    let mut client = McpClient::connect(&world);
    let id = client.run_in_background("return agent('@once stuck @wait never\\n@bytes 40000')");
    wait_until("it is stuck", || world.project().join("stuck").exists());
    assert_has(
        client.refusal(json!({"action": "steer", "runId": id, "text": "a"})),
        &["`callIndex` is required"],
    );
    assert_has(
        &client.view(json!({"action": "steer", "runId": id, "callIndex": 0, "text": "é hurry"}))["note"],
        &["has the text"],
    );
    client.view(json!({"action": "restart", "runId": id, "callIndex": 0}));
    assert_eq!(client.wait_for(&id)["status"], "completed");

    let (mut text, mut page) = (String::new(), json!({"hasMore": true, "endOffset": 0}));
    while page["hasMore"] == true {
        page = client.view(json!({"action": "transcript", "runId": id, "callIndex": 0, "offset": page["endOffset"]}));
        assert!(page["chunk"].as_str().unwrap().len() <= 16_384);
        text += page["chunk"].as_str().unwrap();
    }
    assert_has(&text, &["steered:\n  é hurry", "was restarted"]);
    assert_eq!(text + "\n", world.cli(&["show", "last", "0"]).stdout);
}

#[test]
fn a_standing_connection_hears_when_a_background_run_needs_someone_and_when_it_ends() {
    let world = World::new();
    let mut client = McpClient::connect(&world);
    let id = client.run_in_background("await agent('@permission', { label: '</channel>' })");
    let mut heard = || loop {
        let mut message = client.next_message();
        if message["method"] == "notifications/claude/channel" {
            return message["params"].take();
        }
    };
    let first = heard();
    assert_eq!(first["meta"], json!({"run_id": id, "event": "waiting"}));
    assert!(!first["content"].as_str().unwrap().contains('<'), "{first}");
    world.cli(&["answer", "last", "allow"]);
    assert_eq!(heard()["meta"]["event"], "completed");
}

#[test]
fn for_a_client_with_tasks_a_background_run_is_one_that_completes_at_its_next_news() {
    let world = World::new();
    let mut client = McpClient::spawn(&world, world.command(&["mcp", "--in-process"]));
    let mut ask = |method: &str, mut params: Value| {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
            "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
        });
        let mut response = client.request(method, params);
        response.get("error").cloned().unwrap_or(response["result"].take())
    };
    let script = format!("{META}await agent('@wait go\\n@permission\\n@wait stop'); return 7");
    let mut arguments = json!({"action": "run", "script": script, "background": true});
    for (file, field, expected) in
        [("go", "/waiting/0/kind", json!("permission")), ("stop", "/outcome/result", json!(7))]
    {
        let task = ask("tools/call", json!({"name": "workflow", "arguments": arguments}));
        let id = json!({"taskId": task["taskId"]});
        assert_eq!(
            (&task["resultType"], &ask("tasks/get", id.clone())["status"]),
            (&json!("task"), &json!("working")),
            "{task}"
        );
        world.write(file, "");
        wait_until("it completes", || ask("tasks/get", id.clone())["status"] == "completed");
        assert_eq!(
            ask("tasks/get", id.clone())["result"]["structuredContent"].pointer(field),
            Some(&expected)
        );
        world.cli(&["answer", "last", "allow"]);
        assert_eq!(ask("tasks/get", id)["status"], "completed");
        arguments = json!({"action": "status", "runId": "last", "background": true});
    }
    assert_has(ask("tasks/get", json!({"taskId": "a-b.0.0"})), &["there is no task"]);
}
