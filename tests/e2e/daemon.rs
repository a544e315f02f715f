//! The life of the shared daemon, as its shims and the command line see it.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{
    BINARY, DaemonWorld, META, McpClient, Ran, SCRIPT, World, assert_has, is_alive, wait_until,
};

fn signal(daemon: &Value, signal: Signal) {
    let pid = daemon["pid"].as_i64().unwrap().try_into().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
    wait_for_exit(daemon);
}

fn wait_for_exit(daemon: &Value) {
    wait_until("the daemon exits", || !is_alive(&daemon["pid"]));
}

#[test]
fn a_run_survives_its_shim_and_another_client_stops_it() {
    let world = DaemonWorld::new();
    let mut first = world.shim();
    let run_id = first.run_in_background("await agent('@wait go'); await agent('@wait never')");
    world.wait_for_prompts(1);
    drop(first);
    wait_until("the daemon sees the shim go", || world.daemon()["sessions"] == 0);
    world.write("go", "");
    world.wait_for_prompts(2);

    let stopped = world.shim().view(json!({"action": "stop", "runId": run_id}));
    assert_eq!((&stopped["status"], &stopped["stopped"]), (&json!("aborted"), &json!(true)));
    wait_until("its agents exit", || world.living_agents() == 0);
}

#[test]
fn a_foreground_run_outlives_its_host() {
    let world = DaemonWorld::new();
    let mut first = world.shim();
    first.begin_run(r"return [await agent('@wait go\n@echo a'), await agent('@echo b')]");
    world.wait_for_prompts(1);
    assert_eq!(first.close(), Some(0));
    wait_until("the daemon sees the shim go", || world.daemon()["sessions"] == 0);

    let mut second = world.shim();
    let listed = second.view(json!({"action": "list"}));
    world.write("go", "");
    let status = second.wait_for(&listed["runs"][0]["runId"]);
    assert_eq!(status["outcome"]["result"], json!(["a", "b"]), "{listed}");
}

#[test]
fn twenty_shims_at_once_get_one_daemon() {
    let world = DaemonWorld::new();
    let shims: Vec<_> =
        (0..20).map(|_| McpClient::spawn(&world, world.command(&["mcp"]))).collect();
    let _shims: Vec<_> = shims.into_iter().map(McpClient::initialized).collect();
    assert_eq!(world.daemon()["sessions"], 20);
    assert_eq!(world.daemon_log().matches("is serving").count(), 1);
}

#[test]
fn each_clients_agents_get_its_own_environment() {
    let world = DaemonWorld::new();
    let mut clients =
        [world.shim_with("WHO", "first"), world.shim_with("WHO", "second"), world.shim()];
    for _ in 0..2 {
        let answers =
            clients.each_mut().map(|c| c.run("return agent('@env WHO')")["result"].take());
        assert_eq!(answers, ["first", "second", "unset"]);
    }
    assert_eq!(world.daemon()["sessions"], 3);
}

#[test]
fn a_host_carries_on_when_its_daemon_is_killed() {
    let world = DaemonWorld::new();
    let mut shim = world.shim();
    let request =
        shim.begin_run(r"return [await agent('@echo a'), await agent('@wait go\n@echo b')]");
    world.wait_for_calls("done", 1);
    world.wait_for_prompts(2);
    let killed = world.daemon();
    signal(&killed, Signal::KILL);
    assert_has(
        &shim.response(request)["error"]["message"],
        &["daemon ended", "`list`", "`resume`"],
    );
    wait_until("its agents exit", || world.living_agents() == 0);

    world.write("go", "");
    world.forget_prompts();
    let resumed = shim.view(json!({"action": "resume", "runId": world.latest_run()}));
    assert_eq!(resumed["result"], json!(["a", "b"]));
    assert_eq!(world.tasks(), ["@echo b"]);
    assert_ne!(world.daemon()["pid"], killed["pid"]);
    assert!(shim.notifications.iter().all(|message| message["method"].is_string()));
}

#[test]
fn an_answer_to_a_lost_daemons_form_answers_no_other() {
    let world = DaemonWorld::new();
    let mut shim = McpClient::spawn(&world, world.command(&["mcp"]));
    let mut introduction = McpClient::introduction();
    introduction["capabilities"]["elicitation"] = json!({});
    shim.request("initialize", introduction);
    shim.notify("notifications/initialized", json!({}));
    let next = |shim: &mut McpClient, method: &str| {
        std::iter::repeat_with(|| shim.next_message())
            .find(|sent| sent["method"] == method)
            .unwrap()
    };

    shim.begin_run("return checkpoint('Run the linter?')");
    let stale = next(&mut shim, "elicitation/create");
    signal(&world.daemon(), Signal::KILL);
    assert_eq!(next(&mut shim, "notifications/cancelled")["params"]["requestId"], stale["id"]);

    let request = shim.begin_run("return checkpoint('Drop the database?')");
    let open = next(&mut shim, "elicitation/create");
    let field =
        open["params"]["requestedSchema"]["properties"].as_object().unwrap().keys().next().unwrap();
    for (form, answer) in [(&stale, true), (&open, false)] {
        let result = json!({"action": "accept", "content": {field: answer}});
        shim.write_line(&json!({"jsonrpc": "2.0", "id": form["id"], "result": result}).to_string());
    }
    assert_eq!(shim.outcome(request)["result"], false);
}

