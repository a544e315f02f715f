//! `isolation: "worktree"`: an agent's edits go on a branch, and are never lost.

use std::fs;
use std::path::Path;

use git2::{Oid, Repository, Signature};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{branch_count, commit_all, file_on, folder, listed, project};
use crate::support::{World, assert_has, wait_until};

const ISOLATED: &str =
    "const isolated = (prompt, label) => agent(prompt, { label, isolation: 'worktree' });\n";

#[test]
fn edits_survive_on_the_branch_that_the_outcome_names() {
    let (world, repository) = project();
    let edit = "@sh echo new > kept.txt; /bin/rm gone.txt; /bin/mkdir sub; echo é > sub/added.txt";
    let ran = world.run(&format!(
        r"{ISOLATED}return JSON.parse(await isolated('{edit}\n@state', 'Fix: the Bug!')).cwd"
    ));
    let outcome = ran.completed();
    let tree = &outcome["worktrees"][0];
    assert_eq!(tree["branch"], format!("agentprism/wf/{}-0-fix-the-bug", world.latest_run()));
    assert_eq!(
        (&tree["path"], &tree["state"], &tree["changedFiles"]),
        (&outcome["result"], &json!("kept"), &json!(3))
    );
    let files =
        ["kept.txt", "gone.txt", "sub/added.txt"].map(|name| file_on(&repository, tree, name));
    assert_eq!(json!(files), json!(["new\n", null, "é\n"]));
    assert_has(&ran.stderr, &[tree["branch"].as_str().unwrap()]);
    assert_has(&world.prompts()[0], &["Requested isolation: worktree"]);
    assert!(
        repository.statuses(None).unwrap().iter().all(|entry| entry.status().is_ignored()),
        "the project is untouched"
    );
    assert_has(
        world.cli(&["worktrees", "diff", &world.latest_run()]).stdout,
        &["-old\n+new", "+++ b/sub/added.txt"],
    );
}

/// Runs one call, during which `act` plays the agent in its worktree. Returns the outcome.
fn with_edits(world: &World, act: impl FnOnce(&Path, &mut Repository)) -> Value {
    let go = world.path("go");
    let run = world.start(&format!("{ISOLATED}await isolated('@wait {}')", go.display()), &[]);
    world.wait_for_prompts(1);
    let path = folder(&listed(world)[0]).to_owned();
    act(&path, &mut Repository::open(&path).unwrap());
    fs::write(go, "").unwrap();
    run.finish().completed()
}

fn commit_file(folder: &Path, repository: &Repository) -> Oid {
    fs::write(folder.join("first.txt"), "1").unwrap();
    commit_all(repository, "by the agent")
}

#[test]
fn commits_survive_even_off_the_branch() {
    for detaches in [false, true] {
        let (world, repository) = project();
        let mut commit = None;
        let outcome = with_edits(&world, |folder, inside| {
            if detaches {
                inside.set_head_detached(inside.head().unwrap().target().unwrap()).unwrap();
            }
            commit = Some(commit_file(folder, inside));
        });
        let branch = outcome["worktrees"][0]["branch"].as_str().unwrap();
        assert_eq!(Some(repository.revparse_single(branch).unwrap().id()), commit);
    }
}

#[test]
fn work_that_a_commit_cannot_hold_stays_in_its_folder() {
    type Act = fn(&Path, &mut Repository);
    let cases: [(&str, Act); 7] = [
        ("left its branch", |folder, inside| {
            let base = inside.head().unwrap().target().unwrap();
            commit_file(folder, inside);
            inside.set_head_detached(base).unwrap();
        }),
        ("commit ", |folder, inside| {
            let base = inside.head().unwrap().peel(git2::ObjectType::Commit).unwrap();
            commit_file(folder, inside);
            inside.reset(&base, git2::ResetType::Hard, None).unwrap();
        }),
        ("stash ", |folder, inside| {
            fs::write(folder.join("kept.txt"), "new").unwrap();
            inside.stash_save(&Signature::now("a", "a@example.com").unwrap(), "x", None).unwrap();
        }),
        ("under way", |_, inside| fs::create_dir(inside.path().join("rebase-merge")).unwrap()),
        ("nested (another repository)", |folder, _| {
            commit_file(&folder.join("nested"), &Repository::init(folder.join("nested")).unwrap());
        }),
        ("filter 'broken' failed", |folder, _| {
            fs::write(folder.join(".gitattributes"), "*.bin filter=broken\n").unwrap();
            fs::write(folder.join("big.bin"), "data").unwrap();
        }),
        ("assume-unchanged", |folder, inside| {
            let mut index = inside.index().unwrap();
            let mut entry = index.get_path(Path::new("kept.txt"), 0).unwrap();
            entry.flags |= git2::IndexEntryFlag::VALID.bits();
            index.add(&entry).and_then(|()| index.write()).unwrap();
            fs::write(folder.join("kept.txt"), "hidden").unwrap();
        }),
    ];
    for (reason, act) in cases {
        let (world, _) = project();
        world.sh("git config filter.broken.clean false; git config filter.broken.required true");
        let outcome = with_edits(&world, act);
        let tree = &outcome["worktrees"][0];
        assert_has(&outcome["warnings"], &[reason, tree["path"].as_str().unwrap()]);
        assert_eq!((&tree["state"], folder(tree).is_dir()), (&json!("open"), true), "{reason}");
        assert_has(world.cli(&["worktrees", "prune"]).stdout, &["kept, because"]);
    }
}

