//! The files that a remote turn is given, and what becomes of its edits.

use serde_json::json;

use super::{release, wait_for, warnings};
use crate::support::{Cluster, Worker, assert_has, wait_until};

#[test]
#[ignore = "needs Temporal"]
fn calls_in_the_shared_tree_see_the_working_files_and_their_edits_are_applied() {
    let cluster = Cluster::new();
    let _workers = ["alpha", "beta", "gamma"].map(|name| cluster.worker(name));
    cluster.sh("echo staged > b.txt; git add b.txt; echo untracked > 'c d.txt'; mkdir sub; echo deep > sub/e.txt");
    let before = cluster.sh("git rev-parse HEAD; git ls-files --stage");
    let body = r#"await parallel([
          "sed -i s/one/ONE/ a.txt", "sed -i s/five/FIVE/ a.txt; rm b.txt", "printf '\\0\\377' > new.bin; chmod +x 'c d.txt'; ln -s a.txt link; touch out.log",
        ].map((line) => () => agent(`@sh ${line}`)));
        return [await agent("@try cat a.txt 'c d.txt'"), await agent("@try cat e.txt", { cwd: "sub" }), await agent(`@try ls "${cwd}/link"`), cwd]"#;
    let outcome = cluster.remote(body).completed();
    let project = cluster.project().display().to_string();
    assert_eq!(
        outcome["result"],
        json!([
            "ONE\ntwo\nthree\nfour\nFIVE\nuntracked\nok",
            "deep\nok",
            format!("{project}/link\nok"),
            project
        ])
    );
    assert!(!cluster.prompts().concat().contains(&project));
    cluster.sh(r#"[ ! -e b.txt ]; [ -x "c d.txt" ]; [ "$(readlink link)" = a.txt ]; printf '\0\377' | cmp - new.bin"#);
    assert_eq!(cluster.sh("git rev-parse HEAD; git ls-files --stage"), before);
    assert_has(warnings(&outcome), &["not brought back", "out.log"]);
    assert_has(
        cluster.remote("await agent('a', { cwd: '..' })").failure("SCRIPT_VALIDATION_ERROR"),
        &["all that a worker gets"],
    );
}

#[test]
#[ignore = "needs Temporal"]
fn edits_that_no_longer_apply_stay_on_a_branch_and_fail_their_call() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    cluster.sh("echo mine > kept.log");
    let lines = [
        "sed -i s/two/theirs/ a.txt; echo new > b.txt",
        "echo theirs > kept.log; git add -f kept.log",
    ];
    let prompts =
        json!(lines.map(|line| format!("@sh {line}\n{}\n@echo done", wait_for(&cluster, "go"))));
    let run = cluster.start_remote(
        &format!("return parallel({prompts}.map((prompt) => () => agent(prompt)))"),
        &[],
    );
    cluster.wait_for_prompts(2);
    cluster.sh("sed -i s/two/mine/ a.txt");
    release(&cluster, "go");

    let outcome = run.finish().with_failures();
    assert_eq!(outcome["result"], json!([null, null]));
    assert_eq!(
        cluster.sh("sed -n 2p a.txt; cat kept.log; ls"),
        "mine\nmine\na.txt\nkept.log\ntest.js"
    );
    let kept = [("a.txt changed here meanwhile", "a.txt"), ("would replace kept.log", "kept.log")];
    for (call, (cause, file)) in outcome["failedCalls"].as_array().unwrap().iter().zip(kept) {
        let reason = call["reason"].as_str().unwrap();
        assert_has(reason, &[cause]);
        assert_has(
            cluster.sh(&format!("git show {}:{file}", reason.rsplit(' ').next().unwrap())),
            &["theirs"],
        );
    }
}

