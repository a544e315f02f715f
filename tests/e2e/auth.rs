//! Logins and providers, and where their secrets must not go.

use agentprism_agents::handlers::Handlers;
use agentprism_agents::{Agents, AuthResolution, AuthState, Provider};
use agentprism_core::agent::{CallError, TurnRequest};
use serde_json::{Value, json};

use crate::support::{Observer, World, assert_has};

const SECRET: &str = "opensesame-0123456";

fn world() -> World {
    let offered = json!({"auth": {"logout": {}}, "providers": {}});
    World::new().offering(
        json!({"authMethods": [{"id": "key", "name": "A key"}], "agentCapabilities": offered}),
    )
}

async fn ask(world: &World, agents: &Agents, task: &str) -> Result<Value, CallError> {
    let call =
        TurnRequest { setup: world.setup("test"), prompt: task.into(), ..Default::default() };
    let scope = std::sync::Arc::new(agents.scope_of(&world.project())?);
    let observer = Observer::new();
    let result = agentprism_agents::ask_once(scope, &call, observer.clone()).await;
    assert!(!format!("{result:?} {}", observer.heard()).contains(SECRET), "{result:?}");
    result
}

#[tokio::test]
async fn a_login_reaches_each_new_process_until_a_logout() {
    let meta = json!({"gateway": {"key": SECRET}}).as_object().unwrap().clone();
    let env = [("TEST_KEY".to_owned(), SECRET.to_owned())].into();
    for resolution in [AuthResolution::Env(env), AuthResolution::Meta(meta)] {
        let world = world().env("TEST_AGENT_LOGIN", 1);
        let agents = world.agents(Handlers::default());
        let state = || agents.auth_state("test").unwrap();
        assert!(matches!(ask(&world, &agents, "a").await, Err(CallError::Paused(_))));
        assert_eq!(state(), AuthState::AuthRequired);
        let unknown = agents.complete_auth("test", "card", AuthResolution::Completed).await;
        assert_has(unknown.unwrap_err(), &["It offers: key"]);

        assert!(agents.complete_auth("test", "key", resolution).await.unwrap());
        assert_eq!(state(), AuthState::CredentialsHeld);
        let split =
            ask(&world, &agents, "@once first @crash\n@echo opens\n@echo esame-0123456").await;
        assert_eq!((split.unwrap(), state()), (json!("[REDACTED]"), AuthState::Authenticated));

        agents.logout("test").await.unwrap();
        assert!(matches!(ask(&world, &agents, "a").await, Err(CallError::Paused(_))));
        agents.shutdown().await;
    }
}

#[tokio::test]
async fn a_provider_is_set_again_on_each_new_process_and_a_refused_one_is_not() {
    let world = world();
    let agents = world.agents(Handlers::default());
    let provider = |id: &str| Provider {
        provider_id: id.to_owned(),
        api_type: "any".to_owned(),
        base_url: "http://gateway.test".to_owned(),
        headers: [("Authorization".to_owned(), format!("Bearer {SECRET}"))].into(),
    };
    let refusal = agents.set_provider("test", provider("other")).await.unwrap_err().to_string();
    assert!(refusal.contains("no such provider") && !refusal.contains(SECRET), "{refusal}");
    agents.set_provider("test", provider("main")).await.unwrap();
    ask(&world, &agents, "a").await.unwrap();
    agents.disable_provider("test", "main").await.unwrap();
    assert_eq!(agents.providers("test").await.unwrap(), json!([{"providerId": "main"}]));

    let last = world.agent_pids().pop().unwrap();
    let methods = |pid: &str| {
        let log =
            world.agent_log().into_iter().filter(|m| m["pid"] == pid.parse::<Value>().unwrap());
        log.map(|message| message["method"].as_str().unwrap().to_owned())
            .take(3)
            .collect::<Vec<_>>()
    };
    assert_eq!(methods(&world.agent_pids()[1]), ["initialize", "providers/set", "session/new"]);
    assert_eq!(methods(&last), ["initialize", "providers/disable", "providers/list"]);
    agents.shutdown().await;
}

#[test]
fn an_agents_own_key_stays_out_of_the_store_the_events_and_the_logs() {
    let world = World::new()
        .env("CLAUDE_CODE_OAUTH_TOKEN", SECRET)
        .env("RUST_LOG", "trace,cranelift=off,wasmtime=off");
    let body = r"return [await agent('@env CLAUDE_CODE_OAUTH_TOKEN', { model: 'claude' }),
        await agent('@sh echo $CLAUDE_CODE_OAUTH_TOKEN >&2\n@crash', { model: 'claude' })]";
    let ran = world.run(body);
    assert_eq!(ran.partial_result(), json!(["[REDACTED]", null]));
    assert_has(&ran.stderr, &["an answer held a credential"]);
    let stored = String::from_utf8_lossy(&std::fs::read(world.database()).unwrap()).into_owned();
    assert_has(&stored, &["the test agent crashed"]);
    for text in [ran.stdout, ran.stderr, stored] {
        assert!(!text.contains(SECRET));
    }
}
