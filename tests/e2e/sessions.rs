//! Sessions that a program holds open, and those that an agent has stored.

use agentprism_agents::handlers::Handlers;
use agentprism_core::agent::{LoadedTurn, Opening, Steering};
use serde_json::json;

use crate::support::{Observer, PATIENCE, World, assert_has, hold, wait_until};

fn world(meta: serde_json::Value) -> World {
    let offered =
        json!({"loadSession": true, "sessionCapabilities": {"list": {}, "delete": {}, "fork": {}}});
    let world = World::new().with_agent_state().env("AGENTPRISM_ACP_LOADED_TURN_OBSERVE_MS", 50);
    world.offering(json!({"agentCapabilities": offered, "_meta": meta}))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_takes_turns_one_at_a_time_and_can_be_steered_and_cancelled() {
    let world = world(json!({"steering": {"supported": true}}));
    let (agents, observer) = (world.agents(Handlers::default()), Observer::new());
    let session =
        hold(&agents, world.setup("test"), Opening::Fresh, observer.clone()).await.unwrap();
    assert_eq!(session.steer(&"early".into()).await.unwrap(), Steering::Idle);

    let (steered, hanging) = ("@echo one\n@wait go".into(), "@echo two\n@wait never".into());
    let (answer, ()) = tokio::join!(session.prompt(&steered), async {
        observer.until_it_hears("one").await;
        assert_has(session.prompt(&"@echo no".into()).await.unwrap_err(), &["still running"]);
        assert_eq!(session.steer(&" and more".into()).await.unwrap(), Steering::Injected);
        world.write("go", "");
    });
    assert_eq!(answer.unwrap(), "one and more");

    let (answer, ()) = tokio::join!(session.prompt(&hanging), async {
        observer.until_it_hears("two").await;
        session.cancel().await;
    });
    assert_has(answer.unwrap_err(), &["cancelled"]);
    assert_eq!(session.prompt(&"@echo three".into()).await.unwrap(), "three");

    session.close().await;
    assert_has(session.prompt(&"late".into()).await.unwrap_err(), &["has ended"]);
    wait_until("its process is gone", || world.living_agents() == 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "kills, or waits for a kill"]
async fn an_agent_that_ignores_a_cancel_loses_its_session_and_its_process() {
    let world = World::new();
    let (agents, observer) = (world.agents(Handlers::default()), Observer::new());
    let session =
        hold(&agents, world.setup("test"), Opening::Fresh, observer.clone()).await.unwrap();
    let hanging = "@echo begun\n@hang".into();
    let (answer, ()) = tokio::join!(session.prompt(&hanging), async {
        observer.until_it_hears("begun").await;
        assert_eq!(session.steer(&"stop".into()).await.unwrap(), Steering::Unsupported);
        session.cancel().await;
    });
    assert_has(answer.unwrap_err(), &["has ended"]);
    wait_until("its process is gone", || world.living_agents() == 0);
}

#[tokio::test]
async fn stored_sessions_are_listed_resumed_forked_and_deleted() {
    let world = world(json!({}));
    let agents = world.agents(Handlers::default());
    let open = |opening| hold(&agents, world.setup("test"), opening, Observer::new());
    let first = open(Opening::Fresh).await.unwrap();
    first.prompt(&"@echo first".into()).await.unwrap();
    first.close().await;
    let id = first.id().to_owned();

    for (opening, keeps_id) in
        [(Opening::Resume(id.as_str().into()), true), (Opening::Fork(id.as_str().into()), false)]
    {
        let session = open(opening).await.unwrap();
        assert_has(session.prompt(&"@state".into()).await.unwrap(), &["@echo first"]);
        assert_eq!(session.id() == id, keeps_id);
        session.close().await;
    }
    agents.delete_session("test", &id).await.unwrap();
    let left = agents.list_sessions("test", None, None).await.unwrap().sessions;
    assert!(left.len() == 1 && left[0].session_id != id, "{left:?}");
    assert_has(open(Opening::Resume(id.as_str().into())).await.err().unwrap(), &["-32002"]);
    agents.shutdown().await;
}

#[tokio::test]
async fn what_the_agent_does_not_offer_is_refused_before_any_request() {
    let world = World::new();
    let agents = world.agents(Handlers::default());
    for (opening, action) in [
        (Opening::Load as fn(_) -> _, "load"),
        (Opening::Resume, "resume"),
        (Opening::Fork, "fork"),
    ] {
        let opened = hold(&agents, world.setup("test"), opening("s".into()), Observer::new()).await;
        assert_has(opened.err().unwrap(), &[&format!("cannot {action} a session")]);
    }
    assert_has(agents.list_sessions("test", None, None).await.unwrap_err(), &["session/list"]);
    assert_has(agents.delete_session("test", "s").await.unwrap_err(), &["session/delete"]);
    assert_has(agents.providers("test").await.unwrap_err(), &["providers/list"]);
    assert!(world.agent_log().iter().all(|message| message["method"] == "initialize"));
    agents.shutdown().await;
}

/// The last turn of a session that was given `task` in another process.
async fn loaded_turn(world: World, backend: &str, task: &str) -> LoadedTurn {
    let (agents, observer) = (world.agents(Handlers::default()), Observer::new());
    let session =
        hold(&agents, world.setup(backend), Opening::Fresh, Observer::new()).await.unwrap();
    let _ = session.prompt(&task.into()).await;
    session.close().await;
    let loaded =
        hold(&agents, world.setup(backend), Opening::Load(session.id().into()), observer.clone());
    let turn = loaded.await.unwrap().loaded_turn().await.unwrap();
    assert!(!observer.heard().contains("done"), "the history was reported as news");
    agents.shutdown().await;
    turn
}

#[tokio::test]
async fn a_history_that_ends_in_a_message_is_an_answer_only_if_the_plugin_says_so() {
    let completed = LoadedTurn::Completed(json!("done"));
    assert_eq!(loaded_turn(world(json!({})), "claude", "@echo done").await, completed);
    assert_eq!(loaded_turn(world(json!({})), "claude", "@crash").await, LoadedTurn::Interrupted);
    assert_eq!(
        loaded_turn(world(json!({})), "opencode", "@echo done").await,
        LoadedTurn::Interrupted
    );
}

#[tokio::test]
async fn an_agent_that_can_say_what_became_of_the_turn_is_believed() {
    for (status, expected) in [
        ("completed", LoadedTurn::Completed(json!("done"))),
        ("running", LoadedTurn::Completed(json!("done at last"))),
        ("interrupted", LoadedTurn::Interrupted),
    ] {
        let world =
            world(json!({"loadedTurn": {"supported": true}})).env("TEST_AGENT_LOADED_TURN", status);
        assert_eq!(loaded_turn(world, "test", "@echo done").await, expected);
    }
}

#[tokio::test]
async fn the_wait_for_a_loaded_turn_ends_if_its_agent_stays_silent() {
    let world = world(json!({"loadedTurn": {"supported": true}}))
        .env("TEST_AGENT_LOADED_TURN", "stuck")
        .env("AGENTPRISM_ACP_LOADED_TURN_MAX_WAIT_MS", 50);
    let turn = tokio::time::timeout(PATIENCE, loaded_turn(world, "test", "@echo done")).await;
    assert_has(format!("{turn:?}"), &["Failed", "limits.loaded_turn_wait_ms"]);
}
