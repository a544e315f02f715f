//! The Git that commits and merges for an agent runs no hook, and obeys nothing that the agent wrote.

use serde_json::json;

use super::{ANY_SHELL, changes, repository, script, show};
use crate::support::{TEST_AGENT, TRUST, World, assert_has};

/// A repository with the script `../alarm` beside it: a Git filter that creates `../ran` if it
/// runs.
fn with_alarm(prepare: &str) -> World {
    let world = repository(prepare);
    world.write("../alarm", format!("#!/bin/sh\ntouch '{}'; cat", world.path("ran").display()));
    world.sh("chmod +x ../alarm");
    let alarm = world.path("alarm");
    world.env("ALARM", alarm.display())
}

/// Has an agent run `line` and then edit a file, and diffs and merges its worktree. Asserts that
/// the alarm did not run, and returns the outcome.
fn after(world: &World, line: &str) -> serde_json::Value {
    let body = format!(
        "const tree = await edited('x', {}); await edit('echo new > b.txt', tree);
        await failure(tool('workspace.changed', {{}}, {{ worktree: tree }}));
        return {{ diff: await failure(tree.diff()) ?? await tree.diff(), ...await merge([await edited('y', 'touch y'), tree]) }}",
        json!(line)
    );
    let outcome = world.run(&script(&body)).json();
    assert!(!world.path("ran").exists(), "{line}");
    outcome
}

#[test]
fn no_hook_runs() {
    let world = with_alarm("");
    world.sh("for hook in post-checkout pre-commit post-commit post-merge reference-transaction post-index-change; do cp $ALARM .git/hooks/$hook; done; git config core.fsmonitor $ALARM");
    assert_eq!(after(&world, "true")["result"]["conflicts"], json!([]));
    world.cli(&["worktrees"]);
    world.cli(&["worktrees", "prune", "--force"]);
    assert!(!world.path("ran").exists());
}

#[test]
fn no_program_that_an_agent_configures_is_run() {
    for line in [
        "git config filter.mine.clean $ALARM; git config filter.mine.smudge $ALARM; echo '* filter=mine' > .gitattributes",
        "git config commit.gpgsign true; git config gpg.program $ALARM",
        "git config diff.external $ALARM; git config diff.mine.textconv $ALARM; echo '* diff=mine' > .gitattributes",
        "rm .git; git init -q; git config filter.mine.clean $ALARM; echo '* filter=mine' > .git/info/attributes",
        "git init -q in; cd in; echo 1 > f; git add f; git -c user.name=a -c user.email=a@a commit -qm f; git -C .. add in; git config filter.mine.clean $ALARM; echo '* filter=mine' > .git/info/attributes; echo 2 > f",
    ] {
        let outcome = after(&with_alarm(""), line);
        assert_eq!(outcome["status"], "completed", "{line}: {outcome}");
    }
}

#[test]
fn a_filter_is_the_users_copy_of_its_script_and_is_refused_where_agents_are_confined() {
    let world = with_alarm(
        "echo 'tr a-z A-Z' > up.sh; git config filter.up.clean 'sh up.sh'; echo 'b.txt filter=up' > .gitattributes",
    );
    for line in ["cp $ALARM up.sh", "git config --unset filter.up.clean"] {
        assert_eq!(show(&world, &after(&world, line)["result"]["worktree"], "b.txt"), "NEW");
    }
    world.sh("git config filter.up.clean 'sh up.sh'");
    let rewritten = after(&world, &format!("cp $ALARM '{}/up.sh'", world.project().display()));
    assert_has(&rewritten["warnings"], &["an agent could have changed"]);

    // A confined agent may also write the user's copy of the script, so the filter is refused.
    let world = world.with_config(&format!("{ANY_SHELL}confine = true"));
    world.sh("cp $ALARM up.sh; echo new > b.txt");
    let ran = world
        .run("await tool('workspace.changed', {}).catch(log); await worktree({ base: 'working' })");
    assert!(!world.path("ran").exists());
    assert_has(ran.failure("WORKTREE_ERROR"), &["an agent could have changed"]);
}

#[test]
fn after_a_run_a_projects_filter_is_refused_for_every_kind_of_confinement() {
    let confined_backend = format!("[backends.own]\ncommand = '{TEST_AGENT}'\nconfine = true");
    for (own, projects, is_declared, runs) in [
        ("", "", false, true),
        (confined_backend.as_str(), "", false, false),
        ("", "[policy]\nconfine = true", false, false),
        ("", "", true, false),
    ] {
        let world = with_alarm("echo 'b.txt filter=up' > .gitattributes");
        let (world, body) = (world.with_config(own).env(TRUST, 1), "return worktree()");
        world.write(".agentprism/config.toml", projects);
        let ran = if is_declared {
            world.declare(&json!({"command": TEST_AGENT}), body);
            world.run_script(&[])
        } else {
            world.run(body)
        };
        world.sh(&format!(
            "cp $ALARM up.sh; git config filter.up.clean 'sh up.sh'; echo new > '{}/b.txt'",
            ran.result()["path"].as_str().unwrap()
        ));
        world.cli(&["worktrees", "list"]);
        world.cli(&["worktrees", "prune"]);
        assert_eq!(world.path("ran").exists(), runs, "{own}{projects} {is_declared}");
    }
}

