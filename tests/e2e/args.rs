//! `meta.args`, and the flags that it feeds.

use serde_json::{Value, json};

use crate::support::{McpClient, Ran, SCRIPT, World, assert_has};

const SCHEMA: &str = "{
  type: 'object', required: ['goal'],
  properties: {
    goal: { type: 'string', description: 'What to do' },
    count: { type: 'integer', minimum: 1, default: 6 },
    fast: { type: 'boolean' },
    level: { enum: ['low', 2] },
    words: { type: 'array', items: { type: 'string' } },
    sizes: { type: 'array', items: { type: 'number' } },
    model: { type: ['string', 'array'] },
    deep: { $ref: '#/$defs/deep', default: {} },
    env: { type: 'object', additionalProperties: { type: 'string' } },
  },
  $defs: { deep: { properties: { tries: { type: 'integer', default: 2 } } } },
}";

fn script(schema: &str) -> String {
    format!(
        "export const meta = {{ name: 'job', description: 'Does a job', args: {schema} }};\nawait agent('@echo paid'); return args ?? 'none'"
    )
}

fn run(world: &World, schema: &str, flags: &[&str]) -> Ran {
    world.write(SCRIPT, script(schema));
    world.cli(&[&["run", SCRIPT, "--json"], flags].concat())
}

fn with_words<'a>(words: &[&'a str]) -> Vec<&'a str> {
    words.iter().flat_map(|word| ["--arg", word]).collect()
}

