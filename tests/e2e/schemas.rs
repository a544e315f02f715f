//! Structured answers: finding, checking and repairing them.

use serde_json::json;

use crate::support::{World, assert_has};

const SCHEMA: &str = "const schema = { type: 'object', properties: { n: { type: 'integer', minimum: 1 } }, required: ['n'] };\n";

#[test]
fn the_agent_gets_the_schema_and_the_script_gets_a_value() {
    let world = World::new();
    let body = format!(r#"{SCHEMA}return agent('@echo Sure: {{"n": "3"}}', {{ schema }})"#);
    assert_eq!(world.run(&body).result(), json!({"n": 3}));
    let prompts = world.received("session/prompt");
    assert_eq!(prompts.len(), 1);
    assert_eq!(prompts[0]["params"]["_meta"]["outputSchema"]["required"], json!(["n"]));
    assert_has(&world.prompts()[0], &["JSON Schema", r#""minimum":1"#]);
}

#[test]
fn a_wrong_answer_is_repaired_in_the_same_session() {
    let world = World::new();
    let turns = r#"@turn 1 @echo no JSON\n@turn 2 @echo {"n": 0}\n@turn 3 @echo {"n": 2}"#;
    let outcome = world.run(&format!("{SCHEMA}return agent('{turns}', {{ schema }})")).completed();
    assert_eq!(outcome["result"], json!({"n": 2}));
    assert_eq!(world.received("session/new").len(), 1);
    assert_has(&world.prompts()[1], &["holds no JSON value"]);
    assert_has(&world.prompts()[2], &["at /n: 0 is less than the minimum of 1"]);
    assert_eq!(
        (&outcome["tokenUsage"]["total"], &outcome["tokenUsage"]["cost"]),
        (&json!(45), &json!(0.03))
    );
}

#[test]
fn two_repairs_are_the_most_and_the_last_answer_is_kept() {
    let world = World::new();
    let ran = world
        .run(&format!(r#"{SCHEMA}await agent('@echo {{"n": -1}}', {{ schema, retries: 3 }})"#));
    assert_has(
        ran.failure("SCHEMA_NONCOMPLIANCE"),
        &["at /n", r#"The last answer was: {"n": -1}"#, "test.js:3:"],
    );
    assert_eq!(world.prompts().len(), 3);
}

#[test]
fn a_bad_schema_is_refused_before_any_agent_starts() {
    let world = World::new();
    let file = world.write("schema.json", "{}");
    for schema in [
        json!({"type": "text"}),
        json!({"$ref": "#/missing"}),
        json!({"$ref": format!("file://{}", file.display())}),
    ] {
        let ran = world.run(&format!("await agent('a', {{ schema: {schema} }})"));
        assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &["`schema` is not valid"]);
    }
    assert_eq!(world.agent_log().len(), 0);
}

#[test]
#[ignore = "kills, or waits for a kill"]
fn a_schema_that_takes_for_ever_fails_its_call_alone() {
    let body = r##"const $defs = { d60: { type: "null" } };
        for (let n = 0; n < 60; n++) $defs[`d${n}`] = { anyOf: [0, 1].map(() => ({ $ref: `#/$defs/d${n + 1}` })) };
        const bomb = agent("@echo 1", { schema: { $defs, $ref: "#/$defs/d0" } }).catch((error) => error.message);
        return [await agent("@echo 1", { schema: { type: "integer" } }), await bomb]"##;
    let result = World::new().run(body).partial_result();
    assert_eq!(result[0], 1);
    assert_has(&result[1], &["checking against `schema`", "Simplify it"]);
}

#[test]
fn a_draft_that_fits_does_not_stand_in_for_the_final_word() {
    let world = World::new();
    let schema =
        "{ type: 'object', properties: { passes: { type: 'boolean' } }, required: ['passes'] }";
    let said = r#"First {"passes": true}, but on a second look {"passes": "not at all"}"#;
    let body = format!(
        r#"return agent(`@turn 1 @echo {said}\n@turn 2 @echo {{"passes": false}}`, {{ schema: {schema} }})"#
    );
    assert_eq!(world.run(&body).result(), json!({"passes": false}));
}
