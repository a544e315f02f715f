//! What agents ask in mid-turn: permission to use a tool, and forms.

use agentprism_agents::handlers::Handlers;
use agentprism_core::agent::{Opening, Setup, StandingAnswers};
use serde_json::{Value, json};

use crate::support::{Observer, Terminal, World, assert_has, hold, wait_until};

fn waiting(world: &World, count: usize) -> Value {
    world.wait_for_prompts(1);
    let listed = || world.on_latest("answer", &["--json"]).json();
    wait_until("the requests wait", || listed().as_array().unwrap().len() == count);
    listed()
}

fn answers(world: &World) -> Vec<(Value, Value)> {
    let events = world.events().into_iter().map(|mut line| line["event"].take());
    let answered = events.filter(|event| event["type"] == "permissionAnswered");
    answered.map(|event| (event["option"]["optionId"].clone(), event["channel"].clone())).collect()
}

#[test]
fn permission_is_denied_and_reported_unless_it_is_allowed() {
    let world = World::new();
    let outcome = world.run("return agent('@permission', { label: 'tidy' })").with_failures();
    assert_eq!(outcome["result"], "no");
    assert_eq!(
        outcome["warnings"],
        json!(["\"tidy\" was denied permission for: Delete the build folder"])
    );
    assert_eq!(
        world.run_with("return agent('@permission')", &["--permissions", "allow"]).result(),
        "yes"
    );
}

#[test]
fn each_answer_is_an_event_however_fast_the_agent_asks() {
    let world = World::new();
    let body = r"await agent('@permission\n'.repeat(800))";
    world.run_with(body, &["--permissions", "allow"]).completed();
    assert_eq!(answers(&world).len(), 800);
}

#[test]
fn an_agent_that_gives_up_after_a_denial_fails_only_its_call() {
    let outcome = World::new().run("return agent('@permission stop')").with_failures();
    assert_eq!(outcome["result"], Value::Null);
    assert_eq!(outcome["failedCalls"][0]["code"], "PERMISSION_DENIED");
}

#[test]
fn a_request_says_when_redaction_hides_a_part_of_it() {
    let world = World::new();
    let command = format!("echo ghp_{}; rm -r src", "a1B2".repeat(9));
    let tool = json!({"toolCallId": "t", "title": "Bash", "rawInput": command});
    let asked = json!({"toolCall": tool, "options": [{"optionId": "no", "name": "no", "kind": "reject_once"}]});
    let body = format!("return agent(`@request session/request_permission {asked}`)");
    let run = world.start(&body, &["--permissions", "ask"]);
    waiting(&world, 1);
    assert_has(
        world.on_latest("status", &[]).stdout,
        &["echo [REDACTED]; rm -r src", "A credential in this request is hidden"],
    );
    assert_eq!(world.on_latest("answer", &["deny"]).code, Some(0));
    run.finish().completed();
}

#[test]
fn another_process_answers_a_request_that_waits() {
    let world = World::new();
    let body =
        "return parallel(['one', 'two'].map((label) => () => agent('@permission', { label })))";
    let run = world.start(body, &["--permissions", "ask"]);
    let pending = waiting(&world, 2);
    assert_eq!(pending[0]["request"]["toolCall"]["rawInput"], json!({"path": "build"}));
    assert_has(
        world.on_latest("status", &[]).stdout,
        &["two asks for permission: Delete the build"],
    );

    let second = &pending[1]["permissionId"].as_str().unwrap()[..8];
    assert_has(world.on_latest("answer", &["allow"]).usage_error(), &["several", second]);
    assert_has(
        world.on_latest("answer", &["ye", "--request", second]).usage_error(),
        &["always, yes, no"],
    );
    assert_eq!(world.on_latest("answer", &["always", "--request", second]).code, Some(0));
    assert_has(
        world.on_latest("answer", &["deny", "--request", second]).usage_error(),
        &["not waiting"],
    );
    assert_eq!(world.on_latest("answer", &["deny"]).code, Some(0));

    let ran = run.finish();
    assert_eq!(ran.result(), json!(["no", "always"]));
    assert_has(
        &ran.stderr,
        &[&format!("agentprism answer {} --request {second} allow", world.latest_run())],
    );
    assert_eq!(
        answers(&world),
        [(json!("always"), json!("command")), (json!("no"), json!("command"))]
    );
}

#[test]
fn a_pause_withdraws_a_request_and_the_resume_asks_again() {
    let world = World::new().with_agent_state();
    let run = world.start("return agent('@permission')", &["--permissions", "ask"]);
    waiting(&world, 1);
    world.on_latest("pause", &[]);
    run.finish().paused("requested");
    assert_has(world.on_latest("answer", &["allow"]).usage_error(), &["no request"]);
    assert_eq!(world.resume(&["--permissions", "allow"]).result(), "yes");
    assert_eq!(answers(&world), [(json!("yes"), json!("policy"))]);
}

#[tokio::test]
async fn standing_answers_come_before_the_resolver() {
    let world = World::new();
    let agents = world.agents(Handlers::default());
    let tool = || vec!["delete the build folder".to_owned()];
    for (denied, choice) in [(vec![], "yes"), (tool(), "no")] {
        let setup = Setup {
            standing_answers: StandingAnswers { allowed: tool(), denied, granted: Vec::new() },
            ..world.setup("test")
        };
        let session = hold(&agents, setup, Opening::Fresh, Observer::new()).await.unwrap();
        assert_eq!(session.prompt(&"@permission".into()).await.unwrap(), choice);
    }
    agents.shutdown().await;
}

const FORM: &str = r#"return JSON.parse(await agent(`@request elicitation/create ${JSON.stringify({
    mode: "form", message: "Which way?", requestedSchema: { type: "object", required: ["way"], properties: {
        way: { type: "string", oneOf: [{ const: "l", title: "Left" }, { const: "r", title: "Right" }] },
        steps: { type: "integer" }, note: { type: "string" } } } })}`))"#;

#[test]
fn a_form_is_declined_with_nobody_there() {
    let world = World::new();
    let outcome = world.run(FORM).completed();
    assert_eq!(outcome["result"], json!({"action": "decline"}));
    assert_has(&outcome["warnings"], &["declined: Which way?"]);
    assert_eq!(
        world.received("initialize")[0]["params"]["clientCapabilities"]["elicitation"],
        Value::Null
    );
}

#[test]
fn a_form_is_filled_in_at_a_terminal() {
    let world = World::new();
    let mut terminal = Terminal::start(&world, FORM);
    let dialogue = [
        ("Answer it? [y/n]", "y"),
        ("2. Right\r\n>", "2"),
        ("[a number]", "many"),
        ("many\r\n[a number]", "3"),
        ("note (optional)\r\n>", ""),
    ];
    for (shown, typed) in dialogue {
        terminal.expect(&[shown]);
        terminal.type_line(typed);
    }
    assert_eq!(
        terminal.finish().result(),
        json!({"action": "accept", "content": {"way": "r", "steps": 3}})
    );
    assert_eq!(
        world.received("initialize")[0]["params"]["clientCapabilities"]["elicitation"],
        json!({"form": {}})
    );
}

#[test]
fn what_was_said_before_a_denial_is_not_the_answer() {
    let ask = r#"{"toolCall": {"toolCallId": "t"}, "options": [{"optionId": "no", "name": "No", "kind": "reject_once"}]}"#;
    let body =
        format!(r"return agent('@echo I will look first.\n@ask session/request_permission {ask}')");
    assert_eq!(
        World::new().run(&body).with_failures()["failedCalls"][0]["code"],
        "PERMISSION_DENIED"
    );
}
