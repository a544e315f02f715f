//! What `show` says that an agent did.

use serde_json::{Value, json};

use crate::support::{Terminal, Ui, World, assert_has, gauges, wait_until};

fn update(update: Value) -> String {
    format!("@update {update}\n")
}

fn tool(id: &str, mut fields: Value) -> String {
    let kind = if fields["title"].is_string() { "tool_call" } else { "tool_call_update" };
    (fields["sessionUpdate"], fields["toolCallId"]) = (json!(kind), json!(id));
    update(fields)
}

fn call(prompt: &str) -> String {
    format!("return agent({}, {{ label: 'fix' }})", json!(prompt))
}

fn shown(world: &World) -> Value {
    world.cli(&["show", "last", "0", "--json"]).json()
}

fn types(report: &Value) -> Vec<&str> {
    report["transcript"].as_array().unwrap().iter().map(|it| it["type"].as_str().unwrap()).collect()
}

#[test]
fn show_gives_the_prompt_each_step_the_files_the_session_and_the_cost() {
    let world = World::new();
    let path = world.project().join("a.txt");
    let edit =
        json!([{"type": "diff", "path": path, "oldText": "one\ntwo\n", "newText": "one\n2\n"}]);
    let prompt = [
        update(
            json!({"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": "Hm."}}),
        ),
        tool("a", json!({"title": "Terminal", "kind": "execute", "rawInput": {}})),
        tool("a", json!({"rawInput": {"command": ["sh", "-c", "make test"]}})),
        tool("a", json!({"status": "failed", "rawOutput": "\u{1b}[31m1 test failed\u{1b}[0m"})),
        tool("b", json!({"title": "Edit a.txt", "kind": "edit", "content": edit})),
        tool("b", json!({"status": "completed"})),
        tool(
            "c",
            json!({"title": "Edit b.txt", "kind": "edit", "status": "failed", "locations": [{"path": "b.txt"}]}),
        ),
        tool("d", json!({"title": "Never ends"})),
        "@echo Mended.".to_owned(),
    ];
    world.run(&call(&prompt.concat())).completed();

    let text = world.cli(&["show", "last", "fix"]).stdout;
    assert_has(
        &text,
        &[
            ": fix\n\nprompt:\n  @update",
            "thought:\n  Hm.\n\n$ sh -c 'make test'\n  1 test failed\nFAILED\n",
            "  -two\n  +2\ncompleted\n",
            "tool: Never ends\nno end is on record\n\nagent:\n  Mended.\n\nresult:\n  Mended.\n",
            "state: done\nmodel: test\nused: test/small: 15 tokens, $0.01\nsession: ",
            "files changed:\n  modified a.txt (+1 -1)\nnote:",
        ],
    );
    let report = shown(&world);
    assert_eq!(types(&report), ["thought", "tool", "tool", "tool", "tool", "message"]);
    assert_eq!(
        (&report["usage"]["cost"], &report["files"][0]["path"]),
        (&json!(0.01), &json!("a.txt"))
    );
}

#[test]
fn a_command_that_fails_is_failed_wherever_its_agent_puts_the_exit_code() {
    let text = |text: &str| json!([{"type": "content", "content": {"type": "text", "text": text}}]);
    let piece = |data: &str| json!({"_meta": {"terminal_output_delta": {"data": data}}});
    let endings = [
        vec![
            piece("one\n"),
            piece("two"),
            json!({"status": "completed", "_meta": {"terminal_exit": {"exit_code": 3}}}),
        ],
        vec![
            json!({"status": "completed", "content": text("one\ntwo"), "rawOutput": {"metadata": {"exit": 3}}}),
        ],
        vec![
            json!({"status": "completed", "content": text("```console\none\ntwo\n```"), "rawOutput": {"contents": [{"exitCode": 3}]}}),
        ],
    ];
    for ending in endings {
        let world = World::new();
        let start = tool(
            "a",
            json!({"title": "Test", "kind": "execute", "rawInput": {"command": "make"}, "content": text("Runs the tests")}),
        );
        world
            .run(&call(&(start + &ending.into_iter().map(|it| tool("a", it)).collect::<String>())))
            .completed();
        assert_has(
            world.cli(&["show", "last", "0"]).stdout,
            &["\n$ make\n  one\n  two\nFAILED with exit code 3\n"],
        );
    }
}

#[test]
fn all_of_many_tool_calls_can_be_read_in_pages() {
    let world = World::new();
    let step = r#"{"sessionUpdate":"tool_call","toolCallId":"t$N","title":"step $N","status":"completed","rawOutput":"$TEXT"}"#;
    let id = world.run(&call(&format!("@pour 252 4000 {step}"))).completed()["runId"].take();
    let (ui, mut titles, mut pages, mut from) = (Ui::start(&world), Vec::new(), 0, json!(0));
    while !from.is_null() {
        let mut page = ui
            .ask("view", json!({"of": "transcript", "runId": id, "callIndex": 0, "from": from}))
            .unwrap();
        titles.extend(
            page["entries"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|it| it["title"].as_str().map(str::to_owned)),
        );
        (from, pages) = (page["next"].take(), pages + 1);
    }
    assert_eq!(titles, Vec::from_iter((0..252).map(|n| format!("step {n}"))));
    assert!(pages > 1);
}

