//! Single calls, sessions, logins and handlers.

use std::time::Duration;

use agentprism_sdk::*;
use serde_json::{Map, Value, json};

use crate::support::{World, assert_has};

#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
enum Grade {
    Pass,
    Fail { because: Vec<String> },
}

#[tokio::test]
async fn a_typed_answer_is_repaired_and_its_cost_counted() {
    let world = World::new();
    let client = world.client().build().unwrap();
    let agent = client.agent("test").returning::<Grade>();
    let reply =
        agent.ask("@turn 1 @echo 5\n@turn 2 @echo {\"Fail\": {\"because\": [\"slow\"]}}").await;
    let reply = reply.unwrap();
    assert_eq!(reply.value, Grade::Fail { because: vec!["slow".into()] });
    assert_eq!((reply.usage.total, reply.usage.cost), (30, 0.02));
    assert_eq!(json!(reply.session_id), world.received("session/prompt")[0]["params"]["sessionId"]);
    let error = agent.ask("@echo 5").await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Schema
            && error.usage().total > 15
            && error.session_id().is_some()
    );
    client.shutdown().await;
    assert_eq!(world.living_agents(), 0);
}

#[tokio::test]
async fn settings_reach_the_agent_and_bad_ones_are_named() {
    let world = World::new();
    world.write("sub/file", "");
    let client = world.client().build().unwrap();
    let agent = client
        .agent("large")
        .cwd("sub")
        .mode("plan")
        .effort(Effort::High)
        .config_option("fast", true);
    let agent = agent.meta("mine", 1).mcp_server(json!({"name": "files", "command": "/bin/cat"}));
    let state: Value = agent.ask("@state").await.unwrap().value.parse().unwrap();
    assert_eq!(
        state["options"],
        json!({"model": "large", "mode": "plan", "thinking": "high", "fast": true})
    );
    assert_eq!(
        (&state["cwd"], &state["_meta"]["mine"]),
        (&json!(world.project().join("sub")), &json!(1))
    );
    assert_eq!(state["mcpServers"][0]["command"], "/bin/cat");

    let plain = || client.agent("");
    for (agent, prompt, kind, part) in [
        (client.agent("codx/a"), "a".into(), ErrorKind::InvalidInput, "Did you mean \"codex/a\""),
        (plain().cwd("nowhere"), "a".into(), ErrorKind::InvalidInput, "nowhere"),
        (
            plain().config_option("fast", 1),
            "a".into(),
            ErrorKind::InvalidInput,
            "a string or a boolean",
        ),
        (
            plain().mcp_server(json!({"name": "a"})),
            "a".into(),
            ErrorKind::InvalidInput,
            "give `command`",
        ),
        (plain(), Prompt::new("a").image("image/png", "%"), ErrorKind::InvalidInput, "not base64"),
        (plain(), " ".into(), ErrorKind::InvalidInput, "blank"),
        (plain().timeout(Duration::from_millis(50)), "@wait never".into(), ErrorKind::Timeout, ""),
        (plain(), "@fail -32603".into(), ErrorKind::Agent, "scripted failure"),
        (plain(), "@fail -32000".into(), ErrorKind::AuthRequired, ""),
    ] {
        let error = agent.ask(prompt).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_has(error, &[part]);
    }
    client.shutdown().await;
}

#[tokio::test]
async fn a_session_is_steered_cancelled_listed_and_reopened() {
    let sessions = json!({"list": {}, "delete": {}, "fork": {}});
    let offers = json!({"_meta": {"steering": {"supported": true}, "loadedTurn": {"supported": true}}, "agentCapabilities": {"loadSession": true, "sessionCapabilities": sessions}});
    let world =
        World::new().with_agent_state().offering(offers).env("TEST_AGENT_LOADED_TURN", "completed");
    let client = world.client().build().unwrap();
    let (agent, mut events) = (client.agent("test").label("held"), client.events());
    let session = agent.session().await.unwrap();
    assert_eq!(session.steer("early").await.unwrap(), Steering::Idle);
    let (cut, steered) = tokio::join!(session.prompt("@echo working\n@wait never"), async {
        while !matches!(events.next().await.unwrap().kind, AgentEventKind::Text { .. }) {}
        let steered = session.steer("faster").await;
        session.cancel().await;
        steered
    });
    assert_eq!(
        (cut.unwrap_err().kind(), steered.unwrap()),
        (ErrorKind::Cancelled, Steering::Injected)
    );
    let reply = session.prompt("@echo last").await.unwrap();
    assert_eq!((reply.value.as_str(), reply.usage.total), ("last", 15));
    let id = session.id().to_owned();
    session.close().await;

    let backend = client.backend("Test");
    assert_eq!(backend.sessions(Some(".".as_ref()), None).await.unwrap().sessions[0].id, id);
    let loaded = agent.load_session(&id).await.unwrap();
    assert_eq!(loaded.last_answer().await.unwrap().unwrap(), "last");
    loaded.close().await;
    assert_ne!(agent.fork_session(&id).await.unwrap().id(), id);
    let resumed = agent.resume_session(&id).await.unwrap();
    assert_has(resumed.prompt("@state").await.unwrap().value, &["@echo last"]);
    resumed.close().await;
    backend.delete_session(&id).await.unwrap();
    assert!(agent.resume_session(&id).await.is_err());
    client.shutdown().await;
}