#[test]
#[ignore = "needs Temporal"]
fn worktrees_are_set_up_edited_and_merged_and_keep_an_agents_own_commits() {
    let (cluster, policy) = (Cluster::new(), "policy.commands = ['sh -c *']");
    cluster.configure(&cluster, policy);
    let _workers = ["alpha", "beta"].map(|name| {
        let machine = cluster.machine();
        cluster.configure(&machine, policy);
        Worker::start(name, machine, &[])
    });
    let body = r#"const edited = async (line) => {
          const tree = await worktree({ setup: ["sh", "-c", "echo installed >> deps.log"] });
          await agent(`@sh ${line}`, { worktree: tree });
          return tree;
        };
        const trees = await Promise.all([
          edited("sed -i s/two/left/ a.txt; cp deps.log seen.txt"),
          edited("sed -i s/two/right/ a.txt; git -c user.name=a -c user.email=a@example.com commit -qam 'Its own'; echo more > more.txt"),
        ]);
        const resolve = ({ worktree }) => agent("@sh sed -i '/^[<=>]/d' a.txt", { worktree });
        const all = await merge(trees, { resolve });
        await agent("@echo nothing", { isolation: "worktree" });
        return all.worktree.branch"#;
    let outcome = cluster.remote(body).completed();
    let branch = outcome["result"].as_str().unwrap();
    let shown = cluster.sh(&format!("git show {branch}:a.txt {branch}:seen.txt {branch}:more.txt"));
    assert_eq!(shown, "one\nleft\nright\nthree\nfour\nfive\ninstalled\nmore");
    assert_has(cluster.sh(&format!("git log --format=%s {branch}")), &["Its own"]);
    assert_eq!(
        (cluster.sh("git status --short"), &outcome["warnings"]),
        ("?? test.js".to_owned(), &json!([]))
    );
}

#[test]
#[ignore = "needs Temporal"]
fn uncommitted_secrets_never_reach_the_remote() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    cluster.sh("mkdir sub; echo KEY=1 | tee .env sub/.env.local .env.example; git add .env");
    let body = r#"const look = (worktree) => agent('@try find . -name ".env*" -o -name test.js; git ls-files .env', { worktree });
        return [await look(await worktree({ base: "working" })), await look()]"#;
    let outcome = cluster.remote(body).completed();
    assert_eq!(outcome["result"], json!(["./.env.example\nok", "./.env.example\nok"]));
    assert_has(warnings(&outcome), &[".env, sub/.env.local", "may hold secrets"]);
}

#[test]
#[ignore = "needs Temporal"]
fn a_project_with_submodules_needs_a_worker_whose_clone_has_them() {
    let cluster = Cluster::new();
    cluster.sh("git init -q -b main ../part; echo inner > ../part/x; git -C ../part add x; git -C ../part commit -qm x
        git -c protocol.file.allow=always submodule -q add \"$PWD/../part\" part; git commit -qm part");
    let mut bare = cluster.worker("alpha");
    let paused = cluster.remote("return agent('@try cat part/x')").paused("cluster");
    assert_has(&paused["detail"], &["on worker alpha", "submodules", "--clone"]);

    bare.kill();
    let machine = cluster.machine();
    machine.sh(&format!(
        "git -c protocol.file.allow=always clone -q --recurse-submodules '{}' .",
        cluster.project().display()
    ));
    let _worker = Worker::start("beta", machine, &["--clone", "."]);
    assert_eq!(cluster.resume(&[]).result(), "inner\nok");
}

#[test]
#[ignore = "needs Temporal"]
fn a_run_that_reuses_a_remote_one_here_tells_a_new_session_its_conversation() {
    let cluster = Cluster::new();
    let _worker = Worker::start("alpha", cluster.machine(), &["--backend", "pi"]);
    let start = "const first = agent('walrus', { model: 'pi' }); await first;";
    cluster.start_remote(start, &["--backend", "pi"]).finish().completed();
    let flags = ["--reuse", "last", "--backend", "pi"];
    let outcome = cluster
        .run_with(&format!("{start} return first.queue('@recall walrus')"), &flags)
        .completed();
    assert_eq!(outcome["result"], "seen");
    assert_has(warnings(&outcome), &["on another machine"]);
}

