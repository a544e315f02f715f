//! `tool()`, `hostTools`, and the built-in `workspace` tools.

use std::fs;

use git2::{Repository, Signature};
use serde_json::{Value, json};

use crate::support::{SCRIPT, World, assert_has, attempts, is_alive, wait_until};

const COMMANDS: &str = "commands = ['sh -c *']";

fn shell(line: &str) -> String {
    format!("tool('workspace.run', {})", json!({"command": ["sh", "-c", line]}))
}

fn commit(world: &World, repository: &Repository, files: &[&str]) -> git2::Oid {
    let mut index = repository.index().unwrap();
    for file in files {
        world.write(file, "committed");
        index.add_path(file.as_ref()).unwrap();
    }
    index.write().unwrap();
    let (tree, who) = (
        repository.find_tree(index.write_tree().unwrap()).unwrap(),
        Signature::now("t", "t@example.com").unwrap(),
    );
    let parent = repository.head().and_then(|head| head.peel_to_commit()).ok();
    repository.commit(Some("HEAD"), &who, &who, "files", &tree, &Vec::from_iter(&parent)).unwrap()
}

#[test]
fn the_workspace_reads_and_finds_files_at_no_cost() {
    let world = World::new();
    for file in ["src/a.rs", "src/deep/b ø.rs", "src/c.js", "target/d.rs", ".hidden/e.rs"] {
        world.write(file, "\u{feff}one\r\n");
    }
    world.write(".gitignore", "target/\n");
    world.write("image", [0xff, 0xfe, 0]);
    fs::File::create(world.project().join("huge")).unwrap().set_len(1 << 30).unwrap();
    let read = |path: &str| format!("tool('workspace.read', {{ path: '{path}' }})");
    let glob = |pattern: &str| format!("tool('workspace.glob', {{ pattern: '{pattern}' }})");
    let calls = [
        read("src/a.rs"),
        glob("**/*.rs"),
        glob("./src/*.{rs,js}"),
        read("absent"),
        read("image"),
        read("huge"),
        read("src"),
        read("../home/x"),
        glob("../*"),
    ];
    let outcome = world.run_with(&attempts(&calls), &["--max-agents", "1"]).with_failures();
    let results = outcome["result"].as_array().unwrap();
    assert_eq!(
        results[..3],
        [
            json!("one\r\n"),
            json!([".hidden/e.rs", "src/a.rs", "src/deep/b ø.rs"]),
            json!(["src/a.rs", "src/c.js"])
        ]
    );
    let problems = [
        "cannot read absent",
        "not UTF-8",
        "limit of 8 MiB",
        "not a file",
        "POLICY_DENIED",
        "stay in it",
    ];
    results[3..].iter().zip(problems).for_each(|(result, problem)| assert_has(result, &[problem]));
    assert_eq!((&outcome["agentCount"], &outcome["tokenUsage"]["total"]), (&json!(0), &json!(0)));
    assert_eq!(outcome["failedCalls"].as_array().unwrap().len(), problems.len());
}