#[tokio::test]
async fn logins_and_providers_are_held_by_the_client() {
    let offered = json!({"auth": {"logout": {}}, "providers": {}});
    let offers =
        json!({"authMethods": [{"id": "key", "name": "A key"}], "agentCapabilities": offered});
    let world = World::new().offering(offers).env("TEST_AGENT_LOGIN", 1);
    let client = world.client().gateway_login(true).terminal_login(true).build().unwrap();
    let (agent, backend) = (client.agent("test"), client.backend("test"));
    assert_eq!(agent.ask("a").await.unwrap_err().kind(), ErrorKind::AuthRequired);
    assert_eq!(backend.auth_state().unwrap(), AuthState::AuthRequired);

    let method = backend.auth_methods().await.unwrap().remove(0);
    assert_eq!(method.json, json!({"id": "key", "name": "A key"}));
    let login = Login::Env([("TEST_KEY".to_owned(), "opensesame-0123456".to_owned())].into());
    backend.log_in(&method.id, login).await.unwrap();
    assert_eq!(agent.ask("@env TEST_KEY").await.unwrap().value, "[REDACTED]");
    let (mut events, mut thought) = (client.events(), String::new());
    let think = |text| {
        let update = json!({"sessionUpdate": "agent_thought_chunk", "content": {"type": "text", "text": text}});
        format!("@notify session/update {}\n", json!({"update": update}))
    };
    agent.ask(["Try opens", "esame-0123456."].map(think).concat()).await.unwrap();
    while !thought.ends_with('.') {
        if let AgentEventKind::Update { json, .. } = events.next().await.unwrap().kind {
            thought += json["content"]["text"].as_str().unwrap();
        }
    }
    assert_eq!(thought, "Try [REDACTED].");
    assert_eq!(backend.providers().await.unwrap(), [json!({"providerId": "main"})]);
    backend
        .set_provider(Provider::new("main", "any", "http://gateway.test").header("A", "b"))
        .await
        .unwrap();
    assert_eq!(world.received("providers/set")[0]["params"]["headers"], json!({"A": "b"}));
    backend.disable_provider("main").await.unwrap();
    backend.log_out().await.unwrap();
    assert_eq!(agent.ask("a").await.unwrap_err().kind(), ErrorKind::AuthRequired);
    let told = &world.received("initialize")[0]["params"]["clientCapabilities"];
    assert_eq!([&told["auth"]["_meta"]["gateway"], &told["_meta"]["terminal-auth"]], [true, true]);
    assert_has(client.backend("none").auth_state().unwrap_err(), &["The backends are"]);
    client.shutdown().await;
}

struct Echo;

impl RequestHandler for Echo {
    async fn handle(&self, request: ClientRequest) -> Result<Value, String> {
        match request.method.as_str() {
            "terminal/kill" => Err("no".into()),
            method => Ok(json!([method, request.params["path"], request.label, request.backend])),
        }
    }
}

impl PermissionResolver for Echo {
    async fn resolve(&self, request: PermissionRequest) -> Permission {
        assert_eq!(request.tool_call["rawInput"]["path"], "build");
        Permission::Select(request.options[0].id.clone())
    }

    fn takes_forms(&self) -> bool {
        true
    }

    async fn fill_form(&self, form: Form) -> Option<Map<String, Value>> {
        Some(Map::from_iter([("asked".to_owned(), form.message.into())]))
    }
}

