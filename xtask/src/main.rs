//! Chores of the repository. Run them as `cargo xtask`.

mod bench;
mod components;
mod dist;
mod notices;
#[cfg(target_os = "linux")]
mod ordinary;
mod sources;
mod workspace;

#[cfg(test)]
mod architecture;
#[cfg(test)]
mod circles;
#[cfg(test)]
mod claims;

use std::process::Command;

use clap::Parser;

use crate::workspace::{cargo, run};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Chores of the agentprism repository")]
enum Task {
    /// Build the guests in plugins/ into host/sandbox/components/
    Components {
        /// Change nothing, and fail unless the build equals the committed files
        #[arg(long)]
        check: bool,
    },
    /// Build the guests in tests/plugins/ that tests/fixtures/plugins/ lacks
    Fixtures,
    /// Run a command with Landlock and user namespaces made unavailable
    #[cfg(target_os = "linux")]
    Unconfinable {
        /// Take away only Landlock, as on a kernel that is too old for it
        #[arg(long)]
        keep_namespaces: bool,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<std::ffi::OsString>,
    },
    /// SIGKILL running workflows at random moments, resuming them each time
    CrashTest {
        #[arg(long, default_value_t = 500)]
        kills: u32,
        /// For the workflow that works in worktrees
        #[arg(long, default_value_t = 300)]
        worktree_kills: u32,
    },
    /// Kill, freeze and cut off the parts of a cluster while it works. It needs `temporal` on PATH
    ClusterTest {
        /// How many rounds to run. Each round has every kind of fault once
        #[arg(long, default_value_t = 20)]
        rounds: u32,
    },
    /// Keep a release build's daemon busy with mixed work, and fail unless its use of resources
    /// levels off
    Soak {
        #[arg(long, default_value_t = 20)]
        minutes: u32,
    },
    /// Measure a release build beside the floor of each case
    Bench {
        /// Only the cases whose names contain this. `agents` measures the real agents, and `cluster` a
        /// cluster, with `temporal` on PATH. With none, all are measured but the cluster
        filter: Option<String>,
    },
    /// Make the release archive for this platform, and print its path
    Dist,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Components { check } => components::run(check),
        Task::Fixtures => components::fixtures(),
        #[cfg(target_os = "linux")]
        Task::Unconfinable { keep_namespaces, command } => ordinary::run(&command, keep_namespaces),
        Task::CrashTest { kills, worktree_kills } => {
            run(e2e("crash::")?.env("AGENTPRISM_TEST_KILLS", kills.to_string()))?;
            run(e2e("worktrees::kills::")?.env("AGENTPRISM_TEST_KILLS", worktree_kills.to_string()))
        }
        Task::ClusterTest { rounds } => {
            run(e2e("cluster::chaos::")?.env("AGENTPRISM_TEST_ROUNDS", rounds.to_string()))
        }
        Task::Soak { minutes } => run(e2e("soak::")?
            .env("AGENTPRISM_TEST_SOAK_MINUTES", minutes.to_string())
            .env("AGENTPRISM_TEST_BINARY", dist::build()?)),
        Task::Bench { filter } => bench::run(filter.as_deref()),
        Task::Dist => dist::run(),
    }
}

fn e2e(filter: &str) -> anyhow::Result<Command> {
    let mut command = cargo()?;
    command.args(["test", "--test", "e2e", filter, "--", "--ignored", "--nocapture"]);
    Ok(command)
}
