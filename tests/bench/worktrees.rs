//! One worktree in which an agent edits a file, and the same steps in plain Git.

use std::time::Instant;

use crate::meter::Sample;
use crate::support::{McpClient, World};

/// A repository with this many files, of about 2 KB each.
fn repository(files: usize) -> World {
    let world = crate::cases::world();
    for number in 0..files {
        world.write(
            &format!("{}/{number}.txt", number / 100),
            format!("line of file {number}\n").repeat(110),
        );
    }
    // Git rereads each file that is as new as its index, which is rare in a real checkout. So wait
    // a second, and let `git status` refresh the index.
    world.sh("git init -q; git config user.name a; git config user.email a@example.com; git add -A; git -c gc.auto=0 commit -qm first; git gc -q; sleep 1; git status; sync");
    world
}

fn time_of(body: &str, expected: &str, files: usize) -> Sample {
    let world = repository(files);
    let mut client = McpClient::connect(&world);
    // Warm up first, since another case measures the cost of starting.
    assert_eq!(client.run("return agent('a')")["result"], "ok");
    Sample::of(client.pid(), 1, || {
        assert!(client.run(body)["result"].as_str().unwrap().contains(expected));
    })
}

pub fn through_a_run(files: usize) -> Sample {
    let body = "const tree = await worktree(); await agent('@write 0/0.txt', { worktree: tree }); return tree.diff()";
    time_of(body, "+written", files)
}

/// The cost of the agent's call alone, for which plain Git has no matching step.
pub fn without_a_worktree(files: usize) -> Sample {
    time_of("return agent('a')", "ok", files)
}

/// The same steps in plain Git. `git status` stands for a run's check for uncommitted files.
pub fn in_plain_git(files: usize) -> Sample {
    let (world, start) = (repository(files), Instant::now());
    let diff = world.sh(
        "git status --short; git worktree add -q -b work ../work; cd ../work; echo written > 0/0.txt
        git add -A; git -c gc.auto=0 commit -qm work; git diff HEAD~ HEAD",
    );
    assert!(diff.contains("+written"));
    Sample::timed(start.elapsed())
}
