//! A kill at each step of a worktree's life neither loses an edit nor invents one.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{changes, folder, listed, repository, script, show};
use crate::support::{World, assert_has, wait_until};

/// Puts a fake `git` on `PATH`. Once the file `armed` exists, the first Git command that has
/// `words` kills the run instead. The shell line `damage` then imitates the part of that command
/// that would have been done before the kill.
fn killed_at(world: World, words: &str, damage: &str) -> World {
    let (git, armed) = (world.sh("command -v git"), world.path("armed").display().to_string());
    let wrapper = format!(
        "#!/bin/sh\ncase \"$*\" in *'{words}'*) if rm '{armed}' 2>/dev/null; then kill -9 $PPID; {damage}\nexit 1; fi;; esac\nexec '{git}' \"$@\""
    );
    world.write("../bin/git", wrapper);
    world.sh("chmod +x ../bin/git");
    let path = format!("{}:/usr/bin:/bin", world.path("bin").display());
    world.env("PATH", path).env("ARMED", armed)
}

#[track_caller]
fn run_until_killed(world: &World, body: &str) {
    let ran = world.run(&script(body));
    assert_eq!(ran.code, None, "{}", ran.stderr);
}

#[test]
fn a_worktree_that_was_half_removed_leaves_no_branch() {
    let world = killed_at(
        repository("mkdir many; cd many; seq 2000 | xargs touch; cd .."),
        "update-ref -d",
        "",
    );
    run_until_killed(&world, "return agent('@sh touch $ARMED', { isolation: 'worktree' })");
    // Leave the worktree as if the kill had come while its files were being deleted.
    let tree = &listed(&world)[0];
    world.sh(&format!("git worktree add -q {} {}; rm {0}/many/1*", tree["path"], tree["branch"]));
    let outcome = world.resume(&[]).completed();
    assert_eq!(
        (&outcome["result"], &outcome["worktrees"], world.prompts().len()),
        (&json!("ok"), &json!([]), 1)
    );
    assert_eq!(
        world.sh("git branch; ls -A ../home/.local/share/agentprism/worktrees"),
        "* main\n.gitignore"
    );
}

#[test]
fn a_worktree_that_was_half_made_is_made_again() {
    let world = killed_at(
        repository(""),
        "reset --quiet --hard",
        "git read-tree HEAD; git checkout-index a.txt",
    );
    world.write("../armed", "");
    run_until_killed(&world, "return edited('x', 'touch x')");
    assert_eq!(changes(&world, &world.resume(&[]).result()), "A x");
}

#[test]
fn an_answer_outlives_a_kill_in_its_commit_and_stale_locks_are_cleared() {
    let locks = "touch -t 202001010000 \"$GIT_DIR/index.lock\" \"$GIT_DIR/HEAD.lock\" \"$GIT_DIR/../../$(git symbolic-ref HEAD).lock\"";
    for (words, flags) in [
        ("status", &[][..]),
        ("update-index", &[]),
        ("update-ref", &[]),
        ("write-tree", &["--retry-failed"]),
    ] {
        let world = killed_at(repository(""), words, locks);
        run_until_killed(
            &world,
            "const h = agent('@sh touch x $ARMED', { isolation: 'worktree' }); return [await h, await h.worktree]",
        );
        let outcome = world.resume(flags).completed();
        assert_eq!(
            (&outcome["result"][0], &outcome["warnings"], world.prompts().len()),
            (&json!("ok"), &json!([]), 1),
            "{words}"
        );
        assert_eq!(changes(&world, &outcome["result"][1]), "A x");
    }
}

#[test]
fn a_resume_waits_for_a_git_that_has_outlived_its_run() {
    let world = killed_at(repository(""), "update-index", "sleep 1; touch late");
    run_until_killed(&world, "return edited('x', 'touch x $ARMED')");
    assert_eq!(changes(&world, &world.resume(&[]).result()), "A late, A x");
}

