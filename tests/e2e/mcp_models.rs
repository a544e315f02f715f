//! Where a host's calls go when neither the script nor the user names a backend.

use serde_json::{Value, json};

use crate::support::{META, McpClient, World};

const BODY: &str = "return agent('@echo ran', { label: 'step' })";

fn world() -> World {
    World::new().without("AGENTPRISM_DEFAULT_BACKEND")
}

fn next_with(client: &mut McpClient, key: &str) -> Value {
    std::iter::repeat_with(|| client.next_message())
        .find(|message| message.get("id").is_some())
        .filter(|message| message.get(key).is_some())
        .unwrap_or_else(|| panic!("the next request or response has no `{key}`"))
}

#[test]
fn a_host_without_forms_gets_a_backend_that_works() {
    assert_eq!(McpClient::connect(&world()).run(BODY)["result"], "ran");
}

#[test]
fn a_chosen_model_is_used_and_a_reuse_keeps_it_without_asking() {
    let world = world();
    let mut client = McpClient::spawn(&world, world.command(&["mcp", "--in-process"]));
    let mut introduction = McpClient::introduction();
    introduction["capabilities"] = json!({"elicitation": {}});
    client.request("initialize", introduction);
    client.notify("notifications/initialized", json!({}));

    let request = client.begin_run(BODY);
    let form = next_with(&mut client, "method");
    let specs = form["params"]["requestedSchema"]["properties"]["agent_0_model"]["enum"].as_array();
    let mut specs = specs.unwrap().iter().filter_map(Value::as_str);
    let spec = specs.rfind(|spec| spec.starts_with("test/")).unwrap();
    let answer = json!({"action": "accept", "content": {"agent_0_model": spec}});
    client.write_line(&json!({"jsonrpc": "2.0", "id": form["id"], "result": answer}).to_string());
    let first = client.outcome(request);
    assert_eq!(first["result"], "ran");
    let set = world.received("session/set_config_option");
    assert_eq!(set.last().unwrap()["params"]["value"], spec["test/".len()..]);

    client.begin(
        json!({"action": "run", "script": format!("{META}{BODY}"), "reuse": first["runId"]}),
    );
    let second = next_with(&mut client, "result");
    assert_eq!(second["result"]["structuredContent"]["result"], "ran");
    assert_eq!(world.prompts().len(), 1);
}
