//! A result is reused only for the files that its call saw, in a Git project or not.

use std::fs;

use serde_json::{Value, json};

use crate::reuse::{reasons, rerun};
use crate::support::{META, McpClient, SCRIPT, World, assert_has};
use crate::worktrees::project;

const COMMANDS: &str = "commands = ['cat *']";
const TESTS: &str = "const { stdout } = await tool('workspace.run', { command: ['cat', 'kept.txt'] }, { label: 'tests' });";

/// Two worlds, one with a Git repository and one without. Each has a file `kept.txt`.
fn worlds() -> [World; 2] {
    let plain = World::new();
    plain.write("kept.txt", "old\n");
    [project().0, plain].map(|world| world.with_policy(COMMANDS))
}

fn implement_and_test(first: &str) -> String {
    format!(
        "await agent('@echo plan', {{ label: 'plan' }}); await agent('{first}', {{ label: 'implement' }});
        return agent('@try cat kept.txt', {{ label: 'test' }})"
    )
}

#[test]
fn the_calls_after_a_live_change_run_again_and_those_after_none_do_not() {
    for world in worlds() {
        assert_has(world.run(&implement_and_test("@sh echo pass > kept.txt")).result(), &["pass"]);
        let outcome = rerun(&world, &implement_and_test("@sh echo fail > kept.txt"), &[]);
        assert_has(&outcome["result"], &["fail"]);
        assert_eq!(
            reasons(&outcome),
            json!({"implement": "prompt-changed", "test": "files-changed"})
        );

        let outcome = rerun(&world, &implement_and_test("@sh echo fail >kept.txt"), &[]);
        assert_eq!(reasons(&outcome), json!({"implement": "prompt-changed"}));
        assert_eq!(outcome["warnings"], json!([]));
    }
}

#[test]
fn a_change_in_one_folder_spares_the_calls_on_another() {
    let body = |first: &str| {
        format!(
            "await agent('{first}', {{ label: 'edit', cwd: 'a' }});
            await parallel(['a', 'b', '.'].map((cwd) => () => agent('@echo look', {{ label: cwd, cwd }})))"
        )
    };
    for world in worlds() {
        ["a/file", "b/file"].into_iter().for_each(|name| drop(world.write(name, "")));
        world.run(&body("@echo nothing")).completed();
        assert_eq!(
            reasons(&rerun(&world, &body("@write new"), &[])),
            json!({"edit": "prompt-changed", "a": "files-changed", ".": "files-changed"})
        );
    }
}

#[test]
fn a_resume_after_a_fix_runs_the_tools_again_and_no_agent() {
    let body = format!(
        "await agent('@echo plan'); {TESTS} if (stdout !== 'fixed') throw new Error('red'); return 'green'"
    );
    for world in worlds() {
        world.run(&body).failure("SCRIPT_ERROR");
        world.write("kept.txt", "fixed");
        assert_eq!(world.resume(&[]).result(), "green");
        assert_eq!(world.tasks(), ["@echo plan"]);
    }
}

#[test]
fn reuse_starts_nothing_after_somebody_has_changed_the_files() {
    let body = format!("await agent('@echo plan'); {TESTS} return stdout");
    for world in worlds() {
        let first = world.run(&body).completed()["runId"].take();
        let reuse = ["--reuse", first.as_str().unwrap()];
        world.write("kept.txt", "new\n");
        let edited = format!("// A comment.\n{body}");
        let refusal = world.run_with(&edited, &reuse);
        assert_has(refusal.usage_error(), &["kept.txt", "--allow-changed-files"]);
        assert!(!refusal.stderr.contains(SCRIPT), "{}", refusal.stderr);
        let mut run = json!({"action": "run", "script": format!("{META}{body}"), "reuse": first});
        assert_has(McpClient::connect(&world).refusal(run.clone()), &["kept.txt"]);
        assert_eq!(world.latest_run(), first);

        let ran = world.run_with(&edited, &[&reuse[..], &["--allow-changed-files"]].concat());
        assert_eq!(ran.result(), "new\n");
        run["allowChangedFiles"] = json!(true);
        assert_eq!(McpClient::connect(&world).view(run)["result"], "new\n");
        assert_eq!(world.tasks(), ["@echo plan"]);
    }
}

#[test]
fn what_a_run_reads_and_writes_for_itself_and_what_is_ignored_do_not_count() {
    for world in worlds() {
        world.write(".gitignore", "*.log\n");
        world.write(
            SCRIPT,
            format!("{META}await agent('@echo one'); return workflow('./child.js')"),
        );
        let mut earlier = Vec::<String>::new();
        for round in 0..2 {
            world.write("child.js", format!("{META}return {round}"));
            world.write("args.json", round.to_string());
            world.write("build.log", round.to_string());
            let mut run = world.command(&["run", SCRIPT, "--args-file", "args.json"]);
            run.args(&earlier).stdout(fs::File::create(world.project().join("out.txt")).unwrap());
            let ran = run.output().unwrap();
            assert!(ran.status.success(), "{ran:?}");
            earlier = vec!["--reuse".to_owned(), world.latest_run()];
        }
        assert_eq!(world.tasks(), ["@echo one"]);
    }
}

#[test]
fn a_project_that_has_moved_is_resumed_and_reused() {
    let body =
        "for (let n = 0; n < 10; n++) { if (n === 8) await checkpoint('Go?', { label: 'go' });
        await agent(`@write ${n}.txt`, n % 2 ? { cwd: 'sub' } : {}) }";
    for world in worlds() {
        world.write("sub/file", "");
        world.run(body).paused("checkpoint_required");
        let (id, moved) = (world.latest_run(), world.path("moved"));
        fs::rename(world.project(), &moved).unwrap();
        let from_there = |args: &[&str]| {
            crate::support::Ran::from(world.command(args).current_dir(&moved).output().unwrap())
        };
        assert_has(from_there(&["resume", &id]).usage_error(), &["is gone", "--cwd"]);

        let reused = from_there(&["run", SCRIPT, "--json", "--reuse", &id]);
        assert_eq!(reused.paused("checkpoint_required")["reuse"]["reused"], 8);
        let resumed = from_there(&["resume", &id, "--json", "--cwd", ".", "--answer", "go=true"]);
        assert_eq!(resumed.result(), Value::Null);
        assert_eq!(world.tasks().len(), 10);
        assert!(moved.join("8.txt").exists() && moved.join("sub/9.txt").exists());
    }
}

#[test]
fn the_worktrees_of_a_completed_run_follow_its_project() {
    let world = project().0;
    let body = "await agent('@write new.txt', { isolation: 'worktree' })";
    world.run_with(body, &["--args", "1"]).completed();
    let id = world.latest_run();
    assert_has(&rerun(&world, body, &[])["warnings"], &[&id, "was given args"]);
    let moved = world.path("moved");
    fs::rename(world.project(), &moved).unwrap();
    fs::create_dir(world.project()).unwrap();
    assert_eq!(world.cli(&["resume", &id, "--cwd", moved.to_str().unwrap()]).code, Some(0));
    assert_has(world.cli(&["worktrees", "diff", &id]).stdout, &["new.txt"]);
}