#[test]
#[ignore = "needs Temporal"]
fn an_agent_sees_what_is_staged_and_what_is_not_and_is_told_of_the_branches_that_its_prompt_names()
{
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    cluster.sh("git switch -qc private; git commit -q --allow-empty -m private; git switch -qc feature main
        git commit -q --allow-empty -m feature; echo staged >> a.txt; echo new > forced.log; git add -f a.txt forced.log
        echo unstaged >> a.txt; echo untracked > b.txt; echo test.js > .git/info/exclude");
    cluster.hook(
        "post-receive",
        "while read old new name; do git log --format=%s $new; done >> ../pushed 2>&1; true",
    );
    let look = "git status --short; git diff; git diff --cached; git log --format=%s";
    let body = format!(
        "return [await agent('Compare with private\\n@try {look}', {{ instructions: 'Or with main' }}), await agent('@sh echo more >> b.txt')]"
    );
    assert_eq!(cluster.remote(&body).result()[0], cluster.sh(look) + "\nok");

    let main = cluster.sh("git rev-parse main");
    assert_has(
        &cluster.received("session/prompt")[0],
        &[
            &format!("- main is {main}"),
            &format!("- private has commits that are not here. HEAD branched from it at {main}"),
        ],
    );
    assert!(!cluster.read("../pushed").contains("private"));
    assert_eq!(cluster.sh("cat b.txt forced.log"), "untracked\nmore\nnew");
}

#[test]
#[ignore = "needs Temporal"]
fn work_that_files_cannot_carry_fails_its_call_and_changes_none_of_the_users_files() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    cluster.sh("echo mine >> a.txt");
    let git = "git -c user.name=a -c user.email=a@example.com";
    let cases = [
        (format!("{git} stash -q"), "left changes in a stash"),
        (
            format!("git switch -qc side; {git} commit -qam work; git switch -q -"),
            "left commits on another branch",
        ),
        ("git init -q app; touch app/code".to_owned(), "app (another repository)"),
    ];
    let prompts = json!(Vec::from_iter(cases.iter().map(|(line, _)| format!("@sh {line}"))));
    let outcome = cluster
        .remote(&format!(
            "for (const prompt of {prompts}) await agent(prompt); await agent('@sh pwd > b.txt')"
        ))
        .with_failures();
    let failed = outcome["failedCalls"].as_array().unwrap();
    assert_eq!((cluster.sh("tail -1 a.txt"), failed.len()), ("mine".to_owned(), cases.len()));
    for (call, (_, cause)) in failed.iter().zip(cases) {
        assert_has(&call["reason"], &["were not applied", cause]);
    }
    assert_has(warnings(&outcome), &["the path of its folder on a worker into b.txt"]);
    wait_until("a later turn finds none of it", || {
        cluster.remote("return agent('@try git stash list; git branch --list side')").result()
            == "ok"
    });
}

#[test]
#[ignore = "needs Temporal"]
fn an_unusual_checkout_loses_no_edit_no_file_and_no_privacy() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    cluster.sh("mkdir in out; touch in/x out/x local; git add -A; git commit -qm more; git sparse-checkout set in
        git update-index --assume-unchanged local; echo mine | tee local >> a.txt; echo secret > private; chmod 600 private; mkdir in/empty");
    let body = r#"await agent("@sh mkdir new; touch new/x; echo more >> private; echo a.txt >> .gitignore; git rm -q --cached a.txt");
        await agent("@sh touch x", { cwd: "in/empty" });
        await agent("@sh echo theirs > out/x");
        await agent("@sh echo theirs > local")"#;
    let outcome = cluster.remote(body).with_failures();
    assert_eq!(
        cluster.sh("ls new/x in/empty/x; stat -c %a private; tail -qn1 private a.txt local"),
        "in/empty/x\nnew/x\n600\nmore\nmine\nmine"
    );
    assert_has(&outcome["failedCalls"][0]["reason"], &["they change out/x", "on the branch"]);
    assert_has(&outcome["failedCalls"][1]["reason"], &["they change local", "on the branch"]);
    assert_has(warnings(&outcome), &["workers get local as committed"]);
}

#[test]
#[ignore = "needs Temporal"]
fn a_file_that_is_moved_to_where_git_ignores_it_arrives_there() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    cluster.sh("echo old/ >> .gitignore; echo my notes > notes; echo gone > junk");
    cluster
        .remote("await agent('@sh mkdir old; mv notes old/kept; echo made > old/other; rm junk')")
        .completed();
    assert_eq!(cluster.sh("cat old/*; ls notes junk 2> /dev/null || true"), "my notes");
}

#[test]
#[ignore = "needs Temporal"]
fn a_file_that_is_moved_there_and_edited_arrives_too_and_a_stranger_of_its_name_does_not() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("alpha");
    cluster.sh("echo old/ >> .gitignore; seq 4 > notes");
    let line = "mkdir -p old/a; mv notes old; echo 5 >> old/notes; echo other > old/a/notes";
    cluster.remote(&format!("await agent('@sh {line}')")).completed();
    assert_eq!(cluster.sh("find old -type f | xargs cat | xargs"), "1 2 3 4 5");
}
