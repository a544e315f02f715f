//! Reads what a script asks of worktrees, in a workflow and in a REPL.

mod known;
mod steps;

pub use self::known::KnownTrees;
pub use self::steps::{StepWork, read_step};
