//! `agentprism worktrees`, for the worktrees of this release and of store format 1.

use std::fs;

use serde_json::json;

use super::{changes, folder, listed, repository, script};
use crate::support::{World, assert_has};

#[test]
fn the_list_gives_sizes_and_the_diff_is_what_a_merge_would_bring() {
    let world = repository("");
    let body = "return merge([await edited('x', 'head -c 300000 /dev/zero > zeros; echo x > b.txt'), await edited('y', 'touch y')])";
    let all = world.run(&script(body)).result()["worktree"].take();
    fs::write(folder(&all).join("by-hand"), "").unwrap();
    world.sh("echo later >> a.txt; git commit -qam later");

    let trees = listed(&world);
    assert_eq!(
        (&trees[0]["uncommitted"], &trees[2]["uncommitted"]),
        (&json!([]), &json!(["by-hand"]))
    );
    assert!(trees[0]["bytes"].as_u64() > trees[1]["bytes"].as_u64());
    assert_has(world.cli(&["worktrees"]).stdout, &["SIZE", " kB", "UNCOMMITTED", "by-hand"]);

    let diff = world.cli(&["worktrees", "diff", &world.latest_run()]);
    assert_has(&diff.stderr, &["a merge would lack it: by-hand", "-x is shown as a part of"]);
    world.write("../patch", &diff.stdout);
    let branch = all["branch"].as_str().unwrap();
    let applied = world.sh("git apply --index ../patch; git write-tree; git reset -q --hard");
    assert_eq!(
        world.sh(&format!("git merge -q --no-edit {branch}; git rev-parse HEAD^{{tree}}")),
        applied
    );
    let diff = world.cli(&["worktrees", "diff", branch]);
    assert_eq!((&*diff.stdout, diff.stderr.contains("nothing that HEAD lacks")), ("", true));
}

#[test]
fn the_command_merges_the_branch_that_the_script_chose_or_else_all() {
    let world = repository("");
    let two = "const [x, y] = [await edited('x', 'touch x'), await edited('y', 'touch y')];";
    let outcome = world.run(&script(&format!("{two} return {{ best: x.branch }}"))).completed();
    assert_eq!(
        outcome["mergeCommand"],
        format!("git merge {}", outcome["result"]["best"].as_str().unwrap())
    );
    let outcome = world.run(&script(two)).completed();
    assert_eq!(
        world.sh(&format!(
            "{} -q --no-edit >/dev/null; ls x y",
            outcome["mergeCommand"].as_str().unwrap()
        )),
        "x\ny"
    );
    let failed = "await agent('@write half\\n@stop refusal', { isolation: 'worktree' }).catch(() => {}); await edited('w', 'touch w')";
    let command = world.run(&script(failed)).json()["mergeCommand"].to_string();
    assert!(command.ends_with("-w\"") && command.split(' ').count() == 3, "{command}");
    let outcome =
        world.run(&script("await merge([], { base: await edited('z', 'touch z') })")).completed();
    assert_has(&outcome["mergeCommand"], &["-merge"]);
    let forgotten = "const tree = await worktree(); agent(`@sh touch half '${cwd}/../begun'\\n@wait never`, { worktree: tree }); await agent('@wait ../begun')";
    for body in
        ["await worktree()", forgotten, "await edited('x', 'touch z'); throw new Error('no')"]
    {
        assert!(world.run(&script(body)).json().get("mergeCommand").is_none(), "{body}");
    }
}

/// Runs a script whose agents undo the user's uncommitted edit of `b.txt`, and add `sub/made`.
/// Returns the run's `mergeCommand`.
fn mend_working_files(world: &World, body: &str) -> String {
    world.sh("echo broken > b.txt; echo new > new.txt");
    let fix = "const first = await worktree({ base: 'working' });
        const fixed = (base) => edited('fix', 'echo old > b.txt; echo made > sub/made', { base });";
    let outcome = world.run(&script(&format!("{fix}{body}"))).completed();
    outcome["mergeCommand"].as_str().unwrap_or_default().to_owned()
}

const WITH_SUBFOLDER: &str = "mkdir sub; touch sub/kept";

