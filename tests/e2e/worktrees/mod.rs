//! Git worktrees: those of `isolation`, those that a script holds, and their merges.

mod held;
mod isolated;
mod kills;
mod lifecycle;
mod managing;
mod merging;
mod repositories;
mod reusing;
mod untrusted;

use std::path::Path;

use git2::{IndexAddOption, Oid, Repository, Signature};
use serde_json::Value;

use crate::support::World;

/// What the scripts of these tests have in common.
const HELPERS: &str = r"const sh = (line, worktree, label) => tool('workspace.run', { command: ['sh', '-c', line] }, { worktree, label });
    const edit = (line, worktree, label) => agent(`@sh ${line}`, { worktree, label });
    const edited = async (label, line, options) => { const tree = await worktree({ label, ...options }); await edit(line, tree, label); return tree };
    const failure = (promise) => promise.then(() => null, (error) => `${error.code}: ${error.message}`);";

const ANY_SHELL: &str = "[policy]\ncommands = ['sh -c *']\n";

/// A repository with one commit, in which tools may run a shell. `prepare` runs before that commit.
fn repository(prepare: &str) -> World {
    let world = World::new().with_forks().with_config(ANY_SHELL).env("PATH", "/usr/bin:/bin");
    world.sh(&format!(
        r"git init -q -b main; printf 'one\ntwo\nthree\n' > a.txt; echo old > b.txt
        printf 'test.js\n.env\n*.log\ndeps/\n' > .gitignore
        {prepare}
        git add -A; git commit -qm first"
    ));
    world
}

fn script(body: &str) -> String {
    format!("{} {body}", HELPERS.replace('\n', " "))
}

/// The text of a file on a worktree's branch.
#[track_caller]
fn show(world: &World, tree: &Value, name: &str) -> String {
    world.sh(&format!("git show {}:{name}", tree["branch"].as_str().unwrap()))
}

/// What a worktree's branch has changed, as in `A new.txt, M a.txt`.
#[track_caller]
fn changes(world: &World, tree: &Value) -> String {
    let listed = world.sh(&format!(
        "git diff --name-status --no-renames main {}",
        tree["branch"].as_str().unwrap()
    ));
    listed.replace('\t', " ").replace('\n', ", ")
}

fn commit_all(repository: &Repository, message: &str) -> Oid {
    let mut index = repository.index().unwrap();
    index.add_all(["*"], IndexAddOption::DEFAULT, None).and_then(|()| index.write()).unwrap();
    let tree = repository.find_tree(index.write_tree().unwrap()).unwrap();
    let parent = repository.head().and_then(|head| head.peel_to_commit()).ok();
    let author = Signature::now("test", "test@example.com").unwrap();
    repository
        .commit(Some("HEAD"), &author, &author, message, &tree, &Vec::from_iter(&parent))
        .unwrap()
}

pub fn project() -> (World, Repository) {
    let world = World::new().with_agent_state();
    for (name, text) in
        [("kept.txt", "old\n"), ("gone.txt", "old\n"), (".gitignore", "test.js\n*.log\n")]
    {
        world.write(name, text);
    }
    let repository = Repository::init(world.project()).unwrap();
    commit_all(&repository, "first");
    (world, repository)
}

pub fn file_on(repository: &Repository, tree: &Value, name: &str) -> Option<String> {
    let blob =
        repository.revparse_single(&format!("{}:{name}", tree["branch"].as_str().unwrap())).ok()?;
    Some(String::from_utf8(blob.as_blob()?.content().to_vec()).unwrap())
}

fn folder(tree: &Value) -> &Path {
    Path::new(tree["path"].as_str().unwrap())
}

pub fn listed(world: &World) -> Value {
    world.cli(&["worktrees", "list", "--json"]).json()
}

fn branch_count(repository: &Repository) -> usize {
    repository.references_glob("refs/heads/agentprism/*").unwrap().count()
}