#[test]
fn a_tool_makes_its_changes_once() {
    let world = killed_at(repository(""), "update-index", "");
    run_until_killed(
        &world,
        "const tree = await worktree(); await sh('echo once >> b.txt; touch $ARMED', tree); return tree",
    );
    assert_eq!(show(&world, &world.resume(&[]).result(), "b.txt"), "old\nonce");

    let line =
        "echo once >> b.txt; if mkdir $ARMED.dir; then touch stray $ARMED.begun; sleep 100; fi";
    let run = world.start(
        &script(&format!(
            "const tree = await edited('x', 'touch x'); await sh('{line}', tree); return tree"
        )),
        &[],
    );
    wait_until("the tool has begun", || world.path("armed.begun").exists());
    run.signal(Signal::KILL);
    run.finish();
    let outcome = world.resume(&[]).completed();
    assert_eq!(
        (changes(&world, &outcome["result"]), show(&world, &outcome["result"], "b.txt")),
        ("M b.txt, A x".to_owned(), "old\nonce".to_owned())
    );
    assert_has(&outcome["warnings"], &["cut short", "refs/agentprism/aside/"]);
}

#[test]
fn a_merge_that_was_cut_short_still_meets_its_conflict() {
    let body = "const trees = [await edited('x', 'echo x > b.txt'), await edited('y', 'echo y > b.txt')];
        const armed = () => agent('@sh touch $ARMED');
        return merge(trees, { resolve: async (c) => { await edit('echo xy > b.txt', c.worktree); await armed() } })";
    for (words, damage) in [("reset --quiet --hard", "rm a.txt"), ("grep", ""), ("commit-tree", "")]
    {
        let world = killed_at(repository(""), words, damage);
        run_until_killed(&world, body);
        assert_eq!(listed(&world)[2]["state"], "open");
        let result = world.resume(&[]).result();
        assert_eq!(
            (changes(&world, &result["worktree"]), show(&world, &result["worktree"], "b.txt")),
            ("M b.txt".to_owned(), "xy".to_owned())
        );
        assert_eq!((&result["conflicts"], world.prompts().len()), (&json!([]), 4));
    }
}

#[test]
fn what_an_agent_does_while_it_is_cancelled_is_seen_by_the_next_call() {
    let world = repository("");
    let run = world.start(&script(
        "const tree = await worktree(); agent('@linger sleep 0.3; touch late', { worktree: tree }); return [tree, await tree.diff()]",
    ), &[]);
    world.wait_for_prompts(1);
    world.cancel_call("1");
    let result = run.finish().partial_result();
    assert_has(&result[1], &["b/late"]);
    assert_eq!(changes(&world, &result[0]), "A late");
}

#[test]
fn an_answer_whose_edits_were_pruned_is_not_given() {
    let world = killed_at(repository(""), "status", "");
    run_until_killed(
        &world,
        "return edited('x', 'touch x; mkdir $ARMED.dir && touch $ARMED; true')",
    );
    world.cli(&["worktrees", "prune", "--force"]);
    let outcome = world.resume(&[]).completed();
    assert_eq!((changes(&world, &outcome["result"]), world.prompts().len()), ("A x".to_owned(), 2));
    assert_has(&outcome["warnings"], &["was gone"]);
}

#[test]
fn a_folder_that_a_person_removed_is_made_again_with_its_work_and_its_setup() {
    let world = repository("");
    let body = "const tree = await edited('x', 'echo x > x', { setup: ['sh', '-c', 'echo set > s.log'] }); await checkpoint('?');
        return (await sh('cat x s.log', tree)).stdout";
    let outcome = world.run(&script(body)).paused("checkpoint_required");
    fs::remove_dir_all(folder(&outcome["worktrees"][0])).unwrap();
    assert_eq!(world.resume(&["--answer", "2=true"]).result(), "x\nset\n");
}
