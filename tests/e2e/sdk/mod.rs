//! The Rust library, in a program that is not our binary.

mod agents;
mod examples;
mod runners;
mod workflows;

use agentprism_sdk::Script;

use crate::support::META;

fn script(body: &str) -> Script {
    Script::text(format!("{META}{body}"))
}
