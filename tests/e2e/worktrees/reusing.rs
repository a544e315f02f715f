//! A call in a worktree is reused by its commit, and brings that commit along.

use serde_json::{Value, json};

use super::{changes, listed, repository, script, show};
use crate::support::{World, assert_has};

/// Three modules go through implement, test, review and perhaps a fix. Two of them conflict.
fn fleet(review: &str) -> String {
    script(&format!(
        r"const trees = await parallel(['p', 'q', 'r'].map((name) => async () => {{
          const tree = await worktree({{ label: name, setup: ['sh', '-c', 'touch setup.log'] }});
          const author = agent(`In ${{tree.path}} on ${{tree.branch}}\n@sh echo ${{name}} | tee ${{name}} > ${{name < 'r' ? 'b.txt' : name}}`, {{ worktree: tree, label: `implement ${{name}}` }});
          await author;
          const tests = await sh('pwd; echo $$; ls setup.log', tree, `test ${{name}}`);
          const fault = await agent(`${{await tree.diff()}}\n{review}`, {{ worktree: tree, label: `review ${{name}}` }});
          if (fault !== 'ok') await author.queue(`${{tests.stdout}}\n@sh cd ${{tests.stdout.split('\n')[0]}}; ls setup.log; touch ${{name}}.${{fault}}`, {{ label: `fix ${{name}}` }});
          return tree;
        }}));
        return merge(trees, {{ resolve: (c) => edit('echo pq > b.txt', c.worktree, 'resolve') }})"
    ))
}

fn reusing(world: &World, body: &str, flags: &[&str]) -> Value {
    let earlier = world.latest_run();
    world.forget_prompts();
    world.run_with(body, &[&["--reuse", &earlier], flags].concat()).completed()
}

/// The labels of the calls that reached an agent, sorted. A prompt that only retells a conversation
/// to a new session is left out.
fn paid(world: &World) -> String {
    let label = |prompt: &String| {
        prompt.lines().find_map(|line| Some(line.strip_prefix("Task label: ")?.to_owned()))
    };
    let mut labels: Vec<_> = world.prompts().iter().filter_map(label).collect();
    labels.sort();
    labels.join(", ")
}

#[test]
fn an_edited_review_pays_for_no_implementation_and_still_gives_the_merged_branch() {
    let world = repository("");
    let first = world.run(&fleet("@echo one")).result();
    let earlier = "git for-each-ref refs/heads/agentprism/wf/RUN*; find ../home/.local -path '*/RUN*' -type f -exec cksum {} + | sort".replace("RUN", &world.latest_run());
    let before = world.sh(&earlier);

    let same = reusing(&world, &fleet("@echo one"), &[]);
    assert_eq!((paid(&world), &same["reuse"]["ran"]), (String::new(), &json!([])));
    let reworded = reusing(&world, &fleet(r"Look harder.\n@echo one"), &[]);
    assert_eq!(paid(&world), "review p, review q, review r");
    for outcome in [same, reworded] {
        let all = &outcome["result"]["worktree"];
        assert_has(&all["branch"], &[outcome["runId"].as_str().unwrap()]);
        assert_eq!(changes(&world, all), changes(&world, &first["worktree"]));
        assert_eq!(
            (outcome["worktrees"].as_array().unwrap().len(), &outcome["warnings"]),
            (4, &json!([]))
        );
    }

    let stricter = reusing(&world, &fleet("@echo two"), &[]);
    assert_eq!(paid(&world), "fix p, fix q, fix r, resolve, review p, review q, review r");
    assert_eq!(
        changes(&world, &stricter["result"]["worktree"]),
        "M b.txt, A p, A p.two, A q, A q.two, A r, A r.two"
    );
    assert_eq!(show(&world, &stricter["result"]["worktree"], "b.txt"), "pq");
    assert_eq!(world.sh(&earlier), before, "the first run's worktrees are as they were");
}

#[test]
fn a_rehearsal_shows_what_an_edit_would_run() {
    let world = repository("");
    world.run(&fleet("@echo one")).completed();
    let before = listed(&world);
    let outcome = reusing(&world, &fleet(r"Look harder.\n@echo one"), &["--mock"]);
    let ran = outcome["reuse"]["ran"].to_string();
    assert!(
        ran.contains("review p") && !ran.contains("implement") && !ran.contains("test p"),
        "{ran}"
    );
    assert_eq!(listed(&world), before);
}

