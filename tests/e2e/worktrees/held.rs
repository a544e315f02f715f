//! `worktree()`: a script holds a worktree, and has agents and tools work in it.

use std::fs;

use serde_json::json;

use super::{ANY_SHELL, changes, folder, repository, script, show};
use crate::support::{McpClient, World, assert_has};

#[test]
fn each_call_sees_the_edits_before_it_and_adds_its_own_to_the_branch() {
    let world = repository("");
    let outcome = world.run(&script(
        r"const tree = await worktree({ label: '--force ../Fix: it' });
        const author = edit('echo new > b.txt', tree);
        const [, seen, written, diff] = await Promise.all([author, sh('cat b.txt; echo t > t.txt', tree),
            tool('workspace.write', { path: 'sub/w.txt', content: 'é' }, { worktree: tree }), tree.diff(), author.queue('@write late')]);
        return { tree, seen: seen.stdout, written, diff, same: (await author.worktree).path === tree.path,
            changed: await tool('workspace.changed', { base: tree.base }, { worktree: JSON.parse(JSON.stringify(tree)) }) }",
    )).completed();
    let (result, tree) = (&outcome["result"], &outcome["result"]["tree"]);
    let branch = format!("agentprism/wf/{}-0-force-fix-it", world.latest_run());
    assert_eq!(
        *tree,
        json!({"path": tree["path"], "branch": branch, "base": world.sh("git rev-parse HEAD")})
    );
    assert_eq!(
        (&result["seen"], &result["written"], &result["same"]),
        (&json!("new\n"), &json!({"bytes": 2}), &json!(true))
    );
    assert_has(result["diff"].as_str().unwrap(), &["-old\n+new", "+++ b/t.txt", "+é"]);
    assert!(!result["diff"].to_string().contains("late"));
    assert_eq!(result["changed"].as_array().unwrap().len(), 4);
    assert_eq!(changes(&world, tree), "M b.txt, A late, A sub/w.txt, A t.txt");
    assert_eq!(
        (world.sh("git status --short"), &outcome["warnings"], &outcome["agentCount"]),
        (String::new(), &json!([]), &json!(2))
    );
    assert_eq!(outcome["mergeCommand"], format!("git merge {branch}"));
}

#[test]
fn a_cwd_in_a_worktree_is_the_same_as_naming_it() {
    let world = repository("mkdir docs; echo d > docs/d");
    let ran = world.run(&script(
        r"const { cwd: path } = JSON.parse(await agent('@write first\n@state', { isolation: 'worktree' }));
        await agent('@write second', { cwd: `${path}/docs/../docs` });
        await tool('workspace.run', { command: ['sh', '-c', 'touch third'], cwd: path });
        await tool('workspace.write', { path: `${path}/fourth`, content: '' });
        await agent('@write fifth', { cwd: path, isolation: 'worktree' })",
    ));
    let trees = &ran.completed()["worktrees"];
    assert_eq!(changes(&world, &trees[0]), "A docs/second, A first, A fourth, A third");
    assert_eq!(changes(&world, &trees[1]), "A docs/second, A fifth, A first, A fourth, A third");
    assert_eq!(folder(&trees[0]).parent(), folder(&trees[1]).parent(), "they never nest");
}

#[test]
fn a_subfolder_is_kept() {
    let world = repository("mkdir -p docs/deep; echo d > docs/deep/d");
    let ran =
        world.run(&script("await agent('@write made', { cwd: 'docs', isolation: 'worktree' })"));
    assert_eq!(changes(&world, &ran.completed()["worktrees"][0]), "A docs/made");

    let body = script(
        "const tree = await worktree({ setup: ['sh', '-c', 'touch setup.log'] });
        await edit('touch by-agent', tree); await agent('@write below', { worktree: tree, cwd: 'deep' });
        await tool('workspace.run', { command: ['sh', '-c', 'touch at-top'], cwd: tree.path });
        return [tree, (await sh('ls', tree)).stdout, await tool('workspace.read', { path: 'deep/d' }, { worktree: tree })]",
    );
    let result = world.run_with(&body, &["--cwd", "docs"]).result();
    assert_eq!(changes(&world, &result[0]), "A at-top, A docs/by-agent, A docs/deep/below");
    assert_eq!((&result[1], &result[2]), (&json!("by-agent\ndeep\nsetup.log\n"), &json!("d\n")));
}

