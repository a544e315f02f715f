//! A run keeps its settings through a resume, and is not forgotten when its script is run again.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::pauses::{claude, quota_wall};
use crate::support::{DaemonWorld, META, SCRIPT, Terminal, Ui, World, assert_has, wait_until};

const PAUSES: &str = "await agent('@echo paid'); return checkpoint('Go?')";

#[test]
fn permissions_and_automatic_resume_hold_through_every_door() {
    let world = DaemonWorld::of(claude());
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let body = format!(
        "await checkpoint('Go?'); return agent(`{}\n@permission`)",
        quota_wall("@turn 1", now)
    );
    let doors: [&dyn Fn(&str); 3] = [
        &|_| drop(world.resume(&["--answer", "0=true"])),
        &|id| {
            let decide = json!({"runId": id, "action": "decide", "callIndex": 0, "answer": true});
            Ui::start(&world).ask("control", decide).unwrap();
        },
        &|id| {
            world
                .shim()
                .view(json!({"action": "resume", "runId": id, "checkpointReplies": {"0": true}}));
        },
    ];
    for resume in doors {
        world
            .run_with(&body, &["--permissions", "allow", "--auto-resume"])
            .paused("checkpoint_required");
        resume(&world.latest_run());
        wait_until("it has completed", || world.status()["status"] == "completed");
        assert_eq!(world.status()["outcome"]["result"], "yes");
    }

    world
        .run_with(&body, &["--permissions", "allow", "--auto-resume"])
        .paused("checkpoint_required");
    world
        .resume(&["--answer", "0=true", "--no-auto-resume", "--permissions", "deny"])
        .paused("usage_limit");
    assert_eq!(world.resume(&[]).result(), "no");
}

#[test]
fn a_second_run_names_the_paused_one_that_has_its_script_and_args() {
    let world = DaemonWorld::new();
    let warnings = |flags: &[&str]| world.run_with(PAUSES, flags).json()["warnings"].to_string();
    assert_eq!(warnings(&[]), "[]");
    let first = world.latest_run();
    assert_eq!(warnings(&["--args", "1"]), "[]");
    assert_has(warnings(&[]), &[&first, "is paused"]);

    let second = world.latest_run();
    assert_has(world.cli(&["run", SCRIPT, "--detach"]).stderr, &[&second]);
    wait_until("it has paused", || world.status()["status"] == "paused");
    let third = world.latest_run();
    let run = json!({"action": "run", "script": format!("{META}{PAUSES}\n"), "background": true});
    assert_has(&world.shim().workflow(run)["content"][0]["text"], &[&third]);

    wait_until("it has paused", || world.status()["status"] == "paused");
    world.resume(&["--answer", "1=true"]).completed();
    assert_eq!(warnings(&[]), "[]");
}

#[test]
fn a_terminal_offers_to_resume_it() {
    for (typed, prompts) in [("y", 1), ("n", 2)] {
        let world = World::new();
        world.run(PAUSES).paused("checkpoint_required");
        let paused = world.latest_run();
        let mut terminal = Terminal::command(&world, &["run", SCRIPT, "--json"]);
        terminal.expect(&[&paused, "Resume it instead?", "[y/n]"]);
        terminal.type_line(typed);
        terminal.expect(&["checkpoint: Go?"]);
        terminal.type_line("y");
        let outcome = terminal.finish().completed();
        assert_eq!((outcome["runId"] == paused, world.prompts().len()), (typed == "y", prompts));
    }
}