#[test]
fn defaults_are_filled_in_and_each_word_is_read_as_its_type() {
    let world = World::new();
    let result = |flags: &[&str]| run(&world, SCHEMA, flags).result();
    assert_eq!(
        result(&["--arg", "goal=1234567"]),
        json!({"goal": "1234567", "count": 6, "deep": {"tries": 2}})
    );
    let words = [
        "goal=a=b \"c\"",
        "count=3",
        "fast=true",
        "level=2",
        "words=npm",
        "words=7",
        "sizes=[1, 2]",
        "sizes=2.5",
        "model=a",
        "model=b",
        r#"env={"A": "b"}"#,
    ];
    let flags = [
        &["--args", r#"{"count": 9, "words": ["gone"], "deep": {"tries": 1}}"#],
        &with_words(&words)[..],
    ]
    .concat();
    assert_eq!(
        result(&flags),
        json!({
            "goal": "a=b \"c\"", "count": 3, "fast": true, "level": 2, "words": ["npm", "7"], "sizes": [1, 2, 2.5],
            "model": ["a", "b"], "env": {"A": "b"}, "deep": {"tries": 1},
        })
    );
    for (words, items) in [
        (&["goal=a,b", r#"words=["x,y"]"#][..], json!(["x,y"])),
        (&["goal=a,b", "words=x,y", "words=z"], json!(["x,y", "z"])),
    ] {
        assert_eq!(result(&with_words(words))["words"], items);
    }
    let either = "{ properties: { only: { type: ['boolean', 'null', 'array'], items: { type: 'string' } } } }";
    for (word, value) in
        [("only=false", json!(false)), ("only=null", json!(null)), ("only=src", json!(["src"]))]
    {
        assert_eq!(run(&world, either, &["--arg", word]).result()["only"], value);
    }
    assert_eq!(world.run_with("return args", &["--arg", "n=1"]).result(), json!({"n": "1"}));
}

#[test]
fn args_that_break_the_schema_are_refused_at_their_line_before_any_call() {
    let world = World::new();
    for (words, line, cause) in [
        (&[][..], 4, "args.goal: it is required, and was not given (What to do)"),
        (&["gaol=a"], 4, "args.gaol: the workflow has no such arg. Did you mean \"goal\"?"),
        (&["goal=a", "colour=red"], 1, "It takes count, deep, env,"),
        (&["goal=a", "count=many"], 5, "args.count: \"many\" is not of type \"integer\""),
        (&["goal=a", "count=0"], 5, "less than the minimum of 1"),
        (&["goal=a", "count=1,5"], 5, "not of type \"integer\""),
        (&["goal=a", "fast=yes"], 6, "not of type \"boolean\""),
        (&["goal=a", "sizes=x"], 9, "args.sizes.0"),
        (&["goal=a", "words=['a', 'b']"], 8, "args.words: it starts as a list, but is not JSON"),
        (&["goal=a", "words=x,y"], 8, "repeat --arg for each item"),
        (&["goal=a", "sizes=1, 2"], 9, "repeat --arg for each item"),
        (&["goal=a", "goal=b"], 4, "--arg gives it twice"),
        (
            &["goal=a", r#"deep={"tires": 1}"#],
            11,
            "args.deep.tires: the workflow has no such arg. Did you mean \"tries\"?",
        ),
    ] {
        let ran = run(&world, SCHEMA, &with_words(words));
        assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &[cause]);
        assert_has(&ran.stderr, &[&format!("test.js:{line}:")]);
    }
    assert_has(
        run(&world, SCHEMA, &["--args", "[1]"]).failure("SCRIPT_VALIDATION_ERROR"),
        &["\"object\""],
    );
    assert_has(run(&world, SCHEMA, &["--arg", "goal"]).usage_error(), &["base=main"]);
    assert_eq!(world.cli(&["validate", SCRIPT, "--no-probe"]).code, Some(1));
    assert_eq!(world.cli(&["validate", SCRIPT, "--parse-only"]).code, Some(0));
    let request = json!({"action": "run", "script": script(SCHEMA), "args": {"gaol": "a"}});
    assert_has(McpClient::connect(&world).workflow(request), &["Did you mean", "isError\":true"]);
    assert!(world.prompts().is_empty());
}

#[test]
fn a_schema_may_allow_other_keys_or_other_values_than_objects() {
    let world = World::new();
    let given = r#"{"a": 1, "x-b": 2}"#;
    for schema in [
        "{ type: 'object' }",
        "{ properties: { a: {} }, additionalProperties: true }",
        "{ properties: { a: {} }, patternProperties: { '^x-': {} } }",
        "{ allOf: [{ properties: { a: {} } }, { anyOf: [{ properties: { 'x-b': {} } }] }] }",
    ] {
        assert_eq!(
            run(&world, schema, &["--args", given]).result(),
            given.parse::<Value>().unwrap(),
            "{schema}"
        );
    }
    let tuple = "{ type: 'array', prefixItems: [{ properties: { a: {} } }], items: { properties: { b: { default: 2 } } } }";
    assert_eq!(
        run(&world, tuple, &["--args", r#"[{"a": 1}, {}]"#]).result(),
        json!([{"a": 1}, {"b": 2}])
    );
    assert_eq!(run(&world, "{ type: 'array', default: [1] }", &[]).result(), json!([1]));
    assert_eq!(run(&world, "{ type: ['string', 'null'] }", &[]).result(), "none");
    assert_has(
        run(&world, "{ type: 'string' }", &[]).failure("SCRIPT_VALIDATION_ERROR"),
        &["required"],
    );
}

#[test]
fn a_schema_that_is_broken_or_endless_is_refused_and_prose_is_only_warned_of() {
    let world = World::new();
    for (schema, cause) in [
        ("{ type: 'object', properties: { a: { type: 'strnig' } } }", "not a valid JSON Schema"),
        (
            "{ properties: { a: { $ref: '#', default: {} }, b: { $ref: '#', default: {} } } }",
            "too large or too deep",
        ),
    ] {
        assert_has(run(&world, schema, &[]).failure("SCRIPT_VALIDATION_ERROR"), &[cause]);
    }
    for prose in ["'the folder to read'", "{ base: 'a revision', type: 'the kind of review' }"] {
        let outcome = run(&world, prose, &["--args", r#"{"any": 1}"#]).completed();
        assert_eq!(outcome["result"], json!({"any": 1}));
        assert_has(&outcome["warnings"], &["not a JSON Schema"]);
    }
}

#[test]
fn a_child_gets_its_defaults_and_refuses_bad_args_also_after_a_resume() {
    let world = World::new();
    world.write(".agentprism/workflows/job.js", script(SCHEMA));
    let body = "const good = await workflow('job', { goal: 'a' });
        const bad = await workflow('job', { gaol: 'a' }).catch((error) => error.message);
        await checkpoint('Go?', { label: 'go' }); return [good, bad]";
    world.run(body).paused("checkpoint_required");
    let result = world.resume(&["--answer", "go=true"]).partial_result();
    assert_eq!(result[0], json!({"goal": "a", "count": 6, "deep": {"tries": 2}}));
    assert_has(&result[1], &["job.js:4:", "Did you mean"]);
    assert_eq!(world.prompts().len(), 1);
}

#[test]
fn help_after_a_script_lists_its_args() {
    let world = World::new();
    world.write(SCRIPT, script(SCHEMA));
    let help = world.cli(&["run", SCRIPT, "--help"]);
    assert_eq!(help.code, Some(0));
    assert_has(
        &help.stdout,
        &[
            "Does a job",
            "--arg goal=<string>",
            "What to do [required]",
            "[default: 6]",
            "<string[]>",
        ],
    );
    assert_has(world.cli(&["run", "--help"]).stdout, &["--max-cost"]);
    assert!(world.agent_log().is_empty());
}
