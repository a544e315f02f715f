//! A checkpoint that nobody can answer, through each door.

use serde_json::{Value, json};

use crate::support::{DaemonWorld, META, McpClient, SCRIPT, Ui, World, assert_has, wait_until};

const DEPLOY: &str =
    "if (await checkpoint('Deploy?', { label: 'deploy' })) return agent('@write deployed')";

#[test]
fn no_door_answers_a_checkpoint_by_itself() {
    let world = DaemonWorld::new();
    let pauses = || {
        wait_until("it has paused", || world.status()["status"] != "running");
        assert_eq!(world.status()["pauseReason"], "checkpoint_required");
    };
    assert_has(world.run(DEPLOY).stderr, &["checkpoint 0 (deploy) takes true or false: Deploy?"]);
    pauses();
    assert_eq!(world.cli(&["run", SCRIPT, "--detach"]).code, Some(0));
    pauses();
    let reply =
        world.shim().workflow(json!({"action": "run", "script": format!("{META}{DEPLOY}")}));
    assert_has(&reply["content"][0]["text"], &["Ask the user", "Deploy?"]);
    pauses();
    let resume = json!({"runId": world.latest_run(), "action": "resume"});
    Ui::start(&world).ask("control", resume).unwrap();
    pauses();
    assert_eq!(world.prompts().len(), 0);

    for options in
        ["{ kind: 'select', choices: ['a', 'b'] }", "{ kind: 'input', headless: 'default' }"]
    {
        world.run(&format!("return checkpoint('Where?', {options})")).paused("checkpoint_required");
    }
}

#[test]
fn a_default_must_be_an_answer_of_its_kind() {
    let world = World::new();
    for options in [
        "kind: 'select', choices: ['a'], default: 'b'",
        "kind: 'select', choices: ['a'], default: true",
        "kind: 'input', default: true",
        "default: 'no'",
    ] {
        let ran = world.run(&format!("return checkpoint('Which?', {{ {options} }})"));
        assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &["default"]);
    }
    let body = "return [await checkpoint('a', { default: false }), await checkpoint('b', { headless: 'default' }),
        await checkpoint('c', { kind: 'select', choices: ['x', 'y'], default: 'y' })]";
    assert_eq!(world.run(body).result(), json!([false, true, "y"]));
}

#[test]
fn a_label_lets_it_be_answered_in_advance_or_by_name() {
    let world = World::new();
    assert_eq!(world.run_with(DEPLOY, &["--answer", "deploy=true"]).result(), "ok");
    world.run(DEPLOY).paused("checkpoint_required");
    assert_eq!(world.resume(&["--answer", "deploy=true"]).result(), "ok");
    let run = json!({"action": "run", "script": format!("{META}{DEPLOY}"), "checkpointReplies": {"deploy": true}});
    assert_eq!(McpClient::connect(&world).view(run.clone())["result"], "ok");

    let later = format!("await checkpoint('First?'); {DEPLOY}");
    world.run_with(&later, &["--answer", "deploy=true"]).paused("checkpoint_required");
    assert_eq!(world.resume(&["--answer", "0=true"]).result(), "ok");

    world.forget_prompts();
    let mistyped =
        world.run_with(DEPLOY, &["--answer", "deplyo=true"]).paused("checkpoint_required");
    assert_has(&mistyped["warnings"], &["deplyo", "not used"]);
    let ran = world.run_with(DEPLOY, &["--answer", "deploy=\"no\""]);
    assert_ne!(ran.json()["status"], "completed");
    assert_has(world.run_with(DEPLOY, &["--answer", "deploy=yes"]).usage_error(), &["not JSON"]);
    let world = world.with_policy("profile = 'strict'");
    assert_has(McpClient::connect(&world).refusal(run), &["only a person"]);
    assert_eq!(world.prompts().len(), 0);
}

/// Runs the body for a host that gives every form this action, and counts the forms.
fn run_refusing(world: &World, action: &str, body: &str) -> (McpClient, Value, usize) {
    let mut client = McpClient::spawn(world, world.command(&["mcp", "--in-process"]));
    let mut introduction = McpClient::introduction();
    introduction["capabilities"] = json!({"elicitation": {}});
    client.request("initialize", introduction);
    client.notify("notifications/initialized", json!({}));
    client.begin_run(body);
    let mut forms = 0;
    loop {
        let mut message = client.next_message();
        if message["method"] == "elicitation/create" {
            forms += 1;
            let reply =
                json!({"jsonrpc": "2.0", "id": message["id"], "result": {"action": action}});
            client.write_line(&reply.to_string());
        } else if message["result"].is_object() {
            return (client, message["result"]["structuredContent"].take(), forms);
        }
    }
}

#[test]
fn a_form_that_is_declined_or_dismissed_is_no_answer() {
    for action in ["decline", "cancel"] {
        let world = World::new();
        let (_, outcome, forms) = run_refusing(&world, action, DEPLOY);
        assert_eq!((&outcome["reason"], forms), (&json!("checkpoint_required"), 1));
        assert_eq!(outcome["checkpointsTaken"], Value::Null);

        let (_host, status, forms) = run_refusing(&world, action, "return agent('@permission')");
        assert_eq!((&status["status"], forms), (&json!("running"), 1));
        assert_eq!(status["pendingPermissions"][0]["title"], "Delete the build folder");

        let world = world.without("AGENTPRISM_DEFAULT_BACKEND");
        let (_, outcome, forms) = run_refusing(&world, action, "return agent('@echo ran')");
        assert_eq!((&outcome["result"], forms), (&json!("ran"), 1));
    }
}
