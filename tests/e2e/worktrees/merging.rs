//! `merge()`: what it merges, what it leaves out, and that it loses nothing.

use serde_json::{Value, json};

use super::{changes, folder, repository, script, show};
use crate::support::{Ran, World, assert_has};

/// Merges `x` and `y`, which make these edits, and then `z`, which conflicts with neither.
fn merge(world: &World, [x, y]: [&str; 2], resolve: &str) -> Ran {
    world.run(&script(&format!(
        "const trees = [await edited('x', {}), await edited('y', {}), null, await edited('z', 'touch z')];
        return {{ ...await merge(trees, {{ resolve: {resolve} }}), y: trees[1] }}",
        json!(x),
        json!(y)
    )))
}

const SAME_LINE: [&str; 2] = ["sed -i.log s/two/x/ a.txt", "sed -i.log s/two/y/ a.txt; touch y"];

#[track_caller]
fn assert_left_out(world: &World, outcome: &Value, reason: &str) {
    let result = &outcome["result"];
    assert_eq!(
        (result["merged"].as_array().unwrap().len(), &result["conflicts"][0]["branch"]),
        (2, &result["y"]["branch"])
    );
    assert_has(&result["conflicts"][0]["reason"], &[reason]);
    assert_has(&outcome["warnings"], &["merge() left out", reason]);
    let [all, y] = [&result["worktree"], &result["y"]].map(|tree| tree["branch"].as_str().unwrap());
    assert_eq!(
        world.sh(&format!("git rev-list --count {all}..{y}")),
        "1",
        "it can still be merged"
    );
    assert_eq!(
        world.sh(&format!("git -C '{}' status --short", folder(&result["worktree"]).display())),
        ""
    );
    assert!(
        !changes(world, &result["worktree"]).contains("A y")
            && changes(world, &result["worktree"]).contains("A z")
    );
}

#[test]
fn a_conflict_is_left_in_the_files_and_its_resolution_becomes_the_merge_commit() {
    let world = repository("");
    world.sh("echo dirty >> a.txt; touch new; git add new");
    let state = "git status --short; git diff HEAD; git rev-parse HEAD; git branch --list --no-contains HEAD; ls .git/*HEAD";
    let before = world.sh(state);
    let resolve = r"async (conflict) => { log(conflict.files, conflict.message, await tool('workspace.read', { path: 'a.txt' }, { worktree: conflict.worktree }));
        return edit('echo both > a.txt', conflict.worktree) }";
    let ran = merge(&world, SAME_LINE, resolve);
    let (outcome, result) = (ran.completed(), ran.result());
    assert_has(&outcome["logs"], &["a.txt", "CONFLICT (content)", "<<<<<<< ", r"x\n=======\ny"]);
    assert_eq!((result["merged"].as_array().unwrap().len(), &result["conflicts"]), (3, &json!([])));
    assert_eq!(world.sh(state), before);
    assert_eq!(
        (changes(&world, &result["worktree"]), show(&world, &result["worktree"], "a.txt")),
        ("M a.txt, A y, A z".to_owned(), "both".to_owned())
    );

    let command = ran.stderr.lines().last().unwrap().strip_prefix("to merge it: ").unwrap();
    assert_eq!(command, format!("git merge {}", result["worktree"]["branch"].as_str().unwrap()));
    let log = world.sh(&format!(
        "git reset -q --hard; {command} -q; git log --first-parent --format=%s; git log -p"
    ));
    assert!(log.starts_with("Merge z\nMerge y\nx\nfirst\n") && !log.contains("<<<"), "{log}");
    world.cli(&["worktrees", "prune"]);
    assert_eq!(world.sh("git branch; git worktree list | wc -l | tr -d ' '"), "* main\n1");
}

#[test]
fn a_branch_that_stays_in_conflict_is_left_out_and_listed() {
    for (resolve, reason) in [
        ("undefined", "no `resolve`"),
        ("() => {}", "markers are left in a.txt"),
        ("(c) => edit('git reset -q --hard HEAD^', c.worktree)", "the merge was undone"),
        ("(c) => edit('git restore --source HEAD^ .', c.worktree)", "the merge was undone"),
        ("() => true", "markers are left in a.txt"),
        (r"(c) => edit(`sed -i.log '/^[<>]/d' a.txt`, c.worktree)", "markers are left in a.txt"),
        ("(c) => edit('cp a.txt copy; echo both > a.txt', c.worktree)", "markers are left in copy"),
        (
            "async (c) => { await edit('echo both > a.txt', c.worktree); return null }",
            "resolve gave null",
        ),
    ] {
        let world = repository("");
        let outcome = merge(&world, SAME_LINE, resolve).completed();
        assert_left_out(&world, &outcome, reason);
        assert_eq!(outcome["result"]["conflicts"][0]["files"], json!(["a.txt"]));
        assert_eq!(show(&world, &outcome["result"]["worktree"], "a.txt"), "one\nx\nthree");
    }
}

