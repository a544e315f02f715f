//! What a host gets back for a line, an action or a run that the server cannot take.

use serde_json::{Value, json};

use crate::support::{DaemonWorld, META, McpClient, World, assert_has};

/// Runs `check` on the in-process server and on the shim, since each has its own line reader.
fn through_both_doors(check: impl Fn(&mut McpClient)) {
    let world = DaemonWorld::new();
    world.write("../home/.agentprism/config.toml", "[limits]\nmessage_bytes = 65536");
    for mut client in [McpClient::connect(&world), world.shim()] {
        check(&mut client);
        assert_eq!(client.run("return 1")["result"], 1);
    }
}

#[test]
fn a_malformed_line_gets_an_error_and_the_connection_lives_on() {
    through_both_doors(|client| {
        for (line, id, code, problem) in [
            ("this is not JSON", Value::Null, -32700, "not JSON"),
            (
                r#"{"jsonrpc":"2.0","id":"cut","method":"tools/call","params":{"#,
                json!("cut"),
                -32700,
                "not JSON",
            ),
            (
                r#"{"jsonrpc":"2.0","id":70,"method":"resources/read","params":{}}"#,
                json!(70),
                -32602,
                "`uri`",
            ),
            ("[]", Value::Null, -32600, "one JSON object"),
            (r#"{"id":71}"#, json!(71), -32600, "`method`"),
            (r#"{"jsonrpc":"2.0","id":72,"method":"dance"}"#, json!(72), -32601, "dance"),
            (
                r#"{"jsonrpc":"2.0","id":73,"method":"tools/call","params":{"name":5}}"#,
                json!(73),
                -32602,
                "`name`",
            ),
            (
                r#"{"jsonrpc":"2.0","id":74,"method":"tools/call","params":{"name":"x"}}"#,
                json!(74),
                -32602,
                "workflow",
            ),
        ] {
            client.write_line("");
            client.write_line(line);
            let reply = client.next_message();
            assert_eq!(
                (reply.get("id"), &reply["error"]["code"]),
                (Some(&id), &json!(code)),
                "{line}"
            );
            assert_has(&reply["error"]["message"], &[problem]);
        }
    });
}

#[test]
fn an_oversize_message_names_the_limit_and_the_connection_lives_on() {
    through_both_doors(|client| {
        let body = |bytes| format!("return '{}'.length", "x".repeat(bytes));
        let request = client.begin_run(&body(1 << 20));
        assert_has(
            &client.response(request)["error"]["message"],
            &["limits.message_bytes", "scriptPath"],
        );

        let params = json!({"name": "workflow", "arguments": {"id": 5, "script": body(70_000)}});
        client.write_line(&format!(
            r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":99}}"#
        ));
        assert_eq!(client.response(99)["error"]["code"], -32600);
        assert_eq!(client.run(&body(60_000))["result"], 60_000);
    });
}

#[test]
fn an_older_action_or_field_names_its_replacement() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    for (action, replacement) in [("inspect", "`status`"), ("await", "`waitMs`")] {
        assert_has(
            server.refusal(json!({"action": action, "runId": "a-b"})),
            &[action, replacement],
        );
    }
    for (field, replacement) in [
        ("resumeFromRunId", "`resume`"),
        ("resumePolicy", "`reuse`"),
        ("agentTimeoutMs", "`timeoutMs`"),
        ("agentIdleTimeoutMs", "`stallMs`"),
        ("tokenBudget", "`maxTokens`"),
    ] {
        assert_has(
            server.refusal(json!({"action": "run", "script": META, field: 1})),
            &[field, replacement],
        );
    }
}

#[test]
fn an_unknown_run_lists_the_recent_ones() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let ids = ["return 1", "throw 1"].map(|body| server.run(body)["runId"].take());
    for action in ["status", "result", "resume", "pause", "stop"] {
        assert_has(
            server.refusal(json!({"action": action, "runId": "no-such"})),
            &["no-such", ids[0].as_str().unwrap(), ids[1].as_str().unwrap()],
        );
    }
}