#[test]
fn work_that_started_from_the_users_files_is_applied_whatever_they_have_done_since() {
    let staged = "echo staged > a.txt; git add a.txt; echo later > a.txt";
    for (body, meanwhile) in [
        ("return fixed('working')", "true"),
        ("return fixed(first.base)", "git add -A; git commit -qm mine"),
        ("return merge([await fixed(first), await edited('x', 'touch x')])", staged),
        ("return merge([await fixed(first)], { base: 'HEAD' })", "git commit -qm b b.txt"),
    ] {
        let world = repository(WITH_SUBFOLDER);
        let command = mend_working_files(&world, body);
        let diff = world.cli(&["worktrees", "diff", "last"]).stdout;
        assert!(diff.contains("-broken\n+old") && !diff.contains("new.txt"), "{body}: {diff}");
        world.sh(meanwhile);
        let state = || world.sh("git rev-parse HEAD; git ls-files --stage; cat a.txt new.txt");
        let before = state();
        world.sh(&format!("cd sub; {command}"));
        assert_eq!(world.sh("cat b.txt sub/made"), "old\nmade", "{body}");
        assert_eq!(state(), before, "{body}");
    }
}

#[test]
fn work_that_no_longer_fits_the_users_files_changes_none_of_them() {
    let world = repository(WITH_SUBFOLDER);
    let command = mend_working_files(&world, "return fixed(first)");
    let said = world.sh(&format!("echo again > b.txt; {command} 2>&1 || echo refused"));
    assert_has(said, &["b.txt", "refused"]);
    assert_eq!(world.sh("cat b.txt; ls sub"), "again\nkept");
}

#[test]
fn a_merge_that_left_out_the_users_files_is_an_ordinary_branch() {
    let world = repository(WITH_SUBFOLDER);
    let body = "return merge([await edited('x', 'echo other > sub/made'), await fixed(first)])";
    assert!(mend_working_files(&world, body).starts_with("git merge "));
}

#[test]
fn a_branch_that_the_user_is_on_is_never_pruned() {
    let world = repository("");
    let tree = world.run(&script("return edited('x', 'touch x')")).result();
    world.cli(&["worktrees", "prune"]);
    world.sh(&format!("git switch -q {}", tree["branch"]));
    world.cli(&["worktrees", "prune", "--force"]);
    assert_eq!(world.sh("git log -1 --format=%s"), "x");
}

#[test]
fn force_with_no_names_spares_the_unmerged_work_of_other_repositories() {
    let world = repository("");
    world.run("await agent('@write made', { isolation: 'worktree' })").completed();
    let prune_in = |folder| {
        world.command(&["worktrees", "prune", "--force"]).current_dir(folder).output().unwrap()
    };
    let branches = || world.sh("git branch | wc -l").trim().to_owned();
    let advice = world.command(&["worktrees", "prune"]).current_dir(world.home()).output().unwrap();
    for output in [advice, prune_in(world.home())] {
        assert_has(String::from_utf8_lossy(&output.stdout), &["another repository"]);
    }
    assert_eq!(branches(), "2");
    prune_in(world.project());
    assert_eq!(branches(), "1");
}

/// Makes a run whose worktrees are as 0.1.0 left them: in the project, with the records of format 1.
fn run_of_format_1(world: World, body: &str, project: &str) -> World {
    let world =
        world.with_config(&format!("[worktrees]\nfolder = '{project}/.agentprism/worktrees'"));
    assert_ne!(world.run_with(body, &["--cwd", project]).json()["worktrees"], json!([]));
    world.sql(
        "UPDATE worktrees SET record = json_remove(record, '$.origin', '$.kind', '$.tip');
         UPDATE calls SET tip = NULL, session = json_remove(session, '$.worktree')",
    );
    world.with_config("")
}