#[tokio::test]
async fn exactly_the_handlers_that_are_given_are_advertised_and_served() {
    let world = World::new();
    let echo = std::sync::Arc::new(Echo);
    let client =
        world.client().file_reader(Echo).terminals(echo.clone()).permissions(echo).build().unwrap();
    for (task, expected) in [
        (
            r#"@request fs/read_text_file {"path": "/a"}"#,
            r#"["fs/read_text_file","/a","agent","test"]"#,
        ),
        ("@request fs/read_text_file", "-32602"),
        (
            r#"@request terminal/create {"command": "ls"}"#,
            r#"["terminal/create",null,"agent","test"]"#,
        ),
        (
            r#"@request terminal/output {"terminalId": "ls"}"#,
            r#"["terminal/output",null,"agent","test"]"#,
        ),
        (
            r#"@request terminal/wait_for_exit {"terminalId": "ls"}"#,
            r#"["terminal/wait_for_exit",null,"agent","test"]"#,
        ),
        (
            r#"@request terminal/release {"terminalId": "ls"}"#,
            r#"["terminal/release",null,"agent","test"]"#,
        ),
        (r#"@request terminal/kill {"terminalId": "ls"}"#, "-32603"),
        ("@request fs/write_text_file", "-32601"),
        ("@request terminal/other", "-32601"),
        (
            r#"@request elicitation/create {"mode": "form", "message": "Who?"}"#,
            r#"{"action":"accept","content":{"asked":"Who?"}}"#,
        ),
        ("@permission", "always"),
    ] {
        assert_eq!(client.agent("test").ask(task).await.unwrap().value, expected);
    }
    let advertised = &world.received("initialize")[0]["params"]["clientCapabilities"];
    assert_eq!(advertised["fs"], json!({"readTextFile": true, "writeTextFile": false}));
    assert_eq!((&advertised["terminal"], &advertised["auth"]), (&json!(true), &Value::Null));
    client.shutdown().await;
}

#[tokio::test]
async fn the_policy_holds_for_single_calls() {
    let world = World::new().with_policy("backends = ['codex']");
    let client = world.client().build().unwrap();
    assert_eq!(client.agent("test").ask("a").await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(client.agent("test").session().await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(world.agent_log(), [] as [Value; 0]);
}

#[tokio::test]
async fn a_hook_can_be_tested_with_no_client() {
    struct Echo;

    impl PermissionResolver for Echo {
        async fn resolve(&self, request: PermissionRequest) -> Permission {
            Permission::Select(request.options[0].id.clone())
        }
    }

    impl CheckpointHandler for Echo {
        async fn answer(&self, checkpoint: Checkpoint) -> Option<Value> {
            Some(checkpoint.prompt.into())
        }
    }

    impl Approver for Echo {
        async fn approves(&self, terms: Terms) -> bool {
            terms.subject == "ours"
        }
    }

    impl RequestHandler for Echo {
        async fn handle(&self, request: ClientRequest) -> Result<Value, String> {
            Ok(json!([request.method, request.params]))
        }
    }

    let mut request = PermissionRequest::new("Read it", json!({"kind": "read"}));
    request.options.push(PermissionOption::new("yes", "Allow", "allow_once"));
    assert_eq!(Echo.resolve(request).await, Permission::Select("yes".to_owned()));
    assert_eq!(Echo.fill_form(Form::new("Which?", json!({}))).await, None);
    assert_eq!(
        Echo.answer(Checkpoint::new("Name?", CheckpointKind::Input)).await,
        Some(json!("Name?"))
    );
    assert!(Echo.approves(Terms::new("ours")).await);
    let handled = Echo.handle(ClientRequest::new("terminal/kill", json!({}))).await;
    assert_eq!(handled, Ok(json!(["terminal/kill", {}])));
}

#[tokio::test(flavor = "multi_thread")]
async fn choices_are_listed_tools_are_limited_and_updates_come_whole() {
    let world = World::new();
    let client = world.client().permissions(Permission::Deny).build().unwrap();
    let printed = world.cli(&["config", "test", "--json"]).stdout;
    let choices = client.backend("test").choices(None).await.unwrap();
    assert!(
        !choices.models.is_empty() && choices.models.iter().all(|model| printed.contains(model))
    );

    let (agent, mut events) = (client.agent("test"), client.events());
    let plan = json!({"sessionUpdate": "plan", "entries": []});
    agent.ask(format!("@notify session/update {}", json!({"update": plan}))).await.unwrap();
    loop {
        if let AgentEventKind::Update { json, .. } = events.next().await.unwrap().kind {
            assert_eq!(json, plan);
            break;
        }
    }
    let allowed = agent.allowed_tools(["Delete the build folder"]);
    assert_eq!(allowed.ask("@permission").await.unwrap().value, "yes");
    assert_eq!(
        allowed.denied_tools(["Delete the build folder"]).ask("@permission").await.unwrap().value,
        "no"
    );
    client.shutdown().await;
}