#[test]
fn a_ping_does_not_bring_back_a_daemon_that_was_stopped() {
    let world = DaemonWorld::new();
    let mut shim = world.shim();
    let request = shim.begin_run("await agent('@wait never')");
    world.wait_for_prompts(1);
    signal(&world.daemon(), Signal::KILL);
    shim.response(request);
    assert_eq!(shim.request("ping", json!({}))["result"], json!({}));
    assert!(world.daemons().is_empty());
}

#[test]
fn a_request_that_ends_the_input_is_still_answered() {
    let world = DaemonWorld::new();
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": McpClient::introduction()});
    let input = File::open(world.write("input", request.to_string())).unwrap();
    let ran = Ran::from(world.command(&["mcp"]).stdin(input).output().unwrap());
    assert_eq!((ran.code, &ran.json()["id"]), (Some(0), &json!(1)));
}

#[test]
fn it_keeps_none_of_its_starters_files_open() {
    let world = DaemonWorld::new();
    let (held, usual) = (world.write("held", ""), world.command(&[]));
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", r#""$0" daemon start 7<"$1""#, BINARY]).arg(&held).env_clear();
    shell.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
    assert!(shell.output().unwrap().status.success());
    let files = std::fs::read_dir(format!("/proc/{}/fd", world.daemon()["pid"])).unwrap();
    assert!(files.flatten().all(|file| file.path().read_link().ok().as_ref() != Some(&held)));
}

/// Installs a copy of the binary, with its modification time moved by `shift`.
fn install(world: &World, shift: impl Fn(SystemTime) -> SystemTime) -> PathBuf {
    let (staged, installed) = (world.path("staged"), world.path("agentprism"));
    // Let `cp` write the copy. If this process did, another test's child could inherit the open
    // file, and running the copy would fail with "Text file busy".
    assert!(Command::new("cp").arg(BINARY).arg(&staged).status().unwrap().success());
    let built = std::fs::metadata(BINARY).unwrap().modified().unwrap();
    File::open(&staged).unwrap().set_modified(shift(built)).unwrap();
    std::fs::rename(staged, &installed).unwrap();
    installed
}

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_newer_binary_takes_new_clients_while_the_older_finishes_its_run() {
    let world = DaemonWorld::new();
    let mut older_shim = world.shim();
    let request =
        older_shim.begin_run(r"return [await agent('@wait go\n@echo a'), await agent('@echo b')]");
    world.wait_for_prompts(1);
    let older = world.daemon();

    let mut newer_shim = world.shim_of(&install(&world, |built| built + HOUR));
    let _late_older_shim = world.shim();
    let roles =
        world.daemons().into_iter().map(|d| json!([d["lameDuck"], d["sessions"], d["activeRuns"]]));
    assert_eq!(Value::from_iter(roles), json!([[true, 1, 1], [false, 2, 0]]));
    assert_eq!(
        newer_shim.view(json!({"action": "status", "runId": world.latest_run()}))["status"],
        "running"
    );

    world.write("go", "");
    assert_eq!(older_shim.outcome(request)["result"], json!(["a", "b"]));
    wait_for_exit(&older);
    let request = older_shim.begin_run("return 1");
    let reply = older_shim.response(request);
    assert_eq!(reply["result"]["structuredContent"]["result"], 1, "{reply}");
    assert_eq!(world.daemon()["sessions"], 3);
}

#[test]
fn a_shim_carries_on_after_its_binary_is_rolled_back() {
    let world = DaemonWorld::new();
    let mut shim = world.shim_of(&install(&world, |built| built + HOUR));
    install(&world, |built| built - HOUR);
    assert_eq!(shim.run("return agent('a')")["result"], "ok");
    signal(&world.daemon(), Signal::TERM);
    assert_eq!(shim.run("return agent('a')")["result"], "ok");
}

#[test]
fn it_exits_only_when_it_has_no_client_and_no_run() {
    let world = DaemonWorld::of(World::new().env("AGENTPRISM_DAEMON_IDLE_TTL_MS", 1000));
    let mut shim = world.shim();
    let daemon = world.daemon();
    // Each of these sleeps outlasts the idle time: first with only a client, then with only a run.
    world.run("await agent('@sleep 1500')").completed();
    shim.run_in_background(r"return agent('@wait go\n@sleep 1500')");
    assert_eq!(world.daemon()["pid"], daemon["pid"]);
    drop(shim);
    world.write("go", "");
    wait_for_exit(&daemon);
    assert_eq!(world.status()["status"], "completed");
    assert_has(world.daemon_log(), &["being idle"]);
}

