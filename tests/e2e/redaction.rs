//! Known secrets are redacted, and everything else is shown whole.

use serde_json::{Value, json};

use crate::support::{DaemonWorld, Ui, World, assert_has, wait_until};
use crate::worktrees::{listed, project};

/// Detaches a run whose agent asks permission for this tool call, and returns the pending request.
fn ask(world: &DaemonWorld, title: &str, input: Value) -> Value {
    let options = [json!({"optionId": "yes", "name": "Yes", "kind": "allow_once"})];
    let request = json!({"toolCall": {"toolCallId": "t", "title": title, "rawInput": input}, "options": options});
    let prompt = json!(format!("@ask session/request_permission {request}"));
    assert_eq!(world.run_with(&format!("return agent({prompt})"), &["--detach"]).code, Some(0));
    wait_until("the agent asks", || world.status()["pendingPermissions"] != json!([]));
    world.on_latest("answer", &["--json"]).json()[0].take()
}

#[test]
fn a_request_for_permission_is_shown_whole_in_every_view() {
    let world = DaemonWorld::new();
    let command = r#"grep "password: " src && rm -rf build && git push origin "main""#;
    let file = |bytes: usize| json!({"content": "line\n".repeat(bytes / 5) + "the end"});
    for input in [json!({"command": command}), file(5000), file(200_000)] {
        let pending = ask(&world, command, input.clone());
        assert_eq!(
            (&pending["title"], &pending["requestTruncated"]),
            (&json!(command), &json!(false))
        );
        let id = world.latest_run();
        let reply = world.shim().workflow(json!({"action": "status", "runId": id}));
        let event =
            world.events().into_iter().find_map(|line| line["event"].get("permission").cloned());
        for shown in [
            &pending,
            &world.status()["pendingPermissions"][0],
            &reply["structuredContent"]["pendingPermissions"][0],
            &Ui::start(&world).board(&id, &Value::Null)["permissions"][0],
            &event.unwrap(),
        ] {
            assert_eq!(shown["request"]["toolCall"]["rawInput"], input);
        }
        let (whole, text) = (input.to_string(), reply["content"][0]["text"].as_str().unwrap());
        assert_has(world.on_latest("answer", &[]).stdout, &[command, &whole]);
        assert_has(text, &[if whole.len() < 10_000 { &whole } else { "All of it is in" }]);
    }
}

#[test]
fn an_agents_field_names_mean_nothing_to_the_host() {
    let world = DaemonWorld::new();
    for input in
        [json!({"preview": true}), json!({"preview": "a", "redacted": true, "truncated": 1})]
    {
        let pending = ask(&world, "Look", input.clone());
        assert_eq!(
            (&pending["request"]["toolCall"]["rawInput"], &pending["requestRedacted"]),
            (&input, &json!(false))
        );
        assert_eq!(world.on_latest("answer", &["allow"]).code, Some(0));
        assert_eq!(world.on_latest("watch", &[]).code, Some(0));
    }
}

#[test]
fn code_that_speaks_of_secrets_is_shown_whole() {
    let world = project().0.env("PATH", "/usr/bin:/bin");
    let lines = [
        r#"password = input("Password: ")"#,
        r#"if line == "-----BEGIN PRIVATE KEY-----":"#,
        "    os.remove(path)",
    ];
    world.write("../login.py", lines.join("\n"));
    let source = world.path("login.py");
    let body = format!(
        "await agent('@sh cp {} .', {{ isolation: 'worktree', label: 'secrets: scan' }}); return {{ secretsFound: 3 }}",
        source.display()
    );
    world.run(&body).completed();
    let (ui, id) = (Ui::start(&world), world.latest_run());
    let view = |request| ui.ask("view", request).unwrap();
    let diff = view(json!({"of": "diff", "worktree": listed(&world)[0]["id"]}));
    assert_has(diff["files"][0]["patch"].as_str().unwrap(), &lines);
    let result = view(json!({"of": "result", "runId": id}));
    assert_has(result["text"]["preview"].as_str().unwrap(), &[r#""secretsFound": 3"#]);
    assert_eq!(ui.board(&id, &Value::Null)["calls"][0]["label"], "secrets: scan");
}

#[test]
fn a_key_that_an_agent_or_a_tool_repeats_is_stored_nowhere() {
    let (own, other) = ("acme-0451-zebra-crossing", "other-7731-backend-value");
    let world = World::new()
        .with_policy(&format!("commands = ['printenv *']\n[backends.second]\ncommand = 'none'\nenv.SECOND_TOKEN = '{other}'"))
        .env("ACME_API_KEY", own);
    world.write("../found.txt", other);
    let body = "return [await agent('@env ACME_API_KEY'), await agent('@try cat ../found.txt'),
        (await tool('workspace.run', { command: ['printenv', 'ACME_API_KEY'] })).stdout,
        await agent('@sh cat ../found.txt >&2; printenv ACME_API_KEY >&2\\n@crash')]";
    let ran = world.run(body);
    let outcome = ran.with_failures();
    for shown in &outcome["result"].as_array().unwrap()[..3] {
        assert_has(shown, &["[REDACTED]"]);
    }
    assert_has(&outcome["failedCalls"][0]["reason"], &["[REDACTED]", "the test agent crashed"]);
    let files = std::fs::read_dir(world.database().parent().unwrap()).unwrap();
    let stored: Vec<u8> =
        files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap_or_default()).collect();
    let all = [String::from_utf8_lossy(&stored).into_owned(), ran.stdout, ran.stderr].concat();
    assert!(all.contains("@env ACME_API_KEY") && !all.contains(own) && !all.contains(other));
}
