//! `agentprism run` as a shell sees it.

use std::fs::File;

use serde_json::json;

use crate::support::{META, Ran, Terminal, World, assert_has, repository_file};

fn plain(world: &World, body: &str) -> Ran {
    world.write("plain.js", format!("{META}{body}"));
    world.cli(&["run", "plain.js"])
}

#[test]
fn the_result_goes_to_stdout_and_progress_to_stderr() {
    let world = World::new();
    let body = "phase('Look'); log('hello'); await agent('@fail -32603', { label: 'bad' }); return [await agent('a', { label: 'good' })]";
    let ran = plain(&world, body);
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(5), "[\n  \"ok\"\n]\n"));
    let lines = [
        "== Look",
        "hello",
        "start  good [test]",
        "done   good",
        "failed bad",
        "1 call failed: bad",
        "2 agent calls, 15 tokens, $0.01",
    ];
    assert_has(&ran.stderr, &lines);
    assert_eq!(plain(&world, "return 'just \"text\"'").stdout, "just \"text\"\n");
    assert_eq!(plain(&world, "").stdout, "");
}

#[test]
fn the_script_may_come_from_stdin_and_the_args_from_a_file() {
    let world = World::new();
    let script = File::open(world.write("piped.js", format!("{META}return [args, cwd]"))).unwrap();
    world.write("sub/args.json", "\u{feff}{\r\n  \"a\": \"é\"\r\n}\r\n");
    let mut command =
        world.command(&["run", "-", "--json", "--args-file", "sub/args.json", "--cwd", "sub"]);
    let ran = Ran::from(command.stdin(script).output().unwrap());
    assert_eq!(ran.result(), json!([{"a": "é"}, world.project().join("sub")]));
}

#[test]
fn bad_usage_exits_3_and_names_the_cause() {
    let world = World::new();
    assert_has(world.cli(&[]).usage_error(), &["Usage"]);
    assert_has(world.cli(&["run", "missing.js"]).usage_error(), &["there is no file missing.js"]);
    assert_has(world.run_with("", &["--concurrency", "0"]).usage_error(), &["--concurrency"]);
    assert_has(
        world.run_with("", &["--args", "{a: 1}"]).usage_error(),
        &["--args is not JSON", "column 2"],
    );
    assert_has(world.run_with("", &["--cwd", "nowhere"]).usage_error(), &["nowhere"]);
    assert_eq!(world.cli(&["--help"]).code, Some(0));
}

#[test]
fn mock_starts_no_agent_and_says_that_it_is_mock() {
    let world = World::new();
    let body = "return [await agent('a', { label: 'x', model: 'codex/any', mode: 'any' }), await agent('b', { schema: { enum: [7] } })]";
    let ran = world.run_with(body, &["--mock"]);
    assert_eq!(ran.result(), json!(["[dry-run] mock output for x", 7]));
    assert_eq!(
        (&ran.json()["mock"], &ran.json()["tokenUsage"]["total"]),
        (&json!(true), &json!(2000))
    );
    assert_has(&ran.stderr, &["mock answers"]);
    assert_eq!(world.agent_log().len(), 0);
}

#[test]
fn the_code_review_example_runs_with_mock() {
    let example = repository_file("examples/code-review.workflow.js");
    let outcome = World::new()
        .with_read_only_default()
        .cli(&["run", example.to_str().unwrap(), "--mock", "--json"])
        .completed();
    assert_eq!(outcome["phases"], json!(["Survey", "Review", "Verify"]));
    assert_eq!(outcome["result"]["confirmed"][0]["evidence"], "mock-evidence");
    assert_eq!((&outcome["agentCount"], &outcome["warnings"]), (&json!(3), &json!([])));
}

#[test]
fn a_terminal_gets_a_live_panel() {
    let world = World::new();
    let body = r"phase('Look'); await agent('a'); await agent('@tool Read main.rs\n@wait go', { label: 'slow' })";
    let terminal = Terminal::start(&world, body);
    terminal.expect(&["slow", "tool Read main.rs", "Look · 1/2 calls · 15 tokens, $0.01"]);
    world.write("go", "");
    terminal.finish().completed();
}

#[test]
fn a_permission_is_asked_on_the_terminal_and_what_was_typed_ahead_is_no_answer() {
    let world = World::new();
    let mut terminal = Terminal::start(&world, r"return agent('@wait go\n@permission')");
    terminal.type_line("yes");
    terminal.expect(&["yes"]);
    world.write("go", "");
    terminal.expect(&[
        "asks for permission: Delete the build folder",
        "\"path\": \"build\"",
        "Allow? [y/N]",
    ]);
    terminal.type_line("n");
    assert_eq!(terminal.finish().result(), "no");
}

#[test]
fn a_run_says_once_that_nobody_can_be_asked_if_an_agent_may_ask() {
    let world = World::new();
    let notices =
        |body, flags: &[&str]| world.run_with(body, flags).stderr.matches("no terminal").count();
    let body = "await agent('a'); await agent('b')";
    assert_eq!(notices(body, &[]), 1);
    assert_eq!(notices("return 1", &[]), 0);
    assert_eq!(notices(body, &["--mock"]), 0);

    let body = "await checkpoint('Go?', { label: 'go' }); await agent('a')";
    world.run_with(body, &["--permissions", "deny"]).paused("checkpoint_required");
    assert!(!world.resume(&["--answer", "go=true"]).stderr.contains("no terminal"));
}

#[test]
fn a_diff_or_a_commit_of_a_worktree_has_no_line_of_progress() {
    let world = World::new();
    let body =
        "const tree = await worktree({ label: 'a' }); await tree.diff(); await merge([tree]);
        await tool('workspace.glob', { pattern: '*' }, { label: 'diff mine' })";
    let said = world.run_with(body, &["--mock"]).stderr;
    assert_has(&said, &["done   worktree a", "done   merge a", "done   diff mine"]);
    assert!(!said.contains("diff a") && !said.contains("commit a"), "{said}");
}

#[test]
fn a_likely_guess_at_a_command_or_a_flag_leads_to_the_real_one() {
    let world = World::new();
    for (words, wanted) in [
        (&["list"][..], &["agentprism workflows", "agentprism runs"][..]),
        (&["new", "--ts"], &["agentprism new NAME.ts"]),
        (&["new", "mine", "--typescript"], &["agentprism new NAME.ts"]),
    ] {
        let ran = world.cli(words);
        assert_has(ran.usage_error(), wanted);
        assert_eq!(ran.stderr.matches("tip:").count(), 1, "{}", ran.stderr);
    }
}

#[test]
fn the_last_lines_give_the_results_status_and_the_script_to_run_again() {
    let world = World::new();
    let body = "await parallel([() => missing()]); return { status: 'needs\\nattention' }";
    world.write("my job.js", format!("{}{body}", crate::support::META));
    let said = world.cli(&["run", "my job.js"]).stderr;
    assert_has(said, &["its result says: needs attention", "agentprism run 'my job.js' --reuse "]);
}