#[test]
fn the_workspace_lists_what_changed_since_a_revision() {
    let world = World::new();
    assert_has(world.run("await tool('workspace.changed')").failure("TOOL_ERROR"), &["repository"]);
    let repository = Repository::init(world.project()).unwrap();
    let base = commit(&world, &repository, &[SCRIPT, "src/edited", "src/gone", "same"]);
    commit(&world, &repository, &["src/later"]);
    world.write("src/edited", "again");
    world.write("src/new/file", "");
    fs::remove_file(world.project().join("src/gone")).unwrap();
    let body = format!("const list = async (base) => (await tool('workspace.changed', {{ base }})).map((f) => `${{f.change}} ${{f.path}}`);
        return [await list(), await list('{base}')]");
    let uncommitted = ["modified edited", "deleted gone", "added new/file"];
    let all = ["modified edited", "deleted gone", "added later", "added new/file"];
    assert_eq!(world.run_with(&body, &["--cwd", "src"]).result(), json!([uncommitted, all]));
}

#[test]
fn the_workspace_runs_what_the_policy_allows() {
    let world = World::new().with_policy("");
    let body = format!("return {}", shell("cat; echo out; echo err >&2; exit 3"));
    assert_has(world.run(&body).failure("POLICY_DENIED"), &["running \"sh\" \"-c\"", "`commands`"]);
    let world = world.with_policy(COMMANDS);
    assert_eq!(
        world.run(&body).result(),
        json!({"exitCode": 3, "stdout": "out\n", "stderr": "err\n", "truncated": false})
    );
    assert_has(world.decisions(true), &["sh -c *", "user's rights"]);

    let long = format!(
        "const {{ stdout, truncated }} = await {}; return [stdout.length, stdout.slice(-4), truncated]",
        shell("yes | head -c 3000000; echo end")
    );
    assert_eq!(world.run(&long).result(), json!([1 << 20, "end\n", true]));
}

#[test]
fn a_command_ends_with_its_call() {
    let world = World::new().with_policy(COMMANDS);
    let hang = shell("sleep 1000 & echo $! > pid.new; mv pid.new pid; wait");
    let started = world.start(&attempts(&[&hang]), &[]);
    wait_until("the command runs", || world.project().join("pid").exists());
    let pid: Value = fs::read_to_string(world.project().join("pid")).unwrap().parse().unwrap();
    world.cancel_call("0");
    assert_has(started.finish().partial_result(), &["AGENT_CANCELLED"]);
    wait_until("the command is gone", || !is_alive(&pid));

    let timed = format!("await {}, {{ timeoutMs: 50 }})", hang.trim_end_matches(')'));
    assert_has(world.run(&timed).failure("TOOL_ERROR"), &["timeoutMs"]);
}

#[test]
fn a_result_is_replayed_and_is_reused_only_if_all_before_it_was() {
    let world = World::new().with_policy(COMMANDS);
    let body = |prompt: &str| {
        let (first, second) = (shell("echo first >> log"), shell("echo second >> log"));
        format!(
            "await {first}; await agent('{prompt}'); await {second}; await checkpoint('go?', {{ headless: 'pause' }})"
        )
    };
    let log = || fs::read_to_string(world.project().join("log")).unwrap();
    world.run(&body("a")).paused("checkpoint_required");
    world.resume(&["--answer", "3=true"]).completed();
    world.run_with(&body("a"), &["--reuse", &world.latest_run()]).completed();
    assert_eq!(log(), "first\nsecond\n");
    world.run_with(&body("b"), &["--reuse", &world.latest_run()]).paused("checkpoint_required");
    assert_eq!(log(), "first\nsecond\nsecond\n");
    let kinds: Vec<_> = world.events().iter().map(|line| line["event"]["type"].clone()).collect();
    assert!(kinds.contains(&json!("toolStart")) && kinds.contains(&json!("toolEnd")));
}

#[test]
fn rehearsals_run_no_tool_and_give_results_of_its_shape() {
    let world = World::new().with_policy(COMMANDS);
    let body = format!("await agent('a'); return (await {}).exitCode", shell("touch ran"));
    assert_eq!(world.run_with(&body, &["--mock"]).result(), 0);
    assert_eq!(world.cli(&["validate", SCRIPT, "--no-probe"]).code, Some(0));
    assert!(!world.project().join("ran").exists());
}

#[test]
fn a_call_that_cannot_be_made_says_why() {
    let cases = [
        ("tool('workspace.reed')", "Its plugin has workspace.read"),
        ("tool('workspce.read')", "Did you mean \"workspace\"?"),
        ("tool('workspace')", "not the name of a tool"),
        ("tool({})", "name of a tool first"),
        ("tool('workspace.read', 'a.txt')", "must be an object"),
        ("tool('workspace.read', { file: 'a' })", "does not match its schema"),
        ("tool('workspace.read', { path: 'x'.repeat(5e6) })", "larger than 4 MiB"),
        ("tool('workspace.read', { path: 'a' }, { lable: 'b' })", "Did you mean `label`?"),
        ("agent('a', { hostTools: ['absent'] })", "option `hostTools`: there is no tool plugin"),
    ];
    let results = World::new().run(&attempts(&cases.map(|(call, _)| call))).partial_result();
    for (index, (_, problem)) in cases.into_iter().enumerate() {
        assert_has(results[index].as_str().unwrap(), &["SCRIPT_VALIDATION_ERROR", problem]);
    }
}

#[test]
fn an_agent_gets_the_host_tools_that_its_call_names_and_they_work_in_its_worktree() {
    let world =
        World::new().offering(json!({"agentCapabilities": {"mcpCapabilities": {"http": true}}}));
    commit(&world, &Repository::init(world.project()).unwrap(), &["file"]);
    let ask = |prompt: &str, more: &str| {
        format!(
            "agent({}, {{ hostTools: ['workspace.read'], {more} }}).then(JSON.parse)",
            json!(prompt)
        )
    };
    let results = world
        .run(&attempts(&[
            ask("@tools", ""),
            ask(r#"@call workspace_read {"path": "file"}"#, ""),
            ask("@write file\n@call workspace_read {\"path\": \"file\"}", "isolation: 'worktree'"),
            ask(r#"@call workspace_read {"path": "../home/x"}"#, ""),
            ask(r#"@call workspace_glob {"pattern": "*"}"#, ""),
        ]))
        .result();
    assert_eq!(
        results[0].as_array().unwrap().iter().map(|tool| &tool["name"]).collect::<Vec<_>>(),
        ["workspace_read"]
    );
    assert_eq!(results[1]["content"][0]["text"], "committed");
    assert_eq!(results[2]["content"][0]["text"], "written by the test agent\n");
    assert_eq!((&results[3]["isError"], &results[4]), (&json!(true), &Value::Null));
    assert_eq!(world.decisions(false)[0]["callIndex"], 3);
}

#[test]
fn a_command_gets_its_input_and_its_variables_but_none_that_start_another_program() {
    let world = World::new().with_policy(COMMANDS);
    let run = |line: &str, more: &str| {
        format!(
            "tool('workspace.run', {{ command: ['sh', '-c', '{line}'], {more} }}).then((ran) => ran.stdout.trim())"
        )
    };
    let mut calls = vec![
        run("cat; echo $CI", "stdin: 'é $(x)\\n', env: { CI: 'a; b', PYTHONHASHSEED: '0' }"),
        run("wc -c", "stdin: 'x'.repeat(3e6)"),
        run("echo unread", "stdin: 'x'.repeat(3e6)"),
        run("cat", ""),
        run("touch ran", "env: { 'A=B': '' }"),
    ];
    let denied = [
        "PATH",
        "LD_PRELOAD",
        "NODE_OPTIONS",
        "BASH_ENV",
        "GIT_SSH_COMMAND",
        "npm_config_script_shell",
        "AGENTPRISM_GUARD",
    ];
    calls.extend(denied.map(|name| run("touch ran", &format!("env: {{ {name}: 'x' }}"))));
    let result = world.run(&attempts(&calls)).partial_result();
    let result = result.as_array().unwrap();
    assert_eq!(json!(result[..4]), json!(["é $(x)\na; b", "3000000", "unread", ""]));
    assert_has(&result[4], &["TOOL_ERROR", "A=B"]);
    result[5..].iter().for_each(|error| assert_has(error, &["POLICY_DENIED"]));
    assert!(!world.project().join("ran").exists());
}

#[test]
fn the_workspace_writes_only_the_projects_own_files() {
    let world =
        World::new().offering(json!({"agentCapabilities": {"mcpCapabilities": {"http": true}}}));
    std::os::unix::fs::symlink(world.home(), world.project().join("link")).unwrap();
    let write = |path: &str| format!("tool('workspace.write', {{ path: '{path}', content: 'é' }})");
    let barred = [
        "../home/x",
        "link/x",
        ".git/hooks/pre-commit",
        ".claude/settings.json",
        ".agentprism/config.toml",
    ];
    let result = world
        .run(&attempts(&[&[write("new/a.txt")][..], &barred.map(write)].concat()))
        .partial_result();
    assert_eq!((&result[0], world.sh("cat new/a.txt")), (&json!({"bytes": 2}), "é".to_owned()));
    result.as_array().unwrap()[1..].iter().for_each(|error| assert_has(error, &["POLICY_DENIED"]));
    assert_eq!(world.sh("ls -A; ls ../home"), "link\nnew\ntest.js");

    let offered = |name: &str| {
        world
            .run(&format!("return agent('@tools', {{ hostTools: ['{name}'] }})"))
            .result()
            .to_string()
    };
    assert!(
        offered("workspace.write").contains("workspace_write")
            && !offered("workspace").contains("workspace_write")
    );

    let world = world.with_policy("modes = ['plan']");
    assert_has(
        world.run(&format!("await {}", write("b.txt"))).failure("POLICY_DENIED"),
        &["only in a worktree"],
    );
}

#[test]
fn a_mock_answer_stands_in_for_a_tool_unless_it_is_plainly_for_agents() {
    let world = World::new().with_config("[policy]\ncommands = ['make']");
    let body = "const run = () => tool('workspace.run', { command: ['make'] }, { label: 'tests' });
        const results = [await run(), await run()];
        return results.map((it) => [it.exitCode, typeof it.stdout, Object.keys(it).length])";
    let run = |answers: &str| world.run_with(body, &["--mock-answers", answers]);
    let codes = |first: u8, second: u8| json!([[first, "string", 4], [second, "string", 4]]);
    assert_eq!(run(r#"{"tests": {"exitCode": 1}}"#).result(), codes(1, 1));
    assert_eq!(
        run(r#"{"te*": {"$sequence": [{"exitCode": 2}, {"exitCode": 0}]}}"#).result(),
        codes(2, 0)
    );
    assert_eq!(run(r#"{"*": "an agent's text"}"#).result(), codes(0, 0));
    assert_eq!(run(r#"{"*": {"ok": true}}"#).result(), codes(0, 0));
    let refusal = run(r#"{"tests": {"exitCode": "bad"}}"#).failure("SCRIPT_VALIDATION_ERROR");
    assert_has(refusal, &["the mock answer for \"tests\"", "exitCode"]);
}