#[test]
fn a_resolve_that_throws_is_a_failure_and_its_work_is_kept() {
    let world = repository("");
    let resolve =
        "async (c) => { await edit('echo half > a.txt', c.worktree); throw new Error('gave up') }";
    let outcome = merge(&world, SAME_LINE, resolve).with_failures();
    assert_left_out(&world, &outcome, "gave up");
    assert_eq!(
        world.sh("git show $(git for-each-ref --format='%(refname)' refs/agentprism/aside):a.txt"),
        "half"
    );
}

#[test]
fn a_conflict_with_no_markers_is_not_taken_for_resolved() {
    let binary = [r"printf 'x\0' > b.txt", r"printf 'y\0' > b.txt; touch y"];
    for edits in [binary, ["rm b.txt", "echo y > b.txt; touch y"]] {
        let world = repository("");
        assert_left_out(
            &world,
            &merge(&world, edits, "(c) => edit('true', c.worktree)").completed(),
            "nothing was done about b.txt",
        );
        for resolve in ["() => true", "(c) => edit('rm b.txt', c.worktree)"] {
            assert_eq!(merge(&world, edits, resolve).result()["conflicts"], json!([]), "{resolve}");
        }
    }
}

#[test]
fn lines_that_only_look_like_markers_are_no_obstacle() {
    let world = repository(r"printf 'Heading\n=======\n<<<<<<< a test case\n' >> a.txt");
    let resolve = "(c) => edit('git show main:a.txt | sed s/two/xy/ > a.txt', c.worktree)";
    assert_eq!(merge(&world, SAME_LINE, resolve).result()["conflicts"], json!([]));
}

#[test]
fn a_worktree_whose_branch_lacks_some_of_its_work_is_left_out() {
    let world = repository("");
    let outcome =
        merge(&world, ["touch x", "touch y; git init -q nested"], "undefined").completed();
    assert_left_out(&world, &outcome, "cannot be committed");
    assert_has(&outcome["warnings"], &["nested (another repository)"]);
}

#[test]
fn it_starts_where_its_worktrees_did_unless_it_is_given_a_base() {
    let world = repository("");
    world.sh("git branch release; git switch -qc side; touch side; git add side; git commit -qm side; git switch -q main; touch later; git add later; git commit -qm later");
    let result = world
        .run(&script(
            "const tree = await edited('fix', 'touch fix', { base: 'release' });
        return Promise.all([merge([tree, 'side']), merge([tree], { base: 'HEAD' }), merge([])])",
        ))
        .result();
    let all = [0, 1, 2].map(|place| changes(&world, &result[place]["worktree"]));
    assert_eq!(all, ["A fix, D later, A side", "A fix", ""]);
}

#[test]
fn the_merged_files_can_be_tested_with_the_setup_and_the_ignored_files_of_their_worktrees() {
    let world = repository("echo .env > .worktreeinclude; echo key > .env");
    let result = world.run(&script(
        "const setup = ['sh', '-c', 'mkdir deps; ls *.dep > deps/list || true'];
        const all = await merge([await edited('x', 'touch x.dep', { setup }), await edited('y', 'touch y.dep', { setup })]);
        return (await sh('cat .env deps/list', all.worktree)).stdout",
    )).result();
    assert_eq!(result, "key\nx.dep\ny.dep\n");
}

#[test]
fn worktrees_of_the_working_files_merge_without_a_conflict_over_those() {
    let world = repository("");
    world.write("new.txt", "1\n2\n3\n4\n");
    let result = world.run(&script(
        "const from = (label, line) => edited(label, line, { base: 'working' });
        return merge([await from('x', 'sed -i.log s/1/x/ new.txt'), await sleep(1100).then(() => from('y', 'sed -i.log s/4/y/ new.txt'))])",
    )).result();
    assert_eq!(show(&world, &result["worktree"], "new.txt"), "x\n2\n3\ny");
}

#[test]
fn a_file_that_both_renamed_is_resolved_by_deleting_one_name() {
    let world = repository("");
    let result =
        merge(&world, ["mv a.txt x", "mv a.txt y"], "(c) => edit('rm y', c.worktree)").result();
    assert_eq!(
        (changes(&world, &result["worktree"]), &result["conflicts"]),
        ("D a.txt, A x, A z".to_owned(), &json!([]))
    );
}

#[test]
fn an_agent_that_amends_the_users_commit_still_has_all_of_its_edits_merged() {
    let world = repository("");
    let amend = "git rm -q b.txt; git -c user.name=a -c user.email=a@a commit -q --amend --no-edit";
    let result = merge(&world, [amend, "touch y"], "undefined").result();
    assert_eq!(changes(&world, &result["worktree"]), "D b.txt, A y, A z");

    world.sh("git branch apart $(git commit-tree HEAD^{tree} -m apart)");
    assert_has(
        &world.run("return merge(['apart'])").result()["conflicts"],
        &["no commit in common"],
    );
}