#[test]
fn a_worktree_of_format_1_is_resumed_reused_and_pruned_where_it_is() {
    let body = r"await agent('@write done', { isolation: 'worktree' });
        await agent('@turn 1 @write half\n@turn 1 @fail -32000\n@write rest', { isolation: 'worktree' })";
    let world = repository("");
    let project = world.project().display().to_string();
    let world = run_of_format_1(world, body, &project);
    let trees = world.resume(&[]).completed()["worktrees"].take();
    assert!(folder(&trees[1]).starts_with(&project));
    assert_eq!([0, 1].map(|place| changes(&world, &trees[place])), ["A done", "A half, A rest"]);

    world.forget_prompts();
    let reused = world.run_with(body, &["--reuse", &world.latest_run()]).completed();
    assert_eq!((&reused["worktrees"], world.prompts().len()), (&trees, 0));
    assert_has(
        world.cli(&["worktrees", "diff", trees[0]["id"].as_str().unwrap()]).stdout,
        &["b/done"],
    );
    world.cli(&["worktrees", "prune"]);
    assert_eq!(world.sh("ls .agentprism/worktrees; git branch | wc -l").trim(), "3");
}

#[test]
fn a_call_of_format_1_goes_on_in_its_worktree_though_its_label_would_now_give_another_name() {
    let body = r"await agent('@turn 1 @write half\n@turn 1 @fail -32000\n@write rest', { isolation: 'worktree', label: 'port 修复' })";
    let world = repository("");
    let project = world.project().display().to_string();
    let world = run_of_format_1(world, body, &project);
    // 0.1.0 named the worktree after the label's ASCII words alone.
    world.sh(r#"for old in .agentprism/worktrees/*; do git branch -m "agentprism/wf/${old##*/}" "agentprism/wf/$(basename "$old" -修复)"
        mv "$old" "${old%-修复}"; mv ".git/worktrees/${old##*/}" ".git/worktrees/$(basename "$old" -修复)"
        sed -i 's/-修复//' "${old%-修复}/.git" .git/worktrees/*/gitdir; done"#);
    world.sql(
        "UPDATE worktrees SET id = replace(id, '-修复', ''), record = replace(record, '-修复', '');
         UPDATE calls SET worktree = replace(worktree, '-修复', ''), session = replace(session, '-修复', '')",
    );
    let trees = world.resume(&[]).completed()["worktrees"].take();
    assert_eq!((changes(&world, &trees[0]), trees.get(1)), ("A half, A rest".to_owned(), None));
}

#[test]
fn pruning_a_worktree_spares_the_files_of_one_that_was_made_inside_it() {
    let body = "await agent('@sh echo more >> made', { isolation: 'worktree' })";
    for is_of_format_1 in [false, true] {
        let mut world = repository("");
        let outer =
            world.run(body).completed()["worktrees"][0]["path"].as_str().unwrap().to_owned();
        match is_of_format_1 {
            true => world = run_of_format_1(world, body, &outer),
            false => drop(world.run_with(body, &["--cwd", &outer]).completed()),
        }
        let file = folder(&listed(&world)[1]).join("by-hand");
        fs::write(&file, "").unwrap();
        assert_has(world.cli(&["worktrees", "prune"]).stdout, &["not committed: by-hand"]);
        assert!(file.exists());
        assert_eq!(listed(&world)[1]["uncommitted"], json!(["by-hand"]));
    }
}

#[test]
fn a_run_of_format_1_commits_what_a_new_call_does_through_cwd() {
    let body = r"const { cwd } = JSON.parse(await agent('@write first\n@state', { isolation: 'worktree' }));
        await checkpoint('?'); await agent('@write second', { cwd })";
    let world = repository("");
    let project = world.project().display().to_string();
    let world = run_of_format_1(world, body, &project);
    let outcome = world.resume(&["--answer", "1=true"]).completed();
    assert_eq!(changes(&world, &outcome["worktrees"][0]), "A first, A second");
}

#[test]
fn a_merge_that_waits_in_a_conflict_is_neither_shown_nor_pruned() {
    let world = repository("");
    let body = "await merge([await edited('x', 'echo x > b.txt'), await edited('y', 'echo y > b.txt')], { resolve: () => checkpoint('?') })";
    world.run(&script(body)).paused("checkpoint_required");
    let diff = world.cli(&["worktrees", "diff", &world.latest_run()]);
    assert!(
        diff.stdout.contains("+y")
            && !diff.stdout.contains("<<<<<<<")
            && diff.stderr.contains("has not finished")
    );
    world.on_latest("prune", &[]);
    assert_has(
        world.cli(&["worktrees", "prune"]).stdout,
        &["-merge: kept, because its merge has a conflict"],
    );
}