#[test]
fn worktrees_lie_outside_the_project_where_no_test_runner_collects_them() {
    let body = script(
        "return [await edited('a', 'touch a.test.js'), await edited('b', 'touch b.test.js')]",
    );
    let world = repository("");
    let before = world.sh("find . -path ./.git -prune -o ! -name test.js -print");
    let place = |world: &World| folder(&world.run(&body).result()[0]).parent().unwrap().to_owned();
    assert_eq!(place(&world), world.home().join(".local/share/agentprism/worktrees"));
    assert_eq!(world.sh("find . -path ./.git -prune -o ! -name test.js -print"), before);
    assert_eq!(
        world.sh("ls -ld ../home/.local/share/agentprism/worktrees | cut -c1-10"),
        "drwx------"
    );

    let data = world.path("data");
    let world = world.env("XDG_DATA_HOME", data.display());
    assert_eq!(place(&world), data.join("agentprism/worktrees"));
    let world = world.with_config("[worktrees]\nfolder = '~/trees'");
    assert_eq!(place(&world), world.home().join("trees"));
    assert_has(
        world.with_config("[worktrees]\nfolder = 'trees'").run(&body).usage_error(),
        &["worktrees.folder"],
    );
}

#[test]
fn the_listed_ignored_files_are_copied_in_and_never_committed() {
    // The list has a byte order mark and CRLF line ends, as an editor on Windows would save it.
    let world = repository(
        r"printf '\357\273\277# local\r\n.env\r\nconfig/*.log\r\nuntracked\r\n' > .worktreeinclude
        mkdir config; echo KEY=1 > .env; echo c > config/app.log; echo o > other.log",
    );
    world.write("untracked", "");
    let outcome = world.run(&script(
        "const tree = await worktree();
        const seen = (await sh('cat .env config/app.log; ls other.log untracked', tree)).stdout;
        await edit('echo > .gitignore', tree);
        await edit('git add -f .env config; touch mine; git add mine; git -c user.name=a -c user.email=a@a commit -qm all', tree);
        return [tree, seen, (await sh('cat .env', tree)).stdout]",
    )).completed();
    let result = &outcome["result"];
    assert_eq!((&result[1], &result[2]), (&json!("KEY=1\nc\n"), &json!("KEY=1\n")));
    assert_eq!(changes(&world, &result[0]), "M .gitignore, A mine");
    assert_eq!(world.sh("git log --all --oneline -- .env config"), "");
    assert_has(&outcome["warnings"], &["copied from your checkout"]);

    world.write(".worktreeinclude", b"\xff\xfe.\0e\0n\0v\0");
    assert_has(
        world.run(&script("await worktree()")).failure("WORKTREE_ERROR"),
        &[".worktreeinclude", "UTF-8"],
    );
}

#[test]
fn a_copied_link_leads_to_the_worktrees_own_code() {
    let world = repository(
        "echo deps/ > .worktreeinclude; mkdir deps; echo far > ../far; ln -s ../b.txt deps/own; ln -s ../../far deps/far",
    );
    let body =
        "return (await sh('cat deps/own deps/far', await edited('x', 'echo new > b.txt'))).stdout";
    assert_eq!(world.run(&script(body)).result(), "new\nfar\n");
}

#[test]
fn a_loop_of_worktrees_meets_a_limit() {
    let ran = World::new().run_with("for (;;) await worktree()", &["--mock"]);
    assert_has(ran.failure("SCRIPT_VALIDATION_ERROR"), &["at most 1000 worktrees"]);
}

#[test]
fn no_link_to_an_ignored_path_is_committed() {
    let world = repository(
        "echo .venv/ >> .gitignore; mkdir .venv deps ../elsewhere; touch .venv/python deps/d .env",
    );
    let tree = world.run(&script(
        r"return edited('links', `ln -s '${cwd}/.venv' .venv; ln -s '${cwd}/.env' secrets; ln -s '${cwd}/../elsewhere' deps; ln -s a.txt alias`)",
    )).result();
    assert_eq!(changes(&world, &tree), "A alias");
}

