//! Every repository that the user's Git handles works, and is committed to as Git would.

use serde_json::json;

use super::{ANY_SHELL, changes, repository, script, show};
use crate::support::{World, assert_has};

/// A world with no repository yet, which uses the `git` on the test's own `PATH`.
fn empty() -> World {
    World::new().with_config(ANY_SHELL).env("PATH", std::env::var("PATH").unwrap())
}

/// Edits `file` in one worktree and adds to another, and merges them. The result must hold the same
/// files as `git worktree add` gives for that branch. Returns the merge's worktree.
#[track_caller]
fn check(world: &World, file: &str) -> serde_json::Value {
    world.write(".git/info/exclude", "test.js\n");
    let body = script(&format!(
        "const trees = [await edited('x', 'echo more >> {file}'), await edited('y', 'echo y > y.txt')];
        return {{ ...await merge(trees), diff: await trees[1].diff() }}"
    ));
    let outcome = world.run(&body).completed();
    let (result, tree) = (&outcome["result"], &outcome["result"]["worktree"]);
    assert_eq!((&outcome["warnings"], &result["conflicts"]), (&json!([]), &json!([])));
    assert_has(&result["diff"], &["+y"]);
    assert_eq!(changes(world, tree), format!("M {file}, A y.txt"));
    let (path, branch) = (tree["path"].as_str().unwrap(), tree["branch"].as_str().unwrap());
    assert_eq!(world.sh(&format!("cat '{path}/{file}'")), "plain\nmore");
    if !world.project().join(".git/git-crypt").exists() {
        world.sh(&format!("git worktree add -q --detach ../by-git {branch}; diff -r -x .git -x vendor ../by-git '{path}'"));
    }
    world.forget_prompts();
    let reused = world.run_with(&body, &["--reuse", &world.latest_run()]).result();
    assert_eq!(
        (changes(world, &reused["worktree"]), world.prompts().len()),
        (changes(world, tree), 0)
    );
    tree.clone()
}

const FIRST: &str =
    "mkdir -p in out; echo plain | tee in/file.bin out/file.bin; git add -A; git commit -qm first";

#[test]
#[ignore = "needs git-lfs, git-crypt and Git 2.46"]
fn lfs_files_are_checked_out_and_committed_through_their_filter() {
    let world = empty();
    world.sh(&format!(
        "git init -q -b main; git lfs install --local; git lfs track '*.bin'; {FIRST}"
    ));
    assert_has(show(&world, &check(&world, "in/file.bin"), "in/file.bin"), &["git-lfs", "size 11"]);

    world.sh("touch -t 203001010000 in/file.bin; echo changed > out/file.bin");
    let changed = world.run("return tool('workspace.changed', {})").result();
    assert_eq!(changed, json!([{"path": "out/file.bin", "change": "modified"}]));
}

#[test]
#[ignore = "needs git-lfs, git-crypt and Git 2.46"]
fn git_crypt_files_are_plain_in_the_folder_and_encrypted_on_the_branch() {
    let world = empty();
    world.sh(&format!("git init -q -b main; git-crypt init; echo '*.bin filter=git-crypt' > .gitattributes; {FIRST}"));
    let branch = check(&world, "in/file.bin")["branch"].take();
    world.sh(&format!("git show {}:in/file.bin | grep -qa GITCRYPT", branch.as_str().unwrap()));
}

#[test]
#[ignore = "needs git-lfs, git-crypt and Git 2.46"]
fn reftable_works() {
    let world = empty();
    world.sh(&format!("git init -q -b main --ref-format=reftable; {FIRST}"));
    check(&world, "in/file.bin");
}

#[test]
fn sha_256_a_split_index_and_other_encodings_work() {
    for start in [
        "git init -q -b main --object-format=sha256",
        "git init -q -b main; git config core.splitIndex true",
        "git init -q -b main; echo '*.bin working-tree-encoding=ISO-8859-1' > .gitattributes",
    ] {
        let world = empty();
        world.sh(&format!("{start}; {FIRST}"));
        check(&world, "in/file.bin");
    }
}

