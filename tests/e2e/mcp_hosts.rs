//! The limits of real hosts: plain schemas, small replies, short patience and no forms.

use serde_json::{Value, json};

use crate::support::{META, McpClient, World, assert_has, wait_until};

fn text(reply: &Value) -> &str {
    reply["content"][0]["text"].as_str().unwrap()
}

#[test]
fn the_tool_list_is_small_and_every_model_api_takes_its_schemas() {
    let world = World::new();
    let listed = McpClient::connect(&world).request("tools/list", json!({}));
    assert!(listed.to_string().len() <= 10_000);
    for tool in listed["result"]["tools"].as_array().unwrap() {
        assert!(tool["description"].as_str().unwrap().len() <= 2048);
        for schema in [tool.get("inputSchema"), tool.get("outputSchema")].into_iter().flatten() {
            assert_eq!(schema["type"], "object");
            for refused in ["oneOf", "anyOf", "allOf", "$ref", "(?=", "(?!", "(?<"] {
                assert!(!schema.to_string().contains(refused), "{refused}");
            }
        }
    }
}

#[test]
fn a_result_is_inline_up_to_24_kib_and_linked_at_any_size() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    for (bytes, is_inline) in [(24_576, true), (24_577, false), (2_000_000, false)] {
        let script = format!("{META}return 'x'.repeat({bytes} - 2)");
        let reply = server.workflow(json!({"action": "run", "script": script}));
        let outcome = &reply["structuredContent"];
        assert_eq!(outcome["result"].is_string(), is_inline);
        assert!(is_inline || outcome["resultBytes"] == bytes);
        assert!(reply.to_string().len() <= 32_768);
        assert_has(
            text(&reply),
            &[&json!({"action": "result", "runId": outcome["runId"]}).to_string()],
        );

        let links = &reply["content"].as_array().unwrap()[1..];
        for name in ["scriptUri", "resultUri", "eventsUri"] {
            assert!(
                links
                    .iter()
                    .any(|link| link["type"] == "resource_link" && link["uri"] == outcome[name]),
                "{name}"
            );
        }
        let mut read = |name: &str| {
            let mut read = server.request("resources/read", json!({"uri": outcome[name]}));
            read["result"]["contents"][0]["text"].take()
        };
        assert_eq!(read("scriptUri"), script);
        assert_eq!(read("resultUri").as_str().unwrap().len(), bytes);
    }
}

#[test]
fn an_outcome_stays_small_however_much_the_run_logs_and_fails() {
    let world = World::new();
    let script = format!(
        "{META}const long = 'word '.repeat(400);
        await agent('a');
        await parallel(Array.from({{ length: 180 }}, (_, n) => () => {{
            log(long);
            return agent(n % 6 ? '@silent' : 'fine', {{ label: n + long }});
        }}));
        return 'x'.repeat(24000)"
    );
    let reply = McpClient::connect(&world)
        .workflow(json!({"action": "run", "script": script, "concurrency": 1}));
    assert_eq!(reply["structuredContent"]["status"], "completed");
    assert_has(text(&reply), &["150 calls failed"]);
    assert!(reply.to_string().len() <= 65_536, "{}", reply.to_string().len());
}

#[test]
fn a_run_that_its_host_gave_up_on_is_found_and_continued() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let request =
        server.begin_run(r"return [await agent('@wait go\n@echo a'), await agent('@echo b')]");
    world.wait_for_prompts(1);
    server.notify("notifications/cancelled", json!({"requestId": request, "reason": "timed out"}));
    let db = rusqlite::Connection::open(world.database()).unwrap();
    wait_until("the pause is requested", || {
        db.query_one("SELECT count(*) FROM controls", [], |row| row.get(0)) == Ok(1)
    });
    let run_id = server.view(json!({"action": "list"}))["runs"][0]["runId"].take();
    world.write("go", "");
    server.wait_for(&run_id);
    server.workflow(json!({"action": "resume", "runId": run_id}));
    assert_eq!(server.wait_for(&run_id)["outcome"]["result"], json!(["a", "b"]));
    assert_eq!(world.tasks(), ["@echo a", "@echo b"]);
}

#[test]
fn a_reply_that_comes_before_the_end_names_the_call_that_waits() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let script = format!("{META}return agent('@wait go')");
    let reply = server.workflow(json!({"action": "run", "script": script, "waitMs": 1}));
    assert_eq!(
        (&reply["isError"], &reply["structuredContent"]["status"]),
        (&json!(false), &json!("running"))
    );
    let call: Value = text(&reply).split_once("To wait for it: ").unwrap().1.parse().unwrap();
    assert!(call["waitMs"].as_u64().unwrap() < 60_000);
    let waiting = server.begin(call);
    world.write("go", "");
    assert_eq!(server.outcome(waiting)["outcome"]["result"], "ok");
}

#[test]
fn a_permission_request_waits_for_an_answer_from_a_host_with_no_forms() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let script = format!("{META}return agent('@permission')");
    let reply = server.workflow(json!({"action": "run", "script": script}));
    let parked = &reply["structuredContent"];
    assert_eq!((&reply["isError"], &parked["status"]), (&json!(false), &json!("running")));
    assert_has(
        text(&reply),
        &["Delete the build folder", "yes (allow_once)", "permissions-response"],
    );

    let (run_id, id) = (&parked["runId"], &parked["pendingPermissions"][0]["permissionId"]);
    assert_eq!(server.wait_for(run_id)["pendingPermissions"][0]["permissionId"], *id);
    let answer = |option: &str| {
        let response = json!({"outcome": {"outcome": "selected", "optionId": option}});
        json!({"action": "permissions-response", "runId": run_id, "permissionId": id, "response": response})
    };
    assert_has(server.refusal(answer("maybe")), &["no such option", "yes"]);
    assert_eq!(server.view(answer("yes"))["permissionResponse"]["callIndex"], 0);
    assert_eq!(server.wait_for(run_id)["outcome"]["result"], "yes");
}