#[test]
fn the_local_settings_of_agents_apply_and_are_not_committed() {
    let world = repository(
        "mkdir .claude; echo shared > .claude/settings.json; echo .claude/settings.local.json >> .gitignore",
    );
    for name in [".claude/settings.json", ".claude/settings.local.json", ".codex/config.toml"] {
        world.write(name, "mine\n");
    }
    let outcome = world.run(&script(
        "const { worktree: all } = await merge([await edited('a', 'touch a'), await edited('b', 'touch b')]);
        return [all, (await sh('cat .claude/* .codex/*', all)).stdout]",
    )).completed();
    assert_eq!(
        (&outcome["result"][1], &outcome["warnings"]),
        (&json!("mine\nmine\nmine\n"), &json!([]))
    );
    assert_eq!(changes(&world, &outcome["result"][0]), "A a, A b");
}

#[test]
fn the_base_is_head_a_revision_a_worktree_or_the_working_files() {
    let world = repository("");
    world.sh("git tag v1; echo second > b.txt; git commit -qam second; echo staged > b.txt; git add b.txt; echo dirty > b.txt; touch new; rm a.txt");
    let state = "git status --short; git diff --cached; git stash list";
    let before = world.sh(state);
    let outcome = world.run(&script(
        "const first = await worktree(); edit('echo stacked > b.txt', first);
        const trees = await Promise.all(['v1', first, 'working', 'working'].map((base) => worktree({ base })));
        return Promise.all([first, ...trees].map(async (tree) => [tree.base, (await sh('cat b.txt; ls', tree)).stdout]))",
    )).completed();
    let seen: Vec<_> = outcome["result"]
        .as_array()
        .unwrap()
        .iter()
        .map(|pair| pair[1].as_str().unwrap().replace('\n', " "))
        .collect();
    assert_eq!(
        seen,
        [
            "stacked a.txt b.txt ",
            "old a.txt b.txt ",
            "stacked a.txt b.txt ",
            "dirty b.txt new ",
            "dirty b.txt new "
        ]
    );
    assert_eq!(outcome["result"][3][0], outcome["result"][4][0]);
    assert_eq!(outcome["warnings"].as_array().unwrap().len(), 1);
    assert_has(&outcome["warnings"], &["uncommitted changes to a.txt, b.txt, new"]);
    assert_eq!(world.sh(state), before);
}

#[test]
fn setup_runs_once_under_the_policy_and_its_failure_shows_its_output() {
    let world = repository("").with_config(&format!(
        "{ANY_SHELL}[worktrees]\nsetup = ['sh', '-c', 'mkdir deps; echo ran >> deps/d']"
    ));
    let outcome = world.run(&script(
        r"const tree = await worktree(); await edit('true', tree);
        return [(await sh('cat deps/d', tree)).stdout, await agent('@try cat deps/d', { isolation: 'worktree' }),
            (await sh('ls deps', await worktree({ setup: [] }))).exitCode > 0,
            await failure(worktree({ setup: ['sh', '-c', 'touch half; echo looking; echo no such package >&2; exit 3'] })),
            await failure(worktree({ setup: ['npm', 'ci'] })), await failure(worktree({ setup: 'npm ci' })),
            await failure(worktree({ setup: ['sh', '-c', 'sleep 100'], timeoutMs: 50 }))]",
    )).with_failures();
    let result = &outcome["result"];
    assert_eq!(
        (&result[0], &result[1], &result[2]),
        (&json!("ran\n"), &json!("ran\nok"), &json!(true))
    );
    assert_has(&result[3], &["WORKTREE_ERROR", "exited with 3", "looking", "no such package"]);
    assert_has(&result[4], &["WORKTREE_ERROR", "commands = [\\\"npm ci\\\"]"]);
    assert_has(&result[5], &["option `setup`", "words of a command"]);
    assert_has(&result[6], &["timeoutMs"]);
    assert_eq!(world.sh("git branch --list 'agentprism/*' | wc -l").trim(), "2");
}

