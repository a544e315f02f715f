//! Runs the benchmarks, with everything that they measure built for release.

use std::process::Command;

use crate::dist;
use crate::workspace::{self, cargo, root};

const REAL_AGENTS: &str = "agents";

pub fn run(filter: Option<&str>) -> anyhow::Result<()> {
    let binary = dist::build()?;
    if filter != Some(REAL_AGENTS) {
        workspace::run(cargo()?.args(["build", "--release", "--locked", "--package=bench-floor"]))?;
        // The harness only starts and times the release builds, so it can be a debug build.
        // `cargo bench` would build the binary again, with the features of the tests' dependencies.
        let mut bench = cargo()?;
        bench.args(["test", "--locked", "--bench", "costs", "--"]).args(filter);
        workspace::run(bench.env("AGENTPRISM_TEST_BINARY", &binary))?;
    }
    if filter.is_none_or(|filter| filter == REAL_AGENTS) {
        workspace::run(
            Command::new(root()?.join("tests/real-agents/run")).arg("--bench").arg(binary),
        )?;
    }
    Ok(())
}