#[test]
fn edits_in_a_submodule_folder_are_not_taken_for_no_change() {
    let (world, repository) = project();
    let mut index = repository.index().unwrap();
    let mut entry = index.get_path(Path::new("kept.txt"), 0).unwrap();
    (entry.mode, entry.path) = (0o160_000, b"vendor".to_vec());
    entry.id = repository.head().unwrap().target().unwrap();
    index.add(&entry).and_then(|()| index.write()).unwrap();
    fs::create_dir(world.project().join("vendor")).unwrap();
    commit_all(&repository, "a submodule");

    let outcome = world
        .run(&format!("{ISOLATED}await isolated('@write vendor/fix.c'); await isolated('no edit')"))
        .completed();
    assert_has(&outcome["warnings"], &["vendor (another repository)"]);
    assert_eq!(outcome["worktrees"].as_array().unwrap().len(), 1);
    assert!(folder(&outcome["worktrees"][0]).join("vendor/fix.c").exists());
}

#[test]
fn files_are_ignored_as_git_ignores_them() {
    let (world, repository) = project();
    world.write("logs/.gitignore", "!keep.log\n");
    world.write(".git/info/exclude", "/private\n");
    commit_all(&repository, "an exception");
    let names = ["logs/keep.log", "logs/other.log", "private"];
    let outcome = with_edits(&world, |folder, _| {
        names.iter().for_each(|name| fs::write(folder.join(name), "x").unwrap());
    });
    let kept = names.map(|name| file_on(&repository, &outcome["worktrees"][0], name).is_some());
    assert_eq!(kept, [true, false, false]);
    assert_has(world.cli(&["worktrees", "prune"]).stdout, &["logs/other.log, private"]);
}

#[test]
fn line_ends_that_were_never_normalised_are_no_change() {
    let (world, repository) = project();
    world.write("dos.txt", "a\r\n");
    commit_all(&repository, "with CRLF");
    world.write(".gitattributes", "*.txt text\n");
    let mut index = repository.index().unwrap();
    index.add_path(Path::new(".gitattributes")).unwrap();
    let (files, head) = (index.write_tree().unwrap(), repository.head().unwrap());
    let (head, files) = (head.peel_to_commit().unwrap(), repository.find_tree(files).unwrap());
    repository
        .commit(Some("HEAD"), &head.author(), &head.author(), "text", &files, &[&head])
        .unwrap();
    with_edits(&world, |folder, _| fs::write(folder.join("dos.txt"), "a\r\n").unwrap());
    assert_eq!(branch_count(&repository), 0);
}

#[test]
fn what_a_person_did_to_a_worktree_is_respected() {
    let (world, repository) = project();
    let outcome = world.run(&format!("{ISOLATED}for (const name of ['locked', 'removed']) await isolated('@write a.txt', name)")).completed();
    let (locked, removed) = (&outcome["worktrees"][0], &outcome["worktrees"][1]);
    repository.find_worktree(locked["id"].as_str().unwrap()).unwrap().lock(None).unwrap();
    fs::remove_dir_all(folder(removed)).unwrap();
    assert_eq!(listed(&world)[1]["state"], "branch-only");
    assert_has(
        world.cli(&["worktrees", "prune", "--force"]).stdout,
        &["it is locked", "removed: removed"],
    );
    assert!(folder(locked).join("a.txt").exists());
}

#[test]
fn a_failed_call_keeps_its_edits_whatever_it_did_to_dot_git() {
    let (world, repository) = project();
    let ran = world.run(&format!(r"{ISOLATED}await isolated('@write made.txt\n@sh echo gitdir: /nowhere > .git\n@stop refusal')"));
    ran.failure("AGENT_EXECUTION_ERROR");
    assert!(file_on(&repository, &ran.json()["worktrees"][0], "made.txt").is_some());
}

#[test]
fn sixteen_at_once_and_the_unchanged_ones_go() {
    let (world, repository) = project();
    let go = world.path("go");
    let body = format!(
        r"{ISOLATED}return parallel(Array.from({{ length: 16 }}, (_, n) => () => isolated(`@wait {}\n${{n % 2 ? `@write ${{n}}.txt` : n ? '' : '@write x.log'}}`)))",
        go.display()
    );
    let run = world.start(&body, &["--concurrency", "16"]);
    world.wait_for_prompts(16);
    fs::write(go, "").unwrap();
    let outcome = run.finish().completed();
    let trees = outcome["worktrees"].as_array().unwrap();
    assert_eq!(
        (trees.len(), branch_count(&repository), repository.worktrees().unwrap().len()),
        (9, 9, 9)
    );
    assert!(folder(&trees[0]).join("x.log").exists());
    for tree in &trees[1..] {
        assert_eq!(
            (
                &tree["changedFiles"],
                file_on(&repository, tree, &format!("{}.txt", tree["callIndex"])).is_some()
            ),
            (&json!(1), true)
        );
    }
    assert_eq!(outcome["warnings"].as_array().unwrap().len(), 1);
    assert_has(&outcome["warnings"], &["only files that Git ignores", "x.log"]);
}