#[test]
fn bad_input_names_its_cause_and_sends_no_agent_to_the_project() {
    let world =
        repository("git init -q ../other; git -C ../other commit -q --allow-empty -m other");
    let cases = [
        ("worktree({ base: 'nowhere' })", "\\\"nowhere\\\" names no commit"),
        ("worktree({ base: '--output=pwned' })", "names no commit"),
        ("worktree({ base: 'HEAD:a.txt' })", "names no commit"),
        ("worktree({ lable: 'x' })", "no option `lable`"),
        ("worktree('x')", "options must be an object"),
        ("worktree({ cwd: '..' })", "not in a Git repository"),
        ("agent('@write x', { worktree: null })", "null is not a worktree"),
        ("agent('@write x', { worktree: worktree() })", "romise"),
        (
            "agent('@write x', { worktree: { path: cwd, branch: 'main' } })",
            "no worktree that this script has made",
        ),
        ("agent('@write x', { worktree: tree, cwd: other.path })", "another worktree"),
        ("agent('@write x', { worktree: tree, cwd: '/' })", "outside its worktree"),
        ("agent('@write x', { worktree: tree, cwd: 'missing' })", "no folder in the worktree"),
        ("sh('touch x', null)", "null is not a worktree"),
        ("sh('touch x', other)", "another repository"),
        ("merge([tree, other])", "another repository"),
        ("merge([tree, '--abort'])", "names no commit"),
        ("merge(tree)", "array of worktrees"),
        ("merge([tree], { resolve: 'ours' })", "must be a function"),
    ];
    let calls: Vec<_> = cases.iter().map(|(call, _)| format!("await failure({call})")).collect();
    let body = format!(
        "const [tree, other] = [await worktree(), await worktree({{ cwd: '../other' }})]; return [{}]",
        calls.join(",")
    );
    let result = world.run(&script(&body)).partial_result();
    for (place, (call, expected)) in cases.iter().enumerate() {
        assert!(result[place].to_string().contains(expected), "{call}: {}", result[place]);
    }
    assert_eq!((world.prompts().len(), world.sh("git status --short")), (0, String::new()));

    let nothing = world.path("nothing");
    let world = world.env("PATH", nothing.display());
    assert_has(
        world.run(&script("await worktree()")).failure("WORKTREE_ERROR"),
        &["`git` is not on PATH", "test.js:2"],
    );
}

#[test]
fn a_handle_gives_its_sessions_worktree_even_if_that_is_unchanged() {
    let world = repository("");
    let result = world.run(&script(
        "const h = agent('read', { isolation: 'worktree' }), tree = await h.worktree;
        await sh('touch by-tool', tree);
        return [tree, await h.queue('@try ls by-tool'), (await h.fork('x').worktree).path, await agent('a').worktree]",
    )).result();
    assert_eq!(result, json!([result[0], "by-tool\nok", result[0]["path"], null]));
    assert_eq!(changes(&world, &result[0]), "A by-tool");
}

#[test]
fn what_a_person_edits_during_a_pause_is_in_the_diff_and_the_merge() {
    let world = repository("");
    let body = script(
        "const tree = await edited('a', 'touch a'); await checkpoint('Good?');
        return [await tree.diff(), (await merge([tree])).worktree]",
    );
    let outcome = world.run(&body).paused("checkpoint_required");
    fs::write(folder(&outcome["worktrees"][0]).join("b.txt"), "by hand\n").unwrap();
    assert_has(world.cli(&["worktrees", "prune"]).stdout, &["has not finished"]);
    let result = world.resume(&["--answer", "2=true"]).result();
    assert_has(&result[0], &["+by hand"]);
    assert_eq!(show(&world, &result[1], "b.txt"), "by hand");
}

#[test]
fn a_diff_past_the_limit_is_an_error_and_is_never_cut() {
    let world = repository("").with_config("[limits]\nresult_bytes = 65536");
    let ran = world.run(&script("return (await edited('big', 'seq 100000 > big')).diff()"));
    assert_has(ran.failure("WORKTREE_ERROR"), &["limits.result_bytes"]);
}

#[test]
fn a_rehearsal_creates_nothing() {
    let world = repository("");
    world.write("new", "");
    let state = "find .git ../home/.local -type f 2>/dev/null | sort";
    let before = world.sh(state);
    let body = script(
        "const trees = [await edited('a', 'touch a', { base: 'working', setup: ['npm', 'ci'] }), await worktree({ base: 'nowhere' })];
        await sh('true', trees[0]); await checkpoint('Go on?', { headless: 'pause' });
        const all = await merge([...trees, await agent('a', { isolation: 'worktree' }).worktree]);
        return [all.merged.length, all.conflicts, (await all.worktree.diff()).startsWith('diff --git')]",
    );
    world.run_with(&body, &["--mock"]).paused("checkpoint_required");
    let outcome = world.resume(&["--answer", "5=true"]).completed();
    assert_eq!((&outcome["result"], &outcome["worktrees"]), (&json!([3, [], true]), &json!([])));
    assert_has(
        &outcome["warnings"],
        &["would be denied the command", "\\\"nowhere\\\" names no commit"],
    );
    assert!(!outcome["warnings"].to_string().contains("merge-base"));
    let validated = world.cli(&["validate", "test.js", "--json"]).json();
    assert_has(&validated["errors"], &["would be denied the command"]);
    assert_eq!((world.sh(state), world.prompts().len()), (before, 0));
}

