//! `agentprism acp-server` on stdio: negotiation, discovery, and what passes through.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::{TEST_AGENT, World, assert_has, wait_until};

const NAMESPACE: &str = "@automatalabs/agentprism";
const PROBE: &str = "_automatalabs/agentprism/backends/probe";

struct Editor {
    server: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

fn router(value: Value) -> Value {
    json!({NAMESPACE: {"acpRouter": value}})
}

fn negotiating(selection: Value) -> Value {
    json!({"protocolVersion": 1, "clientCapabilities": {"_meta": router(json!({"versions": [1]}))}, "_meta": router(selection)})
}

fn choosing(backend: &str) -> Value {
    negotiating(json!({"version": 1, "mode": "backend", "backend": backend}))
}

impl Editor {
    fn new(world: &World, flags: &[&str]) -> Self {
        let mut server = world
            .command(&[&["acp-server"], flags].concat())
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        Self { lines: BufReader::new(server.stdout.take().unwrap()).lines(), server }
    }

    /// Starts an editor that has a session on the test agent, and returns the session's id too.
    fn in_session(world: &World) -> (Self, Value) {
        let mut editor = Self::new(world, &["--backend", "test"]);
        editor.ask("initialize", json!({"protocolVersion": 1}));
        let session = editor.ask("session/new", json!({"cwd": world.project(), "mcpServers": []}));
        (editor, session["result"]["sessionId"].clone())
    }

    fn write(&mut self, line: impl ToString) {
        self.server
            .stdin
            .as_ref()
            .unwrap()
            .write_all((line.to_string() + "\n").as_bytes())
            .unwrap();
    }

    fn read(&mut self) -> Value {
        self.lines.next().unwrap().unwrap().parse().unwrap()
    }

    fn send(&mut self, method: &str, params: Value) {
        self.write(json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}));
    }

    /// Sends a request and returns the next message, which may not be the response.
    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        self.read()
    }

    fn prompt(&mut self, session: &Value, text: &str) -> Value {
        self.ask(
            "session/prompt",
            json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}),
        )
    }

    /// Whether the server closed its stdout and exited with code 1, though its stdin is still open.
    fn was_closed(mut self) -> bool {
        self.lines.next().is_none() && self.server.wait().unwrap().code() == Some(1)
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

#[test]
fn a_negotiated_connection_is_pinned_and_all_else_passes_untouched() {
    let world = World::new().offering(json!({"agentCapabilities": {"_meta": {"theirs": 1}}}));
    let mut editor = Editor::new(&world, &[]);
    let result = editor.ask("initialize", choosing("Codex"))["result"].take();
    let mut meta = router(json!({"version": 1, "mode": "backend", "backend": "codex"}));
    meta["theirs"] = json!(1);
    assert_eq!(
        (&result["agentInfo"]["name"], &result["agentCapabilities"]["_meta"]),
        (&json!("test-agent"), &meta)
    );
    assert_eq!(world.received("initialize")[0]["params"], choosing("Codex"));

    let new = |meta| json!({"cwd": world.project(), "mcpServers": [], "_meta": meta});
    for meta in [Value::Null, router(json!({"version": 1, "backend": "test"}))] {
        assert_eq!(editor.ask("session/new", new(meta))["error"]["code"], -32602);
    }
    assert_eq!(editor.ask(PROBE, json!({}))["error"]["code"], -32601);
    for (line, code) in [("{not json", -32700), (r#"[{"id": 1, "method": "session/new"}]"#, -32600)]
    {
        editor.write(line);
        assert_eq!(editor.read()["error"]["code"], code);
    }
    assert_eq!(world.agent_log().len(), 1);

    let session = editor.ask("session/new", new(router(json!({"version": 1, "backend": "codex"}))))
        ["result"]["sessionId"]
        .take();
    assert_eq!(session, format!("s{}-0", world.agent_pids()[0]));
    assert_eq!(
        editor.ask("_vendor/odd", json!({"a": [1]}))["error"],
        json!({"code": -32601, "message": "scripted failure"})
    );
    assert_eq!(world.received("_vendor/odd")[0]["params"], json!({"a": [1]}));

    let asked = editor.prompt(&session, "@request _vendor/question {\"b\": 2}");
    assert_eq!(
        (&asked["method"], &asked["params"]),
        (&json!("_vendor/question"), &json!({"b": 2, "sessionId": session}))
    );
    editor.write(json!({"jsonrpc": "2.0", "id": asked["id"], "result": "mine"}));
    assert_eq!(editor.read()["params"]["update"]["content"]["text"], "\"mine\"");
}

#[test]
fn a_client_that_does_not_negotiate_sees_only_the_agent() {
    let world = World::new();
    let mut editor = Editor::new(&world, &["--backend", "test"]);
    editor.write(format!(
        "\u{feff}{}\r\n",
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}})
    ));
    assert_eq!(
        editor.read()["result"]["agentCapabilities"],
        json!({"sessionCapabilities": {"close": {}}})
    );
    // A request that was already sent is answered, though stdin has closed since.
    editor.send("session/new", json!({"cwd": "/", "mcpServers": []}));
    drop(editor.server.stdin.take());
    assert!(editor.read()["result"]["sessionId"].is_string());
    assert_eq!((editor.server.wait().unwrap().code(), world.living_agents()), (Some(0), 0));
}

