//! The injected MCP tool for structured answers, and the processes that it reserves.

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::support::{World, assert_has, wait_until};

const SCHEMA: &str = "const schema = { type: 'object', properties: { n: { type: 'integer', minimum: 1 } }, required: ['n'] };\n";

fn world() -> World {
    World::new().offering(json!({"agentCapabilities": {"mcpCapabilities": {"http": true}}}))
}

fn servers(world: &World) -> Vec<Value> {
    world.received("session/new").iter().map(|new| new["params"]["mcpServers"].clone()).collect()
}

#[test]
fn the_tool_says_what_is_wrong_and_keeps_a_valid_input() {
    let world = world();
    let task = r#"@submit {"n": 0}\n@submit {"n": 2}\n@submit {}\n@echo {"n": 9}"#;
    assert_eq!(
        world.run(&format!("{SCHEMA}return agent('{task}', {{ schema }})")).result(),
        json!({"n": 2})
    );
    let replies = world.received("submitted");
    assert_has(&replies[0]["result"], &["at /n: 0 is less than the minimum", r#""isError":true"#]);
    assert_has(&replies[1]["result"], &["recorded"]);
    assert_eq!(world.prompts().len(), 1);
    assert_has(&world.prompts()[0], &["StructuredOutput tool of the MCP server structured_output"]);
}

#[test]
fn a_schema_that_is_no_object_is_offered_inside_one() {
    let body = r#"return [await agent('@submit {"value": [1]}', { schema: { type: 'array' } }),
        (await agent('@tools', { schema: { type: 'array' } }))[0].inputSchema.properties]"#;
    assert_eq!(world().run(body).result(), json!([[1], {"value": {"type": "array"}}]));
}

#[test]
fn attempts_are_bounded_and_the_last_input_is_kept() {
    let world = world();
    let body = format!(
        r#"{SCHEMA}await agent('@submit {{"n": -7}}\n'.repeat(15) + '@wait never', {{ schema }})"#
    );
    let ran = world.run(&body);
    assert_has(ran.failure("SCHEMA_NONCOMPLIANCE"), &["15 attempts", "at /n"]);
    assert_eq!(ran.json()["failedCalls"][0]["output"], r#"{"n":-7}"#);
    assert_eq!(world.received("session/cancel").len(), 1);
}

#[test]
fn an_answer_that_was_given_survives_a_failure_after_it() {
    let body = format!(r#"{SCHEMA}return agent('@submit {{"n": 1}}\n@fail -32603', {{ schema }})"#);
    assert_eq!(world().run(&body).result(), json!({"n": 1}));
    let body = format!(
        r#"{SCHEMA}return agent('@submit {{"n": 1}}\n@wait never', {{ schema, stallMs: 2000 }})"#
    );
    assert_eq!(world().run(&body).result(), json!({"n": 1}));
}

#[test]
fn a_wrapper_that_is_written_out_is_taken_off() {
    let body =
        r#"return agent('@echo {"value": {"n": 1}}', { schema: { type: ['object', 'null'] } })"#;
    assert_eq!(world().run(body).result(), json!({"n": 1}));
}

#[test]
fn each_call_has_a_process_to_itself_and_the_surplus_is_reaped() {
    let world = world().with_config("limits.idle_process_ms = 1500");
    let body = format!(
        r#"{SCHEMA}const ask = (n) => agent(`@wait go\n@submit {{"n": ${{n}}}}`, {{ schema }});
        const all = await parallel([1, 2, 3, 4].map((n) => () => ask(n)));
        return [...all, await ask(5), await agent('@wait end')]"#
    );
    let run = world.start(&body, &[]);
    world.wait_for_prompts(4);
    assert_eq!(world.living_agents(), 4);
    world.write("go", "");
    world.wait_for_prompts(6);
    wait_until("only the pool is left", || world.living_agents() == 1);
    world.write("end", "");
    assert_eq!(
        run.finish().result(),
        json!([{"n": 1}, {"n": 2}, {"n": 3}, {"n": 4}, {"n": 5}, "ok"])
    );
    let pids: Vec<_> = world.received("session/new").iter().map(|new| new["pid"].clone()).collect();
    assert!(pids[..4].contains(&pids[4]) && !pids[..5].contains(&pids[5]), "{pids:?}");
}

#[test]
fn an_agent_with_no_http_or_that_declines_gets_no_tool_and_shares_its_process() {
    let declining =
        json!({"test": {"command": crate::support::TEST_AGENT, "structuredOutputTool": false}});
    for world in [World::new(), world().env("AGENTPRISM_BACKENDS", declining)] {
        let body = "return parallel([1, 2].map((n) => () => agent(`@echo ${n}`, { schema: { type: 'integer' } })))";
        assert_eq!(world.run(body).result(), json!([1, 2]));
        assert_eq!((servers(&world), world.agent_pids().len()), (vec![json!([]); 2], 1));
    }
}

#[test]
fn the_listener_wants_a_live_token_its_own_host_and_no_origin() {
    let world = world();
    let body = format!(
        r#"{SCHEMA}for (const wait of ['', '@wait go']) await agent(`${{wait}}\n@submit {{"n": 1}}`, {{ schema }})"#
    );
    let run = world.start(&body, &[]);
    world.wait_for_prompts(2);
    let urls: Vec<_> = servers(&world)
        .iter()
        .map(|all| all[0]["url"].as_str().unwrap().replace("http://", ""))
        .collect();
    let [(host, spent), (_, live)] = [0, 1].map(|n| urls[n].split_once('/').unwrap());
    let status = |path: &str, headers: &str| {
        let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
        let request = format!(
            "POST /{path} HTTP/1.0\r\n{headers}\r\nAccept: application/json, text/event-stream\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{ping}",
            ping.len()
        );
        let (mut stream, mut start) = (std::net::TcpStream::connect(host).unwrap(), [0; 12]);
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_exact(&mut start)).unwrap();
        String::from_utf8_lossy(&start[9..]).into_owned()
    };
    let ours = format!("Host: {host}");
    assert_eq!([live, spent, "mcp"].map(|path| status(path, &ours)), ["200", "404", "404"]);
    assert_eq!(status(live, "Host: rebound.test"), "403");
    assert_eq!(status(live, &format!("{ours}\r\nOrigin: http://page.test")), "403");
    world.write("go", "");
    run.finish().completed();
}