#[test]
fn a_call_runs_again_only_if_the_commit_before_it_has_changed() {
    let world = repository("");
    let body = |first: &str| {
        script(&format!(
            "const tree = await worktree(); await Promise.all([edit('{first}', tree, 'first'), edit('cp b.txt copy', tree, 'second')]); return tree"
        ))
    };
    world.run(&body("true")).completed();
    reusing(&world, &body("true; true"), &[]);
    assert_eq!(paid(&world), "first");
    let outcome = reusing(&world, &body("echo new > b.txt"), &[]);
    assert_eq!(
        (paid(&world), &outcome["reuse"]["ran"][1]["reason"]),
        ("first, second".to_owned(), &json!("base-changed"))
    );
    assert_eq!(show(&world, &outcome["result"], "copy"), "new");
}

#[test]
fn a_call_that_only_mentions_a_worktree_follows_its_commit() {
    let world = repository("");
    let body = |line: &str| {
        script(&format!(
            "const tree = await edited('x', '{line}'); return agent(`@try cat ${{tree.path}}/b.txt`, {{ label: 'judge' }})"
        ))
    };
    world.run(&body("echo one > b.txt")).completed();
    assert_eq!(
        (&reusing(&world, &body("echo one > b.txt"), &[])["result"], paid(&world)),
        (&json!("one\nok"), String::new())
    );
    assert_eq!(reusing(&world, &body("echo two > b.txt"), &[])["result"], "two\nok");
}

#[test]
fn pruned_work_comes_back_or_its_call_runs_again() {
    for body in [
        "await agent('@write a', { isolation: 'worktree', label: 'x' })",
        "await edited('x', 'touch a')",
    ] {
        let (world, body) = (repository(""), script(body));
        world.run(&body).completed();
        world.cli(&["worktrees", "prune", "--force"]);
        let outcome = reusing(&world, &body, &[]);
        assert_eq!(
            (changes(&world, &outcome["worktrees"][0]), paid(&world)),
            ("A a".to_owned(), String::new())
        );

        world.cli(&["worktrees", "prune", "--force"]);
        world.sh("git gc -q --prune=now");
        let outcome = reusing(&world, &body, &[]);
        assert_eq!(
            (changes(&world, &outcome["worktrees"][0]), paid(&world)),
            ("A a".to_owned(), "x".to_owned())
        );
        assert_eq!(outcome["reuse"]["ran"][0]["reason"], "work-gone");
    }
}

#[test]
fn a_reused_session_lists_just_the_work_that_its_script_still_asks_for() {
    let world = repository("");
    let first = "const h = agent('@write a', { isolation: 'worktree' }); await h;";
    let whole = world.run(&format!("{first} await h.queue('@write b')")).completed();
    let outcome = reusing(&world, first, &[]);
    assert_eq!(
        (changes(&world, &outcome["worktrees"][0]), &outcome["worktrees"][1]),
        ("A a".to_owned(), &Value::Null)
    );
    assert_eq!(changes(&world, &whole["worktrees"][0]), "A a, A b");
    assert_eq!(
        reusing(&world, first, &[])["worktrees"],
        outcome["worktrees"],
        "no copy is made without need"
    );
    assert_has(world.cli(&["worktrees", "diff", &world.latest_run()]).stdout, &["b/a"]);
}

#[test]
fn a_reused_tool_makes_its_ignored_files_again_before_a_call_needs_them() {
    let world = repository("");
    let body = |last: &str| {
        script(&format!(
            r"const tree = await worktree(); await sh('mkdir deps; echo installed > deps/d', tree); await sh(`echo sent >> '${{cwd}}/../sent'`, tree);
        return agent('@try {last}', {{ worktree: tree }})"
        ))
    };
    world.run(&body("true")).completed();
    let outcome = reusing(&world, &body("cat deps/d"), &[]);
    assert_eq!(
        (&outcome["result"], world.sh("cat ../sent")),
        (&json!("installed\nok"), "sent".to_owned())
    );
    assert_has(&outcome["warnings"], &["ran again"]);
}