#[test]
fn a_wrong_first_request_is_told_why_and_closed() {
    let world = World::new().with_policy("backends = ['test', 'codex']");
    let (plain, discovery) =
        (json!({"protocolVersion": 1}), json!({"version": 1, "mode": "discovery"}));
    let with = |key: &str, value: Value| {
        let mut params = choosing("test");
        params[key] = value;
        params
    };
    for (flags, method, params, code, part) in [
        (&[][..], "session/new", json!({}), -32600, "first request must be initialize"),
        (&[], "initialize", plain.clone(), -32602, "--backend NAME"),
        (
            &[],
            "initialize",
            choosing("nobody"),
            -32602,
            "no backend \"nobody\". The backends are claude",
        ),
        (&["--backend", "nobody"], "initialize", plain.clone(), -32602, "no backend \"nobody\""),
        (&[], "initialize", with("protocolVersion", json!(2)), -32602, "protocolVersion 1"),
        (&[], "initialize", with("clientCapabilities", json!({})), -32602, "versions must list 1"),
        (
            &[],
            "initialize",
            negotiating(json!({"version": 1, "mode": "backend"})),
            -32602,
            "a `backend`",
        ),
        (
            &["--backend", "test"],
            "initialize",
            choosing("codex"),
            -32602,
            "only the backend \"test\"",
        ),
        (&["--backend", "test"], "initialize", negotiating(discovery), -32602, "only the backend"),
        (&[], "initialize", choosing("pi"), -32603, "policy"),
    ] {
        let mut editor = Editor::new(&world, flags);
        let refusal = editor.ask(method, params);
        assert_eq!(
            (&refusal["id"], &refusal["error"]["code"]),
            (&json!(method), &json!(code)),
            "{refusal}"
        );
        assert_has(refusal["error"]["message"].as_str().unwrap(), &[part]);
        assert!(editor.was_closed(), "{part}");
    }
    assert!(world.agent_log().is_empty());
}

#[test]
fn discovery_says_what_each_backend_offers_or_where_it_failed() {
    let backends = json!({
        "test": {"command": TEST_AGENT},
        "locked": {"command": TEST_AGENT, "env": {"TEST_AGENT_LOGIN": "1"}},
        "broken": {"command": "/bin/sh", "args": ["-c", "echo no licence >&2; exit 3"]},
    });
    let world = World::new().env("AGENTPRISM_BACKENDS", backends);
    let mut editor = Editor::new(&world, &[]);
    let result = editor.ask("initialize", negotiating(json!({"version": 1, "mode": "discovery"})))
        ["result"]
        .take();
    assert_eq!(
        result["agentCapabilities"]["_meta"],
        router(json!({"version": 1, "mode": "discovery", "methods": {"probeBackends": PROBE}}))
    );
    assert_eq!(editor.ask("session/new", json!({}))["error"]["code"], -32601);
    assert_eq!(
        editor.ask(PROBE, json!({"cwd": "here", "mcpServers": []}))["error"]["code"],
        -32602
    );

    let found =
        editor.ask(PROBE, json!({"cwd": world.project(), "mcpServers": []}))["result"]["backends"]
            .take();
    let row = |id: &str| found.as_array().unwrap().iter().find(|row| row["id"] == id).unwrap();
    assert_eq!(
        (&row("test")["available"], &row("test")["configOptions"][0]["id"]),
        (&json!(true), &json!("model"))
    );
    assert_eq!(
        *row("locked"),
        json!({"id": "locked", "name": "locked", "available": false, "stage": "session/new", "error": "scripted failure"})
    );
    assert_has(row("broken"), &["\"stage\":\"initialize\"", "code 3", "no licence"]);
    wait_until("the probed agents have gone", || world.living_agents() == 0);
    assert!(world.prompts().is_empty());
}