#[test]
fn a_sparse_checkout_stays_sparse_and_what_it_leaves_out_is_not_deleted() {
    for how in ["--no-sparse-index", "--sparse-index"] {
        let world = empty();
        world.sh(&format!("git init -q -b main; {FIRST}; git sparse-checkout set --cone {how} in"));
        assert!(!super::folder(&check(&world, "in/file.bin")).join("out").exists());
        assert_eq!(world.run("return tool('workspace.changed', {})").result(), json!([]));
    }
}

#[test]
fn a_partial_clone_fetches_what_it_lacks() {
    let world = empty();
    world.sh(&format!(
        "(git init -q -b main ../source; cd ../source; git config uploadpack.allowFilter true; {FIRST}; echo new > out/file.bin; git commit -qam second)
        git clone -q --filter=blob:none \"file://$PWD/../source\" ."
    ));
    check(&world, "in/file.bin");
    let old = world.run(&script(
        "return (await sh('cat out/file.bin', await worktree({ base: 'HEAD~' }))).stdout",
    ));
    assert_eq!(old.result(), "plain\n");
}

#[test]
fn submodules_are_filled_and_an_edit_in_one_is_not_taken_for_merged() {
    let world = empty();
    world.sh(&format!(
        "git config --global protocol.file.allow always
        for name in inner lib; do git init -q ../$name; (cd ../$name; echo $name > $name.c; git add -A; git commit -qm $name); done
        (cd ../lib; git submodule -q add ../inner inner; git commit -qm inner)
        git init -q -b main; git submodule -q add --name other-name ../lib vendor; git submodule -q update --init --recursive; {FIRST}
        rm -r ../home/.gitconfig ../lib ../inner"
    ));
    let tree = check(&world, "in/file.bin");
    assert_eq!(
        world.sh(&format!(
            "cd '{}'; cat vendor/lib.c vendor/inner/inner.c; git status --short",
            tree["path"].as_str().unwrap()
        )),
        "lib\ninner"
    );

    let result = world
        .run(&script("return merge([await edited('x', 'echo fix >> vendor/inner/inner.c')])"))
        .result();
    assert_has(&result["conflicts"][0]["reason"], &["cannot be committed"]);
    assert_has(
        world.cli(&["worktrees", "prune"]).stdout,
        &["-x: kept, because its branch lacks vendor"],
    );

    world.sh("git submodule -q deinit -f vendor");
    assert_has(
        &world.run(&script("await worktree()")).completed()["warnings"],
        &["submodules are empty", "vendor"],
    );
}

#[test]
fn a_project_that_is_itself_a_linked_worktree_starts_from_its_own_head() {
    let world = repository("");
    world.sh(
        "git worktree add -q ../linked; cd ../linked; echo linked > b.txt; git commit -qam linked",
    );
    let ran = world.run_with(
        &script("return (await sh('cat b.txt', await worktree())).stdout"),
        &["--cwd", "../linked"],
    );
    assert_eq!(ran.result(), "linked\n");
}

#[test]
fn names_of_any_kind_are_committed() {
    let world = repository("mkdir folder; touch folder/file");
    let line = r#"touch -- -rf ':(top)x' '*' '"q' "$(printf 'new\nline')"; rm -r folder b.txt; ln -s a.txt folder; mkdir b.txt; touch b.txt/in; chmod +x a.txt"#;
    let outcome = world.run(&script(&format!("return edited('odd', {})", json!(line)))).completed();
    assert_eq!(
        (&outcome["worktrees"][0]["changedFiles"], &outcome["warnings"]),
        (&json!(10), &json!([]))
    );
    assert_eq!(
        world.sh(&format!(
            "git -C '{}' status --short",
            outcome["result"]["path"].as_str().unwrap()
        )),
        ""
    );
}

