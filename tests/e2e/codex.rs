//! The Codex plugin, against the test agent offering what the stock adapter and the fork offer.

use agentprism_agents::handlers::Handlers;
use agentprism_core::agent::{Opening, Setup};
use serde_json::{Value, json};

use crate::support::{Observer, World, assert_has, hold};

fn world(name: &str) -> World {
    let session = json!({"title": {}, "systemPrompt": {}});
    let capabilities = json!({"mcpCapabilities": {"http": true}, "sessionCapabilities": session});
    World::new().offering(json!({"agentInfo": {"name": name}, "agentCapabilities": capabilities}))
}

const FORK: &str = "@automatalabs/codex-acp";

#[test]
fn the_stock_adapter_gets_a_title_and_the_tool_on_a_shared_process() {
    let world = world("stock");
    let body = r#"return parallel([1, 2].map((value) => () =>
        agent(`@submit {"value": ${value}}`, { model: 'codex', label: 'mine', schema: { type: 'integer' } })))"#;
    assert_eq!((world.run(body).result(), world.agent_pids().len()), (json!([1, 2]), 1));
    assert_eq!(world.received("session/set_title")[0]["params"]["title"], "mine");
    assert_eq!(world.received("session/prompt")[0]["params"]["_meta"], Value::Null);
}

#[test]
fn the_fork_gets_a_strict_schema_and_the_script_gets_its_own_shape_back() {
    let world = world(FORK);
    let body = r#"return agent('@echo {"value": [{"a": null, "b": null}]}', { model: 'codex', schema: { type: 'array',
        items: { type: 'object', properties: { a: { type: ['string', 'null'] }, b: { type: 'integer' } }, required: ['a'] } } })"#;
    assert_eq!(world.run(body).result(), json!([{"a": null}]));
    let sent = &world.received("session/prompt")[0]["params"]["_meta"]["outputSchema"];
    let item = &sent["properties"]["value"]["items"];
    assert_eq!(
        (&item["required"], &item["additionalProperties"]),
        (&json!(["a", "b"]), &json!(false))
    );
    assert_eq!(world.received("session/new")[0]["params"]["mcpServers"], json!([]));
}

#[tokio::test]
async fn instructions_take_the_best_route_that_the_agent_has() {
    for (world, route) in
        [(world(FORK), "_meta"), (world("stock"), "systemPrompt"), (World::new(), "")]
    {
        let agents = world.agents(Handlers::default());
        let setup =
            Setup { developer_instructions: Some("Be brief.".to_owned()), ..world.setup("codex") };
        let session = hold(&agents, setup, Opening::Fresh, Observer::new()).await.unwrap();
        session.prompt(&"Go.".into()).await.unwrap();
        match route {
            "" => assert_eq!(world.prompts(), ["Be brief."]),
            key => assert_has(&world.received("session/new")[0]["params"][key], &["Be brief."]),
        }
        agents.shutdown().await;
    }
}