#[test]
fn prune_removes_folders_and_only_merged_branches() {
    let (world, repository) = project();
    let outcome = world.run(&format!("{ISOLATED}await isolated('@write a.txt', 'merged'); await isolated('@write b.txt', 'unmerged')")).completed();
    let (merged, unmerged) = (&outcome["worktrees"][0], &outcome["worktrees"][1]);
    assert_has(world.cli(&["worktrees"]).stdout, &["-0-merged", "-1-unmerged", "kept"]);
    let tip = repository.revparse_single(merged["branch"].as_str().unwrap()).unwrap().id();
    repository.head().unwrap().set_target(tip, "merge").unwrap();
    fs::write(folder(unmerged).join("later.txt"), "by hand").unwrap();
    world.on_latest("prune", &[]);

    assert_has(world.cli(&["worktrees", "prune"]).stdout, &["merged: removed", "not committed"]);
    commit_all(&Repository::open(folder(unmerged)).unwrap(), "by hand");
    assert_has(world.cli(&["worktrees", "prune"]).stdout, &["not merged"]);
    assert_eq!(
        (folder(merged).exists(), folder(unmerged).exists(), branch_count(&repository)),
        (false, false, 1)
    );
    assert_eq!(file_on(&repository, unmerged, "later.txt").as_deref(), Some("by hand"));
    assert_has(
        world.cli(&["worktrees", "diff", unmerged["id"].as_str().unwrap()]).stdout,
        &["+by hand"],
    );
    world.cli(&["worktrees", "prune", "--force"]);
    assert_eq!((listed(&world), branch_count(&repository)), (json!([]), 0));
    assert_has(world.cli(&["worktrees", "diff", "nothing"]).usage_error(), &["no worktree"]);
}

#[test]
fn a_finished_call_has_its_side_effect_once() {
    let (world, repository) = project();
    let requests = world.path("pull-requests");
    let body = format!(
        r"{ISOLATED}await isolated('@write a.txt\n@sh echo opened >> {}');
        await agent('@once ../login @fail -32000\n@once ../failed @stop refusal')",
        requests.display()
    );
    let count = || fs::read_to_string(&requests).unwrap().lines().count();
    world.run(&body).paused("auth_required");
    world.resume(&[]).failure("AGENT_EXECUTION_ERROR");
    let reused = world.run_with(&body, &["--reuse", &world.latest_run()]).completed();
    assert_eq!((count(), &reused["worktrees"][0]["state"]), (1, &json!("kept")));

    // A retry keeps the run's base commit, so it reuses the call though HEAD has moved. A new run
    // starts from the new HEAD, so it runs the call again.
    world.write("kept.txt", "moved on");
    commit_all(&repository, "second");
    world.resume(&["--retry-failed"]).completed();
    assert_eq!(count(), 1);
    let moved = world.run_with(&body, &["--reuse", &world.latest_run()]).completed();
    assert_eq!((count(), &moved["reuse"]["ran"][0]["reason"]), (2, &json!("base-changed")));
}

#[test]
fn an_interrupted_call_goes_on_in_its_worktree() {
    let (world, repository) = project();
    let run = world.start(&format!(r"{ISOLATED}await isolated('@turn 1 @write before.txt\n@turn 1 @hang\n@write after.txt')"), &[]);
    world.wait_for_prompts(1);
    let path = folder(&listed(&world)[0]).to_owned();
    wait_until("the agent has written", || path.join("before.txt").exists());
    run.signal(Signal::KILL);
    run.finish();
    assert_has(world.cli(&["worktrees", "prune"]).stdout, &["has not finished"]);
    assert_has(world.cli(&["worktrees", "diff", &world.latest_run()]).stderr, &["before.txt"]);

    let tree = &world.resume(&[]).completed()["worktrees"][0];
    assert!(
        ["before.txt", "after.txt"].iter().all(|name| file_on(&repository, tree, name).is_some())
    );
}

#[test]
fn a_folder_with_no_commit_is_refused() {
    let body = format!("{ISOLATED}await isolated('@write a.txt')");
    let world = World::new();
    assert_has(
        world.run(&body).failure("WORKTREE_ERROR"),
        &["not in a Git repository", "test.js:2:"],
    );
    let repository = Repository::init(world.project()).unwrap();
    assert_has(world.run(&body).failure("WORKTREE_ERROR"), &["no commit yet"]);
    assert_eq!((world.agent_log().len(), branch_count(&repository)), (0, 0));
}

#[test]
fn a_mock_run_makes_no_worktree() {
    let (world, repository) = project();
    world.run_with(&format!("{ISOLATED}await isolated('a')"), &["--mock"]).completed();
    assert_eq!((branch_count(&repository), world.home().join(".local").exists()), (0, false));
}