#[test]
fn a_child_workflow_works_in_its_parents_worktree_and_makes_its_own() {
    let world = repository("");
    let child = r"export const meta = { name: 'c', description: 'c' };
        await agent('@write by-child', { worktree: args }); const own = await worktree(); await agent('@write own', { worktree: own }); return own";
    let body = format!(
        "const tree = await worktree(); return (await merge([tree, await workflow({}, tree)])).worktree",
        json!(child)
    );
    assert_eq!(changes(&world, &world.run(&body).result()), "A by-child, A own");
}

#[test]
fn a_repl_does_the_same_across_a_restart() {
    let world = repository("");
    let mut client = McpClient::connect(&world);
    client.value(&script(
        "const [x, y] = await Promise.all(['x', 'y'].map((name) => edited(name, `echo ${name} > b.txt`)));
        const h = agent('@write z', { isolation: 'worktree' }); await h; 0",
    ));
    drop(client);
    let mut client = McpClient::connect(&world);
    assert_has(client.json("await x.diff()"), &["+x"]);
    assert_eq!(client.json("(await sh('cat b.txt', y)).stdout"), "y\n");
    client.value("await agent('test', '@write by-cwd', { cwd: x.path })");
    let all = client.json("await merge([x, y, await h.worktree], { resolve: (c) => edit('echo xy > b.txt', c.worktree) })");
    assert_eq!(
        (changes(&world, &all["worktree"]), &all["conflicts"]),
        ("M b.txt, A by-cwd, A z".to_owned(), &json!([]))
    );
    assert_eq!(show(&world, &all["worktree"], "b.txt"), "xy");
    assert_eq!(client.rejection("worktree({ base: 'nowhere' })")["code"], "WORKTREE_ERROR");
}

#[test]
fn work_that_an_agent_steps_away_from_beside_its_edits_is_named_and_kept() {
    let world = repository(
        "echo .env > .worktreeinclude; touch .env; git config user.name a; git config user.email a@a",
    );
    let outcome = world.run(&script(
        "const tree = await edited('x', 'touch x; git add x; git commit -qm x; git commit -q --amend -m amended');
        await edit('echo stashed > a.txt; git stash -q; echo KEY > .env', tree);
        await edit('git switch -q --detach; echo stray > a.txt; git commit -qam stray; git switch -q -', tree)",
    )).completed();
    assert_has(&outcome["warnings"], &["left a stash", "left a commit", "not committed: .env"]);
    assert_eq!(outcome["warnings"].as_array().unwrap().len(), 3);
    world.cli(&["worktrees", "prune"]);
    let kept = "for commit in $(git for-each-ref --format='%(refname)' refs/agentprism); do git show $commit:a.txt; done | sort";
    assert_eq!(world.sh(kept), "stashed\nstray");
}

#[test]
fn a_command_that_could_not_be_undone_runs_with_a_warning() {
    let world = repository("");
    let outcome = world
        .run(&script(
            "const tree = await edited('x', 'git bisect start; echo new > b.txt');
        await sh('git bisect reset', tree); return tree",
        ))
        .completed();
    assert_has(&outcome["warnings"], &["cannot be undone if it is cut short", "is under way"]);
    assert_eq!(show(&world, &outcome["result"], "b.txt"), "new");
}

#[test]
fn a_label_in_any_language_gives_its_words_to_the_branch() {
    let world = repository("");
    let body = "const trees = await parallel(['修复 解析器', 'Écrire/हिन्दी', '--x \\u202e..🙂'].map((label) => () => edited(label, 'touch new')));
        await merge(trees); return trees.map((tree) => tree.branch)";
    let branches = world.run(&super::script(body)).result();
    for (branch, ending) in
        branches.as_array().unwrap().iter().zip(["-修复-解析器", "-écrire-हिन्दी", "-x"])
    {
        let branch = branch.as_str().unwrap();
        assert!(branch.ends_with(ending), "{branch}");
        assert_eq!(world.sh(&format!("git diff --name-only main {branch}")).trim(), "new");
        assert_has(world.cli(&["worktrees"]).stdout, &[ending]);
    }
}
