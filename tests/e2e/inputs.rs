//! What else a script can give an agent: images, MCP servers and `_meta`.

use serde_json::json;

use crate::support::{TEST_AGENT, TRUST, World, assert_has};

const IMAGES: &str = r"images: [{ data: 'aGVs\nbG8=', mimeType: 'image/png' }]";

#[test]
fn images_go_with_the_task_and_not_with_a_repair() {
    let world = World::new()
        .offering(json!({"agentCapabilities": {"promptCapabilities": {"image": true}}}));
    world
        .run(&format!(
            "await agent('@turn 2 @echo 1', {{ {IMAGES}, schema: {{ type: 'integer' }} }})"
        ))
        .completed();
    let sent = world.received("session/prompt");
    assert_eq!(
        sent[0]["params"]["prompt"][1],
        json!({"data": "aGVsbG8=", "mimeType": "image/png", "type": "image"})
    );
    assert_eq!(sent[1]["params"]["prompt"].as_array().unwrap().len(), 1);
}

#[test]
fn an_agent_that_takes_no_images_is_not_asked_about_one() {
    let world = World::new();
    let ran = world.run(&format!("await agent('a', {{ {IMAGES} }})"));
    assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &["cannot be sent images"]);
    assert_eq!(world.prompts().len(), 0);
}

#[test]
#[ignore = "a load test"]
fn the_largest_images_fit_in_a_plugin() {
    let world = World::new()
        .offering(json!({"agentCapabilities": {"promptCapabilities": {"image": true}}}));
    let body = "return agent('a', { images: [{ data: 'AAAA'.repeat(2_097_000), mimeType: 'image/png' }] })";
    assert_eq!(world.run(body).result(), "ok");
}

#[test]
fn a_bad_option_is_refused_by_name() {
    let world = World::new().env(TRUST, 1);
    for (options, problem) in [
        (
            "images: [{ data: ' ', mimeType: 'image/png' }]",
            "`images[0]`: `data` and `mimeType` cannot be blank",
        ),
        (
            "images: [{ data: 'data:image/png;base64,AAAA', mimeType: 'image/png' }]",
            "after its comma",
        ),
        ("images: ['shot.png']", "an object with `data` and `mimeType`"),
        ("images: [{ data: 'A'.repeat(9e6), mimeType: 'image/png' }]", "larger than 8 MiB"),
        ("mcpServers: [{ name: 'a', url: 'x' }]", "`type`"),
        ("mcpServers: [{ name: 'a', command: 'x', env: { A: 'b' } }]", "mcpServers[0].env"),
        ("mcpServers: [0, 1].map(() => ({ name: 'a', command: 'x' }))", "\"a\" twice"),
        (
            "mcpServers: [{ type: 'sse', name: 'a', url: 'x' }]",
            "cannot reach the MCP server \"a\" over sse",
        ),
        ("meta: []", "`meta`"),
        ("stallMs: -1", "`stallMs`: a time limit cannot be negative"),
    ] {
        let ran = world.run(&format!("await agent('a', {{ {options} }})"));
        assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &[problem]);
    }
    assert_eq!(world.received("session/new").len(), 0);
}

#[test]
fn meta_is_layered_and_everything_is_applied_again_after_a_reopen() {
    let backend =
        json!({"command": TEST_AGENT, "sessionMeta": {"a": {"x": 1, "y": 1}, "runId": "mine"}});
    let world = World::new()
        .with_agent_state()
        .env(TRUST, "true")
        .env("AGENTPRISM_BACKENDS", json!({"test": backend}));
    let body = "return agent('@turn 1 @fail -32000\\n@state', { meta: { a: { y: 2 } }, promptMeta: { p: 1, outputSchema: 1 },
        model: 'test/large', mode: 'plan', configOptions: { fast: true }, schema: { type: 'object' },
        mcpServers: [{ name: 'docs', command: '/bin/cat' }] })";
    world.run(body).paused("auth_required");
    let state = world.resume(&[]).result();
    assert_eq!(state["_meta"], json!({"a": {"x": 1, "y": 2}, "runId": world.latest_run()}));
    assert_eq!(state["options"], json!({"model": "large", "mode": "plan", "fast": true}));
    assert_eq!(state["mcpServers"][0]["name"], "docs");
    let meta = &world.received("session/prompt")[1]["params"]["_meta"];
    assert_eq!(*meta, json!({"p": 1, "outputSchema": {"type": "object"}}));
}

#[test]
fn what_could_widen_an_agents_powers_needs_the_users_trust() {
    let config = "[backends.claude.session_meta]\nclaudeCode.options.disallowedTools = ['Bash']";
    let world = World::new().with_config(config);
    let ask = |world: &World, options: &str| {
        world.run(&format!("return agent('a', {{ model: 'claude', {options} }})"))
    };
    assert_eq!(ask(&world, "meta: { claudeCode: { options: { maxTurns: 3 } } }").result(), "ok");
    let widening = [
        ("mcpServers: [{ name: 'a', command: '/bin/cat' }]", "MCP server \"a\""),
        (
            "meta: { claudeCode: { options: { allowedTools: ['Bash'] } } }",
            "meta: \"claudeCode.options.allowedTools\" = [\"Bash\"]",
        ),
        ("meta: { claudeCode: { options: { disallowedTools: [] } } }", "disallowedTools"),
        ("meta: { claudeCode: null }", "meta: \"claudeCode\" = null"),
        ("promptMeta: { other: 1 }", "promptMeta: \"other\" = 1"),
    ];
    for (options, named) in widening {
        assert_has(
            ask(&world, options).paused("approval_required")["detail"].as_str().unwrap(),
            &[named, TRUST],
        );
    }
    assert_eq!(world.prompts().len(), 1);
    assert_eq!(ask(&world.env(TRUST, 1), widening[1].0).result(), "ok");
}

#[test]
fn images_and_meta_are_part_of_a_calls_identity_and_time_limits_are_not() {
    let world = World::new()
        .offering(json!({"agentCapabilities": {"promptCapabilities": {"image": true}}}));
    world.run("for (const task of 'abc') await agent(task)").completed();
    let body = format!(
        "await agent('a', {{ stallMs: 60000 }}); await agent('b', {{ {IMAGES} }}); await agent('c', {{ meta: {{ x: 1 }} }})"
    );
    let reasons = crate::reuse::reasons(&crate::reuse::rerun(&world, &body, &[]));
    assert_eq!(reasons, json!({"agent 2": "options-changed", "agent 3": "options-changed"}));
}
