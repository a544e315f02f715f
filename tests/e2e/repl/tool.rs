//! The `repl` tool's arguments, its replies and its guide.

use serde_json::json;

use crate::support::{McpClient, World, assert_has};

#[test]
fn wrong_arguments_are_named_and_run_nothing() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let code = "globalThis.ran = true";
    for (arguments, part) in [
        (json!({}), "`action`"),
        (json!({"action": "run"}), "`eval` or `interrupt`"),
        (json!({"action": "reset"}), "reset()"),
        (json!({"action": "eval"}), "needs `code`"),
        (json!({"action": "eval", "code": 1}), "`code`"),
        (json!({"action": "eval", "code": code, "script": ""}), "`script`"),
        (json!({"action": "eval", "code": code, "id": "c1"}), "no `id`"),
        (json!({"action": "eval", "code": code, "timeoutMs": 120_001}), "at most 120000"),
        (json!({"action": "eval", "code": code, "timeoutMs": -1}), "`timeoutMs`"),
        (json!({"action": "interrupt", "code": code}), "`code`"),
        (json!({"action": "eval", "code": code, "projectDir": "here"}), "absolute"),
        (json!({"action": "eval", "code": code, "projectDir": world.path("missing")}), "missing"),
        (json!({"action": "eval", "code": format!("{code}{}", ";".repeat(1 << 20))}), "1 MiB"),
    ] {
        let id = server.begin_repl(arguments);
        let result = server.response(id)["result"].take();
        assert_eq!(result["isError"], true, "{result}");
        assert_has(result["structuredContent"]["error"].as_str().unwrap(), &[part]);
    }
    assert_eq!(server.value("typeof ran"), "undefined");
}

#[test]
fn the_text_of_a_reply_repeats_its_fields() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    for (code, text) in [
        ("console.log('a'); 1", "a\nresult: 1"),
        ("throw 'x'", "Uncaught x"),
        (
            "await Promise.all([checkpoint('p'), checkpoint('q')])",
            "checkpoint c1: p\ncheckpoint c2: q\nrunning: c1, c2",
        ),
    ] {
        let id = server.begin_eval(code);
        let result = server.response(id)["result"].take();
        assert_eq!(
            (&result["content"][0]["text"], result["isError"] == true),
            (&json!(text), false)
        );
    }
}

#[test]
fn the_output_of_a_cancelled_request_is_in_the_next_reply() {
    let world = World::new();
    let mut server = McpClient::connect(&world);
    let id = server.begin_eval("const said = await agent('@wait go'); console.log('woke'); said");
    world.wait_for_prompts(1);
    server.notify("notifications/cancelled", json!({"requestId": id}));
    server.value("await sleep(100)");
    world.write("go", "");
    assert_eq!(server.eval(""), json!({"output": "woke", "result": "ok"}));
}

#[test]
fn the_examples_of_the_guide_run() {
    let world = World::new();
    world.sh("git init -q; git commit -q --allow-empty -m first");
    let mut server = McpClient::connect(&world);
    let read = server.request(
        "resources/read",
        json!({"uri": "skill://agentprism-repl-orchestration/SKILL.md"}),
    );
    let guide = read["result"]["contents"][0]["text"].as_str().unwrap().to_owned();
    assert_eq!(world.cli(&["skill", "--repl"]).stdout, guide);

    let cells = guide.split("```js\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let answer = "\\n@echo {\\\"files\\\": [\\\"a\\\", \\\"b\\\"]}";
    let results: Vec<_> =
        cells.map(|cell| server.value(&cell.replace("read the clock.", answer))).collect();
    assert_eq!(results[..3], ["['c1', 'c2']", "2", "ok"]);
    let branch = world.sh("git branch --list '*-merge' --format='%(refname:short)'");
    assert_eq!(results[3..], [format!("['{branch}', []]")]);
}