#[test]
fn a_detached_run_goes_on_in_the_daemon() {
    let world = DaemonWorld::new();
    assert_eq!(world.cli(&["daemon", "start"]).code, Some(0));
    world.write(SCRIPT, format!(r"{META}return [cwd, await agent('@wait go\n@env WHO')]"));
    let mut command = world.command(&["run", SCRIPT, "--detach"]);
    let started = Ran::from(command.env("WHO", "me").output().unwrap());
    assert_eq!((started.code, started.stdout.trim()), (Some(0), &*world.latest_run()));
    assert_has(&started.stderr, &["agentprism watch"]);
    assert_eq!(world.daemon()["activeRuns"], 1);
    world.write("go", "");
    wait_until("the run completes", || world.status()["status"] == "completed");
    assert_eq!(world.on_latest("result", &[]).json(), json!([world.project(), "me"]));
}

#[test]
fn a_run_that_cannot_start_fails_alike_when_detached() {
    let world = DaemonWorld::new();
    world.write(SCRIPT, format!("{META}return ("));
    for args in [
        ["run", SCRIPT, "--json"],
        ["run", "missing.js", "--json"],
        ["resume", "no-such", "--json"],
    ] {
        let (here, detached) = (world.cli(&args), world.cli(&[&args[..], &["--detach"]].concat()));
        assert_ne!(here.code, Some(0));
        assert_eq!(
            (detached.code, detached.stdout, detached.stderr),
            (here.code, here.stdout, here.stderr)
        );
    }
}

#[test]
fn stopping_it_pauses_its_runs_and_a_detached_resume_continues_them() {
    let world = DaemonWorld::new();
    let started = world.run_with("return agent('@wait go')", &["--detach"]).json();
    assert_eq!((&started["status"], &started["workflowName"]), (&json!("running"), &json!("test")));
    world.wait_for_prompts(1);
    assert_has(world.cli(&["daemon", "stop"]).stdout, &["can be resumed"]);
    let status = world.status();
    assert_eq!((&status["status"], &status["reason"]), (&json!("paused"), &json!("interrupted")));
    assert_eq!(world.living_agents(), 0);

    world.write("go", "");
    assert_eq!(world.resume(&["--detach"]).json()["runId"], started["runId"]);
    wait_until("the run completes", || world.status()["status"] == "completed");
}

#[test]
fn the_command_line_starts_shows_and_stops_it() {
    let world = DaemonWorld::new();
    let daemon = |command: &str| world.cli(&["daemon", command]);
    assert_eq!((daemon("status").code, daemon("stop").code), (Some(1), Some(0)));
    assert_has(daemon("url").stderr, &["agentprism daemon start"]);

    let started = daemon("start").stdout;
    let status = world.daemon();
    let (pid, port) = (status["pid"].to_string(), status["port"].to_string());
    assert_has(&started, &[&pid, &port]);
    assert_eq!([daemon("start").stdout, daemon("run").stdout], [&*started; 2]);
    assert_has(daemon("status").stdout, &[&pid, &format!("serving port {port}")]);
    let url = daemon("url").stdout;
    let token = url.strip_prefix(&format!("http://127.0.0.1:{port}/mcp?token=")).unwrap().trim();

    assert_has(daemon("stop").stdout, &[&pid]);
    wait_for_exit(&status);
    assert_eq!(daemon("status").code, Some(1));
    assert_has(world.daemon_log(), &["is serving", "a request to stop"]);
    assert!(!world.daemon_log().contains(token));
    assert_eq!(world.cli(&["daemon", "logs", "-n", "1"]).stdout.lines().count(), 1);

    let foreground = world.spawn(&["daemon", "run"]);
    wait_until("it serves", || daemon("status").code == Some(0));
    assert_has(daemon("url").stdout, &[token]);
    let registrations = daemon("url").stderr;
    assert_has(
        &registrations,
        &[&format!("/mcp --header 'Authorization: Bearer {token}'"), "http_headers"],
    );
    assert!(!registrations.contains("?token"));
    foreground.signal(Signal::TERM);
    assert_eq!(foreground.finish().code, Some(0));
}

#[test]
fn a_home_too_long_for_a_socket_address_works() {
    let world = World::new();
    let home = world.path(&"long".repeat(40));
    std::fs::create_dir(&home).unwrap();
    let world = DaemonWorld::of(world.env("HOME", home.display()));
    assert_eq!(world.shim().run("return 1")["result"], 1);
}

#[test]
fn a_broken_configuration_keeps_nobody_from_seeing_and_stopping_the_daemon() {
    let world = DaemonWorld::new();
    assert_eq!(world.cli(&["daemon", "start"]).code, Some(0));
    world.write("../home/.agentprism/config.toml", "[deamon]");
    assert_has(world.cli(&["daemon", "start"]).usage_error(), &["config.toml", "deamon"]);

    let daemon = world.daemon();
    assert_has(world.daemon_log(), &["is serving"]);
    assert_has(world.cli(&["daemon", "stop"]).stdout, &["stopped the daemon"]);
    wait_for_exit(&daemon);
}
