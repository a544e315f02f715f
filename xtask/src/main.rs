//! Chores of the repository. Run them as `cargo xtask`.

mod components;
mod sources;
mod workspace;

#[cfg(test)]
mod architecture;
#[cfg(test)]
mod claims;

use clap::Parser;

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
    /// SIGKILL a running workflow at random moments, resuming it each time
    CrashTest {
        #[arg(long, default_value_t = 500)]
        kills: u32,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Components { check } => components::run(check),
        Task::Fixtures => components::fixtures(),
        Task::CrashTest { kills } => crash_test(kills),
    }
}

fn crash_test(kills: u32) -> anyhow::Result<()> {
    let status = workspace::cargo()?
        .args(["test", "--test", "e2e", "crash::", "--", "--nocapture"])
        .env("AGENTPRISM_TEST_KILLS", kills.to_string())
        .status()?;
    anyhow::ensure!(status.success(), "the crash test failed");
    Ok(())
}
