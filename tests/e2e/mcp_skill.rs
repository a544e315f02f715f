//! The guide from which a model writes workflows.

use std::fs;

use serde_json::json;

use crate::support::{McpClient, World, assert_has};

#[test]
fn every_script_in_the_guide_is_valid() {
    let world = World::new().with_read_only_default();
    let mut server = McpClient::connect(&world);
    let guide = world.cli(&["skill"]).stdout;
    let scripts: Vec<_> =
        guide.split("```js\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!scripts.is_empty());
    for script in scripts {
        let report = server.view(json!({"action": "validate", "script": script}));
        assert_eq!(report["ok"], true, "{script}\n{report}");
    }
}

#[test]
fn the_installed_skill_is_the_one_that_is_served() {
    let world = World::new();
    let name = "agentprism-workflow-authoring";
    let stale = world.write(&format!("skills/{name}/SKILL.md"), "an older guide");
    assert_has(world.cli(&["skill", "--install", "skills"]).stdout, &[name]);
    assert!(fs::read_to_string(&stale).unwrap().starts_with(&format!("---\nname: {name}\n")));

    let mut server = McpClient::connect(&world);
    for file in ["SKILL.md", "references/agentprism.d.ts"] {
        let served =
            server.request("resources/read", json!({"uri": format!("skill://{name}/{file}")}));
        let installed = fs::read_to_string(stale.with_file_name(file)).unwrap();
        assert_eq!(served["result"]["contents"][0]["text"], installed);
    }
}

#[test]
fn a_folder_that_cannot_take_the_skill_is_named() {
    let world = World::new();
    world.write("a-file", "");
    let ran = world.cli(&["skill", "--install", "a-file"]);
    assert_ne!(ran.code, Some(0));
    assert_has(ran.stderr, &["cannot write a-file/"]);
}
