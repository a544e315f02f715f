//! Agents that garble or flood their stdout, answers that are nearly JSON, and schemas that no
//! answer can match.

use serde_json::{Value, json};

use crate::support::{META, McpClient, SCRIPT, World, assert_has};

/// The outcome of one call with these directives. A call that hangs fails with `AGENT_TIMEOUT`.
fn call(directives: &[&str]) -> Value {
    let prompt = json!(directives.join("\n"));
    World::new().run(&format!("return agent({prompt}, {{ timeoutMs: 30_000 }})")).json()
}

#[track_caller]
fn assert_fails(outcome: &Value, reason: &str) {
    let failed = &outcome["failedCalls"][0];
    assert_eq!(
        (&outcome["result"], &failed["code"]),
        (&Value::Null, &json!("AGENT_EXECUTION_ERROR")),
        "{outcome}"
    );
    assert_has(&failed["reason"], &[reason]);
}

fn chunk(text: &str) -> String {
    let update =
        json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}});
    let params = json!({"sessionId": "$SESSION", "update": update});
    json!({"jsonrpc": "2.0", "method": "session/update", "params": params}).to_string()
}

#[test]
fn stray_bytes_around_a_message_lose_no_part_of_the_answer() {
    let behind = format!("@raw {}50% done", chunk(" ever "));
    let outcome = call(&["@echo Do", "@glue .", "@echo  NOT", &behind, "@echo merge"]);
    assert_eq!(outcome["result"], "Do NOT ever merge");
}

#[test]
fn stray_bytes_before_the_response_do_not_hang_the_call() {
    assert_eq!(call(&["@echo done", "@glue-end Saving: "])["result"], "done");
}

#[test]
fn a_message_that_cannot_be_recovered_fails_its_call() {
    let whole = chunk("NOT");
    let (head, tail) = whole.split_at(30);
    for damage in [format!("@raw {head}a log line\n@raw {tail}"), format!("@raw sent: {whole}")] {
        assert_fails(&call(&["@echo Do", &damage, "@echo merge"]), "other output mixed into it");
    }
}

#[test]
fn log_lines_are_harmless_and_get_no_reply() {
    let world = World::new();
    let logs = r#"@raw { level: info }\n@raw {"level": "info"}\n@raw [1/3] Loading"#;
    assert_eq!(
        world.run(&format!(r"return agent('{logs}\n@ask x\n@echo whole')")).result(),
        "whole"
    );
    let replies = world.agent_log().into_iter().filter(|message| message["method"].is_null());
    assert_eq!(replies.count(), 1);
}

#[test]
fn an_agent_that_floods_its_stdout_with_logs_fails_its_call() {
    assert_fails(&call(&["@flood 150000 { level: info }"]), "flooded its stdout");
}

#[test]
fn an_agent_that_sends_requests_and_reads_no_replies_fails_its_call() {
    let flood = r#"@flood 20000 {"jsonrpc": "2.0", "id": $N, "method": "unknown"}"#;
    assert_fails(&call(&[flood]), "too many requests");
}

#[test]
fn an_agent_may_send_any_number_of_requests_if_it_reads_the_replies() {
    assert_eq!(call(&["@ask unknown"; 1500])["result"], "ok");
}

#[test]
fn the_repair_and_the_error_name_a_syntax_fault_and_its_place() {
    let world = World::new();
    let ran = world.run(
        r#"await agent(String.raw`@echo {"plan": "grep 'a\|b'"}`, { schema: { type: "object" } })"#,
    );
    let expected = ["invalid escape at line 1, column 19", r"grep 'a\|b'"];
    assert_has(ran.failure("SCHEMA_NONCOMPLIANCE"), &expected);
    assert_has(&world.prompts()[1], &expected);
}

#[test]
fn a_schema_that_nothing_can_match_is_refused_before_any_prompt() {
    let world = World::new();
    let body = "await agent('a', { schema: { type: 'object', required: ['n'], additionalProperties: false } })";
    let expected = ["no answer can match it", r#"the key "n" is required, and is not allowed"#];
    for flags in [&[][..], &["--mock"]] {
        assert_has(world.run_with(body, flags).failure("SCRIPT_VALIDATION_ERROR"), &expected);
    }
    let validated = world.cli(&["validate", SCRIPT, "--no-probe"]);
    assert_eq!(validated.code, Some(2));
    assert_has(validated.stdout, &expected);
    assert_eq!(world.agent_log().len(), 0);
}

#[test]
fn a_schema_that_only_mock_answers_make_unmatchable_does_not_reject_a_script() {
    let world = World::new();
    let body = r#"const names = (await agent("@echo a.rs")).split(" ").filter((name) => name.endsWith(".rs"));
        return agent('@echo "a.rs"', { schema: { enum: names } })"#;
    let reply = McpClient::connect(&world)
        .workflow(json!({"action": "run", "script": format!("{META}{body}")}));
    assert_eq!(reply["structuredContent"]["result"], "a.rs", "{reply}");
}
