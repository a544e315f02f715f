//! Child workflows through resumes, edits and faults.

use serde_json::json;

use crate::support::{META, World, assert_has};

#[test]
fn a_resume_replays_children_as_they_were_first_read() {
    let world = World::new();
    let child = |word: &str| format!("{META}return ['{word}', await agent(`@echo ${{args}}`)]");
    world.write(".agentprism/workflows/child.js", child("first"));
    let body = "const both = await parallel(['a', 'b'].map((text) => () => workflow('child', text)));
        await checkpoint('Go?', { headless: 'pause' }); return [...both, await workflow('child', 'c')]";
    world.run(body).paused("checkpoint_required");
    world.write(".agentprism/workflows/child.js", child("edited"));
    assert_eq!(
        world.resume(&["--answer", "2=true"]).result(),
        json!([["first", "a"], ["first", "b"], ["first", "c"]])
    );
    assert_eq!(world.prompts().len(), 3);

    let outcome = world.run_with(body, &["--reuse", &world.latest_run()]).completed();
    assert_eq!(
        (&outcome["result"][2], &outcome["reuse"]["reused"]),
        (&json!(["edited", "c"]), &json!(4))
    );
}

#[test]
fn an_error_in_a_child_names_the_childs_file_and_line() {
    let world = World::new();
    for (body, code, place) in [
        ("await agent('a');\nthrow 'no'", "SCRIPT_ERROR", "sub/é.js:3:1"),
        ("\nawait agent('@stop refusal')", "AGENT_EXECUTION_ERROR", "sub/é.js:3:"),
        ("return new Map()", "SCRIPT_ERROR", "sub/é.js:2:1"),
        ("return (", "SCRIPT_VALIDATION_ERROR", "sub/é.js:2:"),
    ] {
        world.write("sub/é.js", format!("\u{feff}{META}{body}").replace('\n', "\r\n"));
        assert_has(world.run("await workflow({ scriptPath: 'sub/é.js' })").failure(code), &[place]);
    }
}

#[test]
fn a_path_cannot_lead_out_of_the_project() {
    let world = World::new();
    let outside = world.write("../outside.js", format!("{META}return 'escaped'"));
    std::os::unix::fs::symlink(&outside, world.project().join("link.js")).unwrap();
    for path in ["../outside.js", "link.js", outside.to_str().unwrap(), "../missing.js"] {
        let ran = world.run(&format!("return workflow({{ scriptPath: {} }})", json!(path)));
        assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &["is not a file inside the project"]);
    }
}
