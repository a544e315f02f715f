//! How commands find the run and the call that a person means.

use serde_json::json;

use crate::support::{McpClient, World, assert_has};

#[test]
fn last_is_the_newest_run_of_the_project_at_or_above_the_folder() {
    let world = World::new();
    assert_has(world.cli(&["status", "last"]).usage_error(), &["there is no run of"]);
    let own = world.run("return agent('@echo own')").completed()["runId"].take();
    world.write("../other/a", "");
    world.run_with("return 'other'", &["--cwd", "../other"]).completed();
    assert_eq!(world.cli(&["result", "last"]).stdout, "own\n");
    world.write("src/a", "");
    let below = world
        .command(&["result", "last"])
        .current_dir(world.project().join("src"))
        .output()
        .unwrap();
    assert_eq!(below.stdout, b"own\n");
    assert_eq!(
        McpClient::connect(&world).view(json!({"action": "status", "runId": "last"}))["runId"],
        own
    );

    world
        .run_with("return agent('@echo own')", &["--reuse", "last", "--allow-changed-files"])
        .completed();
    assert_eq!(world.prompts().len(), 1);
}

#[test]
fn every_command_takes_the_start_of_an_id_unless_several_have_it() {
    let world = World::new();
    let ids = [0, 1]
        .map(|_| world.run("return agent('a')").completed()["runId"].as_str().unwrap().to_owned());
    let start = &ids[0][..ids[0].len() - 3];
    for command in [
        &["status"][..],
        &["result"],
        &["events"],
        &["watch"],
        &["stop"],
        &["pause"],
        &["answer"],
        &["resume"],
        &["prune", "--dry-run"],
    ] {
        let ran = world.cli(&[command, &[start]].concat());
        assert_eq!(ran.code, Some(0), "{command:?}: {ran:?}");
        assert!(!(ran.stdout + &ran.stderr).contains(&ids[1]));
    }
    assert_has(world.cli(&["isolate", start, "--call", "0", "--json"]).stdout, &[&ids[0]]);
    assert_has(
        world.cli(&["prune", &ids[0][..2]]).usage_error(),
        &["several runs", &ids[0], &ids[1]],
    );
    assert_has(world.cli(&["prune", ""]).usage_error(), &["name a run"]);
    assert_has(world.cli(&["status", "%"]).usage_error(), &["No workflow run found"]);
}

#[test]
fn a_label_that_names_no_call_or_several_gets_the_choices() {
    let world = World::new();
    world
        .run("for (const label of ['review', 'fix', 'fix']) await agent('a', { label })")
        .completed();
    let refusal = |call| world.cli(&["show", "last", call]).usage_error().to_owned();
    assert_has(refusal("reveiw"), &["Did you mean \"review\""]);
    assert_has(refusal("fix"), &["several calls", "1 (fix, done), 2 (fix, done)"]);
    assert_has(refusal("3"), &["has no call \"3\"", "0 (review, done)"]);
}

#[test]
fn a_real_run_that_reuses_last_passes_over_rehearsals() {
    let (world, body) = (World::new(), "return agent('@echo real')");
    world.run(body).completed();
    world.run_with(body, &["--mock"]).completed();
    assert_eq!(world.run_with(body, &["--reuse", "last"]).result(), "real");
    assert_eq!(world.prompts().len(), 1);
}
