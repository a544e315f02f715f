//! The calls that work in Git worktrees, or on them.
//!
//! A call in a worktree takes one commit to another. Its owner says which commit it starts from,
//! and the scheduler lets one such call at a time into each worktree.

mod commands;
mod merging;
mod steps;
mod visit;

pub use self::commands::{check_setup, setup_call};
pub(crate) use self::steps::run as run_step;
pub(crate) use self::visit::{Entry, Visit};
pub use crate::access::{
    Access, MergeAction, NewTree, Site, Source, Stay, Step, TreeRef, Verdict, WORKING,
};
pub use crate::keeper::{Keeper, Reused};