#[test]
fn a_script_that_fails_its_rehearsal_starts_no_run_and_no_prompt() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let script = format!("{META}await agent('a');\nreturn missing");
    let reply = server.workflow(json!({"action": "run", "script": script}));
    let view = &reply["structuredContent"];
    assert_eq!(
        json!([reply["isError"], view["status"], view["runId"], view["validation"]["ok"]]),
        json!([true, "rejected", null, false])
    );
    assert_has(text(&reply), &["no run was started", "<script>:3:", "missing"]);
    assert_eq!(server.view(json!({"action": "list"}))["runs"], json!([]));
    assert!(world.prompts().is_empty());
}

#[test]
fn a_rehearsal_rejects_only_what_real_answers_could_not_mend() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let mut reply = |body: &str| {
        let script = format!("{META}{body}");
        server.workflow(json!({"action": "run", "script": script}))["structuredContent"].take()
    };
    for body in [
        "await agent('a', { shema: {} })",
        "await agent(' ')",
        "await agent(undefined)",
        "await agent('a', { schema: { type: 'text' } })",
        "await agent('a', { hostTools: ['absent'] })",
        "await agent('a'); await checkpoint('Go?', { kind: 'maybe' }).catch(() => {})",
        "await agent('a'); await tool('workspace.absent', {})",
        "await parallel([async () => (await agent('a')) + missing])",
    ] {
        assert_eq!(reply(body)["status"], "rejected", "{body}");
    }
    for rest in [
        "await agent(real ? 'b' : '')",
        "await agent(real ? 'b' : undefined)",
        "await checkpoint('Which?', { kind: 'select', choices: real ? ['x'] : [], default: false })",
        "if (!real) null.x",
        "if (!real) throw new Error('no ReferenceError: only its name')",
    ] {
        let view = reply(&format!("const real = (await agent('a')) === 'ok'; {rest}"));
        assert_eq!(view["status"], "completed", "{rest}");
        assert!(!view["warnings"].to_string().contains("on mock answers"), "{view}");
    }
}

#[test]
fn a_run_in_the_background_is_warned_of_what_its_rehearsal_met() {
    let world = World::new();
    let script = format!("{META}if ((await agent(`Fix ${{args?.file}}`)) !== 'ok') null.x");
    let request = json!({"action": "run", "script": script, "background": true});
    let warnings = McpClient::connect(&world).view(request)["warnings"].take();
    assert_has(&warnings[0], &["contains undefined"]);
    assert_has(&warnings[1], &["on mock answers, the script failed: TypeError"]);
}

#[test]
fn an_answer_that_the_owner_has_not_taken_is_reported_as_pending() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let parked = server.run("return agent('@permission')");
    // The owner never sees the answer, as if its process were suspended.
    world.sql("CREATE TRIGGER unseen AFTER INSERT ON controls BEGIN DELETE FROM controls; END");
    let reply = server.view(json!({
        "action": "permissions-response",
        "runId": parked["runId"],
        "permissionId": parked["pendingPermissions"][0]["permissionId"],
        "response": {"outcome": {"outcome": "selected", "optionId": "yes"}},
    }));
    assert_has(&reply["note"], &["not yet acted"]);
    assert_eq!(
        (&reply["control"]["state"], reply.get("permissionResponse")),
        (&json!("pending"), None)
    );
}

#[test]
fn an_answer_that_comes_too_late_for_its_run_is_not_reported_as_given() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    server.run("return agent('@permission')");
    let terminal = crate::support::Terminal::start(&world, "return checkpoint('Go?')");
    terminal.expect(&["Go?"]);
    world.wait_for_calls("running", 1);
    // Each run is stopped just as its answer is sent.
    world.sql(
        r#"CREATE TRIGGER late AFTER INSERT ON controls
           BEGIN UPDATE controls SET control = '"stop"'; END"#,
    );
    let runs = world.cli(&["runs", "--json"]).json();
    for (index, answer) in [(0, &["--checkpoint", "0", "true"][..]), (1, &["allow"])] {
        let ran =
            world.cli(&[&["answer", runs[index]["runId"].as_str().unwrap()], answer].concat());
        assert_has(ran.usage_error(), &["ended before your answer reached it"]);
    }
}

#[test]
fn pausing_a_run_that_waits_for_a_quota_says_that_it_will_not_resume() {
    let world = crate::pauses::claude();
    let wall = crate::pauses::quota_wall("@turn 1", 4_102_444_800);
    let run = world.start(&format!("await agent(`{wall}`)"), &["--auto-resume"]);
    world.wait_for_prompts(1);
    wait_until("it waits", || world.status()["outcome"]["resumesAt"].is_string());
    let pause = json!({"action": "pause", "runId": world.latest_run()});
    assert_has(&McpClient::connect(&world).view(pause)["note"], &["will not resume by itself"]);
    run.finish().paused("usage_limit");
}
