//! Chores of the repository. Run them as `cargo xtask`.

mod components;
mod sources;
mod workspace;

#[cfg(test)]
mod architecture;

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
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Components { check } => components::run(check),
    }
}