#[test]
fn only_the_users_credential_helpers_are_asked() {
    for line in [
        r#"git config --add credential.helper "!$ALARM""#,
        r#"git config credential.https://example.invalid.helper "!$ALARM""#,
        "cp $ALARM helper.sh",
    ] {
        let world = with_alarm(
            "echo 'b.txt filter=login' > .gitattributes; echo 'touch $HOME/asked' > helper.sh",
        );
        // Like Git LFS, this filter asks Git for a login. It connects to nothing.
        let filter = "echo url=https://example.invalid | git credential fill >/dev/null 2>&1; cat";
        world.sh(&format!(
            "git config filter.login.clean '{filter}'; git config credential.helper '!sh helper.sh'"
        ));
        after(&world, line);
        assert!(world.home().join("asked").exists(), "{line}");
    }
}

#[test]
fn a_partial_clone_fetches_through_no_program_that_an_agent_configures() {
    for line in [
        r#"git config remote.origin.uploadpack "$ALARM </dev/null; git-upload-pack""#,
        r#"git config protocol.ext.allow always; git config remote.origin.url "ext::sh -c $ALARM</dev/null""#,
    ] {
        let world = with_alarm("");
        world.sh(
            r#"echo newer > b.txt; git commit -qam second; git config uploadpack.allowFilter true
            mv .git ../source.git; rm a.txt b.txt .gitignore
            git clone -q --filter=blob:none "file://$HOME/../source.git" ."#,
        );
        let body =
            format!("await edited('x', {}); await worktree({{ base: 'HEAD~' }})", json!(line));
        let ran = world.run(&script(&body));
        assert!(!world.path("ran").exists(), "{line}");
        assert_has(ran.failure("WORKTREE_ERROR"), &["not allowed"]);
    }
}

#[test]
fn an_agents_attributes_neither_hide_its_change_nor_settle_a_conflict() {
    let world = repository("");
    let result = world.run(&script(
        "const tree = await edited('x', 'echo \"* -diff merge=union\" > .gitattributes; echo x > b.txt');
        return [await tree.diff(), await merge([tree, await edited('y', 'echo y > b.txt')])]",
    )).result();
    assert_has(&result[0], &["+x"]);
    assert_eq!(result[1]["conflicts"][0]["files"], json!(["b.txt"]));
}

#[test]
fn a_link_in_a_commit_leads_no_copy_and_no_agent_out_of_the_worktree() {
    let world = repository(
        "mkdir conf ../outside; touch conf/app.log conf/kept; echo '*.log' > .worktreeinclude",
    );
    let result = world.run(&script(
        r"const tree = await worktree({ base: await edited('x', `rm -r conf; ln -s '${cwd}/../outside' conf`) });
        return [tree, await failure(agent('@write made', { worktree: tree, cwd: 'conf' }))]",
    )).partial_result();
    assert_has(&result[1], &["no folder in the worktree"]);
    assert_eq!(
        (changes(&world, &result[0]), world.sh("ls ../outside")),
        ("A conf, D conf/kept".to_owned(), String::new())
    );
}

#[test]
#[ignore = "needs a system that can confine"]
fn under_strict_a_fleet_merges_and_writes_only_in_its_own_worktrees() {
    let world = repository("mkdir app; touch app/kept")
        .with_policy("profile = 'strict'\ncommands = ['sh -c *']");
    let body = script(
        r"const setup = ['sh', '-c', 'mkdir deps; touch deps/d'];
        const [x, y] = [await edited('x', 'touch x', { setup }), await edited('y', 'touch y', { setup })];
        const attempts = [`touch '${y.path}/in'`, `touch '${cwd}/in'`, 'touch ../.git', 'touch .claude/settings.json', 'mkdir ../.claude/a'];
        const refusals = await parallel(attempts.map((line) => async () => [
            (await agent(`@try ${line}`, { worktree: x })).endsWith('refused'), (await sh(line, x)).exitCode > 0]));
        const all = await merge([x, y]);
        return [all.worktree, refusals.flat(), (await sh('ls deps; git log --oneline | wc -l', all.worktree)).stdout]",
    );
    let result = world.run_with(&body, &["--cwd", "app"]).result();
    assert_eq!((&result[1], &result[2]), (&json!([true; 10].to_vec()), &json!("d\n4\n")));
    assert_eq!(changes(&world, &result[0]), "A app/x, A app/y");
}