#[test]
fn follow_prints_each_part_once_as_it_comes_and_ends_with_the_call() {
    let world = World::new();
    let run = world.start(&call("@echo first\n@wait go\n@echo , second"), &[]);
    world.wait_for_calls("running", 1);
    let followed = Terminal::shell(&world, &["show", "last", "0", "--follow"]);
    let lines = world.spawn(&["show", "last", "0", "--follow", "--json"]);
    followed.expect(&["agent:\r\n  first"]);
    world.write("go", "");
    followed.expect(&["agent:\r\n  first, second\r\n\r\nresult:", "state: done"]);
    assert_eq!(followed.finish().code, Some(0));
    run.finish().completed();
    let lines: Vec<Value> = lines.finish().stdout.lines().map(|it| it.parse().unwrap()).collect();
    let [.., message, call] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!((&message["text"], &call["state"]), (&json!("first, second"), &json!("done")));
}

#[test]
fn a_resume_adds_to_the_transcript_and_a_new_attempt_keeps_that_of_a_reused_call() {
    let world = World::new().with_agent_state();
    let body = "await agent('@turn 1 @echo before\\n@turn 1 @tool Waits\\n@turn 1 @wait never\\n@echo after');
                return agent('@once failed @silent', { label: 'flaky' })";
    let run = world.start(body, &[]);
    world.wait_for_prompts(1);
    wait_until("it is on record", || types(&shown(&world)).len() == 2);
    world.on_latest("stop", &[]);
    run.finish();
    world.resume(&[]).with_failures();
    let first = shown(&world);
    assert_eq!(types(&first), ["message", "tool", "note", "message"]);

    world.resume(&["--retry-failed"]).completed();
    let reused = shown(&world);
    assert_eq!(
        (&reused["transcript"], &reused["session"]),
        (&first["transcript"], &first["session"])
    );
    assert_eq!(reused["original"]["usageByModel"], first["usageByModel"]);
    assert_has(
        world.cli(&["show", "last", "flaky", "--attempt", "1"]).stdout,
        &["error: AGENT_EMPTY_OUTPUT"],
    );
}