#[test]
fn a_new_attempt_keeps_its_worktree_and_runs_a_failed_call_from_its_own_commit() {
    let world = repository("");
    let body = script(
        r"const tree = await edited('x', 'touch a');
        const seen = await agent(`@once ${cwd.replace(/my .*/, 'failed')} @fail -32603\n@try ls`, { worktree: tree, label: 'look' });
        await edit('touch c', tree, 'last'); return [tree, seen]",
    );
    let first = world.run(&body).partial_result();
    world.forget_prompts();
    let result = world.resume(&["--retry-failed"]).result();
    assert_eq!(
        (&result, paid(&world)),
        (&json!([first[0], "a\na.txt\nb.txt\nok"]), "look".to_owned())
    );
    assert_eq!(changes(&world, &result[0]), "A a, A c");
}

#[test]
fn a_new_attempt_goes_on_with_the_edits_of_an_unfinished_call() {
    let world = repository("");
    let body = script(
        r"const tree = await edited('x', 'touch a'), marks = cwd.replace(/my .*/, '');
        const slow = agent(`@turn 1 @sh touch half ${marks}begun\n@turn 1 @wait never\n@write rest`, { worktree: tree });
        await agent(`@wait ${marks}begun\n@once ${marks}failed @stop refusal`); await slow; return tree",
    );
    world.run(&body).failure("AGENT_EXECUTION_ERROR");
    assert_eq!(changes(&world, &world.resume(&[]).result()), "A a, A half, A rest");
}

#[test]
fn the_working_files_are_the_same_base_after_an_edit_of_the_script() {
    let world = repository("echo > .gitignore");
    world.write("b.txt", "dirty\n");
    let body = script("return edited('x', 'touch x', { base: 'working' })");
    world.run(&body).completed();
    let outcome = reusing(&world, &format!("log('edited'); {body}"), &[]);
    assert_eq!(
        (changes(&world, &outcome["result"]), paid(&world)),
        ("M b.txt, A x".to_owned(), String::new())
    );
}

#[test]
fn a_comparison_serves_the_calls_in_worktrees_and_makes_none() {
    let world = repository("");
    world.run(&script(r"const { worktree: all } = await merge([await edited('x', 'touch x')]); return agent(`${all.path}\n@echo judged`, { label: 'judge' })")).completed();
    let (before, baseline) = (listed(&world), world.latest_run());
    let ran = world.cli(&["isolate", &baseline, "--call", "judge"]);
    assert_eq!((ran.code, listed(&world)), (Some(0), before), "{}", ran.stderr);
    assert_has(world.cli(&["isolate", &baseline, "--call", "x"]).stderr, &["worked in a worktree"]);
}

#[test]
fn edits_that_no_call_in_the_worktree_made_are_brought_along_and_never_overwritten() {
    let world = repository("");
    let body = |text: &str, review: &str| {
        script(&format!(
        "const tree = await worktree(); await agent(`@sh echo {text} > ${{tree.path}}/made`, {{ label: 'outside' }});
        await tree.diff(); await edit('{review}', tree, 'review');
        await agent(`@sh cp ${{tree.path}}/made ${{tree.path}}/copy`, {{ label: 'copy' }}); return (await merge([tree])).worktree"
    ))
    };
    world.run(&body("one", "true")).completed();
    let outcome = reusing(&world, &body("one", "true; true"), &[]);
    assert_eq!(
        (changes(&world, &outcome["result"]), paid(&world)),
        ("A copy, A made".to_owned(), "review".to_owned())
    );
    let outcome = reusing(&world, &body("two", "true; true"), &[]);
    assert_eq!(
        (show(&world, &outcome["result"], "copy"), &outcome["warnings"]),
        ("two".to_owned(), &json!([]))
    );
}

#[test]
fn a_reused_tool_also_adds_again_to_what_setup_made_and_changes_no_tracked_file_twice() {
    let world = repository("");
    let body = |label: &str, last: &str| {
        script(&format!(
        "const tree = await worktree({{ label: '{label}', setup: ['sh', '-c', 'mkdir -p deps/deep; echo locked > lock'] }});
        await edit('touch x', tree, 'x'); await sh('echo added > deps/deep/d; echo once >> b.txt', tree);
        return (await sh('{last}', tree)).stdout"
    ))
    };
    world.run(&body("a", "true")).completed();
    let outcome = reusing(&world, &body("a", "cat deps/deep/d b.txt"), &[]);
    assert_eq!(
        (&outcome["result"], world.sh("git for-each-ref refs/agentprism")),
        (&json!("added\nold\nonce\n"), String::new())
    );
    std::thread::sleep(std::time::Duration::from_secs(1));
    reusing(&world, &body("renamed", "true"), &[]);
    assert_eq!(paid(&world), "", "the same setup gives the same commit a second later");
}
