//! A tool gets the folders, hosts and commands that were granted, and no others.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::support::{World, assert_has, attempts};

fn on_paths(world: &World, tool: &str, paths: &[&str]) -> Vec<Value> {
    let calls: Vec<_> = paths
        .iter()
        .map(|path| format!("tool('probe.{tool}', {})", json!({"path": path})))
        .collect();
    world.run_with(&attempts(&calls), &["--allow-failures"]).result().as_array().unwrap().clone()
}

#[track_caller]
fn assert_denied(results: &[Value], reason: &str) {
    results.iter().for_each(|result| assert_has(result, &["POLICY_DENIED", reason]));
}

#[test]
fn files_are_read_only_in_the_granted_folders() {
    let world = World::new().with_plugin("probe", &[]);
    world.write("docs/a.md", "granted");
    let secret = world.write("secret", "not granted");
    world.write("docs-old/b.md", "not granted");
    for (target, link) in
        [("a.md", "docs/inside"), ("../secret", "docs/outside"), ("..", "docs/up")]
    {
        symlink(target, world.project().join(link)).unwrap();
    }
    assert_eq!(
        on_paths(&world, "read", &["docs/a.md", "docs/inside", "out/../docs/a.md"]),
        ["granted"; 3]
    );
    assert_has(world.decisions(true), &["probe", "./././docs"]);
    assert_eq!(on_paths(&world, "list", &["docs"]), [json!(["a.md"])]);

    let outside = [
        "secret",
        "docs/../secret",
        "docs/outside",
        "docs/up/secret",
        "docs-old/b.md",
        "~/x",
        secret.to_str().unwrap(),
    ];
    assert_denied(&on_paths(&world, "read", &outside), "outside the folders that were granted");
    assert_eq!(world.decisions(false).as_array().unwrap().len(), outside.len());
    assert_denied(&on_paths(&world, "list", &[".", "docs/up"]), "outside the folders");
}

#[test]
fn files_are_written_only_in_the_granted_folders() {
    let world = World::new().with_plugin("probe", &[]);
    assert_eq!(on_paths(&world, "write", &["out/deep/new"]), [Value::Null]);
    assert_eq!(on_paths(&world, "read", &["out/deep/new"]), ["from the probe"]);

    let (kept, project) = (world.write("docs/kept", "kept"), world.project());
    for (target, link) in [
        ("../docs", "out/folder"),
        ("../docs/kept", "out/file"),
        ("../docs/absent", "out/dangling"),
    ] {
        symlink(target, project.join(link)).unwrap();
    }
    assert_denied(
        &on_paths(&world, "write", &["docs/kept", "out/../new", "out/folder/new", "out/file"]),
        "outside the folders",
    );
    on_paths(&world, "write", &["out/dangling/new", "out/dangling"]);
    assert_eq!(fs::read_to_string(kept).unwrap(), "kept");
    assert_eq!(
        (project.join("docs").read_dir().unwrap().count(), project.join("new").exists()),
        (1, false)
    );
}

#[test]
fn no_grant_reaches_our_own_files_or_a_projects_settings() {
    let world =
        World::new().with_config("").with_plugin("probe", &[("././././out", "././././../")]);
    world.write("../home/notes", "readable");
    assert_eq!(on_paths(&world, "read", &["~/notes"]), ["readable"]);
    assert_eq!(on_paths(&world, "list", &["~"]), [json!(["notes"])]);
    let ours = [
        "~/.agentprism/config.toml",
        "~/.agentprism/workflows/store.db",
        "~/.agentprism/plugins/probe.json",
    ];
    for tool in ["read", "write"] {
        assert_denied(&on_paths(&world, tool, &ours), "agentprism's own");
    }
    let settings = [
        ".git/hooks/pre-commit",
        ".agentprism/config.toml",
        ".claude/settings.json",
        "inner/.git/config",
        ".mcp.json",
        ".github/hooks/start.json",
        "~/.claude/settings.json",
    ];
    assert_denied(&on_paths(&world, "write", &settings), "cannot be changed");
}

/// Starts a server that redirects each request to `next`. Returns its origin, and a channel that
/// gets the text of each request.
fn serve(next: &str) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (origin, (sender, requests)) =
        (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
    let response =
        format!("HTTP/1.1 302 Found\r\nLocation: {next}\r\nContent-Length: 4\r\n\r\npong");
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let (mut request, mut byte) = (String::new(), [0]);
            while !request.ends_with("ping") && stream.read_exact(&mut byte).is_ok() {
                request.push(byte[0].into());
            }
            let _ = (sender.send(request), stream.write_all(response.as_bytes()));
        }
    });
    (origin, requests)
}

#[test]
fn requests_go_only_to_the_granted_origins() {
    let (other, strays) = serve("/");
    let (granted, requests) = serve(&other);
    let world = World::new().with_plugin("probe", &[("http://127.0.0.1:10000", &granted)]);
    let inputs = [
        json!({"url": format!("{granted}/a?b"), "header": "x-test", "value": "1"}),
        json!({"url": other}),
        json!({"url": format!("{granted}@{}", other.trim_start_matches("http://"))}),
        json!({"url": granted.replace("http", "https")}),
        json!({"url": granted, "header": "Host", "value": "elsewhere"}),
        json!({"url": granted, "header": "x-test", "value": "1\r\nHost: elsewhere"}),
    ];
    let results = world
        .run(&attempts(&inputs.map(|input| format!("tool('probe.http', {input})"))))
        .partial_result();
    assert_eq!(results[0], json!([302, "pong"]));
    assert_denied(&results.as_array().unwrap()[1..5], "a request to");
    assert_has(&results[5], &["TOOL_ERROR"]);
    let requests: Vec<_> = requests.try_iter().collect();
    assert_has(&requests[0], &["POST /a?b", "x-test: 1"]);
    assert_eq!((requests.len(), strays.try_iter().count()), (1, 0));
}

#[test]
fn only_the_granted_commands_run_and_no_shell_reads_them() {
    let world = World::new().with_policy("commands = ['touch *']").with_plugin("probe", &[]);
    let inputs = [
        json!({"command": "echo granted $(touch a); touch b"}),
        json!({"command": "pwd"}),
        json!({"command": "echo other"}),
        json!({"command": "pwd -P"}),
        json!({"command": "touch c"}),
        json!({"command": "pwd", "cwd": ".."}),
    ];
    let results = world
        .run(&attempts(&inputs.map(|input| format!("tool('probe.run', {input})"))))
        .partial_result();
    assert_eq!(results[0], "granted $(touch a); touch b\n");
    assert_eq!(results[1], format!("{}\n", world.project().display()));
    assert_denied(&results.as_array().unwrap()[2..], "running");
    assert!(["a", "b", "c"].iter().all(|name| !world.project().join(name).exists()));
}