#[test]
fn secrets_are_hidden_even_in_pieces_and_no_text_can_act_on_a_terminal() {
    let world = World::new().env("ACME_API_KEY", "acme-0123456789abcdef");
    let piece = |data: &str| tool("a", json!({"_meta": {"terminal_output_delta": {"data": data}}}));
    let token = format!("ghp_{}", "Z".repeat(36));
    let prompt = [
        tool("a", json!({"title": "env\u{1b}]0;title\u{7}", "kind": "execute"})),
        piece("key=acme-0123"),
        "@sleep 1500\n".to_owned(),
        piece("456789abcdef\n\u{1b}]0;title\u{7}\r\ncompleted\n"),
        tool(
            "a",
            json!({"status": "failed", "content": [{"type": "diff", "path": "a", "newText": token}]}),
        ),
    ];
    let run = world.start(&call(&prompt.concat()), &[]);
    world.wait_for_calls("running", 1);
    let followed = world.cli(&["show", "last", "0", "--follow", "--json"]).stdout;
    run.finish().completed();
    let steps =
        followed.lines().filter(|line| line.contains(r#""type":"tool""#)).collect::<String>();
    assert!(!steps.contains("0123") && !steps.contains("ZZZ"), "{steps}");
    let text = world.cli(&["show", "last", "0"]).stdout;
    assert_has(&text, &["  +[REDACTED]\n  key=[REDACTED]\n", "\n  completed\nFAILED"]);
    assert!(!text.contains(['\u{1b}', '\u{7}', '\r']), "{text:?}");
}

#[test]
fn text_that_ends_as_a_secret_begins_is_kept_whole() {
    let world = World::new().env("ACME_API_KEY", "acme-0123456789abcdef");
    let content = json!({"type": "text", "text": "Think of acme"});
    let prompt = [
        update(json!({"sessionUpdate": "agent_thought_chunk", "content": content})),
        "@echo I will ask acme\n@tool Ask\n@tool-done\n@echo So says acme".to_owned(),
    ];
    world.run(&call(&prompt.concat())).completed();
    let report = shown(&world);
    assert_eq!(types(&report), ["thought", "message", "tool", "message"]);
    assert_eq!(
        [0, 1, 3].map(|index| report["transcript"][index]["text"].as_str().unwrap()),
        ["Think of acme", "I will ask acme", "So says acme"]
    );
}

#[test]
fn most_of_a_secret_stays_hidden_if_its_turn_is_cut_short() {
    let world = World::new().env("ACME_API_KEY", "acme-0123456789abcdef");
    let run = world.start(&call("@echo It is acme-0123456789abcd\n@sleep 60000"), &[]);
    world.wait_for_prompts(1);
    wait_until("the message is on record", || !types(&shown(&world)).is_empty());
    world.cancel_call("0");
    run.finish();
    let steps = shown(&world)["transcript"].to_string();
    assert!(steps.contains("It is [REDACTED]"), "{steps}");
}

#[test]
fn the_start_of_a_token_is_held_back_until_it_is_known_to_be_none() {
    let world = World::new();
    let start = format!("ghp_{}", "Z".repeat(30));
    let prompt = [
        tool("a", json!({"title": "env", "_meta": {"terminal_output_delta": {"data": start}}})),
        format!("@echo see {start}\n@wait go\n@echo ZZZZZZ and npm_config"),
    ];
    let run = world.start(&call(&prompt.concat()), &[]);
    world.wait_for_prompts(1);
    wait_until("both are on record", || types(&shown(&world)).len() == 2);
    let steps = shown(&world)["transcript"].to_string();
    assert!(!steps.contains("ZZ"), "{steps}");
    world.write("go", "");
    run.finish().completed();
    assert_eq!(shown(&world)["transcript"][1]["text"], "see [REDACTED] and npm_config");
}

#[test]
fn with_transcripts_off_none_is_stored_and_a_small_bound_is_refused() {
    let world = World::new().with_config("limits.transcript_bytes = 0");
    world.run(&call(&tool("a", json!({"title": "Read", "rawOutput": "private"})))).completed();
    let report = shown(&world);
    assert_eq!(
        (&report["isAbridged"], &report["transcript"][0]["title"]),
        (&json!(true), &json!("Read"))
    );
    assert_eq!(stored(&world), (0, 0));
    let world = world.with_config("limits.transcript_bytes = 100");
    assert_has(world.cli(&["runs"]).usage_error(), &["transcript_bytes", "0 for no transcripts"]);
}

/// The total size of all transcripts in bytes, before and after compression.
fn stored(world: &World) -> (usize, usize) {
    let sql = "SELECT coalesce(sum(size), 0), coalesce(sum(length(body)), 0) FROM transcripts";
    let db = rusqlite::Connection::open(world.database()).unwrap();
    db.query_one(sql, [], |row| row.try_into()).unwrap()
}

/// Returns the transcript, and how far the peak of memory rose while the agent printed.
fn pour(count: usize, update: &str) -> (Value, usize) {
    let world = World::new();
    let prompt = format!(
        "@echo start\n@wait go\n@pour {count} 60000 {update}\n@tool end\n@echo end\n@write poured\n@wait stop"
    );
    let run = world.start(&call(&prompt), &[]);
    world.wait_for_calls("running", 1);
    let peak = || gauges::field(run.pid(), "status", "VmHWM:") << 10;
    let before = peak();
    world.write("go", "");
    wait_until("all is on record", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        world.project().join("poured").exists()
            && shown(&world)["transcript"].as_array().unwrap().last().unwrap()["text"] == "end"
    });
    let growth = peak() - before;
    world.write("stop", "");
    run.finish().completed();
    let (size, packed) = stored(&world);
    assert!(size <= 4 << 20 && packed < size, "{size} {packed}");
    assert!(world.database().metadata().unwrap().len() < 16 << 20);
    (shown(&world), growth)
}

const MANY_TOOLS: &str = r#"{"sessionUpdate":"tool_call","toolCallId":"t$N","title":"step $N","status":"completed","rawOutput":"$TEXT"}"#;
const ONE_COMMAND: &str = r#"{"sessionUpdate":"tool_call_update","toolCallId":"a","_meta":{"terminal_output_delta":{"data":"<$N> $TEXT"}}}"#;

#[test]
fn a_long_transcript_keeps_both_ends_and_counts_the_rest() {
    let (report, _) = pour(200, MANY_TOOLS);
    let entries = report["transcript"].as_array().unwrap();
    let gaps: Vec<_> = entries.iter().filter(|entry| entry["type"] == "omitted").collect();
    let [gap] = gaps[..] else { panic!("{gaps:?}") };
    assert_eq!(
        (&entries[1]["title"], &entries[entries.len() - 3]["title"]),
        (&json!("step 0"), &json!("step 199"))
    );
    assert_eq!(entries.len() - 1 + gap["count"].as_u64().unwrap() as usize, 203);
}

#[test]
#[ignore = "load"]
fn an_agent_that_prints_500_mb_stays_within_the_bounds() {
    for update in [MANY_TOOLS, ONE_COMMAND] {
        let (report, growth) = pour(8400, update);
        println!("the peak of memory rose by {} MB", growth / 1_000_000);
        assert!(growth < 48 << 20, "{growth}");
        assert!(report.to_string().contains(if update == ONE_COMMAND {
            "bytes are left out"
        } else {
            "step 8399"
        }));
    }
}