#[test]
fn a_crash_or_an_oversize_message_fails_what_is_in_flight() {
    let world = World::new().with_config("limits.message_bytes = 4096");
    for (task, part) in
        [("@crash", "the test agent crashed"), ("@bytes 5000", "limits.message_bytes")]
    {
        let (mut editor, session) = Editor::in_session(&world);
        let failure = editor.prompt(&session, task);
        assert_eq!(failure["id"], "session/prompt");
        assert_has(&failure["error"]["message"], &[part]);
        assert!(editor.was_closed());
    }
    let (mut editor, session) = Editor::in_session(&world);
    assert_has(editor.prompt(&session, &"a".repeat(5000)), &["-32700", "limits.message_bytes"]);
    assert!(editor.was_closed());
    assert_eq!(world.living_agents(), 0);
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn no_agent_is_left_when_the_client_leaves_or_the_server_is_killed() {
    let world = World::new().with_shell_agent(
        &format!("{TEST_AGENT}; echo $$ > $0.pid; exec sleep 600").replace("$0", "$HOME/shell"),
    );
    for is_killed in [false, true] {
        let (mut editor, session) = Editor::in_session(&world);
        editor.prompt(&session, "@echo working\n@hang");
        let pid = world.home().join("shell.pid");
        let _ = std::fs::remove_file(&pid);
        if is_killed {
            editor.server.kill().unwrap()
        } else {
            drop(editor.server.stdin.take())
        }
        editor.server.wait().unwrap();
        wait_until("the agent's stubborn shell has gone", || {
            std::fs::read_to_string(&pid).is_ok_and(|pid| {
                pid.ends_with('\n') && !std::fs::exists(format!("/proc/{}", pid.trim())).unwrap()
            })
        });
        assert_eq!(world.living_agents(), 0);
    }
}

#[test]
#[ignore = "needs a system that can confine"]
fn the_policy_confines_its_agents() {
    let world = World::new().with_policy("confine = true").without("TEST_AGENT_LOG");
    let (mut editor, session) = Editor::in_session(&world);
    let said = editor.prompt(&session, &format!("@try touch {}/escaped", world.home().display()));
    assert_has(&said["params"]["update"]["content"]["text"], &["refused"]);
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn an_agent_that_has_stopped_reading_or_never_answers_ends_with_its_client() {
    let answer = r#"read -r l; echo '{log'; echo '{"level": 1}'; echo '{"id": "initialize", "result": {}}';"#;
    let editors = [answer, ""].map(|start| {
        let world = World::new()
            .with_shell_agent(&format!("{start} exec sleep 600"))
            .env("AGENTPRISM_ACP_INIT_TIMEOUT_MS", 600_000);
        let mut editor = Editor::new(&world, &["--backend", "test"]);
        editor.send("initialize", json!({}));
        if !start.is_empty() {
            assert_eq!(editor.read()["result"], json!({}));
            editor.send("large", json!(["a".repeat(1 << 20)]));
        }
        drop(editor.server.stdin.take());
        (world, editor)
    });
    for (_world, mut editor) in editors {
        wait_until("the server, which waits for its agent, has exited", || {
            editor.server.try_wait().unwrap().is_some()
        });
    }
}
