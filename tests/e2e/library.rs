//! Tiers, agent definitions and saved workflows, as people really save them.

use serde_json::{Value, json};

use crate::support::{META, World, assert_has};

const TIERS: &str = "../home/.agentprism/workflows/model-tiers.json";
const ASK: &str = "const { options, prompts } = JSON.parse(await agent('@state', { agentType: 'reviewer' })); return [options.model, prompts[0]]";

#[test]
fn a_definition_reads_the_same_however_it_was_saved() {
    let clean =
        "---\nname: reviewer\ndescription: Reviews\nmodel: large\n---\n\nYou review café code.\n";
    let prose =
        clean.replace("Reviews", "Use it when: code changes. <example>user: \"hi\"</example>");
    let folded = clean
        .replace("Reviews", ">\n  Two: lines\n  here")
        .replace("model: large", "# big\nmodel: 'large' # why\ncolor: [red]");
    for text in [
        clean,
        &format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        &prose,
        &folded,
        &format!("\n{}", clean.replace("---\n", "--- \n")),
    ] {
        let world = World::new();
        world.write(".agentprism/agents/my notes.md", text);
        world.write(".agentprism/agents/._my notes.md", [0, 5, 22, 7, 255]);
        assert_eq!(
            world.run(ASK).result(),
            json!(["large", "You review café code.\n\n@state\n\n---\n\nTask label: agent 1"]),
            "{text}"
        );
    }
}

#[test]
fn a_file_that_cannot_be_read_is_an_error_with_its_line() {
    let definition = ".agentprism/agents/a.md";
    let cases: [(&str, &[u8], &str); 7] = [
        (TIERS, b"{\"tiers\": {\n\"big\": 5}}", "model-tiers.json:2: invalid type: integer `5`"),
        (TIERS, b"{\"big\": \"codex\"}", "model-tiers.json:1: missing field `tiers`"),
        (TIERS, b"\xff\xfe{\0", "model-tiers.json:1: this is not UTF-8"),
        (definition, b"---\nname: a\nmodel: [1]\n---\n", "a.md:3: "),
        (
            definition,
            b"---\nname: a\nisolation: docker\n---\n",
            "a.md:3: isolation is `worktree` or `none`",
        ),
        (definition, b"---\nname: a\n", "a.md:1: the front matter has no closing"),
        (definition, &[b'x'; 200_000], "a.md is larger than the limit of 128 KiB"),
    ];
    for (path, bytes, problem) in cases {
        let world = World::new();
        world.write(path, bytes);
        assert_has(world.run("return 1").failure("SCRIPT_VALIDATION_ERROR"), &[problem]);
    }
}

#[test]
fn another_tools_broken_definition_stops_only_a_call_that_may_need_it() {
    let world = World::new();
    world.write("../home/.claude/agents/a.md", "---\ntools: [Read\n---\n");
    assert_eq!(world.run("return agent('a', { agentType: 'general-purpose' })").result(), "ok");
    assert_has(world.run(ASK).failure("SCRIPT_VALIDATION_ERROR"), &["a.md:"]);
}

#[test]
fn a_resume_keeps_the_definitions_and_tiers_of_its_start_and_reuse_sees_an_edit() {
    let world = World::new();
    let save = |role: &str, model: &str| {
        world.write(".agentprism/agents/reviewer.md", role);
        world.write(TIERS, json!({"tiers": {"big": model}}).to_string());
    };
    save("Be kind.", "large");
    let body = "await agent('@once login @fail -32000');
        const { options, prompts } = JSON.parse(await agent('@state', { agentType: 'reviewer', tier: 'big' }));
        return [options.model, prompts[0].split('\\n')[0]]";
    world.run(body).paused("auth_required");
    save("Be harsh.", "small");
    assert_eq!(world.resume(&[]).result(), json!(["large", "Be kind."]));
    save("Be harsh.", "large");
    assert_eq!(
        world.run_with(body, &["--reuse", &world.latest_run()]).result(),
        json!(["large", "Be harsh."])
    );
}

#[test]
fn a_run_by_name_stores_the_file_as_it_is_now() {
    let world = World::new();
    for number in [1, 2] {
        let text = format!("{META}return {number}\r\n");
        world.write(".claude/workflows/my job.js", &text);
        let outcome = world.cli(&["run", "my job", "--json"]).completed();
        assert_eq!(
            (&outcome["result"], &outcome["dialect"]),
            (&Value::from(number), &json!("claude"))
        );
        let newest = "SELECT script FROM admissions ORDER BY run DESC LIMIT 1";
        let stored =
            rusqlite::Connection::open(world.database())
                .unwrap()
                .query_one(newest, [], |row| row.get(0));
        assert_eq!(stored, Ok(text));
    }
    assert_has(world.cli(&["run", "my jbo"]).usage_error(), &["Did you mean \"my job\"?"]);
}

#[test]
fn a_saved_name_may_be_in_any_language() {
    let world = World::new();
    for name in ["étude", "re\u{301}vision", "審査"] {
        world.write(&format!(".agentprism/workflows/{name}.js"), format!("{META}return '{name}'"));
        assert_eq!(world.cli(&["run", name, "--json"]).result(), name);
        assert_eq!(world.run(&format!("return workflow('{name}')")).result(), name);
    }
}