/// Merges two edits, and runs the shell line `format` for each new commit. Returns the output,
/// counted by `uniq -c`, and the run's warnings.
fn describe_commits(world: &World, format: &str) -> (String, serde_json::Value) {
    let outcome = world
        .run(&script("return merge([await edited('x', 'touch x'), await edited('y', 'touch y')])"))
        .completed();
    let branch = outcome["result"]["worktree"]["branch"].as_str().unwrap();
    let each = format!("for commit in $(git rev-list main..{branch}); do {format}; done | uniq -c");
    (world.sh(&each).trim().to_owned(), outcome["warnings"].clone())
}

#[test]
fn commits_have_the_identity_that_git_would_give_them() {
    let addresses = "git show -s --format='%ae %ce' $commit";
    let world = repository("git config --global user.useConfigOnly true");
    assert_eq!(
        describe_commits(&world, addresses).0,
        "3 agentprism@localhost agentprism@localhost"
    );

    world.sh(
        "git config --global user.name Me; git config --global user.email me@home.example
        git config --file ../home/work user.email me@work.example; git remote add origin https://work.example/shop.git
        git config --global 'includeIf.hasconfig:remote.*.url:https://work.example/**.path' work",
    );
    assert_eq!(describe_commits(&world, addresses).0, "3 me@work.example me@work.example");
    let world = world
        .env("GIT_AUTHOR_EMAIL", "bot@example.com")
        .env("GIT_DIR", "/nowhere")
        .env("GIT_INDEX_FILE", "/nowhere");
    let outcome = world.run(&script("return worktree().then(async (tree) => (await agent('@write x', { worktree: tree }), tree))")).result();
    let world = world.without("GIT_DIR").without("GIT_INDEX_FILE");
    assert_eq!(
        world.sh(&format!("commit={}; {addresses}", outcome["branch"].as_str().unwrap())),
        "bot@example.com me@work.example"
    );
}

#[test]
fn commits_are_signed_and_a_failure_to_sign_loses_no_work() {
    let world = repository("");
    let signer = "#!/bin/sh\ncat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; printf -- '-----BEGIN PGP SIGNATURE-----\\nsigned\\n-----END PGP SIGNATURE-----\\n'";
    world.write("../signer", signer);
    world.sh("chmod +x ../signer; git config commit.gpgsign true; git config gpg.program \"$PWD/../signer\"");
    let signatures = "git cat-file commit $commit | grep -c ^gpgsig || true";
    assert_eq!(describe_commits(&world, signatures), ("3 1".to_owned(), json!([])));

    world.write("../signer", "#!/bin/sh\nexit 1");
    let (counts, warnings) = describe_commits(&world, signatures);
    assert_eq!(counts, "3 0");
    assert_has(warnings, &["left unsigned"]);
}

#[test]
fn a_repository_of_another_owner_needs_safe_directory_as_in_git() {
    // Git's own switch for testing this without a second account.
    let world = repository("").env("GIT_TEST_ASSUME_DIFFERENT_OWNER", 1);
    let body = script("return edited('x', 'touch x')");
    assert_has(
        world.run(&body).failure("WORKTREE_ERROR"),
        &["dubious ownership", "safe.directory"],
    );
    world.sh("git config --global safe.directory \"$PWD\"");
    assert_eq!(changes(&world, &world.run(&body).result()), "A x");
}

#[test]
#[ignore = "needs git-lfs, git-crypt and Git 2.46"]
fn safe_directory_takes_a_folder_of_repositories() {
    let world = empty();
    world.sh(&format!(
        "git init -q -b main; {FIRST}; git config --global safe.directory \"$(dirname \"$PWD\")/*\""
    ));
    check(&world.env("GIT_TEST_ASSUME_DIFFERENT_OWNER", 1), "in/file.bin");
}
