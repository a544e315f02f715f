//! The library's example programs. Each runs the helper processes from its own binary, since there
//! is no `agentprism` on its `PATH`.

use std::fs::File;

use crate::support::{Ran, World, assert_has};

fn stdout(command: &mut std::process::Command) -> String {
    let ran = Ran::from(command.output().unwrap());
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.stdout
}

#[test]
fn typed() {
    let world = World::new();
    let task =
        r#"@echo {"safe": false, "problems": [{"file": "a.rs", "line": 7}, {"file": "b.rs"}]}"#;
    assert_eq!(
        stdout(&mut world.example("typed", &["test/large", task])),
        "safe: false\na.rs:7\nb.rs:1\n"
    );
    assert_eq!(world.living_agents(), 0);

    let ran = Ran::from(world.example("typed", &["test/huge", task]).output().unwrap());
    assert_has(ran.stderr, &["InvalidInput", "small"]);
}

#[test]
fn chat() {
    let world = World::new();
    let turns = world.write("turns", "@echo hello\n@tool Read a.rs\n@permission\n");
    let said = stdout(world.example("chat", &[]).stdin(File::open(turns).unwrap()));
    assert_eq!(said, "hello (15 tokens)\n[Read a.rs]\nok (15 tokens)\nno (15 tokens)\n");
    assert_eq!((world.received("session/new").len(), world.living_agents()), (1, 0));
}

#[test]
fn workflow() {
    let world = World::new();
    let said = stdout(&mut world.example("workflow", &["src"]));
    assert_eq!(said, "phase: Describe\ndone: src\npaused: Sum up 1 notes?\nsummary: ok\n");
    assert_eq!((world.prompts().len(), &world.status()["status"]), (2, &"completed".into()));
}
